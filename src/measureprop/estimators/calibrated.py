"""Out-of-fold answers in the library: calibrated probabilities, and the labels to doubt."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, Seed, UnreachedWarning, check_number
from measureprop._labels import classes_and_codes
from measureprop._rows import MatrixLike, Rows
from measureprop.estimators.base import GraphClassifier, PartlyLabelledClassifier
from measureprop.estimators.kernel_machines import S3PCM
from measureprop.estimators.predictors import Predictor
from measureprop.graph.graph import Graph
from measureprop.posterior import Posterior, PosteriorView
from measureprop.refine.calibration import Calibration
from measureprop.refine.held_out import N_FOLDS, HeldOut, doubts, enough_of, stratified_parts
from measureprop.runtime import Runtime, runtime_or_default


def _check_kind(estimator: object) -> None:
    if not isinstance(estimator, GraphClassifier):
        raise InputError(
            f"This needs one of measureprop's graph estimators, not {type(estimator).__name__}."
        )


def _parts_of(model: Any, codes: np.ndarray, n_folds: int, seed: Seed) -> list[np.ndarray]:
    parts = stratified_parts(np.where(model.labelled_, codes, -1), n_folds, seed)
    if not parts:
        raise InputError("Each class has only one label, so none can be held out.")
    return parts


def _fits_without(
    parts: Sequence[np.ndarray], model: Any, X: MatrixLike, codes: np.ndarray, **extras: Any
) -> Iterator[Any]:
    """For each part, the fitted `model` as it would be without those labels."""
    for part in parts:
        hidden = codes < 0
        hidden[part] = True
        y = np.ma.masked_array(model.classes_[codes], hidden)
        with warnings.catch_warnings(action="ignore", category=UnreachedWarning):
            if isinstance(model, S3PCM):
                fold = copy(model).relabel(y, sample_weight=extras.get("sample_weight"))
            else:
                fold = clone(model).fit(X, y, graph=model.graph_, **extras)
        yield fold


def _decided_anew(calibration: Calibration, posterior: Posterior) -> Posterior:
    calibrated = calibration.apply(posterior)
    return PosteriorView(calibrated, posterior.classes, Posterior.best(calibrated))


@dataclass
class _CalibratedPredictor:
    source: Predictor
    calibration: Calibration

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return _decided_anew(self.calibration, self.source.posterior(X, classes, runtime))


class Calibrated(MetaEstimatorMixin, PartlyLabelledClassifier):
    """A graph estimator whose probabilities are right as often as they say.

    It is fitted once more for each fold of the labels, on the same graph. The labels should be a
    random sample of the rows. Predictions are the most probable classes, so they can differ from
    the estimator's own, above all where that has a `class_weight`.

    Parameters
    ----------
    estimator : MeasurePropagation, or any other of the estimators that take a graph
    n_folds : int
        With thousands of labels, only the first folds are used.
    random_state : int, RandomState or None
        Shuffles the labels.

    Attributes
    ----------
    estimator_ : estimator
        Fitted on all labels.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`.
    """

    def __init__(self, estimator: Any, *, n_folds: int = N_FOLDS, random_state: Seed = 0) -> None:
        self.estimator = estimator
        self.n_folds = n_folds
        self.random_state = random_state

    @property
    def unlabeled(self) -> object:  # type: ignore[override]
        return self.estimator.unlabeled

    @property
    def n_jobs(self) -> int | None:  # type: ignore[override]
        return self.estimator.n_jobs

    def check_settings(self) -> None:
        _check_kind(self.estimator)
        check_number("n_folds", self.n_folds, at_least=2, whole=True)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """The parameters are those of `MeasurePropagation.fit`."""
        self.check_settings()
        runtime = runtime_or_default(runtime, self.n_jobs)
        rows = self._checked_rows(X, reset=True)
        extras: dict[str, Any] = {"runtime": runtime}
        if sample_weight is not None:
            extras["sample_weight"] = sample_weight
        model = clone(self.estimator).fit(rows, y, graph=graph, **extras)
        _, codes = classes_and_codes(y, self.unlabeled, rows.shape[0])
        parts = enough_of(_parts_of(model, codes, self.n_folds, self.random_state))

        # A new row's answer is a mean over nodes, and so needs a calibration of its own.
        places_new_rows = model.graph_.geometry is not None
        as_nodes, as_new = [], []
        for part, fold in zip(
            parts, _fits_without(parts, model, rows, codes, **extras), strict=True
        ):
            as_nodes.append(HeldOut.of(fold.posterior_, part, codes[part]))
            if places_new_rows:
                answer = fold.predict_posterior(rows[part], runtime=runtime)
                as_new.append(HeldOut.of_whole(answer, codes[part]))

        self.estimator_ = model
        self.classes_ = model.classes_
        self.labelled_ = model.labelled_
        self.posterior_ = _decided_anew(HeldOut.joined(as_nodes).calibration(), model.posterior_)
        self.transduction_ = self.posterior_.labels
        for_new_rows = HeldOut.joined(as_new or as_nodes).calibration()
        self.predictor_ = _CalibratedPredictor(model.predictor_, for_new_rows)
        return self

    @property
    def label_distributions_(self) -> np.ndarray:
        """Each training row's distribution, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        return self.posterior_.probabilities()

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Each new row's distribution, of shape (n_queries, n_classes)."""
        return self.predict_posterior(X).probabilities()


def suspect_labels(
    model: GraphClassifier, X: MatrixLike, y: ArrayLike, n: int, *, random_state: Seed = 0
) -> np.ndarray:
    """The `n` labelled rows whose labels are most likely wrong, the most doubtful first.

    Each label is judged by a fit that did not see it. A class's only label can't be judged.

    Parameters
    ----------
    model : estimator
        One of those that take a graph, fitted on X and y. It is not changed.
    X, y
        As given to its `fit`.
    n : int
    random_state : int, RandomState or None
        Shuffles the labels into folds.
    """
    _check_kind(model)
    check_is_fitted(model)
    check_number("n", n, at_least=1, whole=True)
    classes, codes = classes_and_codes(y, model.unlabeled, model.graph_.n_nodes)
    if not np.array_equal(classes, model.classes_):
        raise InputError("y has other classes than the model was fitted on.")
    parts = _parts_of(model, codes, N_FOLDS, random_state)
    folds = zip(parts, _fits_without(parts, model, X, codes), strict=True)
    held = HeldOut.joined([HeldOut.of(fold.posterior_, part, codes[part]) for part, fold in folds])
    return held.rows[np.argsort(-doubts(held.log_probabilities(), held.truth), kind="stable")[:n]]
