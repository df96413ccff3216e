"""Mapping rows to coordinates in which the chosen metric is the Euclidean distance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
import sklearn
from numpy.typing import DTypeLike
from sklearn.utils.extmath import row_norms

from measureprop.core.rows import (
    BLOCK_VALUES,
    ContextRows,
    Matrix,
    Rows,
    Subset,
    as_context_rows,
    iter_blocks,
    sample_evenly,
    to_dense,
    values_per_row,
)
from measureprop.utils.checks import InputError, warn

METRICS = ("euclidean", "cosine")
COVARIANCES = ("none", "diagonal", "full")
DENSE_VALUES = 1 << 22  # A sparse matrix with at most this many entries is made dense.
MAX_DENSITY = 0.1  # A sparse matrix with a larger share of non-zero entries is made dense too.
CACHED_VALUES = 1 << 16  # A block of this size stays in the CPU cache between operations.
MAX_COORDINATE = 1e100  # Coordinates are clipped to this, so that their squares stay finite.
# `fit_by_frames` samples this many frames, which gives means and standard deviations to about 0.5%.
MAX_FITTED_FRAMES = 1 << 16
OUTLIER_FACTOR = 1000  # An outlier is more than this many times as large as a typical value.


def normalise_rows(block: Matrix) -> Matrix:
    """Scale float rows to length 1, however large or small. A row of zeros stays as it is."""

    def divide(by: np.ndarray) -> Matrix:
        by = np.where(by > 0, by, 1)
        return sp.diags_array(1 / by) @ block if sp.issparse(block) else block / by[:, None]

    lengths = row_norms(block)
    # The squares of extreme rows may underflow or overflow, so these are scaled twice.
    extreme = (lengths < 1 / MAX_COORDINATE) | (lengths > MAX_COORDINATE)
    if extreme.any():
        block = divide(np.where(extreme, to_dense(abs(block).max(axis=1)).ravel(), 1))
        lengths = row_norms(block)
    return divide(lengths)


def is_inlier(sizes: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are not so large that they would dominate a mean."""
    positive = sizes[sizes > 0]
    typical = np.quantile(positive, 0.9, method="lower") if len(positive) else 0
    return sizes <= OUTLIER_FACTOR * typical


def _choose_origin(mean: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the mean, or the median where an outlier would make centring lose digits."""
    n_rows, n_columns = rows.shape
    n_sampled = np.clip(DENSE_VALUES // n_columns, 16, 256)
    sample = to_dense(rows[np.arange(0, n_rows, max(1, n_rows // n_sampled))]).astype(float)
    median = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - median).max(axis=1))
    return np.where(np.abs(mean - median) <= OUTLIER_FACTOR * spread, mean, median)


def _stays_sparse(rows: Rows) -> bool:
    n_rows, n_columns = rows.shape
    is_large = n_rows * n_columns > DENSE_VALUES
    return sp.issparse(rows) and is_large and values_per_row(rows) < MAX_DENSITY * n_columns


def _fit_whitening(rows: Rows, mean: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    covariance = np.zeros((len(mean), len(mean)))
    for _, block in iter_blocks(rows):
        centred = (to_dense(block) - mean) * is_used
        covariance += centred.T @ centred
    covariance /= rows.shape[0]
    spread = np.sqrt(np.diag(covariance))
    spread[spread == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > 1e-10 * variances.max()
    if kept.sum() < is_used.sum():
        warn(
            f"The covariance is singular (rank {kept.sum()} of {is_used.sum()}), and whitening "
            "magnifies noise. covariance='diagonal' is usually far more accurate."
        )
    if not kept.any():
        return np.eye(len(kept))
    return axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None] * is_used[:, None]


@dataclass
class Space:
    """Three optional steps: subtract `origin`, apply `transform`, and scale to unit length."""

    origin: np.ndarray | None
    transform: np.ndarray | None  # a factor for each column, or a matrix
    unit_length: bool
    sparse: bool  # whether the coordinates are a sparse matrix

    @classmethod
    def fit(
        cls,
        rows: Rows,
        metric: str = "euclidean",
        covariance: str = "none",
        column_scales: np.ndarray | None = None,
    ) -> Self:
        """Fit the centring and scaling. The parameters are those of `Graph.build`."""
        scales = np.full(rows.shape[1], np.nan) if column_scales is None else column_scales
        is_used = scales != 0
        mask = None if is_used.all() else is_used.astype(float)
        sparse = _stays_sparse(rows)
        unit_length = metric == "cosine"
        if sparse and covariance == "full":
            raise InputError(
                "covariance='full' would make the sparse features dense; use 'diagonal' or 'none'."
            )
        if covariance == "none" and (sparse or unit_length):
            return cls(None, mask, unit_length, sparse)
        first_row = to_dense(rows[:1]).astype(float)[0]  # Sums relative to it lose fewer digits.
        if covariance == "none":  # Centring changes no distance, but keeps float32 precise.
            blocks = iter_blocks(rows, CACHED_VALUES)
            total = sum((to_dense(block) - first_row).sum(axis=0) for _, block in blocks)
            origin = _choose_origin(first_row + total / rows.shape[0], rows)
            return cls(origin, mask, unit_length, sparse)
        scaler = sklearn.preprocessing.StandardScaler(with_std=covariance == "diagonal")
        for _, block in iter_blocks(rows):
            scaler.partial_fit(to_dense(block) - first_row)  # a constant column becomes exactly 0
        mean = first_row + scaler.mean_
        if covariance == "diagonal":
            transform = np.where(np.isnan(scales), 1 / scaler.scale_, scales)
        else:
            transform = _fit_whitening(rows, mean, is_used)
        return cls(None if sparse else mean, transform, unit_length, sparse)

    @classmethod
    def fit_by_frames(cls, rows: ContextRows, metric: str, covariance: str) -> Self:
        """Fit a centring and scaling on sampled central frames, and use it for all of a stack."""
        centres = rows.centres[sample_evenly(len(rows.centres), MAX_FITTED_FRAMES)]
        sample = rows.frames[centres].astype(float)
        space = cls.fit(sample, metric)
        if covariance == "diagonal":  # Importing scikit-learn's scaler would take longer than this.
            spread = (sample - sample[0]).std(axis=0)  # exactly 0 for a constant column
            space.origin, space.transform = sample.mean(axis=0), 1 / np.where(spread, spread, 1)
        origin, transform = (
            None if part is None else np.tile(part, 2 * rows.context + 1)
            for part in (space.origin, space.transform)
        )
        return replace(space, origin=origin, transform=transform)

    def for_frames(self, width: int) -> Self | None:
        """Return the space of one frame of a stacked row, or None if the frames' spaces differ."""
        parts = (self.origin, self.transform)
        for part in parts:
            if part is not None and (part.ndim > 1 or np.ptp(part.reshape(-1, width), 0).any()):
                return None
        origin, transform = (None if part is None else part[:width] for part in parts)
        return replace(self, origin=origin, transform=transform)

    def _embed_block(self, block: Matrix) -> Matrix:
        if self.sparse:
            block = sp.csr_array(block, dtype=float)
            if self.transform is not None:
                block = block @ sp.diags_array(self.transform)
        else:
            origin = 0 if self.origin is None else self.origin
            block = np.subtract(to_dense(block), origin, dtype=float)
            if self.transform is not None and self.transform.ndim == 1:
                block *= self.transform
            elif self.transform is not None:
                block = block @ self.transform
        if self.unit_length:
            return normalise_rows(block)
        if not self.sparse:
            np.clip(block, -MAX_COORDINATE, MAX_COORDINATE, out=block)
        return block

    def embed(self, rows: Rows, dtype: DTypeLike = np.float64) -> Matrix:
        """Return the rows' coordinates. Centring is in float64, so an offset costs no digits."""
        n_rows, n_columns = rows.shape
        if self.sparse or (n_rows * n_columns <= DENSE_VALUES and dtype == np.float64):
            return self._embed_block(rows[:])
        points = np.empty((n_rows, self._embed_block(rows[:1]).shape[1]), dtype)
        largest = np.finfo(points.dtype).max
        # A matrix product is faster on large blocks.
        whitens = self.transform is not None and self.transform.ndim == 2
        for span, block in iter_blocks(rows, BLOCK_VALUES if whitens else CACHED_VALUES):
            np.clip(self._embed_block(block), -largest, largest, out=points[span])
        return points

    def has_direction(self, rows: Rows) -> np.ndarray:
        """Return a mask that excludes zero rows under the cosine metric, which have no angle."""
        has_direction = np.ones(rows.shape[0], bool)
        if not self.unit_length:
            return has_direction
        unknown = np.arange(rows.shape[0])
        if (stacked := as_context_rows(rows)) and stacked.context:
            # Only a row whose central frame has no direction needs to be read whole.
            n_frames = 2 * stacked.context + 1
            origin = None if self.origin is None else np.split(self.origin, n_frames)[n_frames // 2]
            has_direction = replace(self, origin=origin).has_direction(replace(stacked, context=0))
            unknown = np.flatnonzero(~has_direction)
            rows = Subset(rows, unknown)
        for span, block in [(slice(None), rows[:])] if self.sparse else iter_blocks(rows):
            differs = block != 0 if self.origin is None else to_dense(block) != self.origin
            has_direction[unknown[span]] = differs.sum(axis=1) > 0
        return has_direction
