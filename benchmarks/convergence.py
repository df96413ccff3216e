"""`measure_propagation` to convergence with default settings, on ordered graphs, in a fresh process
with compiled code loaded: the least of two runs. Labels are compared with a float64 solve at tol =
1e-9; on the grid, the worst cell's count. Memory is the peak that the solve adds to its process."""

import json
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.baseline import time_on_each_checkout
from benchmarks.harness import Bench, Row, format_duration
from benchmarks.mnist import load_mnist
from benchmarks.problems import make_problem, reorder_problem, uniform_graph
from experiments.settings import compose_settings, load_graph, load_task
from measureprop.graph import Graph
from measureprop.graph.ordering import ORDERS
from measureprop.model_selection.task import Task
from measureprop.propagation import measure_propagation

# This uses only the public interface, so that it also runs on the baseline checkout.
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


def _to_stored_order(
    graph: Graph, labels: np.ndarray, rows: np.ndarray
) -> tuple[sp.csr_array, ...]:
    """Return the weights, and the labels of these rows, in the graph's stored order."""
    R = sp.csr_array((np.ones(len(rows)), (rows, labels[rows])), (len(labels), labels.max() + 1))
    return graph.stored.edges.to_scipy(), graph.stored.order.to_stored(R)


def _make_speech_problem(task: Task, share: float) -> tuple[sp.csr_array, ...]:
    labels, graph = task.dataset.labels, load_graph(task)
    known = np.flatnonzero(labels >= 0)
    rows = np.random.default_rng(0).choice(known, int(share * len(labels)), replace=False)
    return _to_stored_order(graph, labels, rows)


def cases(bench: Bench) -> Iterator[Case]:
    settings = compose_settings(["dataset=timit", f"results_dir={bench.folder}"])
    timit, grid = load_task(settings), settings.options.paper_grid
    W, R = _make_speech_problem(timit, 0.05)
    name = f"{timit.dataset.title}, 5% labelled, the paper's grid"
    yield Case(name, W, R, list(product(grid["mu"], grid["nu"])))

    X, y, _ = load_mnist(bench.size(70_000), per_class=1)
    W, R = _to_stored_order(Graph.build(X), y, np.flatnonzero(y >= 0))
    yield Case("MNIST, one label a class, nu = 1e-6", W, R, [(0.01, 1e-6)])

    root = bench.speech(whole=not bench.quick)
    speech = ["dataset=speech", "dataset.transcripts=none", f"dataset.root={root}"]
    settings = compose_settings([*speech, f"results_dir={bench.folder}"])
    W, R = _make_speech_problem(load_task(settings), 0.005)
    for nu in 1e-3, 1e-4:
        name = f"{root.name}, {W.shape[0]:,} frames, 0.5% labelled, nu = {nu:g}"
        yield Case(name, W, R, [(0.01, nu)])

    problem = make_problem(*uniform_graph(bench.size(1_400_000), bench.cache), 48)
    problem = reorder_problem(problem, ORDERS["multilevel"](problem.edges))
    name = f"the generated graph of `solver`, {problem.edges.n_rows:,} nodes"
    yield Case(name, problem.edges.to_scipy(), problem.labels, [(0.01, 1e-4)])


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
    for case in cases(bench):
        with tempfile.TemporaryDirectory(dir=bench.folder) as name:
            _write(case, Path(name))
            turns = time_on_each_checkout(bench, Path(name), SOLVE, 2)
        for suffix, turn in turns.items():
            cells = {
                "time": format_duration(turn["seconds"]),
                "passes": str(turn["passes"]),
                "labels that differ": f"{turn['wrong']:.3%}",
                "memory": f"{turn['memory'] / 1e6:.0f} MB",
            }
            yield Row(case.name + suffix, cells)
