"""Choosing settings on the dev rows, or by cross-validation among the given labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.model_selection import ParameterGrid

from measureprop.core.dataset import DEV
from measureprop.estimators.method import Method
from measureprop.graph.settings import GraphSettings
from measureprop.metrics.confusion import accuracy_on
from measureprop.model_selection.folds import folds_of
from measureprop.model_selection.held_out import fit_without_each_fold
from measureprop.model_selection.learner import Fitted, Learner
from measureprop.model_selection.task import Task
from measureprop.utils.checks import InputError


@dataclass(frozen=True)
class Grid:
    """The values to try for the method's parameters and for the graph's."""

    method: dict[str, list[Any]] = field(default_factory=dict)
    graph: dict[str, list[Any]] = field(default_factory=dict)
    folds: int = 3  # used where there are no dev rows

    @classmethod
    def of(cls, choices: Mapping[str, Any] | Self | None) -> Self:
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

    def check(self, method: Method, graph: GraphSettings) -> None:
        """Raise before any work if a value of the grid is invalid."""
        for name, values in self.method.items():
            for value in values:
                method.with_changes({name: value}).check()
        for name, values in self.graph.items():
            if not method.takes_graph:
                raise InputError(f"Tuning graph.{name} has no effect: {method.name} has no graph.")
            for value in values:
                graph.updated({name: value})


class Trial(NamedTuple):
    """One combination of the grid's values, and how it scored."""

    learner: Learner
    settings: dict[str, Any]
    accuracy: float
    iterations: int


def try_grid(task: Task, method: Method, y: np.ndarray, grid: Grid) -> list[Trial]:
    """Score every combination. An empty grid has one, which is the method as it is."""
    dataset = task.dataset
    dev = np.flatnonzero(dataset.split == DEV)
    folds = [dev] if len(dev) else folds_of(dataset, y, task.seed, grid.folds)
    if not folds:
        raise InputError(
            "There is no dev set, and too few labels a class to cross-validate. "
            "Add labels, or don't tune."
        )

    def read(fitted: Fitted, fold: np.ndarray) -> tuple[int, int]:
        n_right = round(accuracy_on(fitted.posterior, dataset, fold) * len(fold))
        return n_right, fitted.solution.n_iter if fitted.solution else 0

    trials = []
    for graph in ParameterGrid(grid.graph):
        learners = [
            Learner(task, method.with_changes(changes), graph, keeps_basis=False)
            for changes in ParameterGrid(grid.method)
        ]
        readings = fit_without_each_fold(learners, y, folds, read)
        for learner, own in zip(learners, readings, strict=True):
            n_right, iterations = np.sum(own, axis=0).tolist()
            settings = {f"graph.{name}": value for name, value in graph.items()}
            settings |= {f"method.{name}": value for name, value in learner.method.changes.items()}
            afresh = Learner(task, learner.method, graph)
            trials.append(Trial(afresh, settings, n_right / sum(map(len, folds)), iterations))
    return trials
