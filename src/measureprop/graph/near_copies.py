"""Rows that are all but identical, such as repeated measurements, which count as one point.

Left apart, they fill one another's neighbour lists, and the graph falls into islands.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop._rows import Rows, dense
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import stream_search
from measureprop.graph.space import Space

N_PROBES = 128
MOST_COPIES = 200  # a larger group is a cluster, with a structure of its own
LEAST_GROUPS = 20  # and so is one of so few groups
GAP = 3  # the next point is at least this many times as far as the farthest copy
LARGEST_RADIUS = 0.05  # of the usual distance between any two rows
USUAL_NEIGHBORS = 10
LEAST_SHARE = 0.02  # of the rows, that must have several copies
LEAST_SHARE_IN_PAIRS = 0.7  # one or two close neighbours often occur by chance


def _largest_group(n_points: int) -> int:
    return min(MOST_COPIES, n_points // LEAST_GROUPS)


def copy_radius(points: Rows, space: Space, n_threads: int) -> float:
    """The distance within which points are copies, or 0 if a sample of them has none.

    A point has copies if the distances to its neighbours start tiny, and then jump.
    """
    n_points = points.shape[0]
    most = _largest_group(n_points)
    if most < 2:
        return 0.0
    probes = np.sort(np.random.default_rng(0).choice(n_points, min(N_PROBES, n_points), False))
    queries = space.embed(points[probes])
    found = stream_search(queries, points, space, max(most, USUAL_NEIGHBORS) + 1, n_threads)
    distances = found.distances[:, 1:]
    squares = (queries[1:] - queries[:-1]) ** 2
    usual_distance = np.sqrt(np.median(dense(squares.sum(axis=1))))

    inner, outer = distances[:, : most - 1], distances[:, 1:most]
    is_gap = (outer > GAP * inner) & (inner < LARGEST_RADIUS * usual_distance)
    n_copies = (is_gap * np.arange(1, most)).max(axis=1)
    has_copies = n_copies > (0 if np.mean(n_copies > 0) >= LEAST_SHARE_IN_PAIRS else 2)
    if has_copies.mean() < LEAST_SHARE:
        return 0.0
    each = np.arange(len(probes))
    radius = np.median(distances[each, n_copies - 1][has_copies])
    spacing = np.median(distances[each, np.where(has_copies, n_copies, USUAL_NEIGHBORS - 1)])
    # A distant cluster has a gap too, but is no denser than the rest.
    return float(np.sqrt(radius * spacing)) if GAP * radius < spacing else 0.0


def first_of_groups(neighbors: Neighbors, radius: float) -> np.ndarray:
    """For each point, the first of those that steps within `radius` join it to."""
    n_points = len(neighbors.indices)
    is_close = (neighbors.distances < radius) & (neighbors.indices >= 0)
    offsets = np.append(0, np.cumsum(is_close.sum(axis=1)))
    links = (np.ones(offsets[-1], bool), neighbors.indices[is_close], offsets)
    _, group = connected_components(sp.csr_array(links, (n_points, n_points)), directed=False)
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    is_cluster = sizes > 2 * _largest_group(n_points)  # two groups may touch
    return np.where(is_cluster[group], np.arange(n_points), first[group])
