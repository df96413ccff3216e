"""The two half-steps of measure propagation over a range of rows; docs/methods.md derives them.

`logs` holds log(q / prior) and `excess` p / prior - 1, so that a faint signal survives rounding.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import (
    TileType,
    inlined,
    neighbor_size,
    neighbor_sum,
    row_kernel,
    row_size,
)
from measureprop.propagation.cpu.lanes import (
    exp_minus,
    filled,
    largest,
    load,
    log,
    magnitude,
    maximum,
    minimum,
    store,
    times_plus,
    total,
)
from measureprop.propagation.cpu.layout import SCRATCH_ROWS

# The kinds of q-step, and what each writes.
MEASURING = 0  # nothing
PLAIN = 1  # v to `logs`
NESTEROV = 2  # v + momentum (v - previous) to `logs`, and v to `previous`
HEAVY_BALL = 3  # u + push (v - u) + momentum (u - previous) to `previous`
REACH = 0.5  # the heavy ball lands at most so far from v: beyond that, exp is far from linear
LABEL, VOTES, NEW, NEW_Q = range(SCRATCH_ROWS)  # the rows of `scratch` for the node in hand
N_GROUP_SUMS = 3  # and after those, for each group of nodes that is met:
GRADIENT, MASS, ANCHOR = range(N_GROUP_SUMS)
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # logs, excess and previous


class Model(NamedTuple):
    """What stays the same throughout a solve."""

    edges: Csr
    first_node: int  # the place of row 0 in the whole graph
    degree: np.ndarray
    labels: Csr  # r / prior; the spare lanes repeat class 0
    prior: np.ndarray  # one row; 0 in the spare lanes
    node_prior: np.ndarray  # log(classes * prior) for each node, or no rows
    mu: float
    nu: float
    alpha: float
    per_unit: float  # 1 / (mu mean degree), which keeps the coarse level's sums within range
    resolution: float
    tiny: float
    log_limit: float  # logs stay within plus and minus this, so that exp can't overflow


class Step(NamedTuple):
    """The options of one q-step, which finds the plain iteration's next log q, v, from u."""

    kind: int  # one of those above
    tol: float = 0.0
    with_objective: bool = False  # also sum the objective and the gap
    push: float = 1.0
    momentum: float = 0.0
    group_bits: int = 0  # if not 0, also take the sums of each group of 2^group_bits nodes


@inlined
def _closed_mean(tile_type: TileType, model: Model, rows: np.ndarray, i: int, tile: int) -> Any:
    """The mean of the rows under W + alpha I; a node with no weight at all keeps its own."""
    degree = model.degree[i] + model.alpha
    scale = 1 / degree if degree > 1e-300 else 0.0
    own = model.alpha * scale if degree > 1e-300 else 1.0
    return times_plus(
        load(tile_type, rows, i, tile),
        own,
        neighbor_sum(tile_type, model.edges, rows, i, tile, scale),
    )


@row_kernel
def p_step(
    tile_type: TileType,
    model: Model,
    logs: np.ndarray,
    excess: np.ndarray,
    with_objective: bool,
    scratch: np.ndarray,
    start: int,
    stop: int,
    step: int,
) -> tuple[float]:
    """Write p given q. Returns these rows' part of the objective."""
    objective = 0.0
    for i in range(start, stop, step):
        tie = model.mu * (model.degree[i] + model.alpha)
        pull = tie / (tie + model.nu) if model.nu > 0 else 1.0
        sizes = filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            exponent = _closed_mean(tile_type, model, logs, i, tile) * pull
            if len(model.node_prior):
                exponent = times_plus(
                    load(tile_type, model.node_prior, i, tile), 1 - pull, exponent
                )
            sizes = maximum(sizes, magnitude(exponent))
            store(exponent, scratch, 0, tile)
        size = largest(sizes)
        # expm1 keeps a faint row exact; exp keeps the normaliser of a sharp row exact.
        shift = 1.0 if size < 1 else 0.0
        masses = filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            value = exp_minus(load(tile_type, scratch, 0, tile), shift)
            masses = times_plus(value, load(tile_type, model.prior, 0, tile), masses)
            store(value, scratch, 0, tile)
        mass = np.float64(total(masses))
        scale = 1 / (mass + shift) if size > model.tiny else 0.0
        for tile in range(logs.shape[1]):
            store((load(tile_type, scratch, 0, tile) - mass) * scale, excess, i, tile)
        if with_objective:
            objective -= (tie + model.nu) * (math.log1p(mass) if shift else math.log(mass))
    return (objective,)


@inlined
def group_of(model: Model, i: int, group_bits: int) -> int:
    return (model.first_node + i) >> group_bits


@inlined
def is_labelled(model: Model, i: int) -> bool:
    return model.labels.indptr[i + 1] > model.labels.indptr[i]


@inlined
def spread_label(tile_type: TileType, labels: Csr, i: int, scratch: np.ndarray) -> None:
    for tile in range(scratch.shape[1]):
        store(filled(tile_type, 0), scratch, LABEL, tile)
    for entry in range(labels.indptr[i], labels.indptr[i + 1]):
        lane = labels.indices[entry]
        scratch[LABEL, lane // len(tile_type), lane % len(tile_type)] = labels.data[entry]


@inlined
def freedom(tile_type: TileType, model: Model, i: int, scratch: np.ndarray, tile: int) -> Any:
    """How far each class of a labelled node follows its neighbours: the label holds its own."""
    tie = filled(tile_type, min(max(model.mu * (model.degree[i] + model.alpha), 1e-30), 1e30))
    return tie / (load(tile_type, scratch, LABEL, tile) + tie)


@inlined
def bounded(model: Model, logs: Any) -> Any:
    return minimum(maximum(logs, -model.log_limit), model.log_limit)


@inlined
def _add(tile_type: TileType, values: Any, scratch: np.ndarray, row: int, tile: int) -> None:
    store(load(tile_type, scratch, row, tile) + values, scratch, row, tile)


@inlined
def _nesterov(
    tile_type: TileType, model: Model, arrays: Arrays, options: Step, scratch: np.ndarray, i: int
) -> float:
    """Returns how well the step agrees with the momentum."""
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
    tie = model.mu * (model.degree[i] + model.alpha)
    mass = load(tile_type, scratch, NEW_Q, tile) * (tie * model.per_unit)
    if is_labelled(model, i):
        follows = freedom(tile_type, model, i, scratch, tile)
        label = load(tile_type, scratch, LABEL, tile) * load(tile_type, model.prior, 0, tile)
        voted = load(tile_type, scratch, VOTES, tile) * (tie * model.per_unit)
        mass = times_plus(label * follows, min(model.per_unit, 1e30), voted * follows)
        _add(tile_type, voted - voted * follows, scratch, sums + ANCHOR, tile)
    _add(tile_type, mass * plain, scratch, sums + GRADIENT, tile)
    _add(tile_type, mass, scratch, sums + MASS, tile)


@inlined
def _heavy_ball(
    tile_type: TileType,
    model: Model,
    arrays: Arrays,
    options: Step,
    scratch: np.ndarray,
    sums: int,
    i: int,
    drift: float,
) -> tuple[Any, Any]:
    """Returns, class by class, the step's product with the last stride, and with itself.

    `drift` is the part of the step that all classes share. It only renormalises q. `sums` is where
    the node's group starts in `scratch`.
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
def q_step(
    tile_type: TileType,
    model: Model,
    arrays: Arrays,
    options: Step,
    scratch: np.ndarray,
    start: int,
    stop: int,
    step: int,
) -> tuple[float, float, float, float, float]:
    """Write q given p.

    Returns whether some row still moves, how well the plain step agrees with the momentum, its
    squared length, and these rows' parts of the objective and the gap at the q that came in.
    """
    logs, excess, _ = arrays
    moving = agreement = energy = objective = gap = 0.0
    first_group = group_of(model, start, options.group_bits)
    least_ratio = math.exp(-model.log_limit)
    for i in range(start, stop, step):
        degree = model.degree[i] + model.alpha
        labelled = is_labelled(model, i)
        weight = labelled + model.mu * degree
        graph_share = model.mu * degree / weight if labelled else 1.0
        if labelled:
            spread_label(tile_type, model.labels, i, scratch)
        change = size = rise = mass = 0.0
        drifts = filled(tile_type, 0)
        for tile in range(logs.shape[1]):
            offset = maximum(_closed_mean(tile_type, model, excess, i, tile), model.resolution - 1)
            ratio = offset + 1
            prior = load(tile_type, model.prior, 0, tile)
            if labelled:
                store(ratio * prior, scratch, VOTES, tile)
                ratio = times_plus(
                    load(tile_type, scratch, LABEL, tile), 1 / weight, ratio * graph_share
                )
                ratio = maximum(ratio, least_ratio)
                offset = ratio - 1
            new = log(ratio, offset)
            old = load(tile_type, logs, i, tile)
            move = (new - old) * ratio  # the change of q / prior, to first order
            drifts = times_plus(move, prior, drifts)
            store(new, scratch, NEW, tile)
            store(ratio * prior, scratch, NEW_Q, tile)
            if not moving:
                change = max(change, largest(magnitude(move)))
                size = max(size, largest(magnitude(offset)))
            if options.with_objective:
                rise = largest(new - old) if tile == 0 else max(rise, largest(new - old))
                mass += total(exp_minus(old, 1) * prior)
                if labelled:
                    objective -= total(load(tile_type, scratch, LABEL, tile) * prior * old)
        if options.kind == HEAVY_BALL:
            group = group_of(model, i, options.group_bits) - first_group
            sums = SCRATCH_ROWS + N_GROUP_SUMS * group
            products = _heavy_ball(
                tile_type, model, arrays, options, scratch, sums, i, total(drifts)
            )
            agreement += weight * products[0]
            energy += weight * products[1]
        elif options.kind == NESTEROV:
            own_agreement = _nesterov(tile_type, model, arrays, options, scratch, i)
            agreement += 0.0 if labelled else degree * own_agreement
        elif options.kind == PLAIN:
            for tile in range(logs.shape[1]):
                store(load(tile_type, scratch, NEW, tile), logs, i, tile)
        if options.with_objective:
            # Momentum leaves q unnormalised. p doesn't depend on that; these sums correct for it.
            normaliser = math.log1p(max(mass, model.resolution - 1))
            objective += weight * normaliser
            gap += weight * max(rise + normaliser, 0.0)
        if not moving and not change <= options.tol * size + model.tiny:
            around = neighbor_size(tile_type, model.edges, excess, i) + model.alpha * row_size(
                tile_type, excess, i
            )
            if not change <= options.tol * (size + graph_share * around / degree):
                moving = 1.0
    return moving, agreement, energy, objective, gap


@row_kernel
def undecided_rows(
    tile_type: TileType,
    before: np.ndarray,
    logs: np.ndarray,
    n_strides: float,
    scratch: np.ndarray,
    start: int,
    stop: int,
    step: int,
) -> tuple[float, float]:
    """How many rows' largest value would move to another class, and how many rows there are."""
    undecided = n_rows = 0.0
    for i in range(start, stop, step):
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
