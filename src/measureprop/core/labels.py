"""Turning a user's partly missing labels into classes and class codes."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from measureprop.utils.checks import InputError, choose_wording

MAX_CLASSES = 5000


def check_class_count(n_classes: int, what: str) -> None:
    """Raise above `MAX_CLASSES`, where rows x classes, or a confusion matrix, gets too large."""
    if n_classes > MAX_CLASSES:
        raise InputError(
            f"{what} have {n_classes:,} different values, but the limit is {MAX_CLASSES:,} "
            "classes. Are they measurements or ids, rather than classes?"
        )


def _narrow_dtype(labels: np.ndarray, unlabeled: object) -> np.ndarray:
    """Convert an array of Python objects to a numeric dtype, unless they are all strings."""
    n_texts = sum(isinstance(label, str) for label in labels)
    if 0 < n_texts < len(labels):
        raise InputError(
            f"y mixes text and numbers as classes; only {unlabeled!r}, "
            "None and NaN mean unlabelled."
        )
    return labels if n_texts else np.array(labels.tolist())


def _refuse_two_markers(labels: np.ndarray, unlabeled: object) -> None:
    """Raise for numeric labels that have both missing values and -1, as -1 could be a class."""
    if unlabeled == -1 and len(labels) and pd.notna(pd.to_numeric(labels, errors="coerce")).all():
        keep_it = choose_wording(
            python="unlabeled=None, on the estimator or in Dataset.from_arrays",
            command="dataset.unlabeled=null",
        )
        raise InputError(
            "The labels have both missing values and -1, so -1 could be a class or mark unlabelled "
            f"rows. Use one marker for the unlabelled rows or, if -1 is a class, set {keep_it}."
        )


def split_labels(y: ArrayLike, unlabeled: object, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the labelled rows, and their labels in the dtype that suits those alone."""
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data.astype(object))
    given = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if given.ndim != 1:
        given = column_or_1d(given, warn=True)
    if len(given) != n_rows:
        raise InputError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(given)}."
        )
    labelled = ~pd.isna(given)
    if given.dtype.kind == "U":  # NumPy converts NaN to "nan" in an array of strings.
        labelled &= given != "nan"
    if given.dtype.kind in "OU":
        labelled[labelled] = np.char.strip(given[labelled].astype(str)) != ""
    has_gaps = not labelled.all()
    if unlabeled is not None:
        n_filled = np.count_nonzero(labelled)
        labelled[labelled] = given[labelled] != unlabeled
        if given.dtype.kind in "OU":
            labelled[labelled] = given[labelled] != str(unlabeled)
        if has_gaps and np.count_nonzero(labelled) < n_filled:
            _refuse_two_markers(given[labelled], unlabeled)
    labels = given[labelled]
    if labels.dtype == object:
        labels = _narrow_dtype(labels, unlabeled)
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError("Input y contains infinity.")
    return labelled, labels


def encode_labels(
    y: ArrayLike | None, unlabeled: object, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, of which there may be none, and each row's class code or -1."""
    codes = np.full(n_rows, -1, np.int32)
    if y is None:
        return np.zeros(0, int), codes
    labelled, labels = split_labels(y, unlabeled, n_rows)
    classes, codes[labelled] = np.unique(labels, return_inverse=True)
    return classes, codes


def _drop_unused_classes(classes: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes that have a label, and each row's index among them or -1."""
    is_used = np.bincount(codes[codes >= 0], minlength=len(classes)) > 0
    if is_used.all():
        return classes, codes
    new_codes = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)  # -1 stays -1.
    return classes[is_used], new_codes[codes]


def encode_training_labels(
    y: ArrayLike | None, unlabeled: object, n_rows: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's class code or -1. There must be at least two classes.

    If `classes` is given, y already holds indices into it, with -1 for the unlabelled rows.
    """
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if classes is not None:
        classes, codes = _drop_unused_classes(classes, np.asarray(y))
    else:
        classes, codes = encode_labels(y, unlabeled, n_rows)
        if len(classes):  # Repeated, as scikit-learn takes distinct labels for a regression target.
            check_classification_targets(np.repeat(classes, 2))
    if not len(classes):
        raise InputError(f"There are no labelled rows: every y is {unlabeled!r}, None or NaN.")
    check_class_count(len(classes), "The labels in y")
    if len(classes) < 2:
        message = f"The labelled rows hold only one class, {classes[0]}."
        if (codes < 0).any():
            message += (
                f" Rows with y = {unlabeled!r} count as unlabelled; if that is a class, "
                "choose another marker with unlabeled=."
            )
        raise InputError(message)
    return classes, codes
