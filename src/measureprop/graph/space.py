"""The coordinates in which neighbours are the nearest by Euclidean distance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.preprocessing import StandardScaler, normalize

from measureprop._checks import InputError, warn
from measureprop._rows import Matrix, Rows, blocks_of, dense, values_per_row

METRICS = ("euclidean", "cosine")
COVARIANCES = ("none", "diagonal", "full")
DENSE_VALUES = 1 << 22  # a sparse matrix this small is treated as a dense one
SPARSE_SHARE = 0.1  # and so is one with more of its values set
FARTHEST_QUERY = 1e100  # whose square is still finite


def _stays_sparse(rows: Rows) -> bool:
    n_rows, n_columns = rows.shape
    is_large = n_rows * n_columns > DENSE_VALUES
    return sp.issparse(rows) and is_large and values_per_row(rows) < SPARSE_SHARE * n_columns


def _whitening(rows: Rows, mean: np.ndarray) -> np.ndarray:
    covariance = np.zeros((len(mean), len(mean)))
    for _, block in blocks_of(rows):
        centred = dense(block) - mean
        covariance += centred.T @ centred
    covariance /= rows.shape[0]
    spread = np.sqrt(np.diag(covariance))
    spread[spread == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > 1e-10 * variances.max()
    if not kept.all():
        warn(
            f"The covariance is singular (rank {kept.sum()} of {len(kept)}), and whitening "
            "magnifies noise. covariance='diagonal' is usually far more accurate."
        )
    if not kept.any():
        return np.eye(len(kept))
    return axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None]


@dataclass
class Space:
    """Subtract `origin`, apply `transform`, and scale to unit length, as far as each is set."""

    origin: np.ndarray | None
    transform: np.ndarray | None  # a factor for each column, or a matrix
    unit_length: bool
    sparse: bool

    @classmethod
    def fit(cls, rows: Rows, metric: str = "euclidean", covariance: str = "none") -> Space:
        sparse = _stays_sparse(rows)
        unit_length = metric == "cosine"
        if sparse and covariance == "full":
            raise InputError(
                "covariance='full' would make the sparse features dense; use 'diagonal' or 'none'."
            )
        if covariance == "none" and (sparse or unit_length):
            return cls(None, None, unit_length, sparse)
        first_row = dense(rows[:1]).astype(float)[0]
        scaler = StandardScaler(with_std=covariance == "diagonal")
        for _, block in blocks_of(rows):
            scaler.partial_fit(dense(block) - first_row)  # a constant column becomes exactly 0
        mean = first_row + scaler.mean_
        transform = None
        if covariance == "diagonal":
            transform = 1 / scaler.scale_
        elif covariance == "full":
            transform = _whitening(rows, mean)
        return cls(None if sparse else mean, transform, unit_length, sparse)

    def _embed_block(self, block: Matrix) -> Matrix:
        if self.sparse:
            block = sp.csr_array(block, dtype=float)
            if self.transform is not None:
                block = block @ sp.diags_array(self.transform)
        else:
            block = np.subtract(
                dense(block), 0 if self.origin is None else self.origin, dtype=float
            )
            if self.transform is not None and self.transform.ndim == 1:
                block *= self.transform
            elif self.transform is not None:
                block = block @ self.transform
        return normalize(block) if self.unit_length else block

    def embed(self, rows: Rows, dtype: DTypeLike = np.float64) -> Matrix:
        """Centres in float64 before it narrows, so that a large offset costs no digits."""
        n_rows, n_columns = rows.shape
        if self.sparse or (n_rows * n_columns <= DENSE_VALUES and dtype == np.float64):
            return self._embed_block(rows[:])
        points = np.empty((n_rows, self._embed_block(rows[:1]).shape[1]), dtype)
        for where, block in blocks_of(rows):
            points[where] = self._embed_block(block)
        return points

    def embed_queries(self, rows: Rows) -> Matrix:
        """New rows, which may lie anywhere."""
        points = self.embed(rows)
        if not self.sparse:
            np.clip(points, -FARTHEST_QUERY, FARTHEST_QUERY, out=points)
        return points
