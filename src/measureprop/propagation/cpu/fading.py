"""Finding the nodes at which the labels' signal has not arrived, or has underflowed on the way."""

from __future__ import annotations

import numpy as np

from measureprop._threads import row_blocks
from measureprop.propagation.cpu.layout import BLOCK_ROWS
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.problem import Problem


def _vanishing(values: NodeValues) -> np.ndarray:
    tiny = 100 * values.layout.tiny
    vanishing = np.zeros(values.n_nodes, bool)
    for block in row_blocks(values.n_nodes, BLOCK_ROWS):
        rows = values.at(block)
        suspects = np.flatnonzero(np.abs(rows[:, 0]) <= tiny)
        vanishing[block.start + suspects] = np.abs(rows[suspects]).max(axis=1) <= tiny
    return vanishing


def _beside_signal(
    places: np.ndarray, ties: np.ndarray, problem: Problem, values: NodeValues
) -> np.ndarray:
    """Those of `places` that have a label, a clear signal or one of `ties` for a neighbour."""
    indptr, indices, _ = problem.edges
    clear_signal = 10 * values.layout.tiny**0.5
    found = [places[:0]]
    for block in row_blocks(len(places), BLOCK_ROWS):
        starts = indptr[places[block]]
        counts = indptr[places[block] + 1] - starts
        shifts = np.repeat(starts - np.cumsum(counts) + counts, counts)
        neighbors = indices[shifts + np.arange(counts.sum())]
        speaks = np.abs(values.at(neighbors)).max(axis=1) > clear_signal
        speaks |= problem.labelled[neighbors] | ties[neighbors]
        found.append(np.repeat(places[block], counts)[speaks])
    return np.concatenate(found)


def _faded(problem: Problem, values: NodeValues, settled: bool) -> np.ndarray:
    faded = _vanishing(values)
    if not faded.any() or problem.n_classes == 1:
        return np.zeros_like(faded)
    faded &= ~problem.cut_off & ~problem.labelled
    # An exact tie is zero as well, but lies beside a signal or, once settled, beside another tie.
    ties = np.zeros_like(faded)
    while len(found := _beside_signal(np.flatnonzero(faded), ties, problem, values)):
        faded[found] = False
        ties[found] = True
        if not settled:
            break
    return faded


def find_unreached(problem: Problem, values: NodeValues, settled: bool) -> tuple[np.ndarray, bool]:
    """The mask of nodes without a signal, and whether any of them has a path to a label."""
    faded = _faded(problem, values, settled)
    return problem.graph.order.from_stored(problem.cut_off | faded), bool(faded.any())
