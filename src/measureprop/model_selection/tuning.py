"""Choosing the estimator to fit: the best cell of a grid of settings, or the best candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from measureprop.core.dataset import DEV
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.method import Method, as_estimator
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.calibration import (
    MIN_TO_CALIBRATE,
    Calibrations,
    make_calibration_folds,
)
from measureprop.model_selection.comparison import Choice, Trial, compare
from measureprop.model_selection.folds import make_folds
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.utils.checks import InputError


@dataclass(frozen=True)
class Grid:
    """The values to try for the method's parameters and for the graph's."""

    method: dict[str, list[Any]] = field(default_factory=dict)
    graph: dict[str, list[Any]] = field(default_factory=dict)
    folds: int = 3  # used where there are no dev rows
    # `expand` fills in a trial for each cell. The cells that share a graph form one group.
    cells: list[list[Trial]] = field(default_factory=list, repr=False)

    @classmethod
    def parse(cls, choices: Mapping[str, Any] | Self | None) -> Self:
        """Read a mapping in which names that start with "graph." are the graph's."""
        if isinstance(choices, cls):
            return choices
        grid = cls()
        for name, values in dict(choices or {}).items():  # type: ignore[arg-type]
            if np.ndim(np.array(values, object)) == 0 or not len(values):
                raise InputError(f"tune[{name!r}] must be a list of values; got {values!r}.")
            part = grid.graph if name.startswith("graph.") else grid.method
            part[name.removeprefix("graph.").removeprefix("method.")] = list(values)
        return grid

    def __bool__(self) -> bool:
        return bool(self.method or self.graph)

    def expand(self, method: Method) -> Self:
        """Add an estimator for each cell, or raise if one is invalid. An empty grid has one."""
        if self.graph and not as_estimator(method).takes_graph:
            name = next(iter(self.graph))
            raise InputError(f"Tuning graph.{name} has no effect: {method.name} has no graph.")

        def make_trial(graph: dict[str, Any], changes: dict[str, Any]) -> Trial:
            changed = method.with_changes(changes).set_graph_params(**graph)
            changed.check_settings()
            settings = {f"graph.{name}": value for name, value in graph.items()}
            settings |= {f"method.{name}": value for name, value in changes.items()}
            return Trial(settings, as_estimator(changed))

        cells = [
            [make_trial(graph, changes) for changes in ParameterGrid(self.method)]
            for graph in ParameterGrid(self.graph)
        ]
        return replace(self, cells=cells)

    def make_largest(self, estimator: Estimator) -> Estimator:
        """Return a copy of the estimator with the settings that take most memory in tuning."""
        largest = clone(estimator)
        if "n_neighbors" in self.graph:
            largest.set_graph_params(n_neighbors=max(self.graph["n_neighbors"]))
        if self and "warm_start" in largest.get_params(deep=False):
            largest.set_params(warm_start=True)
        return largest


def choose(
    task: Task,
    estimator: Estimator,
    grid: Grid,
    y: np.ndarray,
    *,
    cross_validate: bool = False,
    calibrates: bool = False,
    for_new_rows: bool = False,
) -> Choice:
    """Choose among the candidates of a `BestOf`, or among the cells of an expanded grid.

    They are scored on the dev rows or, without any, on folds of `y`. `cross_validate` scores even a
    single estimator on folds. `calibrates` asks for the winner's calibration, if the held-out
    answers can give it, and `for_new_rows` adds the calibration of rows outside the fit.
    """
    dataset = task.dataset
    if isinstance(estimator, BestOf):
        # A blend needs its calibration for new rows to classify test rows outside the graph.
        for_new_rows = for_new_rows or dataset.outside is not None
        return estimator.choose(task, y, calibrates=calibrates, for_new_rows=for_new_rows)
    dev = np.flatnonzero(dataset.split == DEV)
    if not grid and (len(dev) or not cross_validate):
        return Choice(estimator)
    folds = [dev] if len(dev) else make_folds(dataset, y, task.seed, grid.folds)
    if not folds:
        raise InputError(
            "There is no dev set, and too few labels in each class to cross-validate. "
            "Add labels, or don't tune."
        )
    # The answers are kept only if `calibrate` would make the very same fits. Warm starts end at
    # other solutions than the final fit does, and fewer folds hide more labels from each fit.
    keep = calibrates and estimator.gives_probabilities and not estimator.supports_warm_start
    if keep:
        wanted = make_calibration_folds(dataset, y, task.seed)
        is_same = len(wanted) == len(folds) and all(map(np.array_equal, wanted, folds))
        keep = is_same and sum(map(len, folds)) >= MIN_TO_CALIBRATE
    with stage("tune"):
        trials = compare(task, grid.cells, y, folds, keep_answers=keep, for_new_rows=for_new_rows)
    best = max(trials, key=lambda trial: trial.accuracy)
    table = [t.settings | {"accuracy": t.accuracy, "iterations": t.iterations} for t in trials]
    calibrations = Calibrations.fit(best.answers) if keep else None
    return Choice(best.estimator, best.settings, table, len(y), best.accuracy, calibrations)
