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


class Model(NamedTuple):
    """What stays the same throughout a solve."""

    edges: Csr
    degree: np.ndarray
    labels: Csr  # r / prior; the spare lanes repeat class 0
    prior: np.ndarray  # one row; 0 in the spare lanes
    node_prior: np.ndarray  # log(classes * prior) for each node, or no rows
    mu: float
    nu: float
    alpha: float
    resolution: float
    tiny: float
    log_limit: float  # logs stay within plus and minus this, so that exp can't overflow


class Step(NamedTuple):
    """The options of one q-step."""

    momentum: float
    tol: float
    with_objective: bool  # also sum the objective and the gap
    commit: bool  # write the new q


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
def _spread_label(tile_type: TileType, labels: Csr, i: int, scratch: np.ndarray) -> None:
    for tile in range(scratch.shape[1]):
        store(filled(tile_type, 0), scratch, 0, tile)
    for entry in range(labels.indptr[i], labels.indptr[i + 1]):
        lane = labels.indices[entry]
        scratch[0, lane // len(tile_type), lane % len(tile_type)] = labels.data[entry]


@row_kernel
def q_step(
    tile_type: TileType,
    model: Model,
    arrays: tuple[np.ndarray, ...],
    options: Step,
    scratch: np.ndarray,
    start: int,
    stop: int,
    step: int,
) -> tuple[float, float, float, float]:
    """Write q given p, carried on by momentum where `previous` has rows.

    Returns whether some row still moves, how well the step agrees with the momentum, and these
    rows' parts of the objective and the gap at the q that came in.
    """
    logs, excess, previous = arrays
    moving = agreement = objective = gap = 0.0
    least_ratio = math.exp(-model.log_limit)
    for i in range(start, stop, step):
        degree = model.degree[i] + model.alpha
        labelled = model.labels.indptr[i + 1] > model.labels.indptr[i]
        weight = labelled + model.mu * degree
        graph_share = model.mu * degree / weight if labelled else 1.0
        if labelled:
            _spread_label(tile_type, model.labels, i, scratch)
        change = size = rise = mass = 0.0
        for tile in range(logs.shape[1]):
            offset = maximum(_closed_mean(tile_type, model, excess, i, tile), model.resolution - 1)
            ratio = offset + 1
            if labelled:
                ratio = times_plus(
                    load(tile_type, scratch, 0, tile), 1 / weight, ratio * graph_share
                )
                ratio = maximum(ratio, least_ratio)
                offset = ratio - 1
            new = log(ratio, offset)
            old = load(tile_type, logs, i, tile)
            move = (new - old) * ratio  # the change of q / prior, to first order
            prior = load(tile_type, model.prior, 0, tile)
            if not moving:
                change = max(change, largest(magnitude(move)))
                size = max(size, largest(magnitude(offset)))
            if options.with_objective:
                rise = largest(new - old) if tile == 0 else max(rise, largest(new - old))
                mass += total(exp_minus(old, 1) * prior)
                if labelled:
                    objective -= total(load(tile_type, scratch, 0, tile) * prior * old)
            if len(previous):
                stride = new - load(tile_type, previous, i, tile)
                store(new, previous, i, tile)
                if not labelled:
                    agreement += degree * total(move * prior * stride)
                new = minimum(
                    maximum(times_plus(stride, options.momentum, new), -model.log_limit),
                    model.log_limit,
                )
            if options.commit:
                store(new, logs, i, tile)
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
    return moving, agreement, objective, gap
