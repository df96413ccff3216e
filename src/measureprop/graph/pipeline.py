"""Building a graph in four steps: distinct points, neighbours, weights, and the node order.

Each step is cached if the runtime has a cache, and works out of core if the memory limit requires.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral

import numpy as np

from measureprop.core.rows import Rows, find_frame_width, hash_rows, select_rows, values_per_row
from measureprop.graph.copies import Points, write_points
from measureprop.graph.csr import Allocate, Csr, make_allocator
from measureprop.graph.functions import GraphFunction
from measureprop.graph.ordering import write_ordered_graph
from measureprop.graph.search.approximate import ApproximateSearch, read_outline
from measureprop.graph.search.exact import Neighbors, stream_search
from measureprop.graph.search.neighbors import draw_seed, search_rows, should_search_exactly
from measureprop.graph.search.queries import QUERY_BLOCK
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.graph.stored import Geometry, StoredGraph
from measureprop.graph.weights import Similarity, TemporalEdges, symmetrise
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import MAX_SHARD_ROWS, MIN_SHARD_ROWS, Demand, make_plan
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import Entry, Writer, digest
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import Seed, UnreachedWarning, warn

SEARCH_VERSION = 8  # Part of a cache key. Raise it when a change gives other neighbours.
POINTS_VERSION = 3  # Part of a cache key. Raise it when a change gives other distinct points.
MIN_RECALL = 0.7  # A lower recall causes a warning.
SHARDS_PER_PIECE = 4  # The edges of this many shards are symmetrised and ordered at once.


def order_given_graph(
    edges: Csr, ordering: str, runtime: Runtime, n_parts: int, cache_key: str | None
) -> StoredGraph:
    """Order and store a graph whose weights are given."""
    if ordering == "none":
        return StoredGraph.without_reordering(edges)
    shard_rows = make_plan(Demand(n_rows=edges.n_rows), runtime.memory_bytes).shard_rows
    piece_rows = shard_rows and SHARDS_PER_PIECE * shard_rows
    if cache_key is None and runtime.cache_dir is not None:
        cache_key = digest(*edges)

    def build(writer: Writer) -> None:
        write_ordered_graph(edges, writer, ordering, n_parts, piece_rows, runtime.n_threads)

    with stage("graph"), Cache.open(runtime, on_disk=shard_rows is not None) as cache:
        entry = cache.get("graph", [cache_key, ordering, shard_rows, n_parts], build)
    return StoredGraph.from_entry(entry)


def _add_space_to_key(key: str, learnt: Space | None) -> str:
    return key if learnt is None else digest(key, learnt.origin, learnt.transform)


def build_from_function(
    rows: Rows,
    settings: GraphSettings,
    runtime: Runtime,
    cache_key: str | None,
    column_scales: np.ndarray | None,
    learnt: Space | None,
    temporal: TemporalEdges | None,
    n_parts: int,
) -> tuple[StoredGraph, Geometry]:
    """Build the graph that `settings.graph_function` defines. Identical rows are not merged."""
    function, key = GraphFunction.wrap(settings.graph_function), None
    if runtime.cache_dir is not None:
        key = digest(
            cache_key or hash_rows(rows), column_scales, settings.metric, settings.covariance
        )
        key = _add_space_to_key(key, learnt)
    is_plain = (settings.metric, settings.covariance) == ("euclidean", "none") and learnt is None

    def compute(writer: Writer) -> None:
        used = None if is_plain and column_scales is None else space  # It would only centre them.
        writer.save(**function.compute_edges(rows, used, temporal, runtime.n_threads)._asdict())

    cache = Cache.from_runtime(runtime) if function.code else Cache(None)
    with stage("graph"), limit_threads(runtime.threads):
        space = learnt or Space.fit(rows, settings.metric, settings.covariance, column_scales)
        parts = [key, function.code, function.arguments, temporal and digest(*temporal)]
        edges = Csr.from_arrays(**cache.get("weights", parts, compute).arrays)
    stored = order_given_graph(edges, settings.ordering, runtime, n_parts, None)
    similarity = Similarity(None, settings.n_neighbors, given=False)
    return stored, Geometry(rows, space, similarity, cache_key=key)


def _warn_of_problems(
    distances: np.ndarray, similarity: Similarity, notes: dict[str, float]
) -> None:
    if similarity.given:
        median = np.median(similarity.weights(distances[:: max(1, len(distances) // 10_000)]))
        if median < 1e-6:
            warn(
                f"With bandwidth={similarity.bandwidth:g} the median weight is {median:.1e}, so "
                "labels will barely spread. bandwidth='local' or 'rms' takes it from the data."
            )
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
    """Builds the neighbour graph of `rows`. The runtime's ranks share the search.

    The constructor already finds the distinct points, and `run` does the other steps.
    """

    rows: Rows
    settings: GraphSettings
    runtime: Runtime
    cache_key: str | None = None  # identifies the content of the rows
    random_state: Seed = 0
    column_scales: np.ndarray | None = None
    learnt: Space | None = None  # the coordinates, if they were learnt from labels
    merged_points: Points | None = None  # for a second search, once near copies are merged

    def __post_init__(self) -> None:
        n_rows = self.rows.shape[0]
        k = min(self.settings.n_neighbors, n_rows - 1)
        search, n_columns = self.settings.search, values_per_row(self.rows)
        is_unscaled = self.column_scales is None and self.learnt is None
        frame_width = find_frame_width(self.rows) * (self.settings.shares_frames and is_unscaled)
        demand = Demand(n_rows=n_rows, n_columns=n_columns, frame_width=frame_width, n_neighbors=k)
        self.plan = make_plan(demand, self.runtime.memory_bytes)
        self.shard_rows = self.plan.shard_rows
        is_exact = should_search_exactly(self.rows, False, k, search, not self.shard_rows)
        self.by_frames = bool(frame_width) and not is_exact
        if self.runtime.cache_dir is not None:
            self.cache_key = self.cache_key or hash_rows(self.rows)
            if self.column_scales is not None:
                self.cache_key = digest(self.cache_key, self.column_scales)
            self.cache_key = _add_space_to_key(self.cache_key, self.learnt)
            # A cache key needs a whole number for the seed.
            seed = self.random_state or 0
            self.random_state = int(seed) if isinstance(seed, Integral) else draw_seed(seed)

        self.points = self.merged_points or self._find_distinct_points()
        self.space = self.points.space
        self.searched = select_rows(self.rows, self.points.searched)
        self.k = min(self.settings.n_neighbors, self.searched.shape[0] - 1)

    @property
    def _allocate(self) -> Allocate:
        return make_allocator(self.runtime.scratch_path if self.shard_rows else None)

    def _find_distinct_points(self) -> Points:
        metric, covariance = self.settings.metric, self.settings.covariance
        scales, n_threads = self.column_scales, self.runtime.n_threads
        allocate_frames = self._allocate if self.by_frames else None
        parts = (self.rows, metric, covariance, scales, self.learnt, allocate_frames, n_threads)
        write = partial(write_points, *parts)
        key = [POINTS_VERSION, self.cache_key, metric, covariance, self.by_frames]
        with stage("neighbors"), limit_threads(self.runtime.threads):
            return Points.from_entry(Cache.from_runtime(self.runtime).get("points", key, write))

    @cached_property
    def search_shard_rows(self) -> int | None:
        """The rows in a shard, or None if the search is exact or one process does it in memory."""
        n_ranks = self.runtime.n_ranks
        if not self.shard_rows and n_ranks == 1:
            return None
        search, in_memory = self.settings.search, not self.shard_rows
        if should_search_exactly(self.searched, self.space.sparse, self.k, search, in_memory):
            return None
        share = max(-(-self.searched.shape[0] // n_ranks), MIN_SHARD_ROWS)
        return min(self.shard_rows or MAX_SHARD_ROWS, share)

    @property
    def _search_key(self) -> dict[str, object]:
        """The settings that the neighbours depend on, under their names in the cache's keys."""
        return {
            "n_neighbors": self.settings.n_neighbors,
            "metric": self.settings.metric,
            "covariance": self.settings.covariance,
            "search": self.settings.search,
        }

    @cached_property
    def neighbors_key(self) -> str:
        # The shard size is left out, so that hours of search survive a change of memory or ranks.
        in_shards = self.search_shard_rows and "in shards"
        seed = {"random_state": self.random_state} if self.random_state else {}
        parts = (self.cache_key, self._search_key | seed, in_shards)
        key = digest(SEARCH_VERSION, *parts)
        cache, folder = Cache.from_runtime(self.runtime), self.runtime.checkpoint_path
        if cache.has("neighbors", key) or folder is None or not any(folder.glob("*/[0-9]*")):
            return key
        # There is a checkpoint, perhaps of an earlier release. It resumes only on the neighbours
        # that that release found, so look for them under the earlier keys.
        released = [digest(version, *parts) for version in (3, 2)]
        if self.searched is self.rows:  # The first key had no version or seed, and merged no rows.
            released.append(digest(self.cache_key, self._search_key, in_shards))
        return next((old for old in released if cache.has("neighbors", old)), key)

    def has_cached_neighbors(self) -> bool:
        return Cache.from_runtime(self.runtime).has("neighbors", self.neighbors_key)

    def search(self, cache: Cache) -> Entry:
        """Find the neighbours of the distinct points."""
        rows = self.searched
        n_threads, device = self.runtime.n_threads, self.runtime.device
        if self.k == 0:  # All rows are copies of one point.
            return Entry(Neighbors.empty(1, 1)._asdict())
        if self.search_shard_rows:
            search = ApproximateSearch(
                rows=rows,
                space=self.space,
                k=self.k,
                window=self.plan.search_window_rows,
                n_threads=n_threads,
                seed=draw_seed(self.random_state),
            )
            return search.run_in_shards(self.search_shard_rows, cache, self.neighbors_key)

        def search_block(block: slice) -> dict[str, np.ndarray]:
            queries = self.space.embed(rows[block])
            found = stream_search(queries, rows, self.space, self.k + 1, n_threads, device)
            return found.drop_self(np.arange(block.start, block.stop))._asdict()

        def search_all(writer: Writer) -> None:
            search, seed = self.settings.search, self.random_state
            found, summary = search_rows(rows, self.space, self.k, search, n_threads, seed, device)
            writer.save(**found._asdict(), **summary.arrays)
            writer.info.update(summary.info)

        if self.shard_rows or self.runtime.n_ranks > 1:
            key = self.neighbors_key
            return cache.get_by_rows("neighbors", key, rows.shape[0], QUERY_BLOCK, search_block)
        return cache.get("neighbors", self.neighbors_key, search_all)

    def _build_graph(
        self, cache: Cache, found: Entry, temporal: TemporalEdges | None, n_parts: int
    ) -> Entry:
        neighbors = Neighbors.from_entry(found)
        settings, copies = self.settings, self.points.copies
        piece_rows = self.shard_rows and SHARDS_PER_PIECE * self.shard_rows
        ordering, n_threads = settings.ordering, self.runtime.n_threads

        def build(writer: Writer) -> None:
            similarity = Similarity.fit(neighbors.distances, settings.bandwidth)
            edges = symmetrise(
                neighbors,
                similarity,
                copies,
                self._allocate,
                piece_rows,
                temporal,
                settings.one_sided,
            )
            clusters = found.arrays.get("pieces")  # the IVF cells of a search in shards
            if clusters is not None:  # The points that were not searched have no cell.
                clusters = np.pad(clusters, (0, edges.n_rows - len(clusters)))
            write_ordered_graph(edges, writer, ordering, n_parts, piece_rows, n_threads, clusters)
            writer.info["similarity"] = {
                "bandwidth": similarity.bandwidth,
                "n_neighbors": similarity.n_neighbors,
                "given": similarity.given,
            }

        named = self._search_key | {"bandwidth": settings.bandwidth, "ordering": settings.ordering}
        if settings.one_sided != 1:  # Earlier releases had no such setting in the key.
            named["one_sided"] = settings.one_sided
        key = [self.neighbors_key, named, temporal and digest(*temporal), n_parts]
        return cache.get("graph", key, build)

    def run(
        self, temporal: TemporalEdges | None, n_parts: int
    ) -> tuple[StoredGraph, Geometry, dict[str, float]]:
        """Return the graph, what it was built from, and figures for `Graph.health`."""
        with (
            limit_threads(self.runtime.threads),
            Cache.open(self.runtime, on_disk=self.shard_rows is not None) as cache,
        ):
            with stage("neighbors"):
                found = self.search(cache)
            if self.points.copy_radius:  # There are near copies. Merge them, and start again.
                merged = self.points.merge_near_copies(Neighbors.from_entry(found))
                key = digest(self.neighbors_key, "merged")
                again = replace(self, cache_key=key, merged_points=merged)
                return again.run(temporal, n_parts)
            with stage("graph"):
                entry = self._build_graph(cache, found, temporal, n_parts)
        kernel = entry.info["similarity"]
        similarity = Similarity(kernel["bandwidth"], kernel["n_neighbors"], kernel["given"])
        cache_key = None if self.runtime.cache_dir is None else self.neighbors_key
        searched = None if self.searched is self.rows else self.points.searched
        geometry = Geometry(
            self.rows, self.space, similarity, searched, cache_key, read_outline(found)
        )
        # An exact search stores no recall.
        notes = self.points.notes | {"recall": found.info.get("recall", 1.0)}
        _warn_of_problems(found.arrays["distances"], similarity, notes)
        stored = StoredGraph.from_entry(entry)
        order = stored.order.expand_to_rows(self.points.copies)
        return replace(stored, order=order), geometry, notes
