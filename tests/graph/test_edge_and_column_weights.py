"""The weight of non-mutual edges, and column weights that are learnt from the labels."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

from measureprop import BestOf, InputError, MeasurePropagation, Runtime
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import TablePosterior
from measureprop.graph import Graph, knn_graph, nearest_neighbors
from measureprop.metrics.notes import note_prediction_problems
from measureprop.model_selection import out_of_fold
from tests.helpers import few_labels


@pytest.mark.parametrize("bandwidth", ["local", "rms", 2.0])
def test_one_sided_scales_only_edges_between_non_mutual_neighbours(bandwidth, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 5))
    lists = np.zeros((200, 200), bool)
    np.put_along_axis(lists, nearest_neighbors(X)[0], True, axis=1)
    settings = {"bandwidth": bandwidth, "runtime": Runtime(cache_dir=tmp_path)}
    papers, ours = knn_graph(X, one_sided=1, **settings), knn_graph(X, **settings)
    assert_allclose(ours.toarray(), papers.toarray() * np.where(lists & lists.T, 1, 0.2), rtol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "factor"),
    [
        ("dataset=chapelle", 0.2),
        ("dataset=chapelle tune=paper", 1),
        ("dataset=chapelle tune=paper graph.one_sided=0.5", 0.5),
        ("dataset=timit", 1),
        ("method=bnsm", 1),
    ],
)
def test_the_papers_protocols_keep_their_graph(settings, overrides, factor):
    assert settings(*overrides.split()).graph.one_sided == factor


def test_weighted_covariance_suppresses_noise_columns():
    X, truth = load_wine(return_X_y=True)
    X = np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 100))])
    y = few_labels(truth, 10)
    plain, weighted = (MeasurePropagation(covariance=c).fit(X, y) for c in ("diagonal", "weighted"))
    assert np.mean(weighted.transduction_ == truth) > np.mean(plain.transduction_ == truth) + 0.08
    candidates = [MeasurePropagation(), MeasurePropagation(covariance="weighted")]
    best = BestOf(candidates, covariance="diagonal").fit(X, y)
    assert best.results_.graph.tolist() == ["", "covariance=weighted"]
    assert_array_equal(best.transduction_, weighted.transduction_)
    with pytest.raises(InputError, match="needs labels"):
        Graph.build(X, covariance="weighted")


def test_column_weights_are_learnt_inside_each_fold():
    """Weights from all labels would find columns that seem to predict even random ones."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 2000)), np.arange(100) % 2
    model = MeasurePropagation(covariance="weighted")
    honest, leaky = out_of_fold(model, X, y), out_of_fold(model, X, y, graph=model.fit(X, y).graph_)
    assert np.mean(honest.best == honest.truth) < 0.65 < 0.9 < np.mean(leaky.best == leaky.truth)


@pytest.mark.parametrize(("n_rare", "is_noted"), [(3, True), (150, False)])
def test_a_class_that_is_hardly_ever_predicted_gets_a_note(n_rare, is_noted):
    y = np.append(np.arange(30) % 3, np.full(900, -1))
    best = np.concatenate([y[:30], np.full(n_rare, 2), np.arange(900 - n_rare) % 2])
    dataset = Dataset.from_arrays(np.zeros((930, 1)), y)
    posterior = TablePosterior(dataset.classes, np.eye(3)[best], np.asarray, np.ones(930, bool))
    notes = " ".join(note_prediction_problems(posterior, dataset, y))
    assert ("class 2 (0.3% of" in notes and "class_proportions" in notes) == is_noted == bool(notes)
    notes = " ".join(note_prediction_problems(posterior, dataset, y, takes_proportions=False))
    assert "class_proportions" not in notes and bool(notes) == is_noted


@pytest.mark.parametrize(("n_rare", "is_noted"), [(3, False), (30, True)])
def test_a_phone_has_collapsed_only_if_many_of_its_segments_are_missing(n_rare, is_noted):
    """A few labelled segments of a phone are no reason to expect it in the other recordings."""
    given, found = np.arange(200) % 2, np.arange(200) % 2
    given[: 2 * n_rare : 2] = 2
    y, best = np.repeat([np.append(given, np.full(200, -1)), np.append(given, found)], 10, axis=1)
    dataset = Dataset.from_arrays(np.zeros((len(y), 1)), y)
    posterior = TablePosterior(dataset.classes, np.eye(3)[best], np.asarray, np.ones(len(y), bool))
    assert note_prediction_problems(posterior, dataset, y)  # as independent rows
    speech = replace(dataset, follows=np.arange(len(y)) > 0)
    assert bool(note_prediction_problems(posterior, speech, y)) == is_noted
