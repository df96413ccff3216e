"""The one shape that every source of data takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from measureprop._cache import Cache
from measureprop._checks import InputError
from measureprop._rows import Rows
from measureprop._storage import digest
from measureprop._threads import row_blocks
from measureprop.features.recipes import FrameFeatures

POOL, DEV, TEST, UNLABELED = range(4)


@dataclass
class Context:
    """What a source is given to load with."""

    cache: Cache
    features: FrameFeatures | None = None
    seed: int = 0
    n_threads: int = 1
    learnt: dict[str, Any] | None = (
        None  # `Dataset.learnt` of the saved model that is being applied
    )
    ignored: Path | None = None  # our own output, should it lie within the data's folder
    check_size: Callable[[int, int, int, int], object] = (
        lambda n_rows, n_columns, n_classes, stored_bytes: None
    )

    def frame_features(self) -> FrameFeatures:
        if self.features is None:
            raise InputError("This data set is audio, so it needs features=mfcc, plp or wav2vec2.")
        return self.features

    def refuse_features(self) -> None:
        if self.features is not None:
            raise InputError("This data set is not audio, so it needs features=none.")


@dataclass
class Labelling:
    """A model's answer for a data set's rows, read a block at a time."""

    classes: np.ndarray
    probabilities: Callable[[slice], np.ndarray]
    predicted: np.ndarray
    reached: np.ndarray

    def confidence(self) -> np.ndarray:
        return np.concatenate(
            [
                self.probabilities(rows).max(axis=1)
                for rows in row_blocks(len(self.predicted), 16384)
            ]
        )


class Origin(Protocol):
    """The user's files behind the rows."""

    def write_predictions(self, folder: Path, labelling: Labelling) -> Path | None: ...

    def describe_rows(self, rows: np.ndarray) -> dict[str, Any]:
        """Columns that let the user find these rows."""


@dataclass(kw_only=True)
class Dataset:
    rows: Rows  # the nodes of the graph
    labels: np.ndarray  # indices into `classes`; -1 where unknown
    classes: np.ndarray
    split: np.ndarray  # POOL, DEV, TEST or UNLABELED for each row
    fingerprint: str  # of all rows and any weights, and so of neither labels nor seed
    title: str
    caveat: str = ""  # must accompany every figure measured on this data
    details: dict[str, Any] = field(default_factory=dict)
    tests_on_hidden: bool = False  # pool rows that a draw leaves unlabelled are the test set
    outside_rows: Rows | None = None  # test rows that stay out of the graph
    outside_labels: np.ndarray | None = None
    scored_as: np.ndarray | None = None  # each class's name when scoring
    follows: np.ndarray | None = None  # whether a row is the next frame after the row before
    weights: sp.csr_array | None = None  # the user's own graph
    origin: Origin | None = None
    exports: bool = False  # its purpose is to label the user's data
    learnt: dict[str, Any] = field(
        default_factory=dict
    )  # what new data needs to get the same columns

    def __post_init__(self) -> None:
        if not self.rows.shape[0] == len(self.labels) == len(self.split):
            raise ValueError("rows, labels and split differ in length.")

    def description(self) -> dict[str, Any]:
        counts = np.bincount(self.split, minlength=4)
        outside = 0 if self.outside_rows is None else self.outside_rows.shape[0]
        return {
            "title": self.title,
            "caveat": self.caveat,
            "fingerprint": digest(
                self.fingerprint,
                self.labels,
                self.split,
                self.outside_labels,
                self.classes.tolist(),
            ),
            "graph_rows": int(self.rows.shape[0]),
            "columns": int(self.rows.shape[1]),
            "classes": len(self.classes),
            "pool_rows": int(counts[POOL]),
            "dev_rows": int(counts[DEV]),
            "test_rows": int(counts[TEST] + outside),
            "unlabeled_rows": int(counts[UNLABELED]),
            **self.details,
        }


def matrix_digest(matrix: Any) -> str:
    return (
        digest(matrix.indptr, matrix.indices, matrix.data)
        if sp.issparse(matrix)
        else digest(matrix)
    )


def fully_labelled(X: Any, y: np.ndarray, title: str, context: Context) -> Dataset:
    """A benchmark set: every row may be drawn as a label, and the rest are scored."""
    context.refuse_features()
    classes, labels = np.unique(y, return_inverse=True)
    return Dataset(
        rows=X,
        labels=labels.astype(np.int32),
        classes=classes,
        split=np.full(len(y), POOL, np.int8),
        fingerprint=matrix_digest(X),
        title=title,
        tests_on_hidden=True,
    )


def existing_folder(path: str | None, key: str, expected: str) -> Path:
    if not path:
        raise InputError(f"Set {key} to {expected}.")
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{key} is {folder}, which is not a folder. Expected {expected}.")
    return folder
