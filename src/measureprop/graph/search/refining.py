"""Turning guesses into neighbour lists with true distances.

In rows in time order, if row i is near row j, then row i + 1 tends to be near row j + 1. So each
row also learns from those beside it, and rough guesses are enough.
"""

import numpy as np

from measureprop.graph.search.exact import Neighbors, insert_sorted
from measureprop.runtime.lanes import CACHE_LINE, prefetch
from measureprop.runtime.threads import compiled, inlined

STEPPED_FROM = 8  # The predecessors and successors of so many nearest neighbours are tried.
MIN_PERSISTENCE = 0.25
LINE = (np.float32(0),) * (CACHE_LINE // 4)


def is_sequence(own: np.ndarray, of_next: np.ndarray) -> bool:
    """Decide whether rows are in time order, from the neighbours of some and of the next ones."""
    persists = (own[:, :, None] + 1 == of_next[:, None, :]).any(axis=2)
    return bool(persists.mean() >= MIN_PERSISTENCE)


@inlined
def _gather(
    points: np.ndarray,
    window: tuple[int, int],
    candidates: np.ndarray,
    shift: int,
    listed: np.ndarray,
    waiting: np.ndarray,
    n_waiting: int,
) -> int:
    """Queue the shifted candidates that are new and within the window, and start fetching them."""
    for candidate in candidates:
        other = np.int32(candidate + shift)
        if candidate >= 0 and window[0] <= other < window[1]:
            is_known = False
            for slot in range(len(listed)):
                is_known |= listed[slot] == other
            for slot in range(n_waiting):
                is_known |= waiting[slot] == other
            if not is_known:
                waiting[n_waiting] = other
                n_waiting += 1
                for line in range(-(-points.shape[1] // len(LINE))):
                    prefetch(LINE, points, other, line)
    return n_waiting


def _refine(
    points: np.ndarray,
    window: tuple[int, int],
    rows: np.ndarray,
    guesses: np.ndarray,
    follows_time: bool,
    best: Neighbors,
    waiting: np.ndarray,
) -> None:
    n_rows = len(rows)
    for step in range(2 * n_rows if follows_time else n_rows):
        is_forwards = step < n_rows
        i, shift = (step, 1) if is_forwards else (2 * n_rows - 1 - step, -1)
        listed, squares = best.indices[i], best.distances[i]
        is_joined = follows_time and 0 <= i - shift < n_rows and rows[i - shift] + shift == rows[i]
        n_waiting = 0
        for source in range(3):
            if source == 0:  # the neighbours of the row that was just done
                candidates, by = best.indices[i - shift if is_joined else i], shift * is_joined
                candidates = candidates[: len(candidates) * is_joined]
            elif is_forwards:
                candidates, by = guesses[i, : guesses.shape[1] * (source == 1)], 0
            else:
                candidates, by = listed[:STEPPED_FROM], 1 if source == 1 else -1
            n_waiting = _gather(points, window, candidates, by, listed, waiting, n_waiting)
        for other in waiting[:n_waiting]:
            square = np.float32(0)
            for column in range(points.shape[1]):
                square += (points[rows[i], column] - points[other, column]) ** 2
            if square < squares[-1]:
                insert_sorted(listed, squares, other, square)


_refine = compiled(_refine, _nrt=False, fastmath={"reassoc", "contract"})


def refine(
    points: np.ndarray,
    window: slice,
    rows: np.ndarray,
    guesses: np.ndarray,
    best: Neighbors,
    *,
    follows_time: bool,
) -> None:
    """Offer `rows` their guesses within a `window` of the points, by squared distance."""
    waiting = np.empty(guesses.shape[1] + best.indices.shape[1] + 2 * STEPPED_FROM, np.int32)
    _refine(points, (window.start, window.stop), rows, guesses, follows_time, best, waiting)
