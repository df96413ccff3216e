"""The two half-steps of measure propagation over a range of rows. docs/methods.md derives them.

`logs` holds log(q / prior) and `excess` p / prior - 1, so that tiny deviations survive rounding.
"""

import math
from typing import Any

import numpy as np

from measureprop.propagation.cpu.gather import (
    RowRange,
    TileType,
    neighbor_size,
    neighbor_sum,
    row_kernel,
    row_size,
)
from measureprop.propagation.cpu.measure_model import (
    FLICKER,
    HEAVY_BALL,
    LABEL,
    NEW,
    PLAIN,
    RATIO,
    WEIGHTS,
    Arrays,
    Model,
    Step,
    Sums,
    is_labelled,
    spread_label,
)
from measureprop.propagation.cpu.momentum_kernels import boost, heavy_ball_row, moved_by_more
from measureprop.runtime import lanes
from measureprop.runtime.threads import inlined

ROUNDING = 2  # A step carries so many rounding errors, so no test is stricter than that.


@inlined
def _closed_mean(
    tile_type: TileType, model: Model, rows: np.ndarray, i: int, tile: int, step: int
) -> Any:
    """Return the mean of the rows under W + alpha I. A node without any weight keeps its own."""
    degree = model.degree[i] + model.alpha
    scale = 1 / degree if degree > 1e-300 else 0.0
    own = model.alpha * scale if degree > 1e-300 else 1.0
    of_neighbors = neighbor_sum(tile_type, model.edges, rows, i, tile, scale, step)
    return lanes.times_plus(lanes.load(tile_type, rows, i, tile), own, of_neighbors)


@row_kernel
def p_step(
    tile_type: TileType,
    model: Model,
    logs: np.ndarray,
    excess: np.ndarray,
    with_objective: bool,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Write p given q. Returns these rows' part of the objective."""
    objective = 0.0
    for i in range(*rows):
        strength = model.mu * (model.degree[i] + model.alpha)
        pull = strength / (strength + model.nu) if model.nu > 0 else 1.0
        sizes = lanes.filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            exponent = _closed_mean(tile_type, model, logs, i, tile, rows[2]) * pull
            if len(model.node_prior):
                own_prior = lanes.load(tile_type, model.node_prior, i, tile)
                exponent = lanes.times_plus(own_prior, 1 - pull, exponent)
            sizes = lanes.maximum(sizes, lanes.magnitude(exponent))
            lanes.store(exponent, scratch, 0, tile)
        size = lanes.largest(sizes)
        # expm1 is exact for a row near the prior, and exp for the normaliser of a peaked row.
        shift = 1.0 if size < 1 else 0.0
        masses = lanes.filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            value = lanes.exp_minus(lanes.load(tile_type, scratch, 0, tile), shift)
            prior = lanes.load(tile_type, model.prior, WEIGHTS, tile)
            masses = lanes.times_plus(value, prior, masses)
            lanes.store(value, scratch, 0, tile)
        mass = np.float64(lanes.total(masses))
        scale = 1 / (mass + shift) if size > model.tiny else 0.0
        for tile in range(logs.shape[1]):
            lanes.store((lanes.load(tile_type, scratch, 0, tile) - mass) * scale, excess, i, tile)
        if with_objective:
            objective -= (strength + model.nu) * (math.log1p(mass) if shift else math.log(mass))
    return (objective,)


@row_kernel
def q_step(
    tile_type: TileType,
    model: Model,
    arrays: Arrays,
    options: Step,
    sums: Sums | None,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float, float, float, float, float, float]:
    """Write q given p, and return these rows' parts of `StepSums`.

    If `sums` is None the step only measures, and the kernel takes half as long to compile.
    """
    logs, excess, _ = arrays
    moving = agreement = energy = signal = objective = gap = 0.0
    least_ratio = math.exp(-model.log_limit)
    for i in range(*rows):
        degree = model.degree[i] + model.alpha
        labelled = is_labelled(model, i)
        weight = labelled + model.mu * degree
        graph_share = model.mu * degree / weight if labelled else 1.0
        if labelled:
            spread_label(tile_type, model.labels, i, scratch)
        rise = mass = 0.0
        drifts = changes = sizes = lanes.filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            offset = lanes.maximum(
                _closed_mean(tile_type, model, excess, i, tile, rows[2]), model.resolution - 1
            )
            ratio = offset + 1
            prior = lanes.load(tile_type, model.prior, WEIGHTS, tile)
            if labelled:
                label = lanes.load(tile_type, scratch, LABEL, tile)
                # Not ratio - 1, which would lose a weak label's whole effect to rounding.
                offset = lanes.times_plus(label - 1, 1 / weight, offset * graph_share)
                ratio = lanes.times_plus(label, 1 / weight, ratio * graph_share)
                ratio = lanes.maximum(ratio, least_ratio)
            new = lanes.log(ratio, offset)
            old = lanes.load(tile_type, logs, i, tile)
            move = (new - old) * ratio  # the change of q / prior, to first order
            drifts = lanes.times_plus(move, prior, drifts)
            changes = lanes.maximum(changes, lanes.magnitude(move))
            sizes = lanes.maximum(sizes, lanes.magnitude(offset))
            lanes.store(new, scratch, NEW, tile)
            lanes.store(ratio, scratch, RATIO, tile)
            if options.with_objective:
                rise = (
                    lanes.largest(new - old) if tile == 0 else max(rise, lanes.largest(new - old))
                )
                mass += lanes.total(lanes.exp_minus(old, 1) * prior)
                if labelled:
                    objective -= lanes.total(
                        lanes.load(tile_type, scratch, LABEL, tile) * prior * old
                    )
        change, size = np.float64(lanes.largest(changes)), np.float64(lanes.largest(sizes))
        if sums is None:
            pass
        elif options.kind == HEAVY_BALL:
            noise = options.noise * size + FLICKER * model.tiny
            is_resting = change <= noise and not moved_by_more(tile_type, arrays, scratch, i, noise)
            is_resting |= size > options.ceiling
            drift = lanes.total(drifts)
            products = heavy_ball_row(
                tile_type, model, arrays, options, sums, scratch, i, drift, is_resting
            )
            agreement += products[0]
            energy += products[1]
            signal += weight * min(size, 1.0) ** 2
            if len(sums.slot):
                sums.sizes[sums.slot[i]] += size * model.mu * degree * sums.per_unit
        elif options.kind == PLAIN:
            for tile in range(logs.shape[1]):
                lanes.store(lanes.load(tile_type, scratch, NEW, tile), logs, i, tile)
        if options.with_objective:
            # Momentum leaves q unnormalised. p doesn't depend on that; these sums correct for it.
            normaliser = math.log1p(max(mass, model.resolution - 1))
            objective += weight * normaliser
            gap += weight * max(rise + normaliser, 0.0)
        if not change <= moving:
            tol = max(options.tol / boost(model, i), min(options.tol, ROUNDING * model.resolution))
            if not change <= tol * size + FLICKER * model.tiny:
                around = neighbor_size(tile_type, model.edges, excess, i)
                around += model.alpha * row_size(tile_type, excess, i)
                if not change <= tol * (size + graph_share * around / degree):
                    moving = change
    return moving, agreement, energy, signal, objective, gap
