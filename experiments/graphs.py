"""Solver problems with random labels, and a generated graph to time them on."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from measureprop.graph.csr import Csr, permute_graph
from measureprop.graph.graph import knn_graph
from measureprop.graph.stored import StoredGraph
from measureprop.propagation.problem import Problem, check_prior
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Writer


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
