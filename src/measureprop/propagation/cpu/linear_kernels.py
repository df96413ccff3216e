"""Row kernels for (diag(diagonal_term) + mu L) x = rhs, the system of SQ-Loss and Poisson learning.

Residuals and products with the matrix are stored divided by the matrix's diagonal.
"""

from typing import NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import (
    MIN_DIVISOR,
    RowRange,
    TileType,
    compute_row_norm,
    row_kernel,
    sum_neighbor_differences,
    sum_neighbor_norms,
    sum_neighbors,
)
from measureprop.runtime.simd import (
    absolute,
    broadcast,
    load,
    maximum,
    multiply_add,
    reduce_max,
    reduce_sum,
    store,
)
from measureprop.runtime.threads import inlined


class System(NamedTuple):
    """The matrix and the right-hand side."""

    edges: Csr
    diagonal_term: np.ndarray  # the weight of each node's label and prior
    diagonal: np.ndarray  # diagonal_term + mu degree
    rhs_row: np.ndarray  # each node's row in `rhs`, or -1 where the right-hand side is zero
    rhs: np.ndarray  # divided by the diagonal
    mu: float
    tiny: float


class Transfer(NamedTuple):
    """The maps for restriction and prolongation; see `CoarseSolver`. They may be empty."""

    slot: np.ndarray
    aggregate: np.ndarray
    residuals: np.ndarray  # the partial sums, by slot
    scale: float  # converts mu times a weight to the unit of the hierarchy


@inlined
def _compute_edge_scale(system: System, i: int) -> float:
    return system.mu / system.diagonal[i] if system.diagonal[i] > MIN_DIVISOR else 0.0


@inlined
def _compute_term_share(system: System, i: int) -> float:
    """Return the share of a node's diagonal that comes from its label and prior."""
    return system.diagonal_term[i] / system.diagonal[i] if system.diagonal[i] > MIN_DIVISOR else 1.0


@inlined
def _compute_local_signal(tile_type: TileType, system: System, values: np.ndarray, i: int) -> float:
    """Return a row's norm plus its neighbours' mean norm, which is positive where they cancel."""
    nearby = _compute_edge_scale(system, i) * sum_neighbor_norms(tile_type, system.edges, values, i)
    return compute_row_norm(tile_type, values, i) + nearby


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
    """Write the next iterate. Returns 1 if some row changes by more than `tol`, and otherwise 0."""
    exceeds_tol = 0.0
    for i in range(*rows):
        scale = _compute_edge_scale(system, i)
        change = signal = 0.0
        for tile in range(old.shape[1]):
            value = sum_neighbors(tile_type, system.edges, old, i, tile, scale, rows[2])
            if system.rhs_row[i] >= 0:
                value = value + load(tile_type, system.rhs, system.rhs_row[i], tile)
            store(value, new, i, tile)
            if not exceeds_tol:
                change = max(change, reduce_max(absolute(value - load(tile_type, old, i, tile))))
                signal = max(signal, reduce_max(absolute(value)))
        if not exceeds_tol and not change <= tol * signal + system.tiny:
            nearby = scale * sum_neighbor_norms(tile_type, system.edges, old, i)
            if not change <= tol * (signal + nearby):
                exceeds_tol = 1.0
    return (exceeds_tol,)


@row_kernel
def compute_residual(
    tile_type: TileType,
    system: System,
    values: np.ndarray,
    residual: np.ndarray,
    tol: float,
    max_signal: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write the residual, or zero for the rows whose signal exceeds `max_signal`.

    Returns the largest residual that is over `tol` times its row's signal, or 0 if none is.
    """
    max_residual = 0.0
    edges = system.edges
    for i in range(*rows):
        scale, term_share = _compute_edge_scale(system, i), _compute_term_share(system, i)
        signal = _compute_local_signal(tile_type, system, values, i)
        for tile in range(values.shape[1]):
            row = sum_neighbor_differences(tile_type, edges, values, i, tile, scale, rows[2])
            row = multiply_add(load(tile_type, values, i, tile), -term_share, row)
            if system.rhs_row[i] >= 0:
                row = row + load(tile_type, system.rhs, system.rhs_row[i], tile)
            if not reduce_max(absolute(row)) <= tol * signal + system.tiny:
                max_residual = max(max_residual, reduce_max(absolute(row)))
            store(row * (signal <= max_signal), residual, i, tile)
    return (max_residual,)


@row_kernel
def multiply(
    tile_type: TileType,
    system: System,
    direction: np.ndarray,
    product: np.ndarray,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write product = A direction / diagonal, and return direction' A direction."""
    curvature = 0.0
    edges = system.edges
    for i in range(*rows):
        scale, term_share = _compute_edge_scale(system, i), _compute_term_share(system, i)
        for tile in range(direction.shape[1]):
            own = load(tile_type, direction, i, tile)
            inflow = sum_neighbor_differences(tile_type, edges, direction, i, tile, scale, rows[2])
            value = own * term_share - inflow
            store(value, product, i, tile)
            curvature += system.diagonal[i] * reduce_sum(own * value)
    return (curvature,)


@row_kernel
def update_solution(
    tile_type: TileType,
    system: System,
    transfer: Transfer,
    arrays: tuple[np.ndarray, ...],
    step_size: float,
    unit: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Move along the direction, and update and restrict the residual.

    The residual and the direction are stored divided by `unit`. Returns the residual's squared norm
    under the Jacobi preconditioner.
    """
    values, residual, direction, product = arrays
    squared_norm = 0.0
    for i in range(*rows):
        volume = (system.diagonal[i] - system.diagonal_term[i]) * transfer.scale
        for tile in range(values.shape[1]):
            value = load(tile_type, values, i, tile)
            value = multiply_add(load(tile_type, direction, i, tile), step_size * unit, value)
            row = load(tile_type, residual, i, tile)
            row = multiply_add(load(tile_type, product, i, tile), -step_size, row)
            store(value, values, i, tile)
            store(row, residual, i, tile)
            squared_norm += system.diagonal[i] * reduce_sum(row * row)
            if len(transfer.slot):
                so_far = load(tile_type, transfer.residuals, transfer.slot[i], tile)
                store(multiply_add(row, volume, so_far), transfer.residuals, transfer.slot[i], tile)
    return (squared_norm,)


@row_kernel
def update_direction(
    tile_type: TileType,
    system: System,
    transfer: Transfer,
    arrays: tuple[np.ndarray, ...],
    factors: tuple[float, float, float],
    is_halo_current: bool,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write the next direction: the preconditioned residual plus beta times the last direction.

    The preconditioned residual estimates a row's error. Returns the number of rows where that is
    over `tol` times the signal, which includes the neighbours' if their values are current.
    """
    values, residual, direction, corrections = arrays
    beta, unit, tol = factors
    n_unconverged = 0.0
    for i in range(*rows):
        errors = broadcast(tile_type, 0)
        prolongator_weight = 1 - _compute_term_share(system, i)
        for tile in range(direction.shape[1]):
            error = load(tile_type, residual, i, tile)
            if len(transfer.slot):
                correction = load(tile_type, corrections, transfer.aggregate[i], tile)
                error = multiply_add(correction, prolongator_weight, error)
            store(
                multiply_add(load(tile_type, direction, i, tile), beta, error), direction, i, tile
            )
            errors = maximum(errors, absolute(error))
        if is_halo_current:
            signal = _compute_local_signal(tile_type, system, values, i)
        else:
            signal = compute_row_norm(tile_type, values, i)
        n_unconverged += not unit * reduce_max(errors) <= tol * signal + system.tiny
    return (n_unconverged,)
