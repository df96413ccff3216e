"""The methods that `BestOf` and `Blend` choose among."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from measureprop.core.dataset import Dataset
from measureprop.core.feature_kinds import hide_text_from, make_linear_scaler
from measureprop.core.proportions import checked_proportions
from measureprop.core.rows import Rows
from measureprop.estimators.base import GRAPH_PARAMETERS
from measureprop.estimators.method import Method, settings_of
from measureprop.estimators.propagation import (
    MeasurePropagation,
    PoissonLearning,
    SquaredLossPropagation,
)
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.estimators.third_party import ThirdPartyClassifier, estimators_in
from measureprop.estimators.threshold import PoissonMBO
from measureprop.graph.settings import GraphSettings
from measureprop.model_selection.learner import CLASS_SETTINGS, by_class_code
from measureprop.model_selection.task import Task
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.utils.checks import InputError

TREE_WORK = 20_000  # A tree's rows, times the square root of the number of columns.
MIN_TREE_ROWS = 500
BYTES_PER_TREE_NODE = 64  # Each class adds 8.


def default_candidates() -> dict[str, Any]:
    """Return what `BestOf` tries by default. Those that share a graph stand together."""
    forest = RandomForestClassifier()
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    return {
        "mp": MeasurePropagation(),
        "sq_loss": SquaredLossPropagation(),
        "poisson": PoissonLearning(),
        "mbo": PoissonMBO(n_starts=1, n_rounds=10),  # Further starts pay only with very few labels.
        "mp_logistic": MeasurePropagation(nu="auto", prior=logistic),
        "mp_weighted": MeasurePropagation(covariance="weighted"),
        "mp_cosine": MeasurePropagation(metric="cosine"),
        "smoothed": SmoothedFeatures(metric="cosine"),
        "mp_smoothed": MeasurePropagation(metric="cosine", nu="auto", prior=SmoothedFeatures()),
        "concatenated": SmoothedFeatures(concatenate=True),
        "forest": forest,
        "logistic": logistic,
        "forest_logistic": VotingClassifier(
            [("forest", forest), ("logistic", logistic)], voting="soft"
        ),
    }


def _tree_rows(n_labels: int, n_columns: int) -> int:
    """Return how many labels each tree of a forest learns from, which bounds its cost."""
    return min(n_labels, max(MIN_TREE_ROWS, int(TREE_WORK / n_columns**0.5)))


def _unset(estimator: Any, parameter: str) -> list[str]:
    """Return the parameters of this name, here or in an estimator within, that are still None."""
    found = settings_of(estimator).items()
    return [name for name, value in found if name.endswith(parameter) and value is None]


def _forests(estimator: Any) -> list[RandomForestClassifier]:
    forests = [p for p in estimators_in(estimator) if isinstance(p, RandomForestClassifier)]
    return [forest for forest in forests if forest.bootstrap and forest.max_samples is None]


def _suited_to_text(estimator: Any, rows: Rows, texts: list[slice]) -> Any:
    """Keep a pipeline from standardising text, and a forest from losing other columns among it."""
    if isinstance(estimator, Pipeline) and repr(estimator[0]) == repr(StandardScaler()):
        estimator.steps[0] = (estimator.steps[0][0], make_linear_scaler(rows, texts))
    elif isinstance(estimator, RandomForestClassifier) and texts and texts[0].start:
        return hide_text_from(estimator, texts)
    elif isinstance(estimator, VotingClassifier):
        voters = estimator.estimators
        estimator.estimators = [(name, _suited_to_text(one, rows, texts)) for name, one in voters]
    elif isinstance(estimator, MeasurePropagation):
        estimator.prior = _suited_to_text(estimator.prior, rows, texts)
    return estimator


@dataclass(frozen=True)
class Candidate(Method):
    """A method under the class settings of `BestOf`, which apply where it has none of its own."""

    class_weight: Any = None
    class_proportions: Any = None
    may_stop_early: ClassVar[bool] = True  # It was judged as it is, converged or not.

    def objection(self, task: Task, y: np.ndarray) -> str | None:
        """Return the reason why this candidate can't be used here, if there is one."""
        try:
            task.planned_for(self)
        except InputError:
            return "It would exceed memory_limit."
        if self.needs_features and not task.dataset.has_features:
            return "It needs feature columns."
        is_concatenated = (
            isinstance(self.estimator, SmoothedFeatures) and self.estimator.concatenate
        )
        if is_concatenated and not task.has_given_edges:
            return "It needs given edges."
        if task.runtime.n_ranks > 1 and not self.runs_on_ranks:
            return "It can't be divided among MPI ranks."
        if isinstance(self.class_weight, Mapping):
            if not _unset(self.estimator, "class_weight"):
                return "It takes no class weights."
            if isinstance(self.estimator, PoissonLearning) and len(np.unique(y[y >= 0])) == 2:
                return "It takes no class weights on two classes."
        if self.class_proportions is not None and not self.gives_probabilities:
            return "Class proportions need probabilities."
        return None

    def graph_in(self, task: Task) -> GraphSettings | None:
        """Return the settings of the graph that it would build, if it builds one."""
        is_given = task.given_graph is not None or task.dataset.weights is not None
        if is_given or not self.takes_graph:
            return None
        return task.graph_settings.updated(self.graph_changes)

    def repeats(self, other: "Candidate", task: Task) -> bool:
        """Return whether the two differ only in settings of the graph that have no effect here."""
        if not self.graph_changes or type(self.estimator) is not type(other.estimator):
            return False
        own, others = (
            {k: repr(v) for k, v in settings_of(one.estimator).items() if k not in GRAPH_PARAMETERS}
            for one in (self, other)
        )
        return own == others and self.graph_in(task) == other.graph_in(task)

    def footprint(self, sizes: Sizes) -> Footprint:
        footprint = super().footprint(sizes)
        n_trees = sum(forest.n_estimators for forest in _forests(self.estimator))
        node_bytes = BYTES_PER_TREE_NODE + 8 * sizes.n_classes
        tree_bytes = _tree_rows(sizes.n_labelled, sizes.n_columns) * node_bytes
        return replace(footprint, fixed=footprint.fixed + n_trees * tree_bytes)

    def _by_name(self, parameter: str, dataset: Dataset, y: np.ndarray) -> Any:
        """Return a class setting under the exact names of the classes that occur in `y`."""
        value = getattr(self, parameter)
        if value is None or isinstance(value, str):
            return value
        by_code = by_class_code(parameter, value, dataset.classes, np.unique(y[y >= 0]))
        return dict(zip(dataset.classes[list(by_code)].tolist(), by_code.values(), strict=True))

    def prepared(self, estimator: Any, dataset: Dataset, y: np.ndarray) -> Any:
        for parameter in CLASS_SETTINGS:
            # A prior is fitted with the weights of the method that it serves.
            for name in (n for n in _unset(estimator, parameter) if not n.startswith("prior__")):
                estimator.set_params(**{name: self._by_name(parameter, dataset, y)})
        n_labels = int(np.count_nonzero(y >= 0))
        for forest in _forests(estimator):
            if (per_tree := _tree_rows(n_labels, dataset.rows.shape[1])) < n_labels:
                forest.set_params(max_samples=per_tree)
        return _suited_to_text(estimator, dataset.rows, dataset.text_features)

    def wanted_shares(self, dataset: Dataset, y: np.ndarray) -> np.ndarray | None:
        """Return the share of the rows that `class_proportions` gives each class in `y`."""
        given, counts = np.unique(y[y >= 0], return_counts=True)
        shares = self._by_name("class_proportions", dataset, y)
        return checked_proportions(shares, dataset.classes[given], counts)

    def adjust(
        self, predictor: ThirdPartyClassifier, dataset: Dataset, y: np.ndarray
    ) -> ThirdPartyClassifier:
        wanted = self.wanted_shares(dataset, y)
        return predictor if wanted is None else predictor.with_proportions(dataset.rows, wanted)
