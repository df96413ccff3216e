"""A classifier as the source of each row's prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from measureprop._checks import InputError, Seed
from measureprop._rows import Rows, Subset
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.outside import (
    OutsideClassifier,
    plain_copy,
    refusals_as_input_errors,
    seed_unseeded,
)
from measureprop.estimators.predictors import Network
from measureprop.propagation.problem import floored, is_labelled


@dataclass
class ClassifierPrior:
    """A fitted classifier's probabilities over all classes, though it has seen only `columns`."""

    classifier: Any  # a Network, or anything with predict_proba
    columns: np.ndarray
    n_classes: int

    def __call__(self, X: Rows) -> np.ndarray:
        if not isinstance(self.classifier, Network):
            outside = OutsideClassifier(
                self.classifier, self.columns, self.n_classes, has_probabilities=True
            )
            return floored(outside.probabilities(X))
        probabilities = np.zeros((X.shape[0], self.n_classes))
        probabilities[:, self.columns] = self.classifier.probabilities(self.classifier.scores(X))
        return floored(probabilities)


def is_classifier(prior: object) -> bool:
    """As opposed to an array of probabilities, or None."""
    return hasattr(prior, "fit")


def check_classifier(prior: object) -> None:
    """Refuse a classifier that can't serve as a prior."""
    if not hasattr(prior, "predict_proba"):
        raise InputError(
            "A classifier used as prior must give probabilities, "
            f"but {type(prior).__name__} has no predict_proba."
        )
    if isinstance(prior, SupervisedMLP):
        prior.check_settings()


def fit_prior(
    prior: Any,
    X: Rows,
    labels: sp.csr_array,
    *,
    weights: np.ndarray | None = None,
    random_state: Seed,
    threads: int | None,
) -> tuple[Any, ClassifierPrior]:
    """A copy of the classifier fitted on the labelled rows, and the prior that it gives.

    It gets the weights if it takes any.
    """
    classifier = clone(prior, safe=False)
    seed_unseeded(classifier, random_state)
    rows = np.flatnonzero(is_labelled(labels))
    y = labels[rows].argmax(axis=1)
    if isinstance(classifier, SupervisedMLP):
        classifier.set_params(n_jobs=threads).fit(X[rows], y)
        model = classifier.predictor_
    else:
        extras = {}
        if weights is not None and has_fit_parameter(classifier, "sample_weight"):
            extras["sample_weight"] = weights[rows] / weights[rows].mean()
        with refusals_as_input_errors(classifier):
            classifier.fit(plain_copy(Subset(X, rows)), y, **extras)
        model = classifier
    columns = np.asarray(getattr(classifier, "classes_", np.unique(y)))
    return classifier, ClassifierPrior(model, columns, labels.shape[1])
