"""The graph that estimators share, and diagnostics of whether labels can spread over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.rows import LazyRows, MatrixLike, Rows, snapshot_rows
from measureprop.graph.copies import Copies
from measureprop.graph.csr import check_graph, find_reached, permute_graph
from measureprop.graph.discriminant import fit_discriminant_space
from measureprop.graph.pipeline import Pipeline, build_from_function, order_given_graph
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import check_points
from measureprop.graph.search.queries import NodeFinder
from measureprop.graph.settings import WEIGHTED, GraphSettings
from measureprop.graph.stored import Geometry, NodeOrder, StoredGraph
from measureprop.graph.weights import TemporalEdges
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import InputError, Seed, check_number

MEDIAN_SAMPLE = 1_000_000  # the maximum number of edges from which the median weight is estimated


def _check_mask(name: str, mask: ArrayLike | None, n_nodes: int) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.shape != (n_nodes,) or mask.dtype != bool:
        raise InputError(f"{name} must be a boolean mask of {n_nodes} nodes.")
    return mask


def _resolve_n_parts(n_parts: int | None, runtime: Runtime) -> int:
    check_number("n_parts", n_parts, at_least=1, whole=True, optional=True)
    return n_parts or runtime.n_ranks


@dataclass(eq=False, repr=False)
class Graph:
    """A symmetric weighted graph over the training points.

    Make one with `Graph.build` or `Graph.from_weights`, and hand it to any estimator as
    `fit(X, y, graph=graph)`. Nodes are numbered as the caller's rows, whatever order they are
    stored in. Identical and nearly identical rows count as one point. `n_nodes`, `weights` and
    `health` are public; the other members serve the estimators, and may change.

    Examples
    --------
    >>> Graph.build([[0.0], [1.0], [3.0], [4.0]], n_neighbors=1).health()["components"]
    2
    """

    stored: StoredGraph
    geometry: Geometry | None = None  # None if the weights were given
    notes: dict[str, float] = field(default_factory=dict)  # figures from the search, for `health`

    @classmethod
    def build(
        cls,
        X: MatrixLike,
        *,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        one_sided: float = 0.2,
        search: str = "auto",
        ordering: str = "auto",
        temporal_weight: float = 0.0,
        graph_function: Callable[..., Any] | None = None,
        discriminant_axes: int = 0,
        follows: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        runtime: Runtime | None = None,
        cache_key: str | None = None,
        n_parts: int | None = None,
        column_scales: ArrayLike | None = None,
    ) -> Graph:
        """Build the symmetrised k-nearest-neighbour graph, with weights exp(-(d / bandwidth)^2).

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            It may be memory-mapped.
        n_neighbors : int
        metric : {"euclidean", "cosine"}
            "cosine" measures Euclidean distance between rows scaled to unit length.
        covariance : {"none", "diagonal", "full"}
            Leave the columns as they are, standardise them, or whiten them. The estimators also
            take "weighted", which weighs standardised columns by how much the labels explain.
        bandwidth : {"local", "rms", "mean"} or float
            With "local", each point's bandwidth is half the distance to its farthest neighbour,
            and the two directions of an edge are averaged, which keeps hubs from dominating. The
            others give one global bandwidth: the root mean square of the neighbour distances,
            sqrt(2) times their mean, or this number.
        one_sided : float
            Multiplies the weight of an edge whose ends are not mutual neighbours. Such edges lead
            to hubs, which spread one class everywhere. 1 gives the paper's graph.
        search : {"auto", "exact", "approximate"}
            "auto" searches small, sparse and low-dimensional inputs exactly.
        ordering : {"auto", "none", "multilevel", "overlap", "shuffled"}
            The order of the nodes in memory, for speed. "auto" is "multilevel" for large graphs.
        temporal_weight : float
            The weight added between a row and the one before it, wherever `follows` is true.
        graph_function : callable, optional
            A function from the rows to symmetric, non-negative weights, which replace those of the
            nearest neighbours. It gets the rows as `metric` and `covariance` have scaled them.
        discriminant_axes : int
            If above 0, project the scaled rows on at most this many axes that best separate the
            labelled classes. Of c classes there are c - 1 such axes.
        follows : bool array of shape (n_samples,), optional
            Whether each row is the next in time after the row before it.
        labels : int array of shape (n_samples,), optional
            For `discriminant_axes`: the number of each row's class, or -1. Give no label that will
            be scored. An estimator that builds its own graph passes its labels.
        n_jobs : int, default all cores
        random_state : int, RandomState or None
            Seeds the approximate search.
        runtime : Runtime, optional
            A cache, a memory limit or MPI ranks.
        cache_key : str, optional
            Identifies the content of X in the cache, so that X needn't be hashed.
        n_parts : int, default the number of ranks
            Partition the nodes into this many parts with few edges between them, for a solver that
            works on one part at a time. An estimator that builds its own graph chooses the number.
        column_scales : array of shape (n_features,), optional
            0 leaves a column out of the distances. With covariance="diagonal", any other number
            multiplies its column instead of standardising it. NaN changes nothing.
        """
        settings = GraphSettings(
            n_neighbors,
            metric,
            covariance,
            bandwidth,
            search,
            ordering,
            temporal_weight,
            one_sided,
            graph_function,
            discriminant_axes,
        )
        if covariance == WEIGHTED:
            raise InputError("covariance='weighted' needs labels, so set it on an estimator.")
        runtime = resolve_runtime(runtime, n_jobs)
        rows = X if isinstance(X, LazyRows) else check_points(X)
        if cache_key is None:  # The graph keeps the rows, to find the neighbours of new ones.
            rows = snapshot_rows(rows)
        temporal = None
        if temporal_weight:
            follows = _check_mask("With temporal_weight, follows", follows, rows.shape[0])
            temporal = TemporalEdges(np.append(False, follows[1:]), temporal_weight)
        scales = None if column_scales is None else np.asarray(column_scales, float)
        if scales is not None and (scales.shape != rows.shape[1:] or np.isinf(scales).any()):
            raise InputError(f"column_scales must be {rows.shape[1]} numbers, one for each column.")
        n_parts = _resolve_n_parts(n_parts, runtime)
        learnt = None
        if discriminant_axes:
            codes = np.asarray(labels)
            if codes.shape != rows.shape[:1] or codes.dtype.kind not in "iu":
                raise InputError(f"discriminant_axes needs labels: {rows.shape[0]} whole numbers.")
            learnt = fit_discriminant_space(rows, codes, settings, scales)
        if graph_function is not None:
            parts = (rows, settings, runtime, cache_key, scales, learnt, temporal, n_parts)
            return cls(*build_from_function(*parts))
        pipeline = Pipeline(rows, settings, runtime, cache_key, random_state, scales, learnt)
        return cls(*pipeline.run(temporal, n_parts))

    @classmethod
    def from_weights(
        cls,
        W: MatrixLike,
        *,
        ordering: str = "auto",
        n_jobs: int | None = None,
        runtime: Runtime | None = None,
        cache_key: str | None = None,
        n_parts: int | None = None,
    ) -> Graph:
        """Make a graph from symmetric, non-negative weights. It can't find new rows' neighbours.

        The other parameters are those of `build`.
        """
        GraphSettings(ordering=ordering)  # validates the name
        runtime = resolve_runtime(runtime, n_jobs)
        n_parts = _resolve_n_parts(n_parts, runtime)
        return cls(order_given_graph(check_graph(W), ordering, runtime, n_parts, cache_key))

    def __repr__(self) -> str:
        n_edges = len(self.stored.edges.indices) // 2
        return f"<Graph with {self.n_nodes:,} nodes and {n_edges:,} edges>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_finder"}

    @property
    def n_nodes(self) -> int:
        """The number of nodes, one for each training row."""
        positions = self.stored.order.positions
        return self.stored.edges.n_rows if positions is None else len(positions)

    @property
    def weights(self) -> sp.csr_array:
        """A copy of W. Of identical rows, the first has all edges, and the others link to it."""
        order = self.stored.order
        if order.shared_positions is not None:
            return self._expand_weights_to_copies()
        edges = self.stored.edges
        if order.positions is not None:
            edges = permute_graph(edges, order.positions)
        weights = edges.to_scipy()
        weights.sort_indices()
        return weights

    def _expand_weights_to_copies(self) -> sp.csr_array:
        distinct, copies = self.without_copies()
        among_points = distinct.weights.tocoo()
        firsts = copies.first[copies.of_row]  # each row's first copy
        others = np.flatnonzero(firsts != np.arange(len(firsts))).astype(np.int32)
        sources = np.concatenate([copies.first[among_points.row], others, firsts[others]])
        targets = np.concatenate([copies.first[among_points.col], firsts[others], others])
        weights = np.append(among_points.data, np.ones(2 * len(others), among_points.dtype))
        return sp.csr_array((weights, (sources, targets)), shape=(len(firsts), len(firsts)))

    def without_copies(self) -> tuple[Graph, Copies]:
        """Return the graph of the distinct rows, and the mapping between all rows and those."""
        order = self.stored.order
        if order.nodes is None or order.shared_positions is None:
            return self, Copies(np.arange(self.n_nodes), np.arange(self.n_nodes))
        first = np.sort(order.nodes)
        points = np.searchsorted(first, order.nodes).astype(np.int32)
        distinct = Graph(replace(self.stored, order=NodeOrder(points)))
        return distinct, Copies(first, points[order.shared_positions])

    def health(self, labelled: ArrayLike | None = None) -> dict[str, float]:
        """Report the components, degrees and weights and, if known, duplicates and search recall.

        Given a boolean mask of the labelled nodes, it also counts those with no path to a label.
        """
        edges = self.stored.edges
        sizes = np.bincount(self.stored.component)
        degree = np.diff(edges.indptr)
        weights = edges.data if len(edges.data) else np.zeros(1)
        report = {
            "nodes": self.n_nodes,
            "edges": len(edges.indices) // 2,
            "components": int(np.count_nonzero(sizes)),
            "largest_component": int(sizes.max()),
            "degree_min": int(degree.min()),
            "degree_mean": float(degree.mean()),
            "degree_max": int(degree.max()),
            "weight_min": float(weights.min()),
            "weight_median": float(np.median(weights[:: len(weights) // MEDIAN_SAMPLE + 1])),
            "weight_max": float(weights.max()),
            "points": edges.n_rows,
        }
        if labelled is not None:
            labelled = _check_mask("labelled", labelled, self.n_nodes)
            report["unreached"] = int(np.sum(~self.find_reached_nodes(labelled)))
        return report | self.notes

    @property
    def components(self) -> np.ndarray:
        """For each node, a number that identifies its connected component."""
        return self.stored.order.from_stored(self.stored.component)

    def find_reached_nodes(self, labelled: np.ndarray) -> np.ndarray:
        """Return a mask of the nodes that have a path to a `labelled` node."""
        order = self.stored.order
        return order.from_stored(find_reached(self.stored.component, order.to_stored(labelled)))

    def split_into_compact_blocks(self, size: int) -> list[np.ndarray]:
        """Divide the nodes into blocks of `size` that are consecutive in storage, and so nearby."""
        positions = np.arange(self.stored.edges.n_rows)
        blocks = row_blocks(len(positions), size)
        return [self.stored.order.to_nodes(positions[block]) for block in blocks]

    @cached_property
    def _finder(self) -> NodeFinder:
        if self.geometry is None:
            raise InputError(
                "This graph was given as weights, so it can't find the neighbours of new rows."
            )
        return NodeFinder(self.geometry, self.notes.get("recall", 1.0))

    def nearest(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        """Find the `k` nearest nodes of each new row."""
        return self._finder.nearest(X, k, runtime)


def knn_graph(X: MatrixLike, *, n_neighbors: int = 10, **settings: Any) -> sp.csr_array:
    """Return the sparse weights of `Graph.build(X, n_neighbors=n_neighbors, **settings)`.

    Examples
    --------
    >>> knn_graph([[0.0], [1.0], [3.0]], n_neighbors=1).toarray() > 0
    array([[False,  True, False],
           [ True, False,  True],
           [False,  True, False]])
    """
    settings.setdefault("ordering", "none")
    return Graph.build(X, n_neighbors=n_neighbors, **settings).weights
