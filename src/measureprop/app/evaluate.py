"""Accuracy on rows whose labels the method did not see."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from measureprop._threads import row_blocks
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.spelling import matching_names
from measureprop.datasets.splits import POOL, TEST
from measureprop.posterior import Posterior


class Confusion(NamedTuple):
    """How often each scored class (row) was taken for each (column)."""

    names: np.ndarray
    counts: np.ndarray

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / self.n_rows)

    @property
    def majority_accuracy(self) -> float:
        """Of always naming the commonest class of these rows."""
        return float(self.counts.sum(axis=1).max() / self.n_rows)

    def by_class(self) -> dict[str, np.ndarray]:
        """The columns of a table, with NaN where there is nothing to count."""
        n_true, n_guessed = self.counts.sum(axis=1), self.counts.sum(axis=0)
        n_right = self.counts.diagonal()
        with np.errstate(invalid="ignore"):
            return {
                "class": self.names,
                "rows": n_true,
                "recall": n_right / n_true,
                "precision": n_right / n_guessed,
                "f1": 2 * n_right / (n_true + n_guessed),
            }

    @property
    def recall_by_class(self) -> dict[str, float]:
        """Of the classes that have rows."""
        recalls = zip(self.names, self.by_class()["recall"], strict=True)
        return {str(name): float(recall) for name, recall in recalls if not np.isnan(recall)}

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.by_class()["recall"]))

    @property
    def macro_f1(self) -> float:
        return float(np.nanmean(self.by_class()["f1"]))


def held_out_rows(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """The test rows within the graph, if the method is given `y`."""
    held_out = dataset.split == TEST
    if dataset.tests_on_hidden:
        held_out |= (dataset.split == POOL) & (y < 0)
    return np.flatnonzero(held_out)


def guesses(posterior: Posterior, dataset: Dataset, rows: np.ndarray | slice) -> np.ndarray:
    """Places in `dataset.classes`, which may hold more classes than the method saw."""
    places = pd.Index(dataset.classes).get_indexer(posterior.classes).astype(np.int32)
    return places[posterior.best(rows)]


def scored_classes(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The names that are scored, and the place among them of each of `dataset.classes`."""
    scored_as = dataset.classes if dataset.scored_as is None else dataset.scored_as
    return np.unique(scored_as, return_inverse=True)


def confusion(dataset: Dataset, truth: np.ndarray, guess: np.ndarray) -> Confusion:
    """Both are places in `dataset.classes`."""
    names, scored = scored_classes(dataset)
    counts = np.zeros(len(names) ** 2, np.int64)
    for block in row_blocks(len(truth), 1 << 22):
        cells = scored[truth[block]] * len(names) + scored[guess[block]]
        counts += np.bincount(cells, minlength=len(counts))
    return Confusion(names, counts.reshape(len(names), -1))


def accuracy_on(posterior: Posterior, dataset: Dataset, rows: np.ndarray) -> float:
    """On some of the data set's own rows."""
    return confusion(dataset, dataset.labels[rows], guesses(posterior, dataset, rows)).accuracy


def confusion_on_test(
    dataset: Dataset, y: np.ndarray, inside: Posterior, outside: Posterior | None
) -> Confusion | None:
    """`outside` is for the test rows outside the graph. None if there are no test rows."""
    if outside is not None and dataset.outside_labels is not None:
        return confusion(dataset, dataset.outside_labels, guesses(outside, dataset, slice(None)))
    rows = held_out_rows(dataset, y)
    if not len(rows):
        return None
    return confusion(dataset, dataset.labels[rows], guesses(inside, dataset, rows))


def label_agreement(posterior: Posterior, dataset: Dataset) -> float | None:
    """Not an accuracy: nothing says that a saved model has not seen these labels."""
    known = np.flatnonzero(dataset.labels >= 0)
    if not len(known):
        return None
    names, models_names = dataset.classes.astype(str), posterior.classes.astype(str)
    spelling = matching_names(names, models_names) if dataset.follows is None else {}
    given = np.array([spelling.get(name, name) for name in names])[dataset.labels[known]]
    return float(np.mean(given == models_names[posterior.best(known)]))
