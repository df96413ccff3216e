"""Standardising an encoder's states, and finding their principal components."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from measureprop.features.framing import MIN_STD
from measureprop.runtime.threads import limit_threads


@dataclass(frozen=True)
class Moments:
    """The number of some states, and the sums of their columns and of their squares."""

    count: float
    sums: np.ndarray  # of shape (2, n_columns)

    @classmethod
    def measure(cls, states: np.ndarray) -> Self:
        states = states.astype(float)
        return cls(len(states), np.array([states.sum(axis=0), np.square(states).sum(axis=0)]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.sums + other.sums)

    def standardise(self, states: np.ndarray) -> np.ndarray:
        mean, mean_square = self.sums / self.count
        std = np.sqrt(np.maximum(mean_square - mean**2, 0)) + MIN_STD
        return (states - mean.astype(np.float32)) / std.astype(np.float32)


@dataclass(frozen=True)
class LayerAxes:
    """What `Whisper` learns from a corpus: the principal axes of its two sets of layers."""

    phones: np.ndarray  # of shape (n_columns, n_components)
    boundaries: np.ndarray


def fit_axes(sample: np.ndarray, columns: np.ndarray, n_components: int | None) -> np.ndarray:
    """Return the principal axes of these columns, scaled to give components of mean variance 1."""
    sample = sample.take(columns, axis=1)
    sample -= sample.mean(axis=0)
    first = max(len(columns) - (n_components or len(columns)), 0)
    with limit_threads(1):  # LAPACK's last bits depend on the number of threads.
        covariance = sample.T @ sample / len(sample)
        variances, axes = eigh(covariance, subset_by_index=(first, len(columns) - 1))
    signs = np.where(axes.sum(axis=0) < 0, np.float32(-1), np.float32(1))
    return (axes * signs)[:, ::-1] / max(float(variances.mean()), MIN_STD) ** 0.5
