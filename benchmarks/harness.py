"""The rows of the benchmarks' tables, and running a function or the command in a new process."""

import json
import multiprocessing
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.librispeech import write_librispeech
from measureprop.runtime.cache import Cache

HERE = Path(__file__).parent
CONFIG_DIR_OPTION = f"--config-dir={HERE / 'conf'}"


class Row(NamedTuple):
    """A line of a table. Consecutive rows with the same column names share a table."""

    what: str
    cells: dict[str, str]


def result_row(what: str, value: str | float, digits: int = 2) -> Row:
    return Row(what, {"result": value if isinstance(value, str) else f"{value:.{digits}f}"})


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def time_row(what: str, value: float) -> Row:
    return result_row(what, format_duration(value))


def times_row(what: str, columns: Iterable[str], values: Iterable[float]) -> Row:
    return Row(what, dict(zip(columns, map(format_duration, values), strict=True)))


def numbers_row(what: str, columns: Iterable[str], values: Iterable[float], digits: int = 1) -> Row:
    return Row(what, {c: f"{v:.{digits}f}" for c, v in zip(columns, values, strict=True)})


@dataclass
class Bench:
    """The options that every benchmark receives."""

    folder: Path
    speech_root: str | None
    quick: bool
    baseline: Path | None = None
    giant_nodes: int = 120_000_000
    jobs: tuple[str, ...] = ()  # the jobs of `waits` to run; by default, all
    seed: int = 0  # chooses the inputs of `waits`

    @property
    def cache(self) -> Cache:
        return Cache(self.folder / "cache")

    def size(self, full: int) -> int:
        return full // 100 if self.quick else full

    def speech(self, *, whole: bool = False) -> Path:
        """Return `--speech-root`, or else librispeech-mini, or all of Mini LibriSpeech."""
        if self.speech_root:
            return Path(self.speech_root)
        root = self.folder / "cache" / ("Mini LibriSpeech" if whole else "librispeech-mini")
        if not root.exists():
            unfinished = root.with_suffix(".unfinished")
            write_librispeech(unfinished, whole=whole)
            unfinished.rename(root)
        return root


def run_in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_cpu_seconds(work: Callable[[], object]) -> float:
    """Return the CPU time of the processes that `work` starts and waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_command(results_dir: Path, *overrides: str) -> tuple[dict[str, Any], int]:
    """Run the command. Returns its result.json, and its peak disk usage in bytes."""
    folder = results_dir / "run"
    results_dir.mkdir(exist_ok=True)
    line = [sys.executable, str(HERE.parent / "run.py"), CONFIG_DIR_OPTION]
    line += [f"results_dir={results_dir}", f"hydra.run.dir={folder}", *overrides]
    before = peak = shutil.disk_usage(results_dir).used
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, shutil.disk_usage(results_dir).used)
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return json.loads((folder / "result.json").read_text("utf-8")), peak - before


def list_stages(outcome: dict[str, Any]) -> dict[str, float]:
    """Return the row title and the seconds of each stage of a run that took a second or more."""
    return {f"stage `{name}`": t for name, t in outcome["seconds"].items() if t >= 1}
