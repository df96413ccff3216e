"""Run benchmarks, and rewrite their sections of benchmarks.md and benchmarks.json.

A comparison of accuracy runs as a study, and writes to studies/ in the results folder."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
from importlib import import_module
from itertools import groupby
from pathlib import Path

import pandas as pd
from filelock import FileLock

from benchmarks.harness import COMMAND, Bench, Row
from experiments.report import short_commit
from measureprop import InputError
from measureprop.app.report import console
from measureprop.app.tracking.record import make_provenance_tags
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
    "convergence",
    "moons",
    "neighbors",
    "hosts",
    "gpu",
    "pauses",
    "alignment",
    "transcripts",
    "paging",
    "pipeline",
    "giant",
)
# The studies that each of these names runs. They are in conf/study here, or in the package's.
STUDIES = {
    **{name: [name] for name in ("tables", "columns", "texts", "cora", "calibration")},
    "one_sided": ["one_sided", "one_sided_speech"],
    "thresholds": ["thresholds", "thresholds_digits"],
    "kernels": ["kernels", "kernels_all_images"],
    "phones": ["phones"],
    "timit_phones": ["timit_phones"],
}
NAMES = (*DEFAULT_NAMES, *LONG_NAMES, *STUDIES)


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
        if name in STUDIES:
            studies = " and ".join(f"`study={study}`" for study in STUDIES[name])
            parts.append(f"That command now runs {studies}, whose protocol may differ in details.")
        for _, rows in groupby(section["rows"], key=lambda row: list(row[1])):
            table = pd.DataFrame([{"": what, **cells} for what, cells in rows])
            parts.append(table.to_markdown(index=False, disable_numparse=True))
    return "\n\n".join(parts) + "\n"


def run_studies(bench: Bench, name: str) -> None:
    options = [f"results_dir={bench.folder}", *["study.seeds=1"] * bench.quick]
    if name == "phones":
        options.append(f"dataset.root={bench.speech()}")
    for study in STUDIES[name]:
        if status := subprocess.run([*COMMAND, f"study={study}", *options]).returncode:
            raise SystemExit(status)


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
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument(
        "--baseline", type=Path, help="another checkout to compare with; nothing is saved"
    )
    parser.add_argument("--giant-nodes", type=int, default=Bench.giant_nodes)
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {min(unknown)}")
    folder = (
        options.results_dir or Path("results/quick" if options.quick else "results")
    ).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(folder, options.speech_root, options.quick, options.baseline, options.giant_nodes)
    record = folder / "benchmarks.json"
    commit = short_commit(make_provenance_tags()["mlflow.source.git.commit"])
    for name in options.names or DEFAULT_NAMES:
        rows = list[Row]()
        try:
            if name in STUDIES:
                run_studies(bench, name)
                continue
            module = import_module(f"benchmarks.{name}")
            for row in module.measure(bench):
                cells = ", ".join(f"{column} {cell}" for column, cell in row.cells.items())
                console.out.print(f"{name}: {row.what}: {cells}")
                rows.append(row)
        except InputError as error:
            console.out.print(f"{name}: skipped. {error}")
            continue
        if options.baseline:
            continue
        about = " ".join(str(module.__doc__).split())
        if options.quick:
            about = f"**At reduced sizes (--quick).** {about}"
        with FileLock(folder / "benchmarks.lock"):
            sections = json.loads(record.read_text("utf-8")) if record.exists() else {}
            sections[name] = {
                "about": about,
                "hardware": describe_hardware(),
                "commit": commit,
                "rows": rows,
            }
            record.write_text(json.dumps(sections, indent=1) + "\n", "utf-8")
            (folder / "benchmarks.md").write_text(render(sections), "utf-8")


if __name__ == "__main__":
    main()
