"""Finding the labelled rows that are exact or near copies, so that they are held out together.

A held-out row should be as hard to classify as the unlabelled rows. It is too easy if it has a copy
in training and they have none, as when every measurement of an item was labelled at once. It is too
hard if its copies are held out with it while the unlabelled rows do have labelled copies, as in a
table of a few categories. So labelled copies form groups, and then some groups are dissolved until
held-out rows have a copy in training as often as unlabelled rows do.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.dataset import Dataset
from measureprop.core.rows import RawRows, Rows, sample_evenly, sample_rows, select_rows
from measureprop.graph.copies import estimate_copy_radius, find_copies, link_within
from measureprop.graph.search.exact import Neighbors, stream_search
from measureprop.graph.search.neighbors import search_rows
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import limit_threads

MAX_PROBES = 512  # This many labelled rows, and as many unlabelled, are sampled as probes.
MAX_SCALING_ROWS = 4096  # The columns' scales are estimated from this many rows.
MAX_ROWS_FOR_JUMP = 50_000  # Beyond this, only the labelled rows are searched for a distance jump.
N_PROBED_NEIGHBORS = 64  # the nearest labelled rows that are found for each probe
N_LINKS = 24  # A row is linked to at most this many near copies, and through them to the others.
MAX_ROUNDS = 8  # bounds how often the radius of the groups is widened
MIN_Z_SCORE = 4.0  # An excess of close labelled rows must be this many standard errors.
# Labels from one batch or one source are a little closer together too. Copies are close this many
# times as often as unlabelled rows are, and grouping mere neighbours would understate the accuracy.
MIN_SHARE_RATIO = 5
# Groups that hold more than this share of their class's labels, on average, are clusters and not
# copies.
MAX_CLASS_SHARE = 1 / 3


def _holds_finite_numbers(rows: Rows) -> bool:
    """Return whether distances exist. A user's pipeline may take texts, data frames or NaN."""
    if isinstance(rows, np.ndarray):
        return rows.dtype.kind in "fiub" and bool(np.isfinite([rows.min(), rows.max()]).all())
    return not isinstance(rows, RawRows)


def _fit_space(dataset: Dataset, graph: GraphSettings) -> Space:
    """Return coordinates that compare rows as the graph does, though without whitening."""
    rows, scales = dataset.rows, dataset.column_scales.scales if dataset.column_scales else None
    if not sp.issparse(rows):
        rows = select_rows(rows, sample_evenly(rows.shape[0], MAX_SCALING_ROWS))
    covariance = "none" if graph.covariance == "none" else "diagonal"
    return Space.fit(rows, "euclidean", covariance, scales)


def _standard_error(share: np.ndarray | float, n_labelled: int, n_unlabelled: int) -> np.ndarray:
    """Return the standard error of the difference between two shares of rows with a close label.

    Labelled rows are close to one another in pairs, so two of them count as one observation.
    """
    return np.sqrt(share * (1 - share) * (2 / n_labelled + 1 / n_unlabelled))


def _shares_within(labelled: np.ndarray, unlabelled: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return some radii, and the shares of labelled and of unlabelled rows with a label that close.

    The arguments hold the distances to the nearest other labelled row, from labelled rows and from
    unlabelled ones. The unlabelled rows' share is smoothed with one pseudo-count.
    """
    radii = np.nextafter(np.unique(unlabelled), 0)
    n_labelled, n_unlabelled = (
        np.searchsorted(np.sort(distances), radii, side="right")
        for distances in (labelled, unlabelled)
    )
    return radii, n_labelled / len(labelled), (n_unlabelled + 1) / (len(unlabelled) + 2)


def _max_copy_radius(labelled: np.ndarray, unlabelled: np.ndarray) -> float:
    """Return the largest radius within which a close label is far commoner for labelled rows."""
    radii, observed, expected = _shares_within(labelled, unlabelled)
    return float(radii[observed >= MIN_SHARE_RATIO * expected].max(initial=0))


def _radius_of_excess(labelled: np.ndarray, unlabelled: np.ndarray, max_radius: float) -> float:
    """Return the radius at which labelled rows have the greatest excess of close labels.

    The excess is the difference between the two shares, as in a Kolmogorov-Smirnov test. The result
    is 0 if no excess up to `max_radius` is significant.
    """
    if not len(unlabelled):
        return 0.0
    radii, observed, expected = _shares_within(labelled, unlabelled)
    excess = observed - expected
    min_excess = MIN_Z_SCORE * _standard_error(expected, len(labelled), len(unlabelled))
    excess[(excess < min_excess) | (radii > max_radius)] = 0
    return float(radii[excess.argmax()]) if excess.any() else 0.0


def _mean_class_share(groups: np.ndarray, classes: np.ndarray) -> float:
    """Return the mean share of a row's class that lies in the row's own group."""
    (_, label), counts = np.unique([groups, classes], axis=1, return_counts=True)
    return float(np.sum(counts**2 / np.bincount(classes)[label]) / len(classes))


def _dissolve_groups(groups: np.ndarray, hits: np.ndarray, n_probes: int) -> np.ndarray:
    """Dissolve groups until labelled rows have a copy to learn from as often as unlabelled ones do.

    `n_probes` unlabelled rows were sampled. For each of them that is a copy of a labelled row,
    `hits` holds the group of that row.
    """
    if not len(hits):
        return groups
    sizes, share = np.bincount(groups), len(hits) / n_probes
    allowed = (share + 2 * _standard_error(share, len(groups), n_probes)) * len(groups)
    candidates = np.random.default_rng(0).permutation(np.flatnonzero(sizes > 1))
    hits_per_row = np.bincount(hits, minlength=len(sizes)) / sizes
    candidates = candidates[np.argsort(-hits_per_row[candidates], kind="stable")]
    dissolved = candidates[np.cumsum(sizes[candidates]) <= allowed]
    return np.where(np.isin(groups, dissolved), len(sizes) + np.arange(len(groups)), groups)


def _jump_radius(rows: Rows, distinct_labelled: Rows, space: Space, n_threads: int) -> float:
    """Return the radius within which the graph would merge near copies, or 0."""
    if rows.shape[0] > MAX_ROWS_FOR_JUMP:
        return estimate_copy_radius(distinct_labelled, space, n_threads)
    distinct = select_rows(rows, find_copies(rows, by_direction=False).first)
    return estimate_copy_radius(distinct, space, n_threads)


def _find_groups(rows: Rows, y: np.ndarray, space: Space, n_threads: int) -> np.ndarray:
    """Return a group number for each labelled row.

    Two signs reveal near copies. The sorted distances from a row jump from its copies to all other
    rows. Or labelled rows are closer to one another than the unlabelled rows are to them.
    """
    labelled, unlabelled = np.flatnonzero(y >= 0), np.flatnonzero(y < 0)
    unlabelled = unlabelled[sample_rows(len(unlabelled), MAX_PROBES)]
    exact = find_copies(select_rows(rows, labelled), by_direction=False)
    distinct = labelled[exact.first]
    if len(distinct) < 2:
        return np.arange(len(labelled))
    points, probes = select_rows(rows, distinct), sample_rows(len(distinct), MAX_PROBES)
    queries = space.embed(rows[np.append(distinct[probes], unlabelled)])
    found = stream_search(queries, points, space, N_PROBED_NEIGHBORS, n_threads)
    near_labelled = found.rows(slice(len(probes)))
    near_unlabelled = found.rows(slice(len(probes), None))
    to_label = near_unlabelled.distances[:, 0]

    @cache
    def neighbors() -> Neighbors:
        return search_rows(points, space, N_LINKS, "auto", n_threads, 0)[0]

    # A sparse search rounds the distance between equal rows to a little over 0.
    radius = 1e-6 * np.median(near_labelled.distances[:, 1])
    groups = np.arange(len(distinct))
    if jump_radius := _jump_radius(rows, points, space, n_threads):
        linked = link_within(neighbors(), jump_radius)
        # Without unlabelled rows to compare with, a jump may also be the edge of a tight class.
        if len(unlabelled) or _mean_class_share(linked, y[distinct]) <= MAX_CLASS_SHARE:
            groups, radius = linked, jump_radius
    is_copy = to_label <= radius

    max_radius = _max_copy_radius(near_labelled.distances[:, 1], to_label[~is_copy])
    for _ in range(MAX_ROUNDS):  # Each round merges groups that are still unusually close.
        is_outside = groups[near_labelled.indices] != groups[probes, None]
        to_other_group = np.where(is_outside, near_labelled.distances, np.inf).min(axis=1)
        wider = _radius_of_excess(to_other_group, to_label[to_label > radius], max_radius)
        while wider > to_other_group.min():
            linked = link_within(neighbors(), wider)
            if _mean_class_share(linked, y[distinct]) <= MAX_CLASS_SHARE:
                groups, radius = linked, wider
                break
            wider *= 0.9
        if radius != wider:
            break
    hits = groups[near_unlabelled.indices[is_copy, 0]]
    return _dissolve_groups(groups[exact.of_row], hits, len(unlabelled))


def group_copies(dataset: Dataset, graph: GraphSettings, threads: int | None) -> Dataset:
    """Return the data set with its labelled copies in shared groups, and its test rows drawn again.

    Groups that the user gave are kept, and are merged where copies connect them.
    """
    labelled = np.flatnonzero(dataset.labels >= 0)
    is_comparable = dataset.has_features and _holds_finite_numbers(dataset.rows)
    if not is_comparable or len(labelled) < 2:
        return dataset
    with limit_threads(threads) as n_threads:
        space = _fit_space(dataset, graph)
        copies = _find_groups(dataset.rows, dataset.labels, space, n_threads)
    if dataset.groups is not None:  # The user's groups are data, but the merged ones are a result.
        details = dataset.details | {"groups_fingerprint": digest(dataset.groups)}
        dataset = dataset.with_origin(details=details)
    if len(np.unique(copies)) == len(labelled):
        return dataset

    n_rows = len(dataset.labels)
    groups = np.arange(n_rows, dtype=np.int32) if dataset.groups is None else dataset.groups.copy()
    names, given = np.unique(groups[labelled], return_inverse=True)
    # Each labelled row links its given group to its group of copies, in a bipartite graph.
    n_nodes = len(names) + copies.max() + 1
    links = sp.coo_array((np.ones(len(given), bool), (given, len(names) + copies)), (n_nodes,) * 2)
    merged = connected_components(links, directed=False)[1][given]
    _, first, number = np.unique(merged, return_index=True, return_inverse=True)
    groups[labelled] = groups[labelled[first]][number]
    return replace(dataset, groups=groups).with_test_rows()
