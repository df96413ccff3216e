"""Repeating, permuting or rescaling rows, or one extreme value, must not change the labels."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from measureprop import (
    BNSM,
    S3PCM,
    InputError,
    MeasurePropagation,
    PoissonLearning,
    Runtime,
    SquaredLossPropagation,
    UnreachedWarning,
)
from measureprop.graph import Graph, knn_graph, nearest_neighbors, order_nodes
from measureprop.propagation import measure_propagation
from tests.helpers import few_labels

DIGITS, TRUTH = (array[:300] for array in load_digits(return_X_y=True))
X = DIGITS + np.random.default_rng(0).normal(scale=0.01, size=DIGITS.shape)  # This breaks ties.
Y = few_labels(TRUTH, 3)
KINDS = [MeasurePropagation, SquaredLossPropagation, PoissonLearning, BNSM, S3PCM]
for_all_estimators = pytest.mark.parametrize("kind", KINDS)
pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")


@for_all_estimators
@pytest.mark.parametrize("seed", range(3))
def test_repeating_permuting_and_rescaling_rows_changes_no_label(kind, seed):
    rng = np.random.default_rng(seed)
    options = [{}, {"covariance": "diagonal"}, {"metric": "cosine"}][seed]
    rows = rng.permutation(np.repeat(np.arange(300), rng.integers(1, 13, 300)))
    y = Y[rows]
    _, firsts = np.unique(rows, return_index=True)
    # Some copies of a labelled row are left unlabelled.
    y[np.setdiff1d(np.flatnonzero(rng.random(len(y)) < 0.5), firsts)] = -1
    scale = 10.0 ** rng.integers(-20, 20)
    if seed == 2:  # Under the cosine metric, a row's length must not matter either.
        scale = scale * 2.0 ** rng.integers(-9, 9, (len(rows), 1))
    plain, changed = kind(**options).fit(X, Y), kind(**options).fit(X[rows] * scale, y)
    assert_array_equal(changed.transduction_, plain.transduction_[rows])
    assert_array_equal(changed.predict(X[:40] * 1.1 * np.max(scale)), plain.predict(X[:40] * 1.1))
    assert changed.graph_.health()["points"] == 300


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_conflicting_labels_of_copies_all_count(container):
    soft = np.zeros((300, 10))
    soft[0, [4, 9]] = 2 / 3, 1 / 3
    y = np.append(-1, Y[1:])
    expected = MeasurePropagation().fit(X, y, soft_labels=soft).label_distributions_
    rows = np.append(np.arange(300), [0, 0, 0])
    model = MeasurePropagation().fit(container(X[rows]), np.append(y, [4, 9, 4]))
    assert_allclose(model.label_distributions_, expected[rows], atol=1e-6)


def test_the_weights_of_repeated_rows_still_carry_labels():
    W = knn_graph(np.repeat(X, 12, axis=0))
    model = MeasurePropagation(affinity="precomputed").fit(W, np.repeat(Y, 12))
    assert np.mean(model.transduction_ == np.repeat(TRUTH, 12)) > 0.9


@pytest.mark.parametrize(
    "options", [{"search": "approximate"}, {"runtime": Runtime(memory_limit="1MB")}]
)
def test_many_identical_rows_stay_connected_to_the_rest(options):
    rows = np.append(np.arange(300), np.full(3000, np.flatnonzero(Y < 0)[0]))
    model = MeasurePropagation().fit(X[rows], Y[rows], graph=Graph.build(X[rows], **options))
    assert np.mean(model.transduction_ == MeasurePropagation().fit(X, Y).transduction_[rows]) > 0.99


def test_temporal_edges_join_the_points_of_copies():
    rows = np.array([0, 1, 1, 1, 2, *range(3, 50)])
    options = {"follows": np.arange(52) < 5, "n_neighbors": 3}
    added = knn_graph(X[rows], temporal_weight=2.0, **options) - knn_graph(X[rows], **options)
    assert sorted(zip(*sp.triu(added > 1).nonzero(), strict=True)) == [(0, 1), (1, 4)]


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("width", [384, 20_000])
def test_rows_of_zeros_do_not_disturb_the_cosine_metric(kind, width):
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 3
    rows = np.zeros((612, width))
    rows[12:, :384] = rng.normal(size=(600, 384)) + 0.6 * rng.normal(size=(3, 384))[truth]
    rows = rows if width == 384 else sp.csr_array(rows)
    with pytest.warns(UnreachedWarning, match=r"12 row\(s\) are all zero"):
        model = kind(metric="cosine").fit(rows, np.append(np.full(12, -1), few_labels(truth, 3)))
    assert_array_equal(model.transduction_[12:], truth)
    assert_array_equal(model.unreached_, np.arange(612) < 12)
    answer = model.predict_posterior(rows[:40])
    assert_array_equal(answer.reached, np.arange(40) >= 12)
    assert_array_equal(answer.labels[12:], truth[:28])


@for_all_estimators
@pytest.mark.parametrize("extreme", [1e13, -1e30, 1e300])
@pytest.mark.parametrize("first", [False, True])
def test_one_extreme_value_barely_changes_the_labels(kind, extreme, first):
    corrupted = np.insert(X, 0 if first else 300, X[7], axis=0)
    row = 0 if first else 300
    corrupted[row, 20] = extreme
    labels = kind().fit(corrupted, np.insert(Y, row, -1)).transduction_
    assert np.mean(np.delete(labels, row) == kind().fit(X, Y).transduction_) > 0.95


@pytest.mark.parametrize(("search", "rtol"), [("exact", 1e-9), ("approximate", 0.1)])
def test_one_extreme_value_does_not_change_the_other_rows_neighbours(search, rtol):
    corrupted = np.vstack([X, np.eye(64)[3] * 1e30])
    assert_allclose(
        nearest_neighbors(corrupted, search=search)[1][:300], nearest_neighbors(X)[1], rtol=rtol
    )


@pytest.mark.parametrize(("k", "offset"), [(7, 1e13), (200, 0), (599, 0)])
def test_the_exact_search_agrees_with_brute_force(k, offset):
    points = np.vstack([np.round(X, 1), np.round(X[::-1] * 1.5, 1) + offset])
    expected = np.sort(cdist(points, points), axis=1)[:, 1 : k + 1]
    assert_allclose(
        nearest_neighbors(points, n_neighbors=k)[1], expected, rtol=1e-3 if offset else 1e-9
    )


@for_all_estimators
def test_a_masked_label_is_unlabelled_and_a_masked_value_is_refused(kind):
    masked = kind().fit(X, np.ma.array(TRUTH, mask=Y < 0))
    assert_array_equal(masked.transduction_, kind().fit(X, Y).transduction_)
    assert masked.classes_.dtype.kind == "i"
    with pytest.raises(InputError, match="masked values"):
        kind().fit(np.ma.masked_greater(X, 15), Y)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.bsr_array])
@pytest.mark.parametrize(("part", "value"), [("indptr", 10**9), ("indptr", -5), ("indices", 10**9)])
def test_a_damaged_sparse_matrix_is_refused(form, part, value):
    W = form(np.array([[0.0, 1], [1, 0]]))
    getattr(W, part)[-1 if form is sp.bsr_array else 1] = value
    for use in (
        Graph.from_weights,
        Graph.build,
        order_nodes,
        lambda W: measure_propagation(W, np.eye(2)),
        lambda R: measure_propagation(np.ones((2, 2)), R),
        lambda X: MeasurePropagation().fit(X, [0, 1]),
    ):
        with pytest.raises(InputError, match="damaged sparse matrix"):
            use(W)


def test_too_many_classes_are_refused_at_once():
    with pytest.raises(InputError, match="limit is 5,000 classes"):
        MeasurePropagation().fit(np.zeros((20_000, 1)), np.arange(20_000))
