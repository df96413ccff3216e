"""Arrays that change, columns in another order and ambiguous labels never give a wrong answer."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from measureprop import InputError, Labeller, MeasurePropagation
from measureprop.datasets import Dataset
from measureprop.tables import read_table

FRAME, TRUTH = load_wine(return_X_y=True, as_frame=True)
FRAME[:], TRUTH = scale(FRAME), TRUTH.to_numpy()
X, Y = FRAME.to_numpy(), np.where(np.arange(len(TRUTH)) % 4, -1, TRUTH)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_changing_the_array_after_a_fit_changes_no_answer(form):
    rows = form(X)
    labeller, estimator = Labeller("mp").fit(rows, Y), MeasurePropagation().fit(rows, Y)
    np.random.default_rng(0).shuffle(rows.data if sp.issparse(rows) else rows)
    assert np.mean(labeller.predict(X).labels == TRUTH) > 0.9
    assert np.mean(estimator.predict(X) == TRUTH) > 0.9


def test_a_data_set_whose_array_was_corrected_gets_a_new_graph():
    rows = np.random.default_rng(0).normal(size=X.shape)
    data = Dataset.from_arrays(rows, Y)
    labeller = Labeller("mp").fit(data)
    rows[:] = X
    assert np.mean(labeller.fit(data).predict().labels == TRUTH) > 0.9


def test_corrected_rows_outside_the_graph_get_a_new_baseline():
    labeller, whole = Labeller("logistic"), Dataset.from_arrays(X, TRUTH)
    scores = []
    for rows in (X[::-1], X):
        data = replace(whole, outside=replace(whole, rows=rows))
        scores.append(labeller.fit(data).score()["supervised_accuracy"])
    assert scores[0] < 0.5 < scores[1]


def test_named_columns_may_come_in_any_order():
    labeller = Labeller("mp").fit(Dataset.from_arrays(FRAME, Y))
    expected, reversed_frame = labeller.predict(X).labels, FRAME[FRAME.columns[::-1]]
    assert_array_equal(labeller.predict(reversed_frame).labels, expected)
    assert_array_equal(labeller.predict(Dataset.from_arrays(reversed_frame, Y)).labels, expected)
    with pytest.raises(InputError, match="needs the column 'hue'"):
        labeller.predict(Dataset.from_arrays(FRAME.rename(columns={"hue": "tint"}), Y))


def test_a_model_that_encodes_columns_refuses_a_bare_array():
    frame = FRAME.assign(cellar=np.arange(len(Y)) % 2)
    labelled = frame.assign(kind=np.where(Y < 0, np.nan, Y))
    labeller = Labeller("mp").fit(read_table(labelled, "kind", categorical_columns=["cellar"]))
    with pytest.raises(InputError, match="encodes the column 'cellar'"):
        labeller.predict(frame.to_numpy())


def test_minus_one_beside_missing_values_needs_a_decision():
    y = np.where(Y < 0, np.nan, Y - 1)
    with pytest.raises(InputError, match="-1 could be a class"):
        Labeller("mp").fit(X, y)
    labeller = Labeller("mp").fit(Dataset.from_arrays(X, y, unlabeled=None))
    assert np.mean(labeller.predict().labels == TRUTH - 1) > 0.9
