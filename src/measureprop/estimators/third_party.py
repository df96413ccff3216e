"""Calling third-party classifiers, which are fitted on class codes, and checking their output."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import sklearn
from scipy.special import softmax

from measureprop.core.posterior import Posterior, PosteriorView, TablePosterior
from measureprop.core.proportions import SAMPLE_ROWS, fit_offsets
from measureprop.core.rows import ALL_ROWS, Index, Matrix, Rows, Subset, iter_blocks, to_row_numbers
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.predictors import expand_binary_scores
from measureprop.runtime import Runtime
from measureprop.utils.checks import InputError, Seed, choose_wording
from measureprop.utils.warnings import filter_warnings

# This is added to probabilities before an offset shifts their logarithms. A forest gives exact
# zeros, which no offset could move.
PROBABILITY_FLOOR = 1e-3
CLASS_SETTINGS = ("class_weight", "class_proportions")  # parameters that may be keyed by class


def copy_rows(rows: Rows) -> Matrix:
    """Copy rows into an ordinary array or sparse matrix, which third-party code may write to."""
    values = rows[:]
    return np.array(values) if isinstance(values, np.ndarray) else values.copy()


def list_params(estimator: Any, *, deep: bool = True) -> dict[str, Any]:
    """Return `get_params`, or nothing for a plain class that has no such method."""
    if not hasattr(estimator, "get_params"):
        return {}
    params = estimator.get_params()  # A plain class's own `get_params` may take no argument.
    return params if deep else {name: value for name, value in params.items() if "__" not in name}


def list_estimators(estimator: Any) -> list[Any]:
    """Return the estimator, and every estimator inside it."""
    values = list_params(estimator).values()
    return [estimator, *(value for value in values if hasattr(value, "fit"))]


def is_from_scikit_learn(estimator: Any) -> bool:
    """Return whether the estimator, and all estimators inside it, are scikit-learn's."""
    return all(type(part).__module__.startswith("sklearn.") for part in list_estimators(estimator))


def get_final_step(estimator: Any) -> Any:
    """Return the last step of a pipeline, or the estimator itself if it is no pipeline."""
    is_pipeline = hasattr(estimator, "steps") and isinstance(estimator, sklearn.pipeline.Pipeline)
    return get_final_step(estimator[-1]) if is_pipeline else estimator


def advise_supervised() -> str:
    how = choose_wording(
        python="pass Method(..., supervised=True)", command="set method.supervised=true"
    )
    return f"To fit it on the labelled rows alone, {how}."


@contextmanager
def refusals_as_input_errors(estimator: Any) -> Iterator[None]:
    """Turn scikit-learn's errors into `InputError`. The user's own code keeps its traceback."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if isinstance(error, InputError) or not is_from_scikit_learn(estimator):
            raise
        raise InputError(f"{type(estimator).__name__}: {error}") from error


def allowing_many_classes() -> AbstractContextManager[None]:
    """Silence the warning that y looks like a regression target, which few labels can cause."""
    return filter_warnings("ignore", message="The number of unique classes")


def seed_unseeded(classifier: Any, seed: Seed) -> None:
    """Set every `random_state` within a classifier that is still None."""
    for name, value in list_params(classifier).items():
        if name.endswith("random_state") and value is None:
            classifier.set_params(**{name: seed})
    for part in list_estimators(classifier):  # A plain class has no set_params.
        if getattr(part, "__dict__", {}).get("random_state", seed) is None:
            part.random_state = seed


def use_class_codes(classifier: Any, classes: np.ndarray) -> None:
    """Prepare a classifier for a y that holds each row's index in `classes`, or -1.

    Settings that are keyed by these classes are keyed by their indices instead.
    """
    codes = {label: code for code, label in enumerate(classes.tolist())}
    for part in list_estimators(classifier):
        for name, value in list_params(part, deep=False).items():
            if name == "unlabeled" and isinstance(part, PartlyLabelledClassifier):
                part.set_params(unlabeled=-1)
            elif name in CLASS_SETTINGS and isinstance(value, Mapping) and {*value} <= {*codes}:
                part.set_params(**{name: {codes[label]: value[label] for label in value}})


def _normalize_rows(masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalise rows, and return which had any mass. The others become uniform."""
    totals = masses.sum(axis=1, keepdims=True)
    has_mass = np.isfinite(totals) & (totals > 0)
    uniform = np.full(masses.shape, 1 / masses.shape[1])
    return np.divide(masses, totals, out=uniform, where=has_mass), has_mass[:, 0]


@dataclass
class ThirdPartyClassifier:
    """The predictor of a fitted classifier, which has seen only the classes in `columns`."""

    classifier: Any
    columns: np.ndarray
    n_classes: int
    has_probabilities: bool
    offsets: np.ndarray | None = None  # added to the logarithms of the probabilities
    from_decisions: bool = False  # whether a softmax of decision_function gives the probabilities

    def with_proportions(self, X: Rows, wanted: np.ndarray) -> Self:
        """Shift the classifier so that each class gets its share `wanted` of these rows."""
        sample = Subset(X, np.arange(0, X.shape[0], X.shape[0] // SAMPLE_ROWS + 1))
        logs = np.log(self.probabilities(sample) + PROBABILITY_FLOOR)
        return replace(self, offsets=fit_offsets(logs, wanted))

    def _make_error(self, what: str) -> InputError:
        return InputError(f"{type(self.classifier).__name__}.{what}")

    def _call(self, method: str, block: Matrix) -> np.ndarray:
        with refusals_as_input_errors(self.classifier):
            return np.asarray(getattr(self.classifier, method)(copy_rows(block)))

    def best(self, X: Rows) -> np.ndarray:
        if self.offsets is not None:
            return np.concatenate([self.probabilities(b).argmax(axis=1) for _, b in iter_blocks(X)])
        best = np.empty(X.shape[0], np.int32)
        for where, block in iter_blocks(X):
            predicted = self._call("predict", block)
            if predicted.shape not in ((block.shape[0],), (block.shape[0], 1)):
                raise self._make_error(
                    f"predict gave the shape {predicted.shape} for {block.shape[0]} rows; "
                    "expected one class for each."
                )
            unknown = predicted[~np.isin(predicted, self.columns)]
            if len(unknown) and unknown[0] == -1:
                raise self._make_error(
                    f"predict gave -1, which marks the unlabelled rows. {advise_supervised()}"
                )
            if len(unknown):
                raise self._make_error(f"predict gave {unknown[0]}, which is no class of its y.")
            best[where] = predicted.ravel()
        return best

    def probabilities(self, X: Rows) -> np.ndarray:
        if not self.has_probabilities:
            return np.eye(self.n_classes)[self.best(X)]
        probabilities = np.zeros((X.shape[0], self.n_classes))
        for where, block in iter_blocks(X):
            if self.from_decisions:
                decisions = self._call("decision_function", block).reshape(block.shape[0], -1)
                given = softmax(expand_binary_scores(decisions), axis=1)
            else:
                given = self._call("predict_proba", block).astype(float)
            expected = (block.shape[0], len(self.columns))
            if given.shape != expected:
                raise self._make_error(
                    f"predict_proba gave the shape {given.shape}; expected {expected}, "
                    "a column for each class."
                )
            if not np.isfinite(given).all():
                raise self._make_error("predict_proba gave NaN or infinity.")
            if (given < 0).any():
                raise self._make_error("predict_proba gave a negative number.")
            probabilities[where, self.columns] = _normalize_rows(given)[0]
        if self.offsets is None:
            return probabilities
        return softmax(np.log(probabilities + PROBABILITY_FLOOR) + self.offsets, axis=1)

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return _ThirdPartyPosterior(self, X, classes)


class _ThirdPartyPosterior(Posterior):
    def __init__(self, model: ThirdPartyClassifier, X: Rows, classes: np.ndarray) -> None:
        super().__init__(classes, X.shape[0])
        self.has_probabilities = model.has_probabilities
        self._model = model
        self._X = X

    def _subset(self, rows: Index) -> Subset:
        return Subset(self._X, to_row_numbers(rows, len(self)))

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self.probabilities(rows)

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._model.probabilities(self._subset(rows))

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._model.best(self._subset(rows))


def read_transduction(
    model: ThirdPartyClassifier, classes: np.ndarray, n_rows: int
) -> Posterior | None:
    """Return the answers that a classifier stored for its training rows, as LabelSpreading does.

    `transduction_` without distributions is not used if there is a `predict_proba`, because
    SelfTrainingClassifier keeps its pseudo-labels under that name.
    """
    last = get_final_step(model.classifier)
    if isinstance(getattr(last, "posterior_", None), Posterior):
        return PosteriorView(last.posterior_, classes)
    labels = getattr(last, "transduction_", None)
    distributions = getattr(last, "label_distributions_", None)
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
    probabilities, reached = _normalize_rows(masses)
    table = TablePosterior(classes, probabilities, np.asarray, reached)
    table.has_probabilities = distributions is not None
    return PosteriorView(table, classes, best)
