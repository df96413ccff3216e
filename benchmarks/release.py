"""The main job, `method=mp dataset=timit fraction=0.05` on the TIMIT sample, with its caches
filled: the median wall time of 11 runs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baseline import list_checkouts, run_python
from benchmarks.first_run import MAIN_JOB
from benchmarks.harness import Bench, Row, time_row
from experiments.timing import timed

N_TURNS = 11


def measure(bench: Bench) -> Iterator[Row]:
    times: dict[str, list[float]] = {suffix: [] for suffix in list_checkouts(bench)}
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        for _ in range(N_TURNS + 1):
            for side, (suffix, checkout) in enumerate(list_checkouts(bench).items()):
                command = [str(checkout / "run.py"), *MAIN_JOB, f"results_dir=side{side}"]
                times[suffix].append(timed(run_python, checkout, Path(folder), *command)[0])
    for suffix, own in times.items():
        yield time_row(f"the whole command{suffix}", float(np.median(own[1:])))
