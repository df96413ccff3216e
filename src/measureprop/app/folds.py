"""Fits that are judged on labels they did not see: dev's, or folds of the given ones."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from measureprop._checks import UnreachedWarning
from measureprop._progress import report_progress
from measureprop.app.method import Fitted, History, Method
from measureprop.app.task import Task
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.splits import DEV
from measureprop.graph.graph import Graph
from measureprop.graph.settings import GraphSettings
from measureprop.refine.held_out import N_FOLDS, HeldOut, stratified_parts, without
from measureprop.refine.sequences import segment_starts

MOST_STRETCH_ROWS = 300
LEAST_STRETCHES = 16


@dataclass
class Learner:
    """A method on the task's rows, to be fitted on one set of labels after another."""

    task: Task
    method: Method
    graph_settings: GraphSettings | None = None  # by default the task's
    _reusable: tuple[Graph | None, Fitted] | None = None

    def graph(self, y: np.ndarray) -> Graph | None:
        return self.task.graph(self.graph_settings, y) if self.method.takes_graph else None

    def fit(self, y: np.ndarray, history: History | None = None) -> Fitted:
        dataset, runtime = self.task.dataset, self.task.runtime
        graph = self.graph(y)
        if self._reusable is not None and self._reusable[0] is graph:
            return self.method.relabel(self._reusable[1], dataset, y, runtime)
        fitted = self.method.fit(dataset, y, graph, runtime, history=history)
        if self.method.relabels:
            self._reusable = (graph, fitted)
        return fitted

    def fits_without(
        self, parts: Sequence[np.ndarray], y: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Fitted]]:
        """Each part, and a fit on the other labels. The caller must let go of each in turn."""
        for number, part in enumerate(parts):
            yield part, self._fit_quietly(without(y, part))
            report_progress("folds", number + 1, len(parts))

    def _fit_quietly(self, y: np.ndarray) -> Fitted:
        with warnings.catch_warnings(action="ignore", category=UnreachedWarning):
            return self.fit(y)  # the fit on all labels says so once

    def held_out(self, parts: Sequence[np.ndarray], y: np.ndarray) -> HeldOut:
        places = places_among_given(self.task.dataset, y)
        answers = []
        for part, fitted in self.fits_without(parts, y):
            answers.append(HeldOut.of(fitted.posterior, part, places[part]))
            del fitted
        return HeldOut.joined(answers)


def places_among_given(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Each row's true class as a place among the classes of y, or -1."""
    given = np.unique(y[y >= 0])
    places = np.full(len(dataset.classes) + 1, -1, np.int32)
    places[given] = np.arange(len(given))
    return places[dataset.labels]


def stretch_length(n_labels: int) -> int:
    return int(np.clip(n_labels // LEAST_STRETCHES, 1, MOST_STRETCH_ROWS))


def _stretches(y: np.ndarray, follows: np.ndarray) -> list[np.ndarray]:
    """Of whole segments: a frame would be too easy beside its labelled neighbours."""
    given = np.flatnonzero(y >= 0)
    starts = segment_starts(given, y[given], follows)
    first_frame = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    fold = first_frame // stretch_length(len(given)) % N_FOLDS
    parts = []
    for number in range(N_FOLDS):
        is_held_out = (fold == number) & np.isin(y[given], y[given[fold != number]])
        if is_held_out.any():
            parts.append(given[is_held_out])
    return parts


def folds_of(task: Task, y: np.ndarray) -> list[np.ndarray]:
    """The given labels in parts. Without any one part, every class still has a label."""
    if task.dataset.follows is not None:
        return _stretches(y, task.dataset.follows)
    return stratified_parts(y, N_FOLDS, task.settings.options.seed)


def dev_rows(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Those whose classes have a given label."""
    return np.flatnonzero((dataset.split == DEV) & np.isin(dataset.labels, np.unique(y[y >= 0])))
