"""A classifier from outside measureprop, fitted on the classes 0, 1, ..., as a predictor."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from measureprop._checks import InputError, Seed
from measureprop._proportions import SAMPLE_ROWS, offsets_for
from measureprop._rows import EVERY_ROW, Index, Matrix, Rows, Subset, blocks_of, row_numbers
from measureprop.posterior import Posterior, PosteriorView, TablePosterior
from measureprop.runtime import Runtime

LEAST_VOTE = 1e-3  # a forest gives exact zeros, which no offset could move


def plain_copy(rows: Rows) -> Matrix:
    """An ordinary array or sparse matrix, which other people's code may write to."""
    values = rows[:]
    return values.copy() if sp.issparse(values) else np.array(values)


def estimators_in(estimator: Any) -> list[Any]:
    """The estimator, and those within it."""
    values = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return [estimator, *(value for value in values if hasattr(value, "fit"))]


def is_scikit_learns(estimator: Any) -> bool:
    """Through and through."""
    return all(type(part).__module__.startswith("sklearn.") for part in estimators_in(estimator))


@contextmanager
def refusals_as_input_errors(estimator: Any) -> Iterator[None]:
    """scikit-learn's objections to data or settings; the user's own code keeps its traceback."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if isinstance(error, InputError) or not is_scikit_learns(estimator):
            raise
        raise InputError(f"{type(estimator).__name__}: {error}") from error


def seed_unseeded(classifier: Any, seed: Seed) -> None:
    """Set every `random_state` within a scikit-learn estimator that is still None."""
    if hasattr(classifier, "get_params"):
        for name, value in classifier.get_params().items():
            if name.endswith("random_state") and value is None:
                classifier.set_params(**{name: seed})


def as_distributions(masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that sum to 1, and which of them had any mass; the others become uniform."""
    totals = masses.sum(axis=1, keepdims=True)
    has_mass = np.isfinite(totals) & (totals > 0)
    uniform = np.full(masses.shape, 1 / masses.shape[1])
    return np.divide(masses, totals, out=uniform, where=has_mass), has_mass[:, 0]


@dataclass
class OutsideClassifier:
    """Checks what the classifier answers. Its probabilities are for the classes `columns`."""

    classifier: Any
    columns: np.ndarray
    n_classes: int
    has_probabilities: bool
    offsets: np.ndarray | None = None  # added to the logarithms of the probabilities

    def with_proportions(self, X: Rows, wanted: np.ndarray) -> OutsideClassifier:
        """The same classifier, shifted so that each class gets its share `wanted` of these rows."""
        sample = Subset(X, np.arange(0, X.shape[0], X.shape[0] // SAMPLE_ROWS + 1))
        logs = np.log(self.probabilities(sample) + LEAST_VOTE)
        return replace(self, offsets=offsets_for(logs, wanted))

    def _refusal(self, what: str) -> InputError:
        return InputError(f"{type(self.classifier).__name__}.{what}")

    def _ask(self, method: str, block: Matrix) -> np.ndarray:
        with refusals_as_input_errors(self.classifier):
            return np.asarray(getattr(self.classifier, method)(plain_copy(block)))

    def best(self, X: Rows) -> np.ndarray:
        if self.offsets is not None:
            return np.concatenate([self.probabilities(b).argmax(axis=1) for _, b in blocks_of(X)])
        best = np.empty(X.shape[0], np.int32)
        for where, block in blocks_of(X):
            predicted = self._ask("predict", block)
            if predicted.shape not in ((block.shape[0],), (block.shape[0], 1)):
                raise self._refusal(
                    f"predict gave the shape {predicted.shape} for {block.shape[0]} rows; "
                    "expected one class for each."
                )
            unknown = predicted[~np.isin(predicted, self.columns)]
            if len(unknown) and unknown[0] == -1:
                raise self._refusal(
                    "predict gave -1, which marks the unlabelled rows. If it should learn from the "
                    "labelled rows alone, set method.supervised=true."
                )
            if len(unknown):
                raise self._refusal(f"predict gave {unknown[0]}, which is no class of its y.")
            best[where] = predicted.ravel()
        return best

    def probabilities(self, X: Rows) -> np.ndarray:
        if not self.has_probabilities:
            return np.eye(self.n_classes)[self.best(X)]
        probabilities = np.zeros((X.shape[0], self.n_classes))
        for where, block in blocks_of(X):
            given = self._ask("predict_proba", block).astype(float)
            expected = (block.shape[0], len(self.columns))
            if given.shape != expected:
                raise self._refusal(
                    f"predict_proba gave the shape {given.shape}; expected {expected}, "
                    "a column for each class."
                )
            if not np.isfinite(given).all():
                raise self._refusal("predict_proba gave NaN or infinity.")
            if (given < 0).any():
                raise self._refusal("predict_proba gave a negative number.")
            probabilities[where, self.columns] = as_distributions(given)[0]
        if self.offsets is None:
            return probabilities
        return softmax(np.log(probabilities + LEAST_VOTE) + self.offsets, axis=1)

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return _OutsidePosterior(self, X, classes)


class _OutsidePosterior(Posterior):
    def __init__(self, model: OutsideClassifier, X: Rows, classes: np.ndarray) -> None:
        super().__init__(classes, X.shape[0])
        self.has_probabilities = model.has_probabilities
        self._model = model
        self._X = X

    def _subset(self, rows: Index) -> Subset:
        return Subset(self._X, row_numbers(rows, len(self)))

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self.probabilities(rows)

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._model.probabilities(self._subset(rows))

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._model.best(self._subset(rows))


def transduced_posterior(
    model: OutsideClassifier, classes: np.ndarray, n_rows: int
) -> Posterior | None:
    """The classifier's own answer for its training rows, if it keeps one as LabelSpreading does.

    Labels without their distributions are no answer where `predict_proba` could contradict them:
    SelfTrainingClassifier keeps its pseudo-labels under the same name.
    """
    labels = getattr(model.classifier, "transduction_", None)
    distributions = getattr(model.classifier, "label_distributions_", None)
    if labels is None or np.shape(labels) != (n_rows,) or not np.isin(labels, model.columns).all():
        return None
    if distributions is None and model.has_probabilities:
        return None
    best = np.asarray(labels, np.int32)
    masses = np.zeros((n_rows, model.n_classes))
    if distributions is None:
        masses[np.arange(n_rows), best] = 1
    else:
        masses[:, model.columns] = distributions
    probabilities, reached = as_distributions(masses)
    table = TablePosterior(classes, probabilities, np.asarray, reached)
    table.has_probabilities = distributions is not None
    return PosteriorView(table, classes, best)
