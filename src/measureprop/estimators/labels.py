"""From a user's partly missing labels to classes and label distributions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from measureprop._checks import InputError
from measureprop.propagation.problem import checked_labels


def split_labels(y: Any, unlabeled: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The mask of labelled rows, and their labels in the type that they have without the markers."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if y.ndim != 1:
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise InputError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
    labelled = ~pd.isna(y)
    if y.dtype.kind == "U":  # NumPy turns the markers in an array of strings into text
        labelled &= y != "nan"
    if unlabeled is not None:
        labelled[labelled] = y[labelled] != unlabeled
        if y.dtype.kind in "OU":
            labelled[labelled] = y[labelled] != str(unlabeled)
    labels = y[labelled]
    if labels.dtype == object:
        texts = sum(isinstance(label, str) for label in labels)
        if 0 < texts < len(labels):
            raise InputError(
                f"y mixes text and numbers as classes; only {unlabeled!r}, None and NaN mean unlabelled."
            )
        labels = labels if texts else np.array(labels.tolist())
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError("Input y contains infinity.")
    return labelled, labels


def encode_labels(
    y: Any, unlabeled: Any, n_rows: int, soft_labels: Any = None
) -> tuple[np.ndarray, sp.csr_array]:
    """The sorted classes, and each row's distribution over them (zero where unlabelled)."""
    labelled, labels = split_labels(y, unlabeled, n_rows)
    if not len(labels):
        raise InputError(f"There are no labelled rows: every y is {unlabeled!r}, None or NaN.")
    classes, codes = np.unique(labels, return_inverse=True)
    check_classification_targets(
        np.repeat(classes, 2)
    )  # one label a class is no sign of regression here
    if len(classes) < 2:
        hint = (
            f" Rows with y = {unlabeled!r} count as unlabelled; if that is a class, choose another marker "
            "with unlabeled=."
        )
        raise InputError(
            f"The labelled rows hold only one class, {classes[0]}.{'' if labelled.all() else hint}"
        )
    indptr = np.concatenate([np.zeros(1, np.int32), np.cumsum(labelled, dtype=np.int32)])
    distributions = sp.csr_array(
        (np.ones(len(codes)), codes.astype(np.int32), indptr), (n_rows, len(classes))
    )
    if soft_labels is not None:
        soft = checked_labels(soft_labels, n_rows, "soft_labels")
        if soft.shape[1] != len(classes):
            raise InputError(
                f"soft_labels has {soft.shape[1]} columns, but y has {len(classes)} classes."
            )
        distributions = sp.csr_array(
            sp.diags_array(1.0 * (np.diff(soft.indptr) == 0)) @ distributions + soft
        )
        distributions.eliminate_zeros()
    return classes, distributions


def labelled_rows(distributions: sp.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(distributions.indptr))
