"""Finding the nearest nodes of new rows: exactly, or by beam search on the graph itself."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from measureprop.core.rows import (
    BLOCK_VALUES,
    Matrix,
    Rows,
    Subset,
    hash_rows,
    sample_rows,
    select_rows,
)
from measureprop.graph.csr import Csr
from measureprop.graph.search.exact import (
    Neighbors,
    compute_recall,
    exact_search,
    insert_sorted,
    needs_float64,
    split_into_blocks,
    squared_distance,
    stream_search,
)
from measureprop.graph.search.neighbors import is_exact_search_cheap
from measureprop.graph.stored import ExactGeometry, Geometry, StoredGraph
from measureprop.runtime import Runtime
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import SEARCH_BYTES_PER_VALUE
from measureprop.runtime.progress import stage, track_progress
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks
from measureprop.utils.checks import warn

N_ENTRY_POINTS = 8192  # the nodes that every query is compared with, to find where to start
MIN_BEAM_WIDTH = 96
MAX_BEAM_WIDTH = 8 * MIN_BEAM_WIDTH
TARGET_RECALL = 0.9
VISITED_SLOTS = 8192  # On disk, each query has a hash table of this size for its visited nodes.
NODES_PER_STEP = 32  # On disk, a query expands nodes until it has this many new ones to read.

QUERY_BLOCK = 1 << 16  # the maximum number of queries whose results are cached together
EXACT_QUERY_BUDGET = 8e11  # New rows are searched exactly up to this cost; see `EXACT_BUDGET`.
SAMPLE_ROWS = 256  # the number of queries whose exact neighbours tune the beam width
FAR_COORDINATE = 4.0  # Zero rows get this coordinate, which puts them far from every unit vector.
MAX_VALUES_IN_MEMORY = 1 << 29  # Beyond this, the beam search reads points only as it visits them.


def tune_beam_width(search: Callable[[int], Neighbors], truth: Neighbors) -> int:
    """Find the narrowest beam with which `search(width)` reaches TARGET_RECALL."""
    width = max(MIN_BEAM_WIDTH, 2 * truth.indices.shape[1])
    radii = truth.distances[:, -1:]
    while (recall := compute_recall(search(width).distances, radii)) < TARGET_RECALL:
        if width >= MAX_BEAM_WIDTH:
            warn(
                f"Only {recall:.0%} of the new rows' true neighbours are found. "
                "Somewhat more distant points take the place of the others."
            )
            break
        width *= 2
    return width


def _find_entry_points(
    queries: np.ndarray,
    n_nodes: int,
    read: Callable[[np.ndarray], np.ndarray],
    k: int,
    n_threads: int,
) -> np.ndarray:
    """Return each query's `k` nearest among some evenly spaced nodes."""
    entry_points = np.unique(np.linspace(0, n_nodes - 1, max(N_ENTRY_POINTS, k)).astype(np.int32))
    return entry_points[exact_search(queries, read(entry_points), k, n_threads).indices]


@compiled
def _search_best_first(
    edges: Csr, points: np.ndarray, queries: np.ndarray, starts: np.ndarray, best: Neighbors
) -> None:
    # Each query has its own two marks, so the array needs no clearing between queries.
    marks = np.zeros(len(points), np.int32)
    for row in range(len(queries)):
        nodes = best.indices[row]
        distances = best.distances[row]
        seen = 2 * row + 1
        expanded = seen + 1
        frontier = starts[row]
        slot = 0
        while True:
            for node in frontier:
                if marks[node] < seen:
                    marks[node] = seen
                    distance = np.sqrt(squared_distance(queries[row], points[node]))
                    if distance < distances[-1]:
                        slot = min(slot, insert_sorted(nodes, distances, node, distance))
            while slot < len(nodes) and nodes[slot] >= 0 and marks[nodes[slot]] == expanded:
                slot += 1
            if slot == len(nodes) or nodes[slot] < 0:
                break
            marks[nodes[slot]] = expanded
            frontier = edges.indices[edges.indptr[nodes[slot]] : edges.indptr[nodes[slot] + 1]]


def _beam_search(
    queries: np.ndarray, points: np.ndarray, edges: Csr, k: int, n_threads: int, width: int
) -> Neighbors:
    """Search best first, and return beams of `width` nodes. `points` are in the stored order."""
    starts = _find_entry_points(queries, len(points), points.__getitem__, k, n_threads)
    starts.flags.writeable = False  # For numba, it must have the type of `edges.indices`.
    best = Neighbors.empty(len(queries), width)

    def search(rows: slice) -> None:
        _search_best_first(edges, points, queries[rows], starts[rows], best.rows(rows))

    with Team(n_threads) as team:
        team.map(search, row_blocks(len(queries), 1024))
    return best


@compiled
def _update_beams(
    queries: np.ndarray,
    visits: np.ndarray,
    points: np.ndarray,
    best: Neighbors,
    expanded: np.ndarray,
) -> None:
    """Add nodes to the queries' beams. A visit is (query, node, the node's row in `points`)."""
    for row, node, slot in visits:
        distance = np.sqrt(squared_distance(queries[row], points[slot]))
        if distance < best.distances[row, -1] and node not in best.indices[row]:
            rank = insert_sorted(best.indices[row], best.distances[row], node, distance)
            for later in range(expanded.shape[1] - 1, rank, -1):
                expanded[row, later] = expanded[row, later - 1]
            expanded[row, rank] = False


@compiled
def _expand(
    edges: Csr, nodes: np.ndarray, expanded: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List the unseen neighbours of each query's best unexpanded nodes, as (queries, nodes).

    A collision in the hash table `seen` only means that a distance is computed again.
    """
    rows: list[int] = []
    found = []
    for row in range(len(nodes)):
        enough = len(rows) + NODES_PER_STEP
        for rank, node in enumerate(nodes[row]):
            if node >= 0 and not expanded[row, rank] and len(rows) < enough:
                expanded[row, rank] = True
                for other in edges.indices[edges.indptr[node] : edges.indptr[node + 1]]:
                    if seen[row, other % VISITED_SLOTS] != other:
                        seen[row, other % VISITED_SLOTS] = other
                        rows.append(row)
                        found.append(other)
    return np.array(rows), np.array(found)


def _beam_search_on_disk(
    queries: np.ndarray,
    read: Callable[[np.ndarray], np.ndarray],
    edges: Csr,
    k: int,
    n_threads: int,
    width: int,
) -> Neighbors:
    """Search with `read(nodes)` fetching the points. Queries move in lockstep to share reads."""
    starts = _find_entry_points(queries, edges.n_rows, read, k, n_threads)
    best = Neighbors.empty(len(queries), width)

    def search(block: slice) -> None:
        beam = best.rows(block)
        expanded = np.zeros(beam.indices.shape, bool)
        seen = np.full((len(expanded), VISITED_SLOTS), -1, np.int32)
        rows = np.arange(len(expanded)).repeat(starts.shape[1])
        nodes = starts[block].ravel()
        while len(nodes):
            distinct, positions = np.unique(nodes, return_inverse=True)
            visits = np.column_stack([rows, nodes, positions])
            _update_beams(queries[block], visits, read(distinct), beam, expanded)
            rows, nodes = _expand(edges, beam.indices, expanded, seen)

    with limit_threads(1), Team(n_threads) as team:
        batch_size = min(128, 1 + BLOCK_VALUES // (64 * queries.shape[1]))
        team.map(search, row_blocks(len(queries), batch_size))
    return best


class NodeFinder:
    """Searches one graph's nodes. It keeps their coordinates between searches, if they fit."""

    def __init__(self, graph: StoredGraph, geometry: Geometry) -> None:
        self.graph = graph
        self.geometry = geometry
        self.searched = geometry.rows
        if geometry.searched is not None:
            self.searched = select_rows(geometry.rows, geometry.searched)

    def _embed(self, rows: Rows, dtype: type = np.float64) -> np.ndarray:
        points = self.geometry.space.embed(rows, dtype)
        if self.geometry.searched is not None:  # The graph has zero rows, which must not be found.
            points[~self.geometry.space.has_direction(rows)] = FAR_COORDINATE
        return points

    @cached_property
    def points(self) -> np.ndarray:
        """Every node's coordinates, in stored order."""
        nodes = self.graph.order.to_nodes(np.arange(self.graph.edges.n_rows))
        return self._embed(Subset(self.geometry.rows, nodes), np.float32)

    def _read_points(self, positions: np.ndarray) -> np.ndarray:
        return self._embed(self.geometry.rows[self.graph.order.to_nodes(positions)])

    def _search_graph(
        self, queries: np.ndarray, width: int, *, k: int, runtime: Runtime, in_float64: bool
    ) -> Neighbors:
        n_rows, n_columns = self.geometry.rows.shape
        max_values = MAX_VALUES_IN_MEMORY
        if runtime.memory_bytes is not None:
            max_values = min(max_values, runtime.memory_bytes // SEARCH_BYTES_PER_VALUE)
        edges, n_threads = self.graph.edges, runtime.n_threads
        if n_rows * n_columns <= max_values and not in_float64:
            beams = _beam_search(queries, self.points, edges, k, n_threads, width)
        else:
            beams = _beam_search_on_disk(queries, self._read_points, edges, k, n_threads, width)
        return Neighbors(self.graph.order.to_nodes(beams.indices[:, :k]), beams.distances[:, :k])

    def _search(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        """Search exactly if that is cheap, and otherwise with a beam that is tuned on a sample."""
        space, searched = self.geometry.space, self.geometry.searched

        def search_exactly(queries: Matrix) -> Neighbors:
            indices, distances = stream_search(
                queries, self.searched, space, k, runtime.n_threads, runtime.device
            )
            return Neighbors(indices if searched is None else searched[indices], distances)

        search: Callable[[Matrix], Neighbors] = search_exactly
        is_cheap = is_exact_search_cheap(
            X.shape[0], self.searched, space.sparse, EXACT_QUERY_BUDGET
        )
        if not is_cheap and not isinstance(self.geometry, ExactGeometry):
            sample = space.embed(X[sample_rows(X.shape[0], SAMPLE_ROWS)])
            truth = search_exactly(sample)
            in_float64 = needs_float64(sample, truth.distances[:, -1])
            on_graph = partial(self._search_graph, k=k, runtime=runtime, in_float64=in_float64)
            search = partial(on_graph, width=tune_beam_width(partial(on_graph, sample), truth))
        found = Neighbors.empty(X.shape[0], k)
        blocks = split_into_blocks(X, space)
        for block in track_progress(blocks, "neighbours of new rows", len(blocks)):
            found.indices[block], found.distances[block] = search(space.embed(X[block]))
        return found

    def nearest(self, X: Rows, k: int, runtime: Runtime) -> Neighbors:
        """Find the nearest nodes. If the graph is cached, so are they, and ranks share the work."""
        k = min(k, self.searched.shape[0])
        if self.geometry.cache_key is None or runtime.cache_dir is None:
            return self._search(X, k, runtime)

        def search_block(block: slice) -> dict[str, np.ndarray]:
            return self._search(X[block], k, runtime)._asdict()

        with stage("neighbors"):
            key = [self.geometry.cache_key, k, hash_rows(X)]
            cache = Cache.from_runtime(runtime)
            entry = cache.get_by_rows("queries", key, X.shape[0], QUERY_BLOCK, search_block)
        return Neighbors.from_entry(entry)
