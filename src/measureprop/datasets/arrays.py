"""A user's own rows in a .npy file, which is mapped and so may be larger than memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from measureprop._checks import InputError, check_number
from measureprop._rows import blocks_of
from measureprop._storage import drafted, file_digest
from measureprop._text import printable
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.label_column import label_meanings
from measureprop.datasets.splits import split_with_holdout
from measureprop.posterior import Posterior


class ArrayOrigin:
    """Rows that are known by their numbers, and too many for a CSV file."""

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"row": rows}

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        confidence = posterior.confidence().astype(np.float32)
        with drafted(folder / "predictions.npz") as draft:
            np.savez(
                draft, prediction=posterior.labels, confidence=confidence, reached=posterior.reached
            )
        return folder / "predictions.npz"


def _mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise InputError(
                f"{path} is not a .npy file from numpy.save. dataset=table reads npz, "
                "CSV and Parquet."
            )
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError) as error:
        cause = (
            "Save numbers or text, as with astype(str)."
            if "objects" in str(error)
            else "Is it cut short?"
        )
        raise InputError(f"Can't read {path}: {str(error).rstrip('.')}. {cause}") from error


def _class_names(labels: np.ndarray, unlabeled: int | str | None) -> np.ndarray:
    """Text labels as a table's would be read, with "" for the unlabelled ones."""
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="backslashreplace")
    spellings, codes = np.unique(labels, return_inverse=True)
    # NumPy turns the markers NaN and -1 into text.
    markers = ("nan", "-1") if unlabeled == -1 else ("nan",)
    cells = ["" if text in markers else text.strip() for text in spellings.tolist()]
    counts: Counter[str] = Counter()
    for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
        counts[cell] += count
    meanings = label_meanings(
        counts, None if unlabeled == -1 else "" if unlabeled is None else unlabeled
    )
    return np.array([meanings[cell] for cell in cells])[codes]


def _read_rows(path: Path) -> np.ndarray:
    rows = _mapped(path)
    if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "fiub":
        raise InputError(
            f"{path} must hold real numbers as rows x features; it holds {rows.dtype} {rows.shape}."
        )
    for where, block in blocks_of(rows):
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(
                f"{path} has NaN or infinity, first at row {where.start + row}, column {column}."
            )
    return rows


@dataclass(frozen=True, kw_only=True)
class UserArrays:
    """`dataset=arrays`."""

    path: str | None = None
    labels: str | None = None
    unlabeled: int | str | None = -1
    holdout: float = 0.2

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, at_least=0, at_most=0.9)

    def _read_labels(self, path: Path, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and each row's index into them or -1."""
        given = _mapped(path)
        if given.shape not in ((n_rows,), (n_rows, 1)) or given.dtype.kind not in "fiubUS":
            raise InputError(
                f"{path} must hold a number or text for each of {n_rows:,} rows; "
                f"it holds {given.dtype} {given.shape}."
            )
        given = given.reshape(n_rows)
        if given.dtype.kind in "US":
            given = _class_names(given, self.unlabeled)
            known = given != ""
        else:
            known = ~np.isnan(given) & (
                given != self.unlabeled if isinstance(self.unlabeled, int) else True
            )
        classes, codes = np.unique(given[known], return_inverse=True)
        if classes.dtype.kind == "f":
            if (fractional := ~np.isfinite(classes) | (classes != np.round(classes))).any():
                raise InputError(
                    f"{path} holds {classes[fractional][0]}, but classes are whole numbers or text."
                )
            classes = classes.astype(np.int64)
        labels = np.full(n_rows, -1, np.int32)
        labels[known] = codes
        return classes, labels

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        if not self.path or not (self.labels or context.preprocessing is not None):
            raise InputError("dataset=arrays needs dataset.path=X.npy and dataset.labels=y.npy.")
        path = Path(self.path).expanduser()
        rows = _read_rows(path)
        classes, labels = np.zeros(0, int), np.full(len(rows), -1, np.int32)
        if self.labels:
            classes, labels = self._read_labels(Path(self.labels).expanduser(), len(rows))
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split_with_holdout(labels, self.holdout, context.seed),
            fingerprint=file_digest(path),
            title=printable(path.name),
            origin=ArrayOrigin(),
            exports=True,
        )
