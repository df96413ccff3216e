"""Solver problems with random labels, a generated graph for them, and timing their iterations."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from experiments.timing import timed
from measureprop.graph.csr import Csr, permute_graph
from measureprop.graph.graph import knn_graph
from measureprop.graph.stored import StoredGraph
from measureprop.propagation.alternation import INITIAL_PLAIN_PASSES, Alternation
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.measure_correction import build_measure_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem, check_prior
from measureprop.propagation.settings import MeasureSettings
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Writer
from measureprop.runtime.threads import Team

DEFAULTS = MeasureSettings(
    mu=0.01, nu=1e-4, alpha=1, tol=1e-5, max_iter=1000, dtype="float32", momentum=True, stop="nodes"
)
N_WARM_UP = INITIAL_PLAIN_PASSES + 1  # iterations that are not timed


def make_problem(edges: Csr, classes: np.ndarray, n_classes: int, share: float = 0.01) -> Problem:
    """Make a solver problem in which a random `share` of the nodes is labelled."""
    rows = np.unique(
        np.random.default_rng(0).integers(0, edges.n_rows, int(share * edges.n_rows))
    ).astype(np.int32)
    labels = sp.csr_array(
        (np.ones(len(rows)), (rows, classes[rows] % n_classes)), shape=(edges.n_rows, n_classes)
    )
    return Problem(StoredGraph.without_reordering(edges), labels, check_prior(None, *labels.shape))


def uniform_graph(n: int, cache: Cache) -> tuple[Csr, np.ndarray]:
    """Return a shuffled 10-NN graph of uniform 6-D points, and 48 Voronoi cells as classes."""

    def build(writer: Writer) -> None:
        rng = np.random.default_rng(0)
        X = rng.random((n, 6))
        X = X[KDTree(X).indices]  # The search is quicker in the tree's order.
        shuffle = rng.permutation(n)
        edges = permute_graph(Csr.from_scipy(knn_graph(X, bandwidth="rms", one_sided=1)), shuffle)
        writer.save(**edges._asdict(), classes=KDTree(rng.random((48, 6))).query(X[shuffle])[1])

    arrays = cache.get("uniform_graph", n, build).arrays
    return Csr.from_arrays(*(np.array(arrays[name]) for name in Csr._fields)), arrays["classes"]


def reorder_problem(problem: Problem, order: np.ndarray) -> Problem:
    edges = permute_graph(problem.edges, order)
    return Problem(StoredGraph.without_reordering(edges), problem.labels[order], problem.prior)


def time_iterations(
    problem: Problem, workspace: Workspace, n_iter: int, **changes: Any
) -> list[float]:
    """Return the seconds of each solver iteration, after warm-up iterations that compile it."""
    settings = replace(DEFAULTS, **changes)
    with Team(workspace.n_threads) as team:
        hierarchy = (
            build_measure_hierarchy(problem, settings, workspace) if settings.momentum else None
        )
        steps = HalfSteps(problem, settings, workspace, team)
        state = Alternation(steps, hierarchy, with_objective=False)
        return [timed(state.advance)[0] for _ in range(n_iter + N_WARM_UP)][N_WARM_UP:]
