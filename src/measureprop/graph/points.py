"""The first step of a graph: finding the distinct points among the rows, and their coordinates.

Near copies, such as repeated measurements, are merged too. Otherwise they would fill each other's
neighbour lists, and the graph would fall into many small components.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.rows import Rows, dense, sample_rows, some_rows
from measureprop.graph.copies import Copies, find_copies
from measureprop.graph.csr import invert_permutation
from measureprop.graph.search.exact import Neighbors, stream_search
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.runtime.storage import Entry, Writer

N_SAMPLED = 128  # the number of points whose neighbours are examined for near copies
MAX_COPIES = 200  # A larger group is a cluster with a structure of its own, and is not merged.
MIN_GROUPS = 20  # A group of copies holds at most 1 / MIN_GROUPS of all points.
MIN_GAP = 3  # The nearest other point is at least this many times as far as the farthest copy.
MAX_RADIUS = 0.05  # Copies lie within this share of the median distance between two rows.
SPACING_RANK = 10  # Around a point without copies, the spacing is the distance to this neighbour.
# At least this share of the rows must have several copies, for any to be merged.
MIN_SHARE = 0.02
MIN_SHARE_IN_PAIRS = 0.7  # Pairs need this share, as one or two close neighbours occur by chance.
# Noisier copies are merged too, if MIN_SHARE_IN_PAIRS of the rows have at least three copies.
MIN_NOISY_GAP = 1.25  # replaces MIN_GAP for noisy copies
MAX_NOISY_RADIUS = 0.55  # replaces MAX_RADIUS for noisy copies
MAX_NOISY_COPIES = 32  # A larger group may hold classes that its neighbour lists can separate.
MAX_NOISY_SPREAD = 3  # bounds the distance to a point's farthest copy over that to its nearest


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


def copy_radius(points: Rows, space: Space, n_threads: int) -> float:
    """Estimate the distance within which points are near copies, or return 0 if none are.

    A point has near copies if the distances to its neighbours start tiny, and then jump.
    """
    n_points = points.shape[0]
    max_size = _max_group_size(n_points)
    if max_size < 2:
        return 0.0
    sample = sample_rows(n_points, N_SAMPLED)
    queries = space.embed(points[sample])
    found = stream_search(queries, points, space, max(max_size, SPACING_RANK) + 1, n_threads)
    distances = found.distances[:, 1:]
    squares = (queries[1:] - queries[:-1]) ** 2
    median_distance = np.sqrt(np.median(dense(squares.sum(axis=1))))

    inner, outer = distances[:, : max_size - 1], distances[:, 1:max_size]
    is_gap = (outer > MIN_GAP * inner) & (inner < MAX_RADIUS * median_distance)
    n_copies = (is_gap * np.arange(1, max_size)).max(axis=1)
    has_copies = n_copies > (0 if np.mean(n_copies > 0) >= MIN_SHARE_IN_PAIRS else 2)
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


def _find_first_near_copy(neighbors: Neighbors, radius: float) -> np.ndarray:
    """Return the first point of each point's group. Steps shorter than `radius` join a group."""
    n_points = len(neighbors.indices)
    group = link_within(neighbors, np.nextafter(radius, 0))
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    is_cluster = sizes > 2 * _max_group_size(n_points)  # allows for two groups that touch
    return np.where(is_cluster[group], np.arange(n_points), first[group])


def write_points(
    rows: Rows,
    settings: GraphSettings,
    column_scales: np.ndarray | None,
    n_threads: int,
    writer: Writer,
) -> None:
    """Find the distinct points, and write the entry that `Points.from_entry` reads."""
    copies = find_copies(
        rows,
        by_direction=settings.metric == "cosine" and settings.covariance == "none",
        columns=None if column_scales is None else np.flatnonzero(column_scales),
    )
    distinct = some_rows(rows, copies.first)
    space = Space.fit(distinct, settings.metric, settings.covariance, column_scales)
    has_direction = space.has_direction(distinct)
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
        copy_radius=copy_radius(some_rows(rows, copies.first[has_direction]), space, n_threads),
    )


@dataclass(frozen=True, kw_only=True)
class Points:
    """The distinct points. Zero rows under the cosine metric come last, and aren't searched."""

    space: Space
    copies: Copies
    searched: np.ndarray  # the first row of each point that is searched
    notes: dict[str, float]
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
        first = np.arange(len(self.copies.first))
        first[: len(self.searched)] = _find_first_near_copy(neighbors, self.copy_radius)
        groups = Copies.from_first_rows(first)
        copies = Copies(self.copies.first[groups.first], groups.of_row[self.copies.of_row])
        return Points(
            space=self.space,
            copies=copies,
            searched=copies.first[groups.first < len(self.searched)],
            notes=self.notes | {"duplicates": copies.n_repeated},
            copy_radius=0.0,
        )
