"""Points stored cell by cell, and the kernel that compares queries with their cells."""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.search.exact import Neighbors, insert_sorted
from measureprop.runtime.lanes import aligned_zeros, largest, load, store, times_plus
from measureprop.runtime.threads import compiled, inlined

# The products of so many queries with a panel of so many points just fill the vector registers.
N_QUERIES = 4
WIDTH = 24
TILE_TYPE = (np.float32(0),) * WIDTH


class Panels(NamedTuple):
    """Each cell's points, as offsets from its centre, so that float32 is usually exact enough.

    A panel holds WIDTH points side by side: a row for each coordinate, and a last one with minus
    half their squared lengths.
    """

    centres: np.ndarray  # (cells, dimensions)
    starts: np.ndarray  # each cell's first panel, and the end
    members: np.ndarray  # the point in each place of each panel, or -1
    values: np.ndarray  # (panels, dimensions + 1, WIDTH)


def fill(values: np.ndarray, places: np.ndarray, offsets: np.ndarray) -> None:
    """Write points' offsets from their centres into these places of the panels."""
    half_norms = np.einsum("ij,ij->i", offsets, offsets) / 2
    values[places // WIDTH, :, places % WIDTH] = np.column_stack([offsets, -half_norms])


@inlined
def _keep(
    scores: Any, members: np.ndarray, row: int, half_norm: float, best: Neighbors, line: np.ndarray
) -> None:
    """Offer a panel to one query. Most panels hold nothing that is near enough."""
    if half_norm - largest(scores) < best.distances[row, -1]:
        store(scores, line, 0, 0)
        for lane in range(WIDTH):
            key = half_norm - line[0, 0, lane]
            if key < best.distances[row, -1] and members[lane] >= 0:
                insert_sorted(best.indices[row], best.distances[row], members[lane], key)


def _scan(
    tile_type: tuple[np.floating, ...],
    panels: Panels,
    queries: np.ndarray,
    askers: tuple[np.ndarray, np.ndarray],
    best: Neighbors,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    rows, bounds = askers
    offsets, half_norms, line = scratch
    n_dimensions, values = queries.shape[1], panels.values
    for cell in range(len(bounds) - 1):
        for first in range(bounds[cell], bounds[cell + 1], N_QUERIES):
            n_queries = min(N_QUERIES, bounds[cell + 1] - first)
            for query in range(n_queries):
                row, total = rows[first + query], np.float32(0)
                for column in range(n_dimensions):
                    offset = queries[row, column] - panels.centres[cell, column]
                    offsets[query, column] = offset
                    total += offset * offset
                half_norms[query] = total / 2
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                a = b = c = d = load(tile_type, values, panel, n_dimensions)
                for column in range(np.uint64(n_dimensions)):
                    points = load(tile_type, values, panel, column)
                    a = times_plus(points, offsets[0, column], a)
                    b = times_plus(points, offsets[1, column], b)
                    c = times_plus(points, offsets[2, column], c)
                    d = times_plus(points, offsets[3, column], d)
                members = panels.members[panel * WIDTH :]
                for query in range(n_queries):
                    scores = a if query == 0 else b if query == 1 else c if query == 2 else d
                    _keep(scores, members, rows[first + query], half_norms[query], best, line)


_scan = compiled(_scan, _nrt=False, fastmath={"reassoc", "contract"})


@compiled
def _scan_by_differences(
    panels: Panels, queries: np.ndarray, askers: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Do the work of `_scan` by differences, as dot products are inexact far from the centre."""
    rows, bounds = askers
    squares = np.zeros(WIDTH)
    for cell in range(len(bounds) - 1):
        for row in rows[bounds[cell] : bounds[cell + 1]]:
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                squares[:] = 0
                for column in range(queries.shape[1]):
                    offset = queries[row, column] - panels.centres[cell, column]
                    for lane in range(WIDTH):
                        squares[lane] += (panels.values[panel, column, lane] - offset) ** 2
                for lane in range(WIDTH):
                    member, key = panels.members[panel * WIDTH + lane], squares[lane] / 2
                    if key < best.distances[row, -1] and member >= 0:
                        insert_sorted(best.indices[row], best.distances[row], member, key)


def scan(
    panels: Panels, queries: np.ndarray, askers: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Offer each cell's points to the queries that ask for it, by half their squared distances.

    `askers` are rows of `queries` in the order of the cells, and where each cell's begin.
    """
    if panels.values.dtype == np.float64:
        _scan_by_differences(panels, queries, askers, best)
        return
    offsets = np.zeros((N_QUERIES, queries.shape[1]), np.float32)
    scratch = offsets, np.zeros(N_QUERIES, np.float32), aligned_zeros((1, 1, WIDTH), np.float32)
    _scan(TILE_TYPE, panels, queries, askers, best, scratch)
