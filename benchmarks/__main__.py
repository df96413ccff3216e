"""Run the benchmarks and rewrite their rows of the one table."""

from __future__ import annotations

import argparse
import json
import os
from importlib import import_module
from pathlib import Path

import pandas as pd
from filelock import FileLock

from benchmarks.harness import Bench, Row, hardware
from measureprop import InputError
from measureprop.app import console

USUAL = (
    "solver",
    "threads",
    "mnist",
    "neighbors",
    "crossover",
    "kernels",
    "growth",
    "ranks",
    "precision",
    "speech",
    "projection",
)
LONG = (
    "tables",
    "columns",
    "thresholds",
    "convergence",
    "phones",
    "pauses",
    "timit_phones",
    "release",
    "paging",
    "pipeline",
    "giant",
)
MET = {None: "", True: "yes", False: "**no**"}


def render(sections: dict[str, dict]) -> str:
    lines = [
        "# Benchmarks",
        "",
        "Written by `python -m benchmarks`. "
        "Each section's figures come from one run of that section.",
    ]
    for name in (name for name in (*USUAL, *LONG) if name in sections):
        section = sections[name]
        lines += [
            "",
            f"## {name}",
            "",
            section["about"],
            "",
            f"`python -m benchmarks {name}` on {section['hardware']}.",
            "",
        ]
        table = pd.DataFrame(section["rows"], columns=["measure", "result", "target", "met"])
        table["met"] = [MET[met] for met in table["met"]]
        lines.append(table.to_markdown(index=False, disable_numparse=True))
    return "\n".join(lines) + "\n"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"default: {' '.join(USUAL)}; on request: {' '.join(LONG)}"
    )
    parser.add_argument(
        "--results-dir", type=Path, help="default: results, or results/quick with --quick"
    )
    parser.add_argument(
        "--speech-root", default=os.environ.get("SPEECH_ROOT"), help="a tree for dataset=speech"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--giant-nodes", type=int, default=Bench.giant_nodes)
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - {*USUAL, *LONG}:
        parser.error(f"no benchmark is named {min(unknown)}")
    folder = (
        options.results_dir or Path("results/quick" if options.quick else "results")
    ).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    bench, record = (
        Bench(folder, options.speech_root, options.quick, options.baseline, options.giant_nodes),
        folder / "benchmarks.json",
    )
    for name in options.names or USUAL:
        module, rows = import_module(f"benchmarks.{name}"), list[Row]()
        try:
            for row in module.measure(bench):
                console.out.print(
                    f"{name}: {row.what}: {row.value}{' (missed)' * (row.met is False)}"
                )
                rows.append(row)
        except InputError as error:
            console.out.print(f"{name}: skipped. {error}")
            continue
        about = " ".join(str(module.__doc__).split())
        if options.quick:
            about = f"**At reduced sizes (--quick).** {about}"
        with FileLock(folder / "benchmarks.lock"):
            sections = json.loads(record.read_text("utf-8")) if record.exists() else {}
            sections[name] = {"about": about, "hardware": hardware(), "rows": rows}
            record.write_text(json.dumps(sections, indent=1) + "\n", "utf-8")
            (folder / "benchmarks.md").write_text(render(sections), "utf-8")


if __name__ == "__main__":
    main()
