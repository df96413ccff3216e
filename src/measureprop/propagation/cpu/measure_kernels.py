"""The two half-steps of measure propagation over a range of rows. docs/methods.md derives them.

`log_q` holds log(q / prior) and `p_offset` holds p / prior - 1, so that tiny deviations from the
prior survive rounding. A row's signal is the largest magnitude of such a deviation. Here the prior
is `Problem.baseline`, which is uniform if each node has a prior of its own.
"""

import math
from typing import Any

import numpy as np

from measureprop.propagation.cpu.gather import (
    MIN_DIVISOR,
    RowRange,
    TileType,
    compute_row_norm,
    row_kernel,
    sum_neighbor_norms,
    sum_neighbors,
)
from measureprop.propagation.cpu.measure_model import (
    ACCELERATED,
    LABEL,
    NEW_LOG_Q,
    PLAIN,
    RATIO,
    UNDERFLOW_MARGIN,
    ZERO_PADDED,
    CoarseSums,
    Iterates,
    KernelInputs,
    StepOptions,
    is_labelled,
    load_label,
)
from measureprop.propagation.cpu.momentum_kernels import (
    accelerate_row,
    compute_node_step_size,
    measure_last_move,
)
from measureprop.runtime import simd
from measureprop.runtime.threads import inlined

# The rounding error of a plain step, in units of the resolution. A node's step size tightens its
# tolerance no further than this.
STEP_ROUNDING = 2


@inlined
def _average_neighbors(
    tile_type: TileType, model: KernelInputs, rows: np.ndarray, i: int, tile: int, step: int
) -> Any:
    """Return the mean of the rows under W + alpha I. A node without any weight keeps its own."""
    degree = model.degree[i] + model.alpha
    scale = 1 / degree if degree > MIN_DIVISOR else 0.0
    own_share = model.alpha * scale if degree > MIN_DIVISOR else 1.0
    neighbors = sum_neighbors(tile_type, model.edges, rows, i, tile, scale, step)
    return simd.multiply_add(simd.load(tile_type, rows, i, tile), own_share, neighbors)


@row_kernel
def p_step(
    tile_type: TileType,
    model: KernelInputs,
    log_q: np.ndarray,
    p_offset: np.ndarray,
    with_objective: bool,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write p given q, and return these rows' part of the objective."""
    objective = 0.0
    for i in range(*rows):
        graph_weight = model.mu * (model.degree[i] + model.alpha)
        graph_share = graph_weight / (graph_weight + model.nu) if model.nu > 0 else 1.0
        signals = simd.broadcast(tile_type, 0)
        for tile in range(log_q.shape[1]):
            exponent = _average_neighbors(tile_type, model, log_q, i, tile, rows[2]) * graph_share
            if len(model.node_prior):
                own_prior = simd.load(tile_type, model.node_prior, i, tile)
                exponent = simd.multiply_add(own_prior, 1 - graph_share, exponent)
            signals = simd.maximum(signals, simd.absolute(exponent))
            simd.store(exponent, scratch, 0, tile)
        signal = simd.reduce_max(signals)
        # expm1 is accurate for a row near the prior, and exp for the normaliser of a peaked row.
        shift = 1.0 if signal < 1 else 0.0
        masses = simd.broadcast(tile_type, 0)
        for tile in range(log_q.shape[1]):
            value = simd.exp_minus(simd.load(tile_type, scratch, 0, tile), shift)
            prior = simd.load(tile_type, model.prior, ZERO_PADDED, tile)
            masses = simd.multiply_add(value, prior, masses)
            simd.store(value, scratch, 0, tile)
        mass = np.float64(simd.reduce_sum(masses))
        scale = 1 / (mass + shift) if signal > model.tiny else 0.0  # Subnormal numbers are slow.
        for tile in range(log_q.shape[1]):
            simd.store((simd.load(tile_type, scratch, 0, tile) - mass) * scale, p_offset, i, tile)
        if with_objective:
            objective -= (graph_weight + model.nu) * (math.log1p(mass) if shift else math.log(mass))
    return (objective,)


@row_kernel
def q_step(
    tile_type: TileType,
    model: KernelInputs,
    iterates: Iterates,
    options: StepOptions,
    sums: CoarseSums | None,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float, float, float, float, float, float]:
    """Write q given p, and return these rows' parts of `StepStatistics`.

    If `sums` is None the step writes nothing, and the kernel takes half as long to compile.
    """
    log_q, p_offset, _ = iterates
    max_change = alignment = squared_step = squared_signal = objective = gap = 0.0
    min_ratio = math.exp(-model.max_log)
    underflow = UNDERFLOW_MARGIN * model.tiny
    for i in range(*rows):
        degree = model.degree[i] + model.alpha
        labelled = is_labelled(model, i)
        weight = labelled + model.mu * degree
        graph_share = model.mu * degree / weight if labelled else 1.0
        if labelled:
            load_label(tile_type, model.labels, i, scratch)
        max_increase = mass = 0.0
        mean_steps = changes = signals = simd.broadcast(tile_type, 0)
        for tile in range(log_q.shape[1]):
            # `ratio` is the new q / prior, which must stay positive, and `offset` is that minus 1.
            offset = _average_neighbors(tile_type, model, p_offset, i, tile, rows[2])
            offset = simd.maximum(offset, model.resolution - 1)
            ratio = offset + 1
            prior = simd.load(tile_type, model.prior, ZERO_PADDED, tile)
            if labelled:
                label = simd.load(tile_type, scratch, LABEL, tile)
                # Computing ratio - 1 instead would lose a weak label's whole effect to rounding.
                offset = simd.multiply_add(label - 1, 1 / weight, offset * graph_share)
                ratio = simd.multiply_add(label, 1 / weight, ratio * graph_share)
                ratio = simd.maximum(ratio, min_ratio)
            new = simd.log(ratio, offset)
            old = simd.load(tile_type, log_q, i, tile)
            move = (new - old) * ratio  # the change of q / prior, to first order
            mean_steps = simd.multiply_add(move, prior, mean_steps)
            changes = simd.maximum(changes, simd.absolute(move))
            signals = simd.maximum(signals, simd.absolute(offset))
            simd.store(new, scratch, NEW_LOG_Q, tile)
            simd.store(ratio, scratch, RATIO, tile)
            if options.with_objective:
                increase = simd.reduce_max(new - old)
                max_increase = increase if tile == 0 else max(max_increase, increase)
                mass += simd.reduce_sum(simd.exp_minus(old, 1) * prior)
                if labelled:
                    label = simd.load(tile_type, scratch, LABEL, tile)
                    objective -= simd.reduce_sum(label * prior * old)
        change, signal = (
            np.float64(simd.reduce_max(changes)),
            np.float64(simd.reduce_max(signals)),
        )
        if sums is None:
            pass
        elif options.kind == ACCELERATED:
            noise = options.noise_level * signal + underflow
            is_noise = (
                change <= noise and measure_last_move(tile_type, iterates, scratch, i) <= noise
            )
            stays_plain = is_noise | (signal > options.max_signal)
            mean_step = simd.reduce_sum(mean_steps)
            products = accelerate_row(
                tile_type, model, iterates, options, sums, scratch, i, mean_step, stays_plain
            )
            alignment += products[0]
            squared_step += products[1]
            squared_signal += weight * min(signal, 1.0) ** 2
            if len(sums.slot):
                sums.signals[sums.slot[i]] += signal * model.mu * degree * sums.scale
        elif options.kind == PLAIN:
            for tile in range(log_q.shape[1]):
                simd.store(simd.load(tile_type, scratch, NEW_LOG_Q, tile), log_q, i, tile)
        if options.with_objective:
            # Momentum leaves q unnormalised. That doesn't affect p, but it does affect these sums.
            normaliser = math.log1p(mass)
            objective += weight * normaliser
            gap += weight * max(max_increase + normaliser, 0.0)
        # The convergence test is needed only if this row could raise `max_change`.
        if not change <= max_change:
            min_tol = min(options.tol, STEP_ROUNDING * model.resolution)
            tol = max(options.tol / compute_node_step_size(model, i), min_tol)
            if not change <= tol * signal + underflow:
                # Where the neighbours cancel, the row's rounding error scales with their signals.
                nearby = sum_neighbor_norms(tile_type, model.edges, p_offset, i)
                nearby += model.alpha * compute_row_norm(tile_type, p_offset, i)
                if not change <= tol * (signal + graph_share * nearby / degree):
                    max_change = change
    return max_change, alignment, squared_step, squared_signal, objective, gap
