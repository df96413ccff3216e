"""Each point's nearest neighbours: exact for small inputs, approximate for large ones."""

import numpy as np
from sklearn.utils import check_random_state

from measureprop.core.rows import Matrix, MatrixLike, Rows, check_rows
from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.exact import MAX_TREE_DIMENSIONS, Neighbors, exact_search
from measureprop.graph.space import Space
from measureprop.runtime.devices import CPU
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, Seed, check_choice, check_number

SEARCHES = ("auto", "exact", "approximate")
# An exact search costs queries x points x (dimensions + PAIR_COST). Up to EXACT_BUDGET it takes a
# few seconds, and is preferred. `python -m benchmarks crossover` measures this.
EXACT_BUDGET = 3e11
PAIR_COST = 30
# A large k slows the approximate search more than the exact one, so the budget is multiplied by
# k / NEIGHBORS_PER_BUDGET if that exceeds 1.
NEIGHBORS_PER_BUDGET = 32


def is_exact_search_cheap(n_queries: int, rows: Rows, is_sparse: bool, budget: float) -> bool:
    n_points, n_columns = rows.shape
    if is_sparse or n_columns <= MAX_TREE_DIMENSIONS:
        return True
    return n_queries * n_points * (n_columns + PAIR_COST) <= budget


def should_search_exactly(
    rows: Rows, is_sparse: bool, k: int, search: str, in_memory: bool = True
) -> bool:
    """Resolve the setting `search`. Sparse and tiny inputs have no approximate search."""
    n_rows = rows.shape[0]
    if search == "exact" or is_sparse or n_rows < 10 * k + 20:
        return True
    n_budgets = max(1, k // NEIGHBORS_PER_BUDGET)
    is_cheap = is_exact_search_cheap(n_rows // n_budgets, rows, is_sparse, EXACT_BUDGET)
    return search == "auto" and in_memory and is_cheap


def draw_seed(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31))


def search_rows(
    rows: Rows,
    space: Space,
    k: int,
    search: str,
    n_threads: int,
    random_state: Seed,
    device: str = CPU,
) -> tuple[Neighbors, Entry]:
    """Find the neighbours of every row in memory. Also returns an approximate search's summary."""
    n = rows.shape[0]
    k = min(k, n - 1)
    if should_search_exactly(rows, space.sparse, k, search):
        points = space.embed(rows)
        found = exact_search(points, points, k + 1, n_threads, device)
        return found.drop_self(np.arange(n)), Entry()
    approximate = ApproximateSearch(
        rows=rows, space=space, k=k, window=n, n_threads=n_threads, seed=draw_seed(random_state)
    )
    prepared, summary = Entry(), Entry()
    approximate.prepare(prepared)
    found = approximate.find_neighbors(prepared, slice(0, n))
    approximate.save_summary(prepared, found, summary)
    return found, summary


def check_points(X: MatrixLike) -> Matrix:
    points = check_rows(X)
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
        At most n_samples - 1 neighbours are returned.
    search : {"auto", "exact", "approximate"}
        "auto" chooses by size. Sparse and very small inputs are always searched exactly.
    n_jobs : int, default all cores
    random_state : int, RandomState or None
        Seeds the approximate search.

    Returns
    -------
    indices, distances : ndarray of shape (n_samples, n_neighbors), nearest first

    Examples
    --------
    >>> indices, distances = nearest_neighbors([[0.0], [1.0], [3.0]], n_neighbors=1)
    >>> indices.tolist(), distances.tolist()
    ([[1], [0], [1]], [[1.0], [1.0], [2.0]])
    """
    check_number("n_neighbors", n_neighbors, at_least=1, whole=True)
    check_choice("search", search, SEARCHES)
    points = check_points(X)
    with limit_threads(n_jobs) as n_threads:
        space = Space.fit(points)
        found, _ = search_rows(points, space, n_neighbors, search, n_threads, random_state)
    return found
