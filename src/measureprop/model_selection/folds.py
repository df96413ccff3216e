"""Dividing the labels into folds. A fold is an array of the row numbers that it holds out."""

import numpy as np
import sklearn

from measureprop.core.dataset import DEV, Dataset, without_labels
from measureprop.core.holdout import Holdout, LabelledGroups
from measureprop.core.sequences import mark_segment_starts
from measureprop.utils.checks import InputError, Seed
from measureprop.utils.warnings import filter_warnings

N_FOLDS = 5
MAX_SPAN_FRAMES = 300  # Speech is held out in spans of up to this length.
MIN_SPANS = 16  # With few labelled frames, the spans are shortened so that there are this many.


def make_stratified_folds(
    y: np.ndarray, n_folds: int, seed: Seed, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Divide the labelled rows class by class, keeping any groups whole.

    A class's only label, or its only group, is in no fold.
    """
    if groups is not None:
        grouped = LabelledGroups(y, groups)
        folds = map(grouped.hold_out, make_stratified_folds(grouped.classes, n_folds, seed))
        return [fold for fold in folds if len(fold)]
    given = np.flatnonzero(y >= 0)
    counts = np.bincount(y[given])
    if counts.max() < 2:
        return []
    divisible = given[counts[y[given]] > 1]
    splitter = sklearn.model_selection.StratifiedKFold(
        min(n_folds, int(counts.max())), shuffle=True, random_state=seed
    )
    with filter_warnings("ignore", message="The least populated class"):
        return [divisible[fold] for _, fold in splitter.split(divisible, y[divisible])]


def make_speech_folds(y: np.ndarray, follows: np.ndarray, n_folds: int) -> list[np.ndarray]:
    """Divide the labelled frames into spans of whole segments, which go to the folds in turn.

    A single frame would be too easy to classify beside its labelled neighbours.
    """
    given = np.flatnonzero(y >= 0)
    starts = mark_segment_starts(given, y[given], follows)
    first_frame = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    span_frames = int(np.clip(len(given) // MIN_SPANS, 1, MAX_SPAN_FRAMES))
    fold_by_frame = first_frame // span_frames % n_folds
    folds = (
        given[(fold_by_frame == number) & np.isin(y[given], y[given[fold_by_frame != number]])]
        for number in range(n_folds)
    )
    return [fold for fold in folds if len(fold)]


def make_folds(
    dataset: Dataset, y: np.ndarray, seed: Seed, n_folds: int = N_FOLDS
) -> list[np.ndarray]:
    """Divide the labels in `y` so that every class keeps a label whichever fold is held out."""
    if dataset.follows is not None:
        return make_speech_folds(y, dataset.follows, n_folds)
    holdout, groups = dataset.holdout, dataset.groups
    divides_all_labels = n_folds == N_FOLDS and np.array_equal(y, dataset.labels)
    if divides_all_labels and isinstance(holdout, Holdout) and holdout.share == "auto":
        # The first fold is the usual hold-out, so its fit shares checkpoints with a run on that.
        first = np.sort(holdout.draw(y, groups))
        if len(first):
            rest = without_labels(y, first)
            return [first, *make_stratified_folds(rest, n_folds - 1, seed, groups)]
    return make_stratified_folds(y, n_folds, seed, groups)


def find_dev_rows(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Return the dev rows whose classes occur in `y`."""
    return np.flatnonzero((dataset.split == DEV) & np.isin(dataset.labels, np.unique(y[y >= 0])))


def make_validation_folds(dataset: Dataset, y: np.ndarray, seed: Seed) -> list[np.ndarray]:
    """Return the dev rows as the only fold or, if there are none, folds of the labels in `y`."""
    dev = find_dev_rows(dataset, y)
    return [dev] if len(dev) else make_folds(dataset, y, seed)


def take_enough_folds(folds: list[np.ndarray], n_labels: int) -> list[np.ndarray]:
    """Return as many folds as it takes to hold out `n_labels` labels, since each costs a fit."""
    n_before = np.cumsum([0, *map(len, folds)])[:-1]
    return folds[: int(np.sum(n_before < n_labels))]


def require_folds(folds: list[np.ndarray]) -> list[np.ndarray]:
    if not folds:
        raise InputError("Each class has only one label, or one group, so none can be held out.")
    return folds
