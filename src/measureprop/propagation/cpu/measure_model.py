"""The arguments of the kernels of measure propagation, and how they read a node's label."""

import math
from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import TileType
from measureprop.propagation.cpu.layout import SCRATCH_ROWS
from measureprop.runtime.lanes import filled, load, maximum, minimum, store
from measureprop.runtime.threads import inlined

# The kinds of q-step, and what each writes.
MEASURING = 0  # nothing
PLAIN = 1  # v to `logs`
HEAVY_BALL = 2  # u + push (v - u) + momentum (u - previous) to `previous`
LABEL, NEW, RATIO = range(SCRATCH_ROWS)  # the rows of `scratch` for the node in hand
WEIGHTS, BASELINE = range(2)  # the rows of `Model.prior`
FLICKER = 10  # Rows under `tiny` are set to zero, so those within this factor never come to rest.
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # logs, excess and previous


class Model(NamedTuple):
    """The graph, the labels and the constants of a solve."""

    edges: Csr
    degree: np.ndarray
    labels: Csr  # r / prior; the spare lanes repeat class 0
    prior: np.ndarray  # WEIGHTS has 0 in the spare lanes, and BASELINE repeats class 0 there
    node_prior: np.ndarray  # log(classes * prior) for each node, or no rows
    mu: float
    nu: float
    alpha: float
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
    # A row that moves by no more than this share of its signal rests, and takes the plain step.
    # Momentum would magnify its errors, and send them out in waves that outlast a faint signal.
    noise: float = 0.0
    ceiling: float = math.inf  # A row with a stronger signal rests as well.


class Sums(NamedTuple):
    """What a step adds up for the coarse levels, by slot. Without those, `slot` is empty."""

    slot: np.ndarray
    gradients: np.ndarray
    masses: np.ndarray
    sizes: np.ndarray
    per_unit: float  # turns mu times a weight into the units of the hierarchy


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
def graph_share(model: Model, i: int) -> float:
    """Return how far a node follows its neighbours, and not the prior."""
    pull = 2 * model.mu * model.degree[i]
    return pull / (pull + model.nu) if pull > 0 else 0.0


@inlined
def freedom(tile_type: TileType, model: Model, i: int, scratch: np.ndarray, tile: int) -> Any:
    """Return how far each class of a labelled node follows its neighbours, and not the label."""
    strength = filled(tile_type, min(max(model.mu * (model.degree[i] + model.alpha), 1e-30), 1e30))
    label = load(tile_type, scratch, LABEL, tile) * load(tile_type, model.prior, BASELINE, tile)
    return strength / (label + strength)


@inlined
def bounded(model: Model, logs: Any) -> Any:
    return minimum(maximum(logs, -model.log_limit), model.log_limit)
