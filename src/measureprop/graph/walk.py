"""Approximate neighbours of new points, by walking the graph itself: no separate index to build or store."""

from __future__ import annotations

import numpy as np

from measureprop._threads import Team, compiled, row_blocks
from measureprop.graph.csr import Csr
from measureprop.graph.exact import Neighbors, exact_search, insert_sorted, squared_distance

ENTRANCES = 8192
BEAM = 96


@compiled
def _walk(edges: Csr, points: np.ndarray, queries: np.ndarray, starts: np.ndarray, best: Neighbors) -> None:
    seen_by = np.zeros(len(points), np.int32)
    for row in range(len(queries)):
        nodes, distances = best.indices[row], best.distances[row]
        seen, expanded = 2 * row + 1, 2 * row + 2
        frontier, place = starts[row], 0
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


def walk_search(queries: np.ndarray, points: np.ndarray, edges: Csr, k: int, n_threads: int) -> Neighbors:
    """Best-first search from the nearest of evenly spaced nodes. `points` are in the graph's order."""
    entrances = np.unique(np.linspace(0, len(points) - 1, max(ENTRANCES, k)).astype(np.int32))
    starts = entrances[exact_search(queries, points[entrances], k, n_threads).indices]
    starts.flags.writeable = False  # the same type as the graph's own lists
    best = Neighbors.none_yet(len(queries), max(BEAM, 2 * k))

    def search(rows: slice) -> None:
        _walk(edges, points, queries[rows], starts[rows], Neighbors(best.indices[rows], best.distances[rows]))

    with Team(n_threads) as team:
        team.map(search, row_blocks(len(queries), 1024))
    return Neighbors(best.indices[:, :k].copy(), best.distances[:, :k].copy())
