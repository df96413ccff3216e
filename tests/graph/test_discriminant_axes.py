"""Graphs on discriminant axes, which are learnt from the labels of each fit."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError, Labeller, MeasurePropagation, Runtime, suspect_labels
from measureprop.graph import Graph, knn_graph
from measureprop.graph.functions import GraphFunction
from measureprop.model_selection import out_of_fold

RNG = np.random.default_rng(0)
TRUTH = np.arange(600) % 3
# Only the first two of the 32 columns tell the classes apart.
X = RNG.normal(size=(600, 32)) + 3 * np.eye(3, 32, -1)[TRUTH]
Y = np.where(np.arange(600) < 240, TRUTH, -1)


def share_of_pure_edges(weights):
    first, second = weights.nonzero()
    return np.mean(TRUTH[first] == TRUTH[second])


@pytest.mark.parametrize(
    "settings",
    [{}, {"metric": "cosine"}, {"search": "approximate"}, {"graph_function": knn_graph}],
)
def test_neighbours_on_the_axes_share_their_class_more_often(settings):
    plain = knn_graph(X, **settings)
    learnt = knn_graph(X, discriminant_axes=5, labels=Y, **settings)
    assert share_of_pure_edges(learnt) > share_of_pure_edges(plain) + 0.05


@pytest.mark.parametrize("covariance", ["diagonal", "full", "weighted"])
def test_the_columns_are_scaled_before_they_are_projected(covariance):
    model = MeasurePropagation(discriminant_axes=2, covariance=covariance)
    expected = model.fit(X, Y).label_distributions_
    in_other_units = X * np.geomspace(1e-3, 1e3, 32) + 1e4
    assert_allclose(model.fit(in_other_units, Y).label_distributions_, expected, atol=1e-3)


def test_sparse_rows_give_the_same_graph_unless_they_are_too_wide():
    rows = sp.random_array((11_000, 400), density=0.05, format="csr", rng=0)
    settings = {"discriminant_axes": 3, "labels": np.arange(11_000) % 4, "metric": "cosine"}
    assert abs(knn_graph(rows, **settings) - knn_graph(rows.toarray(), **settings)).max() < 1e-4
    with pytest.raises(InputError, match="at most 4,096 columns"):
        MeasurePropagation(discriminant_axes=2).fit(sp.eye_array(600, 5000), Y)


def test_two_classes_have_one_axis_which_works_under_the_cosine_too():
    y = np.where(Y < 0, -1, Y == 1)
    model = MeasurePropagation(discriminant_axes=5, metric="cosine").fit(X, y)
    assert np.mean(model.transduction_ == (TRUTH == 1)) > 0.9


def test_held_out_labels_never_reach_the_axes():
    # With more columns than labels, axes that had seen a label would separate it perfectly.
    noise, y = np.random.default_rng(1).normal(size=(90, 300)), np.arange(90) % 3
    model = MeasurePropagation(discriminant_axes=2)
    leaking = Graph.build(noise, discriminant_axes=2, labels=y)
    for graph, low, high in [(leaking, 0.95, 1), (None, 0.15, 0.5)]:
        held = out_of_fold(model, noise, y, graph=graph)
        assert low <= np.mean(held.best == held.truth) <= high
    unfitted = suspect_labels(model, noise, y, 10)
    assert_array_equal(suspect_labels(model.fit(noise, y), noise, y, 10), unfitted)


@pytest.mark.parametrize("function", [None, GraphFunction(knn_graph, {}, code="hashed")])
def test_the_cache_tells_labels_and_numbers_of_axes_apart(function, tmp_path):
    other = np.where(np.arange(600) >= 360, TRUTH, -1)
    for y, n_axes in [(Y, 0), (Y, 2), (other, 2), (Y, 1), (Y, 2)]:
        settings = {"discriminant_axes": n_axes, "labels": y, "graph_function": function}
        cached = knn_graph(X, **settings, runtime=Runtime(cache_dir=tmp_path), cache_key="X")
        assert (cached != knn_graph(X, **settings)).nnz == 0


def test_a_saved_model_holds_the_axes(tmp_path):
    labeller = Labeller("mp", graph={"discriminant_axes": 2}).fit(X[:500], Y[:500])
    loaded = Labeller.load(labeller.save(tmp_path / "model")).predict(X[500:])
    assert_array_equal(loaded.confidence, labeller.predict(X[500:]).confidence)
    assert np.mean(loaded.labels == TRUTH[500:]) > 0.85


def test_axes_need_labels():
    with pytest.raises(InputError, match="needs labels"):
        Graph.build(X, discriminant_axes=2)
    with pytest.raises(InputError, match="discriminant_axes"):
        MeasurePropagation(discriminant_axes=-1).fit(X, Y)
