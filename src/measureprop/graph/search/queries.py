"""Finding the nearest nodes of new rows."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from measureprop.core.rows import Index, Matrix, Rows, Subset, rows_digest, sample_rows, some_rows
from measureprop.graph.search.beam import beam_search, beam_search_on_disk, tune_beam_width
from measureprop.graph.search.exact import (
    Neighbors,
    needs_float64,
    split_into_blocks,
    stream_search,
)
from measureprop.graph.search.neighbors import is_exact_search_cheap
from measureprop.graph.stored import Geometry, StoredGraph
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import SEARCH_BYTES_PER_VALUE
from measureprop.runtime.progress import stage, tracked

QUERY_BLOCK = 1 << 16  # the maximum number of queries whose results are cached together
EXACT_QUERY_BUDGET = 8e11  # like `neighbors.EXACT_BUDGET`, but for new rows
SAMPLE_ROWS = 256  # the number of queries whose exact neighbours tune the beam width
FAR_COORDINATE = 4.0  # puts a point farther from every unit vector than any other unit vector is
MAX_VALUES_IN_MEMORY = 1 << 29  # Beyond this, the beam search reads points only as it visits them.


class NodeFinder:
    """Searches exactly where that is cheap, and otherwise by beam search on the graph."""

    def __init__(self, graph: StoredGraph, geometry: Geometry) -> None:
        self.graph = graph
        self.geometry = geometry
        self.searched = geometry.rows
        if geometry.searched is not None:
            self.searched = some_rows(geometry.rows, geometry.searched)

    def _embed(self, rows: Rows, dtype: type = np.float64) -> np.ndarray:
        points = self.geometry.space.embed(rows, dtype)
        if self.geometry.searched is not None:  # Zero rows can be entry points, but not results.
            points[~self.geometry.space.has_direction(rows)] = FAR_COORDINATE
        return points

    def _search_exactly(self, queries: Matrix, *, k: int, runtime: Runtime) -> Neighbors:
        space = self.geometry.space
        found = stream_search(queries, self.searched, space, k, runtime.n_threads, runtime.device)
        if self.geometry.searched is None:
            return found
        return Neighbors(self.geometry.searched[found.indices], found.distances)

    @cached_property
    def points(self) -> np.ndarray:
        """Every node's coordinates, in stored order."""
        nodes = self.graph.order.nodes_at(np.arange(self.graph.edges.n_rows))
        return self._embed(Subset(self.geometry.rows, nodes), np.float32)

    def _read_points(self, positions: np.ndarray) -> np.ndarray:
        return self._embed(self.geometry.rows[self.graph.order.nodes_at(positions)])

    def _search_graph(
        self, queries: np.ndarray, width: int, *, k: int, runtime: Runtime, in_float64: bool
    ) -> Neighbors:
        n_rows, n_columns = self.geometry.rows.shape
        max_values = MAX_VALUES_IN_MEMORY
        if runtime.memory_bytes is not None:
            max_values = min(max_values, runtime.memory_bytes // SEARCH_BYTES_PER_VALUE)
        edges, n_threads = self.graph.edges, runtime.n_threads
        if n_rows * n_columns <= max_values and not in_float64:
            beams = beam_search(queries, self.points, edges, k, n_threads, width)
        else:
            beams = beam_search_on_disk(queries, self._read_points, edges, k, n_threads, width)
        return Neighbors(self.graph.order.nodes_at(beams.indices[:, :k]), beams.distances[:, :k])

    def _choose_search(self, X: Rows, k: int, runtime: Runtime) -> Callable[[Index], Neighbors]:
        """Choose the search that suits X. Returns a function that searches some rows of X."""
        space = self.geometry.space
        search: Callable[[Matrix], Neighbors] = partial(self._search_exactly, k=k, runtime=runtime)
        if not is_exact_search_cheap(X.shape[0], self.searched, space, EXACT_QUERY_BUDGET):
            sample = space.embed(X[sample_rows(X.shape[0], SAMPLE_ROWS)])
            truth = search(sample)
            in_float64 = needs_float64(sample, truth.distances[:, -1])
            on_graph = partial(self._search_graph, k=k, runtime=runtime, in_float64=in_float64)
            search = partial(on_graph, width=tune_beam_width(partial(on_graph, sample), truth))
        return lambda which: search(space.embed(X[which]))

    def _search(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        search = self._choose_search(X, k, runtime)
        found = Neighbors.empty(X.shape[0], k)
        blocks = split_into_blocks(X, self.geometry.space)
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
