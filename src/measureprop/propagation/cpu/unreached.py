"""Finding the nodes that the labels have not influenced yet, or whose values have underflowed."""

import numpy as np

from measureprop.propagation.cpu.layout import BLOCK_ROWS
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.problem import Problem
from measureprop.runtime.threads import row_blocks


def _vanishing(values: NodeValues) -> np.ndarray:
    tiny = 100 * values.layout.tiny
    vanishing = np.zeros(values.n_nodes, bool)
    for block in row_blocks(values.n_nodes, BLOCK_ROWS):
        rows = values.at(block)
        suspects = np.flatnonzero(np.abs(rows[:, 0]) <= tiny)
        vanishing[block.start + suspects] = np.abs(rows[suspects]).max(axis=1) <= tiny
    return vanishing


def _beside_signal(
    positions: np.ndarray, ties: np.ndarray, problem: Problem, values: NodeValues
) -> np.ndarray:
    """Select the `positions` that have a labelled, a clearly non-zero or a tied neighbour."""
    indptr, indices, _ = problem.edges
    clear_signal = 10 * values.layout.tiny**0.5
    found = [positions[:0]]
    for block in row_blocks(len(positions), BLOCK_ROWS):
        starts = indptr[positions[block]]
        counts = indptr[positions[block] + 1] - starts
        shifts = np.repeat(starts - np.cumsum(counts) + counts, counts)
        neighbors = indices[shifts + np.arange(counts.sum())]
        has_signal = np.abs(values.at(neighbors)).max(axis=1) > clear_signal
        has_signal |= problem.labelled[neighbors] | ties[neighbors]
        found.append(np.repeat(positions[block], counts)[has_signal])
    return np.concatenate(found)


def _faded(problem: Problem, values: NodeValues, settled: bool) -> np.ndarray:
    faded = _vanishing(values)
    if not faded.any() or problem.n_classes == 1:
        return np.zeros_like(faded)
    faded &= ~problem.cut_off & ~problem.labelled
    # An exact tie is zero too, but has a non-zero neighbour or, once settled, a tied one.
    ties = np.zeros_like(faded)
    while len(found := _beside_signal(np.flatnonzero(faded), ties, problem, values)):
        faded[found] = False
        ties[found] = True
        if not settled:
            break
    return faded


def find_unreached(problem: Problem, values: NodeValues, settled: bool) -> tuple[np.ndarray, bool]:
    """Mark the nodes that are still at the prior, and say whether any has a path to a label."""
    faded = _faded(problem, values, settled)
    return problem.graph.order.from_stored(problem.cut_off | faded), bool(faded.any())
