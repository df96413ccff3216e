"""Choosing which rows of the pool keep their labels."""

from __future__ import annotations

import numpy as np

from measureprop._checks import InputError
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.splits import POOL


def draw_per_class(shuffled: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of each class among the rows `shuffled`."""
    labels = labels[shuffled]
    return np.concatenate([shuffled[labels == label][:count] for label in np.unique(labels)])


def _whole_groups(dataset: Dataset, fraction: float, rng: np.random.Generator) -> np.ndarray:
    if dataset.groups is None:
        raise InputError(
            f"draw=utterances needs speech or groups, and {dataset.title} has neither."
        )
    pool = np.flatnonzero(dataset.split == POOL)
    groups = rng.permutation(np.unique(dataset.groups[pool]))
    return pool[np.isin(dataset.groups[pool], groups[: max(1, round(fraction * len(groups)))])]


def draw_labelled(
    dataset: Dataset,
    *,
    fraction: float,
    labels_per_class: int | None,
    seed: int,
    whole_groups: bool = False,
) -> np.ndarray:
    """Sorted rows. For one seed, a larger draw contains a smaller one."""
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.split == POOL))
    if not len(pool):
        raise InputError(f"{dataset.title} has no labelled rows to learn from.")
    if whole_groups:
        drawn = _whole_groups(dataset, fraction, np.random.default_rng(seed))
    elif labels_per_class is None:
        drawn = pool[: round(fraction * len(pool))]
    else:
        drawn = draw_per_class(pool, dataset.labels, labels_per_class)
    if len(np.unique(dataset.labels[drawn])) < 2:
        raise InputError(
            f"The {len(drawn)} labels drawn from a pool of {len(pool):,} hold fewer than two "
            "classes. Raise fraction, use labels_per_class, or label another class."
        )
    return np.sort(drawn)


def given_labels(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The y that a method sees: -1 outside `rows`."""
    y = np.full(len(dataset.labels), -1, np.int32)
    y[rows] = dataset.labels[rows]
    return y
