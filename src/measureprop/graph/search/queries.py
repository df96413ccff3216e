"""Finding the nearest nodes of new rows: exactly, or through the index of the graph's search."""

from functools import cache as memoise
from functools import partial

import numpy as np

from measureprop.core.rows import (
    Rows,
    Subset,
    find_frame_width,
    hash_rows,
    sample_rows,
    select_rows,
)
from measureprop.graph.csr import allocate_in_memory, make_allocator
from measureprop.graph.search.approximate import SAMPLE_ROWS, ApproximateSearch
from measureprop.graph.search.coordinates import Coordinates
from measureprop.graph.search.exact import Neighbors, split_into_blocks, stream_search
from measureprop.graph.search.index import SearchIndex, extract_outline
from measureprop.graph.search.neighbors import is_exact_search_cheap
from measureprop.graph.stored import Geometry
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Demand, Plan, make_plan
from measureprop.runtime.progress import stage, track_progress
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.utils.checks import warn

QUERY_BLOCK = 1 << 16  # the maximum number of queries that are searched and cached together
EXACT_QUERY_BUDGET = 8e11  # New rows are searched exactly up to this cost; see `EXACT_BUDGET`.
# If the graph itself came from an approximate search, that budget is multiplied by this share.
APPROXIMATE_BUDGET_SHARE = 0.005
READING_QUERIES = 256  # Reading the nodes for an exact search costs as much as this many queries.
# Tuning the number of probes needs an exact search over all nodes, so it is skipped for fewer than
# MIN_TUNED_ROWS new rows. Those probe UNTUNED_FACTOR times as many cells as the graph's own rows
# did, and at least MIN_UNTUNED_PROBES.
MIN_TUNED_ROWS = 30_000
UNTUNED_FACTOR = 6
MIN_UNTUNED_PROBES = 64
MIN_RECALL = 0.9  # A lower recall of the new rows' neighbours causes a warning.


class NodeFinder:
    """Searches one graph's nodes. It keeps their index between searches."""

    def __init__(self, geometry: Geometry, recall: float) -> None:
        self.geometry = geometry
        has_own_index = geometry.outline is not None and "is_added" not in geometry.outline.info
        self.is_approximate = has_own_index or recall < 1
        self.searched = geometry.rows
        if geometry.searched is not None:
            self.searched = select_rows(geometry.rows, geometry.searched)
        self.index: SearchIndex | None = None

    def _plan(self, runtime: Runtime) -> Plan:
        n_rows, n_columns = self.searched.shape
        width = find_frame_width(self.searched)
        width *= bool(width and self.geometry.space.for_frames(width))
        k = self.geometry.similarity.n_neighbors
        demand = Demand(n_rows=n_rows, n_columns=n_columns, frame_width=width, n_neighbors=k)
        return make_plan(demand, runtime.memory_bytes)

    def _build_outline(self, plan: Plan, runtime: Runtime) -> Entry:
        """Index the nodes of a graph whose own search left no index."""
        search = ApproximateSearch(
            rows=self.searched,
            space=self.geometry.space,
            k=plan.demand.n_neighbors,
            window=plan.search_window_rows,
            n_threads=runtime.n_threads,
            seed=0,
        )
        uncached = Runtime(scratch_dir=runtime.scratch_path)
        with Cache.open(uncached, on_disk=plan.shard_rows is not None) as cache:
            outline = extract_outline(cache.get("index", None, search.prepare))
        outline.info["is_added"] = True  # Once it is saved, an exact graph must still look exact.
        return outline

    def _rebuild_index(self, runtime: Runtime, team: Team) -> SearchIndex:
        """Rebuild the nodes' index from its outline, which is computed first if there is none."""
        geometry, plan = self.geometry, self._plan(runtime)
        geometry.outline = outline = geometry.outline or self._build_outline(plan, runtime)
        allocate = make_allocator(runtime.scratch_path if plan.shard_rows else None)
        unit, dtype = outline.info["unit"], outline.arrays["centres0"].dtype
        points = Coordinates.write(self.searched, geometry.space, unit, dtype, allocate, team)
        return SearchIndex.from_outline(outline, points, plan.search_window_rows, allocate, team)

    def _search_exactly(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        space, found = self.geometry.space, Neighbors.empty(X.shape[0], k)
        blocks = split_into_blocks(X, space)
        for block in track_progress(blocks, "neighbours of new rows", len(blocks)):
            found.indices[block], found.distances[block] = stream_search(
                space.embed(X[block]), self.searched, space, k, runtime.n_threads, runtime.device
            )
        return found

    def _embed_queries(self, X: Rows, block: slice, team: Team) -> Coordinates:
        assert self.geometry.outline is not None and self.index is not None
        unit, dtype = self.geometry.outline.info["unit"], self.index.points.frames.dtype
        rows = Subset(X, np.arange(block.start, block.stop))
        return Coordinates.write(rows, self.geometry.space, unit, dtype, allocate_in_memory, team)

    def _choose_probes(self, X: Rows, k: int, runtime: Runtime) -> int | None:
        """Return the number of cells that each row probes, or None if an exact search is cheap."""
        cost = (X.shape[0] + READING_QUERIES, self.searched, self.geometry.space.sparse)
        budget = EXACT_QUERY_BUDGET * (APPROXIMATE_BUDGET_SHARE if self.is_approximate else 1)
        if is_exact_search_cheap(*cost, budget):
            return None
        with limit_threads(1), Team(runtime.n_threads) as team:
            self.index = self.index or self._rebuild_index(runtime, team)
            if X.shape[0] >= MIN_TUNED_ROWS:
                first = self._embed_queries(X, slice(0, min(X.shape[0], QUERY_BLOCK)), team)
                return _tune_probes(self.index, first, k, team)
        assert self.geometry.outline is not None
        return max(UNTUNED_FACTOR * self.geometry.outline.info["n_probes"], MIN_UNTUNED_PROBES)

    def _search_index(self, X: Rows, k: int, n_probes: int, runtime: Runtime) -> Neighbors:
        assert self.geometry.outline is not None and self.index is not None
        found, blocks = Neighbors.empty(X.shape[0], k), row_blocks(X.shape[0], QUERY_BLOCK)
        with limit_threads(1), Team(runtime.n_threads) as team:
            for block in track_progress(blocks, "neighbours of new rows", len(blocks)):
                queries = self._embed_queries(X, block, team)
                rows = np.arange(queries.shape[0])
                indices, distances = self.index.search(queries, rows, k, n_probes, team)
                found.indices[block] = indices
                found.distances[block] = distances * np.float64(self.geometry.outline.info["unit"])
        return found

    def nearest(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        """Find the nearest nodes. If the graph is cached, so are they, and ranks share the work."""
        k, searched = min(k, self.searched.shape[0]), self.geometry.searched
        # One choice holds for all blocks, so that the neighbours are the same without a cache.
        choose_probes = memoise(partial(self._choose_probes, X, k, runtime))

        def search(rows: Rows) -> Neighbors:
            if (n_probes := choose_probes()) is None:
                found = self._search_exactly(rows, k, runtime)
            else:
                found = self._search_index(rows, k, n_probes, runtime)
            return found if searched is None else found._replace(indices=searched[found.indices])

        def search_block(block: slice) -> dict[str, np.ndarray]:
            return search(Subset(X, np.arange(block.start, block.stop)))._asdict()

        if self.geometry.cache_key is None or runtime.cache_dir is None:
            return search(X)
        with stage("neighbors"):
            key = [self.geometry.cache_key, k, hash_rows(X)]
            cache = Cache.from_runtime(runtime)
            entry = cache.get_by_rows("queries", key, X.shape[0], QUERY_BLOCK, search_block)
        return Neighbors.from_entry(entry)


def _tune_probes(index: SearchIndex, queries: Coordinates, k: int, team: Team) -> int:
    """Return the number of probes that a sample of the queries needs. Warns of a low recall."""
    sample = sample_rows(queries.shape[0], SAMPLE_ROWS)
    truth = index.points.search_exactly(queries[sample], k, team)
    n_probes, recall = index.tune_probes(queries, sample, truth, team)
    if recall < MIN_RECALL:
        warn(
            f"Only {recall:.0%} of the new rows' true neighbours are found. "
            "Somewhat more distant points take the place of the others."
        )
    return n_probes
