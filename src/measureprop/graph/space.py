"""The coordinates in which neighbours are the nearest by Euclidean distance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from measureprop._checks import InputError, warn
from measureprop._rows import Rows, blocks_of, dense

METRICS = ("euclidean", "cosine")
COVARIANCES = ("none", "diagonal", "full")
DENSE_VALUES = 1 << 22  # a sparse matrix this small is treated as a dense one


def _whitening(covariance: np.ndarray) -> np.ndarray:
    spread = np.sqrt(np.diag(covariance))
    spread[spread == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > 1e-10 * variances.max()
    if not kept.all():
        warn(
            f"The covariance is singular (rank {kept.sum()} of {len(kept)}), and whitening magnifies noise. "
            "covariance='diagonal' is usually far more accurate."
        )
    return (
        axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None]
        if kept.any()
        else np.eye(len(kept))
    )


@dataclass
class Space:
    centre: np.ndarray | None
    transform: np.ndarray | None  # a factor for each column, or a matrix
    unit_length: bool
    sparse: bool

    @classmethod
    def fit(cls, rows: Rows, metric: str = "euclidean", covariance: str = "none") -> Space:
        n_rows, n_columns = rows.shape
        sparse = (
            sp.issparse(rows)
            and n_rows * n_columns > DENSE_VALUES
            and rows.nnz < 0.1 * n_rows * n_columns
        )
        if sparse and covariance == "full":
            raise InputError(
                "covariance='full' would make the sparse features dense; use 'diagonal' or 'none'."
            )
        if covariance == "none" and (sparse or metric == "cosine"):
            return cls(None, None, metric == "cosine", sparse)
        origin = dense(rows[:1]).astype(float)[
            0
        ]  # makes the variance of a constant column exactly 0
        mean = (
            origin
            + sum((dense(block) - origin).sum(axis=0) for _, block in blocks_of(rows)) / n_rows
        )
        centred = (dense(block) - mean for _, block in blocks_of(rows))
        transform = None
        if covariance == "diagonal":
            spread = np.sqrt(sum(np.einsum("ij,ij->j", block, block) for block in centred) / n_rows)
            transform = 1 / np.where(spread > 0, spread, 1)
        elif covariance == "full":
            transform = _whitening(np.asarray(sum(block.T @ block for block in centred)) / n_rows)
        return cls(None if sparse else mean, transform, metric == "cosine", sparse)

    def _embed_block(self, block: Any) -> Any:
        if self.sparse:
            block = sp.csr_array(block, dtype=float)
            block = block if self.transform is None else block @ sp.diags_array(self.transform)
        else:
            block = np.subtract(
                dense(block), 0 if self.centre is None else self.centre, dtype=float
            )
            if self.transform is not None:
                block = (
                    block * self.transform if self.transform.ndim == 1 else block @ self.transform
                )
        return normalize(block) if self.unit_length else block

    def embed(self, rows: Rows, dtype: Any = np.float64) -> Any:
        """Centres in float64 before it narrows, so that a large offset costs no digits."""
        if self.sparse or (rows.shape[0] * rows.shape[1] <= DENSE_VALUES and dtype == np.float64):
            return self._embed_block(rows[:])
        points = np.empty((rows.shape[0], self._embed_block(rows[:1]).shape[1]), dtype)
        for where, block in blocks_of(rows):
            points[where] = self._embed_block(block)
        return points
