"""The packed storage of IVF cells, and the SIMD kernel that scans them, as in a BLAS GEMM."""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.search.exact import Neighbors, insert_sorted
from measureprop.runtime.lanes import aligned_zeros, largest, load, store, times_plus
from measureprop.runtime.threads import compiled, inlined

# The dot products of N_QUERIES queries with a panel of WIDTH points just fill the SIMD registers.
N_QUERIES = 4
WIDTH = 24
TILE_TYPE = (np.float32(0),) * WIDTH


class Panels(NamedTuple):
    """Each cell's points, as residuals from its centre, so that float32 is usually precise enough.

    A panel holds WIDTH points as columns. It has a row for each coordinate, and a last row with
    minus half their squared norms.
    """

    centres: np.ndarray  # (cells, dimensions)
    starts: np.ndarray  # each cell's first panel, and the end
    members: np.ndarray  # the point in each slot of each panel, or -1
    values: np.ndarray  # (panels, dimensions + 1, WIDTH)


def pack_points(values: np.ndarray, slots: np.ndarray, residuals: np.ndarray) -> None:
    """Write points' residuals into these slots of the panels."""
    half_norms = np.einsum("ij,ij->i", residuals, residuals) / 2
    values[slots // WIDTH, :, slots % WIDTH] = np.column_stack([residuals, -half_norms])


@inlined
def _update_list(
    scores: Any,
    members: np.ndarray,
    row: int,
    half_norm: float,
    best: Neighbors,
    buffer: np.ndarray,
) -> None:
    """Update one query's list from a panel. Most panels fail the first test, and are skipped."""
    if half_norm - largest(scores) < best.distances[row, -1]:
        store(scores, buffer, 0, 0)
        for lane in range(WIDTH):
            key = half_norm - buffer[0, 0, lane]
            if key < best.distances[row, -1] and members[lane] >= 0:
                insert_sorted(best.indices[row], best.distances[row], members[lane], key)


def _scan(
    tile_type: tuple[np.floating, ...],
    panels: Panels,
    queries: np.ndarray,
    probes: tuple[np.ndarray, np.ndarray],
    best: Neighbors,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    rows, bounds = probes
    residuals, half_norms, buffer = scratch
    n_dimensions, values = queries.shape[1], panels.values
    for cell in range(len(bounds) - 1):
        for first in range(bounds[cell], bounds[cell + 1], N_QUERIES):
            n_queries = min(N_QUERIES, bounds[cell + 1] - first)
            for query in range(n_queries):
                row, total = rows[first + query], np.float32(0)
                for column in range(n_dimensions):
                    residual = queries[row, column] - panels.centres[cell, column]
                    residuals[query, column] = residual
                    total += residual * residual
                half_norms[query] = total / 2
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                a = b = c = d = load(tile_type, values, panel, n_dimensions)
                for column in range(np.uint64(n_dimensions)):
                    points = load(tile_type, values, panel, column)
                    a = times_plus(points, residuals[0, column], a)
                    b = times_plus(points, residuals[1, column], b)
                    c = times_plus(points, residuals[2, column], c)
                    d = times_plus(points, residuals[3, column], d)
                members = panels.members[panel * WIDTH :]
                for query in range(n_queries):
                    scores = a if query == 0 else b if query == 1 else c if query == 2 else d
                    _update_list(
                        scores, members, rows[first + query], half_norms[query], best, buffer
                    )


_scan = compiled(_scan, _nrt=False, fastmath={"reassoc", "contract"})


@compiled
def _scan_by_differences(
    panels: Panels, queries: np.ndarray, probes: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Do the work of `_scan` by differences, as dot products cancel far from the centre."""
    rows, bounds = probes
    squares = np.zeros(WIDTH)
    for cell in range(len(bounds) - 1):
        for row in rows[bounds[cell] : bounds[cell + 1]]:
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                squares[:] = 0
                for column in range(queries.shape[1]):
                    residual = queries[row, column] - panels.centres[cell, column]
                    for lane in range(WIDTH):
                        squares[lane] += (panels.values[panel, column, lane] - residual) ** 2
                for lane in range(WIDTH):
                    member, key = panels.members[panel * WIDTH + lane], squares[lane] / 2
                    if key < best.distances[row, -1] and member >= 0:
                        insert_sorted(best.indices[row], best.distances[row], member, key)


def scan_cells(
    panels: Panels, queries: np.ndarray, probes: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Update `best` from the cells that each query probes. Its keys are half squared distances.

    `probes` holds the queries' row numbers, grouped by probed cell, and the offset of each group.
    """
    if panels.values.dtype == np.float64:
        _scan_by_differences(panels, queries, probes, best)
        return
    residuals = np.zeros((N_QUERIES, queries.shape[1]), np.float32)
    scratch = residuals, np.zeros(N_QUERIES, np.float32), aligned_zeros((1, 1, WIDTH), np.float32)
    _scan(TILE_TYPE, panels, queries, probes, best, scratch)
