"""The accelerated step of measure propagation: momentum, and the shifts of the coarse levels."""

from typing import Any

import numpy as np

from measureprop.propagation.cpu.gather import RowRange, TileType, row_kernel
from measureprop.propagation.cpu.measure_model import (
    NEW,
    RATIO,
    WEIGHTS,
    Arrays,
    Model,
    Step,
    Sums,
    bounded,
    freedom,
    graph_share,
    is_labelled,
    spread_label,
)
from measureprop.runtime.lanes import (
    filled,
    largest,
    load,
    magnitude,
    maximum,
    minimum,
    store,
    times_plus,
    total,
)
from measureprop.runtime.threads import inlined

REACH = 0.5  # the heavy ball lands at most so far from v: beyond that, exp is far from linear
RARE = 0.01
EDGE_RATE = 3.0  # A step removes at most about this share of an error, per share of its edges.


@inlined
def boost(model: Model, i: int) -> float:
    """Return the factor that makes up for the short steps of a node that mostly hears itself."""
    pull = EDGE_RATE * model.degree[i] + model.nu / model.mu
    if is_labelled(model, i) or not pull > 0:
        return 1.0
    return min(max((model.degree[i] + model.alpha) / pull, 1.0), 1e-3 / model.resolution)


@inlined
def moved_by_more(
    tile_type: TileType, arrays: Arrays, scratch: np.ndarray, i: int, bound: float
) -> bool:
    """Return whether a row's last move changed q / prior by more than `bound`."""
    logs, _, previous = arrays
    strides = filled(tile_type, 0)
    for tile in range(logs.shape[1]):
        stride = load(tile_type, logs, i, tile) - load(tile_type, previous, i, tile)
        strides = maximum(strides, magnitude(stride) * load(tile_type, scratch, RATIO, tile))
    return largest(strides) > bound


@inlined
def _add(tile_type: TileType, values: Any, sums: np.ndarray, row: int, tile: int) -> None:
    store(load(tile_type, sums, row, tile) + values, sums, row, tile)


@inlined
def heavy_ball_row(
    tile_type: TileType,
    model: Model,
    arrays: Arrays,
    options: Step,
    sums: Sums,
    scratch: np.ndarray,
    i: int,
    drift: float,
    is_resting: bool,
) -> tuple[Any, Any]:
    """Apply the heavy ball to the plain step in `scratch`.

    `drift` is the part of that step that all classes share, which only renormalises q. Returns
    the products of the rest with the last move and with itself. A resting row takes the plain
    step, and its products don't count.
    """
    logs, _, previous = arrays
    labelled = is_labelled(model, i)
    weight = labelled + model.mu * (model.degree[i] + model.alpha)
    volume = min(weight * sums.per_unit, 1e30) * graph_share(model, i)
    longer = boost(model, i)
    momentum, push = (0.0, 0.0) if is_resting else (options.momentum, options.push * longer - 1)
    agreement = energy = filled(tile_type, 0)
    for tile in range(logs.shape[1]):
        old = load(tile_type, logs, i, tile)
        new = load(tile_type, scratch, NEW, tile)
        stride = old - load(tile_type, previous, i, tile)
        plain = new - old - drift
        ahead = times_plus(stride, momentum, plain * push)
        store(bounded(model, new + minimum(maximum(ahead, -REACH), REACH)), previous, i, tile)
        ratio = load(tile_type, scratch, RATIO, tile)
        # A class that has all but vanished is mostly rounding, and must not set the pace.
        move = (
            plain
            * ratio
            * minimum(ratio * (1 / RARE), 1)
            * load(tile_type, model.prior, WEIGHTS, tile)
        )
        agreement = times_plus(move, stride, agreement)
        energy = times_plus(move, plain, energy)
        if len(sums.slot):
            mass = ratio * volume
            if labelled:
                mass = mass * freedom(tile_type, model, i, scratch, tile)
            _add(tile_type, mass * plain, sums.gradients, sums.slot[i], tile)
            _add(tile_type, mass, sums.masses, sums.slot[i], tile)
    weight *= not is_resting
    return weight * total(agreement), weight * longer * total(energy)


@row_kernel
def shift_rows(
    tile_type: TileType,
    model: Model,
    logs: np.ndarray,
    aggregate: np.ndarray,
    shifts: np.ndarray,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    """Add its aggregate's shift to each row, as far as the row follows its neighbours."""
    for i in range(*rows):
        labelled = is_labelled(model, i)
        if labelled:
            spread_label(tile_type, model.labels, i, scratch)
        share = graph_share(model, i)
        for tile in range(logs.shape[1]):
            shift = load(tile_type, shifts, aggregate[i], tile) * share
            if labelled:
                shift = shift * freedom(tile_type, model, i, scratch, tile)
            store(bounded(model, load(tile_type, logs, i, tile) + shift), logs, i, tile)
    return (0.0,)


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
