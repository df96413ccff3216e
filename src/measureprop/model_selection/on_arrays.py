"""Making a `Task` from the X and y of a scikit-learn style call, to select models on it."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin

from measureprop.core.dataset import Dataset, Origin, split_by_label
from measureprop.core.labels import encode_training_labels
from measureprop.core.rows import LazyRows, check_rows
from measureprop.estimators.base import PartlyLabelledClassifier, wrap_raw_rows
from measureprop.estimators.labels import validate_sample_weight
from measureprop.estimators.method import Method, as_estimator
from measureprop.graph.csr import check_weights
from measureprop.graph.graph import Graph
from measureprop.model_selection.copies import group_copies
from measureprop.model_selection.folds import N_FOLDS, make_folds, require_folds
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.task import Task
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.utils.checks import Seed, check_number


def make_task(
    estimator: PartlyLabelledClassifier,
    X: Any,
    y: ArrayLike,
    *,
    seed: Seed,
    graph: Graph | None = None,
    runtime: Runtime | None = None,
    sample_weight: ArrayLike | None = None,
    classes: np.ndarray | None = None,
) -> Task:
    """Return a task on these rows and labels. If `classes` is given, y holds indices into it."""
    is_raw = isinstance(X, LazyRows) or estimator.takes_raw_rows
    rows = wrap_raw_rows(X) if is_raw else check_rows(X)
    classes, labels = encode_training_labels(y, estimator.unlabeled, rows.shape[0], classes)
    is_precomputed = getattr(estimator, "affinity", None) == "precomputed"
    dataset = Dataset(
        rows=rows,
        labels=labels,
        classes=classes,
        split=split_by_label(labels),
        fingerprint="",
        origin=Origin(title="X"),
        weights=check_weights(rows, "The affinity matrix") if is_precomputed else None,
    )
    runtime = resolve_runtime(runtime, estimator.n_jobs)
    if graph is None and not is_precomputed:
        dataset = group_copies(dataset, estimator.resolve_graph_settings(), runtime.threads)
    weights = None if sample_weight is None else validate_sample_weight(sample_weight, labels >= 0)
    task = Task(
        dataset, runtime, seed, given_graph=graph, sample_weight=weights, use_decision_values=True
    )
    task.plan(estimator)  # This raises if the memory limit is too low.
    return task


class MetaEstimator(MetaEstimatorMixin, PartlyLabelledClassifier):
    """The base of the estimators that take their answers from another estimator's fit."""

    random_state: Seed

    def _make_task(
        self, estimator: PartlyLabelledClassifier, X: Any, y: ArrayLike, **options: Any
    ) -> Task:
        rows = self._validate_rows(X, reset=True)
        return make_task(
            estimator, rows, y, seed=self.random_state, classes=self._coded_classes, **options
        )

    def _copy_results(self, fitted: PartlyLabelledClassifier, y: np.ndarray) -> Self:
        self.__dict__.pop("transduction_", None)  # It is from an earlier fit.
        self.classes_ = fitted.classes_
        self.labelled_ = y >= 0
        self.posterior_ = fitted.posterior_
        self.predictor_ = fitted.predictor_
        main = fitted.main_estimator
        self.estimator_ = main.estimator_ if isinstance(main, Method) else main
        return self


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
    Method.wrap(estimator).check_settings()
    estimator = as_estimator(estimator)
    task = make_task(estimator, X, y, seed=random_state, graph=graph, runtime=runtime)
    codes = task.dataset.labels
    folds = require_folds(make_folds(task.dataset, codes, random_state, n_folds))
    return task.out_of_fold(estimator, codes, folds)
