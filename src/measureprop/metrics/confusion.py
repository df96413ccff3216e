"""Finding the test rows, and counting the confusion matrix of their predictions."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from measureprop.core.dataset import POOL, TEST, Dataset
from measureprop.core.holdout import Holdout, LabelledGroups
from measureprop.core.posterior import Posterior
from measureprop.runtime.threads import row_blocks
from measureprop.utils.spelling import match_names

# On fewer independent rows or segments, the binned calibration error is mostly sampling noise.
MIN_UNITS_FOR_CALIBRATION_ERROR = 500


class Confusion(NamedTuple):
    """A confusion matrix, with a row for each true class and a column for each predicted one."""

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
        """The accuracy of always predicting the commonest class of these rows."""
        return float(self.counts.sum(axis=1).max() / self.n_rows)

    def merge(self, other: Self | None) -> Self:
        return self if other is None else self._replace(counts=self.counts + other.counts)

    def by_class(self) -> dict[str, np.ndarray]:
        """Return the columns of a table, with NaN where there is nothing to count."""
        n_true, n_predicted = self.counts.sum(axis=1), self.counts.sum(axis=0)
        n_correct = self.counts.diagonal()
        with np.errstate(invalid="ignore"):
            return {
                "class": self.names,
                "rows": n_true,
                "recall": n_correct / n_true,
                "precision": n_correct / n_predicted,
                "f1": 2 * n_correct / (n_true + n_predicted),
            }

    @property
    def recall_by_class(self) -> dict[str, float]:
        """The recall of each class that has rows."""
        recalls = zip(self.names, self.by_class()["recall"], strict=True)
        return {str(name): float(recall) for name, recall in recalls if not np.isnan(recall)}

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.by_class()["recall"]))

    @property
    def macro_f1(self) -> float:
        return float(np.nanmean(self.by_class()["f1"]))


def held_out_rows(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Return the test rows within the graph, for a method that is given `y`."""
    held_out = dataset.split == TEST
    if dataset.holdout == "hidden":
        held_out |= (dataset.split == POOL) & (y < 0)
    return np.flatnonzero(held_out)


def find_test_rows(dataset: Dataset, y: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """Return the data set that holds the test rows, which may be `outside`, and their numbers."""
    if dataset.outside is None:
        return dataset, held_out_rows(dataset, y)
    return replace(dataset.outside, origin=dataset.origin), np.arange(len(dataset.outside.labels))


def predicted_codes(posterior: Posterior, dataset: Dataset, rows: np.ndarray | slice) -> np.ndarray:
    """Return predictions as indices into `dataset.classes`, which may hold unseen classes too."""
    codes = pd.Index(dataset.classes).get_indexer(posterior.classes).astype(np.int32)
    return codes[posterior.best(rows)]


def scored_classes(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the names that are scored, and the index among them of each class of the data."""
    scored_as = dataset.classes if dataset.origin.scored_as is None else dataset.origin.scored_as
    return np.unique(scored_as, return_inverse=True)


def confusion(dataset: Dataset, truth: np.ndarray, predicted: np.ndarray) -> Confusion:
    """Count the confusion matrix. `truth` and `predicted` both index `dataset.classes`."""
    names, scored = scored_classes(dataset)
    counts = np.zeros(len(names) ** 2, np.int64)
    for block in row_blocks(len(truth), 1 << 22):
        cells = scored[truth[block]] * len(names) + scored[predicted[block]]
        counts += np.bincount(cells, minlength=len(counts))
    return Confusion(names, counts.reshape(len(names), -1))


def compute_confusion(posterior: Posterior, dataset: Dataset, rows: np.ndarray) -> Confusion:
    """Count the confusion matrix of the posterior's predictions for some rows of the data set."""
    return confusion(dataset, dataset.labels[rows], predicted_codes(posterior, dataset, rows))


def share_of_unseen_classes(dataset: Dataset) -> float:
    """Estimate the share of all rows that belong to classes without any label.

    It is the share of the labels that are their class's only one, or in its only group (the
    Good-Turing estimate). Such a label is never held out, so the test rows can't show these errors.
    """
    if not isinstance(dataset.holdout, Holdout):
        return 0.0
    labels = dataset.labels[dataset.labels >= 0]
    if dataset.groups is None:
        counts = np.bincount(labels)
    else:
        counts = LabelledGroups(dataset.labels, dataset.groups).n_groups_by_class
    return float(np.mean(counts[labels] == 1))


def merge_classes(dataset: Dataset, classes: np.ndarray) -> Dataset:
    """Add a model's classes to a data set's, and spell those that both have as the model does."""
    own, of_model = dataset.classes.astype(str), classes.astype(str)
    spelling = {} if dataset.is_speech else match_names(own, of_model)  # Phones keep their case.
    own = np.array([spelling.get(name, name) for name in own], str)
    names = np.union1d(own, of_model)
    labels = np.append(np.searchsorted(names, own), -1)[dataset.labels]
    scored_as = None
    if dataset.origin.scored_as is not None:
        folded = dict(zip(own, dataset.origin.scored_as, strict=True))
        scored_as = np.array([folded.get(name, name) for name in names])
    return replace(dataset, classes=names, labels=labels).with_origin(scored_as=scored_as)


def label_agreement(posterior: Posterior, dataset: Dataset) -> float | None:
    """Return the share of the labels that a model agrees with. It may have been fitted on them."""
    known = np.flatnonzero(dataset.labels >= 0)
    if not len(known):
        return None
    dataset = merge_classes(dataset, posterior.classes)
    predicted = posterior.classes.astype(str)[posterior.best(known)]
    return float(np.mean(dataset.classes[dataset.labels[known]] == predicted))
