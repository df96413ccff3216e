"""The arguments of the kernels of measure propagation, and how they read a node's label."""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import TileType, inlined
from measureprop.propagation.cpu.lanes import filled, load, maximum, minimum, store
from measureprop.propagation.cpu.layout import SCRATCH_ROWS

# The kinds of q-step, and what each writes.
MEASURING = 0  # nothing
PLAIN = 1  # v to `logs`
NESTEROV = 2  # v + momentum (v - previous) to `logs`, and v to `previous`
HEAVY_BALL = 3  # u + push (v - u) + momentum (u - previous) to `previous`
LABEL, VOTES, NEW, NEW_Q = range(SCRATCH_ROWS)  # the rows of `scratch` for the node in hand
N_GROUP_SUMS = 3  # After those, each group of nodes has these three rows of sums.
GRADIENT, MASS, ANCHOR = range(N_GROUP_SUMS)
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # logs, excess and previous


class Model(NamedTuple):
    """The graph, the labels and the constants of a solve."""

    edges: Csr
    first_node: int  # the position of row 0 in the whole graph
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
    """Return how far each class of a labelled node follows its neighbours, and not the label."""
    strength = filled(tile_type, min(max(model.mu * (model.degree[i] + model.alpha), 1e-30), 1e30))
    return strength / (load(tile_type, scratch, LABEL, tile) + strength)


@inlined
def bounded(model: Model, logs: Any) -> Any:
    return minimum(maximum(logs, -model.log_limit), model.log_limit)
