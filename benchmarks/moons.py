"""Two moons (generated, noise 0.07) with five labels each, at default settings: a long graph, in
which the labels' signal fades by many orders of magnitude. Times are those of the solver with its
hierarchy, on the ordered graph. The peer solves SQ-Loss's system for one right-hand side, which
serves two classes, by conjugate gradients with PyAMG's smoothed aggregation. Its tolerance is the
loosest power of 100 that gives 99.9% of our labels, and its time includes its set-up."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_moons

from benchmarks.harness import Bench, Row, format_duration
from benchmarks.problems import DEFAULTS
from experiments.timing import time_fastest, timed
from measureprop.graph import Graph
from measureprop.propagation import Solution, measure_propagation, squared_loss

SIZES = 30_000, 300_000, 3_000_000
PEER_SIZE = 300_000


def make_moons_problem(n: int) -> tuple[sp.csr_array, sp.csr_array, np.ndarray]:
    """Return the weights, the labels and the true classes, in stored order."""
    X, truth = make_moons(n, noise=0.07, random_state=0)
    rows = np.concatenate([np.flatnonzero(truth == moon)[:5] for moon in (0, 1)])
    R, graph = sp.csr_array((np.ones(10), (rows, truth[rows])), (n, 2)), Graph.build(X).stored
    return graph.edges.to_scipy(), graph.order.to_stored(R), graph.order.to_stored(truth)


def solve_with_pyamg(W: sp.csr_array, R: sp.csr_array, tol: float) -> tuple[np.ndarray, int]:
    import pyamg

    laplacian = sp.csgraph.laplacian(W.astype(float))
    system = sp.csr_matrix(sp.diags_array(R.sum(axis=1) + DEFAULTS.nu) + DEFAULTS.mu * laplacian)
    solver, residuals = pyamg.smoothed_aggregation_solver(system), list[float]()
    lead = solver.solve(R @ np.array([-1.0, 1.0]), tol=tol, accel="cg", residuals=residuals)
    return (lead > 0).astype(int), len(residuals) - 1


def make_row(what: str, passes: str, time: float, labels: np.ndarray, truth: np.ndarray) -> Row:
    accuracy = f"{100 * np.mean(labels == truth):.2f}"
    return Row(what, {"passes": passes, "time": format_duration(time), "accuracy, %": accuracy})


def describe_passes(solution: Solution) -> str:
    widened = ", in float64 after an underflow" * (solution.values.storage == "float64")
    return f"{solution.n_iter}{widened}{'' if solution.converged else ', unconverged'}"


def measure(bench: Bench) -> Iterator[Row]:
    W, R, _ = make_moons_problem(3000)
    for dtype in "float32", "float64":  # to load the compiled code
        measure_propagation(W, R, dtype=dtype)
    for size in SIZES:
        W, R, truth = make_moons_problem(bench.size(size))
        nodes = f"{len(truth):,} nodes"
        time, solution = timed(measure_propagation, W, R)
        yield make_row(
            f"{nodes}, measure propagation", describe_passes(solution), time, solution.labels, truth
        )
        if size != PEER_SIZE:
            continue
        solution, time = squared_loss(W, R), time_fastest(3, squared_loss, W, R)
        yield make_row(f"{nodes}, SQ-Loss", describe_passes(solution), time, solution.labels, truth)
        for tol in 100.0 ** -np.arange(4, 11):
            labels, n_cycles = solve_with_pyamg(W, R, tol)
            if np.mean(labels == solution.labels) >= 0.999:
                break
        time = time_fastest(3, solve_with_pyamg, W, R, tol)
        yield make_row(f"{nodes}, PyAMG to {tol:g}", str(n_cycles), time, labels, truth)
