"""`method=mp dataset=timit fraction=0.05` on the TIMIT sample, from audio each time: once with
nothing compiled, as on a new machine, and once more. The least of two turns counts."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import Bench, Row, run_command, times_row
from experiments.timing import timed

MAIN_JOB = "method=mp", "dataset=timit", "fraction=0.05"


def time_both_runs(bench: Bench) -> list[float]:
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        patch.dict(os.environ, NUMBA_CACHE_DIR=f"{folder}/compiled"),
    ):
        return [timed(run_command, Path(folder, run), *MAIN_JOB)[0] for run in ("first", "later")]


def measure(bench: Bench) -> Iterator[Row]:
    times = map(min, time_both_runs(bench), time_both_runs(bench))
    yield times_row("the whole command", ("first run", "later run"), times)
