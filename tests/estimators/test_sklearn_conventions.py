"""The estimators follow scikit-learn's conventions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from measureprop import (
    BNSM,
    S3PCM,
    BestOf,
    Blend,
    Calibrated,
    MeasurePropagation,
    PoissonLearning,
    PoissonMBO,
    ProbePropagation,
    SelfTrained,
    SmoothedFeatures,
    SquaredLossPropagation,
)
from measureprop.estimators import SupervisedMLP

ESTIMATORS = [
    MeasurePropagation(),
    MeasurePropagation(prior=LogisticRegression(), nu=0.1),
    SquaredLossPropagation(),
    PoissonLearning(),
    SmoothedFeatures(),
    PoissonMBO(n_starts=3, n_rounds=5, random_state=0),
    Calibrated(MeasurePropagation(), n_folds=2),
    BestOf([MeasurePropagation()]),
    Blend([MeasurePropagation()], class_weight=None),  # Weights would move predict off the argmax.
    MeasurePropagation(discriminant_axes=2),
    ProbePropagation(),
    BNSM(),
    S3PCM(),
    S3PCM(basis="local"),
    SelfTrained(hidden_units=24, n_steps=40, round_steps=20, n_rounds=1, noise=0.3, random_state=0),
    SupervisedMLP(hidden_units=32, n_updates=150, random_state=0),
]
pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")


def list_expected_failures(estimator):
    repeats = "Repeated rows are one point, and a row without weight stays in the graph."
    failures = {
        "check_classifiers_classes": "Its class -1 is the default unlabelled marker.",
        "check_sample_weight_equivalence_on_dense_data": repeats,
        "check_sample_weight_equivalence_on_sparse_data": repeats,
    }
    if estimator.unlabeled != -1:
        del failures["check_classifiers_classes"]
    if isinstance(estimator, PoissonLearning):
        failures["check_class_weight_classifiers"] = "Two classes' sources always cancel."
    return failures


def get_parameter_path(estimator, parameter):
    return f"estimator__{parameter}" if isinstance(estimator, Calibrated) else parameter


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=list_expected_failures)
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_minus_one_can_be_a_class_under_another_marker(estimator):
    from sklearn.utils.estimator_checks import check_classifiers_classes

    unmarked = clone(estimator).set_params(**{get_parameter_path(estimator, "unlabeled"): None})
    check_classifiers_classes(type(estimator).__name__, unmarked)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_it_works_in_a_pipeline_and_a_search_on_frames_and_can_be_pickled(estimator):
    X, truth = make_moons(150, noise=0.05, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"])
    y = pd.Series(np.where(np.arange(150) % 3, -1, truth))
    pipeline = make_pipeline(StandardScaler(), clone(estimator))
    grid = {f"{pipeline.steps[-1][0]}__{get_parameter_path(estimator, 'n_jobs')}": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(frame, y)
    # Two thirds of the rows are unlabelled, and don't count as errors.
    assert search.best_score_ > 0.7
    assert (pickle.loads(pickle.dumps(search)).predict(frame) == search.predict(frame)).all()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_sparse_input_gives_the_labels_of_dense_input(estimator):
    X, truth = make_moons(150, noise=0.05, random_state=0)
    y = np.where(np.arange(150) % 3, -1, truth)
    # Some estimators centre only dense columns, by the mean of all rows or of the labelled ones.
    for rows in y < 0, y >= 0:
        X[rows] -= X[rows].mean(axis=0)
    from_sparse = clone(estimator).fit(sp.csr_matrix(X), y).predict(sp.csr_matrix(X))
    assert_array_equal(from_sparse, clone(estimator).fit(X, y).predict(X))
