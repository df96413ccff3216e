"""Row kernels for (diagonal - mu W) x = source, which is SQ-Loss and Poisson learning."""

from typing import NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import (
    RowRange,
    TileType,
    inlined,
    neighbor_size,
    neighbor_sum,
    row_kernel,
)
from measureprop.propagation.cpu.lanes import largest, load, magnitude, store, times_plus, total

LEAST_DIAGONAL = 1e-300


class System(NamedTuple):
    """The matrix and the right-hand side."""

    edges: Csr
    diagonal: np.ndarray
    source_row: np.ndarray  # each node's row in `source`, or -1
    source: np.ndarray  # already divided by the diagonal
    mu: float
    tiny: float


@inlined
def _coupling(system: System, i: int) -> float:
    return system.mu / system.diagonal[i] if system.diagonal[i] > LEAST_DIAGONAL else 0.0


@row_kernel
def jacobi_step(
    tile_type: TileType,
    system: System,
    old: np.ndarray,
    new: np.ndarray,
    tol: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write the next iterate. Returns whether some row still moves."""
    moving = 0.0
    for i in range(*rows):
        coupling = _coupling(system, i)
        change = size = 0.0
        for tile in range(old.shape[1]):
            value = neighbor_sum(tile_type, system.edges, old, i, tile, coupling)
            if system.source_row[i] >= 0:
                value = value + load(tile_type, system.source, system.source_row[i], tile)
            store(value, new, i, tile)
            if not moving:
                change = max(change, largest(magnitude(value - load(tile_type, old, i, tile))))
                size = max(size, largest(magnitude(value)))
        if not moving and not change <= tol * size + system.tiny:
            around = coupling * neighbor_size(tile_type, system.edges, old, i)
            if not change <= tol * (size + around):
                moving = 1.0
    return (moving,)


@row_kernel
def apply_system(
    tile_type: TileType,
    system: System,
    direction: np.ndarray,
    image: np.ndarray,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write image = A direction / diagonal, and return direction' A direction."""
    curvature = 0.0
    for i in range(*rows):
        for tile in range(direction.shape[1]):
            own = load(tile_type, direction, i, tile)
            coupling = _coupling(system, i)
            value = own - neighbor_sum(tile_type, system.edges, direction, i, tile, coupling)
            store(value, image, i, tile)
            curvature += system.diagonal[i] * total(own * value)
    return (curvature,)


@row_kernel
def descend(
    tile_type: TileType,
    system: System,
    arrays: tuple[np.ndarray, ...],
    length: float,
    tol: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float, float]:
    """Move along the direction. Returns whether some residual is still large, and their norm."""
    values, residual, direction, image = arrays
    moving = norm = 0.0
    for i in range(*rows):
        change = size = 0.0
        for tile in range(values.shape[1]):
            value = load(tile_type, values, i, tile)
            value = times_plus(load(tile_type, direction, i, tile), length, value)
            rest = load(tile_type, residual, i, tile)
            rest = times_plus(load(tile_type, image, i, tile), -length, rest)
            store(value, values, i, tile)
            store(rest, residual, i, tile)
            norm += system.diagonal[i] * total(rest * rest)
            if not moving:
                change = max(change, largest(magnitude(rest)))
                size = max(size, largest(magnitude(value)))
        if not change <= tol * size + system.tiny:
            moving = 1.0
    return moving, norm


@row_kernel
def redirect(
    tile_type: TileType,
    residual: np.ndarray,
    direction: np.ndarray,
    keep: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    for i in range(*rows):
        for tile in range(direction.shape[1]):
            value = load(tile_type, residual, i, tile)
            value = times_plus(load(tile_type, direction, i, tile), keep, value)
            store(value, direction, i, tile)
    return (0.0,)
