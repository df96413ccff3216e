"""`Method`, which gives a third-party classifier the contract of our estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import dijkstra
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading

from measureprop import InputError, Labeller, MeasurePropagation
from measureprop.model_selection import Method, out_of_fold

X, TRUTH = make_moons(300, noise=0.05, random_state=0)
NEW, NEW_TRUTH = make_moons(100, noise=0.05, random_state=1)
NAMES = np.array(["upper", "lower"], object)
Y = np.where(np.arange(300) < 30, NAMES[TRUTH], None)


class NearestLabel:
    """Each row gets the label that is the fewest edges away."""

    def fit(self, X, y, graph):
        given = np.flatnonzero(y >= 0)
        hops = dijkstra(graph.weights, indices=given, unweighted=True)
        self.transduction_ = y[given[hops.argmin(axis=0)]]


class Spreading:
    """It takes no graph, and has distributions for its rows."""

    def fit(self, X, y):
        spreading = LabelSpreading(gamma=100, max_iter=500).fit(X, y)
        self.transduction_ = spreading.transduction_
        self.label_distributions_ = spreading.label_distributions_


class Silent:
    def fit(self, X, y):
        pass


def test_classes_and_class_weights_go_by_the_users_names():
    method = Method(LogisticRegression(class_weight={"lower": 5})).fit(X, Y)
    codes = 1 - TRUTH[:30]  # "lower" sorts first.
    expected = LogisticRegression(class_weight={0: 5}).fit(X[:30], codes)
    assert method.classes_.tolist() == ["lower", "upper"]
    assert_allclose(method.predict_proba(NEW), expected.predict_proba(NEW))
    assert method.estimator.class_weight == {"lower": 5}


@pytest.mark.parametrize("kind", [NearestLabel, Spreading])
def test_a_classifier_without_predict_labels_new_rows_by_their_neighbours(kind):
    method = Method(kind()).fit(X, Y)
    assert_array_equal(method.transduction_, method.classes_[method.estimator_.transduction_])
    assert np.mean(method.predict(NEW) == NAMES[NEW_TRUTH]) > 0.95
    assert_allclose(method.predict_proba(NEW).sum(axis=1), 1, atol=1e-6)


def test_the_vote_follows_the_stored_order_and_copies_of_rows():
    rows, y = np.vstack([X[::-1], X[:50]]), np.concatenate([Y[::-1], [None] * 50])
    method = Method(NearestLabel(), ordering="multilevel").fit(rows, y)
    assert np.mean(method.predict(NEW) == NAMES[NEW_TRUTH]) > 0.95


@pytest.mark.parametrize("kind", [NearestLabel, Spreading])
def test_a_classifier_without_predict_can_be_saved(kind, tmp_path):
    labeller = Labeller(kind()).fit(X, Y)
    assert labeller.score()["test_accuracy"] > 0.9
    loaded = Labeller.load(labeller.save(tmp_path / "model")).predict(NEW)
    assert np.mean(loaded.labels == NAMES[NEW_TRUTH]) > 0.95
    assert_allclose(loaded.confidence, labeller.predict(NEW).confidence)


def test_a_classifier_without_any_answers_is_refused():
    with pytest.raises(
        InputError, match="Silent has no predict, so its fit must set transduction_"
    ):
        Method(Silent()).fit(X, Y)
    with pytest.raises(InputError, match="NearestLabel has no predict"):
        Method(NearestLabel(), supervised=True).fit(X, Y)


def test_a_classifier_that_learns_minus_one_is_given_all_rows_only_once():
    sizes = []

    class Counting(LogisticRegression):
        def fit(self, X, y):
            sizes.append(len(y))
            return super().fit(X, y)

    out_of_fold(Counting(), X, Y, n_folds=3)
    assert sizes == [300, 20, 20, 20]


def test_a_subclass_of_ours_gets_class_codes_and_answers_with_names():
    seen = []

    class Recording(MeasurePropagation):
        def fit(self, X, y, graph=None):
            seen.append(np.unique(y).tolist())
            return super().fit(X, np.array(y), graph=graph)

    fitted = Labeller(Recording(), calibrate=False).fit(X, Y).estimator_
    assert seen[-1] == [-1, 0, 1]
    assert np.mean(fitted.transduction_ == NAMES[TRUTH]) > 0.95
    fitted.fit(X, np.where(np.arange(300) < 30, TRUTH + 5, -1))
    assert set(fitted.transduction_) == {5, 6}


def test_class_proportions_of_a_method_also_apply_to_our_own_estimator():
    method = Method(MeasurePropagation(), class_proportions={"upper": 0.8, "lower": 0.2})
    held = out_of_fold(method, X, np.where(np.arange(300) < 200, NAMES[TRUTH], None))
    assert np.mean(held.classes[held.best] == "upper") == pytest.approx(0.8, abs=0.1)
