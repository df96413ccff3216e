"""Choosing settings on dev, or by cross-validation among the given labels. Never on test rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid

from measureprop._checks import InputError, UnreachedWarning
from measureprop._progress import report_progress
from measureprop.app.evaluate import accuracy_on
from measureprop.app.task import Task
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.draws import given_labels
from measureprop.datasets.splits import DEV
from measureprop.refine.held_out import stratified_parts


@dataclass
class Cell:
    """One combination of the grid, and how it did."""

    graph: dict[str, Any]
    method: dict[str, Any]
    accuracy: float = 0.0
    iterations: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        graph = {f"graph.{name}": value for name, value in self.graph.items()}
        return graph | {f"method.{name}": value for name, value in self.method.items()}


class Fold(NamedTuple):
    """The rows to learn from, and those to score."""

    given: np.ndarray
    scored: np.ndarray


def _folds(dataset: Dataset, given: np.ndarray, n_folds: int, seed: int) -> list[Fold]:
    dev = np.flatnonzero(dataset.split == DEV)
    if len(dev):
        return [Fold(given, dev)]
    parts = stratified_parts(given_labels(dataset, given), n_folds, seed)
    if not parts:
        raise InputError(
            "There is no dev set, and too few labels a class to cross-validate. "
            "Add labels, or don't tune."
        )
    return [Fold(np.setdiff1d(given, part), part) for part in parts]


def try_grid(task: Task, given: np.ndarray) -> list[Cell]:
    """Every cell of the grid with its accuracy. Without a grid, the one cell of the settings."""
    settings, dataset = task.settings, task.dataset
    grid = settings.options.tune
    folds = _folds(dataset, given, grid.folds, settings.options.seed)
    n_scored = sum(len(fold.scored) for fold in folds)
    n_fits = len(ParameterGrid(grid.graph)) * len(ParameterGrid(grid.method)) * len(folds)
    n_done = 0
    cells = []
    for graph_changes in ParameterGrid(grid.graph):
        on_this_graph = [Cell(graph_changes, changes) for changes in ParameterGrid(grid.method)]
        for fold in folds:
            y = given_labels(dataset, fold.given)
            graph = task.graph(settings.graph_with(graph_changes), y)
            last = None  # a start from another fold would know the scored labels
            for cell in on_this_graph:
                method = settings.method.with_changes(cell.method)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", UnreachedWarning)  # the final fit says so once
                    last = method.fit(dataset, y, graph, task.runtime, last=last)
                accuracy = accuracy_on(last.posterior, dataset, fold.scored)
                cell.accuracy += accuracy * len(fold.scored) / n_scored
                cell.iterations += last.solution.n_iter if last.solution else 0
                n_done += 1
                report_progress("grid", n_done, n_fits)
        cells += on_this_graph
    return cells
