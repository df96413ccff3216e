"""Finding the nodes that the labels have not influenced yet, or whose values have underflowed."""

import numpy as np

from measureprop.propagation.cpu.layout import BLOCK_ROWS, Layout
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.problem import Problem
from measureprop.runtime.threads import row_blocks

ZERO_MARGIN = 100  # A row within this factor of the underflow threshold counts as zero.
# A row is clearly non-zero if it exceeds this many times the threshold's square root. A signal
# doesn't usually decay from there to zero across a single edge.
NONZERO_MARGIN = 10


def find_zero_rows(tiles: np.ndarray, layout: Layout) -> np.ndarray:
    """Mark the stored rows that count as zero. A cheap lower bound rules out most rows first."""
    bound = ZERO_MARGIN * layout.tiny
    is_zero = np.zeros(len(tiles), bool)
    for block in row_blocks(len(tiles), BLOCK_ROWS):
        suspects = block.start + np.flatnonzero(layout.bound_norms(tiles[block]) <= bound)
        is_zero[suspects] = np.abs(layout.unpack(tiles[suspects])).max(axis=1) <= bound
    return is_zero


def _find_ties(
    zero_rows: np.ndarray, is_tie: np.ndarray, problem: Problem, values: NodeValues
) -> np.ndarray:
    """Select the `zero_rows` that have a labelled, a clearly non-zero or a tied neighbour."""
    indptr, indices, _ = problem.edges
    bound = NONZERO_MARGIN * values.layout.tiny**0.5
    ties = [zero_rows[:0]]
    for block in row_blocks(len(zero_rows), BLOCK_ROWS):
        starts = indptr[zero_rows[block]]
        counts = indptr[zero_rows[block] + 1] - starts
        offsets = np.repeat(starts - np.cumsum(counts) + counts, counts)
        neighbors = indices[offsets + np.arange(counts.sum())]
        is_reached = np.abs(values.at(neighbors)).max(axis=1) > bound
        is_reached |= problem.labelled[neighbors] | is_tie[neighbors]
        ties.append(np.repeat(zero_rows[block], counts)[is_reached])
    return np.concatenate(ties)


def find_unreached(problem: Problem, values: NodeValues, met_tol: bool) -> tuple[np.ndarray, bool]:
    """Mark the nodes that are still at the prior, and say whether any has a path to a label."""
    lacks_signal = find_zero_rows(values.tiles, values.layout) & (problem.n_classes > 1)
    lacks_signal &= ~problem.cut_off & ~problem.labelled
    # An exact tie between the classes is zero too, but counts as reached. Once the iteration has
    # converged, so do the zero rows behind a tie.
    is_tie = np.zeros_like(lacks_signal)
    while len(ties := _find_ties(np.flatnonzero(lacks_signal), is_tie, problem, values)):
        lacks_signal[ties] = False
        is_tie[ties] = True
        if not met_tol:
            break
    return problem.graph.order.from_stored(problem.cut_off | lacks_signal), bool(lacks_signal.any())
