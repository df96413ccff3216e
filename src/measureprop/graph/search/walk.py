"""Approximate neighbours of new points, by walking the graph itself instead of an index."""

from collections.abc import Callable

import numpy as np

from measureprop.core.rows import BLOCK_VALUES
from measureprop.graph.csr import Csr
from measureprop.graph.search.exact import Neighbors, exact_search, insert_sorted, squared_distance
from measureprop.graph.search.streaming import share_within
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks
from measureprop.utils.checks import warn

ENTRANCES = 8192
BEAM = 96
WIDEST_BEAM = 8 * BEAM
WANTED_RECALL = 0.9
SEEN_SLOTS = 8192
NODES_PER_STEP = 32


def beam_width(walk: Callable[[int], Neighbors], truth: Neighbors) -> int:
    """Find the narrowest beam with which `walk` finds enough of the true neighbours."""
    width = max(BEAM, 2 * truth.indices.shape[1])
    while (recall := share_within(walk(width).distances, truth.distances[:, -1:])) < WANTED_RECALL:
        if width >= WIDEST_BEAM:
            warn(
                f"Only {recall:.0%} of the new rows' true neighbours are found; "
                "the others are somewhat farther."
            )
            break
        width *= 2
    return width


def _entrances(
    queries: np.ndarray,
    n_nodes: int,
    read: Callable[[np.ndarray], np.ndarray],
    k: int,
    n_threads: int,
) -> np.ndarray:
    """Find where each query starts: the nearest of some evenly spaced nodes."""
    entrances = np.unique(np.linspace(0, n_nodes - 1, max(ENTRANCES, k)).astype(np.int32))
    return entrances[exact_search(queries, read(entrances), k, n_threads).indices]


@compiled
def _walk(
    edges: Csr, points: np.ndarray, queries: np.ndarray, starts: np.ndarray, best: Neighbors
) -> None:
    seen_by = np.zeros(len(points), np.int32)
    for row in range(len(queries)):
        nodes = best.indices[row]
        distances = best.distances[row]
        seen = 2 * row + 1
        expanded = seen + 1
        frontier = starts[row]
        slot = 0
        while True:
            for node in frontier:
                if seen_by[node] < seen:
                    seen_by[node] = seen
                    distance = np.sqrt(squared_distance(queries[row], points[node]))
                    if distance < distances[-1]:
                        slot = min(slot, insert_sorted(nodes, distances, node, distance))
            while slot < len(nodes) and nodes[slot] >= 0 and seen_by[nodes[slot]] == expanded:
                slot += 1
            if slot == len(nodes) or nodes[slot] < 0:
                break
            seen_by[nodes[slot]] = expanded
            frontier = edges.indices[edges.indptr[nodes[slot]] : edges.indptr[nodes[slot] + 1]]


def walk_search(
    queries: np.ndarray, points: np.ndarray, edges: Csr, k: int, n_threads: int, width: int
) -> Neighbors:
    """Search best first, keeping `width` candidates. `points` are in the graph's order."""
    starts = _entrances(queries, len(points), points.__getitem__, k, n_threads)
    starts.flags.writeable = False  # the same type as the graph's own lists
    best = Neighbors.none_yet(len(queries), width)

    def search(rows: slice) -> None:
        _walk(edges, points, queries[rows], starts[rows], best.rows(rows))

    with Team(n_threads) as team:
        team.map(search, row_blocks(len(queries), 1024))
    return Neighbors(best.indices[:, :k].copy(), best.distances[:, :k].copy())


@compiled
def _offer(
    queries: np.ndarray,
    pairs: np.ndarray,
    points: np.ndarray,
    best: Neighbors,
    expanded: np.ndarray,
) -> None:
    """Add nodes to the queries' beams. Each pair is (query, node, the node's row in `points`)."""
    for row, node, slot in pairs:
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

    `seen` may forget a node, which only costs measuring it again.
    """
    rows: list[int] = []
    found = []
    for row in range(len(nodes)):
        enough = len(rows) + NODES_PER_STEP
        for rank, node in enumerate(nodes[row]):
            if node >= 0 and not expanded[row, rank] and len(rows) < enough:
                expanded[row, rank] = True
                for other in edges.indices[edges.indptr[node] : edges.indptr[node + 1]]:
                    if seen[row, other % SEEN_SLOTS] != other:
                        seen[row, other % SEEN_SLOTS] = other
                        rows.append(row)
                        found.append(other)
    return np.array(rows), np.array(found)


def walk_search_on_disk(
    queries: np.ndarray,
    read: Callable[[np.ndarray], np.ndarray],
    edges: Csr,
    k: int,
    n_threads: int,
    width: int,
) -> Neighbors:
    """Search where `read(nodes)` must fetch the points. Queries step together to share reads."""
    starts = _entrances(queries, edges.n_rows, read, k, n_threads)
    best = Neighbors.none_yet(len(queries), width)

    def search(block: slice) -> None:
        beam = best.rows(block)
        expanded = np.zeros(beam.indices.shape, bool)
        seen = np.full((len(expanded), SEEN_SLOTS), -1, np.int32)
        rows = np.arange(len(expanded)).repeat(starts.shape[1])
        nodes = starts[block].ravel()
        while len(nodes):
            distinct, positions = np.unique(nodes, return_inverse=True)
            pairs = np.column_stack([rows, nodes, positions])
            _offer(queries[block], pairs, read(distinct), beam, expanded)
            rows, nodes = _expand(edges, beam.indices, expanded, seen)

    with limit_threads(1), Team(n_threads) as team:
        n_at_once = min(128, 1 + BLOCK_VALUES // (64 * queries.shape[1]))
        team.map(search, row_blocks(len(queries), n_at_once))
    return Neighbors(best.indices[:, :k].copy(), best.distances[:, :k].copy())
