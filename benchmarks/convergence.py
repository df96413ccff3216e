"""`measure_propagation` to convergence with default settings, in this checkout and in an earlier
release (`--baseline`, a checkout of it). They take turns on the same ordered graphs, in fresh
processes with compiled code loaded: the least of two. Labels are compared with a float64 solve at
tol = 1e-9; on the grid, the worst cell's. Memory is the peak that the solve adds to its process."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.baseline import quickest_turns, release_row
from benchmarks.graphs import problem_on, reordered, uniform_graph
from benchmarks.harness import Bench, Row
from benchmarks.mnist import task as mnist_task
from measureprop.app.schema import compose_settings
from measureprop.app.task import Task
from measureprop.graph import Graph
from measureprop.graph.ordering import ORDERS
from measureprop.propagation import measure_propagation

MOST_WRONG = 0.001
# Through the public interface alone, so that it runs on either side.
SOLVE = """
import json, time
import numpy as np, psutil, scipy.sparse as sp
from measureprop.propagation import measure_propagation

W, R, tight = sp.load_npz("W.npz"), sp.load_npz("R.npz"), np.load("tight.npy")
path = sp.diags_array([np.ones(2999, W.dtype)] * 2, offsets=[-1, 1])
few = sp.csr_array((np.ones(300), (np.arange(0, 3000, 10), np.arange(300) % 2)), (3000, R.shape[1]))
measure_propagation(path, few).labels
before = psutil.Process().memory_info().rss
seconds, passes, wrong = 0, 0, 0
for (mu, nu), truth in zip(json.load(open("cells.json")), tight):
    start = time.perf_counter()
    solution = measure_propagation(W, R, mu=mu, nu=nu)
    labels = solution.labels
    seconds += time.perf_counter() - start
    passes += solution.n_iter
    wrong = max(wrong, np.mean(labels != truth) if solution.converged else 1)
    del solution
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
memory = 1024 * int(peak.split()[1]) - before
print(json.dumps({"seconds": seconds, "passes": passes, "wrong": wrong, "memory": memory}))
"""


class Case(NamedTuple):
    name: str
    W: sp.csr_array
    R: sp.csr_array
    cells: list[tuple[float, float]]  # mu and nu
    target: float


def _stored(graph: Graph, labels: np.ndarray, rows: np.ndarray) -> tuple[sp.csr_array, ...]:
    """The weights, and the labels of these rows, in the order that the command solves them in."""
    R = sp.csr_array((np.ones(len(rows)), (rows, labels[rows])), (len(labels), labels.max() + 1))
    return graph.stored.edges.to_scipy(), graph.stored.order.to_stored(R)


def _speech(task: Task, share: float) -> tuple[sp.csr_array, ...]:
    labels, graph = task.dataset.labels, task.graph()
    assert graph is not None
    known = np.flatnonzero(labels >= 0)
    return _stored(
        graph,
        labels,
        np.random.default_rng(0).choice(known, int(share * len(labels)), replace=False),
    )


def cases(bench: Bench) -> Iterator[Case]:
    def task(*overrides: str) -> Task:
        return Task.of(compose_settings([*overrides, f"results_dir={bench.folder}"]))

    timit = task("dataset=timit")
    grid = timit.settings.options.paper_grid
    W, R = _speech(timit, 0.05)
    name = f"{timit.dataset.title}, 5% labelled, the paper's grid"
    yield Case(name, W, R, list(product(grid["mu"], grid["nu"])), 2)

    X, y, _ = mnist_task(bench.size(70_000), per_class=1)
    W, R = _stored(Graph.build(X), y, np.flatnonzero(y >= 0))
    yield Case("MNIST, one label a class, nu = 1e-6", W, R, [(0.01, 1e-6)], 5)

    W, R = _speech(task("dataset=speech", f"dataset.root={bench.speech()}"), 0.005)
    for nu, target in (1e-3, 2), (1e-4, 2.5):
        name = f"{bench.speech().name}, {W.shape[0]:,} frames, 0.5% labelled, nu = {nu:g}"
        yield Case(name, W, R, [(0.01, nu)], target)

    problem = problem_on(*uniform_graph(bench.size(1_400_000), bench.cache), 48)
    problem = reordered(problem, ORDERS["multilevel"](problem.edges))
    name = f"the generated graph of `solver`, {problem.edges.n_rows:,} nodes"
    yield Case(name, problem.edges.to_scipy(), problem.labels, [(0.01, 1e-4)], 2.5)


def _write(case: Case, folder: Path) -> None:
    tight = [
        measure_propagation(case.W, case.R, mu=mu, nu=nu, dtype="float64", tol=1e-9).labels
        for mu, nu in case.cells
    ]
    np.save(folder / "tight.npy", tight)
    sp.save_npz(folder / "W.npz", case.W, compressed=False)
    sp.save_npz(folder / "R.npz", case.R, compressed=False)
    (folder / "cells.json").write_text(json.dumps(case.cells), "utf-8")


def measure(bench: Bench) -> Iterator[Row]:
    yield release_row(bench)
    for case in cases(bench):
        with tempfile.TemporaryDirectory(dir=bench.folder) as name:
            _write(case, Path(name))
            now, then = quickest_turns(bench, Path(name), SOLVE, 2)
        gain = then["seconds"] / now["seconds"]
        yield Row(
            case.name,
            f"{gain:.1f} times faster. Now / then: {now['seconds']:.3g} / {then['seconds']:.3g} s, "
            f"{now['passes']} / {then['passes']} passes, "
            f"{now['wrong']:.3%} / {then['wrong']:.3%} of the labels differ, "
            f"{now['memory'] / 1e6:.0f} / {then['memory'] / 1e6:.0f} MB",
            f"{case.target:g} times, {MOST_WRONG:.1%}",
            gain >= case.target and now["wrong"] <= MOST_WRONG,
        )
