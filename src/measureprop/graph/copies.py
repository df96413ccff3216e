"""The first step of a graph: merging identical and nearly identical rows into one point.

Copies, such as repeated measurements, would otherwise fill each other's neighbour lists, and the
graph would fall into many small components. Identical rows are found by hashing. Near copies are
found from the neighbour lists, after which the search is repeated on the merged points.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.rows import (
    Matrix,
    Rows,
    as_context_rows,
    iter_blocks,
    sample_rows,
    select_rows,
    to_dense,
)
from measureprop.graph.csr import Allocate, invert_permutation
from measureprop.graph.search.coordinates import Coordinates, choose_unit
from measureprop.graph.search.exact import Neighbors, stream_search
from measureprop.graph.space import Space, normalise_rows
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, compiled, row_blocks


class Copies(NamedTuple):
    """A grouping of rows into points, each of which stands for its identical rows."""

    first: np.ndarray  # the first row of each point
    of_row: np.ndarray  # each row's point

    @classmethod
    def from_first_rows(cls, first_of_row: np.ndarray) -> Self:
        """Build the grouping, given for each row the first row that is identical to it."""
        is_first = first_of_row == np.arange(len(first_of_row), dtype=np.int32)
        number = np.cumsum(is_first, dtype=np.int32) - 1
        return cls(np.flatnonzero(is_first).astype(np.int32), number[first_of_row])

    @property
    def n_repeated(self) -> int:
        """The number of rows that share their point with another."""
        counts = np.bincount(self.of_row)
        return int(counts[counts > 1].sum())

    def merge(self, values: Matrix) -> Matrix:
        """Combine the rows of each point: masks by OR, and non-zero distributions by their mean."""
        n_rows = len(self.of_row)
        if len(self.first) == n_rows:
            return values[self.first]
        shape = (len(self.first), n_rows)
        summing = sp.csr_array((np.ones(n_rows), (self.of_row, np.arange(n_rows))), shape)
        if values.dtype == bool:
            return summing @ values > 0
        sums = summing @ values
        means = sp.diags_array(1 / np.maximum(sums.sum(axis=1), 1e-300)) @ sums
        return sp.csr_array(means) if sp.issparse(means) else means


HASH_BLOCK_ROWS = 1 << 14  # the number of stacked rows whose frames' hashes are combined at once
N_SAMPLED = 128  # the number of points whose neighbours are examined for near copies
MAX_COPIES = 200  # A larger group is a cluster with a structure of its own, and is not merged.
MIN_GROUPS = 20  # A group of copies holds at most 1 / MIN_GROUPS of all points.
MIN_GAP = 3  # The nearest other point is at least this many times as far as the farthest copy.
MAX_RADIUS = 0.05  # Copies lie within this share of the median distance between two rows.
SPACING_RANK = 10  # Around a point without copies, the spacing is the distance to this neighbour.
MIN_SHARE = 0.02  # Nothing is merged unless this share of the points has three or more copies.
# One or two close neighbours also occur by chance, so they count as copies only if this share of
# the points has some.
MIN_SHARE_IN_PAIRS = 0.7
# Noisier copies are merged too, if MIN_SHARE_IN_PAIRS of the points have at least three of them.
MIN_NOISY_GAP = 1.25  # replaces MIN_GAP for noisy copies
MAX_NOISY_RADIUS = 0.55  # replaces MAX_RADIUS for noisy copies
MAX_NOISY_COPIES = 32  # A larger group may hold classes that its neighbour lists can separate.
MAX_NOISY_SPREAD = 3  # bounds the distance to a point's farthest copy over that to its nearest


@compiled
def _hash_value(bits: np.uint64, column: int) -> np.uint64:
    """Hash a value and its column by MurmurHash3's finaliser."""
    mixed = bits ^ (np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15))
    mixed = (mixed ^ (mixed >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    mixed = (mixed ^ (mixed >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return mixed ^ (mixed >> np.uint64(33))


@compiled
def _hash_dense(bits: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(bits)):
        total = np.uint64(0)
        for column in range(bits.shape[1]):
            total += _hash_value(bits[row, column], column)
        hashes[row] = total


@compiled
def _hash_sparse(
    indptr: np.ndarray, columns: np.ndarray, bits: np.ndarray, hashes: np.ndarray
) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            total += _hash_value(bits[entry], columns[entry])
        hashes[row] = total


def _hash_rows(rows: Rows, by_direction: bool, columns: np.ndarray | None) -> np.ndarray:
    def normalise(block: Matrix) -> Matrix:
        block = (block if columns is None else block[:, columns]).astype(float)
        if by_direction:  # Round to float32, because scaling leaves noise in the last digits.
            block = normalise_rows(block).astype(np.float32).astype(float)
        return block

    hashes = np.empty(rows.shape[0], np.uint64)
    if sp.issparse(rows):
        matrix = sp.csr_array(normalise(rows[:]))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        _hash_sparse(matrix.indptr, matrix.indices, matrix.data.view(np.uint64), hashes)
        return hashes
    if (stacked := as_context_rows(rows)) and not by_direction and columns is None:
        of_frames = _hash_rows(stacked.frames, False, None)  # Each frame is hashed only once.
        for span in row_blocks(len(hashes), HASH_BLOCK_ROWS):
            _hash_dense(of_frames[stacked.find_frames(span)], hashes[span])
        return hashes
    for span, block in iter_blocks(rows):
        values = np.ascontiguousarray(normalise(block))
        values += 0.0  # turns -0.0 into 0.0
        _hash_dense(values.view(np.uint64), hashes[span])
    return hashes


def find_copies(rows: Rows, *, by_direction: bool, columns: np.ndarray | None = None) -> Copies:
    """Group rows that agree in `columns` or, with `by_direction`, are multiples of one another.

    Rows are compared by a 64-bit hash. Among 100 million rows, a collision has probability 3e-4.
    """
    hashes = _hash_rows(rows, by_direction, columns)
    by_hash = np.argsort(hashes, kind="stable").astype(np.int32)
    hashes = hashes[by_hash]
    starts = np.append(True, hashes[1:] != hashes[:-1])
    first_of_row = np.empty(len(hashes), np.int32)
    first_of_row[by_hash] = by_hash[starts][np.cumsum(starts, dtype=np.int32) - 1]
    return Copies.from_first_rows(first_of_row)


def _max_group_size(n_points: int) -> int:
    return min(MAX_COPIES, n_points // MIN_GROUPS)


def _estimate_noisy_radius(inner: np.ndarray, outer: np.ndarray, median_distance: float) -> float:
    """Return a radius that separates most points' noisy copies from all else, or 0 if none does.

    `inner[p, j]` is the distance from sampled point p to its neighbour j, and `outer[p, j]` is the
    distance to its neighbour j + 1.
    """
    inner, outer = inner[:, :MAX_NOISY_COPIES], outer[:, :MAX_NOISY_COPIES]
    is_gap = (outer > MIN_NOISY_GAP * inner) & (inner < MAX_NOISY_RADIUS * median_distance)
    is_gap &= inner < MAX_NOISY_SPREAD * inner[:, :1]
    last_copy = (is_gap * np.arange(inner.shape[1])).max(axis=1)
    sample = np.flatnonzero(last_copy >= 2)
    if len(sample) < MIN_SHARE_IN_PAIRS * len(inner):
        return 0.0
    radius = np.quantile(inner[sample, last_copy[sample]], 0.8)
    spacing = np.quantile(outer[sample, last_copy[sample]], 0.2)
    return float(np.sqrt(radius * spacing)) if radius < spacing else 0.0


def estimate_copy_radius(points: Rows, space: Space, n_threads: int) -> float:
    """Estimate the distance within which points are near copies, or return 0 if none are.

    A point has near copies if the distances to its neighbours start tiny, and then jump.
    If the points are already `Coordinates`, the radius is in their unit.
    """
    n_points = points.shape[0]
    max_size = _max_group_size(n_points)
    if max_size < 2:
        return 0.0
    sample = sample_rows(n_points, N_SAMPLED)
    k = max(max_size, SPACING_RANK) + 1
    if isinstance(points, Coordinates):
        with Team(n_threads) as team:
            found = points.search_exactly(queries := points[sample], k, team)
    else:
        found = stream_search(queries := space.embed(points[sample]), points, space, k, n_threads)
    distances = found.distances[:, 1:]
    squares = (queries[1:] - queries[:-1]) ** 2  # between random pairs of points
    median_distance = np.sqrt(np.median(to_dense(squares.sum(axis=1))))

    inner, outer = distances[:, : max_size - 1], distances[:, 1:max_size]
    is_gap = (outer > MIN_GAP * inner) & (inner < MAX_RADIUS * median_distance)
    n_copies = (is_gap * np.arange(1, max_size)).max(axis=1)
    has_copies = n_copies >= (1 if np.mean(n_copies > 0) >= MIN_SHARE_IN_PAIRS else 3)
    if has_copies.mean() < MIN_SHARE_IN_PAIRS and (
        noisy_radius := _estimate_noisy_radius(inner, outer, median_distance)
    ):
        return noisy_radius
    if has_copies.mean() < MIN_SHARE:
        return 0.0
    rows = np.arange(len(sample))
    radius = np.median(distances[rows, n_copies - 1][has_copies])
    spacing = np.median(distances[rows, np.where(has_copies, n_copies, SPACING_RANK - 1)])
    # A distant cluster has a gap too, but is no denser than the rest.
    return float(np.sqrt(radius * spacing)) if MIN_GAP * radius < spacing else 0.0


def link_within(neighbors: Neighbors, radius: float) -> np.ndarray:
    """Cluster points by single linkage over their neighbour lists. Returns each one's cluster."""
    n_points = len(neighbors.indices)
    is_close = (neighbors.distances <= radius) & (neighbors.indices >= 0)
    offsets = np.append(0, np.cumsum(is_close.sum(axis=1)))
    links = (np.ones(offsets[-1], bool), neighbors.indices[is_close], offsets)
    return connected_components(sp.csr_array(links, (n_points, n_points)), directed=False)[1]


def write_points(
    rows: Rows,
    metric: str,
    covariance: str,
    column_scales: np.ndarray | None,
    learnt: Space | None,
    allocate_frames: Allocate | None,
    n_threads: int,
    writer: Writer,
) -> None:
    """Find the distinct points, and write the entry that `Points.from_entry` reads.

    A space that was `learnt` from labels replaces the one that the settings would give.
    `allocate_frames` is given if the rows are stacks of frames that the search reads unstacked. All
    frames of a row then get the same scaling, and this function allocates the array of them.
    """
    copies = find_copies(
        rows,
        by_direction=metric == "cosine" and covariance == "none" and learnt is None,
        columns=None if column_scales is None else np.flatnonzero(column_scales),
    )
    distinct = select_rows(rows, copies.first)
    if allocate_frames and (stacked := as_context_rows(distinct)):
        space = Space.fit_by_frames(stacked, metric, covariance)
    else:
        space = learnt or Space.fit(distinct, metric, covariance, column_scales)
    has_direction = space.has_direction(distinct)
    searched = select_rows(rows, copies.first[has_direction])
    if allocate_frames and searched.shape[0]:
        unit = choose_unit(searched, space)
        with Team(n_threads) as team:
            points = Coordinates.write(searched, space, unit, np.float32, allocate_frames, team)
        copy_radius = unit * estimate_copy_radius(points, space, n_threads)
    else:
        copy_radius = estimate_copy_radius(searched, space, n_threads)
    order = np.argsort(~has_direction, kind="stable")
    arrays = {"origin": space.origin, "transform": space.transform}
    writer.save(**{name: array for name, array in arrays.items() if array is not None})
    writer.save(first=copies.first[order], of_row=invert_permutation(order)[copies.of_row])
    writer.info.update(
        unit_length=space.unit_length,
        sparse=space.sparse,
        n_searched=max(int(has_direction.sum()), 1),
        duplicates=copies.n_repeated,
        zero_rows=int(np.sum(~has_direction[copies.of_row])),
        copy_radius=copy_radius,
    )


@dataclass(frozen=True, kw_only=True)
class Points:
    """The distinct points. Zero rows under the cosine metric come last, and aren't searched."""

    space: Space
    copies: Copies
    searched: np.ndarray  # the first row of each point that is searched
    notes: dict[str, float]  # counts for `Graph.health`
    copy_radius: float  # Points within this distance remain to be merged. 0 if there are none.

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        arrays, info = entry.arrays, entry.info
        origin, transform = arrays.get("origin"), arrays.get("transform")
        space = Space(origin, transform, info["unit_length"], info["sparse"])
        return cls(
            space=space,
            copies=Copies(arrays["first"], arrays["of_row"]),
            searched=arrays["first"][: info["n_searched"]],
            notes={"duplicates": info["duplicates"], "zero_rows": info["zero_rows"]},
            copy_radius=info["copy_radius"],
        )

    def merge_near_copies(self, neighbors: Neighbors) -> Points:
        """Merge each group of near copies, given the `neighbors` of the searched points."""
        n_searched = len(self.searched)
        group = link_within(neighbors, np.nextafter(self.copy_radius, 0))
        _, first_in_group, sizes = np.unique(group, return_index=True, return_counts=True)
        is_small = sizes <= 2 * _max_group_size(n_searched)  # allows for two groups that touch
        first = np.arange(len(self.copies.first))
        np.copyto(first[:n_searched], first_in_group[group], where=is_small[group])
        groups = Copies.from_first_rows(first)
        copies = Copies(self.copies.first[groups.first], groups.of_row[self.copies.of_row])
        return Points(
            space=self.space,
            copies=copies,
            searched=copies.first[groups.first < n_searched],
            notes=self.notes | {"duplicates": copies.n_repeated},
            copy_radius=0.0,
        )
