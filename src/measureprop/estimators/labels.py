"""Labels as the distributions that the solvers take."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop._checks import InputError
from measureprop._labels import classes_and_codes
from measureprop._rows import MatrixLike
from measureprop.propagation.problem import checked_labels, is_labelled


def encode_labels(
    y: ArrayLike | None, unlabeled: object, n_rows: int, soft_labels: MatrixLike | None = None
) -> tuple[np.ndarray, sp.csr_array]:
    """The sorted classes, and each row's distribution over them (zero where unlabelled)."""
    classes, codes = classes_and_codes(y, unlabeled, n_rows)
    indptr = np.concatenate([np.zeros(1, np.int32), np.cumsum(codes >= 0, dtype=np.int32)])
    codes = codes[codes >= 0]
    distributions = sp.csr_array((np.ones(len(codes)), codes, indptr), (n_rows, len(classes)))
    if soft_labels is None:
        return classes, distributions
    soft = checked_labels(soft_labels, n_rows, "soft_labels")
    if soft.shape[1] != len(classes):
        raise InputError(
            f"soft_labels has {soft.shape[1]} columns, but y has {len(classes)} classes."
        )
    keeps_y = sp.diags_array((~is_labelled(soft)).astype(float))
    distributions = sp.csr_array(keeps_y @ distributions + soft)
    distributions.eliminate_zeros()
    return classes, distributions
