"""Running a program on this checkout and, in turns with it, on the one that --baseline names."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench


def checkouts(bench: Bench) -> dict[str, Path]:
    """Return the checkouts, each under the suffix that its rows get."""
    other = {" (baseline)": bench.baseline.resolve()} if bench.baseline else {}
    return {"": Path(__file__).parents[1]} | other


def python_of(checkout: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


def quickest_turns(bench: Bench, folder: Path, program: str, n_turns: int) -> dict[str, Any]:
    """Return each checkout's quickest turn. The program prints JSON that holds "seconds"."""
    turns: dict[str, list[dict[str, Any]]] = {suffix: [] for suffix in checkouts(bench)}
    for _ in range(n_turns):
        for suffix, checkout in checkouts(bench).items():
            turns[suffix].append(json.loads(python_of(checkout, folder, "-c", program)))
    return {suffix: min(own, key=lambda turn: turn["seconds"]) for suffix, own in turns.items()}
