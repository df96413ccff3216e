"""This checkout against an earlier release (`--baseline`, a checkout of it), taking turns. The main
job is `method=mp dataset=timit fraction=0.05` with its caches filled: the median wall time of 11.
The solver runs 12 iterations on a generated band graph of 1.4 million nodes and 48 classes, in a
fresh process: the least of 11."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.graphs import band_problem
from benchmarks.harness import Bench, Row, at_most, seconds, timed
from measureprop import InputError

N_TURNS = 11
# Through the public interface alone, so that it runs on either side.
SOLVE = """
import hashlib, json, resource, sys, time
import scipy.sparse as sp
from measureprop.propagation import measure_propagation

W, R = sp.load_npz("W.npz"), sp.load_npz("R.npz")
measure_propagation(W[:2000][:, :2000], R[:2000], max_iter=1).objective
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
start = time.perf_counter()
solution = measure_propagation(W, R, tol=0, max_iter=12)
solution.labels, solution.unreached
seconds = time.perf_counter() - start
solution.objective
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(json.dumps([seconds, memory, hashlib.sha256(solution.p).hexdigest()]))
"""


def python_of(checkout: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


def main_job_seconds(checkouts: list[Path], folder: Path) -> np.ndarray:
    times = []
    for _ in range(N_TURNS + 1):
        for side, checkout in enumerate(checkouts):
            job = ["method=mp", "dataset=timit", "fraction=0.05", f"results_dir=side{side}"]
            times.append(timed(python_of, checkout, folder, str(checkout / "run.py"), *job)[0])
    return np.median(np.reshape(times, (-1, 2))[1:], axis=0)


def measure(bench: Bench) -> Iterator[Row]:
    if bench.baseline is None:
        raise InputError("It needs --baseline, a checkout of an earlier release.")
    checkouts = [Path(__file__).parents[1], bench.baseline.resolve()]
    commit = ["git", "rev-parse", "--short", "HEAD"]
    yield Row("the release", subprocess.check_output(commit, cwd=checkouts[1], text=True).strip())
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        ours, theirs = main_job_seconds(checkouts, folder)
        yield seconds("the main job: now / then", ours, theirs)
        yield at_most("its time now over then", ours / theirs, 0.65)

        problem = band_problem(bench.size(1_400_000), 48)
        sp.save_npz(folder / "W.npz", problem.edges.to_scipy(), compressed=False)
        sp.save_npz(folder / "R.npz", problem.labels, compressed=False)
        solves = [
            json.loads(python_of(checkout, folder, "-c", SOLVE))
            for _ in range(N_TURNS)
            for checkout in checkouts
        ]
    now, then = np.array([solve[:2] for solve in solves]).reshape(-1, 2, 2).min(axis=0)
    yield seconds("the solver: now / then", now[0], then[0])
    yield Row(
        "its time and its peak memory, now over then",
        f"{now[0] / then[0]:.2f}, {now[1] / then[1]:.2f}",
    )
    yield Row(
        "both give the same bits", "yes" if len({solve[2] for solve in solves}) == 1 else "no"
    )
