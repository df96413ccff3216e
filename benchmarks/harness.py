"""Timing, and the rows of the table."""

from __future__ import annotations

import json
import multiprocessing
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from measureprop import InputError
from measureprop._cache import Cache
from measureprop._threads import Team, thread_count
from measureprop.propagation.alternation import OPENING_PASSES, Alternation
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings

DEFAULTS = MeasureSettings(
    mu=0.01, nu=1e-4, alpha=1, tol=1e-5, max_iter=1000, dtype="float32", momentum=True, stop="nodes"
)
UNTIMED = OPENING_PASSES + 1


class Row(NamedTuple):
    what: str
    value: str
    target: str = ""
    met: bool | None = None


def at_least(what: str, value: float, target: float, digits: int = 2) -> Row:
    return Row(what, f"{value:.{digits}f}", f"at least {target:g}", bool(value >= target))


def at_most(what: str, value: float, target: float) -> Row:
    return Row(what, f"{value:.2f}", f"at most {target:g}", bool(value <= target))


def seconds(what: str, *values: float) -> Row:
    return Row(
        what,
        " / ".join(f"{value:.3g}" if value < 1000 else f"{value:,.0f}" for value in values) + " s",
    )


@dataclass
class Bench:
    folder: Path
    speech_root: str | None
    quick: bool
    baseline: Path | None = None
    giant_nodes: int = 120_000_000

    @property
    def cache(self) -> Cache:
        return Cache(self.folder / "cache")

    def size(self, full: int) -> int:
        return full // 100 if self.quick else full

    def speech(self) -> Path:
        if not self.speech_root:
            raise InputError(
                "It needs speech: give --speech-root or SPEECH_ROOT (see data/README.md)."
            )
        return Path(self.speech_root)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{thread_count(None)} cores of {name[1] if name else platform.machine()} with "
        f"{memory:.0f} GiB"
    )


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def least(repeats: int, function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    return min(timed(function, *arguments, **options)[0] for _ in range(repeats))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_command(results_dir: Path, *overrides: str) -> tuple[dict[str, Any], int]:
    """result.json of the ordinary command, and the most bytes by which it filled the disk."""
    folder, here = results_dir / "run", Path(__file__).parent
    results_dir.mkdir(exist_ok=True)
    line = [sys.executable, str(here.parent / "run.py"), f"--config-dir={here / 'conf'}"]
    line += [f"results_dir={results_dir}", f"hydra.run.dir={folder}", *overrides]
    before = most = shutil.disk_usage(results_dir).used
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, shutil.disk_usage(results_dir).used)
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return json.loads((folder / "result.json").read_text("utf-8")), most - before


def stage_seconds(result: dict[str, Any]) -> Row:
    return Row(
        "seconds by stage",
        ", ".join(f"{stage} {time:,.0f}" for stage, time in result["seconds"].items()),
    )


def iteration_times(
    problem: Problem, workspace: Workspace, n_iter: int, **changes: Any
) -> list[float]:
    """Seconds for each iteration of the solver, after the opening ones, which compile it too."""
    settings = replace(DEFAULTS, **changes)
    with Team(workspace.n_threads) as team:
        state = Alternation(
            problem, HalfSteps(problem, settings, workspace, team), settings, with_objective=False
        )
        return [timed(state.advance)[0] for _ in range(n_iter + UNTIMED)][UNTIMED:]
