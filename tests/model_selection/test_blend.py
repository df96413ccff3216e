"""`Blend`, which is `method=auto`: its weights, its decisions and what it costs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from measureprop import (
    BestOf,
    Blend,
    InputError,
    Labeller,
    MeasurePropagation,
    PoissonLearning,
    Runtime,
    SmoothedFeatures,
    SquaredLossPropagation,
)
from measureprop.core.posterior import TablePosterior
from measureprop.datasets import Dataset
from measureprop.graph import Graph
from measureprop.model_selection import Method
from measureprop.model_selection.blend import BlendPosterior

X, TRUTH = make_blobs([1380, 120], centers=[[0, 0], [2, 0]], random_state=0)
Y = np.where(np.arange(len(X)) < 300, TRUTH, -1)
HIDDEN = Y < 0
CANDIDATES = {
    "mp": MeasurePropagation(),
    "logistic": LogisticRegression(),
    "lda": LinearDiscriminantAnalysis(),
    "bayes": GaussianNB(),
    "dummy": DummyClassifier(),
}
ON_A_GRAPH = [MeasurePropagation(), SquaredLossPropagation(), PoissonLearning()]


def get_weights(labeller):
    return {row["method"]: row.get("weight") for row in labeller.report_.findings["candidates"]}


def test_the_best_three_are_weighted_by_their_log_loss():
    table = Blend(CANDIDATES).fit(X, Y).results_.sort_values("log_loss")
    expected = softmax(-2 * np.sqrt(300) * table.log_loss[:3])
    assert_allclose(table.weight, [*expected, 0, 0])
    assert table.method.iloc[-1] == "dummy"


@pytest.mark.parametrize(
    ("class_weight", "exponent"), [(None, 0), ("sqrt_balanced", 0.5), ("balanced", 1)]
)
def test_classes_are_decided_by_probability_over_a_power_of_the_prior(class_weight, exponent):
    model = Blend(CANDIDATES, class_weight=class_weight).fit(X, Y)
    prior = np.bincount(Y[~HIDDEN]) + 1
    for posterior in model.posterior_, model.predict_posterior(X + 0.1):
        probabilities = posterior.probabilities()
        assert_array_equal(posterior.labels, (probabilities / prior**exponent).argmax(axis=1))
        assert_allclose(posterior.confidence(), probabilities[np.arange(len(X)), posterior.labels])
    assert model.label_distributions_[:, 1].mean() == pytest.approx(0.08, abs=0.03)


def test_weights_by_class_move_the_decision_but_not_the_probabilities():
    plain, weighted = (Blend(CANDIDATES, class_weight=w).fit(X, Y) for w in (None, {1: 4}))
    assert_allclose(weighted.label_distributions_, plain.label_distributions_)
    assert_array_equal(weighted.transduction_, plain.label_distributions_[:, 1] > 0.2)


def test_an_unknown_class_weight_is_refused():
    with pytest.raises(InputError, match="'sqrt_balanced' or 'balanced'"):
        Blend(class_weight="even").fit(X, Y)


def test_class_proportions_hold_for_the_fitted_rows_and_for_new_ones():
    model = Blend(ON_A_GRAPH, class_proportions={0: 0.7, 1: 0.3}).fit(X, Y)
    new, _ = make_blobs([1380, 120], centers=[[0, 0], [2, 0]], random_state=1)
    assert model.transduction_.mean() == pytest.approx(0.3, abs=0.01)
    assert model.predict(new).mean() == pytest.approx(0.3, abs=0.04)


def test_a_member_has_no_weight_on_rows_that_it_did_not_reach():
    def member(share, reached):
        logs = np.log(np.tile([share, 1 - share], (3, 1)))
        return TablePosterior(np.arange(2), logs, np.exp, np.array(reached))

    members = [member(0.9, [True, False, False]), member(0.1, [True, True, False])]
    blend = BlendPosterior(members, np.array([0.5, 0.5]), np.zeros(2))
    assert_allclose(blend.probabilities()[:, 0], [0.5, 0.1, 0.5])
    assert blend.reached.tolist() == [True, True, False]


def test_a_blend_asks_its_members_about_each_row_once():
    asked = []

    class Counting(TablePosterior):
        def scores(self, rows):
            asked.extend(rows)
            return super().scores(rows)

    shares = np.array([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
    member = Counting(np.arange(2), np.log(shares), np.exp, np.ones(3, bool))
    blend = BlendPosterior([member], np.ones(1), np.log([1, 2]))
    assert blend.best([2]).tolist() == [1] and blend.labels.tolist() == [0, 1, 1]
    assert_allclose(blend.confidence(), [0.9, 0.4, 0.8])
    assert asked == [2, 0, 1]


def test_supervised_members_are_not_fitted_again_after_a_comparison_on_a_sample(monkeypatch):
    def answer():
        labeller = Labeller(Blend([LogisticRegression(), GaussianNB()]))
        return labeller.fit(Dataset.from_arrays(X[::-1], Y[::-1], holdout=0)).output_.calibrations

    on_all, fits, fit = answer().held_out, [], GaussianNB.fit
    monkeypatch.setattr("measureprop.model_selection.comparison.MAX_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(
        GaussianNB, "fit", lambda self, X, y: fits.append(len(y)) or fit(self, X, y)
    )
    on_sample = answer().held_out
    assert fits == [240] * 5 + [300]
    assert_array_equal(on_sample.rows, on_all.rows)
    assert_allclose(on_sample.log_odds, on_all.log_odds)


@pytest.mark.parametrize("kind", [Blend, BestOf])
def test_no_fold_is_fitted_twice(kind):
    sizes = []

    class Counting(LogisticRegression):
        def fit(self, X, y):
            sizes.append(len(y))
            return super().fit(X, y)

    labeller = Labeller(kind([Method(Counting(), supervised=True)]))
    labeller.fit(Dataset.from_arrays(X, Y, holdout=0))
    assert sizes == [240] * 5 + [300]
    assert labeller.report_.findings["calibrated_on"] == 300


@pytest.mark.parametrize("has_dev", [False, True])
def test_a_blend_is_the_same_whether_or_not_the_labeller_calibrates(has_dev):
    dev = (np.arange(len(X)) < 100) if has_dev else None
    data = Dataset.from_arrays(X, Y, dev=dev, holdout=0)
    on, off = (Labeller(Blend(CANDIDATES), calibrate=c).fit(data).predict() for c in (True, False))
    assert_array_equal(on.labels, off.labels)
    assert_allclose(on.confidence, off.confidence)
    assert np.mean((on.labels.astype(int) == TRUTH)[HIDDEN]) > 0.88


def test_a_saved_blend_answers_as_the_fitted_one(tmp_path):
    candidates = [MeasurePropagation(), SquaredLossPropagation(), SmoothedFeatures()]
    rows, truth = make_blobs(400, 4, centers=3, cluster_std=3, random_state=0)
    labeller = Labeller(Blend(candidates)).fit(rows, np.where(np.arange(400) < 60, truth, -1))
    assert all(get_weights(labeller).values())
    fitted, loaded = labeller, Labeller.load(labeller.save(tmp_path / "model"))
    pd.testing.assert_frame_equal(*(one.predict(rows + 0.1).to_frame() for one in (fitted, loaded)))


def test_suspects_and_suggestions_come_from_the_blend():
    rows, truth = make_blobs(300, 4, centers=3, random_state=0)
    y = np.where(np.arange(300) < 60, truth, -1)
    y[7] = (y[7] + 1) % 3
    labeller = Labeller(Blend(ON_A_GRAPH)).fit(rows, y)
    assert labeller.suspects(1).index.tolist() == [7]
    suggested = labeller.suggest(5)
    assert (y[suggested.index] == -1).all()
    assert_allclose(suggested.confidence, labeller.predict().confidence[suggested.index], atol=1e-6)


def test_a_blend_holds_only_as_many_fits_as_the_memory_limit_allows():
    def n_members(limit):
        labeller = Labeller(Blend(ON_A_GRAPH), runtime=Runtime(memory_limit=limit)).fit(X, Y)
        return np.count_nonzero(list(get_weights(labeller).values()))

    assert n_members("3MB") == 1 < n_members("1GB")


def test_too_few_labels_leave_one_candidate_under_the_given_weights():
    y = np.full(len(X), -1)
    y[[np.argmin(TRUTH), np.argmax(TRUTH)]] = 0, 1
    model = Blend(class_weight={1: 5}, few_labels="mp").fit(X, y)
    alone = MeasurePropagation(class_weight={1: 5}).fit(X, y)
    assert model.results_.empty
    assert_array_equal(model.transduction_, alone.transduction_)


@pytest.mark.parametrize("kind", [Blend, BestOf])
def test_classes_of_two_labels_do_not_decide_the_choice(kind):
    rng = np.random.default_rng(3)
    truth = np.repeat(np.arange(5), [150, 150, 4, 4, 4])
    rows = rng.normal(size=(len(truth), 8))
    rows[:, 0] += 5 * (truth % 2)  # The rare classes lie within the common ones.
    given = np.r_[0:30, 150:180, 300:302, 304:306, 308:310]
    y = np.where(np.isin(np.arange(len(truth)), given), truth, -1)
    data = Dataset.from_arrays(rows, y, edges=rng.integers(0, len(truth), (1500, 2)))
    labeller = Labeller(kind([MeasurePropagation(), LogisticRegression()])).fit(data)
    assert labeller.report_.findings["chosen"] == {"method": "LogisticRegression"}


@pytest.fixture(scope="module")
def dissimilar_neighbors():
    """Nodes with noisy features, whose edges all join the classes 0 and 1, or 2 and 3."""
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 4
    rows = np.eye(4)[truth] + rng.normal(scale=0.7, size=(600, 4))
    first = np.repeat(np.arange(600), 2)
    edges = np.c_[first, 4 * rng.integers(0, 150, len(first)) + (truth[first] ^ 1)]
    return Dataset.from_arrays(rows, np.where(np.arange(600) < 80, truth, -1), edges=edges), truth


def test_the_default_uses_neighbors_that_differ_in_class(dissimilar_neighbors):
    data, truth = dissimilar_neighbors
    labeller = Labeller().fit(data, supervised_baseline=False)
    assert get_weights(labeller)["concatenated"] > 0.5
    assert np.mean(labeller.predict().labels.astype(int) == truth) > 0.88


def test_a_new_row_is_classified_as_a_node_without_edges(dissimilar_neighbors):
    data, _ = dissimilar_neighbors
    weights = data.weights.tolil()
    weights[599, :] = weights[:, 599] = 0
    model = SmoothedFeatures(concatenate=True)
    model.fit(data.rows, data.labels, graph=Graph.from_weights(weights.tocsr()))
    assert_allclose(model.predict_proba(data.rows[599:]), model.label_distributions_[599:], 1e-4)


def test_the_penalty_of_smoothed_features_follows_c():
    rows, truth = make_blobs(200, 3, centers=2, cluster_std=4, random_state=0)
    model = SmoothedFeatures(n_steps=0, C=7).fit(rows, truth)
    features, linear = model.classifier_[:-1].transform(rows), model.classifier_[-1]
    # At the optimum, the penalty's gradient cancels C times that of the summed log loss.
    residuals = truth - linear.predict_proba(features)[:, 1]
    assert_allclose(linear.coef_[0], 7 * residuals @ features, atol=0.2)
