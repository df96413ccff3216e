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
from sklearn.preprocessing import StandardScaler

from measureprop.core.rows import ContextRows, Rows, spread_over, utterances_of

MAX_COEFFICIENTS = 64  # The cost grows with their cube, and the speech needed with their square.
MAX_SPEAKER_FRAMES = 20_000
MAX_FITTED_FRAMES = 200_000
PRIOR_FRAMES = 100  # The identity weighs as much as so many frames, which steadies short speech.
VARIANCE_FLOOR = 0.01  # of a coefficient's variance over all classes
N_SWEEPS = 10


def can_adapt(X: Rows) -> TypeGuard[ContextRows]:
    """Return whether these are cepstra or the like, with known speakers."""
    return (
        isinstance(X, ContextRows)
        and X.speakers is not None
        and X.frames.shape[1] <= MAX_COEFFICIENTS
    )


def _by_speaker(X: ContextRows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each speaker's rows, and the utterances that those are in."""
    assert X.speakers is not None
    utterances = utterances_of(X.centres, X.offsets)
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
        rows = spread_over(X.shape[0], MAX_FITTED_FRAMES)
        scaler = StandardScaler()
        frames = scaler.fit_transform(X.frames[X.centres[rows]].astype(float))
        # One more frame of mean 0 and variance 1 keeps an empty class finite.
        counts = probabilities[rows].sum(axis=0, dtype=float)[:, None] + 1
        means = probabilities[rows].T @ frames / counts
        variances = (probabilities[rows].T @ frames**2 + 1) / counts - means**2
        return cls(scaler.mean_, scaler.scale_, means, 1 / (variances + VARIANCE_FLOOR))

    def _transform_for(self, frames: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Fit the transform, whose last column is a shift, one row at a time."""
        n_frames, width = frames.shape
        extended = np.column_stack([frames, np.ones(n_frames)])
        transform = np.eye(width, width + 1)
        prior = PRIOR_FRAMES * np.eye(width + 1)
        inverses = [
            np.linalg.inv((extended * precision[:, None]).T @ extended + prior)
            for precision in (probabilities @ self.precisions).T
        ]
        pulls = (probabilities @ (self.precisions * self.means)).T @ extended + prior[:width]
        for _ in range(N_SWEEPS):
            for row, (inverse, pull) in enumerate(zip(inverses, pulls, strict=True)):
                cofactors = np.append(np.linalg.inv(transform[:, :width])[:, row], 0)
                # The log determinant makes the cofactors' weight the root of a quadratic.
                square, linear = cofactors @ inverse @ cofactors, cofactors @ inverse @ pull
                weight = (np.sqrt(linear**2 + 4 * square * n_frames) - linear) / (2 * square)
                transform[row] = (weight * cofactors + pull) @ inverse
        return transform

    def adapted(self, X: ContextRows, probabilities: np.ndarray) -> ContextRows:
        """Return the same rows over transformed frames, which keep their units."""

        def standardised(frames: np.ndarray | slice) -> np.ndarray:
            return (X.frames[frames] - self.centre) / self.scale

        adapted = np.zeros(X.frames.shape, np.float32)
        for rows, utterances in _by_speaker(X):
            sample = rows[spread_over(len(rows), MAX_SPEAKER_FRAMES)]
            transform = self._transform_for(standardised(X.centres[sample]), probabilities[sample])
            for frames in map(slice, X.offsets[utterances], X.offsets[utterances + 1]):
                moved = standardised(frames) @ transform[:, :-1].T + transform[:, -1]
                adapted[frames] = self.centre + self.scale * moved
        return replace(X, frames=adapted)
