"""Training one-vs-rest classifiers on a deformed kernel.

Deformation shrinks a kernel by an unknown factor, so it is centred on the labelled points and
scaled to a mean diagonal of 1. C and the ridge then mean the same for every data set and for both
machines.
"""

from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.utils.extmath import row_norms

MAX_DUAL_ROWS = 8000  # With more labels, their Gram matrix costs more than a primal solver.
MIN_RELATIVE_SCALE = 1e-14  # A centred kernel under this share of the uncentred one is rounding.


class Loss(NamedTuple):
    """The loss: "hinge" with its C, or "squared" with its ridge."""

    name: str
    C: float
    ridge: float


def _find_two_class_columns(targets: np.ndarray) -> np.ndarray:
    """Find the columns with examples on both sides. Any other is fitted by its intercept alone."""
    return np.flatnonzero((targets > 0).any(axis=0) & (targets <= 0).any(axis=0))


def fit_gram(
    gram: np.ndarray, targets: np.ndarray, loss: Loss, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `gram @ coefficients + intercepts` to targets in [-1, 1], and return those two."""
    weights = np.ones(len(gram)) if weights is None else weights
    shares = weights / weights.sum()
    means = shares @ gram
    centred = gram - means - means[:, None] + means @ shares
    scale = max(shares @ centred.diagonal(), MIN_RELATIVE_SCALE * gram.diagonal().mean(), 1e-300)
    centred /= scale
    coefficients = np.zeros(targets.shape)
    intercepts = shares @ targets
    if loss.name == "squared":
        system = centred + np.diag(loss.ridge / weights)
        coefficients = np.linalg.solve(system, targets - intercepts)
    else:
        for column in _find_two_class_columns(targets):
            svm = sklearn.svm.SVC(C=loss.C, kernel="precomputed", tol=1e-5, max_iter=10_000_000)
            svm.fit(centred, targets[:, column] > 0, sample_weight=weights)
            coefficients[svm.support_, column] = svm.dual_coef_[0]
            intercepts[column] = svm.intercept_[0]
    coefficients = (coefficients - np.outer(shares, coefficients.sum(axis=0))) / scale
    return coefficients, intercepts - means @ coefficients


def fit_features(
    features: np.ndarray, targets: np.ndarray, loss: Loss, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `features @ slopes + intercepts` to targets in [-1, 1], and return those two."""
    mean = np.average(features, axis=0, weights=weights)
    centred = features - mean
    if len(features) <= MAX_DUAL_ROWS:
        coefficients, intercepts = fit_gram(centred @ centred.T, targets, loss, weights)
        slopes = centred.T @ coefficients
        return slopes, intercepts - mean @ slopes
    scale = np.sqrt(np.average(row_norms(centred, squared=True), weights=weights)) or 1.0
    centred /= scale
    slopes = np.zeros((features.shape[1], targets.shape[1]))
    intercepts = np.average(targets, axis=0, weights=weights)
    if loss.name == "squared":
        ridge = sklearn.linear_model.Ridge(loss.ridge).fit(centred, targets, sample_weight=weights)
        slopes[:] = ridge.coef_.reshape(targets.shape[1], -1).T
    else:
        for column in _find_two_class_columns(targets):
            svm = sklearn.svm.LinearSVC(
                C=loss.C, loss="hinge", tol=0.1, max_iter=100_000, random_state=0
            )
            svm.fit(centred, targets[:, column] > 0, sample_weight=weights)
            slopes[:, column] = svm.coef_[0]
            intercepts[column] = svm.intercept_[0]
    return slopes / scale, intercepts - mean @ slopes / scale
