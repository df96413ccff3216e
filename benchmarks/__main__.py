"""Run benchmarks, and rewrite their sections of benchmarks.md and benchmarks.json.

A comparison of accuracy is a study, and its section is a copy of the study's table."""

import argparse
import json
import os
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock

from benchmarks.harness import CONFIG_DIR_OPTION, Bench
from experiments.report import short_commit
from measureprop import InputError
from measureprop.app.report import console
from measureprop.app.study.command import run_study
from measureprop.app.tracking.record import hash_source, make_provenance_tags
from measureprop.runtime.resources import describe_hardware

DEFAULT_NAMES = (
    "solver",
    "threads",
    "mnist",
    "crossover",
    "kernel_times",
    "growth",
    "ranks",
    "precision",
    "speech",
    "release",
    "first_run",
    "projection",
)
LONG_NAMES = (
    "commands",
    "waits",
    "convergence",
    "moons",
    "neighbors",
    "hosts",
    "gpu",
    "pauses",
    "alignment",
    "transcripts",
    "voxangeles",
    "paging",
    "pipeline",
    "giant",
)
# The studies of each section. After a colon comes a metric to show, in place of the study's own.
STUDIES = {
    "tables": "tables tables:calibration_error suspects",
    "columns": "columns",
    "texts": "texts",
    "cora": "cora",
    "one_sided": "one_sided one_sided_speech",
    "calibration": "calibration calibration:test_accuracy",
    "thresholds": "thresholds thresholds_digits",
    "kernels": "kernels kernels_all_images",
    "phones": "phones phones:segment_error_rate",
    "probe_graph": "probe_graph",
    "timit_phones": "timit_phones timit_phones:segment_error_rate",
}
NAMES = (*DEFAULT_NAMES, *LONG_NAMES, *STUDIES)


def read_sections(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def render(sections: dict[str, dict]) -> str:
    parts = [
        "# Benchmarks",
        "Written by `python -m benchmarks`. Each section's figures come from one run of that "
        "section, at the commit that it names.",
    ]
    for name in (name for name in NAMES if name in sections):
        section = sections[name]
        command = f"`python -m benchmarks {name}` at commit {section['commit']}"
        parts += [f"## {name}", section["about"], f"{command}, on {section['hardware']}."]
        parts += section.get("tables", [])
        for _, rows in groupby(section["rows"], key=lambda row: list(row[1])):
            table = pd.DataFrame([{"": what, **cells} for what, cells in rows])
            parts.append(table.to_markdown(index=False, disable_numparse=True))
    return "\n\n".join(parts) + "\n"


def run_studies(bench: Bench, name: str) -> dict[str, Any]:
    """Run a section's studies, and return their descriptions and their tables."""
    options = [CONFIG_DIR_OPTION, f"results_dir={bench.folder}", *["study.seeds=1"] * bench.quick]
    if name == "phones":
        options.append(f"dataset.root={bench.speech()}")
    descriptions, tables = {}, []
    for entry in STUDIES[name].split():
        folder = run_study([*options, *f"study={entry}".replace(":", " study.metric=").split()])
        study = yaml.safe_load((folder / "study.yaml").read_text("utf-8"))
        descriptions[study["title"]] = f"{study['title']}. {study['description']}"
        tables.append((folder / "table.md").read_text("utf-8").strip())
    return {"about": " ".join(descriptions.values()), "rows": [], "tables": tables}


def run_module(bench: Bench, name: str) -> dict[str, Any]:
    """Run the module of a section, and return its description and its rows."""
    module, rows = import_module(f"benchmarks.{name}"), []
    for row in module.measure(bench):
        cells = ", ".join(f"{column} {cell}" for column, cell in row.cells.items())
        console.out.print(f"{name}: {row.what}: {cells}")
        rows.append(row)
    return {"about": module.__doc__, "rows": rows}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"default: {' '.join(DEFAULT_NAMES)}; on request: {' '.join(LONG_NAMES)}; "
        f"studies: {' '.join(STUDIES)}",
    )
    parser.add_argument(
        "--results-dir", type=Path, help="default: results, or results/quick with --quick"
    )
    parser.add_argument(
        "--speech-root",
        default=os.environ.get("SPEECH_ROOT"),
        help="a tree for dataset=speech, in place of Mini LibriSpeech",
    )
    parser.add_argument(
        "--missing",
        action="store_true",
        help="resume an interrupted run: of the named sections, or else of all, skip those that "
        "were already recorded with the current source code",
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument(
        "--baseline", type=Path, help="another checkout to compare with; nothing is saved"
    )
    parser.add_argument("--giant-nodes", type=int, default=Bench.giant_nodes)
    parser.add_argument("--jobs", nargs="+", default=(), help="run only these jobs of `waits`")
    parser.add_argument("--seed", type=int, default=0, help="chooses the inputs of `waits`")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {min(unknown)}")
    folder = (
        options.results_dir or Path("results/quick" if options.quick else "results")
    ).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(folder, options.speech_root, options.quick, options.baseline, options.giant_nodes)
    bench.jobs, bench.seed = tuple(options.jobs), options.seed
    record = folder / "benchmarks.json"
    commit = short_commit(make_provenance_tags()["mlflow.source.git.commit"])
    where = {"hardware": describe_hardware(), "commit": commit}
    stamp = {"source": hash_source(), "quick": bench.quick}  # `--missing` skips sections with this.
    for name in options.names or (NAMES if options.missing else DEFAULT_NAMES):
        if options.missing and stamp.items() <= read_sections(record).get(name, {}).items():
            continue
        try:
            section = (run_studies if name in STUDIES else run_module)(bench, name)
        except InputError as error:
            console.out.print(f"{name}: skipped. {error}")
            continue
        if options.baseline or options.jobs:
            continue
        about = " ".join(section["about"].split())
        if options.quick:
            about = f"**At reduced sizes (--quick).** {about}"
        with FileLock(folder / "benchmarks.lock"):
            sections = read_sections(record)
            sections[name] = section | {"about": about} | where | stamp
            record.write_text(json.dumps(sections, indent=1) + "\n", "utf-8")
            (folder / "benchmarks.md").write_text(render(sections), "utf-8")


if __name__ == "__main__":
    main()
