"""The accelerated q-step of measure propagation: momentum, restriction and prolongation."""

from typing import Any

import numpy as np

from measureprop.propagation.cpu.gather import RowRange, TileType, add_to, row_kernel
from measureprop.propagation.cpu.measure_model import (
    COPY_PADDED,
    LABEL,
    NEW_LOG_Q,
    RATIO,
    ZERO_PADDED,
    CoarseSums,
    Iterates,
    KernelInputs,
    StepOptions,
    is_labelled,
    load_label,
)
from measureprop.runtime.simd import (
    absolute,
    broadcast,
    load,
    maximum,
    minimum,
    multiply_add,
    reduce_max,
    reduce_sum,
    store,
)
from measureprop.runtime.threads import inlined

# Acceleration moves log q at most this far from the plain step, as exp is far from linear beyond.
MAX_EXTRAPOLATION = 0.5
# A class whose q / prior is under this counts proportionally less in the norm of a step. Its log is
# mostly rounding error, which must not steer the Chebyshev weights.
RARE_RATIO = 0.01
# At a node whose self-loop dominates, a plain step removes at most about this many times
# degree / (degree + alpha) of any error.
DEGREE_FACTOR = 3.0
MAX_AMPLIFIED_ROUNDING = 1e-3  # This bounds a node's step size times the storage's resolution.
# These keep a labelled node's weight, and a node's volume, within the range of float32.
MIN_WEIGHT = 1e-30
MAX_VOLUME = 1e30


@inlined
def compute_node_step_size(model: KernelInputs, i: int) -> float:
    """Return a node's step size. It exceeds 1 where the self-loop weight dominates the degree."""
    coupling = DEGREE_FACTOR * model.degree[i] + model.nu / model.mu
    if is_labelled(model, i) or not coupling > 0:
        return 1.0
    step_size = max((model.degree[i] + model.alpha) / coupling, 1.0)
    return min(step_size, MAX_AMPLIFIED_ROUNDING / model.resolution)


@inlined
def _compute_prolongator_weight(model: KernelInputs, i: int) -> float:
    """Return the share of a coarse correction that a node takes: less where the prior dominates."""
    graph_weight = 2 * model.mu * model.degree[i]
    return graph_weight / (graph_weight + model.nu) if graph_weight > 0 else 0.0


@inlined
def _compute_label_factors(
    tile_type: TileType, model: KernelInputs, i: int, scratch: np.ndarray, tile: int
) -> Any:
    """Return the prolongator's factor for each class of a labelled node: less for the label's."""
    graph_weight = broadcast(tile_type, max(model.mu * (model.degree[i] + model.alpha), MIN_WEIGHT))
    label = load(tile_type, scratch, LABEL, tile) * load(tile_type, model.prior, COPY_PADDED, tile)
    return graph_weight / (label + graph_weight)


@inlined
def _clip(values: Any, bound: float) -> Any:
    return minimum(maximum(values, -bound), bound)


@inlined
def measure_last_move(
    tile_type: TileType, iterates: Iterates, scratch: np.ndarray, i: int
) -> float:
    """Return the largest change of q / prior that the previous iteration made in a row."""
    log_q, _, previous = iterates
    changes = broadcast(tile_type, 0)
    for tile in range(log_q.shape[1]):
        last_move = load(tile_type, log_q, i, tile) - load(tile_type, previous, i, tile)
        changes = maximum(changes, absolute(last_move) * load(tile_type, scratch, RATIO, tile))
    return reduce_max(changes)


@inlined
def accelerate_row(
    tile_type: TileType,
    model: KernelInputs,
    iterates: Iterates,
    options: StepOptions,
    sums: CoarseSums,
    scratch: np.ndarray,
    i: int,
    mean_step: float,
    stays_plain: bool,
) -> tuple[Any, Any]:
    """Extrapolate the plain step in `scratch`, and add the row's residual to the coarse sums.

    `mean_step` is the part of the plain step that all classes share, which only renormalises q. The
    rest is the residual. Returns its inner products with the last move and with itself. A row that
    `stays_plain` takes the plain step, and returns zeros.
    """
    log_q, _, previous = iterates
    labelled = is_labelled(model, i)
    weight = labelled + model.mu * (model.degree[i] + model.alpha)
    volume = min(weight * sums.scale, MAX_VOLUME) * _compute_prolongator_weight(model, i)
    node_step_size = compute_node_step_size(model, i)
    momentum = 0.0 if stays_plain else options.momentum
    extra_step = 0.0 if stays_plain else options.step_size * node_step_size - 1
    alignment = squared_norm = broadcast(tile_type, 0)
    for tile in range(log_q.shape[1]):
        old = load(tile_type, log_q, i, tile)
        new = load(tile_type, scratch, NEW_LOG_Q, tile)
        last_move = old - load(tile_type, previous, i, tile)
        residual = new - old - mean_step
        extra = _clip(multiply_add(last_move, momentum, residual * extra_step), MAX_EXTRAPOLATION)
        store(_clip(new + extra, model.max_log), previous, i, tile)
        ratio = load(tile_type, scratch, RATIO, tile)
        prior = load(tile_type, model.prior, ZERO_PADDED, tile)
        weighted = residual * ratio * minimum(ratio * (1 / RARE_RATIO), 1) * prior
        alignment = multiply_add(weighted, last_move, alignment)
        squared_norm = multiply_add(weighted, residual, squared_norm)
        if len(sums.slot):
            mass = ratio * volume
            if labelled:
                mass = mass * _compute_label_factors(tile_type, model, i, scratch, tile)
            add_to(tile_type, mass * residual, sums.residuals, sums.slot[i], tile)
            add_to(tile_type, mass, sums.masses, sums.slot[i], tile)
    weight *= not stays_plain
    return weight * reduce_sum(alignment), weight * node_step_size * reduce_sum(squared_norm)


@row_kernel
def prolong_correction(
    tile_type: TileType,
    model: KernelInputs,
    log_q: np.ndarray,
    aggregate: np.ndarray,
    corrections: np.ndarray,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Add its aggregate's correction to each row, times the prolongator's weights."""
    for i in range(*rows):
        labelled = is_labelled(model, i)
        if labelled:
            load_label(tile_type, model.labels, i, scratch)
        weight = _compute_prolongator_weight(model, i)
        for tile in range(log_q.shape[1]):
            shift = load(tile_type, corrections, aggregate[i], tile) * weight
            if labelled:
                shift = shift * _compute_label_factors(tile_type, model, i, scratch, tile)
            store(_clip(load(tile_type, log_q, i, tile) + shift, model.max_log), log_q, i, tile)
    return (0.0,)


@row_kernel
def count_undecided_rows(
    tile_type: TileType,
    previous: np.ndarray,
    log_q: np.ndarray,
    n_moves: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Count the rows whose best class would change if the last move were made `n_moves` times."""
    n_undecided = 0.0
    for i in range(*rows):
        max_now = max_later = max_sum = broadcast(tile_type, -np.inf)
        for tile in range(log_q.shape[1]):
            now = load(tile_type, log_q, i, tile)
            later = multiply_add(now - load(tile_type, previous, i, tile), n_moves, now)
            max_now = maximum(max_now, now)
            max_later = maximum(max_later, later)
            max_sum = maximum(max_sum, now + later)
        # The two sides are equal only if one class has both maxima.
        n_undecided += reduce_max(max_sum) < reduce_max(max_now) + reduce_max(max_later)
    return (n_undecided,)
