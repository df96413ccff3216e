"""A data set from the user's own code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from measureprop._checks import InputError, check_number
from measureprop._labels import split_labels
from measureprop._rows import LazyRows, rows_digest
from measureprop._storage import digest
from measureprop.datasets.dataset import Context, Dataset, Source, checked_rows
from measureprop.datasets.splits import UNLABELED


def _keyed_afresh(dataset: Dataset, code: str) -> Dataset:
    """Its own fingerprint may stay the same while the code or the data behind it changes."""
    content = None if isinstance(dataset.rows, LazyRows) else rows_digest(dataset.rows)
    return replace(dataset, fingerprint=digest(dataset.fingerprint, code, content))


def _in_columns_of_model(X: Any, columns: list[str] | None) -> Any:
    if not columns or not isinstance(X, pd.DataFrame):
        return X
    X = X.rename(columns=str)
    missing = [name for name in columns if name not in X.columns]
    if missing:
        raise InputError(f"The model needs the column {missing[0]!r}, which X lacks.")
    return X[columns]


@dataclass(frozen=True, kw_only=True)
class FunctionSource:
    """`function` returns (X, y) or a `Dataset`. `code` is a key for its code and its settings."""

    function: Callable[[], Any]
    title: str
    code: str
    unlabeled: int | str | None = -1
    holdout: float = 0.2

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, at_least=0, at_most=0.9)

    def _to_apply_to(self, X: Any, y: Any) -> Dataset:
        """For a saved model, which needs no labels."""
        rows = checked_rows(X)
        labels = np.full(rows.shape[0], -1, np.int32)
        classes = np.zeros(0, int)
        if y is not None:
            labelled, given = split_labels(y, self.unlabeled, len(labels))
            classes, labels[labelled] = np.unique(given, return_inverse=True)
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=np.full(len(labels), UNLABELED, np.int8),
            fingerprint=rows_digest(rows),
            title=self.title,
            exports=True,
        )

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        answer = self.function()
        if isinstance(answer, Dataset):
            return _keyed_afresh(answer, self.code)
        if isinstance(answer, Bunch):  # from scikit-learn's loaders
            answer = (answer.data, answer.target)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InputError(
                f"The function of dataset={self.title} must return X and y, or a "
                f"measureprop.datasets.Dataset; it returned {type(answer).__name__}."
            )
        X, y = answer
        if context.preprocessing is not None:
            return self._to_apply_to(
                _in_columns_of_model(X, context.preprocessing.get("columns")), y
            )
        dataset = Dataset.from_arrays(
            X,
            y,
            unlabeled=self.unlabeled,
            holdout=self.holdout,
            seed=context.seed,
            title=self.title,
        )
        if isinstance(X, pd.DataFrame):
            dataset.preprocessing = {"columns": [str(name) for name in X.columns]}
        return dataset


@dataclass(frozen=True)
class ClassSource:
    """A source like ours, but of the user's own code."""

    source: Source
    code: str

    def load(self, context: Context) -> Dataset:
        return _keyed_afresh(self.source.load(context), self.code)
