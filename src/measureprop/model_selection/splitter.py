"""A splitter and a scorer with which scikit-learn's searches work on partly labelled data."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import _safe_indexing  # It is public, in spite of its name.

from measureprop.core.dataset import checked_groups
from measureprop.core.labels import encode_training_labels, split_labels
from measureprop.core.rows import MatrixLike
from measureprop.model_selection.folds import make_stratified_folds, require_folds
from measureprop.utils.checks import InputError, Seed, check_number


class LabelledKFold(sklearn.model_selection.BaseCrossValidator):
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
    return partial(_score_labelled_rows, sklearn.metrics.get_scorer(scoring), unlabeled)
