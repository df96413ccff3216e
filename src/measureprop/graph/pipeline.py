"""The one way a graph is built: distinct points, neighbours, weights, order.

Each step goes through the runtime's cache, which may be none, and works in pieces where the memory
limit asks for that.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path

import numpy as np

from measureprop.core.rows import Rows, rows_digest, some_rows, values_per_row
from measureprop.graph.csr import Allocate, Csr, components, in_memory, inverse, permuted
from measureprop.graph.ordering import ORDER_FROM, ORDERS, order_in_pieces
from measureprop.graph.partition import partitioned
from measureprop.graph.points import Points, write_points
from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import search_rows, searches_exactly, seed_of
from measureprop.graph.search.queries import QUERY_BLOCK
from measureprop.graph.search.shards import neighbors_in_shards
from measureprop.graph.search.streaming import stream_search
from measureprop.graph.settings import GraphSettings
from measureprop.graph.stored import Geometry, StoredGraph
from measureprop.graph.weights import Similarity, TemporalEdges, symmetrised
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import MAX_SHARD_ROWS, MIN_SHARD_ROWS, Demand, make_plan
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import Entry, Writer, digest, scratch_zeros
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import Seed, UnreachedWarning, warn

SEARCH_VERSION = 4  # part of the cache's keys: raise it when the neighbours found would change
POINTS_VERSION = 3  # the same, for the distinct points
MIN_RECALL = 0.7
SHARDS_PER_PIECE = 4  # A row's edges take a fraction of the memory that searching for them does,
SHARDS_PER_WINDOW = 3  # and so do its coordinates alone.


@dataclass(frozen=True)
class Arrangement:
    """The settings by which a graph's nodes are put in order."""

    method: str
    n_parts: int = 1  # that the solver will work in
    piece_rows: int | None = None  # how many rows' edges may be in memory at once
    n_threads: int | None = None

    def _order(self, edges: Csr, clusters: np.ndarray | None) -> np.ndarray | None:
        method = self.method
        if method == "auto":
            method = "multilevel" if edges.n_rows >= ORDER_FROM or self.n_parts > 1 else "none"
        if method == "none":
            return None
        if self.piece_rows is None:
            order = ORDERS[method](edges)
        else:
            # Each piece costs a pass over the edges, so it takes as many clusters as fit.
            rank = np.arange(edges.n_rows, dtype=np.int32)
            if clusters is not None:
                rank = inverse(np.argsort(clusters, kind="stable"))
            order = order_in_pieces(edges, rank // self.piece_rows, method)
        if self.n_parts > 1:
            order = partitioned(edges, order, self.n_parts, self.n_threads)
        return order

    def write(self, edges: Csr, writer: Writer, clusters: np.ndarray | None = None) -> None:
        """Write the arrays of a `StoredGraph`. `clusters` are groups of nearby nodes, if known."""
        order = self._order(edges, clusters)
        if order is None:
            writer.save(**edges._asdict())
        else:
            edges = permuted(edges, order, writer.allocate, self.n_threads, self.piece_rows)
            writer.save(order=order)
        writer.save(component=components(edges))


def _piece_rows(shard_rows: int | None) -> int | None:
    return None if shard_rows is None else SHARDS_PER_PIECE * shard_rows


def store_given(
    edges: Csr, ordering: str, runtime: Runtime, n_parts: int, cache_key: str | None
) -> StoredGraph:
    """Order and store a graph whose weights are given."""
    if ordering == "none":
        return StoredGraph.as_given(edges)
    shard_rows = make_plan(Demand(n_rows=edges.n_rows), runtime.memory_bytes).shard_rows
    arrangement = Arrangement(ordering, n_parts, _piece_rows(shard_rows), runtime.n_threads)
    if cache_key is None and runtime.cache_dir is not None:
        cache_key = digest(*edges)
    with stage("graph"), Cache.opened(runtime, on_disk=shard_rows is not None) as cache:
        key = [cache_key, ordering, shard_rows, n_parts]
        entry = cache.get("graph", key, lambda writer: arrangement.write(edges, writer))
    return StoredGraph.from_entry(entry)


def _on_disk(folder: Path) -> Allocate:
    return lambda name, shape, dtype: scratch_zeros(folder, shape, dtype)


def _warn_of_vanishing_weights(neighbors: Neighbors, similarity: Similarity) -> None:
    if not similarity.given:
        return
    sample = neighbors.distances[:: max(1, len(neighbors.distances) // 10_000)]
    median = np.median(similarity.weights(sample))
    if median < 1e-6:
        warn(
            f"With bandwidth={similarity.bandwidth:g} the median weight is {median:.1e}, so labels "
            "will barely spread. bandwidth='local' or 'rms' takes it from the data."
        )


def _warn_of_lost_neighbors(notes: dict[str, float]) -> None:
    if notes["zero_rows"]:
        warn(
            f"{notes['zero_rows']} row(s) are all zero, which has no direction for "
            "metric='cosine'. They get no neighbours.",
            UnreachedWarning,
        )
    if notes["recall"] < MIN_RECALL:
        warn(
            f"The approximate search found only {notes['recall']:.0%} of the true neighbours. "
            "search='exact' finds all, in quadratic time."
        )


@dataclass
class Pipeline:
    """Builds the neighbour graph of `rows`. The runtime's ranks share the search."""

    rows: Rows
    settings: GraphSettings
    runtime: Runtime
    cache_key: str | None = None  # of the rows
    random_state: Seed = 0
    column_scales: np.ndarray | None = None
    merged_points: Points | None = None  # for a second search, once near copies are merged

    def __post_init__(self) -> None:
        n_rows = self.rows.shape[0]
        k = min(self.settings.n_neighbors, n_rows - 1)
        demand = Demand(n_rows=n_rows, n_columns=values_per_row(self.rows), n_neighbors=k)
        self.shard_rows = make_plan(demand, self.runtime.memory_bytes).shard_rows
        if self.runtime.cache_dir is not None:
            self.cache_key = self.cache_key or rows_digest(self.rows)
            if self.column_scales is not None:
                self.cache_key = digest(self.cache_key, self.column_scales)
            self.random_state = self._seed_to_cache_under()

        self.points = self.merged_points or self._distinct_points()
        self.space = self.points.space
        self.searched = some_rows(self.rows, self.points.searched)
        self.k = min(self.settings.n_neighbors, self.searched.shape[0] - 1)

    def _distinct_points(self) -> Points:
        settings = self.settings
        threads = self.runtime.n_threads
        write = partial(write_points, self.rows, settings, self.column_scales, threads)
        key = [POINTS_VERSION, self.cache_key, settings.metric, settings.covariance]
        with stage("neighbors"), limit_threads(self.runtime.threads):
            return Points.from_entry(Cache.of(self.runtime).get("points", key, write))

    def _seed_to_cache_under(self) -> int:
        if self.random_state is None:
            return 0
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return seed_of(self.random_state)

    @cached_property
    def search_shard_rows(self) -> int | None:
        """The rows in a shard, or None if the search is exact or one process does it in memory."""
        n_ranks = self.runtime.n_ranks
        if not self.shard_rows and n_ranks == 1:
            return None
        search, in_memory = self.settings.search, not self.shard_rows
        if searches_exactly(self.searched, self.space, self.k, search, in_memory):
            return None
        share = max(-(-self.searched.shape[0] // n_ranks), MIN_SHARD_ROWS)
        return min(self.shard_rows or MAX_SHARD_ROWS, share)

    @cached_property
    def neighbors_key(self) -> str:
        names = ("n_neighbors", "metric", "covariance", "search")
        settings = {name: getattr(self.settings, name) for name in names}
        # Not the shards' size: hours of search should outlast a change of memory_limit or ranks.
        in_shards = self.search_shard_rows and "in shards"
        older = [digest(self.cache_key, settings, in_shards)] if self.searched is self.rows else []
        if self.random_state:
            settings["random_state"] = self.random_state
        older += [digest(version, self.cache_key, settings, in_shards) for version in (2, 3)]
        key = digest(SEARCH_VERSION, self.cache_key, settings, in_shards)
        cache, folder = Cache.of(self.runtime), self.runtime.checkpoint_path
        if cache.has("neighbors", key) or folder is None or not any(folder.glob("*/[0-9]*")):
            return key
        # An older release's checkpoint needs the neighbour lists that it was made on.
        return next((each for each in reversed(older) if cache.has("neighbors", each)), key)

    def has_neighbors(self) -> bool:
        return Cache.of(self.runtime).has("neighbors", self.neighbors_key)

    def search(self, cache: Cache) -> Entry:
        """Find the neighbours of the distinct points."""
        rows = self.searched
        n_threads, device = self.runtime.n_threads, self.runtime.device
        if self.k == 0:
            return Entry(Neighbors.none_yet(1, 1)._asdict())
        if self.search_shard_rows:
            search = ApproximateSearch(
                rows=rows,
                space=self.space,
                k=self.k,
                window=SHARDS_PER_WINDOW * self.shard_rows if self.shard_rows else rows.shape[0],
                n_threads=n_threads,
                seed=seed_of(self.random_state),
            )
            return neighbors_in_shards(search, self.search_shard_rows, cache, self.neighbors_key)

        def search_block(block: slice) -> dict[str, np.ndarray]:
            queries = self.space.embed(rows[block])
            found = stream_search(queries, rows, self.space, self.k + 1, n_threads, device)
            return found.without(np.arange(block.start, block.stop))._asdict()

        def search_all(writer: Writer) -> None:
            search, seed = self.settings.search, self.random_state
            found, recall = search_rows(rows, self.space, self.k, search, n_threads, seed, device)
            writer.save(**found._asdict())
            writer.info["recall"] = recall

        if self.shard_rows or self.runtime.n_ranks > 1:
            key = self.neighbors_key
            return cache.get_by_rows("neighbors", key, rows.shape[0], QUERY_BLOCK, search_block)
        return cache.get("neighbors", self.neighbors_key, search_all)

    def _join(
        self, cache: Cache, found: Entry, temporal: TemporalEdges | None, n_parts: int
    ) -> Entry:
        neighbors = Neighbors.from_entry(found)
        piece_rows, copies = _piece_rows(self.shard_rows), self.points.copies
        ordering, n_threads = self.settings.ordering, self.runtime.n_threads
        arrangement = Arrangement(ordering, n_parts, piece_rows, n_threads)

        def build(writer: Writer) -> None:
            similarity = Similarity.fit(neighbors.distances, self.settings.bandwidth)
            allocate = _on_disk(self.runtime.scratch_path) if self.shard_rows else in_memory
            edges = symmetrised(
                neighbors,
                similarity,
                copies,
                allocate,
                piece_rows,
                temporal,
                self.settings.one_sided,
            )
            clusters = found.arrays.get("pieces")
            if clusters is not None:
                clusters = np.pad(clusters, (0, edges.n_rows - len(clusters)))
            arrangement.write(edges, writer, clusters)
            writer.info["similarity"] = asdict(similarity)

        settings = asdict(self.settings)
        del settings["temporal_weight"]  # it is part of `temporal`
        if settings["one_sided"] == 1:  # That is the graph of a stored key without this setting.
            del settings["one_sided"]
        key = [self.neighbors_key, settings, temporal and digest(*temporal), n_parts]
        return cache.get("graph", key, build)

    def run(
        self, temporal: TemporalEdges | None, n_parts: int
    ) -> tuple[StoredGraph, Geometry, dict[str, float]]:
        """Return the graph, what it was built from, and notes on the search."""
        with (
            limit_threads(self.runtime.threads),
            Cache.opened(self.runtime, on_disk=self.shard_rows is not None) as cache,
        ):
            with stage("neighbors"):
                found = self.search(cache)
            if self.points.copy_radius:
                merged = self.points.merged(Neighbors.from_entry(found))
                key = digest(self.neighbors_key, "merged")
                again = replace(self, cache_key=key, merged_points=merged)
                return again.run(temporal, n_parts)
            with stage("graph"):
                entry = self._join(cache, found, temporal, n_parts)
        similarity = Similarity(**entry.info["similarity"])
        _warn_of_vanishing_weights(Neighbors.from_entry(found), similarity)
        cache_key = None if self.runtime.cache_dir is None else self.neighbors_key
        searched = None if self.searched is self.rows else self.points.searched
        geometry = Geometry(self.rows, self.space, similarity, searched, cache_key)
        # An exact search by blocks notes no recall.
        notes = self.points.notes | {"recall": found.info.get("recall", 1.0)}
        _warn_of_lost_neighbors(notes)
        stored = StoredGraph.from_entry(entry)
        return replace(stored, order=stored.order.over(self.points.copies)), geometry, notes
