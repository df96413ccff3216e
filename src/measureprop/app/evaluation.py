"""Accuracy on rows whose labels the method did not see."""

from __future__ import annotations

from typing import Any

import numpy as np

from measureprop._threads import row_blocks
from measureprop.datasets.dataset import POOL, TEST, Dataset


def predicted(estimator: Any, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    if hasattr(estimator, "transduction_"):
        return estimator.transduction_[rows]
    return np.concatenate(
        [estimator.predict(dataset.rows[rows[block]]) for block in row_blocks(len(rows), 16384)]
    )


def held_out_rows(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    hidden = (dataset.split == POOL) & (y < 0) & dataset.tests_on_hidden
    return np.flatnonzero((dataset.split == TEST) | hidden)


def confusion(
    dataset: Dataset, truth: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scored classes, and how often each (row) was taken for each (column)."""
    names, fold = np.unique(
        dataset.classes if dataset.scored_as is None else dataset.scored_as, return_inverse=True
    )
    counts = np.zeros(len(names) ** 2, np.int64)
    for block in row_blocks(len(truth), 1 << 22):
        counts += np.bincount(
            fold[truth[block]] * len(names) + fold[guess[block]], minlength=len(counts)
        )
    return names, counts.reshape(len(names), -1)


def accuracy(dataset: Dataset, truth: np.ndarray, guess: np.ndarray) -> float:
    return float(confusion(dataset, truth, guess)[1].trace() / len(truth))


def accuracy_on(estimator: Any, dataset: Dataset, rows: np.ndarray) -> float:
    return accuracy(dataset, dataset.labels[rows], predicted(estimator, dataset, rows))
