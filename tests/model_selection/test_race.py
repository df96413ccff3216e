"""Dropping candidates after the first folds: what it saves, and what is reported."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from measureprop import BestOf, Blend, InputError, MeasurePropagation
from measureprop.graph import Graph
from measureprop.model_selection import Method, race

X, TRUTH = make_blobs(600, centers=[[0, 0], [3, 0]], random_state=0)
Y = np.where(np.arange(len(X)) < 300, TRUTH, -1)
CANDIDATES = {"dummy": DummyClassifier(), "logistic": LogisticRegression(), "bayes": GaussianNB()}


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or real(*a, **k))
    return calls


def test_a_hopeless_candidate_is_fitted_once_and_reported_without_scores(monkeypatch):
    fits = count_calls(monkeypatch, DummyClassifier, "fit")
    row = Blend(CANDIDATES).fit(X, Y).results_.iloc[0]
    assert len(fits) == 1
    assert row.skipped.startswith("It was dropped after 1 of 5 folds, at a log loss of 0.69")
    assert row[["log_loss", "accuracy", "balanced_accuracy"]].isna().all()
    assert row.weight == 0 < row.seconds
    assert row.index[-1] == "skipped"


def test_the_blend_is_that_of_a_comparison_on_all_folds(monkeypatch):
    raced = Blend(CANDIDATES).fit(X, Y)
    monkeypatch.setattr(race, "MIN_LABELS_TO_DROP", len(Y))
    full = Blend(CANDIDATES).fit(X, Y)
    assert "skipped" not in full.results_
    assert_array_equal(raced.results_.log_loss[1:], full.results_.log_loss[1:])
    assert_allclose(raced.label_distributions_, full.label_distributions_)


def test_best_of_scores_every_candidate_on_all_folds():
    assert BestOf(CANDIDATES).fit(X, Y).results_.log_loss.notna().all()


def test_few_labels_drop_no_candidate():
    assert "skipped" not in Blend(CANDIDATES).fit(X, np.where(np.arange(600) < 20, Y, -1)).results_


def test_a_leader_that_fails_on_a_later_fold_drops_no_other():
    fits = []

    class FailsLater(LogisticRegression):
        def fit(self, X, y):
            fits.append(len(y))
            if len(fits) > 2:
                raise InputError("It can't go on.")
            return super().fit(X, y)

    model = Blend({"fails": Method(FailsLater(), supervised=True), "dummy": DummyClassifier()})
    assert model.fit(X, Y).best_name_ == "dummy"
    assert "can't go on" in model.results_.skipped[0]


def test_the_comparison_builds_each_graph_once(monkeypatch):
    builds = count_calls(monkeypatch, Graph, "build")
    model = BestOf([MeasurePropagation(), MeasurePropagation(metric="cosine")]).fit(X, Y)
    assert model.best_name_ == "MeasurePropagation" and len(builds) == 2


def test_the_bound_on_the_final_gap_holds_as_often_as_it_says():
    differences = np.random.default_rng(0).normal(size=(4000, 200))
    bounds = race.bound_final_gaps(differences[:, :80], np.arange(80), 0.4)
    assert np.mean(bounds < differences.mean(axis=1)) == pytest.approx(race.CONFIDENCE, abs=0.005)


def test_copies_within_a_group_add_no_evidence():
    differences, groups = np.random.default_rng(0).normal(size=(3, 30)), np.arange(30)
    copied = race.bound_final_gaps(np.tile(differences, 4), np.tile(groups, 4), 0.2)
    assert_allclose(copied, race.bound_final_gaps(differences, groups, 0.2))
