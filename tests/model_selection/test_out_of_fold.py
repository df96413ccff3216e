"""Calibration, suspect labels, and scikit-learn's searches on partly labelled data."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score

from measureprop import S3PCM, Calibrated, InputError, MeasurePropagation, suspect_labels
from measureprop.core.calibration import calibration_error
from measureprop.model_selection import LabelledKFold, labelled_scorer
from tests.helpers import few_labels

ALL, ALL_TRUTH = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(ALL))
X, TRUTH = ALL[order[:1300]], ALL_TRUTH[order[:1300]]
NEW, NEW_TRUTH = ALL[order[1300:]], ALL_TRUTH[order[1300:]]
Y = few_labels(TRUTH, 20)


def measure_error(probabilities, truth):
    return calibration_error(probabilities.max(axis=1), probabilities.argmax(axis=1) == truth)


def test_flat_probabilities_are_calibrated_only_when_asked():
    model = Calibrated(MeasurePropagation(nu=0.01)).fit(X, Y)
    hidden = Y < 0
    assert measure_error(model.estimator_.label_distributions_[hidden], TRUTH[hidden]) > 0.3
    assert measure_error(model.label_distributions_[hidden], TRUTH[hidden]) < 0.05
    assert measure_error(model.predict_proba(NEW), NEW_TRUTH) < 0.05
    assert_array_equal(model.predict(NEW), model.predict_proba(NEW).argmax(axis=1))


@pytest.mark.parametrize("model", [MeasurePropagation(), S3PCM()], ids=repr)
def test_flipped_labels_are_the_suspects(model):
    flipped = np.flatnonzero(Y >= 0)[::20]
    y = Y.copy()
    y[flipped] = (y[flipped] + 3) % 10
    before = model.fit(X, y).transduction_.copy()
    assert np.isin(suspect_labels(model, X, y, 10), flipped).sum() >= 8
    assert_array_equal(model.transduction_, before)


def test_calibration_is_refused_with_one_label_for_each_class():
    with pytest.raises(InputError, match="only one label"):
        Calibrated(MeasurePropagation()).fit(X, few_labels(TRUTH, 1))


def test_folds_hold_out_every_label_once_except_a_lone_one():
    y = np.array(["a", "a", "a", "b", "b", "c", None, None], object)
    folds = list(LabelledKFold(5).split(y, y))
    assert len(folds) == LabelledKFold(5).get_n_splits(y=y) == 3
    assert sorted(np.concatenate([test for _, test in folds])) == [0, 1, 2, 3, 4]
    assert all(sorted([*train, *test]) == list(range(8)) for train, test in folds)


def test_searches_work_with_any_score():
    options = {"cv": LabelledKFold(3), "scoring": labelled_scorer("balanced_accuracy")}
    assert cross_val_score(MeasurePropagation(), X, Y, **options).min() > 0.9
    options["scoring"] = labelled_scorer("neg_log_loss")
    search = GridSearchCV(MeasurePropagation(), {"nu": [1, 1e-6]}, **options).fit(X, Y)
    assert search.best_params_ == {"nu": 1e-6}
    assert labelled_scorer()(search.best_estimator_, X, Y) > 0.95
