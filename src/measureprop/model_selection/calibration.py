"""Calibrating a method's probabilities on labels that it did not see."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from measureprop.core.calibration import Calibration, log_shares
from measureprop.core.posterior import Posterior
from measureprop.core.rows import MatrixLike, Rows, Subset
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method
from measureprop.estimators.predictors import CalibratedPredictor
from measureprop.estimators.third_party import final_step
from measureprop.graph.graph import Graph
from measureprop.model_selection.folds import N_FOLDS, first_folds, folds_of, require_folds
from measureprop.model_selection.held_out import HeldOut, fit_without_each_fold
from measureprop.model_selection.learner import Fitted, Learner, Wrapper
from measureprop.model_selection.suspects import contradicted_rows
from measureprop.model_selection.task import rows_for, task_on_arrays
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import Seed, check_number

MIN_TO_CALIBRATE = 10  # held-out labels
logger = logging.getLogger(__name__)


class Answers(NamedTuple):
    """A method's answers for held-out labels: as rows of the fit, and as if they were new rows."""

    as_nodes: HeldOut
    as_new_rows: HeldOut | None


def answers_on_folds(
    learner: Learner, y: np.ndarray, folds: list[np.ndarray], for_new_rows: bool
) -> Answers:
    """Fit once without each fold's labels, and collect the answers for them."""
    dataset, runtime = learner.task.dataset, learner.task.runtime
    # The answers as nodes also serve for new rows in two cases: a supervised classifier treats all
    # rows as new, and a graph of given edges can't place new rows at all.
    is_alike = learner.method.is_supervised
    is_alike |= learner.method.takes_graph and learner.task.has_given_edges

    def read(fitted: Fitted, fold: np.ndarray) -> tuple[HeldOut, HeldOut]:
        as_nodes = HeldOut.read(fitted.posterior, dataset, fold)
        if is_alike or not for_new_rows:
            return as_nodes, as_nodes
        as_new = fitted.posterior_of(Subset(dataset.rows, fold), runtime)
        return as_nodes, HeldOut.read(as_new, dataset, fold, np.arange(len(fold)))

    as_nodes, as_new = zip(*fit_without_each_fold([learner], y, folds, read)[0], strict=True)
    return Answers(HeldOut.joined(as_nodes), HeldOut.joined(as_new) if for_new_rows else None)


class Calibrations(NamedTuple):
    """One calibration for the rows of the fit and one for new rows, whose answers are flatter."""

    of_nodes: Calibration | None = None  # None leaves the method's own probabilities.
    of_new_rows: Calibration | None = None
    contradicted: Sequence[int] = ()  # the rows whose labels the fits on folds found unlikely
    n_labels: int = 0  # the number of held-out labels that they were fitted on
    answers: HeldOut | None = None  # the method's own answers for those labels

    @classmethod
    def of(cls, answers: Answers) -> "Calibrations":
        held, as_new = answers
        of_new_rows = as_new.calibration() if as_new else None
        return cls(held.calibration(), of_new_rows, contradicted_rows(held), len(held.rows), held)

    def applied(self, posterior: Posterior) -> Posterior:
        return self.of_nodes.apply(posterior) if self.of_nodes else posterior

    def recounted(self, y: np.ndarray) -> "Calibrations":
        """Keep the weights, but take the class prior from the labels of a later fit."""
        classes, codes = np.unique(y[y >= 0], return_inverse=True)
        log_prior = log_shares(codes, len(classes))
        both = (part and replace(part, log_prior=log_prior) for part in self[:2])
        return Calibrations(next(both), next(both), self.contradicted, self.n_labels)


def calibrate(
    learner: Learner, y: np.ndarray, folds: list[np.ndarray], *, for_new_rows: bool
) -> Calibrations:
    """Calibrate by one further fit for each fold."""
    if sum(map(len, folds)) < MIN_TO_CALIBRATE:
        if for_new_rows or learner.task.dataset.origin.exports:
            logger.warning("There are too few labels to calibrate on: confidences only rank rows.")
        return Calibrations()
    with stage("calibrate"):
        return Calibrations.of(answers_on_folds(learner, y, folds, for_new_rows))


class Calibrated(Wrapper):
    """A classifier whose probabilities are right as often as they say.

    The estimator is fitted once more for each fold of the labels, on the same graph. The labels
    should be a random sample of the rows. Every row keeps the class that the estimator gives it,
    so class weights and class proportions stay in force.

    Parameters
    ----------
    estimator : classifier, Pipeline or Method
    n_folds : int
        With thousands of labels, only the first folds are used.
    random_state : int, RandomState or None
        Shuffles the labels, and seeds an estimator that has no seed.

    Attributes
    ----------
    estimator_ : estimator
        A copy that is fitted on all labels.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from measureprop import MeasurePropagation
    >>> X, truth = load_digits(return_X_y=True)
    >>> y = truth.copy()
    >>> y[200:] = -1
    >>> model = Calibrated(MeasurePropagation()).fit(X, y)
    >>> is_sure = model.posterior_.confidence() > 0.9
    >>> bool((model.transduction_ == truth)[is_sure].mean() > 0.9)
    True
    """

    def __init__(self, estimator: Any, *, n_folds: int = N_FOLDS, random_state: Seed = 0) -> None:
        self.estimator = estimator
        self.n_folds = n_folds
        self.random_state = random_state

    def _inner(self, name: str, default: Any) -> Any:
        last = final_step(Method.of(self.estimator).estimator)
        return getattr(last, name) if isinstance(last, PartlyLabelledClassifier) else default

    @property
    def unlabeled(self) -> object:  # type: ignore[override]
        return self._inner("unlabeled", -1)

    @property
    def n_jobs(self) -> int | None:  # type: ignore[override]
        return self._inner("n_jobs", None)

    def check_settings(self) -> None:
        check_number("n_folds", self.n_folds, at_least=2, whole=True)

    def _checked_rows(self, X: MatrixLike, *, reset: bool) -> Rows:
        method = Method.of(self.estimator)
        if method.is_ours:
            return super()._checked_rows(X, reset=reset)
        return rows_for(method, validate_data(self, X, reset=reset, skip_check_array=True))

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Fit and calibrate. The parameters are those of `MeasurePropagation.fit`."""
        self.check_settings()
        method, rows = Method.of(self.estimator), self._checked_rows(X, reset=True)
        options: dict[str, Any] = {"graph": graph, "runtime": runtime, "seed": self.random_state}
        task = task_on_arrays(method, rows, y, sample_weight=sample_weight, **options)
        learner, codes = Learner(task, method), task.dataset.labels
        counted = codes if task.sample_weight is None else np.where(task.sample_weight, codes, -1)
        fitted = learner.fit(codes)
        folds = require_folds(folds_of(task.dataset, counted, self.random_state, self.n_folds))
        calibrations = calibrate(learner, codes, first_folds(folds), for_new_rows=True)
        predictor = fitted.predictor
        if calibrations.of_new_rows:
            predictor = CalibratedPredictor(predictor, calibrations.of_new_rows)
        posterior = calibrations.applied(fitted.posterior)
        return self._adopt(replace(fitted, posterior=posterior, predictor=predictor), counted)
