"""Row kernels for (ground + mu L) x = source, which is SQ-Loss and Poisson learning."""

from typing import NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import (
    RowRange,
    TileType,
    neighbor_pull,
    neighbor_size,
    neighbor_sum,
    row_kernel,
    row_size,
)
from measureprop.runtime.lanes import (
    filled,
    largest,
    load,
    magnitude,
    maximum,
    store,
    times_plus,
    total,
)
from measureprop.runtime.threads import inlined

MIN_DIAGONAL = 1e-300


class System(NamedTuple):
    """The matrix and the right-hand side."""

    edges: Csr
    ground: np.ndarray  # the weight of each node's label and prior
    diagonal: np.ndarray  # ground + mu degree
    source_row: np.ndarray  # each node's row in `source`, or -1
    source: np.ndarray  # already divided by the diagonal
    mu: float
    tiny: float


class Coarse(NamedTuple):
    """The way to the coarse levels and back. Without any, `slot` is empty."""

    slot: np.ndarray
    aggregate: np.ndarray
    gradients: np.ndarray  # by slot
    per_unit: float  # turns mu times a weight into the units of the hierarchy


@inlined
def _coupling(system: System, i: int) -> float:
    return system.mu / system.diagonal[i] if system.diagonal[i] > MIN_DIAGONAL else 0.0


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
            value = neighbor_sum(tile_type, system.edges, old, i, tile, coupling, rows[2])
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


@inlined
def _ground_share(system: System, i: int) -> float:
    return system.ground[i] / system.diagonal[i] if system.diagonal[i] > MIN_DIAGONAL else 1.0


@inlined
def _signal(tile_type: TileType, system: System, values: np.ndarray, i: int) -> float:
    """Return the scale of a row, which its neighbours keep up where it passes through zero."""
    around = _coupling(system, i) * neighbor_size(tile_type, system.edges, values, i)
    return row_size(tile_type, values, i) + around


@row_kernel
def find_residual(
    tile_type: TileType,
    system: System,
    values: np.ndarray,
    residual: np.ndarray,
    tol: float,
    ceiling: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write the residual over the diagonal, but 0 for rows whose signal exceeds `ceiling`.

    Returns the largest residual that is over `tol` of its row's signal.
    """
    worst = 0.0
    for i in range(*rows):
        coupling, signal = _coupling(system, i), _signal(tile_type, system, values, i)
        for tile in range(values.shape[1]):
            rest = neighbor_pull(tile_type, system.edges, values, i, tile, coupling, rows[2])
            rest = times_plus(load(tile_type, values, i, tile), -_ground_share(system, i), rest)
            if system.source_row[i] >= 0:
                rest = rest + load(tile_type, system.source, system.source_row[i], tile)
            if not largest(magnitude(rest)) <= tol * signal + system.tiny:
                worst = max(worst, largest(magnitude(rest)))
            store(rest * (signal <= ceiling), residual, i, tile)
    return (worst,)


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
        coupling, ground_share = _coupling(system, i), _ground_share(system, i)
        for tile in range(direction.shape[1]):
            own = load(tile_type, direction, i, tile)
            pull = neighbor_pull(tile_type, system.edges, direction, i, tile, coupling, rows[2])
            value = own * ground_share - pull
            store(value, image, i, tile)
            curvature += system.diagonal[i] * total(own * value)
    return (curvature,)


@row_kernel
def descend(
    tile_type: TileType,
    system: System,
    coarse: Coarse,
    arrays: tuple[np.ndarray, ...],
    length: float,
    unit: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Move along the direction, and return the residual's norm. It is stored in units of `unit`."""
    values, residual, direction, image = arrays
    norm = 0.0
    for i in range(*rows):
        volume = (system.diagonal[i] - system.ground[i]) * coarse.per_unit
        for tile in range(values.shape[1]):
            value = load(tile_type, values, i, tile)
            value = times_plus(load(tile_type, direction, i, tile), length * unit, value)
            rest = load(tile_type, residual, i, tile)
            rest = times_plus(load(tile_type, image, i, tile), -length, rest)
            store(value, values, i, tile)
            store(rest, residual, i, tile)
            norm += system.diagonal[i] * total(rest * rest)
            if len(coarse.slot):
                so_far = load(tile_type, coarse.gradients, coarse.slot[i], tile)
                store(times_plus(rest, volume, so_far), coarse.gradients, coarse.slot[i], tile)
    return (norm,)


@row_kernel
def redirect(
    tile_type: TileType,
    system: System,
    coarse: Coarse,
    arrays: tuple[np.ndarray, ...],
    factors: tuple[float, float, float],
    is_exchanged: bool,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write the next direction: the residual, its aggregate's shift, and `keep` of the last.

    The first two estimate a row's error. Returns how many rows have one over `tol` of their size,
    or of their signal if `is_exchanged` says that the neighbours' values are current.
    """
    values, residual, direction, shifts = arrays
    keep, unit, tol = factors
    n_off = 0.0
    for i in range(*rows):
        errors = filled(tile_type, 0)
        follows = 1 - _ground_share(system, i)
        for tile in range(direction.shape[1]):
            error = load(tile_type, residual, i, tile)
            if len(coarse.slot):
                shift = load(tile_type, shifts, coarse.aggregate[i], tile)
                error = times_plus(shift, follows, error)
            store(times_plus(load(tile_type, direction, i, tile), keep, error), direction, i, tile)
            errors = maximum(errors, magnitude(error))
        size = (
            _signal(tile_type, system, values, i)
            if is_exchanged
            else row_size(tile_type, values, i)
        )
        n_off += not unit * largest(errors) <= tol * size + system.tiny
    return (n_off,)
