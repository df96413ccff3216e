"""Approximate neighbours of new points, by walking the graph itself instead of an index."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from measureprop._checks import warn
from measureprop._rows import BLOCK_VALUES
from measureprop._threads import Team, compiled, limit_threads, row_blocks
from measureprop.graph.csr import Csr
from measureprop.graph.search.exact import Neighbors, exact_search, insert_sorted, squared_distance
from measureprop.graph.search.neighbors import share_found

ENTRANCES = 8192
BEAM = 96
WIDEST_BEAM = 8 * BEAM
WANTED_RECALL = 0.9
SEEN_SLOTS = 8192
NODES_PER_STEP = 32


def beam_width(walk: Callable[[int], Neighbors], truth: Neighbors) -> int:
    """The narrowest beam with which `walk` finds enough of `truth`; near-duplicates widen it."""
    width = max(BEAM, 2 * truth.indices.shape[1])
    while (recall := share_found(walk(width).distances, truth)) < WANTED_RECALL:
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
    """For each query, the nearest of evenly spaced nodes."""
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
        place = 0
        while True:
            for node in frontier:
                if seen_by[node] < seen:
                    seen_by[node] = seen
                    distance = np.sqrt(squared_distance(queries[row], points[node]))
                    if distance < distances[-1]:
                        place = min(place, insert_sorted(nodes, distances, node, distance))
            while place < len(nodes) and nodes[place] >= 0 and seen_by[nodes[place]] == expanded:
                place += 1
            if place == len(nodes) or nodes[place] < 0:
                break
            seen_by[nodes[place]] = expanded
            frontier = edges.indices[edges.indptr[nodes[place]] : edges.indptr[nodes[place] + 1]]


def walk_search(
    queries: np.ndarray, points: np.ndarray, edges: Csr, k: int, n_threads: int, width: int
) -> Neighbors:
    """Best-first search that keeps `width` candidates. `points` are in the graph's order."""
    starts = _entrances(queries, len(points), points.__getitem__, k, n_threads)
    starts.flags.writeable = False  # the same type as the graph's own lists
    best = Neighbors.none_yet(len(queries), width)

    def search(rows: slice) -> None:
        _walk(
            edges,
            points,
            queries[rows],
            starts[rows],
            best.rows(rows),
        )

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
    """Each pair is (query, node, the node's row in `points`)."""
    for row, node, place in pairs:
        distance = np.sqrt(squared_distance(queries[row], points[place]))
        if distance < best.distances[row, -1] and node not in best.indices[row]:
            rank = insert_sorted(best.indices[row], best.distances[row], node, distance)
            for later in range(expanded.shape[1] - 1, rank, -1):
                expanded[row, later] = expanded[row, later - 1]
            expanded[row, rank] = False


@compiled
def _expand(
    edges: Csr, nodes: np.ndarray, expanded: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(queries, nodes) to measure next: the neighbours of each query's best unexpanded nodes.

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
    """The same where `read(nodes)` must fetch the points: queries step together and share reads."""
    starts = _entrances(queries, edges.n_rows, read, k, n_threads)
    best = Neighbors.none_yet(len(queries), width)

    def search(block: slice) -> None:
        beam = best.rows(block)
        expanded = np.zeros(beam.indices.shape, bool)
        seen = np.full((len(expanded), SEEN_SLOTS), -1, np.int32)
        rows = np.arange(len(expanded)).repeat(starts.shape[1])
        nodes = starts[block].ravel()
        while len(nodes):
            distinct, places = np.unique(nodes, return_inverse=True)
            _offer(
                queries[block],
                np.column_stack([rows, nodes, places]),
                read(distinct),
                beam,
                expanded,
            )
            rows, nodes = _expand(edges, beam.indices, expanded, seen)

    with limit_threads(1), Team(n_threads) as team:
        team.map(
            search, row_blocks(len(queries), min(128, 1 + BLOCK_VALUES // (64 * queries.shape[1])))
        )
    return Neighbors(best.indices[:, :k].copy(), best.distances[:, :k].copy())
