"""Standardising an encoder's hidden states, and finding their principal components."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from measureprop.features.framing import MIN_STD
from measureprop.runtime.threads import limit_threads

# A speaker's mean and variance are shrunk towards the corpus's, with a pseudo-count of 500 states
# (10 s). The mean of a single word would otherwise remove phonetic content along with the speaker.
PRIOR_STATES = 500


@dataclass(frozen=True)
class LayerAxes:
    """The statistics and principal axes that are fitted on a corpus for `Whisper`'s features."""

    moments: np.ndarray  # the mean of each column of the states, and below it the mean square
    # These are the axes of `layers` and of `boundary_layers`, of shape (n_columns, n_components).
    phones: np.ndarray
    boundaries: np.ndarray


def sum_powers(states: np.ndarray) -> np.ndarray:
    """Return the sum of each column, and below it the sum of its squares."""
    squares = np.einsum("ij,ij->j", states, states, dtype=float)
    return np.array([states.sum(axis=0, dtype=float), squares])


def standardise(states: np.ndarray, sums: np.ndarray, count: int, prior: np.ndarray) -> np.ndarray:
    """Standardise states by a speaker's moments, which are shrunk towards the corpus's `prior`.

    `sums` is the result of `sum_powers` for all of the speaker's states, and `count` their number.
    """
    mean, mean_square = (sums + PRIOR_STATES * prior) / (count + PRIOR_STATES)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0)) + MIN_STD
    return (states - mean.astype(np.float32)) / std.astype(np.float32)


def fit_axes(sample: np.ndarray, columns: np.ndarray, n_components: int | None) -> np.ndarray:
    """Return the principal axes of these columns, scaled to give components of mean variance 1."""
    sample = sample.take(columns, axis=1).astype(np.float32)
    sample -= sample.mean(axis=0)
    first = max(len(columns) - (n_components or len(columns)), 0)
    with limit_threads(1):  # LAPACK's last bits depend on the number of threads.
        covariance = sample.T @ sample / len(sample)
        variances, axes = eigh(covariance, subset_by_index=(first, len(columns) - 1))
    signs = np.where(axes.sum(axis=0) < 0, np.float32(-1), np.float32(1))
    return (axes * signs)[:, ::-1] / max(float(variances.mean()), MIN_STD) ** 0.5
