"""Fitting any estimator on a task, and reading its answers as a `Posterior`."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import yaml
from sklearn.base import MetaEstimatorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import Rows, Subset
from measureprop.estimators import third_party
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.kernel_machines import S3PCM
from measureprop.estimators.method import Method, settings_of
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.graph.graph import Graph
from measureprop.model_selection.task import Task
from measureprop.propagation.driver import Callback
from measureprop.propagation.solution import Solution
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import matching_names
from measureprop.utils.text import listed
from measureprop.utils.warnings import filter_warnings

CLASS_SETTINGS = ("class_weight", "class_proportions")


def _as_written(key: object, names: list[str], what: str) -> str:
    """Find the class that was meant, as YAML reads the key `yes` as True and `1.10` as 1.1."""
    if isinstance(key, str):
        return key
    alike = []
    for name in names:
        with suppress(yaml.YAMLError, ValueError):
            value = yaml.safe_load(name)
            if value == key and type(value) is type(key):
                alike.append(name)
    if len(alike) > 1:
        raise InputError(f"In {what}, {key} may be {listed(alike)}. Put it in quotes.")
    return alike[0] if alike else str(key)


def names_classes(values: object, classes: np.ndarray) -> bool:
    """Return whether this is a mapping whose keys are all among the classes."""
    return isinstance(values, Mapping) and set(map(str, values)) <= set(map(str, classes))


def by_class_code(name: str, values: Any, classes: np.ndarray, given: np.ndarray) -> dict[int, Any]:
    """Key a mapping by class code instead of name, for the codes `given` that have labels.

    A list has a value for each of `classes`.
    """
    what, names = setting(f"method.{name}"), [str(label) for label in classes]
    if not isinstance(values, Mapping):
        if len(values) != len(names):
            raise InputError(
                f"{what} has {len(values)} values, but the classes are {listed(names)}."
            )
        values = dict(zip(names, values, strict=True))
    written = {_as_written(key, names, what): value for key, value in values.items()}
    matches = matching_names(written, names)
    if unknown := [label for label in written if label not in matches]:
        raise InputError(f"{what} names {listed(unknown)}, but the classes are {listed(names)}.")
    by_name = {matches[label]: value for label, value in written.items()}
    missing = [names[code] for code in given if names[code] not in by_name]
    if missing and name == "class_proportions":
        raise InputError(f"{what} lacks {listed(missing)}.")
    return {int(code): by_name.get(names[code], 1) for code in given}


def weights_of_classes(class_weight: Any, dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Return the weight that a mapping from class names gives each class that occurs in `y`."""
    by_code = by_class_code("class_weight", class_weight, dataset.classes, np.unique(y[y >= 0]))
    return np.array(list(by_code.values()), float)


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A fitted estimator. Its posteriors are over the names of the classes that it was given."""

    estimator: Any
    posterior: Posterior  # of the data set's own rows
    predictor: Predictor
    solution: Solution | None = None

    def posterior_of(self, rows: Rows, runtime: Runtime) -> Posterior:
        return self.predictor.posterior(rows, self.posterior.classes, runtime)


@dataclass
class Learner:
    """A method on a task, to be fitted on one set of labels after another."""

    task: Task
    method: Method
    graph_changes: dict[str, Any] = field(default_factory=dict)  # made by tuning
    keeps_basis: bool = True  # Most of S3PCM's fit doesn't depend on the labels, and can be kept.
    _machine: Any = None

    def graph(self, y: np.ndarray) -> Graph | None:
        if not self.method.takes_graph:
            return None
        return self.task.graph(y, **(self.method.graph_changes | self.graph_changes))

    def _new_estimator(self, y: np.ndarray, start: Fitted | None) -> Any:
        estimator = self.method.prepared(self.method.build(), self.task.dataset, y)
        for part in third_party.estimators_in(estimator):
            if isinstance(part, SmoothedFeatures) and part.column_scales is None:
                part.set_params(column_scales=self.task.column_scales(y))
        third_party.seed_unseeded(estimator, self.task.seed)
        if self.method.is_ours and self.task.runtime.threads and "n_jobs" in settings_of(estimator):
            estimator.set_params(n_jobs=self.task.runtime.threads)
        if not self._keeps_names:
            self._use_class_codes(estimator, np.unique(y[y >= 0]))
        elif estimator.unlabeled in self.task.dataset.classes.tolist():
            estimator.set_params(unlabeled=None)  # `BestOf` has another marker than its candidate.
        if start and self.method.starts_warm and type(start.estimator) is type(estimator):
            settings = estimator.get_params(deep=False) | {"warm_start": True}
            return start.estimator.set_params(**settings)
        return estimator

    @property
    def _keeps_names(self) -> bool:
        return self.method.is_ours and self.task.is_on_arrays

    def _use_class_codes(self, estimator: Any, given: np.ndarray) -> None:
        """Translate the settings that name classes. A third party counts the given ones from 0."""
        classes = self.task.dataset.classes
        for part in third_party.estimators_in(estimator):
            is_ours = isinstance(part, PartlyLabelledClassifier)
            for name, value in settings_of(part).items():
                if is_ours and name == "unlabeled":
                    part.set_params(unlabeled=-1)
                if name not in CLASS_SETTINGS or value is None or isinstance(value, str):
                    continue
                if is_ours or names_classes(value, classes):
                    values = by_class_code(name, value, classes, given)
                    if not self.method.is_ours:
                        values = dict(enumerate(values.values()))
                    part.set_params(**{name: values})

    def fit(
        self, y: np.ndarray, *, callback: Callback | None = None, start: Fitted | None = None
    ) -> Fitted:
        """Fit a fresh estimator. A method that allows it goes on from the solution of `start`."""
        task, method, dataset = self.task, self.method, self.task.dataset
        rows = np.flatnonzero(y >= 0) if method.is_supervised else slice(None)
        offered = {
            "graph": self.graph(y),
            "runtime": task.runtime,
            "groups": None if dataset.groups is None else dataset.groups[rows],
            "follows": None if method.is_supervised else dataset.follows,
            "callback": callback if method.is_ours else None,
        }
        extras = {k: v for k, v in offered.items() if v is not None and method.fit_takes(k)}
        if task.sample_weight is not None:
            if not method.fit_takes("sample_weight"):
                raise InputError(f"{method.name} takes no sample_weight.")
            extras["sample_weight"] = task.sample_weight[rows]
        estimator = self._new_estimator(y, start)
        if method.is_ours:
            return self._fit_ours(estimator, y, extras)
        # Some classifiers insist on the classes 0, 1, ... without gaps.
        codes = np.where(y < 0, -1, np.searchsorted(np.unique(y[y >= 0]), y))
        X = dataset.rows if isinstance(rows, slice) else Subset(dataset.rows, rows)
        with (
            third_party.refusals_as_input_errors(estimator),
            third_party.allowing_many_classes(),
            filter_warnings("ignore", ConvergenceWarning)
            if method.may_stop_early
            else nullcontext(),
        ):
            estimator.fit(third_party.plain_copy(X), codes[rows], **extras)
        if -1 not in getattr(estimator, "classes_", ()):
            return self._read_third_party(estimator, y)
        if method.supervised is not None:
            kind = type(estimator).__name__
            raise InputError(
                f"{kind} learnt the unlabelled rows as a class. {third_party.supervised_advice()}"
            )
        self.method = replace(method, supervised=True)
        return self.fit(y)

    def _fit_ours(self, estimator: Any, y: np.ndarray, extras: dict[str, Any]) -> Fitted:
        dataset = self.task.dataset
        labels = np.ma.masked_array(dataset.classes[y], y < 0) if self._keeps_names else y
        if self._machine is not None and self._machine.graph_ is extras.get("graph"):
            estimator = copy(self._machine).set_params(**estimator.get_params(deep=False))
            estimator.relabel(labels, sample_weight=extras.get("sample_weight"))
        else:
            estimator.fit(dataset.rows, labels, **extras)
        if isinstance(estimator, S3PCM) and self.keeps_basis:
            self._machine = estimator
        posterior = getattr(estimator, "posterior_", None)
        if posterior is None:
            posterior = estimator.predict_posterior(dataset.rows, runtime=self.task.runtime)
        return Fitted(
            estimator=estimator,
            posterior=PosteriorView(posterior, dataset.classes[np.unique(y[y >= 0])]),
            predictor=estimator.predictor_,
            solution=getattr(estimator, "solution_", None),
        )

    def _read_third_party(self, estimator: Any, y: np.ndarray) -> Fitted:
        dataset, method = self.task.dataset, self.method
        classes = dataset.classes[np.unique(y[y >= 0])]
        predictor = third_party.third_party_predictor(
            estimator, len(classes), self.task.is_on_arrays
        )
        predictor.best(dataset.rows[:1])  # A mistake shows here, and not halfway through an export.
        predictor = method.adjust(predictor, dataset, y)
        posterior = None
        if not method.is_supervised and predictor.offsets is None:
            posterior = third_party.transduced_posterior(predictor, classes, dataset.rows.shape[0])
        if posterior is None:
            posterior = predictor.posterior(dataset.rows, classes, self.task.runtime)
        return Fitted(estimator=estimator, posterior=posterior, predictor=predictor)


class Wrapper(MetaEstimatorMixin, PartlyLabelledClassifier):
    """The base of the estimators that answer with another estimator's fit."""

    def _adopt(self, fitted: Fitted, y: np.ndarray) -> Self:
        self.estimator_ = fitted.estimator
        self.classes_ = fitted.posterior.classes
        self.labelled_ = y >= 0
        self.posterior_ = fitted.posterior
        self.transduction_ = fitted.posterior.labels
        self.predictor_ = fitted.predictor
        return self

    @property
    def label_distributions_(self) -> np.ndarray:
        """Each training row's distribution, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        return self.posterior_.probabilities()
