"""Exact neighbour search."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors

from measureprop._threads import Team, compiled, limit_threads, row_blocks

TREE_DIMENSIONS = 8
SPARE_CANDIDATES = 6


class Neighbors(NamedTuple):
    """Nearest first. A missing neighbour has the index -1 and an infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def none_yet(cls, n_rows: int, k: int, dtype: Any = np.float64) -> Neighbors:
        return cls(np.full((n_rows, k), -1, np.int32), np.full((n_rows, k), np.inf, dtype))

    def without(self, own: np.ndarray) -> Neighbors:
        """Drop each row's own index, which among duplicates need not come first; else drop its farthest."""
        dropped = self.indices == own[:, None]
        dropped[~dropped.any(axis=1), -1] = True
        return Neighbors(*(array[~dropped].reshape(len(own), -1) for array in self))


def _squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for column in range(len(a)):
        total += (np.float64(a[column]) - b[column]) ** 2
    return total


squared_distance = compiled(_squared_distance, fastmath={"reassoc", "contract"})


@compiled
def insert_sorted(indices: np.ndarray, keys: np.ndarray, index: int, key: float) -> int:
    """Put an entry into a sorted list, pushing out the last. Returns its place."""
    place = len(keys) - 1
    while place > 0 and keys[place - 1] > key:
        indices[place], keys[place] = indices[place - 1], keys[place - 1]
        place -= 1
    indices[place], keys[place] = index, key
    return place


@compiled
def merge_into(best: Neighbors, rows: np.ndarray, found: Neighbors) -> None:
    """Keep the nearest of what `best[rows]` holds and what was `found` for those rows."""
    for source, row in enumerate(rows):
        indices, distances = best.indices[row], best.distances[row]
        for place in range(found.indices.shape[1]):
            index, distance = found.indices[source, place], found.distances[source, place]
            if distance < distances[-1] and index not in indices:
                insert_sorted(indices, distances, index, distance)


@compiled
def _keep_nearest(
    products: np.ndarray, half_norms: np.ndarray, first: int, indices: Any, keys: Any
) -> None:
    for row in range(len(products)):
        line, worst = products[row], keys[row, -1]
        for start in range(0, len(line), 64):
            stretch, norms = line[start : start + 64], half_norms[start : start + 64]
            hits = 0
            for column in range(
                len(stretch)
            ):  # no branch, so it vectorises; most stretches have no hit
                hits += norms[column] - stretch[column] < worst
            for column in range(len(stretch) if hits else 0):
                if norms[column] - stretch[column] < worst:
                    insert_sorted(
                        indices[row],
                        keys[row],
                        first + start + column,
                        norms[column] - stretch[column],
                    )
                    worst = keys[row, -1]


@compiled
def _rank(queries: np.ndarray, points: np.ndarray, candidates: np.ndarray, best: Neighbors) -> None:
    for row in range(len(queries)):
        for index in candidates[row]:
            distance = (
                np.sqrt(squared_distance(queries[row], points[index])) if index >= 0 else np.inf
            )
            if distance < best.distances[row, -1]:
                insert_sorted(best.indices[row], best.distances[row], index, distance)


def radius(points: np.ndarray) -> float:
    return max(float(points.max()), -float(points.min())) or 1.0


def narrowed(points: np.ndarray, unit: float, dtype: Any) -> np.ndarray:
    if 1e-6 < unit < 1e6:
        return np.ascontiguousarray(points, dtype)
    return np.ascontiguousarray(points / unit, dtype)  # squares would leave float32's range


def _by_products(
    queries: np.ndarray, points: np.ndarray, k: int, team: Team, dtype: Any
) -> Neighbors:
    """Shortlist by matrix products in `dtype`, then rank the shortlist by true distances."""
    unit = radius(points) if queries is points else max(radius(points), radius(queries))
    narrow = narrowed(points, unit, dtype)
    half_norms = np.einsum("ij,ij->i", narrow, narrow) / 2
    best = Neighbors.none_yet(len(queries), k)
    doubtful = np.zeros(len(queries), bool)

    def search(rows: slice) -> None:
        block = narrow[rows] if queries is points else narrowed(queries[rows], unit, dtype)
        indices, keys = Neighbors.none_yet(len(block), k + SPARE_CANDIDATES, dtype)
        for columns in row_blocks(len(points), 1024):
            _keep_nearest(
                block @ narrow[columns].T, half_norms[columns], columns.start, indices, keys
            )
        _rank(queries[rows], points, indices, Neighbors(best.indices[rows], best.distances[rows]))
        size = np.einsum("ij,ij->i", block, block) + half_norms[indices[:, k - 1]]
        doubtful[rows] = ~(keys[:, -1] - keys[:, k - 1] > 16 * np.finfo(dtype).eps * size)

    team.map(search, row_blocks(len(queries), 512 if len(queries) > 2048 else 128))
    if (
        dtype == np.float32 and doubtful.any()
    ):  # rounding may have kept a true neighbour off the shortlist
        best.indices[doubtful], best.distances[doubtful] = _by_products(
            queries[doubtful], points, k, team, np.float64
        )
    return best


def exact_search(queries: Any, points: Any, k: int, n_threads: int) -> Neighbors:
    k = min(k, points.shape[0])
    if sp.issparse(points) or (points.shape[1] <= TREE_DIMENSIONS and queries.shape[0] > 2048):
        search = NearestNeighbors(
            n_neighbors=k, algorithm="brute" if sp.issparse(points) else "kd_tree"
        )
        distances, indices = search.set_params(n_jobs=n_threads).fit(points).kneighbors(queries)
        return Neighbors(indices.astype(np.int32), distances.astype(float))
    with limit_threads(1), Team(n_threads) as team:
        return _by_products(queries, points, k, team, np.float32)
