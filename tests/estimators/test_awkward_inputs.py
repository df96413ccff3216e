"""Unusual but valid inputs get the right answer, and invalid ones get a clear error."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from measureprop import (
    BNSM,
    S3PCM,
    MeasurePropagation,
    PoissonLearning,
    SquaredLossPropagation,
    UnreachedWarning,
)
from measureprop.estimators import SupervisedMLP
from tests.helpers import few_labels, path_graph

TRUTH = np.repeat([0, 1], 20)
B = np.random.default_rng(0).normal(size=(40, 2)) + 12 * TRUTH[:, None]
Y = few_labels(TRUTH, 2)
PROPAGATORS = [MeasurePropagation, SquaredLossPropagation, PoissonLearning]
for_propagation_estimators = pytest.mark.parametrize("kind", PROPAGATORS)
for_graph_estimators = pytest.mark.parametrize("kind", [*PROPAGATORS, BNSM, S3PCM])
for_all_estimators = pytest.mark.parametrize("kind", [*PROPAGATORS, BNSM, S3PCM, SupervisedMLP])
pytestmark = pytest.mark.filterwarnings("error")


@for_graph_estimators
def test_a_component_without_labels_is_marked_as_unreached(kind):
    with pytest.warns(UnreachedWarning, match="20 of 60") as caught:
        model = kind().fit(np.vstack([B, B[:20] - 50]), np.append(Y, np.full(20, -1)))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert_array_equal(model.unreached_, np.arange(60) >= 40)
    assert_array_equal(model.transduction_[:40], TRUTH)
    if kind in PROPAGATORS:
        assert_allclose(model.label_distributions_[40:], 0.5)


@for_all_estimators
@pytest.mark.parametrize(
    "X",
    [
        B * 1000,
        B / 1000,
        B + 1e5,
        (B + 1e5).astype(np.float32),
        np.c_[B, np.full(40, 0.1)],
        (B * 10).astype(int),
    ],
    ids=["large", "small", "offset", "offset float32", "constant column", "integers"],
)
def test_scale_and_offset_change_no_label(kind, X):
    assert_array_equal(kind(random_state=0).fit(X, Y).predict(X), TRUTH)


@for_all_estimators
@pytest.mark.parametrize("distance", [1e6, 1e200])
def test_a_very_distant_new_row_gets_a_finite_answer(kind, distance):
    model, far = kind().fit(B, Y), [[distance, -distance]]
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(far).sum() == pytest.approx(1)
    else:
        assert np.isfinite(model.decision_function(far)).all()


@for_graph_estimators
def test_many_copies_of_one_point_do_not_break_the_fit(kind):
    X = np.vstack([B, np.repeat(B[Y == 0][:1], 12, axis=0)])
    model = kind(n_neighbors=7).fit(X, np.append(Y, np.full(12, -1)))
    assert (
        np.isfinite(model.graph_.weights.data).all() and not model.graph_.weights.diagonal().any()
    )
    assert_array_equal(model.transduction_, np.append(TRUTH, np.zeros(12)))


@for_graph_estimators
def test_too_few_or_all_equal_points_can_be_fitted(kind):
    model = kind(n_neighbors=100).fit(B, Y)
    assert model.graph_.health()["degree_min"] == 39
    # The complete graph also ties the two blobs together.
    assert np.mean(model.transduction_ == TRUTH) > 0.9
    assert set(kind().fit(np.ones((40, 2)), Y).predict(B)) <= {0, 1}


@for_propagation_estimators
def test_labels_spread_along_a_long_path(kind):
    y = np.r_[0, np.full(198, -1), 1]
    model = kind(affinity="precomputed").fit(path_graph(200), y)
    assert model.converged_
    assert_array_equal(model.transduction_, np.repeat([0, 1], 100))
    assert_array_equal(model.predict(sp.eye_array(200, format="csr")[[3, 190]]), [0, 1])
    with pytest.warns(ConvergenceWarning, match="max_iter"), pytest.warns(UnreachedWarning):
        assert not kind(affinity="precomputed", max_iter=1).fit(path_graph(200), y).converged_


@for_all_estimators
@pytest.mark.parametrize("marker", [-1, None, np.nan])
@pytest.mark.parametrize(
    "container", [list, np.array, lambda y: np.array(y, object), pd.Series, pd.Categorical]
)
@pytest.mark.parametrize("names", [("NA", "None"), (3, 7)])
def test_classes_keep_their_type_under_any_marker(kind, marker, container, names):
    y = container([marker if label < 0 else names[label] for label in Y])
    model = kind(**({"n_updates": 60, "random_state": 0} if kind is SupervisedMLP else {})).fit(
        B, y
    )
    assert model.predict(B).tolist() == [names[label] for label in TRUTH]
    assert model.score(B, y) == 1


@for_all_estimators
def test_minus_one_is_a_class_under_another_marker(kind):
    y = np.where(Y < 0, 0, 2 * Y - 1)
    assert_array_equal(kind(unlabeled=0, random_state=0).fit(B, y).predict(B), 2 * TRUTH - 1)
    with pytest.raises(ValueError, match=r"only one class.*unlabeled="):
        kind().fit(B, 2 * TRUTH - 1)


@for_all_estimators
def test_missing_labels_or_values_are_refused(kind):
    with pytest.raises(ValueError, match="no labelled rows"):
        kind().fit(B, np.full(40, -1))
    for bad in (np.nan, np.inf):
        X = B.copy()
        X[7, 1] = bad
        with pytest.raises(ValueError, match="NaN or infinity, first at row 7, column 1"):
            kind().fit(X, Y)


@for_propagation_estimators
@pytest.mark.parametrize(
    ("W", "cause"),
    [
        (-path_graph(40), "negative"),
        (sp.triu(path_graph(40)), "symmetric"),
        (path_graph(41)[:40], "square"),
    ],
)
def test_an_invalid_affinity_matrix_is_refused(kind, W, cause):
    with pytest.raises(ValueError, match=cause):
        kind(affinity="precomputed").fit(W, Y)


@for_graph_estimators
def test_a_graph_over_other_rows_is_refused(kind):
    with pytest.raises(ValueError, match="graph was built for"):
        kind().fit(B[:30], TRUTH[:30], graph=kind().fit(B, Y).graph_)


def test_near_copies_count_as_one_row():
    rows, truth = load_wine(return_X_y=True)
    y = np.where(np.arange(len(truth)) % 10, -1, truth)
    copies = np.tile(scale(rows), (15, 1)) + np.random.default_rng(0).normal(0, 1e-6, (2670, 13))
    found = MeasurePropagation().fit(copies, np.r_[y, np.full(2492, -1)]).transduction_
    assert np.mean(found == np.tile(truth, 15)) > 0.93


def test_an_empty_string_is_unlabelled():
    rows, truth = load_wine(return_X_y=True)
    y = np.where(np.arange(len(truth)) % 10, "", np.array(list("abc"))[truth])
    assert MeasurePropagation().fit(scale(rows), y).classes_.tolist() == list("abc")
