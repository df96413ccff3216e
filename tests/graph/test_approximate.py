"""The approximate search keeps its recall on any data, in memory and from disk."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import Runtime
from measureprop.core.rows import ContextRows, Subset
from measureprop.graph import Graph, nearest_neighbors
from measureprop.graph.copies import find_copies
from measureprop.graph.csr import allocate_in_memory
from measureprop.graph.search import approximate, index, ivf
from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.coordinates import Coordinates
from measureprop.graph.space import Space
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team

N = 6000


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    """Shrink the IVF cells, so that a few thousand rows need three levels and probe few cells."""
    monkeypatch.setattr(approximate, "POINTS_PER_CELL", 12)
    monkeypatch.setattr(approximate, "MIN_TOTAL_PROBES", 0)
    monkeypatch.setattr(approximate, "MIN_TOTAL_PROBES_IN_TIME", 0)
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
    assert recall(distances, X) > 0.9
    assert_allclose(distances, np.linalg.norm(X[indices] - X[:, None], axis=2), rtol=1e-3)
    assert (np.diff(np.sort(np.column_stack([indices, np.arange(N)]))) > 0).all()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_the_recall_is_high_at_any_scale(scale):
    X = near_a_subspace(np.random.default_rng(0))
    assert recall(nearest_neighbors(scale * X, search="approximate")[1] / scale, X) > 0.9


def test_the_recall_is_high_for_many_neighbours():
    X = near_a_subspace(np.random.default_rng(0))[:3000]
    assert recall(nearest_neighbors(X, n_neighbors=150, search="approximate")[1], X, 150) > 0.9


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
    assert recall(search.find_neighbors(prepared, slice(0, N)).distances, X) > 0.9


def test_threads_windows_and_shards_do_not_change_the_neighbours(monkeypatch):
    monkeypatch.setattr(index, "BLOCK_ROWS", 500)
    X = near_a_subspace(np.random.default_rng(0))
    search, prepared = prepare_search(X)
    whole = search.find_neighbors(prepared, slice(0, N)).indices
    search, prepared = prepare_search(X, n_threads=3, window=1700)
    assert_array_equal(search.find_neighbors(prepared, slice(1000, 2500)).indices, whole[1000:2500])


@pytest.mark.parametrize("n_shards", [2, 7])
def test_shards_do_not_change_the_neighbours_of_a_time_series(tmp_path, n_shards):
    rng = np.random.default_rng(0)
    search, prepared = prepare_search(retraced_curve(rng) + rng.normal(scale=0.03, size=(N, 20)))
    assert prepared.info["follows_time"]
    in_shards = search.run_in_shards(-(-N // n_shards), Cache(tmp_path), "key").arrays["indices"]
    assert_array_equal(in_shards, search.find_neighbors(prepared, slice(0, N)).indices)


def test_a_time_series_keeps_its_recall_out_of_core(tmp_path):
    X = retraced_curve(np.random.default_rng(0))
    graph = Graph.build(X, runtime=Runtime(memory_limit="1.5MB", cache_dir=tmp_path))
    assert graph.health()["recall"] > 0.9
    exact = Graph.build(X, search="exact").weights
    assert abs(graph.weights - exact).sum() < 0.1 * exact.sum()


def stacked_frames(n_frames=N):
    """Return frames of `retraced_curve` in utterances of any length, with two on each side."""
    frames = 5 + retraced_curve(np.random.default_rng(0)).astype(np.float32)[:n_frames]
    offsets = np.unique([0, 1, 3, *range(10, n_frames, 470), n_frames])
    return ContextRows(frames, offsets, np.arange(n_frames), context=2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("chosen", [slice(None), slice(0, None, 3), slice(None, None, -7)])
@pytest.mark.parametrize("context", [0, 2])
def test_stacked_rows_have_their_coordinates_but_store_each_frame_once(metric, chosen, context):
    whole = replace(stacked_frames(), context=context)
    space, rows = (
        Space.fit_by_frames(whole, metric, "diagonal"),
        Subset(whole, np.arange(N)[chosen]),
    )
    with Team(2) as team:
        points = Coordinates.write(rows, space, 0.5, np.float32, allocate_in_memory, team)
    assert_allclose(points[:], 2 * space.embed(rows[:]), atol=1e-5)
    assert points.frames.size < 1.02 * whole.frames.size


def test_the_exact_search_of_stacked_rows_agrees_with_that_of_their_table(monkeypatch):
    monkeypatch.setattr("measureprop.graph.search.exact.PIECES_PER_TASK", 3)
    rows = stacked_frames()
    space = Space.fit_by_frames(rows, "cosine", "diagonal")
    with Team(2) as team:
        points = Coordinates.write(rows, space, 1.0, np.float32, allocate_in_memory, team)
        found = points.search_exactly(points[::100], 11, team)
    indices, distances = nearest_neighbors(points[:], search="exact")
    assert_array_equal(found.indices[:, 1:], indices[::100])
    assert_allclose(found.distances[:, 1:], distances[::100], rtol=1e-5)


def test_stacked_rows_have_the_copies_and_directions_of_their_table():
    rows = stacked_frames(300)
    rows.frames[100:120] = rows.frames[200] = 0
    for ours, expected in zip(
        *(find_copies(X, by_direction=False) for X in (rows, rows[:])), strict=True
    ):
        assert_array_equal(ours, expected)
    has_direction = Space.fit(rows, "cosine").has_direction(rows)
    assert_array_equal(np.flatnonzero(~has_direction), np.arange(102, 118))


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_stacked_rows_get_a_true_recall_and_the_same_graph_on_any_threads(memory_limit):
    rows, settings = stacked_frames(), {"metric": "cosine", "covariance": "diagonal"}
    one, three = (
        Graph.build(
            rows,
            search="approximate",
            runtime=Runtime(threads=n, memory_limit=memory_limit),
            **settings,
        )
        for n in (1, 3)
    )
    assert (one.weights != three.weights).nnz == 0
    true_neighbors = nearest_neighbors(one.geometry.space.embed(rows[:]), search="exact")[0]
    found = np.mean(one.weights[np.arange(N).repeat(10), true_neighbors.ravel()] > 0)
    assert found > 0.9
    assert one.health()["recall"] == pytest.approx(found, abs=0.04)


def test_the_search_does_not_overshoot_its_target():
    X = noise(np.random.default_rng(0))
    assert 0.9 < recall(nearest_neighbors(X, search="approximate")[1], X) < 0.97


@pytest.mark.parametrize("search", ["approximate", "exact"])
def test_new_stacked_rows_find_their_neighbours_through_the_index(monkeypatch, search):
    """After an exact search, as in an older model, each frame of a row has a scale of its own."""
    rows = stacked_frames()
    nodes, new = Subset(rows, np.arange(N - 300)), Subset(rows, np.arange(N - 300, N))
    graph = Graph.build(nodes, metric="cosine", covariance="diagonal", search=search)
    exact = graph.nearest(new, 30, Runtime())
    monkeypatch.setattr("measureprop.graph.search.queries.EXACT_QUERY_BUDGET", 0)
    found = graph.nearest(new, 30, Runtime())
    assert graph.geometry.outline.info["follows_time"]
    assert np.mean(np.isclose(found.distances, exact.distances, rtol=1e-4)) > 0.9


def test_a_medium_input_gets_nearly_all_its_neighbours(monkeypatch):
    monkeypatch.undo()  # This test is about the default effort.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 10)) @ rng.normal(size=(10, 30))
    assert Graph.build(X, search="approximate").notes["recall"] > 0.98
