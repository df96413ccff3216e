"""Dividing the labels into folds. A fold is an array of the row numbers that it holds out."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.utils import _safe_indexing  # It is public, in spite of its name.

from measureprop.core.dataset import DEV, Dataset, checked_groups, without_labels
from measureprop.core.holdout import Holdout, LabelledGroups
from measureprop.core.labels import encode_training_labels, split_labels
from measureprop.core.rows import MatrixLike
from measureprop.core.sequences import mark_segment_starts
from measureprop.utils.checks import InputError, Seed, check_number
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
    splitter = StratifiedKFold(min(n_folds, int(counts.max())), shuffle=True, random_state=seed)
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


class LabelledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. The unlabelled rows are in every training set.

    A class's only label is in every training set too. There are fewer folds if no class has
    `n_splits` labels. If `split` is given `groups`, the labelled rows of one group are in one fold.

    Parameters
    ----------
    n_splits : int
    unlabeled : object
        The value of y that marks an unlabelled row. None and NaN always do.
    random_state : int, RandomState or None
        Shuffles the labels.

    Examples
    --------
    >>> y = [0, 0, 1, 1, -1]
    >>> [(train.tolist(), test.tolist()) for train, test in LabelledKFold(2).split(y, y)]
    [([0, 3, 4], [1, 2]), ([1, 2, 4], [0, 3])]
    """

    def __init__(
        self, n_splits: int = 5, *, unlabeled: object = -1, random_state: Seed = 0
    ) -> None:
        check_number("n_splits", n_splits, at_least=2, whole=True)
        self.n_splits = n_splits
        self.unlabeled = unlabeled
        self.random_state = random_state

    def _make_folds(self, y: Any, groups: Any) -> list[np.ndarray]:
        _, codes = encode_training_labels(y, self.unlabeled, 0 if y is None else len(y))
        groups = None if groups is None else checked_groups(groups, len(codes), "groups")
        return require_folds(make_stratified_folds(codes, self.n_splits, self.random_state, groups))

    def split(
        self, X: MatrixLike, y: Any = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold."""
        for fold in self._make_folds(y, groups):
            yield np.delete(np.arange(len(y)), fold), fold

    def get_n_splits(self, X: object = None, y: Any = None, groups: object = None) -> int:
        """Return the number of folds: for these labels, if they are given."""
        return self.n_splits if y is None else len(self._make_folds(y, groups))


def _score_labelled_rows(
    scorer: Any, unlabeled: object, estimator: Any, X: Any, y: Any, sample_weight: Any = None
) -> float:
    labelled, labels = split_labels(y, unlabeled, len(y))
    if not len(labels):
        raise InputError("There are no labelled rows to score; split with LabelledKFold.")
    rows = np.flatnonzero(labelled)
    extras = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
    return scorer(estimator, _safe_indexing(X, rows), labels, **extras)


def labelled_scorer(
    scoring: str | Callable[..., float] = "accuracy", *, unlabeled: object = -1
) -> Callable[..., float]:
    """Restrict a scikit-learn scorer, given by name or as a callable, to the labelled rows.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> always_one = DummyClassifier().fit([[0]], [1])
    >>> labelled_scorer("accuracy")(always_one, [[0], [0], [0], [0]], [1, 0, -1, -1])
    0.5
    """
    return partial(_score_labelled_rows, get_scorer(scoring), unlabeled)
