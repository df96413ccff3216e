"""The graph that estimators share: weights, their ordering, and what is needed to attach new points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop._checks import InputError, check_choice, check_number, warn
from measureprop._rows import LazyRows, Rows, Subset
from measureprop._threads import limit_threads
from measureprop.graph.csr import (
    Allocate,
    Csr,
    checked_graph,
    components,
    in_memory,
    inverse,
    permuted,
)
from measureprop.graph.health import health_report
from measureprop.graph.ordering import ORDERS, order_in_pieces
from measureprop.graph.partition import partitioned
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import (
    SEARCHES,
    checked_points,
    exact_is_cheap,
    recall_sample,
    search_rows,
    stream_blocks,
    stream_search,
)
from measureprop.graph.search.walk import beam_width, walk_search, walk_search_on_disk
from measureprop.graph.space import COVARIANCES, METRICS, Space
from measureprop.graph.weights import BANDWIDTH_RULES, Similarity, symmetrised

ORDER_FROM = 20_000  # the rows of fewer nodes stay in the cache in any order
WALK_VALUES = 1 << 29  # up to this many, a walk holds every point in memory


@dataclass(frozen=True, kw_only=True)
class GraphSettings:
    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    search: str = "auto"
    ordering: str = "auto"

    def __post_init__(self) -> None:
        check_number("n_neighbors", self.n_neighbors, at_least=1, whole=True)
        check_choice("metric", self.metric, METRICS)
        check_choice("covariance", self.covariance, COVARIANCES)
        check_choice("search", self.search, SEARCHES)
        check_choice("ordering", self.ordering, ("auto", "none", *ORDERS))
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth, unless a number,", self.bandwidth, BANDWIDTH_RULES)
        else:
            check_number("bandwidth", self.bandwidth, above=0)


@dataclass
class Geometry:
    rows: Rows
    space: Space
    similarity: Similarity


@dataclass
class SearchedRows(LazyRows):
    """New rows whose neighbours in a graph are already known."""

    rows: Rows
    neighbors: Neighbors

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.rows[rows]


def ordered(
    edges: Csr,
    method: str,
    n_threads: int | None,
    allocate: Allocate = in_memory,
    pieces: np.ndarray | None = None,
    n_parts: int = 1,
) -> tuple[Csr, np.ndarray | None]:
    """`pieces` are groups of nodes to order one at a time; `n_parts` is how many stretches the solver will work in."""
    if method == "auto":
        method = "multilevel" if edges.n_rows >= ORDER_FROM or n_parts > 1 else "none"
    if method == "none":
        return edges, None
    order = ORDERS[method](edges) if pieces is None else order_in_pieces(edges, pieces, method)
    window = None if pieces is None else int(np.bincount(pieces).max())
    order = order if n_parts == 1 else partitioned(edges, order, n_parts, n_threads)
    return permuted(edges, order, allocate, n_threads, window), order


def search_notes(neighbors: Neighbors, recall: float) -> dict[str, float]:
    return {"recall": recall, "duplicates": int((neighbors.distances[:, 0] == 0).sum())}


def warn_of_vanishing_weights(neighbors: Neighbors, similarity: Similarity) -> None:
    sample = neighbors.distances[:: max(1, len(neighbors.distances) // 10_000)]
    if similarity.given and (median := np.median(similarity.weights(sample))) < 1e-6:
        warn(
            f"With bandwidth={similarity.bandwidth:g} the median weight is {median:.1e}, so labels will barely "
            "spread. bandwidth='local' or 'rms' takes it from the data."
        )


@dataclass(eq=False, repr=False)
class Graph:
    """A symmetric weighted graph over the training points.

    Make one with `Graph.build` or `Graph.from_weights`, and hand it to any estimator as
    `fit(X, y, graph=graph)`. Nodes are numbered as the caller's rows, whatever order they are stored in.
    """

    _edges: Csr
    _order: np.ndarray | None  # the caller's number of each stored node
    _component: np.ndarray
    _geometry: Geometry | None = None
    _notes: dict[str, float] | None = None

    @classmethod
    def build(
        cls,
        X: Any,
        *,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        search: str = "auto",
        ordering: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Graph:
        """The symmetrised k-nearest-neighbour graph, with weights exp(-(distance / bandwidth)^2).

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        n_neighbors : int
        metric : {"euclidean", "cosine"}
            "cosine" measures Euclidean distance between rows scaled to unit length.
        covariance : {"none", "diagonal", "full"}
            Leave the columns as they are, standardise them, or whiten them.
        bandwidth : {"local", "rms", "mean"} or float
            "local" gives each point half the distance to its farthest neighbour and averages the two directions of
            an edge, which keeps hubs from dominating. The others are one bandwidth for all: the root mean square of
            the neighbour distances, sqrt(2) times their mean, or this number.
        search : {"auto", "exact", "approximate"}
        ordering : {"auto", "none", "multilevel", "overlap", "rcm"}
            The order of storage, which changes speed alone. "auto" is "multilevel" for large graphs.
        n_jobs : int, default all cores
        random_state : int, RandomState or None
            Seeds the approximate search.
        """
        GraphSettings(
            n_neighbors=n_neighbors,
            metric=metric,
            covariance=covariance,
            bandwidth=bandwidth,
            search=search,
            ordering=ordering,
        )
        X = X if isinstance(X, LazyRows) else checked_points(X)
        with limit_threads(n_jobs) as n_threads:
            space = Space.fit(X, metric, covariance)
            neighbors, recall = search_rows(X, space, n_neighbors, search, n_threads, random_state)
        similarity = Similarity.fit(neighbors.distances, bandwidth)
        warn_of_vanishing_weights(neighbors, similarity)
        edges, order = ordered(
            symmetrised(neighbors, similarity, in_memory, X.shape[0]), ordering, n_threads
        )
        return cls(
            edges,
            order,
            components(edges),
            Geometry(X, space, similarity),
            search_notes(neighbors, recall),
        )

    @classmethod
    def from_weights(cls, W: Any, *, ordering: str = "auto", n_jobs: int | None = None) -> Graph:
        """A graph with the given symmetric, non-negative weights. New points can't be attached to it."""
        GraphSettings(ordering=ordering)
        edges, order = ordered(checked_graph(W), ordering, n_jobs)
        return cls(edges, order, components(edges))

    def __repr__(self) -> str:
        return f"<Graph with {self.n_nodes:,} nodes and {len(self._edges.indices) // 2:,} edges>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_points"}

    @property
    def n_nodes(self) -> int:
        return self._edges.n_rows

    @property
    def weights(self) -> sp.csr_array:
        """A copy of W."""
        weights = (
            self._edges if self._order is None else permuted(self._edges, self._position)
        ).to_scipy()
        weights.sort_indices()
        return weights

    def health(self, labelled: Any = None) -> dict[str, float]:
        """Components, degrees and weights; for a built graph, also duplicate points and the search's recall.

        Given a boolean mask of the labelled nodes, it counts the nodes with no path to a label as well.
        """
        if labelled is not None:
            if np.shape(labelled) != (self.n_nodes,) or np.asarray(labelled).dtype != bool:
                raise InputError(f"labelled must be a boolean mask of {self.n_nodes} nodes.")
            labelled = self._to_stored(np.asarray(labelled))
        return health_report(self._edges, self._component, labelled) | (self._notes or {})

    @cached_property
    def _position(self) -> np.ndarray:
        return (
            np.arange(self.n_nodes, dtype=np.int32) if self._order is None else inverse(self._order)
        )

    def _numbers_of(self, stored: np.ndarray) -> np.ndarray:
        return stored if self._order is None else self._order[stored]

    def _to_stored(self, values: Any) -> Any:
        return values if self._order is None else values[self._order]

    def _from_stored(self, values: np.ndarray) -> np.ndarray:
        return values if self._order is None else values[self._position]

    @cached_property
    def _points(self) -> np.ndarray:
        assert self._geometry is not None
        rows = Subset(self._geometry.rows, self._numbers_of(np.arange(self.n_nodes)))
        return self._geometry.space.embed(rows, np.float32)

    def _attach(self, X: Rows, k: int, n_threads: int, in_memory: bool = True) -> Neighbors:
        """The nearest nodes of new rows."""
        if isinstance(X, SearchedRows):
            return X.neighbors
        if self._geometry is None:
            raise InputError(
                "This graph was given as weights, so it has no way to find the neighbours of new rows."
            )
        rows, space = self._geometry.rows, self._geometry.space
        k = min(k, self.n_nodes)

        def embedded(which: Any) -> Any:
            queries = space.embed(X[which])
            return (
                queries if space.sparse else np.clip(queries, -1e100, 1e100, out=queries)
            )  # squares stay finite

        def read(nodes: np.ndarray) -> np.ndarray:
            return space.embed(rows[self._numbers_of(nodes)])

        def walk(queries: np.ndarray, width: int) -> Neighbors:
            if in_memory and rows.shape[0] * rows.shape[1] <= WALK_VALUES:
                nodes, distances = walk_search(
                    queries, self._points, self._edges, k, n_threads, width
                )
            else:
                nodes, distances = walk_search_on_disk(
                    queries, read, self._edges, k, n_threads, width
                )
            return Neighbors(self._numbers_of(nodes), distances)

        search = partial(stream_search, rows=rows, space=space, k=k, n_threads=n_threads)
        if not exact_is_cheap(X.shape[0], rows, space):
            sample = embedded(recall_sample(X.shape[0]))
            search = partial(walk, width=beam_width(partial(walk, sample), search(sample)))
        found = Neighbors.none_yet(X.shape[0], k)
        for block in stream_blocks(X, space):
            found.indices[block], found.distances[block] = search(embedded(block))
        return found


def knn_graph(X: Any, *, n_neighbors: int = 10, **settings: Any) -> sp.csr_array:
    """The sparse weights of `Graph.build(X, n_neighbors=n_neighbors, **settings)`."""
    return Graph.build(X, n_neighbors=n_neighbors, **{"ordering": "none", **settings}).weights
