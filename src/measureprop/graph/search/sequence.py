"""Rows in time order: where row i is near row j, row i + 1 tends to be near row j + 1.

So a rough search in fewer dimensions is enough, if each row then learns from those beside it.
"""

import numpy as np
from sklearn.utils import check_random_state

from measureprop.graph.search.cells import cell_search
from measureprop.graph.search.descent import completed, in_range
from measureprop.graph.search.exact import Neighbors, insert_sorted, squared_distance
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks
from measureprop.utils.checks import Seed

STEPPED_FROM = 8  # The predecessors and successors of so many nearest neighbours are tried.
KEPT_VARIANCE = 0.96
COVARIANCE_ROWS = 20_000
SPARE_NEIGHBORS = 7
LEAST_PERSISTENCE = 0.25
BLOCK_ROWS = 4096  # not tied to the threads, so that the lists don't depend on them


def is_sequence(own: np.ndarray, of_next: np.ndarray) -> bool:
    """Decide whether rows are in time order, from the neighbours of some and of the next ones."""
    persists = (own[:, :, None] + 1 == of_next[:, None, :]).any(axis=2)
    return bool(persists.mean() >= LEAST_PERSISTENCE)


@compiled
def _offer(
    points: np.ndarray, row: int, candidates: np.ndarray, shift: int, best: Neighbors
) -> None:
    indices, squares = best.indices[row], best.distances[row]
    for candidate in candidates:
        other = candidate + shift
        if candidate >= 0 and 0 <= other < len(points) and other not in indices:
            square = squared_distance(points[row], points[other])
            if square < squares[-1]:
                insert_sorted(indices, squares, other, square)


@compiled
def _improve(points: np.ndarray, guesses: np.ndarray, rows: slice, best: Neighbors) -> None:
    """Offer each row the shifted neighbours of the row before, and then of the row after."""
    for row in range(rows.start, rows.stop):
        _offer(points, row, guesses[row], 0, best)
        if row > rows.start:
            _offer(points, row, best.indices[row - 1], 1, best)
    for row in range(rows.stop - 1, rows.start - 1, -1):
        if row < rows.stop - 1:
            _offer(points, row, best.indices[row + 1], -1, best)
        nearest = best.indices[row, :STEPPED_FROM].copy()
        _offer(points, row, nearest, 1, best)
        _offer(points, row, nearest, -1, best)


def follow_in_time(points: np.ndarray, guesses: np.ndarray, k: int, n_threads: int) -> Neighbors:
    """Find the `k` nearest among each row's `guesses`, and those that adjacent rows suggest."""
    best = Neighbors.none_yet(len(points), max(k, guesses.shape[1]))
    with Team(n_threads) as team:
        blocks = row_blocks(len(points), BLOCK_ROWS)
        team.map(lambda rows: _improve(points, guesses, rows, best), blocks)
    return Neighbors(np.ascontiguousarray(best.indices[:, :k]), np.sqrt(best.distances[:, :k]))


def _principal_components(points: np.ndarray, team: Team) -> np.ndarray:
    sample = points[:: len(points) // COVARIANCE_ROWS + 1].astype(float)
    sample -= sample.mean(axis=0)
    variances, axes = np.linalg.eigh(sample.T @ sample)
    n_dropped = np.searchsorted(np.cumsum(variances), (1 - KEPT_VARIANCE) * variances.sum())
    kept = axes[:, n_dropped:].astype(points.dtype)
    rough = np.empty((len(points), kept.shape[1]), points.dtype)
    blocks = row_blocks(len(points), BLOCK_ROWS)
    team.map(lambda rows: np.matmul(points[rows], kept, out=rough[rows]), blocks)
    return rough


def sequence_search(points: np.ndarray, k: int, n_threads: int, random_state: Seed) -> Neighbors:
    """Find each point's `k` nearest, itself included."""
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    with limit_threads(1), Team(n_threads) as team:
        rough = _principal_components(in_range(points)[0], team)
        guesses = cell_search(rough, k + SPARE_NEIGHBORS, rng, team)
    return completed(follow_in_time(points, guesses, k, n_threads), points, n_threads)
