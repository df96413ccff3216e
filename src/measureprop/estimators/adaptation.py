"""Speaker adaptation without labels, by feature-space maximum likelihood linear regression.

Each speaker gets the affine transform under which their frames best fit one diagonal Gaussian for
each class, given a first guess at the classes. See Gales (1998), "Maximum likelihood linear
transformations for HMM-based speech recognition", Computer Speech and Language 12.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeGuard

import numpy as np
import pandas as pd
import sklearn

from measureprop.core.rows import ContextRows, Rows, find_utterances, sample_evenly

# Wider frames aren't adapted. The time grows with the cube of the width, and the speech that a
# transform needs with its square.
MAX_COEFFICIENTS = 64
MAX_SPEAKER_FRAMES = 20_000  # the size of the sample that a speaker's transform is fitted on
MAX_FITTED_FRAMES = 200_000  # the size of the sample that the Gaussians are fitted on
PRIOR_FRAMES = 100  # the pseudo-count that shrinks the transform towards the identity
VARIANCE_FLOOR = 0.01  # is added to a class's variance, in units of the variance of all frames
N_SWEEPS = 10  # the number of times that each row of the transform is updated


def can_adapt(X: Rows) -> TypeGuard[ContextRows]:
    """Return whether the rows are speech with known speakers and narrow frames, such as cepstra."""
    return (
        isinstance(X, ContextRows)
        and X.speakers is not None
        and X.frames.shape[1] <= MAX_COEFFICIENTS
    )


def _group_by_speaker(X: ContextRows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each speaker's rows, and the utterances that contain them."""
    assert X.speakers is not None
    utterances = find_utterances(X.centres, X.offsets)
    for rows in pd.Series(utterances).groupby(X.speakers[utterances]).indices.values():
        yield rows, np.unique(utterances[rows])


@dataclass
class SpeakerAdaptation:
    """The classes' Gaussians, over frames that are standardised by `centre` and `scale`."""

    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray  # (classes, coefficients)
    precisions: np.ndarray

    @classmethod
    def fit(cls, X: ContextRows, probabilities: np.ndarray) -> Self:
        """Estimate the Gaussians from each row's probabilities of the classes."""
        rows = sample_evenly(X.shape[0], MAX_FITTED_FRAMES)
        scaler = sklearn.preprocessing.StandardScaler()
        frames = scaler.fit_transform(X.frames[X.centres[rows]].astype(float))
        # A pseudo-count of one frame with mean 0 and variance 1 keeps an empty class finite.
        counts = probabilities[rows].sum(axis=0, dtype=float)[:, None] + 1
        means = probabilities[rows].T @ frames / counts
        variances = (probabilities[rows].T @ frames**2 + 1) / counts - means**2
        return cls(scaler.mean_, scaler.scale_, means, 1 / (variances + VARIANCE_FLOOR))

    def select_classes(self, indices: np.ndarray) -> Self:
        """Return these classes' Gaussians. The index -1 gives a standard one, for a new class."""
        width = len(self.centre)
        means = np.vstack([self.means, np.zeros(width)])
        precisions = np.vstack([self.precisions, np.ones(width)])
        return replace(self, means=means[indices], precisions=precisions[indices])

    def _fit_speaker(self, frames: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Fit the transform, whose last column is a shift, one row at a time."""
        n_frames, width = frames.shape
        extended = np.column_stack([frames, np.ones(n_frames)])
        transform = np.eye(width, width + 1)
        prior = PRIOR_FRAMES * np.eye(width + 1)
        inverses = [
            np.linalg.inv((extended * precision[:, None]).T @ extended + prior)
            for precision in (probabilities @ self.precisions).T
        ]
        weighted_means = probabilities @ (self.precisions * self.means)
        cross_moments = weighted_means.T @ extended + prior[:width]
        for _ in range(N_SWEEPS):
            for row, (inverse, moment) in enumerate(zip(inverses, cross_moments, strict=True)):
                cofactors = np.append(np.linalg.inv(transform[:, :width])[:, row], 0)
                # Because of the log determinant, the best weight is the root of a quadratic.
                square, linear = cofactors @ inverse @ cofactors, cofactors @ inverse @ moment
                weight = (np.sqrt(linear**2 + 4 * square * n_frames) - linear) / (2 * square)
                transform[row] = (weight * cofactors + moment) @ inverse
        return transform

    def adapt(self, X: ContextRows, probabilities: np.ndarray) -> ContextRows:
        """Return the same rows with each speaker's frames transformed, in their original units."""

        def standardize(frames: np.ndarray | slice) -> np.ndarray:
            return (X.frames[frames] - self.centre) / self.scale

        result = np.zeros(X.frames.shape, np.float32)
        for rows, utterances in _group_by_speaker(X):
            sample = rows[sample_evenly(len(rows), MAX_SPEAKER_FRAMES)]
            transform = self._fit_speaker(standardize(X.centres[sample]), probabilities[sample])
            for frames in map(slice, X.offsets[utterances], X.offsets[utterances + 1]):
                moved = standardize(frames) @ transform[:, :-1].T + transform[:, -1]
                result[frames] = self.centre + self.scale * moved
        return replace(X, frames=result)
