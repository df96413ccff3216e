"""The one place that inspects an estimator: ours, scikit-learn's, or the user's own class.

An estimator needs `fit(X, y)` and `predict(X)`. All else is used where it is there.
"""

from __future__ import annotations

import time
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from measureprop._checks import InputError, check_flag
from measureprop._plan import Footprint
from measureprop._rows import Rows, Subset
from measureprop.app.arguments import CLASS_SETTINGS
from measureprop.app.class_settings import keyed_by_place
from measureprop.app.components import Node, built, check_keys, parameters_of, target_of, without
from measureprop.datasets.dataset import Dataset
from measureprop.estimators.base import (
    GRAPH_PARAMETERS,
    GraphClassifier,
    PartlyLabelledClassifier,
)
from measureprop.estimators.kernel_machines import S3PCM
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.outside import (
    OutsideClassifier,
    estimators_in,
    is_scikit_learns,
    plain_copy,
    refusals_as_input_errors,
    seed_unseeded,
    transduced_posterior,
)
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.prior import is_classifier
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.estimators.saved import skops_archive
from measureprop.graph.graph import Graph
from measureprop.posterior import Posterior, PosteriorView
from measureprop.propagation import Progress, Solution
from measureprop.runtime import Runtime

OUR_KEYS = ("name", "supervised")
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs")
BYTES_PER_PLAIN_VALUE = 16  # our copy of the rows, and the one that most classifiers make


@dataclass
class History:
    """A solver's iterations, and when each ended."""

    steps: list[Progress] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def add(self, progress: Progress) -> None:
        if self.steps and progress.iteration <= self.steps[-1].iteration:
            self.steps.clear()  # the solve began again in float64
        self.steps.append(progress)
        self.times.append(time.perf_counter())


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """What a fit gives the rest of the run. Posteriors are over the data set's class names."""

    estimator: Any
    posterior: Posterior  # of the data set's rows
    predictor: Predictor
    solution: Solution | None = None

    def posterior_of(self, rows: Rows, runtime: Runtime) -> Posterior:
        return self.predictor.posterior(rows, self.posterior.classes, runtime)


def _check_settings(estimator: Any) -> None:
    for part in estimators_in(estimator):
        try:
            if isinstance(part, PartlyLabelledClassifier):
                part.check_settings()
            elif hasattr(part, "_parameter_constraints"):
                part._validate_params()  # scikit-learn has no public way to ask before `fit`
        except (ValueError, TypeError) as error:
            raise InputError(f"method: {error}") from None


@dataclass(frozen=True)
class Method:
    """An estimator's settings, and what it can do. Every fit builds it afresh."""

    node: Node
    seed: int = 0
    changes: dict[str, Any] = field(default_factory=dict)  # by tuning

    @property
    def name(self) -> str:
        return str(self.node.get("name") or self.node["_target_"].rpartition(".")[2])

    def with_changes(self, changes: dict[str, Any]) -> Method:
        """A name such as `prior.l2` or `prior__l2` reaches into an estimator within."""
        return replace(self, changes=changes)

    def build(self) -> Any:
        node = deepcopy(without(self.node, OUR_KEYS))
        within = {}
        for name, value in self.changes.items():
            parent, _, child = name.replace("__", ".").partition(".")
            if not child:
                node[name] = value
            elif isinstance(node.get(parent), dict) and "." not in child:
                node[parent][child] = value
            else:
                within[name.replace(".", "__")] = value
        if isinstance(node.get("prior"), dict):  # it may be a method's own file
            node["prior"] = without(node["prior"], OUR_KEYS)
        check_keys(target_of(node, "method"), node, "method")
        estimator = built(node, "method")
        if within:
            try:
                estimator.set_params(**within)
            except (AttributeError, ValueError) as error:
                raise InputError(f"tune.method: {error}") from None
        if not isinstance(estimator, PartlyLabelledClassifier):
            seed_unseeded(estimator, self.seed)
        return estimator

    @cached_property
    def _sample(self) -> Any:
        return self.build()

    @property
    def _is_ours(self) -> bool:
        return isinstance(self._sample, PartlyLabelledClassifier)

    @property
    def _is_supervised(self) -> bool:
        return bool(self.node.get("supervised"))

    def _fit_takes(self, name: str) -> bool:
        return name in parameters_of(self._sample.fit)

    @property
    def takes_graph(self) -> bool:
        return self._fit_takes("graph") and not self._is_supervised

    @property
    def runs_on_ranks(self) -> bool:
        return isinstance(self._sample, PropagationClassifier)

    @property
    def needs_features(self) -> bool:
        return not (self.runs_on_ranks or (self.takes_graph and not self._is_ours))

    @property
    def gives_probabilities(self) -> bool:
        return self._is_ours or hasattr(self._sample, "predict_proba")

    @property
    def starts_warm(self) -> bool:
        """A parameter named `warm_start` is not enough: a forest with it would never refit."""
        return getattr(self._sample, "supports_warm_start", False) is True

    @property
    def uses_unlabelled_rows(self) -> bool:
        return not (self._is_supervised or isinstance(self._sample, SupervisedMLP))

    @property
    def relabels(self) -> bool:
        """Most of its fit doesn't depend on the labels."""
        return isinstance(self._sample, S3PCM)

    def check(self) -> None:
        """Refuse, before any work, what could not be fitted or would be fitted wrongly."""
        estimator = self._sample
        kind = type(estimator).__name__
        if self.node.get("supervised") is not None:
            check_flag("method.supervised", self.node["supervised"])
        for needed in ("fit", "predict"):
            if not hasattr(estimator, needed):
                raise InputError(f"A method needs fit and predict, but {kind} has no {needed}.")
        if self._is_ours:
            for name in (*self.node, *self.changes):
                if name in GRAPH_PARAMETERS:
                    raise InputError(f"method.{name} has no effect here; set graph.{name}.")
                if name in SET_BY_THE_RUN:
                    raise InputError(f"method.{name} has no effect here.")
        if self._is_supervised and isinstance(estimator, GraphClassifier):
            raise InputError(f"method.supervised=true doesn't suit {kind}, which needs all rows.")
        modules = [type(part).__module__ for part in estimators_in(estimator)]
        knows_unlabelled = any(module.startswith("sklearn.semi_supervised") for module in modules)
        if is_scikit_learns(estimator) and not (knows_unlabelled or self._is_supervised):
            raise InputError(
                f"{kind} would learn the unlabelled rows as a class. Set method.supervised=true, "
                "so that it is fitted on the labelled rows alone."
            )
        _check_settings(estimator)

    def require_probabilities(self, what: str) -> None:
        if not self.gives_probabilities:
            raise InputError(
                f"{what} needs probabilities, but {type(self._sample).__name__} "
                f"(method={self.name}) has no predict_proba."
            )

    def require_saving(self) -> None:
        outsider = self._sample
        if self._is_ours:
            outsider = getattr(outsider, "prior", None)
        if is_classifier(outsider) and not isinstance(outsider, SupervisedMLP):
            try:
                skops_archive(outsider)
            except InputError as error:
                raise InputError(f"save_model can't save method={self.name}. {error}") from None

    def footprint(
        self, *, n_rows: int, n_columns: int, n_classes: int, n_labelled: int, tuned: bool
    ) -> Footprint:
        if not self._is_ours:
            n_given = n_labelled if self._is_supervised else n_rows
            return Footprint(fixed=BYTES_PER_PLAIN_VALUE * n_given * n_columns)
        estimator = self.build()
        if tuned and self.starts_warm:
            estimator.set_params(warm_start=True)
        return estimator.footprint(
            n_rows=n_rows, n_columns=n_columns, n_classes=n_classes, n_labelled=n_labelled
        )

    def _to_fit(self, last: Fitted | None) -> Any:
        estimator = self.build()
        if last is None or not (self.starts_warm and type(last.estimator) is type(estimator)):
            return estimator
        settings = estimator.get_params(deep=False) | {"warm_start": True}
        return last.estimator.set_params(**settings)

    def fit(
        self,
        dataset: Dataset,
        y: np.ndarray,
        graph: Graph | None,
        runtime: Runtime,
        *,
        history: History | None = None,
        last: Fitted | None = None,
    ) -> Fitted:
        """`y` holds places in `dataset.classes`, or -1. `last` is a fit to start from."""
        estimator = self._to_fit(last)
        rows = np.flatnonzero(y >= 0) if self._is_supervised else slice(None)
        offered = {
            "graph": graph,
            "runtime": runtime,
            "groups": None if dataset.groups is None else dataset.groups[rows],
            "follows": None if self._is_supervised else dataset.follows,
            "callback": history.add if history and self._is_ours else None,
        }
        extras = {k: v for k, v in offered.items() if v is not None and self._fit_takes(k)}
        self._adapt(estimator, dataset, y)
        if self._is_ours:
            estimator.set_params(n_jobs=runtime.threads)
            estimator.fit(dataset.rows, y, **extras)
            return _fitted_of_ours(estimator, dataset, runtime)

        # Some classifiers insist on the classes 0, 1, ... without gaps.
        seen = np.unique(y[y >= 0])
        codes = np.where(y < 0, -1, np.searchsorted(seen, y))
        X = dataset.rows if isinstance(rows, slice) else Subset(dataset.rows, rows)
        with refusals_as_input_errors(estimator):
            estimator.fit(plain_copy(X), codes[rows], **extras)
        return self._fitted_of_outsider(estimator, dataset, y, runtime)

    def relabel(self, last: Fitted, dataset: Dataset, y: np.ndarray, runtime: Runtime) -> Fitted:
        """As `fit`, for a method that `relabels`. `last` stays as it is."""
        estimator = copy(last.estimator)
        self._adapt(estimator, dataset, y)
        return _fitted_of_ours(estimator.relabel(y), dataset, runtime)

    def _adapt(self, estimator: Any, dataset: Dataset, y: np.ndarray) -> None:
        """Turn the settings that speak of classes from their names to the numbers in y."""
        settings = self._sample.get_params(deep=False) if self._is_ours else {}
        for name in CLASS_SETTINGS:
            if isinstance(settings.get(name), dict | list):
                given = np.unique(y[y >= 0])
                by_place = keyed_by_place(name, settings[name], dataset.classes, given)
                estimator.set_params(**{name: by_place})

    def _adjusted(
        self, predictor: OutsideClassifier, dataset: Dataset, y: np.ndarray
    ) -> OutsideClassifier:
        """A candidate of method=auto holds an outside classifier to class proportions here."""
        return predictor

    def _fitted_of_outsider(
        self, estimator: Any, dataset: Dataset, y: np.ndarray, runtime: Runtime
    ) -> Fitted:
        classes = dataset.classes[np.unique(y[y >= 0])]
        columns = np.asarray(getattr(estimator, "classes_", np.arange(len(classes))))
        if -1 in columns:
            raise InputError(
                f"{type(estimator).__name__} learnt the unlabelled rows as a class. Set "
                "method.supervised=true, so that it is fitted on the labelled rows alone."
            )
        predictor = OutsideClassifier(
            estimator, columns.astype(int), len(classes), self.gives_probabilities
        )
        predictor.best(dataset.rows[:1])  # a mistake shows here, and not within some output
        predictor = self._adjusted(predictor, dataset, y)
        posterior = None
        if not self._is_supervised and predictor.offsets is None:
            posterior = transduced_posterior(predictor, classes, dataset.rows.shape[0])
        if posterior is None:
            posterior = predictor.posterior(dataset.rows, classes, runtime)
        return Fitted(estimator=estimator, posterior=posterior, predictor=predictor)


def _fitted_of_ours(
    estimator: PartlyLabelledClassifier, dataset: Dataset, runtime: Runtime
) -> Fitted:
    if isinstance(estimator, GraphClassifier):
        posterior = estimator.posterior_
    else:
        posterior = estimator.predict_posterior(dataset.rows, runtime=runtime)
    return Fitted(
        estimator=estimator,
        posterior=PosteriorView(posterior, dataset.classes[posterior.classes]),
        predictor=estimator.predictor_,
        solution=estimator.solution_ if isinstance(estimator, PropagationClassifier) else None,
    )
