"""Running a program alternately on this checkout and on the one that --baseline names."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench


def list_checkouts(bench: Bench) -> dict[str, Path]:
    """Return the checkouts, each under the suffix that its rows get."""
    other = {" (baseline)": bench.baseline.resolve()} if bench.baseline else {}
    return {"": Path(__file__).parents[1]} | other


def run_python(checkout: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


def time_on_each_checkout(bench: Bench, folder: Path, program: str, n_turns: int) -> dict[str, Any]:
    """Return each checkout's fastest run. The program must print JSON with the key "seconds"."""
    turns: dict[str, list[dict[str, Any]]] = {suffix: [] for suffix in list_checkouts(bench)}
    for _ in range(n_turns):
        for suffix, checkout in list_checkouts(bench).items():
            turns[suffix].append(json.loads(run_python(checkout, folder, "-c", program)))
    return {suffix: min(own, key=lambda turn: turn["seconds"]) for suffix, own in turns.items()}
