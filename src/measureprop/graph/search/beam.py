"""Approximate neighbours of new points, by beam search on the neighbour graph itself."""

from collections.abc import Callable

import numpy as np

from measureprop.core.rows import BLOCK_VALUES
from measureprop.graph.csr import Csr
from measureprop.graph.search.exact import (
    Neighbors,
    compute_recall,
    exact_search,
    insert_sorted,
    squared_distance,
)
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks
from measureprop.utils.checks import warn

N_ENTRY_POINTS = 8192  # the nodes that every query is compared with, to find where to start
MIN_BEAM_WIDTH = 96
MAX_BEAM_WIDTH = 8 * MIN_BEAM_WIDTH
TARGET_RECALL = 0.9
VISITED_SLOTS = 8192  # the size of each query's hash table of visited nodes, for the disk
NODES_PER_STEP = 32  # On disk, a query expands nodes until it has this many new ones to read.


def tune_beam_width(search: Callable[[int], Neighbors], truth: Neighbors) -> int:
    """Find the narrowest beam with which `search(width)` reaches TARGET_RECALL."""
    width = max(MIN_BEAM_WIDTH, 2 * truth.indices.shape[1])
    radii = truth.distances[:, -1:]
    while (recall := compute_recall(search(width).distances, radii)) < TARGET_RECALL:
        if width >= MAX_BEAM_WIDTH:
            warn(
                f"Only {recall:.0%} of the new rows' true neighbours are found; "
                "the others are somewhat farther."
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


def beam_search(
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


def beam_search_on_disk(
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
