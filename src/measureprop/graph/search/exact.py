"""Exact neighbour search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.neighbors import NearestNeighbors

from measureprop.core.rows import Matrix
from measureprop.runtime.devices import CPU
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks

TREE_DIMENSIONS = 8
SPARE_CANDIDATES = 6
MANY_QUERIES = 2048
SCAN_WIDTH = 64
LONG_LIST = 128  # beyond this, sorting beats inserting


class Neighbors(NamedTuple):
    """Neighbour lists, nearest first. A missing one has the index -1 and an infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def none_yet(cls, n_rows: int, k: int, dtype: DTypeLike = np.float64) -> Neighbors:
        return cls(np.full((n_rows, k), -1, np.int32), np.full((n_rows, k), np.inf, dtype))

    @classmethod
    def from_entry(cls, entry: Entry) -> Neighbors:
        return cls(entry.arrays["indices"], entry.arrays["distances"])

    def rows(self, which: slice) -> Neighbors:
        return Neighbors(self.indices[which], self.distances[which])

    def without(self, own: np.ndarray) -> Neighbors:
        """Drop each row's own index, which among duplicates needn't be first, or its farthest."""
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
    """Insert an entry into a sorted list, pushing out the last. Returns its index."""
    slot = len(keys) - 1
    while slot > 0 and keys[slot - 1] > key:
        indices[slot] = indices[slot - 1]
        keys[slot] = keys[slot - 1]
        slot -= 1
    indices[slot] = index
    keys[slot] = key
    return slot


@compiled
def keep_nearest(
    products: np.ndarray, half_norms: np.ndarray, first: int, rows: np.ndarray, best: Neighbors
) -> None:
    """Offer the points from `first` on to `best[rows]`, given their products with those rows."""
    for source, row in enumerate(rows):
        indices, keys = best.indices[row], best.distances[row]
        worst = keys[-1]
        for start in range(0, products.shape[1], SCAN_WIDTH):
            line = products[source, start : start + SCAN_WIDTH]
            norms = half_norms[start : start + SCAN_WIDTH]
            hits = 0
            for column in range(len(line)):  # no branch, so it vectorises; most lines have no hit
                hits += norms[column] - line[column] < worst
            if not hits:
                continue
            for column in range(len(line)):
                key = norms[column] - line[column]
                if key < worst:
                    insert_sorted(indices, keys, first + start + column, key)
                    worst = keys[-1]


@compiled
def _measure(
    queries: np.ndarray, points: np.ndarray, candidates: np.ndarray, squares: np.ndarray
) -> None:
    for row in range(len(queries)):
        for slot in range(candidates.shape[1]):
            if candidates[row, slot] >= 0:
                squares[row, slot] = squared_distance(queries[row], points[candidates[row, slot]])


def _rank(queries: np.ndarray, points: np.ndarray, candidates: np.ndarray, best: Neighbors) -> None:
    distances = np.full(candidates.shape, np.inf)
    _measure(queries, points, candidates, distances)
    np.sqrt(distances, out=distances)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : best.indices.shape[1]]
    best.indices[:] = np.take_along_axis(candidates, nearest, 1)
    best.distances[:] = np.take_along_axis(distances, nearest, 1)


def nearest_of(first: Neighbors, second: Neighbors, k: int) -> Neighbors:
    """Merge two lists that share no index."""
    indices = np.hstack([first.indices, second.indices])
    distances = np.hstack([first.distances, second.distances])
    kept = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbors(np.take_along_axis(indices, kept, 1), np.take_along_axis(distances, kept, 1))


def shortlist(
    block: np.ndarray, points: np.ndarray, half_norms: np.ndarray, size: int
) -> Neighbors:
    """Find candidates by matrix products. Their "distances" are only good for ranking."""
    found = Neighbors.none_yet(len(block), size, block.dtype)
    if size <= LONG_LIST:
        rows = np.arange(len(block))
        for columns in row_blocks(len(points), 1024):
            products = block @ points[columns].T
            keep_nearest(products, half_norms[columns], columns.start, rows, found)
        return found
    for columns in row_blocks(len(points), max(4 * size, 16384)):
        keys = half_norms[columns] - block @ points[columns].T
        kept = np.argpartition(keys, min(size, keys.shape[1]) - 1, axis=1)[:, :size]
        more = Neighbors((columns.start + kept).astype(np.int32), np.take_along_axis(keys, kept, 1))
        found = nearest_of(found, more, size)
    return found


def _by_differences(queries: np.ndarray, points: np.ndarray, k: int, team: Team) -> Neighbors:
    """Compute all distances directly, which is slow but exact wherever the points lie."""
    best = Neighbors.none_yet(len(queries), k)

    def search(rows: slice) -> None:
        everyone = np.tile(np.arange(len(points), dtype=np.int32), (rows.stop - rows.start, 1))
        _rank(queries[rows], points, everyone, best.rows(rows))

    team.map(search, row_blocks(len(queries), 8))
    return best


def narrowing_unit(*arrays: np.ndarray) -> float:
    """Return the divisor that keeps the squares of these values within float32's range."""
    radius = max(max(float(array.max()), -float(array.min())) for array in arrays)
    return 1.0 if radius == 0 or 1e-6 < radius < 1e6 else radius


def narrowed(points: np.ndarray, unit: float, dtype: DTypeLike) -> np.ndarray:
    return np.ascontiguousarray(points if unit == 1 else points / unit, dtype)


def _by_products(
    queries: np.ndarray,
    points: np.ndarray,
    k: int,
    team: Team,
    dtype: type[np.floating],
    device: str = CPU,
) -> Neighbors:
    """Shortlist by matrix products in `dtype`, then rank the shortlist by true distances."""
    unit = narrowing_unit(points) if queries is points else narrowing_unit(points, queries)
    narrow = narrowed(points, unit, dtype)
    half_norms = np.einsum("ij,ij->i", narrow, narrow) / 2
    best = Neighbors.none_yet(len(queries), k)
    doubtful = np.zeros(len(queries), bool)
    n_listed, listed = k + SPARE_CANDIDATES, None
    if device != CPU:
        from measureprop.graph.search.on_device import shortlists  # imports torch

        asked = narrow if queries is points else narrowed(queries, unit, dtype)
        listed = Neighbors(*shortlists(device, asked, narrow, half_norms, n_listed))

    def search(rows: slice) -> None:
        block = narrow[rows] if queries is points else narrowed(queries[rows], unit, dtype)
        indices, keys = (
            listed.rows(rows) if listed else shortlist(block, narrow, half_norms, n_listed)
        )
        _rank(queries[rows], points, indices, best.rows(rows))
        size = np.einsum("ij,ij->i", block, block) + half_norms[indices[:, k - 1]]
        error = 16 * np.finfo(dtype).eps * size + np.finfo(dtype).tiny
        doubtful[rows] = ~(keys[:, -1] - keys[:, k - 1] > error)
        if dtype == np.float64:  # Exact ties need no second search, if the error is tiny.
            doubtful[rows] &= error > 1e-9 * (best.distances[rows, -1] / unit) ** 2

    team.map(search, row_blocks(len(queries), 512 if len(queries) > MANY_QUERIES else 128))
    if doubtful.any():  # rounding may have kept a true neighbour off the shortlist
        if dtype == np.float32:
            again = _by_products(queries[doubtful], points, k, team, np.float64)
        else:
            again = _by_differences(queries[doubtful], points, k, team)
        best.indices[doubtful], best.distances[doubtful] = again
    return best


def exact_search(
    queries: Matrix, points: Matrix, k: int, n_threads: int, device: str = CPU
) -> Neighbors:
    """Find each query's `k` nearest points. A `device` takes over the matrix products."""
    k = min(k, points.shape[0])
    suits_a_tree = points.shape[1] <= TREE_DIMENSIONS and queries.shape[0] > MANY_QUERIES
    if sp.issparse(points) or suits_a_tree:
        algorithm = "brute" if sp.issparse(points) else "kd_tree"
        search = NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=n_threads)
        distances, indices = search.fit(points).kneighbors(queries)
        return Neighbors(indices.astype(np.int32), distances.astype(float))
    with limit_threads(1), Team(n_threads) as team:
        return _by_products(queries, points, k, team, np.float32, device)
