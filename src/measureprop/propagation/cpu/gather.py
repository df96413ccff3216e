"""The inner loop that every solver shares: a weighted sum of the neighbours' rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.runtime.simd import (
    absolute,
    broadcast,
    load,
    multiply_add,
    prefetch,
    reduce_max,
    store,
)
from measureprop.runtime.threads import compiled, inlined

TileType: TypeAlias = tuple[np.floating, ...]  # see runtime/simd.py
RowRange: TypeAlias = tuple[int, int, int]  # the start, the stop and the step
# The prefetch distance, in edges, for a thread that takes consecutive rows. It must cover the
# latency of main memory, and an edge whose row is cached takes only a nanosecond or two.
EDGES_AHEAD = 128
ROWS_AHEAD = 2  # the prefetch distance for interleaved rows, counted in the thread's own rows
CHUNK_EDGES = np.uint64(256)  # Longer sums are added in chunks of this size, by Kahan summation.
ONE_LINE = (np.float32(0),)  # a tile type with which `prefetch` fetches one cache line
MIN_DIVISOR = 1e-300  # A degree or a diagonal entry under this counts as zero, as 1 / x overflows.


def row_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel whose last arguments are its scratch rows and a `RowRange`.

    It returns sums over its rows. It allocates nothing, so reference counting is turned off:
    threads would contend for the counts.
    """
    return compiled(function, _nrt=False)


@inlined
def _start_prefetch(
    tile_type: TileType, edges: Csr, rows: np.ndarray, i: int, tile: int, step: int
) -> np.uint64:
    """Return how many edges ahead the loop over row `i` should prefetch.

    With interleaved rows, the next edges belong to other threads. At its n-th edge, the loop then
    prefetches the n-th neighbour of this thread's row ROWS_AHEAD later. If that row has more edges
    than row `i`, this function prefetches the remaining neighbours.
    """
    if step == 1:
        return np.uint64(EDGES_AHEAD)
    indptr, indices, weights = edges
    last_row = len(indptr) - 2
    # The hardware prefetcher misses the jumps in `indices` and `weights`, so prefetch those too.
    later = min(i + 2 * ROWS_AHEAD * step, last_row)
    for edge in indptr[later], indptr[later + 1]:
        prefetch(ONE_LINE, indices, edge, 0)
        prefetch(ONE_LINE, weights, edge, 0)
    target = min(i + ROWS_AHEAD * step, last_row)
    distance = indptr[target] - indptr[i]
    for edge in range(indptr[i + 1] + distance, indptr[target + 1]):
        prefetch(tile_type, rows, indices[edge], tile)
    return np.uint64(distance)


@inlined
def _sum_edges(
    tile_type: TileType,
    edges: Csr,
    rows: np.ndarray,
    i: int,
    tile: int,
    scale: float,
    step: int,
    origin: Any,
) -> Any:
    """Return sum_j scale W_ij (rows_j - origin), in a thread whose next row is `i + step`.

    Weights are scaled in float64, as W may have any range. A plain sum over the many edges of a hub
    would be too inexact for a solver to converge, so Kahan's summation adds it up in chunks.
    """
    indptr, indices, weights = edges
    ahead = _start_prefetch(tile_type, edges, rows, i, tile, step)
    # Unsigned, so that numba leaves out its test for negative indices.
    start, end, last_edge = np.uint64(indptr[i]), np.uint64(indptr[i + 1]), len(indices) - 1
    is_hub = end - start > CHUNK_EDGES
    total = error = broadcast(tile_type, 0)
    while True:
        stop = min(start + CHUNK_EDGES, end)
        chunk = broadcast(tile_type, 0)
        for edge in range(start, stop):
            prefetch(tile_type, rows, indices[min(edge + ahead, np.uint64(last_edge))], tile)
            row = load(tile_type, rows, indices[edge], tile)
            if origin is not None:
                row = row - origin
            chunk = multiply_add(row, weights[edge] * scale, chunk)
        if not is_hub:
            return chunk
        chunk = chunk - error
        before, total = total, total + chunk
        if stop == end:
            return total
        start, error = stop, (total - before) - chunk


@inlined
def sum_neighbors(
    tile_type: TileType, edges: Csr, rows: np.ndarray, i: int, tile: int, scale: float, step: int
) -> Any:
    """Return sum_j scale W_ij rows_j."""
    return _sum_edges(tile_type, edges, rows, i, tile, scale, step, None)


@inlined
def sum_neighbor_differences(
    tile_type: TileType, edges: Csr, rows: np.ndarray, i: int, tile: int, scale: float, step: int
) -> Any:
    """Return sum_j scale W_ij (rows_j - rows_i), which stays accurate where rows are similar."""
    own = load(tile_type, rows, i, tile)
    return _sum_edges(tile_type, edges, rows, i, tile, scale, step, own)


@inlined
def compute_row_norm(tile_type: TileType, rows: np.ndarray, i: int) -> float:
    """Return the maximum norm of a row."""
    norm = 0.0
    for tile in range(rows.shape[1]):
        norm = max(norm, reduce_max(absolute(load(tile_type, rows, i, tile))))
    return norm


@inlined
def sum_neighbor_norms(tile_type: TileType, edges: Csr, rows: np.ndarray, i: int) -> float:
    """Return sum_j W_ij max |rows_j|."""
    total = 0.0
    for edge in range(edges.indptr[i], edges.indptr[i + 1]):
        total += edges.data[edge] * compute_row_norm(tile_type, rows, edges.indices[edge])
    return total


@inlined
def add_to(tile_type: TileType, values: Any, rows: np.ndarray, i: int, tile: int) -> None:
    store(load(tile_type, rows, i, tile) + values, rows, i, tile)
