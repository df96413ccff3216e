import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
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
    Blend([MeasurePropagation()], class_weight=None),  # Under weights, predict is no argmax.
    BNSM(),
    S3PCM(),
    S3PCM(basis="local"),
    SelfTrained(hidden_units=24, n_steps=40, round_steps=20, n_rounds=1, noise=0.3, random_state=0),
    SupervisedMLP(hidden_units=32, n_updates=150, random_state=0),
]
pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")


def expected_failures(estimator):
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


def key_of(estimator, parameter):
    return f"estimator__{parameter}" if isinstance(estimator, Calibrated) else parameter


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_the_expected_failure_passes_with_another_marker(estimator):
    from sklearn.utils.estimator_checks import check_classifiers_classes

    unmarked = clone(estimator).set_params(**{key_of(estimator, "unlabeled"): None})
    check_classifiers_classes(type(estimator).__name__, unmarked)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_pipeline_search_pickle_pandas_and_sparse(estimator):
    X, truth = make_moons(150, noise=0.05, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"])
    y = pd.Series(np.where(np.arange(150) % 3, -1, truth))
    pipeline = make_pipeline(StandardScaler(), clone(estimator))
    grid = {f"{pipeline.steps[-1][0]}__{key_of(estimator, 'n_jobs')}": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(frame, y)
    # Two thirds of the rows are unlabelled, and don't count as errors.
    assert search.best_score_ > 0.7
    assert (pickle.loads(pickle.dumps(search)).predict(frame) == search.predict(frame)).all()
    from_sparse = clone(estimator).fit(sp.csr_matrix(X), y).predict(sp.csr_matrix(X))
    assert np.mean(from_sparse == clone(estimator).fit(X, y).predict(X)) > 0.85
