"""Adding momentum to the plain step of a row, which the q-step has left in `scratch`."""

from typing import Any

import numpy as np

from measureprop.propagation.cpu.gather import RowRange, TileType, inlined, row_kernel
from measureprop.propagation.cpu.lanes import (
    filled,
    largest,
    load,
    maximum,
    minimum,
    store,
    times_plus,
    total,
)
from measureprop.propagation.cpu.measure_model import (
    ANCHOR,
    GRADIENT,
    LABEL,
    MASS,
    NEW,
    NEW_Q,
    VOTES,
    Arrays,
    Model,
    Step,
    bounded,
    freedom,
    is_labelled,
)

REACH = 0.5  # the heavy ball lands at most so far from v: beyond that, exp is far from linear


@inlined
def _add(tile_type: TileType, values: Any, scratch: np.ndarray, row: int, tile: int) -> None:
    store(load(tile_type, scratch, row, tile) + values, scratch, row, tile)


@inlined
def nesterov_row(
    tile_type: TileType, model: Model, arrays: Arrays, options: Step, scratch: np.ndarray, i: int
) -> float:
    """Apply Nesterov's momentum, and return its inner product with the plain step."""
    logs, _, previous = arrays
    agreement = filled(tile_type, 0)
    for tile in range(logs.shape[1]):
        new = load(tile_type, scratch, NEW, tile)
        stride = new - load(tile_type, previous, i, tile)
        move = (new - load(tile_type, logs, i, tile)) * load(tile_type, scratch, NEW_Q, tile)
        agreement = times_plus(move, stride, agreement)
        store(new, previous, i, tile)
        store(bounded(model, times_plus(stride, options.momentum, new)), logs, i, tile)
    return total(agreement)


@inlined
def _sum_for_group(
    tile_type: TileType, model: Model, scratch: np.ndarray, sums: int, i: int, tile: int, plain: Any
) -> None:
    strength = model.mu * (model.degree[i] + model.alpha)
    mass = load(tile_type, scratch, NEW_Q, tile) * (strength * model.per_unit)
    if is_labelled(model, i):
        follows = freedom(tile_type, model, i, scratch, tile)
        label = load(tile_type, scratch, LABEL, tile) * load(tile_type, model.prior, 0, tile)
        voted = load(tile_type, scratch, VOTES, tile) * (strength * model.per_unit)
        mass = times_plus(label * follows, min(model.per_unit, 1e30), voted * follows)
        _add(tile_type, voted - voted * follows, scratch, sums + ANCHOR, tile)
    _add(tile_type, mass * plain, scratch, sums + GRADIENT, tile)
    _add(tile_type, mass, scratch, sums + MASS, tile)


@inlined
def heavy_ball_row(
    tile_type: TileType,
    model: Model,
    arrays: Arrays,
    options: Step,
    scratch: np.ndarray,
    sums: int,
    i: int,
    drift: float,
) -> tuple[Any, Any]:
    """Apply the heavy ball. Returns the plain step's products with the last move and with itself.

    `drift` is the part of the step that all classes share, which only renormalises q. `sums` is
    where the node's group starts in `scratch`.
    """
    logs, _, previous = arrays
    agreement = energy = filled(tile_type, 0)
    for tile in range(logs.shape[1]):
        old = load(tile_type, logs, i, tile)
        new = load(tile_type, scratch, NEW, tile)
        stride = old - load(tile_type, previous, i, tile)
        ahead = times_plus(stride, options.momentum, (new - old) * (options.push - 1))
        store(bounded(model, new + minimum(maximum(ahead, -REACH), REACH)), previous, i, tile)
        plain = new - old - drift
        move = plain * load(tile_type, scratch, NEW_Q, tile)
        agreement = times_plus(move, stride, agreement)
        energy = times_plus(move, plain, energy)
        if options.group_bits:
            _sum_for_group(tile_type, model, scratch, sums, i, tile, plain)
    return total(agreement), total(energy)


@row_kernel
def undecided_rows(
    tile_type: TileType,
    before: np.ndarray,
    logs: np.ndarray,
    n_strides: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float, float]:
    """Count the rows whose best class would change in `n_strides` more moves, and all rows."""
    undecided = n_rows = 0.0
    for i in range(*rows):
        top_now = top_later = top_of_sum = filled(tile_type, -np.inf)
        for tile in range(logs.shape[1]):
            now = load(tile_type, logs, i, tile)
            later = times_plus(now - load(tile_type, before, i, tile), n_strides, now)
            top_now = maximum(top_now, now)
            top_later = maximum(top_later, later)
            top_of_sum = maximum(top_of_sum, now + later)
        undecided += largest(top_of_sum) < largest(top_now) + largest(top_later)
        n_rows += 1
    return undecided, n_rows
