"""Choosing settings on the dev set, or by cross-validation among the given labels. Never on test rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from measureprop._checks import InputError, UnreachedWarning
from measureprop._progress import tracked
from measureprop.app.evaluation import accuracy_on
from measureprop.app.stages import Stages
from measureprop.datasets.dataset import DEV, Dataset
from measureprop.datasets.draws import given_labels


@dataclass
class Cell:
    graph: dict[str, Any]
    method: dict[str, Any]
    accuracy: float = 0.0
    iterations: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        return {
            f"{group}.{k}": v
            for group in ("graph", "method")
            for k, v in getattr(self, group).items()
        }


def _combinations(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _trials(
    dataset: Dataset, given: np.ndarray, n_folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """(rows to learn from, rows to score) pairs."""
    if len(dev := np.flatnonzero(dataset.split == DEV)):
        return [(given, dev)]
    shuffled = np.random.default_rng([seed, 2]).permutation(given)
    counts = np.bincount(dataset.labels[given])
    shuffled = shuffled[
        counts[dataset.labels[shuffled]] > 1
    ]  # a class's only label is always learnt from
    if len(shuffled) < n_folds:
        raise InputError(
            "There is no dev set, and too few labels a class to cross-validate. Add labels or use tune=none."
        )
    by_class = shuffled[np.argsort(dataset.labels[shuffled], kind="stable")]
    return [
        (np.setdiff1d(given, by_class[fold::n_folds]), np.sort(by_class[fold::n_folds]))
        for fold in range(n_folds)
    ]


def tune(stages: Stages, given: np.ndarray) -> list[Cell]:
    """Every cell of the grid, with its accuracy."""
    settings, dataset = stages.settings, stages.dataset
    grids = settings.options.tune
    cells = [
        Cell(*pair) for pair in product(_combinations(grids.graph), _combinations(grids.method))
    ]
    trials = _trials(dataset, given, grids.folds, settings.options.seed)
    total = sum(len(scored) for _, scored in trials)
    estimator = None
    for (learnt, scored), cell in tracked(product(trials, cells), "grid", len(trials) * len(cells)):
        if (
            estimator is None or cell is cells[0]
        ):  # a start from another fold would know the scored labels
            estimator = settings.estimator()
            estimator.set_params(
                **({"warm_start": True} if hasattr(estimator, "warm_start") else {})
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnreachedWarning)  # the final fit says so once
            stages.fit(
                estimator.set_params(**cell.method),
                given_labels(dataset, learnt),
                settings.graph_with(cell.graph),
            )
        cell.accuracy += accuracy_on(estimator, dataset, scored) * len(scored) / total
        cell.iterations += int(getattr(estimator, "n_iter_", 0))
    return cells
