"""Each point's nearest neighbours among the others: exact for small inputs, NN-descent for large ones."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from measureprop._checks import InputError, check_choice, check_number
from measureprop._rows import Rows
from measureprop._threads import limit_threads, row_blocks
from measureprop.graph.search.exact import (
    TREE_DIMENSIONS,
    Neighbors,
    exact_search,
    merge_into,
    narrowed,
    radius,
)
from measureprop.graph.space import Space

SEARCHES = ("auto", "exact", "approximate")
# Exact search costs queries x points x (dimensions + 30). Up to this much, some seconds, that beats risking the
# minutes that pynndescent compiles for on first use; `python -m benchmarks crossover` times both.
EXACT_BUDGET = 8e11
RECALL_SAMPLE = 256
STREAM_VALUES = 1 << 24
logger = logging.getLogger(__name__)


def exact_is_cheap(n_queries: int, rows: Rows, space: Space) -> bool:
    n_points, n_columns = rows.shape
    return (
        space.sparse
        or n_columns <= TREE_DIMENSIONS
        or n_queries * n_points * (n_columns + 30) <= EXACT_BUDGET
    )


def searches_exactly(rows: Rows, space: Space, k: int, search: str) -> bool:
    n = rows.shape[0]
    return (
        search == "exact"
        or space.sparse
        or n < 10 * k + 20
        or (search == "auto" and exact_is_cheap(n, rows, space))
    )


def _descent(points: np.ndarray, k: int, n_threads: int, random_state: Any) -> Neighbors:
    if "pynndescent" not in sys.modules:
        logger.info(
            "Searching with pynndescent; its first use on a machine compiles for a minute or two."
        )
    from pynndescent import NNDescent

    unit = radius(points)
    before = numba.get_num_threads()
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Failed to correctly find"
        )  # such rows are searched exactly below
        # Descent finds its nearest few far more reliably when it is asked for more.
        index = NNDescent(
            narrowed(points, unit, np.float32),
            n_neighbors=min(k + 6, len(points) - 1),
            n_jobs=min(n_threads, numba.config.NUMBA_NUM_THREADS),
            random_state=random_state,
        )
    numba.set_num_threads(before)
    indices, distances = (np.ascontiguousarray(array[:, :k]) for array in index.neighbor_graph)
    found = Neighbors(indices, distances.astype(float) * (1.0 if 1e-6 < unit < 1e6 else unit))
    if (short := (indices < 0).any(axis=1)).any():
        found.indices[short], found.distances[short] = exact_search(
            points[short], points, k, n_threads
        )
    return found


def stream_blocks(rows: Rows, space: Space) -> list[slice]:
    """As many rows as may be embedded at once; sparse ones stay small."""
    return row_blocks(
        rows.shape[0], rows.shape[0] if space.sparse else STREAM_VALUES // rows.shape[1] + 1
    )


def stream_search(queries: Any, rows: Rows, space: Space, k: int, n_threads: int) -> Neighbors:
    """Exact search that holds only a part of `rows` at a time."""
    best = Neighbors.none_yet(queries.shape[0], min(k, rows.shape[0]))
    for block in stream_blocks(rows, space):
        found = exact_search(queries, space.embed(rows[block]), k, n_threads)
        merge_into(
            best,
            np.arange(queries.shape[0]),
            Neighbors(found.indices + block.start, found.distances),
        )
    return best


def recall_sample(n_rows: int) -> np.ndarray:
    return np.sort(
        np.random.default_rng(0).choice(n_rows, min(RECALL_SAMPLE, n_rows), replace=False)
    )


def share_found(distances: np.ndarray, truth: Neighbors) -> float:
    """The share of neighbours that are no farther than the true k-th."""
    return float(np.mean(distances <= truth.distances[:, -1:] * (1 + 1e-4)))


def recall_of(found: Neighbors, truth: Neighbors, sample: np.ndarray) -> float:
    """The recall of the sample's neighbours; `truth` includes self."""
    return share_found(found.distances[sample], truth.without(sample))


def search_rows(
    rows: Rows, space: Space, k: int, search: str, n_threads: int, random_state: Any
) -> tuple[Neighbors, float]:
    """The neighbours of every row, and their recall."""
    n = rows.shape[0]
    k, everyone = min(k, n - 1), np.arange(n)
    if searches_exactly(rows, space, k, search):
        points = space.embed(rows)
        return exact_search(points, points, k + 1, n_threads).without(everyone), 1.0
    points, sample = space.embed(rows, np.float32), recall_sample(n)
    found = _descent(points, k + 1, n_threads, random_state).without(everyone)
    return found, recall_of(found, exact_search(points[sample], points, k + 1, n_threads), sample)


def checked_points(X: Any) -> Any:
    X = check_array(X, accept_sparse="csr", input_name="X")
    if X.shape[0] < 2:
        raise InputError("A neighbour graph needs at least 2 points; got 1 sample.")
    return sp.csr_array(X) if sp.issparse(X) else X


def nearest_neighbors(
    X: Any,
    *,
    n_neighbors: int = 10,
    search: str = "auto",
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest other rows by Euclidean distance.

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
    X = checked_points(X)
    with limit_threads(n_jobs) as n_threads:
        return search_rows(X, Space.fit(X), n_neighbors, search, n_threads, random_state)[0]
