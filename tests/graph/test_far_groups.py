"""The approximate searches, on groups that lie too far apart for float32."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from measureprop import Runtime
from measureprop.graph import Graph, nearest_neighbors
from measureprop.graph.search import approximate, index, queries


def far_groups(kind, n_rows=4000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 6)) @ rng.normal(size=(6, 32))
    if kind == "two halves":
        X[::2] += 1e8
    elif kind == "a small group":
        X[::20] += 1e9
    elif kind == "a code for missing values":
        X[::10, 3] = -9_999_999
    else:
        X[:, 0] += 1.7e9 + 86_400 * rng.integers(0, 100, n_rows)
    return X


def true_recall(indices, distances):
    farthest = np.sort(distances, axis=1)[:, indices.shape[1] - 1, None]
    return np.mean(np.take_along_axis(distances, indices, 1) <= farthest)


def recall_within(X, indices):
    distances = cdist(X[:500], X)
    np.fill_diagonal(distances, np.inf)
    return true_recall(indices[:500], distances)


@pytest.mark.parametrize(
    "kind", ["two halves", "a small group", "a code for missing values", "timestamps"]
)
def test_the_neighbours_within_far_groups_are_found(kind):
    X = far_groups(kind)
    assert recall_within(X, nearest_neighbors(X, search="approximate")[0]) > 0.98


@pytest.mark.filterwarnings("ignore:The approximate search found only")
def test_the_reported_recall_is_true_when_the_search_misses_neighbours(monkeypatch):
    monkeypatch.setattr(index, "PROBE_COUNTS", [1])
    monkeypatch.setattr(approximate, "MIN_TOTAL_PROBES", 0)
    monkeypatch.setattr(approximate, "MIN_TOTAL_PROBES_IN_TIME", 0)
    X = far_groups("two halves")
    recall = recall_within(X, nearest_neighbors(X, search="approximate")[0])
    assert recall < 0.9
    reported = Graph.build(X, search="approximate").health()["recall"]
    assert reported == pytest.approx(recall, abs=0.05)


def test_new_rows_find_their_neighbours_within_far_groups(monkeypatch):
    monkeypatch.setattr(queries, "EXACT_QUERY_BUDGET", 0)
    X = far_groups("two halves")
    found = Graph.build(X[200:], search="approximate").nearest(X[:200], 10, Runtime())
    assert true_recall(found.indices, cdist(X[:200], X[200:])) > 0.98
