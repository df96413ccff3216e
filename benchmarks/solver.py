"""Measure propagation as users get it (float32, accelerated, per-node stopping) on the 10-NN graph
of 1.4 million generated uniform points in six dimensions: 48 classes, 1% labelled, mu = 0.01, nu
= 1e-4. An iteration's time is the least of several."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.harness import Bench, Row, result_row, run_in_fresh_process, time_row, times_row
from benchmarks.problems import make_problem, reorder_problem, time_iterations, uniform_graph
from experiments.timing import time_fastest, timed
from measureprop import MeasurePropagation
from measureprop.graph.ordering import ORDERS
from measureprop.propagation import Progress, measure_propagation, squared_loss
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.runtime.resources import MemoryMeter
from measureprop.runtime.threads import Team, row_blocks

MU, NU, N_CLASSES = 0.01, 1e-4, 48


def time_scipy_iteration(problem: Problem) -> float:
    V = (
        problem.edges.to_scipy() + sp.eye_array(problem.edges.n_rows, dtype=np.float32)
    ) * np.float32(MU)
    degree, labels = V.sum(axis=1)[:, None], problem.labels.tocoo()
    q = np.full(labels.shape, 1 / N_CLASSES, np.float32)

    def iterate() -> None:
        p = V @ np.log(q)
        p /= degree + np.float32(NU)
        np.exp(p, out=p)
        p /= p.sum(axis=1, keepdims=True)
        mixed = V @ p
        mixed[labels.row, labels.col] += labels.data
        np.divide(mixed, degree + problem.labelled[:, None], out=q)

    return time_fastest(2, iterate)


def time_memory_traffic(problem: Problem) -> float:
    """Read and write each of the three arrays once, and read the graph once."""
    arrays = [np.ones((problem.edges.n_rows, N_CLASSES), np.float32) for _ in range(3)]
    indptr, indices, data = problem.edges

    def touch(rows: slice) -> None:
        for array in arrays:
            np.negative(array[rows], out=array[rows])
        edges = slice(indptr[rows.start], indptr[rows.stop])
        indices[edges].max(), data[edges].max()

    with Team(None) as team:
        return time_fastest(5, team.map, touch, row_blocks(problem.edges.n_rows, 32768))


def count_plain_iterations(objective: float, problem: Problem, max_iter: int) -> int:
    steps: list[Progress] = []

    def note(step: Any) -> None:
        steps.append(step)
        if step.objective <= objective:
            raise StopIteration

    with suppress(StopIteration):
        measure_propagation(
            problem.edges.to_scipy(),
            problem.labels,
            mu=MU,
            nu=NU,
            momentum=False,
            tol=0,
            max_iter=max_iter,
            callback=note,
        )
    return len(steps) - 1


def measure_peak_arrays(bench: Bench) -> float:
    problem = make_problem(*uniform_graph(bench.size(1_400_000), bench.cache), N_CLASSES)
    W, R = problem.edges.to_scipy(), problem.labels
    small = measure_propagation(W[:2000][:, :2000], R[:2000], max_iter=1)
    small.labels, small.objective  # noqa: B018  loads the compiled code
    with MemoryMeter() as memory:
        before = memory.resident
        solution = measure_propagation(W, R, mu=MU, nu=NU, max_iter=3)
        solution.labels, solution.objective  # noqa: B018
    return (memory.resident - before) / (4 * R.shape[0] * R.shape[1])


def measure(bench: Bench) -> Iterator[Row]:
    edges, classes = uniform_graph(bench.size(1_400_000), bench.cache)
    shuffled = make_problem(edges, classes, N_CLASSES)

    def iteration(problem: Problem, *where: Any, n: int = 6) -> float:
        return min(time_iterations(problem, Workspace(*where), n))

    for method in ("overlap", "multilevel"):
        ORDERS[method](uniform_graph(2000, bench.cache)[0])
        finding, order = timed(ORDERS[method], edges)
        moving, ordered = timed(reorder_problem, shuffled, order)
        times = finding + moving, iteration(ordered)
        yield times_row(f"order `{method}`", ("ordering", "one iteration"), times)
    orders, scipy_shuffled = ("ordered", "shuffled"), time_scipy_iteration(shuffled)
    yield times_row("our iteration", orders, (times[1], iteration(shuffled, n=3)))
    plain = time_scipy_iteration(ordered), scipy_shuffled
    yield times_row("a plain iteration in float32 with SciPy", orders, plain)
    yield time_row("our iteration with interleaved rows", iteration(ordered, None, "interleaved"))
    for n in (2, 10):
        fewer_classes = make_problem(ordered.edges, classes[order], n)
        yield time_row(f"our iteration with {n} classes", iteration(fewer_classes))
    yield time_row("only reading and writing the arrays once", time_memory_traffic(ordered))

    y = np.where(shuffled.labelled, classes, -1)
    whole, model = timed(
        MeasurePropagation(mu=MU, nu=NU, affinity="precomputed").fit, edges.to_scipy(), y
    )
    yield time_row(
        f"`fit` from the shuffled graph, ordering included ({model.n_iter_} iterations, "
        f"converged: {model.converged_})",
        whole,
    )
    # Float32 sums resolve the objective only to a relative 1e-4. This favours SciPy.
    count = count_plain_iterations(model.objective_ * 1.0001, ordered, 1000)
    what = f"SciPy to within 1e-4 of that objective, extrapolated to {count} shuffled iterations"
    yield time_row(what, count * scipy_shuffled)
    linear, solution = timed(squared_loss, ordered.edges.to_scipy(), ordered.labels, mu=MU, nu=NU)
    yield time_row(f"SQ-Loss on the ordered graph ({solution.n_iter} iterations)", linear)
    yield result_row(
        "peak memory beyond the graph, in float32 arrays of nodes x classes",
        run_in_fresh_process(measure_peak_arrays, bench),
    )
