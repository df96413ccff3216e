"""Exact neighbour search, and the checks that approximate searches make against its results."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import sklearn
from numpy.typing import DTypeLike

from measureprop.core.rows import Matrix, Rows
from measureprop.graph.space import Space
from measureprop.runtime.devices import CPU
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team, compiled, limit_threads, row_blocks

MAX_TREE_DIMENSIONS = 8  # In more dimensions, brute force is faster than a k-d tree.
MANY_QUERIES = 2048  # More queries than this justify building a k-d tree, or using larger blocks.
EXTRA_CANDIDATES = 6  # A shortlist has this many entries beyond k, to allow for rounding.
SCAN_WIDTH = 64  # the number of points that one SIMD loop compares with a list's worst entry
MAX_INSERTION_SIZE = 128  # For longer lists, partitioning is faster than insertion.
PIECE_ROWS = 512  # `shortlist_rows` multiplies this many points at a time.
PIECES_PER_TASK = 512  # One thread's task in `shortlist_rows` consists of this many such pieces.
STREAM_VALUES = 1 << 24  # the size of a block of rows that is embedded and searched at once
# Float32 can't rank a point's neighbours if its norm exceeds MAX_FLOAT32_RATIO times their
# distance. If that holds for MIN_FAR_SHARE of the points, the approximate searches use float64.
MAX_FLOAT32_RATIO = 1000
MIN_FAR_SHARE = 0.01


class Neighbors(NamedTuple):
    """Neighbour lists, nearest first. A missing one has the index -1 and an infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, k: int, dtype: DTypeLike = np.float64) -> Neighbors:
        return cls(np.full((n_rows, k), -1, np.int32), np.full((n_rows, k), np.inf, dtype))

    @classmethod
    def from_entry(cls, entry: Entry) -> Neighbors:
        return cls(entry.arrays["indices"], entry.arrays["distances"])

    def rows(self, which: slice) -> Neighbors:
        return Neighbors(self.indices[which], self.distances[which])

    def keep_nearest(self, k: int) -> Neighbors:
        """Sort each list stably by distance, and keep its first `k` entries."""
        kept = np.argsort(self.distances, axis=1, kind="stable")[:, :k]
        return Neighbors(*(np.take_along_axis(array, kept, 1) for array in self))

    def merge(self, other: Neighbors) -> Neighbors:
        """Merge in lists that share no index with these, and keep the length of these."""
        both = Neighbors(*map(np.hstack, zip(self, other, strict=True)))
        return both.keep_nearest(self.indices.shape[1])

    def drop_self(self, own: np.ndarray) -> Neighbors:
        """Remove `own[i]` from list i, or its last entry if duplicates have crowded that out."""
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
    """Insert an entry into a sorted list, pushing out the last. Returns the entry's slot."""
    slot = len(keys) - 1
    while slot > 0 and keys[slot - 1] > key:
        indices[slot] = indices[slot - 1]
        keys[slot] = keys[slot - 1]
        slot -= 1
    indices[slot] = index
    keys[slot] = key
    return slot


@compiled
def _update_lists(
    products: np.ndarray, half_norms: np.ndarray, first: int, best: Neighbors
) -> None:
    """Update `best` with the points from number `first` on, given the queries' dot products."""
    for row in range(len(products)):
        indices, keys = best.indices[row], best.distances[row]
        worst = keys[-1]
        for start in range(0, products.shape[1], SCAN_WIDTH):
            chunk = products[row, start : start + SCAN_WIDTH]
            norms = half_norms[start : start + SCAN_WIDTH]
            hits = 0
            for column in range(len(chunk)):  # branchless, for SIMD; most chunks have no hit
                hits += norms[column] - chunk[column] < worst
            if not hits:
                continue
            for column in range(len(chunk)):
                key = norms[column] - chunk[column]
                if key < worst:
                    insert_sorted(indices, keys, first + start + column, key)
                    worst = keys[-1]


@compiled
def _update_lists_by_column(
    products: np.ndarray, half_norms: np.ndarray, first: int, best: Neighbors
) -> None:
    """Do what `_update_lists` does on the transposed products, without transposing them."""
    worst = best.distances[:, -1].copy()
    for row in range(len(products)):
        norm = half_norms[row]
        for start in range(0, len(worst), SCAN_WIDTH):
            chunk = products[row, start : start + SCAN_WIDTH]
            bounds = worst[start : start + SCAN_WIDTH]
            hits = 0
            for column in range(len(chunk)):
                hits += norm - chunk[column] < bounds[column]
            if not hits:
                continue
            for column in range(len(chunk)):
                key = norm - chunk[column]
                if key < bounds[column]:
                    keys = best.distances[start + column]
                    insert_sorted(best.indices[start + column], keys, first + row, key)
                    bounds[column] = keys[-1]


@compiled
def _compute_squared_distances(
    queries: np.ndarray, points: np.ndarray, candidates: np.ndarray, squares: np.ndarray
) -> None:
    for row in range(len(queries)):
        for slot in range(candidates.shape[1]):
            if candidates[row, slot] >= 0:
                squares[row, slot] = squared_distance(queries[row], points[candidates[row, slot]])


def _rerank(queries: np.ndarray, points: np.ndarray, candidates: np.ndarray, k: int) -> Neighbors:
    distances = np.full(candidates.shape, np.inf)
    _compute_squared_distances(queries, points, candidates, distances)
    np.sqrt(distances, out=distances)
    return Neighbors(candidates, distances).keep_nearest(k)


def _find_shortlist(
    block: np.ndarray, points: np.ndarray, half_norms: np.ndarray, size: int
) -> Neighbors:
    """Find candidates by matrix products. The distances returned are keys, |p|^2 / 2 - q.p."""
    found = Neighbors.empty(len(block), size, block.dtype)
    if size <= MAX_INSERTION_SIZE:
        for columns in row_blocks(len(points), 1024):
            products = block @ points[columns].T
            _update_lists(products, half_norms[columns], columns.start, found)
        return found
    for columns in row_blocks(len(points), max(4 * size, 16384)):
        keys = half_norms[columns] - block @ points[columns].T
        kept = np.argpartition(keys, min(size, keys.shape[1]) - 1, axis=1)[:, :size]
        more = Neighbors((columns.start + kept).astype(np.int32), np.take_along_axis(keys, kept, 1))
        found = found.merge(more)
    return found


def _find_own_shortlists(
    points: np.ndarray, half_norms: np.ndarray, size: int, team: Team
) -> Neighbors:
    """Find the candidates of the points themselves. Each product serves both of its points."""
    found, blocks = Neighbors.empty(len(points), size, points.dtype), row_blocks(len(points), 512)

    def compare(pair: tuple[int, int]) -> None:
        rows, columns = (blocks[number] for number in pair)
        products = points[rows] @ points[columns].T
        _update_lists(products, half_norms[columns], columns.start, found.rows(rows))
        if rows != columns:
            _update_lists_by_column(products, half_norms[rows], rows.start, found.rows(columns))

    for turn in range(len(blocks)):  # The pairs of a turn share no block, so threads need no lock.
        pairs = [(number, (turn - number) % len(blocks)) for number in range(len(blocks))]
        team.map(compare, [pair for pair in pairs if pair[0] <= pair[1]])
    order = np.lexsort(found, axis=1)  # Ties go to the lower index, as in `_find_shortlist`.
    return Neighbors(*(np.take_along_axis(array, order, 1) for array in found))


def _search_by_differences(
    queries: np.ndarray, points: np.ndarray, k: int, team: Team
) -> Neighbors:
    """Compute all distances from differences, which is slow but free of cancellation."""
    best = Neighbors.empty(len(queries), k)

    def search(rows: slice) -> None:
        all_points = np.tile(np.arange(len(points), dtype=np.int32), (rows.stop - rows.start, 1))
        best.indices[rows], best.distances[rows] = _rerank(queries[rows], points, all_points, k)

    team.map(search, row_blocks(len(queries), 8))
    return best


def find_float32_scale(*arrays: np.ndarray) -> float:
    """Return the divisor that keeps the squares of these values within float32's range."""
    radius = max(max(float(array.max()), -float(array.min())) for array in arrays)
    return 1.0 if radius == 0 or 1e-6 < radius < 1e6 else radius


def rescale(points: np.ndarray, unit: float, dtype: DTypeLike) -> np.ndarray:
    return np.ascontiguousarray(points if unit == 1 else points / unit, dtype)


def _search_by_products(
    queries: np.ndarray,
    points: np.ndarray,
    k: int,
    team: Team,
    dtype: type[np.floating],
    device: str = CPU,
) -> Neighbors:
    """Shortlist by matrix products in `dtype`, then rank the shortlist by true distances."""
    unit = find_float32_scale(points) if queries is points else find_float32_scale(points, queries)
    scaled = rescale(points, unit, dtype)
    half_norms = np.einsum("ij,ij->i", scaled, scaled) / 2
    best = Neighbors.empty(len(queries), k)
    is_uncertain = np.zeros(len(queries), bool)
    n_candidates, shortlists = k + EXTRA_CANDIDATES, None

    def narrow_queries(rows: slice) -> np.ndarray:
        return scaled[rows] if queries is points else rescale(queries[rows], unit, dtype)

    if device != CPU:
        from measureprop.graph.search.on_device import find_shortlists  # imports torch

        all_queries = narrow_queries(slice(None))
        shortlists = find_shortlists(device, all_queries, scaled, half_norms, n_candidates)
    elif queries is points and len(points) > MANY_QUERIES and n_candidates <= MAX_INSERTION_SIZE:
        shortlists = _find_own_shortlists(scaled, half_norms, n_candidates, team)

    def search(rows: slice) -> None:
        block = narrow_queries(rows)
        if shortlists is None:
            indices, keys = _find_shortlist(block, scaled, half_norms, n_candidates)
        else:
            indices, keys = (array[rows] for array in shortlists)
        best.indices[rows], best.distances[rows] = _rerank(queries[rows], points, indices, k)
        # The result is certain if the last candidate's key exceeds the k-th by more than rounding.
        size = np.einsum("ij,ij->i", block, block) + half_norms[indices[:, k - 1]]
        error = 16 * np.finfo(dtype).eps * size + np.finfo(dtype).tiny
        is_uncertain[rows] = ~(keys[:, -1] - keys[:, k - 1] > error)
        if dtype == np.float64:  # Exact ties need no second search, if the error is tiny.
            is_uncertain[rows] &= error > 1e-9 * (best.distances[rows, -1] / unit) ** 2

    team.map(search, row_blocks(len(queries), 512 if len(queries) > MANY_QUERIES else 128))
    if is_uncertain.any():  # Rounding may have kept a true neighbour off the shortlist.
        if dtype == np.float32:
            again = _search_by_products(queries[is_uncertain], points, k, team, np.float64)
        else:
            again = _search_by_differences(queries[is_uncertain], points, k, team)
        best.indices[is_uncertain], best.distances[is_uncertain] = again
    return best


def exact_search(
    queries: Matrix, points: Matrix, k: int, n_threads: int, device: str = CPU
) -> Neighbors:
    """Find each query's `k` nearest points. The matrix products run on `device`."""
    k = min(k, points.shape[0])
    use_tree = points.shape[1] <= MAX_TREE_DIMENSIONS and queries.shape[0] > MANY_QUERIES
    if sp.issparse(points) or use_tree:
        algorithm = "brute" if sp.issparse(points) else "kd_tree"
        search = sklearn.neighbors.NearestNeighbors(
            n_neighbors=k, algorithm=algorithm, n_jobs=n_threads
        )
        distances, indices = search.fit(points).kneighbors(queries)
        return Neighbors(indices.astype(np.int32), distances.astype(float))
    with limit_threads(1), Team(n_threads) as team:
        return _search_by_products(queries, points, k, team, np.float32, device)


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


def shortlist_rows(queries: np.ndarray, points: Rows, k: int, team: Team) -> np.ndarray:
    """Return the union of all queries' shortlists, each with its `k` nearest rows and a few more.

    The rows are ranked by float32 inner products, so a neighbour may be missed where those are too
    imprecise. They are read in pieces that stay in the CPU cache, which suits lazily computed rows.
    """

    def search(block: slice) -> Neighbors:
        found = Neighbors.empty(len(queries), k + EXTRA_CANDIDATES, queries.dtype)
        for start in range(block.start, block.stop, PIECE_ROWS):
            piece = points[start : start + PIECE_ROWS]
            _update_lists(queries @ piece.T, np.vecdot(piece, piece) / 2, start, found)
        return found

    with limit_threads(1):
        parts = team.map(search, row_blocks(points.shape[0], PIECES_PER_TASK * PIECE_ROWS))
    rows = np.unique(reduce(Neighbors.merge, parts).indices)
    return rows[rows >= 0]


def compute_recall(distances: np.ndarray, farthest: np.ndarray) -> float:
    """Return the recall: the share of neighbours that are no farther than the true last one."""
    return float(np.mean(distances <= farthest * (1 + 1e-4)))


def needs_float64(points: np.ndarray, radii: np.ndarray) -> bool:
    """Return whether float32 is too coarse for these points, given their k-th neighbour radii."""
    is_far = np.linalg.norm(points, axis=1) > MAX_FLOAT32_RATIO * radii
    # A radius of 0 means exact copies, which tie in any precision.
    return bool(np.mean(is_far & (radii > 0)) >= MIN_FAR_SHARE)
