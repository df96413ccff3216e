"""A splitter and a scorer that let scikit-learn's searches work on partly labelled data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import _safe_indexing as rows_of  # public, in spite of its name

from measureprop._checks import InputError, Seed, check_number
from measureprop._labels import classes_and_codes, split_labels
from measureprop._rows import MatrixLike
from measureprop.refine.held_out import stratified_parts

__all__ = ["LabelledKFold", "labelled_scorer"]


class LabelledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. The unlabelled rows are in every training set.

    So is a class's only label. There are fewer folds if no class has `n_splits` labels.

    Parameters
    ----------
    n_splits : int
    unlabeled : object
        The value of y that marks an unlabelled row. None and NaN always do.
    random_state : int, RandomState or None
        Shuffles the labels.
    """

    def __init__(
        self, n_splits: int = 5, *, unlabeled: object = -1, random_state: Seed = 0
    ) -> None:
        check_number("n_splits", n_splits, at_least=2, whole=True)
        self.n_splits = n_splits
        self.unlabeled = unlabeled
        self.random_state = random_state

    def _parts(self, y: Any) -> list[np.ndarray]:
        _, codes = classes_and_codes(y, self.unlabeled, 0 if y is None else len(y))
        parts = stratified_parts(codes, self.n_splits, self.random_state)
        if not parts:
            raise InputError("Each class has only one label, so none can be held out.")
        return parts

    def split(
        self, X: MatrixLike, y: Any = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold."""
        for part in self._parts(y):
            yield np.delete(np.arange(len(y)), part), part

    def get_n_splits(self, X: object = None, y: Any = None, groups: object = None) -> int:
        """For these labels, if they are given."""
        return self.n_splits if y is None else len(self._parts(y))


@dataclass(frozen=True)
class _LabelledScorer:
    scorer: Callable[..., float]
    unlabeled: object

    def __call__(
        self, estimator: Any, X: MatrixLike, y: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        labelled, labels = split_labels(y, self.unlabeled, len(y))
        if not len(labels):
            raise InputError("There are no labelled rows to score; split with LabelledKFold.")
        rows = np.flatnonzero(labelled)
        extras = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
        return self.scorer(estimator, rows_of(X, rows), labels, **extras)


def labelled_scorer(
    scoring: str | Callable[..., float] = "accuracy", *, unlabeled: object = -1
) -> Callable[..., float]:
    """Any of scikit-learn's scorers, by name or as a callable, on the labelled rows alone."""
    return _LabelledScorer(get_scorer(scoring), unlabeled)
