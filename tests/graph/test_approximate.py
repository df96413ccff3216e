"""The approximate search keeps its recall on any data, in memory and from disk."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import Runtime
from measureprop.graph import Graph, nearest_neighbors
from measureprop.graph.search import approximate, ivf
from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.space import Space
from measureprop.runtime.storage import Entry

N = 6000


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    """Shrink the IVF cells, so that a few thousand rows need three levels and probe few cells."""
    monkeypatch.setattr(approximate, "POINTS_PER_CELL", 12)
    monkeypatch.setattr(ivf, "CENTRES_PER_CELL", 10)
    monkeypatch.setattr(ivf, "MAX_FLAT_CENTRES", 20)


def retraced_curve(rng):
    """Return a time series like speech: 60 noisy traversals of one loop in 20 dimensions."""
    angles = np.outer(np.arange(N) % 100 / 100, 2 * np.pi * np.arange(1, 21))
    takes = rng.normal(scale=0.05, size=(N // 100, 20)).repeat(100, axis=0)
    return np.sin(angles + rng.random(20)) + takes


def noise(rng):
    return rng.normal(size=(N, 16))


def near_a_subspace(rng):
    return rng.normal(size=(N, 6)) @ rng.normal(size=(6, 60)) + 0.1 * rng.normal(size=(N, 60))


def distant_clusters(rng):
    """Return clusters so far apart that PCA misses the neighbours, and float32 barely suffices."""
    return 1e3 * rng.normal(size=(5, 30))[np.arange(N) % 5] + rng.normal(size=(N, 5)).repeat(6, 1)


def with_copies_and_an_outlier(rng):
    X = near_a_subspace(rng)
    X[rng.choice(N, 500)] = X[0]
    X[7] = 1e9
    return X


def prepare_search(X, **changes):
    settings = {"k": 10, "window": len(X), "n_threads": 1, "seed": 0} | changes
    search, prepared = ApproximateSearch(rows=X, space=Space.fit(X), **settings), Entry()
    search.prepare(prepared)
    return search, prepared


def recall(distances, X, k=10):
    farthest = nearest_neighbors(X, n_neighbors=k, search="exact")[1][:, -1:]
    return np.mean(distances <= farthest * 1.001)


@pytest.mark.parametrize(
    "make", [retraced_curve, noise, near_a_subspace, distant_clusters, with_copies_and_an_outlier]
)
def test_the_recall_is_high_on_any_data(make):
    X = make(np.random.default_rng(0))
    indices, distances = nearest_neighbors(X, search="approximate")
    assert recall(distances, X) > 0.95
    assert_allclose(distances, np.linalg.norm(X[indices] - X[:, None], axis=2), rtol=1e-3)
    assert (np.diff(np.sort(np.column_stack([indices, np.arange(N)]))) > 0).all()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_the_recall_is_high_at_any_scale(scale):
    X = near_a_subspace(np.random.default_rng(0))
    assert recall(nearest_neighbors(scale * X, search="approximate")[1] / scale, X) > 0.95


def test_the_recall_is_high_for_many_neighbours():
    X = near_a_subspace(np.random.default_rng(0))[:3000]
    assert recall(nearest_neighbors(X, n_neighbors=150, search="approximate")[1], X, 150) > 0.95


def test_time_order_is_detected_unless_the_rows_are_shuffled():
    rng = np.random.default_rng(0)
    X = retraced_curve(rng)
    assert prepare_search(X)[1].info["follows_time"]
    assert not prepare_search(rng.permutation(X))[1].info["follows_time"]


def test_pca_is_dropped_if_it_limits_the_recall(monkeypatch):
    monkeypatch.setattr(approximate, "EXPLAINED_SHARE", 0.3)
    X = noise(np.random.default_rng(0))
    search, prepared = prepare_search(X)
    assert "axes" not in prepared.arrays
    assert recall(search.find_neighbors(prepared, slice(0, N)).distances, X) > 0.95


def test_threads_windows_and_shards_do_not_change_the_neighbours(monkeypatch):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 500)
    X = near_a_subspace(np.random.default_rng(0))
    search, prepared = prepare_search(X)
    whole = search.find_neighbors(prepared, slice(0, N)).indices
    search, prepared = prepare_search(X, n_threads=3, window=1700)
    assert_array_equal(search.find_neighbors(prepared, slice(1000, 2500)).indices, whole[1000:2500])


def test_a_time_series_keeps_its_recall_out_of_core(tmp_path):
    X = retraced_curve(np.random.default_rng(0))
    graph = Graph.build(X, runtime=Runtime(memory_limit="1.5MB", cache_dir=tmp_path))
    assert graph.health()["recall"] > 0.95
    exact = Graph.build(X, search="exact").weights
    assert abs(graph.weights - exact).sum() < 0.06 * exact.sum()
