"""Re-ranking candidate neighbours by their true distances, and propagating them to adjacent rows.

In a time series, if row i is near row j, then row i + 1 tends to be near row j + 1. So a pass
forwards and a pass backwards offer each row the list of the row before it, shifted by one, as in
PatchMatch. They also try the rows on either side of a row's best neighbours. Only some rows then
need candidates from an index.
"""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.search.coordinates import TILE_WIDTH, Coordinates
from measureprop.graph.search.packed import insert
from measureprop.runtime.simd import (
    aligned_zeros,
    load,
    multiply_add,
    prefetch,
    reduce_sum,
    store,
)
from measureprop.runtime.threads import compiled, inlined

SLOTS_PER_CANDIDATE = 16  # The hash table has 8 to 16 slots per candidate, so collisions are rare.
Arrays = tuple[np.ndarray, ...]  # `Coordinates.arrays`


class _Scratch(NamedTuple):
    query: np.ndarray  # the tiles of the current row
    mask: np.ndarray  # 1 for the lanes of the last tile that belong to a row, and else 0
    queue: np.ndarray  # the candidates whose distances are to be computed
    # A hash table of the current row's candidates. Each entry also holds `step`, the counter of the
    # loop over rows, so that older entries count as empty and the table is never cleared.
    seen: np.ndarray


@inlined
def _mark_seen(seen: np.ndarray, step: int, candidate: int) -> bool:
    """Add a candidate to the hash table, and return whether it is new in this step."""
    entry, last = (step << 32) | candidate, len(seen) - 1
    slot = np.uint64((candidate * 17) & last)
    while ((seen[slot] >> 32) == step) & (seen[slot] != entry):
        slot = np.uint64((np.int64(slot) + 1) & last)
    is_new = seen[slot] != entry
    seen[slot] = entry
    return is_new


@inlined
def _enqueue(
    offered: np.ndarray,
    shift: int,
    window: tuple[int, int],
    step: int,
    n_queued: int,
    scratch: _Scratch,
) -> int:
    """Queue the rows `offered + shift` that are new and in the window. Returns the queue length."""
    for slot in range(np.uint64(len(offered))):
        other = np.int32(offered[slot]) + shift
        if other >= shift and window[0] <= other < window[1]:
            scratch.queue[np.uint64(n_queued)] = other
            n_queued += _mark_seen(scratch.seen, step, other)
    return n_queued


@inlined
def _insert_queued(
    tile_type: Any, points: Arrays, n_queued: int, nearest: np.ndarray, scratch: _Scratch
) -> None:
    """Measure the queued candidates, and insert them into the current row's list."""
    frames, starts, scales = points
    last = scratch.query.shape[1] - 1
    mask = load(tile_type, scratch.mask, 0, 0)
    for slot in range(np.uint64(n_queued)):
        other = np.uint64(scratch.queue[slot])
        start, factor = starts[other], -scales[other]
        prefetch(tile_type, frames, start, last + 1)
        prefetch(tile_type, frames, start, -1)
        own = load(tile_type, scratch.query, 0, last)
        offset = multiply_add(load(tile_type, frames, start, last), factor, own) * mask
        total = offset * offset
        for tile in range(last):
            own = load(tile_type, scratch.query, 0, tile)
            offset = multiply_add(load(tile_type, frames, start, tile), factor, own)
            total = multiply_add(offset, offset, total)
        insert(nearest, np.float32(reduce_sum(total)), scratch.queue[slot])


def _rerank(
    tile_type: Any,
    points: Arrays,
    window: tuple[int, int],
    queries: Arrays,
    rows: np.ndarray,
    proposals: tuple[np.ndarray, np.ndarray],
    n_expanded: int,
    lists: np.ndarray,
    scratch: _Scratch,
) -> None:
    candidates, candidates_of = proposals
    n_rows, n_tiles = len(rows), scratch.query.shape[1]
    for step in range(2 * n_rows if n_expanded else n_rows):
        is_forwards = step < n_rows
        i, shift = (step, 1) if is_forwards else (2 * n_rows - 1 - step, -1)
        nearest = lists[i]
        start, scale = queries[1][rows[i]], queries[2][rows[i]]
        for tile in range(n_tiles):
            store(load(tile_type, queries[0], start, tile) * scale, scratch.query, 0, tile)
        for entry in nearest:
            if np.int32(entry) < 0:
                break
            _mark_seen(scratch.seen, step, np.int32(entry))
        if is_forwards and i + 1 < n_rows and candidates_of[i + 1] >= 0:
            for other in candidates[candidates_of[i + 1]]:
                if window[0] <= other < window[1]:
                    for tile in range(n_tiles):
                        prefetch(tile_type, points[0], points[1][other], tile)
        n_queued, previous = 0, i - shift  # This pass has just done the previous row.
        if n_expanded and 0 <= previous < n_rows and rows[previous] + shift == rows[i]:
            n_queued = _enqueue(lists[previous], shift, window, step, n_queued, scratch)
        if is_forwards and candidates_of[i] >= 0:
            n_queued = _enqueue(candidates[candidates_of[i]], 0, window, step, n_queued, scratch)
        _insert_queued(tile_type, points, n_queued, nearest, scratch)
        n_queued = 0
        for side in range(-1, 2, 2):
            n_queued = _enqueue(nearest[:n_expanded], side, window, step, n_queued, scratch)
        _insert_queued(tile_type, points, n_queued, nearest, scratch)


_rerank = compiled(_rerank, _nrt=False)


def rerank(
    points: Coordinates,
    window: slice,
    queries: Coordinates,
    rows: np.ndarray,
    proposals: tuple[np.ndarray, np.ndarray],
    n_expanded: int,
    lists: np.ndarray,
) -> None:
    """Update the lists of `queries[rows]`, with squared distances, from the points in `window`.

    `proposals` holds the IVF index's lists of candidates, and for each row the number of its list,
    or -1. For each of a row's `n_expanded` best neighbours j, the rows j - 1 and j + 1 are tried
    too. If that is 0, the rows are not in time order, and only the proposals are ranked.
    """
    dtype, n_tiles = points.frames.dtype, -(-points.n_columns // TILE_WIDTH)
    n_candidates = proposals[0].shape[1] + 2 * lists.shape[1] + 2 * n_expanded
    lanes = np.arange(n_tiles * TILE_WIDTH)[-TILE_WIDTH:]
    scratch = _Scratch(
        query=aligned_zeros((1, n_tiles, TILE_WIDTH), dtype),
        mask=(lanes < points.n_columns).astype(dtype).reshape(1, 1, -1),
        queue=np.empty(n_candidates, np.int32),
        seen=np.full(1 << (SLOTS_PER_CANDIDATE * n_candidates).bit_length() - 1, -1),
    )
    tile_type, bounds = (dtype.type(0),) * TILE_WIDTH, (window.start, window.stop)
    _rerank(
        tile_type,
        points.arrays,
        bounds,
        queries.arrays,
        rows,
        proposals,
        n_expanded,
        lists,
        scratch,
    )
