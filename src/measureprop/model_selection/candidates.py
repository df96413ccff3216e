"""The methods that `BestOf` and `Blend` choose among, and how they are adapted to the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone

from measureprop.core.feature_kinds import hide_text_from, make_linear_scaler
from measureprop.core.rows import Rows
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.method import Method
from measureprop.estimators.propagation import (
    MeasurePropagation,
    PoissonLearning,
    PoissonMBO,
    SquaredLossPropagation,
)
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.graph.settings import GRAPH_PARAMETERS, GraphSettings
from measureprop.model_selection.forests import bound_forests
from measureprop.model_selection.task import Task
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError


def default_candidates() -> dict[str, Any]:
    """Return what `BestOf` tries by default. Those that share a graph are adjacent, to reuse it."""
    forest = sklearn.ensemble.RandomForestClassifier()
    logistic = sklearn.pipeline.make_pipeline(
        sklearn.preprocessing.StandardScaler(),
        sklearn.linear_model.LogisticRegression(max_iter=200),
    )
    return {
        "mp": MeasurePropagation(),
        "sq_loss": SquaredLossPropagation(),
        "poisson": PoissonLearning(),
        "mbo": PoissonMBO(n_starts=1, n_rounds=10),  # More starts help only with very few labels.
        "mp_logistic": MeasurePropagation(nu="auto", prior=logistic),
        "mp_weighted": MeasurePropagation(covariance="weighted"),
        "mp_cosine": MeasurePropagation(metric="cosine"),
        "smoothed": SmoothedFeatures(metric="cosine"),
        "mp_smoothed": MeasurePropagation(metric="cosine", nu="auto", prior=SmoothedFeatures()),
        "concatenated": SmoothedFeatures(concatenate=True),
        "forest": forest,
        "logistic": logistic,
        "forest_logistic": sklearn.ensemble.VotingClassifier(
            [("forest", forest), ("logistic", logistic)], voting="soft"
        ),
    }


def _find_unset(estimator: Estimator, parameter: str) -> list[str]:
    """Return the full names of the parameters of this name that are None, nested ones included."""
    params = estimator.get_params().items()
    return [name for name, value in params if name.endswith(parameter) and value is None]


def _adapt_to_text(estimator: Any, rows: Rows, texts: list[slice]) -> Any:
    """Keep a pipeline from standardising text, and a forest from losing other columns among it."""
    if isinstance(estimator, sklearn.pipeline.Pipeline):
        name, first = estimator.steps[0]
        if (
            type(first) is sklearn.preprocessing.StandardScaler
            and first.with_mean
            and first.with_std
        ):
            estimator.steps[0] = (name, make_linear_scaler(rows, texts))
    elif (
        isinstance(estimator, sklearn.ensemble.RandomForestClassifier) and texts and texts[0].start
    ):
        return hide_text_from(estimator, texts)
    elif isinstance(estimator, sklearn.ensemble.VotingClassifier):
        voters = estimator.estimators
        estimator.estimators = [(name, _adapt_to_text(one, rows, texts)) for name, one in voters]
    elif isinstance(estimator, MeasurePropagation):
        estimator.prior = _adapt_to_text(estimator.prior, rows, texts)
    elif isinstance(estimator, Method):
        estimator.estimator = _adapt_to_text(estimator.estimator, rows, texts)
    return estimator


def adapt_candidate(
    candidate: Estimator, class_settings: dict[str, Any], rows: Rows, texts: list[slice]
) -> Estimator:
    """Return a copy that suits the data, with these class settings wherever it has none."""
    candidate = clone(candidate)
    for parameter, value in class_settings.items():
        # A prior is fitted with the weights of the method that it serves.
        names = [n for n in _find_unset(candidate, parameter) if not n.startswith("prior__")]
        candidate.set_params(**dict.fromkeys(names, value))
    if isinstance(candidate, Method):
        candidate.set_params(may_stop_early=True)  # It is judged as it is, converged or not.
    bound_forests(candidate)
    return _adapt_to_text(candidate, rows, texts)


def find_skip_reason(
    candidate: Estimator, class_settings: dict[str, Any], task: Task, y: np.ndarray
) -> str:
    """Return the reason why a candidate can't be used on this task, or "" if it can."""
    bounded = clone(candidate)
    bound_forests(bounded)
    try:
        task.plan(bounded)
    except InputError:
        return "It would exceed memory_limit."
    if candidate.needs_features and not task.dataset.has_features:
        return "It needs feature columns."
    is_concatenated = isinstance(candidate, SmoothedFeatures) and candidate.concatenate
    if is_concatenated and not task.has_given_edges:
        return "It needs given edges."
    if task.runtime.n_ranks > 1 and not candidate.runs_on_ranks:
        return "It can't be divided among MPI ranks."
    if isinstance(class_settings["class_weight"], Mapping):
        if not _find_unset(candidate, "class_weight"):
            return "It takes no class weights."
        if isinstance(candidate, PoissonLearning) and len(np.unique(y[y >= 0])) == 2:
            return "It takes no class weights on two classes."
    if class_settings["class_proportions"] is not None and not candidate.gives_probabilities:
        return "Class proportions need probabilities."
    return ""


def find_own_graph(candidate: Estimator, task: Task) -> GraphSettings | None:
    """Return the settings of the graph that is built for a candidate, if one is built."""
    is_given = task.given_graph is not None or task.dataset.weights is not None
    if is_given or not candidate.takes_graph:
        return None
    return candidate.resolve_graph_settings(task.graph_defaults)


def is_duplicate(candidate: Estimator, other: Estimator, task: Task) -> bool:
    """Return whether the two differ only in parameters of the graph that have no effect here."""
    if not candidate.get_graph_params() or type(candidate) is not type(other):
        return False

    def describe(estimator: Estimator) -> tuple[dict[str, str], GraphSettings | None]:
        params = {
            name: digest(v) if isinstance(v, np.ndarray) else repr(v)  # repr abbreviates an array.
            for name, v in estimator.get_params().items()
            if name not in GRAPH_PARAMETERS
        }
        return params, find_own_graph(estimator, task)

    return describe(candidate) == describe(other)
