"""Bounding the time and memory of a random forest, by the number of labels that each tree gets.

`BestOf` sets `max_samples` to "auto" in its forests, and a `Task` resolves that for every fit.
"""

from typing import Any

import sklearn

from measureprop.estimators.third_party import list_estimators
from measureprop.graph.settings import AUTO
from measureprop.runtime.plan import Sizes

MAX_TREE_WORK = 20_000  # A tree's rows, times the square root of the number of columns.
MIN_TREE_ROWS = 500  # However wide the rows are, a tree may learn from this many.
BYTES_PER_TREE_NODE = 64  # Each class adds 8.


def _find_forests(
    estimator: Any, max_samples: str | None
) -> "list[sklearn.ensemble.RandomForestClassifier]":
    bagged = [part for part in list_estimators(estimator) if hasattr(part, "bootstrap")]
    forests = [part for part in bagged if isinstance(part, sklearn.ensemble.RandomForestClassifier)]
    return [forest for forest in forests if forest.bootstrap and forest.max_samples == max_samples]


def _count_tree_rows(n_labels: int, n_columns: int) -> int:
    return min(n_labels, max(MIN_TREE_ROWS, int(MAX_TREE_WORK / n_columns**0.5)))


def bound_forests(estimator: Any) -> None:
    """Set `max_samples` to "auto" in the estimator's forests that have no bound yet."""
    for forest in _find_forests(estimator, None):
        forest.set_params(max_samples=AUTO)


def resolve_forest_bounds(estimator: Any, n_labels: int, n_columns: int) -> None:
    n_rows = _count_tree_rows(n_labels, n_columns)
    for forest in _find_forests(estimator, AUTO):
        forest.set_params(max_samples=n_rows if n_rows < n_labels else None)


def estimate_forest_bytes(estimator: Any, sizes: Sizes) -> int:
    n_trees = sum(forest.n_estimators for forest in _find_forests(estimator, AUTO))
    node_bytes = BYTES_PER_TREE_NODE + 8 * sizes.n_classes
    return n_trees * _count_tree_rows(sizes.n_labelled, sizes.n_columns) * node_bytes
