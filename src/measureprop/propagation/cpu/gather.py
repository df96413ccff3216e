"""The inner loop that every solver shares: a weighted sum of the neighbours' rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.runtime.lanes import filled, largest, load, magnitude, prefetch, times_plus
from measureprop.runtime.threads import compiled, inlined

TileType: TypeAlias = tuple[np.floating, ...]  # see lanes.py
RowRange: TypeAlias = tuple[int, int, int]  # the start, the stop and the step
EDGES_AHEAD = 24


def row_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel whose last arguments are its scratch rows and a `RowRange`.

    It returns sums over its rows. It allocates nothing, so reference counting is off: threads would
    contend for the counts.
    """
    return compiled(function, _nrt=False)


@inlined
def neighbor_sum(
    tile_type: TileType, edges: Csr, rows: np.ndarray, i: int, tile: int, scale: float
) -> Any:
    """Return sum_j scale W_ij rows_j. Weights are scaled in float64, as W may have any range."""
    indptr, indices, weights = edges
    last_edge = np.uint64(len(indices) - 1)
    total = filled(tile_type, 0)
    # Unsigned, so that numba leaves out its test for negative indices.
    for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
        prefetch(tile_type, rows, indices[min(edge + np.uint64(EDGES_AHEAD), last_edge)], tile)
        total = times_plus(load(tile_type, rows, indices[edge], tile), weights[edge] * scale, total)
    return total


@inlined
def neighbor_pull(
    tile_type: TileType, edges: Csr, rows: np.ndarray, i: int, tile: int, scale: float
) -> Any:
    """Return sum_j scale W_ij (rows_j - rows_i), which keeps its digits between like rows."""
    indptr, indices, weights = edges
    last_edge = np.uint64(len(indices) - 1)
    own = load(tile_type, rows, i, tile)
    total = filled(tile_type, 0)
    for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
        prefetch(tile_type, rows, indices[min(edge + np.uint64(EDGES_AHEAD), last_edge)], tile)
        difference = load(tile_type, rows, indices[edge], tile) - own
        total = times_plus(difference, weights[edge] * scale, total)
    return total


@inlined
def row_size(tile_type: TileType, rows: np.ndarray, i: int) -> float:
    size = 0.0
    for tile in range(rows.shape[1]):
        size = max(size, largest(magnitude(load(tile_type, rows, i, tile))))
    return size


@inlined
def neighbor_size(tile_type: TileType, edges: Csr, rows: np.ndarray, i: int) -> float:
    """Return sum_j W_ij max |rows_j|, the scale of a row whose neighbours cancel one another."""
    size = 0.0
    for edge in range(edges.indptr[i], edges.indptr[i + 1]):
        size += edges.data[edge] * row_size(tile_type, rows, edges.indices[edge])
    return size
