"""Finding the nearest nodes of new rows."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from measureprop.core.rows import Index, Matrix, Rows, Subset, rows_digest, sample_rows, some_rows
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import exact_is_cheap
from measureprop.graph.search.streaming import needs_float64, stream_blocks, stream_search
from measureprop.graph.search.walk import beam_width, walk_search, walk_search_on_disk
from measureprop.graph.stored import Geometry, StoredGraph
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import SEARCHED_PER_VALUE
from measureprop.runtime.progress import stage, tracked

QUERY_BLOCK = 1 << 16
EXACT_QUERY_BUDGET = 8e11  # see `exact_is_cheap`
SAMPLE_ROWS = 256  # whose exact neighbours choose the width of the walk
OFF_THE_SPHERE = 4.0
WALK_VALUES = 1 << 29  # up to this many, a walk holds every point in memory


class NodeFinder:
    """Searches exactly where that is cheap, and otherwise walks the graph."""

    def __init__(self, graph: StoredGraph, geometry: Geometry) -> None:
        self.graph = graph
        self.geometry = geometry
        self.searched = geometry.rows
        if geometry.searched is not None:
            self.searched = some_rows(geometry.rows, geometry.searched)

    def _embedded(self, rows: Rows, dtype: type = np.float64) -> np.ndarray:
        points = self.geometry.space.embed(rows, dtype)
        if self.geometry.searched is not None:  # a walk may start anywhere, even at a row of zeros
            points[~self.geometry.space.has_direction(rows)] = OFF_THE_SPHERE
        return points

    def _exactly(self, queries: Matrix, *, k: int, runtime: Runtime) -> Neighbors:
        where = runtime.n_threads, runtime.device
        found = stream_search(queries, self.searched, self.geometry.space, k, *where)
        if self.geometry.searched is None:
            return found
        return Neighbors(self.geometry.searched[found.indices], found.distances)

    @cached_property
    def points(self) -> np.ndarray:
        """Every node's coordinates, in stored order."""
        nodes = self.graph.order.nodes_at(np.arange(self.graph.edges.n_rows))
        return self._embedded(Subset(self.geometry.rows, nodes), np.float32)

    def _points_at(self, positions: np.ndarray) -> np.ndarray:
        return self._embedded(self.geometry.rows[self.graph.order.nodes_at(positions)])

    def _walk(
        self, queries: np.ndarray, width: int, *, k: int, runtime: Runtime, in_float64: bool
    ) -> Neighbors:
        n_rows, n_columns = self.geometry.rows.shape
        most_values = WALK_VALUES
        if runtime.memory_bytes is not None:
            most_values = min(most_values, runtime.memory_bytes // SEARCHED_PER_VALUE)
        edges = self.graph.edges
        if n_rows * n_columns <= most_values and not in_float64:
            found = walk_search(queries, self.points, edges, k, runtime.n_threads, width)
        else:
            read = self._points_at
            found = walk_search_on_disk(queries, read, edges, k, runtime.n_threads, width)
        return Neighbors(self.graph.order.nodes_at(found.indices), found.distances)

    def _searcher(self, X: Rows, k: int, runtime: Runtime) -> Callable[[Index], Neighbors]:
        """Choose the search that suits all of X, as a function from some of its rows."""
        space = self.geometry.space
        search: Callable[[Matrix], Neighbors] = partial(self._exactly, k=k, runtime=runtime)
        if not exact_is_cheap(X.shape[0], self.searched, space, EXACT_QUERY_BUDGET):
            sample = space.embed(X[sample_rows(X.shape[0], SAMPLE_ROWS)])
            truth = search(sample)
            in_float64 = needs_float64(sample, truth.distances[:, -1])
            walk = partial(self._walk, k=k, runtime=runtime, in_float64=in_float64)
            search = partial(walk, width=beam_width(partial(walk, sample), truth))
        return lambda which: search(space.embed(X[which]))

    def _search(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        search = self._searcher(X, k, runtime)
        found = Neighbors.none_yet(X.shape[0], k)
        blocks = stream_blocks(X, self.geometry.space)
        for block in tracked(blocks, "neighbours of new rows", len(blocks)):
            found.indices[block], found.distances[block] = search(block)
        return found

    def nearest(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        """Find the nearest nodes. If the graph is cached, so are they, and ranks share the work."""
        k = min(k, self.searched.shape[0])
        if self.geometry.cache_key is None or runtime.cache_dir is None:
            return self._search(X, k, runtime)

        def search_block(block: slice) -> dict[str, np.ndarray]:
            return self._search(X[block], k, runtime)._asdict()

        with stage("neighbors"):
            key = [self.geometry.cache_key, k, rows_digest(X)]
            cache = Cache.of(runtime)
            entry = cache.get_by_rows("queries", key, X.shape[0], QUERY_BLOCK, search_block)
        return Neighbors.from_entry(entry)
