"""Running the same program on this checkout and on an earlier release."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Row
from measureprop import InputError


def checkouts(bench: Bench) -> list[Path]:
    """This one, and the release's."""
    if bench.baseline is None:
        raise InputError("It needs --baseline, a checkout of an earlier release.")
    return [Path(__file__).parents[1], bench.baseline.resolve()]


def release_row(bench: Bench) -> Row:
    commit = ["git", "rev-parse", "--short", "HEAD"]
    name = subprocess.check_output(commit, cwd=checkouts(bench)[1], text=True)
    return Row("the release", name.strip())


def python_of(checkout: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


def quickest_turns(bench: Bench, folder: Path, program: str, n_turns: int) -> list[dict[str, Any]]:
    """Each side's quickest, in fresh processes. The program prints JSON that holds "seconds"."""
    turns = [
        [json.loads(python_of(checkout, folder, "-c", program)) for checkout in checkouts(bench)]
        for _ in range(n_turns)
    ]
    return [min(side, key=lambda turn: turn["seconds"]) for side in zip(*turns, strict=True)]
