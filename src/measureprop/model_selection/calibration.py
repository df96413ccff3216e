"""Calibrating a method's probabilities on labels that it did not see."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from measureprop.core.calibration import Calibration, estimate_log_prior
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.core.rows import MatrixLike, Rows
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method, as_estimator
from measureprop.estimators.predictors import Predictor
from measureprop.graph.graph import Graph
from measureprop.model_selection.folds import (
    N_FOLDS,
    make_folds,
    make_validation_folds,
    require_folds,
    take_enough_folds,
)
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.on_arrays import MetaEstimator
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import Seed, check_number

MIN_TO_CALIBRATE = 10  # held-out labels
ENOUGH_TO_CALIBRATE = 2000  # More held-out labels than this would hardly change a calibration.
logger = logging.getLogger(__name__)


def compute_label_prior(y: np.ndarray) -> np.ndarray:
    """Return the log of the smoothed share of the labels in `y`, for each class that has any."""
    classes, codes = np.unique(y[y >= 0], return_inverse=True)
    return estimate_log_prior(codes, len(classes))


@dataclass(frozen=True)
class Calibrations:
    """One calibration for the rows of the fit and one for new rows, whose answers are flatter."""

    of_nodes: Calibration | None = None  # None leaves the estimator's own probabilities.
    of_new_rows: Calibration | None = None
    n_labels: int = 0  # the number of held-out labels that they were fitted on
    held_out: HeldOut | None = None  # the estimator's own answers for those labels

    @classmethod
    def fit(cls, held: HeldOut) -> Self:
        as_new = held.new_row_log_odds
        of_new_rows = None if as_new is None else Calibration.fit(as_new, held.truth)
        of_nodes = held.calibration
        return cls(of_nodes, of_new_rows, len(held.rows), replace(held, new_row_log_odds=None))

    def apply(self, posterior: Posterior) -> Posterior:
        return self.of_nodes.apply(posterior) if self.of_nodes else posterior

    def calibrate_held_out(self) -> HeldOut:
        """Return the answers that `fit` was given, with calibrated log probabilities."""
        assert self.held_out is not None and self.of_nodes is not None
        return self.held_out.with_calibration(self.of_nodes)

    def with_prior_of(self, y: np.ndarray) -> Self:
        """Keep the weights, but take the class prior from the labels of another fit."""
        log_prior = compute_label_prior(y)
        return replace(
            self,
            of_nodes=self.of_nodes and replace(self.of_nodes, log_prior=log_prior),
            of_new_rows=self.of_new_rows and replace(self.of_new_rows, log_prior=log_prior),
        )


def make_calibration_folds(dataset: Dataset, y: np.ndarray, seed: Seed) -> list[np.ndarray]:
    return take_enough_folds(make_validation_folds(dataset, y, seed), ENOUGH_TO_CALIBRATE)


def calibrate(
    task: Task,
    estimator: PartlyLabelledClassifier,
    y: np.ndarray,
    folds: list[np.ndarray] | None = None,
    *,
    for_new_rows: bool,
) -> Calibrations:
    """Calibrate by one further fit for each fold, or by default on `make_calibration_folds`."""
    folds = make_calibration_folds(task.dataset, y, task.seed) if folds is None else folds
    if sum(map(len, folds)) < MIN_TO_CALIBRATE:
        if for_new_rows or task.dataset.origin.exports:
            logger.warning("There are too few labels to calibrate on: confidences only rank rows.")
        return Calibrations()
    with stage("calibrate"):
        return Calibrations.fit(task.out_of_fold(estimator, y, folds, for_new_rows=for_new_rows))


@dataclass
class CalibratedPredictor:
    """Another predictor, with calibrated probabilities."""

    source: Predictor
    calibration: Calibration

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return self.calibration.apply(self.source.posterior(X, classes, runtime))


class Calibrated(MetaEstimator):
    """A classifier whose probabilities match how often its answers are right.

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

    @property
    def unlabeled(self) -> object:  # type: ignore[override]
        return as_estimator(self.estimator).unlabeled

    @property
    def n_jobs(self) -> int | None:  # type: ignore[override]
        return as_estimator(self.estimator).n_jobs

    @property
    def takes_raw_rows(self) -> bool:
        return as_estimator(self.estimator).takes_raw_rows

    def get_graph_params(self) -> dict[str, Any]:
        return as_estimator(self.estimator).get_graph_params()

    def set_graph_params(self, **settings: Any) -> Self:
        return self.set_params(estimator=as_estimator(self.estimator).set_graph_params(**settings))

    def check_settings(self) -> None:
        check_number("n_folds", self.n_folds, at_least=2, whole=True)
        Method.wrap(self.estimator).check_settings()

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
        estimator = as_estimator(self.estimator)
        options = {"sample_weight": sample_weight, "graph": graph, "runtime": runtime}
        task = self._make_task(estimator, X, y, **options)
        codes = task.dataset.labels
        weighted = codes if task.sample_weight is None else np.where(task.sample_weight, codes, -1)
        folds = require_folds(make_folds(task.dataset, weighted, self.random_state, self.n_folds))
        folds = take_enough_folds(folds, ENOUGH_TO_CALIBRATE)
        calibrations = calibrate(task, estimator, codes, folds, for_new_rows=True)
        self._copy_results(task.fit(estimator, codes), weighted)
        self.posterior_ = calibrations.apply(self.posterior_)
        if calibrations.of_new_rows:
            self.predictor_ = CalibratedPredictor(self.predictor_, calibrations.of_new_rows)
        return self
