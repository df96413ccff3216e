"""The settings of `method=auto`, and the methods that it chooses among."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning

from measureprop._checks import InputError
from measureprop._plan import Footprint
from measureprop._proportions import checked_proportions
from measureprop.app.class_settings import keyed_by_place
from measureprop.app.components import Node, validated
from measureprop.app.method import Fitted, Method
from measureprop.datasets.dataset import Dataset
from measureprop.estimators.outside import OutsideClassifier, estimators_in
from measureprop.estimators.propagation import PoissonLearning
from measureprop.graph.graph import Graph
from measureprop.runtime import Runtime

TREE_WORK = 20_000  # a tree's rows, times the root of the number of columns
LEAST_TREE_ROWS = 500
BYTES_PER_TREE_NODE = 64  # and 8 for each class


class _Keys(BaseModel):
    """conf/method/auto.yaml explains each."""

    model_config = ConfigDict(extra="forbid")
    name: str
    supervised: None = None
    class_weight: Literal["balanced"] | dict[Any, NonNegativeFloat] | None
    class_proportions: dict[Any, PositiveFloat] | list[PositiveFloat] | None = None
    few_labels: str
    quick: list[str] | None = None
    candidates: dict[str, Node | None]


def _tree_rows(n_labels: int, n_columns: int) -> int:
    """How many labels each tree of a forest learns from, so that its cost has a bound."""
    return min(n_labels, max(LEAST_TREE_ROWS, int(TREE_WORK / n_columns**0.5)))


@dataclass(frozen=True)
class Candidate(Method):
    """A method under auto's class settings, which apply wherever it has none of its own."""

    class_weight: Any = None
    class_proportions: Any = None

    def _unset(self, estimator: Any, setting: str) -> list[str]:
        """The parameters of this name, here or in an estimator within, that are still None."""
        parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
        return [
            name
            for name, value in parameters.items()
            if name.rpartition("__")[2] == setting and value is None
        ]

    def _forests(self, estimator: Any) -> list[RandomForestClassifier]:
        forests = [p for p in estimators_in(estimator) if isinstance(p, RandomForestClassifier)]
        return [forest for forest in forests if forest.bootstrap and forest.max_samples is None]

    def objection(self, dataset: Dataset, y: np.ndarray, runtime: Runtime) -> str | None:
        """Why it can't be used here, if it can't."""
        if self.needs_features and not dataset.has_features:
            return "It needs feature columns."
        if runtime.n_ranks > 1 and not self.runs_on_ranks:
            return "It can't be divided among MPI ranks."
        if isinstance(self.class_weight, dict):
            if not self._unset(self._sample, "class_weight"):
                return "It takes no class weights."
            if isinstance(self._sample, PoissonLearning) and len(np.unique(y[y >= 0])) == 2:
                return "It takes no class weights on two classes."
        if self.class_proportions and not self.gives_probabilities:
            return "Class proportions need probabilities."
        return None

    def footprint(
        self, *, n_rows: int, n_columns: int, n_classes: int, n_labelled: int, tuned: bool
    ) -> Footprint:
        footprint = super().footprint(
            n_rows=n_rows,
            n_columns=n_columns,
            n_classes=n_classes,
            n_labelled=n_labelled,
            tuned=tuned,
        )
        n_trees = sum(forest.n_estimators for forest in self._forests(self._sample))
        n_nodes = n_trees * _tree_rows(n_labelled, n_columns)
        return replace(
            footprint, fixed=footprint.fixed + n_nodes * (BYTES_PER_TREE_NODE + 8 * n_classes)
        )

    def _for_labels(self, setting: str, dataset: Dataset, y: np.ndarray) -> Any:
        """One of the class settings, by the numbers that the estimator knows the classes by."""
        value = getattr(self, setting)
        if not isinstance(value, dict | list):
            return value
        by_place = keyed_by_place(setting, value, dataset.classes, np.unique(y[y >= 0]))
        return by_place if self._is_ours else dict(enumerate(by_place.values()))

    def _adapt(self, estimator: Any, dataset: Dataset, y: np.ndarray) -> None:
        super()._adapt(estimator, dataset, y)
        for setting in ("class_weight", "class_proportions"):
            for name in self._unset(estimator, setting):
                estimator.set_params(**{name: self._for_labels(setting, dataset, y)})
        n_labels = int(np.count_nonzero(y >= 0))
        for forest in self._forests(estimator):
            if (per_tree := _tree_rows(n_labels, dataset.rows.shape[1])) < n_labels:
                forest.set_params(max_samples=per_tree)

    def _adjusted(
        self, predictor: OutsideClassifier, dataset: Dataset, y: np.ndarray
    ) -> OutsideClassifier:
        shares = self._for_labels("class_proportions", dataset, y)
        wanted = checked_proportions(shares, np.arange(predictor.n_classes))
        return predictor if wanted is None else predictor.with_proportions(dataset.rows, wanted)

    def fit(
        self, dataset: Dataset, y: np.ndarray, graph: Graph | None, runtime: Runtime, **options: Any
    ) -> Fitted:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            if not self._is_ours:  # it was judged as it is, stopped early or not
                warnings.simplefilter("ignore", ConvergenceWarning)
            return super().fit(dataset, y, graph, runtime, **options)


@dataclass(frozen=True)
class Candidates:
    """`few_labels` is the one to take where none can be tried."""

    methods: list[Candidate]
    few_labels: Candidate
    quick: list[str]  # the names of those to try where each fit is costly
    class_weight: Any

    @classmethod
    def of(cls, node: Node, seed: int) -> Self:
        keys = validated(_Keys, node, "method.")
        methods = {
            name: Candidate(
                candidate | {"name": name},
                seed,
                class_weight=keys.class_weight,
                class_proportions=keys.class_proportions,
            )
            for name, candidate in keys.candidates.items()
            if candidate is not None
        }
        if keys.few_labels not in methods:
            raise InputError(
                f"method.few_labels must be one of the candidates ({', '.join(methods)}); "
                f"got {keys.few_labels!r}."
            )
        for name, method in methods.items():
            try:
                method.check()
            except InputError as error:
                raise InputError(f"method.candidates.{name}: {error}") from None
        quick = [name for name in methods if name in (keys.quick or ())] or list(methods)
        return cls(list(methods.values()), methods[keys.few_labels], quick, keys.class_weight)

    def stand_in(self, name: str) -> Method:
        """What a run is planned for, before it has chosen. It takes the graph if any does."""
        method = next(
            (m for m in (self.few_labels, *self.methods) if m.takes_graph), self.few_labels
        )
        return Method(method.node | {"name": name}, method.seed)
