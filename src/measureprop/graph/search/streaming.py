"""Exact search over rows that are read in blocks, and checks that use its results."""

import numpy as np

from measureprop.core.rows import Matrix, Rows
from measureprop.graph.search.exact import Neighbors, exact_search
from measureprop.graph.space import Space
from measureprop.runtime.devices import CPU
from measureprop.runtime.threads import row_blocks

STREAM_VALUES = 1 << 24  # the size of a block
# Float32 can't rank a point's neighbours if its norm exceeds MAX_FLOAT32_RATIO times their
# distance. If that holds for MIN_FAR_SHARE of the points, the approximate searches use float64.
MAX_FLOAT32_RATIO = 1000
MIN_FAR_SHARE = 0.01


def split_into_blocks(rows: Rows, space: Space | None) -> list[slice]:
    """Divide the rows into blocks that are small enough to embed at once."""
    if space and space.sparse:
        return [slice(0, rows.shape[0])]
    return row_blocks(rows.shape[0], STREAM_VALUES // rows.shape[1] + 1)


def stream_search(
    queries: Matrix, rows: Rows, space: Space | None, k: int, n_threads: int, device: str = CPU
) -> Neighbors:
    """Search exactly, one block of `rows` at a time. Without a `space`, they are coordinates."""
    best = Neighbors.empty(queries.shape[0], min(k, rows.shape[0]))
    for block in split_into_blocks(rows, space):
        points = space.embed(rows[block]) if space else rows[block]
        found = exact_search(queries, points, k, n_threads, device)
        best = best.merge(Neighbors(found.indices + block.start, found.distances))
    return best


def compute_recall(distances: np.ndarray, farthest: np.ndarray) -> float:
    """Return the recall: the share of neighbours that are no farther than the true last one."""
    return float(np.mean(distances <= farthest * (1 + 1e-4)))


def needs_float64(points: np.ndarray, radii: np.ndarray) -> bool:
    """Return whether float32 is too coarse for these points, given their k-th neighbour radii."""
    is_far = np.linalg.norm(points, axis=1) > MAX_FLOAT32_RATIO * radii
    # A radius of 0 means exact copies, which tie in any precision.
    return bool(np.mean(is_far & (radii > 0)) >= MIN_FAR_SHARE)
