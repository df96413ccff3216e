"""The first step of a graph: finding the distinct points among the rows, and their coordinates.

Near copies, such as repeated measurements, are merged too. Left apart, they fill one another's
neighbour lists, and the graph falls into islands.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.rows import Rows, dense, sample_rows, some_rows
from measureprop.graph.copies import Copies, find_copies
from measureprop.graph.csr import inverse
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.streaming import stream_search
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.runtime.storage import Entry, Writer

N_PROBES = 128
MAX_COPIES = 200  # A larger group is a cluster with a structure of its own, and is not merged.
MIN_GROUPS = 20  # No group of copies may hold more than one in so many of the points.
GAP = 3  # the next point is at least this many times as far as the farthest copy
LARGEST_RADIUS = 0.05  # Copies lie within this share of the usual distance between two rows.
USUAL_NEIGHBORS = 10
# At least this share of the rows must have several copies, for any to be merged.
MIN_SHARE = 0.02
MIN_SHARE_IN_PAIRS = 0.7  # Pairs need this share, as one or two close neighbours occur by chance.
# Noisier copies are merged too, if MIN_SHARE_IN_PAIRS of the rows have at least three copies.
NOISY_GAP = 1.25  # replaces GAP for noisy copies
MAX_NOISY_RADIUS = 0.55  # replaces LARGEST_RADIUS for noisy copies
MAX_NOISY_COPIES = 32  # A larger group may hold classes that its neighbour lists can separate.
MAX_NOISY_SPREAD = 3  # the ratio of the distances to a point's farthest and nearest copy


def _largest_group(n_points: int) -> int:
    return min(MAX_COPIES, n_points // MIN_GROUPS)


def _noisy_copy_radius(inner: np.ndarray, outer: np.ndarray, usual_distance: float) -> float:
    """Return a radius that separates most points' noisy copies from all else, or 0 if none does.

    `inner[p, j]` is the distance from sampled point p to its neighbour j, and `outer[p, j]` is the
    distance to its neighbour j + 1.
    """
    inner, outer = inner[:, :MAX_NOISY_COPIES], outer[:, :MAX_NOISY_COPIES]
    is_gap = (outer > NOISY_GAP * inner) & (inner < MAX_NOISY_RADIUS * usual_distance)
    is_gap &= inner < MAX_NOISY_SPREAD * inner[:, :1]
    last_copy = (is_gap * np.arange(inner.shape[1])).max(axis=1)
    probes = np.flatnonzero(last_copy >= 2)
    if len(probes) < MIN_SHARE_IN_PAIRS * len(inner):
        return 0.0
    radius = np.quantile(inner[probes, last_copy[probes]], 0.8)
    spacing = np.quantile(outer[probes, last_copy[probes]], 0.2)
    return float(np.sqrt(radius * spacing)) if radius < spacing else 0.0


def copy_radius(points: Rows, space: Space, n_threads: int) -> float:
    """Estimate the distance within which points are near copies, or return 0 if none are.

    A point has near copies if the distances to its neighbours start tiny, and then jump.
    """
    n_points = points.shape[0]
    most = _largest_group(n_points)
    if most < 2:
        return 0.0
    probes = sample_rows(n_points, N_PROBES)
    queries = space.embed(points[probes])
    found = stream_search(queries, points, space, max(most, USUAL_NEIGHBORS) + 1, n_threads)
    distances = found.distances[:, 1:]
    squares = (queries[1:] - queries[:-1]) ** 2
    usual_distance = np.sqrt(np.median(dense(squares.sum(axis=1))))

    inner, outer = distances[:, : most - 1], distances[:, 1:most]
    is_gap = (outer > GAP * inner) & (inner < LARGEST_RADIUS * usual_distance)
    n_copies = (is_gap * np.arange(1, most)).max(axis=1)
    has_copies = n_copies > (0 if np.mean(n_copies > 0) >= MIN_SHARE_IN_PAIRS else 2)
    if has_copies.mean() < MIN_SHARE_IN_PAIRS and (
        noisy_radius := _noisy_copy_radius(inner, outer, usual_distance)
    ):
        return noisy_radius
    if has_copies.mean() < MIN_SHARE:
        return 0.0
    each = np.arange(len(probes))
    radius = np.median(distances[each, n_copies - 1][has_copies])
    spacing = np.median(distances[each, np.where(has_copies, n_copies, USUAL_NEIGHBORS - 1)])
    # A distant cluster has a gap too, but is no denser than the rest.
    return float(np.sqrt(radius * spacing)) if GAP * radius < spacing else 0.0


def link_within(neighbors: Neighbors, radius: float) -> np.ndarray:
    """Cluster points by single linkage over their neighbour lists. Returns each one's cluster."""
    n_points = len(neighbors.indices)
    is_close = (neighbors.distances <= radius) & (neighbors.indices >= 0)
    offsets = np.append(0, np.cumsum(is_close.sum(axis=1)))
    links = (np.ones(offsets[-1], bool), neighbors.indices[is_close], offsets)
    return connected_components(sp.csr_array(links, (n_points, n_points)), directed=False)[1]


def _first_near_copy(neighbors: Neighbors, radius: float) -> np.ndarray:
    """Return the first point of each point's group. Steps shorter than `radius` join a group."""
    n_points = len(neighbors.indices)
    group = link_within(neighbors, np.nextafter(radius, 0))
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    is_cluster = sizes > 2 * _largest_group(n_points)  # two groups may touch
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
    writer.save(first=copies.first[order], of_row=inverse(order)[copies.of_row])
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
    """The distinct points. Those without a direction come last, and are not searched."""

    space: Space
    copies: Copies
    searched: np.ndarray  # the first rows of the others
    notes: dict[str, float]
    copy_radius: float  # within which points are still to be merged; 0 if none are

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

    def merged(self, neighbors: Neighbors) -> Points:
        """Merge each group of near copies, given the `neighbors` of the searched points."""
        first = np.arange(len(self.copies.first))
        first[: len(self.searched)] = _first_near_copy(neighbors, self.copy_radius)
        groups = Copies.by_first(first)
        copies = Copies(self.copies.first[groups.first], groups.of_row[self.copies.of_row])
        return Points(
            space=self.space,
            copies=copies,
            searched=copies.first[groups.first < len(self.searched)],
            notes=self.notes | {"duplicates": copies.n_repeated},
            copy_radius=0.0,
        )
