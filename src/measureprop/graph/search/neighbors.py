"""Each point's nearest neighbours: exact for small inputs, approximate for large ones."""

from collections.abc import Callable

import numpy as np

from measureprop.core.rows import Matrix, MatrixLike, Rows, checked_rows
from measureprop.graph.search.descent import descent_search
from measureprop.graph.search.exact import TREE_DIMENSIONS, Neighbors, exact_search, nearest_of
from measureprop.graph.search.sequence import is_sequence, sequence_search
from measureprop.graph.space import Space
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError, Seed, check_choice, check_number

SEARCHES = ("auto", "exact", "approximate")
# Exact search costs queries x points x (dimensions + PAIR_COST). Up to this much, a few seconds, it
# is about as quick as importing and running pynndescent: see `python -m benchmarks crossover`.
EXACT_BUDGET = 3e11
PAIR_COST = 30
USUAL_NEIGHBORS = 32
RECALL_SAMPLE = 256
PAIR_EVERY = 8  # One sampled row in so many is compared with its successor, to detect time order.
LEAST_SEQUENCE_RECALL = 0.9  # below this, the shortcut for such rows has failed
STREAM_VALUES = 1 << 24


def exact_is_cheap(n_queries: int, rows: Rows, space: Space, budget: float) -> bool:
    n_points, n_columns = rows.shape
    if space.sparse or n_columns <= TREE_DIMENSIONS:
        return True
    return n_queries * n_points * (n_columns + PAIR_COST) <= budget


def searches_exactly(rows: Rows, space: Space, k: int, search: str) -> bool:
    n_rows = rows.shape[0]
    too_few_for_descent = n_rows < 10 * k + 20
    if search == "exact" or space.sparse or too_few_for_descent:
        return True
    descent_cost = max(1, (k // USUAL_NEIGHBORS) ** 2)  # it compares all pairs within a list
    return search == "auto" and exact_is_cheap(n_rows // descent_cost, rows, space, EXACT_BUDGET)


def stream_blocks(rows: Rows, space: Space) -> list[slice]:
    """Divide the rows into blocks that are small enough to embed at once."""
    if space.sparse:
        return [slice(0, rows.shape[0])]
    return row_blocks(rows.shape[0], STREAM_VALUES // rows.shape[1] + 1)


def stream_search(queries: Matrix, rows: Rows, space: Space, k: int, n_threads: int) -> Neighbors:
    """Search exactly, holding only a part of `rows` at a time."""
    best = Neighbors.none_yet(queries.shape[0], min(k, rows.shape[0]))
    for block in stream_blocks(rows, space):
        found = exact_search(queries, space.embed(rows[block]), k, n_threads)
        found = Neighbors(found.indices + block.start, found.distances)
        best = nearest_of(best, found, best.indices.shape[1])
    return best


def recall_sample(n_rows: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_rows, min(RECALL_SAMPLE, n_rows), replace=False))


def share_found(distances: np.ndarray, truth: Neighbors) -> float:
    """Return the share of neighbours that are no farther than the true k-th."""
    return float(np.mean(distances <= truth.distances[:, -1:] * (1 + 1e-4)))


def recall_of(found: Neighbors, truth: Neighbors, sample: np.ndarray) -> float:
    """Return the recall of the sample's neighbours. `truth` includes each row itself."""
    return share_found(found.distances[sample], truth.without(sample))


def _search_approximately(
    points: np.ndarray, k: int, n_threads: int, random_state: Seed
) -> tuple[Neighbors, float]:
    n = len(points)
    sample = recall_sample(n)
    paired = np.arange(0, len(sample) - 1, PAIR_EVERY)
    following = sample[paired] + 1
    truth = exact_search(points[np.append(sample, following)], points, k + 1, n_threads)
    of_sample = truth.rows(slice(len(sample)))
    of_following = truth.rows(slice(len(sample), None)).without(following)

    def tried(search: Callable[..., Neighbors]) -> tuple[Neighbors, float]:
        found = search(points, k + 1, n_threads, random_state).without(np.arange(n))
        return found, recall_of(found, of_sample, sample)

    if is_sequence(of_sample.without(sample).indices[paired], of_following.indices):
        found, recall = tried(sequence_search)
        if recall >= LEAST_SEQUENCE_RECALL:
            return found, recall
    return tried(descent_search)


def search_rows(
    rows: Rows, space: Space, k: int, search: str, n_threads: int, random_state: Seed
) -> tuple[Neighbors, float]:
    """Find the neighbours of every row, and estimate their recall."""
    n = rows.shape[0]
    k = min(k, n - 1)
    if searches_exactly(rows, space, k, search):
        points = space.embed(rows)
        return exact_search(points, points, k + 1, n_threads).without(np.arange(n)), 1.0
    return _search_approximately(space.embed(rows, np.float32), k, n_threads, random_state)


def checked_points(X: MatrixLike) -> Matrix:
    points = checked_rows(X)
    if points.shape[0] < 2:
        raise InputError("A neighbour graph needs at least 2 points; got 1 sample.")
    return points


def nearest_neighbors(
    X: MatrixLike,
    *,
    n_neighbors: int = 10,
    search: str = "auto",
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's nearest other rows by Euclidean distance.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    n_neighbors : int
        Lowered to n_samples - 1 if there are no more.
    search : {"auto", "exact", "approximate"}
        "auto" chooses by size. Sparse and very small inputs are always searched exactly.
    n_jobs : int, default all cores
    random_state : int, RandomState or None
        Seeds the approximate search.

    Returns
    -------
    indices, distances : ndarray of shape (n_samples, n_neighbors), nearest first
    """
    check_number("n_neighbors", n_neighbors, at_least=1, whole=True)
    check_choice("search", search, SEARCHES)
    points = checked_points(X)
    with limit_threads(n_jobs) as n_threads:
        space = Space.fit(points)
        found, _ = search_rows(points, space, n_neighbors, search, n_threads, random_state)
    return found
