"""This checkout against an earlier release (`--baseline`, a checkout of it), taking turns. The main
job is `method=mp dataset=timit fraction=0.05` with its caches filled: the median wall time of
11."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baseline import checkouts, python_of, release_row
from benchmarks.harness import Bench, Row, at_most, seconds, timed

N_TURNS = 11
JOB = ("method=mp", "dataset=timit", "fraction=0.05")


def measure(bench: Bench) -> Iterator[Row]:
    yield release_row(bench)
    times = []
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        for _ in range(N_TURNS + 1):
            for side, checkout in enumerate(checkouts(bench)):
                command = [str(checkout / "run.py"), *JOB, f"results_dir=side{side}"]
                times.append(timed(python_of, checkout, Path(folder), *command)[0])
    ours, theirs = np.median(np.reshape(times, (-1, 2))[1:], axis=0)
    yield seconds("the main job: now / then", ours, theirs)
    yield at_most("its time now over then", ours / theirs, 0.65)
