"""The one loop over folds, and the answers that it collects for labels that a fit did not see."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from measureprop.core.calibration import Calibration
from measureprop.core.dataset import Dataset, without_labels
from measureprop.core.posterior import BLOCK_ROWS, Posterior
from measureprop.core.proportions import NOT_KEPT
from measureprop.estimators.method import Method
from measureprop.graph.graph import Graph
from measureprop.model_selection.folds import (
    N_FOLDS,
    folds_of,
    require_folds,
)
from measureprop.model_selection.learner import Fitted, Learner
from measureprop.model_selection.task import task_on_arrays
from measureprop.runtime.progress import report_progress
from measureprop.runtime.settings import Runtime
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import Seed, UnreachedWarning, check_number
from measureprop.utils.warnings import filter_warnings

Reading = TypeVar("Reading")


@contextmanager
def ignore_answer_warnings() -> Iterator[None]:
    """Silence the warnings about unreached rows and class sizes, in a fit that is not final."""
    with filter_warnings("ignore", UnreachedWarning), filter_warnings("ignore", message=NOT_KEPT):
        yield


def fit_without_each_fold(
    learners: Sequence[Learner],
    y: np.ndarray,
    folds: Sequence[np.ndarray],
    read: Callable[[Fitted, np.ndarray], Reading],
) -> list[list[Reading]]:
    """Fit each learner without each fold's labels, and return `read(fitted, fold)` by learner.

    Only one fit is in memory at a time. Within a fold, a learner may start from the solution of
    the one before it. A start from another fold would know the held-out labels.
    """
    readings: list[list[Reading]] = [[] for _ in learners]
    for number, fold in enumerate(folds):
        fewer, fitted = without_labels(y, fold), None
        for done, (learner, own) in enumerate(zip(learners, readings, strict=True), start=1):
            fitted = fitted if learner.method.starts_warm else None
            with ignore_answer_warnings():  # The fit on all labels gives them once.
                fitted = learner.fit(fewer, start=fitted)
            own.append(read(fitted, fold))
            report_progress("fits", number * len(learners) + done, len(folds) * len(learners))
    return readings


@dataclass(frozen=True)
class HeldOut:
    """A method's answers for labelled rows, each from a fit that did not see that row's label.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    rows : ndarray of shape (n_held_out,)
        The row numbers, ascending.
    truth, best : ndarray of shape (n_held_out,)
        The index in `classes` of each row's given label, and of its predicted one.
    log_odds : ndarray of shape (n_held_out, n_classes)
        As in `Posterior.log_odds`.
    """

    classes: np.ndarray
    rows: np.ndarray
    truth: np.ndarray
    best: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def read(
        cls, posterior: Posterior, dataset: Dataset, fold: np.ndarray, at: np.ndarray | None = None
    ) -> Self:
        """Read the answers for `fold`, from the posterior's rows `at` if it has other numbers."""
        at = fold if at is None else at
        log_odds = np.empty((len(fold), len(posterior.classes)))
        for block in row_blocks(len(fold), BLOCK_ROWS):
            log_odds[block] = posterior.log_odds(at[block])
        truth = pd.Index(posterior.classes).get_indexer(dataset.classes)[dataset.labels[fold]]
        return cls(posterior.classes, fold, truth, posterior.best(at), log_odds)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        order = np.argsort(np.concatenate([part.rows for part in parts]))
        columns = zip(*((p.rows, p.truth, p.best, p.log_odds) for p in parts), strict=True)
        return cls(parts[0].classes, *(np.concatenate(column)[order] for column in columns))

    def subset(self, mask: np.ndarray) -> Self:
        columns = (self.rows, self.truth, self.best, self.log_odds)
        return type(self)(self.classes, *(column[mask] for column in columns))

    def calibrated_by(self, calibration: Calibration) -> Self:
        """Return the same answers, with calibrated log probabilities as their `log_odds`."""
        return replace(self, log_odds=calibration.log_probabilities(self.log_odds))

    def calibration(self) -> Calibration:
        return Calibration.fit(self.log_odds, self.truth)

    def log_probabilities(self, *, with_prior: bool = True) -> np.ndarray:
        """Return each row's calibrated log probabilities, of shape (n_held_out, n_classes)."""
        calibration = self.calibration() if with_prior else self.calibration().without_prior()
        blocks = row_blocks(len(self.rows), BLOCK_ROWS)
        return np.concatenate([calibration.log_probabilities(self.log_odds[b]) for b in blocks])

    def losses(self) -> np.ndarray:
        """Return each row's log loss, after the answers are scaled but not shifted to any class."""
        return -self.log_probabilities(with_prior=False)[np.arange(len(self.rows)), self.truth]


def held_out_answers(learner: Learner, y: np.ndarray, folds: Sequence[np.ndarray]) -> HeldOut:
    def read(fitted: Fitted, fold: np.ndarray) -> HeldOut:
        return HeldOut.read(fitted.posterior, learner.task.dataset, fold)

    return HeldOut.joined(fit_without_each_fold([learner], y, folds, read)[0])


def out_of_fold(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_folds: int = N_FOLDS,
    graph: Graph | None = None,
    runtime: Runtime | None = None,
    random_state: Seed = 0,
) -> HeldOut:
    """Predict each labelled row by a fit that has all rows, but not the labels of that row's fold.

    The graph is built once. A class's only label is never held out, and so is not in the result.

    Parameters
    ----------
    estimator : classifier, Pipeline or Method
        It is copied, and so stays as it is.
    X, y
        As the estimator's `fit` takes them, with -1, None or NaN for an unlabelled row.
    n_folds : int
    graph, runtime
        As in `MeasurePropagation.fit`.
    random_state : int, RandomState or None
        Shuffles the labels, and seeds an estimator that has no seed.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from measureprop import MeasurePropagation
    >>> X, y = load_iris(return_X_y=True)
    >>> y[1::2] = -1
    >>> held = out_of_fold(MeasurePropagation(), X, y)
    >>> len(held.rows), bool((held.best == held.truth).mean() > 0.9)
    (75, True)
    """
    check_number("n_folds", n_folds, at_least=2, whole=True)
    method = Method.of(estimator)
    task = task_on_arrays(method, X, y, seed=random_state, graph=graph, runtime=runtime)
    codes = task.dataset.labels
    folds = require_folds(folds_of(task.dataset, codes, random_state, n_folds))
    return held_out_answers(Learner(task, method), codes, folds)
