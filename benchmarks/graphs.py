"""Generated graphs and labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from measureprop._cache import Cache
from measureprop._storage import Writer, digest
from measureprop._threads import compiled
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.splits import POOL
from measureprop.graph import knn_graph
from measureprop.graph.csr import Allocate, Csr, in_memory, permuted
from measureprop.graph.stored import StoredGraph
from measureprop.propagation.problem import Problem, checked_prior

BAND = 20_000
N_STRIDES = 12


def problem_on(edges: Csr, classes: np.ndarray, n_classes: int, share: float = 0.01) -> Problem:
    """A random share of the nodes is labelled."""
    rows = np.unique(
        np.random.default_rng(0).integers(0, edges.n_rows, int(share * edges.n_rows))
    ).astype(np.int32)
    labels = sp.csr_array(
        (np.ones(len(rows)), (rows, classes[rows] % n_classes)), shape=(edges.n_rows, n_classes)
    )
    return Problem(StoredGraph.as_given(edges), labels, checked_prior(None, *labels.shape))


def uniform_graph(n: int, cache: Cache) -> tuple[Csr, np.ndarray]:
    """The shuffled 10-NN graph of uniform points in six dimensions, and 48 Voronoi cells."""

    def build(writer: Writer) -> None:
        rng = np.random.default_rng(0)
        X = rng.random((n, 6))
        # The search is quicker in the tree's order.
        X, shuffle = (
            X[KDTree(X).indices],
            rng.permutation(n),
        )
        edges = permuted(Csr.from_scipy(knn_graph(X, bandwidth="rms")), shuffle)
        writer.save(**edges._asdict(), classes=KDTree(rng.random((48, 6))).query(X[shuffle])[1])

    arrays = cache.get("uniform_graph", n, build).arrays
    return Csr.of(*(np.array(arrays[name]) for name in Csr._fields)), arrays["classes"]


@compiled
def _band_edges(n: int, strides: np.ndarray, indptr: Any, indices: Any, data: Any) -> None:
    """Fills indptr, and the edges too where there is room for them."""
    used = 0
    for i in range(n):
        for stride in strides:
            j = i + stride
            mixed = np.uint64(min(i, j) * 40_009 + abs(stride)) * np.uint64(0x9E3779B97F4A7C15)
            draw = (
                (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(40)
            ) / 2**24
            if 0 <= j < n and draw < 0.45:
                if len(indices):
                    indices[used], data[used] = j, 0.1 + draw
                used += 1
        indptr[i + 1] = used


def band_graph(n: int, n_classes: int, allocate: Allocate = in_memory) -> tuple[Csr, np.ndarray]:
    """A graph of any size in one pass, with the locality of an ordered one.

    A node joins each of 24 others within 20,000 places with chance 0.45.
    Also returns the true classes, which are equal stretches.
    """
    strides = 1 + np.random.default_rng(0).choice(min(BAND, n // 100), N_STRIDES, replace=False)
    strides, indptr = np.sort(np.append(strides, -strides)), allocate("indptr", (n + 1,), np.int64)
    _band_edges(n, strides, indptr, np.zeros(0, np.int32), np.zeros(0, np.float32))
    indices, data = (
        allocate("indices", (indptr[-1],), np.int32),
        allocate("data", (indptr[-1],), np.float32),
    )
    _band_edges(n, strides, indptr, indices, data)
    return Csr.of(indptr, indices, data), np.repeat(
        np.arange(n_classes, dtype=np.int32), -(-n // n_classes)
    )[:n]


def band_problem(n: int, n_classes: int) -> Problem:
    return problem_on(*band_graph(n, n_classes), n_classes)


@dataclass(frozen=True)
class BandGraph:
    """`dataset=band` of the ordinary command."""

    n_nodes: int
    n_classes: int

    def load(self, context: Context) -> Dataset:
        n, key = self.n_nodes, [self.n_nodes, self.n_classes]
        arrays = context.cache.get(
            "band_graph",
            key,
            lambda writer: writer.save(classes=band_graph(n, self.n_classes, writer.allocate)[1]),
        ).arrays
        # Offsets as narrow as the indices, or SciPy would widen those in memory.
        weights = sp.csr_array(
            (arrays["data"], arrays["indices"], arrays["indptr"].astype(np.int32)), (n, n)
        )
        return Dataset(
            rows=np.zeros((n, 1), np.float32),
            labels=arrays["classes"],
            classes=np.arange(self.n_classes),
            split=np.full(n, POOL, np.int8),
            fingerprint=digest("band", key),
            title="a generated band graph",
            details={"has_features": False},
            tests_on_hidden=True,
            weights=weights,
        )


def reordered(problem: Problem, order: np.ndarray) -> Problem:
    edges = permuted(problem.edges, order)
    return Problem(StoredGraph.as_given(edges), problem.labels[order], problem.prior)
