"""Re-ranking candidate neighbours by their true distances.

In a time series, if row i is near row j, then row i + 1 tends to be near row j + 1. So candidates
are also propagated between consecutive rows, forwards and then backwards, as in PatchMatch.
"""

import numpy as np

from measureprop.graph.search.exact import Neighbors, insert_sorted
from measureprop.runtime.lanes import CACHE_LINE, prefetch
from measureprop.runtime.threads import compiled, inlined

N_SHIFTED = 8  # The backward pass tries the rows before and after this many nearest neighbours.
# Rows are in time order if j + 1 is a neighbour of i + 1 for this share of the neighbours j of i.
MIN_PERSISTENCE = 0.25
LINE = (np.float32(0),) * (CACHE_LINE // 4)  # the tile type of one cache line, for `prefetch`


def detect_time_order(own: np.ndarray, of_next: np.ndarray) -> bool:
    """Decide whether rows are in time order, from the neighbours of some rows i, and of i + 1."""
    persists = (own[:, :, None] + 1 == of_next[:, None, :]).any(axis=2)
    return bool(persists.mean() >= MIN_PERSISTENCE)


@inlined
def _enqueue(
    points: np.ndarray,
    window: tuple[int, int],
    candidates: np.ndarray,
    shift: int,
    nearest: np.ndarray,
    queue: np.ndarray,
    n_queued: int,
) -> int:
    """Queue the shifted candidates that are new and within the window, and prefetch them."""
    for candidate in candidates:
        other = np.int32(candidate + shift)
        if candidate >= 0 and window[0] <= other < window[1]:
            is_known = False
            for slot in range(len(nearest)):
                is_known |= nearest[slot] == other
            for slot in range(n_queued):
                is_known |= queue[slot] == other
            if not is_known:
                queue[n_queued] = other
                n_queued += 1
                for line in range(-(-points.shape[1] // len(LINE))):
                    prefetch(LINE, points, other, line)
    return n_queued


def _rerank(
    points: np.ndarray,
    window: tuple[int, int],
    rows: np.ndarray,
    proposals: np.ndarray,
    is_time_series: bool,
    best: Neighbors,
    queue: np.ndarray,
) -> None:
    n_rows = len(rows)
    for step in range(2 * n_rows if is_time_series else n_rows):
        is_forwards = step < n_rows
        i, shift = (step, 1) if is_forwards else (2 * n_rows - 1 - step, -1)
        nearest, squares = best.indices[i], best.distances[i]
        last = i - shift  # the row that this pass has just done
        is_adjacent = is_time_series and 0 <= last < n_rows and rows[last] + shift == rows[i]
        n_queued = 0
        for source in range(3):
            if source == 0:  # the last row's neighbours, shifted by one
                candidates, offset = best.indices[last if is_adjacent else i], shift * is_adjacent
                candidates = candidates[: len(candidates) * is_adjacent]
            elif is_forwards:  # the proposals of the IVF index, once
                candidates, offset = proposals[i, : proposals.shape[1] * (source == 1)], 0
            else:  # the rows after, and then before, this row's best neighbours
                candidates, offset = nearest[:N_SHIFTED], 1 if source == 1 else -1
            n_queued = _enqueue(points, window, candidates, offset, nearest, queue, n_queued)
        for other in queue[:n_queued]:
            square = np.float32(0)
            for column in range(points.shape[1]):
                square += (points[rows[i], column] - points[other, column]) ** 2
            if square < squares[-1]:
                insert_sorted(nearest, squares, other, square)


_rerank = compiled(_rerank, _nrt=False, fastmath={"reassoc", "contract"})


def rerank(
    points: np.ndarray,
    window: slice,
    rows: np.ndarray,
    proposals: np.ndarray,
    best: Neighbors,
    *,
    is_time_series: bool,
) -> None:
    """Update `best`, which holds squared distances, from the proposals within `window`."""
    queue = np.empty(proposals.shape[1] + best.indices.shape[1] + 2 * N_SHIFTED, np.int32)
    _rerank(points, (window.start, window.stop), rows, proposals, is_time_series, best, queue)
