"""Weights of classes and labels, and known class proportions."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import recall_score
from sklearn.preprocessing import scale

from measureprop import (
    BNSM,
    S3PCM,
    BestOf,
    InputError,
    MeasurePropagation,
    PoissonLearning,
    PoissonMBO,
    SquaredLossPropagation,
)
from measureprop.graph import Graph
from tests.helpers import few_labels, path_graph

AVERAGING = [MeasurePropagation(), SquaredLossPropagation()]
ESTIMATORS = [*AVERAGING, PoissonLearning(), BNSM(), S3PCM()]
SIZES = [510, 66, 24]
X, TRUTH = make_blobs(SIZES, centers=[[0, 0], [3, 0], [0, 2.5]], random_state=0)
Y = np.where(np.arange(len(X)) % 4, -1, TRUTH)


def rare_recall(model):
    return recall_score(TRUTH[Y < 0], model.fit(X, Y).transduction_[Y < 0], average=None)[2]


@pytest.mark.parametrize("estimator", [*AVERAGING, BNSM(), S3PCM()], ids=repr)
def test_balanced_weights_find_more_of_a_rare_class(estimator):
    balanced = clone(estimator).set_params(class_weight="balanced")
    assert rare_recall(balanced) > rare_recall(clone(estimator)) + 0.1


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_class_weight_is_the_sample_weight_of_its_labels(estimator):
    by_class = clone(estimator).set_params(class_weight={2: 5}).fit(X, Y)
    by_row = clone(estimator).fit(X, Y, sample_weight=np.where(Y == 2, 5, 1))
    assert_allclose(by_class.posterior_.scores(), by_row.posterior_.scores(), atol=1e-6)


@pytest.mark.parametrize("estimator", [*ESTIMATORS, PoissonMBO(random_state=0)], ids=repr)
def test_a_label_of_weight_zero_counts_as_unlabelled(estimator):
    kept = np.arange(len(X)) % 8 == 0
    weighted = clone(estimator).fit(X, Y, sample_weight=kept)
    fewer = clone(estimator).fit(X, np.where(kept, Y, -1))
    assert_array_equal(weighted.labelled_, kept)
    assert_array_equal(weighted.transduction_, fewer.transduction_)


@pytest.mark.parametrize("estimator", AVERAGING, ids=repr)
def test_the_heavier_label_wins_more_of_a_path(estimator):
    model = clone(estimator).set_params(affinity="precomputed")
    y = [0, *[-1] * 18, 1]
    shares = [
        model.fit(path_graph(20), y, sample_weight=[weight, *[1] * 19]).transduction_.mean()
        for weight in (0.2, 1, 5)
    ]
    assert shares[0] > shares[1] == 0.5 > shares[2]


@pytest.mark.parametrize("estimator", [*ESTIMATORS, PoissonMBO(random_state=0)], ids=repr)
def test_known_proportions_are_kept_for_old_and_new_rows(estimator):
    model = clone(estimator).set_params(class_proportions=dict(enumerate(SIZES)))
    model.fit(X, few_labels(TRUTH, 3))
    assert_allclose(np.bincount(model.transduction_), SIZES, atol=6)
    assert_allclose(np.bincount(model.predict(X + 0.01)), SIZES, atol=25)


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"class_weight": "even"}, None, "class_weight must be"),
        ({"class_weight": {"a": 2}}, None, r"names \['a'\]"),
        ({"class_weight": {0: -1}}, None, "class_weight of 0"),
        ({"class_proportions": [1, 2]}, None, "each of the 3 classes"),
        ({"class_proportions": {0: 1, 1: 1}}, None, "must name the classes"),
        ({}, np.ones(3), "shape"),
        ({}, -np.ones(len(X)), "non-negative"),
        ({}, Y == 0, "fewer than two classes"),
    ],
)
def test_invalid_weights_are_refused_by_name(settings, weights, message):
    with pytest.raises(InputError, match=message):
        MeasurePropagation(**settings).fit(X, Y, sample_weight=weights)


def test_a_class_with_one_label_does_not_flood_the_rest():
    rows, truth = make_blobs([640, 640, 640, 30], 30, cluster_std=11, random_state=0)
    y = np.where((np.arange(len(truth)) % 20 == 0) & (truth < 3), truth, -1)
    y[np.argmax(truth == 3)] = 3
    in_full = dict(enumerate(1 / np.bincount(y[y >= 0])))
    flooded, balanced = (
        np.sum(MeasurePropagation(class_weight=weight).fit(rows, y).transduction_ == 3)
        for weight in (in_full, "balanced")
    )
    assert 1 < balanced < flooded / 2


@pytest.mark.parametrize("estimator", [PoissonLearning(), BestOf()], ids=repr)
@pytest.mark.parametrize("labelled", [[0, 55, 99, 112], [0, 1, 99, 112, 120]])
def test_one_more_label_does_not_take_a_whole_cluster(estimator, labelled):
    # Once the columns are standardised, only a few edges join setosa to the other classes.
    rows, truth = load_iris(return_X_y=True)
    y = np.where(np.isin(np.arange(len(truth)), labelled), truth, -1)
    found = clone(estimator).fit(scale(rows), y).transduction_
    assert recall_score(truth, found, average=None).min() > 0.6


def test_poisson_learning_lets_a_rare_class_overrule_labels_only_if_asked():
    plain, balanced = (PoissonLearning(class_weight=weight) for weight in (None, "balanced"))
    assert rare_recall(balanced) > rare_recall(plain)
    assert np.sum(plain.transduction_ == Y) > np.sum(balanced.transduction_ == Y)


def test_poisson_learning_counts_the_labels_of_each_component_apart():
    y = np.array([0, *[-1] * 8, 1, *[-1] * 8, 2, 2])
    model = PoissonLearning(affinity="precomputed", class_weight="balanced")
    alone = model.fit(path_graph(20), y).potentials_
    model.fit(sp.block_diag([path_graph(20), path_graph(6)]), [*y, 0, 0, 0, 0, 0, 1])
    assert_allclose(model.potentials_[:20], alone, atol=1e-3)


def test_poisson_learning_refuses_weights_that_cannot_act_on_two_classes():
    with pytest.raises(InputError, match="class_weight"):
        PoissonLearning(class_weight={0: 100, 1: 1}).fit(X, np.minimum(Y, 1))


@pytest.mark.parametrize("n_labels", [8, 12])
def test_poisson_learning_loses_no_class_of_iris_under_random_labels(n_labels):
    rows, truth = load_iris(return_X_y=True)
    rows = scale(rows)
    graph = Graph.build(rows)
    for seed in range(25):
        y = np.where(np.random.default_rng(seed).permutation(len(truth)) < n_labels, truth, -1)
        if len(set(y)) == 4:
            found = PoissonLearning().fit(rows, y, graph=graph).transduction_
            assert recall_score(truth, found, average=None).min() > 0.2, seed
