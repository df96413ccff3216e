"""The one shape that every source of data takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from measureprop._cache import Cache
from measureprop._checks import InputError, check_number
from measureprop._labels import check_class_count, classes_and_codes
from measureprop._rows import Matrix, MatrixLike, Rows, check_finite, refuse_damaged, rows_digest
from measureprop._storage import digest
from measureprop.datasets.column_scales import ColumnScales
from measureprop.datasets.splits import DEV, POOL, TEST, UNLABELED, split_with_holdout
from measureprop.features.recipes import FrameFeatures
from measureprop.posterior import Posterior


def _accept_any_size(n_rows: int, n_columns: int, n_classes: int, stored_bytes: int) -> None:
    pass


@dataclass
class Context:
    """What a source is given to load with."""

    cache: Cache
    features: FrameFeatures | None = None
    features_code: str | None = None  # a key for the user's own code and settings behind them
    seed: int = 0
    n_threads: int = 1
    preprocessing: dict[str, Any] | None = None  # of the saved model that is being applied
    check_size: Callable[[int, int, int, int], None] = _accept_any_size

    def frame_features(self) -> FrameFeatures:
        if self.features is None and self.preprocessing is not None:
            raise InputError(
                "The saved model is for rows of a table or an array, but this data set is speech."
            )
        if self.features is None:
            raise InputError("This data set is audio, so it needs features=mfcc, plp or wav2vec2.")
        return self.features

    def refuse_features(self) -> None:
        if self.features is not None and self.preprocessing is not None:
            raise InputError(
                "The saved model is for speech, but this data set is not. Apply it with "
                "dataset=speech dataset.root=FOLDER."
            )
        if self.features is not None:
            raise InputError("This data set is not audio, so it needs features=none.")


class Source(Protocol):
    """The settings of a data set."""

    def load(self, context: Context) -> Dataset: ...


class Origin(Protocol):
    """The user's files behind the rows."""

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path: ...

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Columns that let the user find these rows."""


def checked_rows(X: MatrixLike) -> Matrix:
    """Finite numbers, as an array or a sparse matrix."""
    refuse_damaged(X, "X")
    try:
        rows = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    except (ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"X must be numbers of the shape (rows, features): {cause}") from error
    if sp.issparse(rows):
        rows = sp.csr_array(rows)
    check_finite(rows)
    return rows


def _checked_part(name: str, mask: ArrayLike | None, labels: np.ndarray) -> np.ndarray:
    if mask is None:
        return np.zeros(len(labels), bool)
    mask = np.asarray(mask)
    if mask.shape != labels.shape or mask.dtype != bool:
        raise InputError(f"{name} must be a boolean mask of {len(labels)} rows.")
    if (labels[mask] < 0).any():
        raise InputError(f"Every {name} row needs a label to be scored against.")
    return mask


@dataclass(kw_only=True)
class Dataset:
    """Rows, their known labels, and what each row is for.

    Make one with `Dataset.from_arrays`. The fields serve the built-in sources, and may change.
    """

    rows: Rows  # the nodes of the graph
    labels: np.ndarray  # places in `classes`; -1 where unknown
    classes: np.ndarray
    split: np.ndarray  # POOL, DEV, TEST or UNLABELED for each row
    fingerprint: str  # of all rows and any weights, and so of neither labels nor seed
    title: str
    caveat: str = ""  # must accompany every figure measured on this data
    details: dict[str, Any] = field(default_factory=dict)
    tests_on_hidden: bool = False  # pool rows that a draw leaves unlabelled are the test set
    outside_rows: Rows | None = None  # test rows that stay out of the graph
    outside_labels: np.ndarray | None = None
    outside_follows: np.ndarray | None = None
    scored_as: np.ndarray | None = None  # each class's name when scoring
    groups: np.ndarray | None = None  # each row's utterance, or the like
    follows: np.ndarray | None = None  # whether a row is the next frame after the row before
    weights: sp.csr_array | None = None  # the user's own graph
    origin: Origin | None = None
    exports: bool = False  # its purpose is to label the user's data
    preprocessing: dict[str, Any] = field(default_factory=dict)  # gives new data the same columns
    column_scales: ColumnScales | None = None  # of a table that has more than numbers
    column_names: list[str] = field(default_factory=list)  # of the first columns: a table's numbers
    unplaced: np.ndarray | None = None  # rows whose features are missing, or can't be encoded
    text_encoding: str = "utf-8"  # that the user's text was read in, and is written back in
    cached_bytes: int = 0  # of disk, that its features or its graph take in the cache

    def __post_init__(self) -> None:
        check_class_count(len(self.classes), f"The labels of {self.title}")
        if not self.rows.shape[0] == len(self.labels) == len(self.split):
            raise InputError("A data set's rows, labels and split must have the same length.")

    @classmethod
    def from_arrays(
        cls,
        X: MatrixLike,
        y: ArrayLike,
        *,
        dev: ArrayLike | None = None,
        test: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        unlabeled: object = -1,
        holdout: float = 0.2,
        seed: int = 0,
        title: str = "arrays",
    ) -> Self:
        """A data set whose rows are all in the graph. If some lack a label, a run exports theirs.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Classes, with `unlabeled`, None or NaN for the rest.
        dev : bool array of shape (n_samples,), optional
            The rows that settings are chosen on. Without any, the given labels are cross-validated.
        test : bool array of shape (n_samples,), optional
            The rows that the result is scored on. By default those whose labels the run hides, if
            every row has a label, and otherwise the share `holdout` of the labelled ones.
        groups : array of shape (n_samples,), optional
            Passed on to a method whose `fit` takes `groups`.
        unlabeled : object
        holdout : float
        seed : int
            Chooses the rows held out.
        title : str
            Names the data in every result.
        """
        check_number("holdout", holdout, at_least=0, at_most=0.9)
        rows = checked_rows(X)
        try:
            classes, labels = classes_and_codes(y, unlabeled, rows.shape[0])
        except ValueError as error:
            raise InputError(str(error)) from error
        is_dev = _checked_part("dev", dev, labels)
        is_test = _checked_part("test", test, labels)
        if (is_dev & is_test).any():
            raise InputError("No row may be in both dev and test.")
        if groups is not None and np.shape(groups) != labels.shape:
            raise InputError(f"groups must have one entry for each of {len(labels)} rows.")

        is_complete = bool((labels >= 0).all())
        holds_out = test is None and not is_complete
        split = split_with_holdout(np.where(is_dev, -1, labels), holdout if holds_out else 0, seed)
        split[is_dev] = DEV
        split[is_test] = TEST
        return cls(
            rows=rows,
            labels=labels,
            classes=classes.astype(str) if classes.dtype == object else classes,
            split=split,
            fingerprint=rows_digest(rows),
            title=title,
            tests_on_hidden=test is None and is_complete,
            groups=None if groups is None else np.asarray(groups),
            exports=not is_complete,
        )

    @property
    def has_features(self) -> bool:
        """False where the rows only stand for the nodes of a given graph."""
        return self.details.get("has_features", True)

    def description(self) -> dict[str, Any]:
        """For result.json. Its fingerprint covers the labels and the split too."""
        counts = np.bincount(self.split, minlength=4)
        outside = 0 if self.outside_rows is None else self.outside_rows.shape[0]
        fingerprint = digest(
            self.fingerprint, self.labels, self.split, self.outside_labels, self.classes.tolist()
        )
        return {
            "title": self.title,
            "caveat": self.caveat,
            "fingerprint": fingerprint,
            "graph_rows": int(self.rows.shape[0]),
            "columns": int(self.rows.shape[1]),
            "classes": len(self.classes),
            "pool_rows": int(counts[POOL]),
            "dev_rows": int(counts[DEV]),
            "test_rows": int(counts[TEST] + outside),
            "unlabeled_rows": int(counts[UNLABELED]),
            **self.details,
        }


def fully_labelled(X: Matrix, y: np.ndarray, title: str, context: Context) -> Dataset:
    """A benchmark set: every row may be drawn as a label, and the rest are scored."""
    context.refuse_features()
    return Dataset.from_arrays(X, y, unlabeled=None, title=title)


def existing_folder(path: str | None, key: str, expected: str) -> Path:
    """The folder that the setting `key` names."""
    if not path:
        raise InputError(f"Set {key} to {expected}.")
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{key} is {folder}, which is not a folder. Expected {expected}.")
    return folder
