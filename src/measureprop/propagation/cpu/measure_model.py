"""The arguments of measure propagation's kernels, and how the kernels read a node's label."""

import math
from typing import NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import TileType
from measureprop.propagation.cpu.layout import SCRATCH_ROWS
from measureprop.runtime.simd import broadcast, store
from measureprop.runtime.threads import inlined

# The kinds of q-step. With u for log q, and v for the plain iteration's next value of it:
EVALUATE = 0  # writes nothing
PLAIN = 1  # writes v to `log_q`
ACCELERATED = 2  # writes u + step_size (v - u) + momentum (u - previous) to `previous`
LABEL, NEW_LOG_Q, RATIO = range(SCRATCH_ROWS)  # the scratch rows: r / prior, v and exp(v)
ZERO_PADDED, COPY_PADDED = range(2)  # the rows of `KernelInputs.prior`
# A row below `tiny` is flushed to zero, which makes its neighbours jump by about as much. So a
# change of up to this many times `tiny` counts as converged.
UNDERFLOW_MARGIN = 10
Iterates = tuple[np.ndarray, np.ndarray, np.ndarray]  # log_q, p_offset and the previous log_q


class KernelInputs(NamedTuple):
    """The graph, the labels and the constants of a solve. `Layout` explains the last three."""

    edges: Csr
    degree: np.ndarray
    labels: Csr  # r / prior; the padding lanes repeat class 0
    prior: np.ndarray  # `Problem.baseline` twice: padded with zeros, and with copies of class 0
    node_prior: np.ndarray  # log(classes * prior) for each node, or no rows
    mu: float
    nu: float
    alpha: float
    resolution: float
    tiny: float
    max_log: float


class StepOptions(NamedTuple):
    """The options of one q-step."""

    kind: int  # EVALUATE, PLAIN or ACCELERATED
    tol: float = 0.0
    with_objective: bool = False  # whether to sum the objective and the gap
    step_size: float = 1.0
    momentum: float = 0.0
    # A row that changes by no more than this share of its signal takes the plain step. Momentum
    # would amplify its rounding errors, and these would spread to rows with a much weaker signal.
    noise_level: float = 0.0
    max_signal: float = math.inf  # A row with a stronger signal takes the plain step too.


class CoarseSums(NamedTuple):
    """The partial sums that a q-step collects for the coarse solve; see `CoarseSolver`."""

    slot: np.ndarray  # each node's row in the three arrays, or empty if there is no hierarchy
    residuals: np.ndarray
    masses: np.ndarray  # q / prior, times the node's volume
    signals: np.ndarray  # the node's signal, times its volume
    scale: float  # converts mu times a weight to the unit of the hierarchy


@inlined
def is_labelled(model: KernelInputs, i: int) -> bool:
    return model.labels.indptr[i + 1] > model.labels.indptr[i]


@inlined
def load_label(tile_type: TileType, labels: Csr, i: int, scratch: np.ndarray) -> None:
    """Expand a node's sparse label into the scratch row LABEL."""
    for tile in range(scratch.shape[1]):
        store(broadcast(tile_type, 0), scratch, LABEL, tile)
    for entry in range(labels.indptr[i], labels.indptr[i + 1]):
        lane = labels.indices[entry]
        scratch[LABEL, lane // len(tile_type), lane % len(tile_type)] = labels.data[entry]
