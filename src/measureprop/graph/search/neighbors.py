"""Each point's nearest neighbours: exact for small inputs, approximate for large ones."""

import numpy as np
from sklearn.utils import check_random_state

from measureprop.core.rows import Matrix, MatrixLike, Rows, checked_rows
from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.exact import TREE_DIMENSIONS, Neighbors, exact_search
from measureprop.graph.space import Space
from measureprop.runtime.devices import CPU
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, Seed, check_choice, check_number

SEARCHES = ("auto", "exact", "approximate")
# Exact search costs queries x points x (dimensions + PAIR_COST). Up to this much it takes a few
# seconds, which its certainty is worth: see `python -m benchmarks crossover`.
EXACT_BUDGET = 3e11
PAIR_COST = 30
USUAL_NEIGHBORS = 32


def exact_is_cheap(n_queries: int, rows: Rows, space: Space, budget: float) -> bool:
    n_points, n_columns = rows.shape
    if space.sparse or n_columns <= TREE_DIMENSIONS:
        return True
    return n_queries * n_points * (n_columns + PAIR_COST) <= budget


def searches_exactly(rows: Rows, space: Space, k: int, search: str, in_memory: bool = True) -> bool:
    n_rows = rows.shape[0]
    if search == "exact" or space.sparse or n_rows < 10 * k + 20:
        return True
    list_cost = max(1, k // USUAL_NEIGHBORS)  # Long lists slow the approximate search more.
    is_cheap = exact_is_cheap(n_rows // list_cost, rows, space, EXACT_BUDGET)
    return search == "auto" and in_memory and is_cheap


def seed_of(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31))


def search_rows(
    rows: Rows,
    space: Space,
    k: int,
    search: str,
    n_threads: int,
    random_state: Seed,
    device: str = CPU,
) -> tuple[Neighbors, float]:
    """Find the neighbours of every row in memory, and estimate their recall."""
    n = rows.shape[0]
    k = min(k, n - 1)
    if searches_exactly(rows, space, k, search):
        points = space.embed(rows)
        return exact_search(points, points, k + 1, n_threads, device).without(np.arange(n)), 1.0
    approximate = ApproximateSearch(
        rows=rows, space=space, k=k, window=n, n_threads=n_threads, seed=seed_of(random_state)
    )
    prepared = Entry()
    approximate.prepare(prepared)
    found = approximate.lists(prepared, slice(0, n))
    return found, approximate.recall(prepared, found)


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
