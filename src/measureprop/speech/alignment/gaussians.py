"""The acoustic model: one Gaussian with a diagonal covariance for each state of each phone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from measureprop.runtime.threads import row_blocks
from measureprop.speech.alignment.search import N_STATES

MEAN_PRIOR_FRAMES = 3.0  # A state's mean is drawn towards its phone's with this weight.
MIN_VARIANCE = 0.01  # The features are standardised.


def powers(frames: np.ndarray) -> np.ndarray:
    """Return 1, the features and their squares, in which statistics and scores are linear."""
    return np.hstack([np.ones((len(frames), 1), np.float32), frames, np.square(frames)])


def statistics_of(frames: np.ndarray, states: np.ndarray, n_states: int) -> np.ndarray:
    """Sum the `powers` of the frames by state. Frames of other states are left out."""
    rows = np.flatnonzero((states >= 0) & (states < n_states))
    members = sp.csr_array((np.ones(len(rows)), (states[rows], rows)), (n_states, len(frames)))
    return members @ powers(frames)


def by_phone(statistics: np.ndarray) -> np.ndarray:
    """Give each state the sum over the states of its phone."""
    sums = statistics.reshape(-1, N_STATES, statistics.shape[1]).sum(axis=1)
    return np.repeat(sums, N_STATES, axis=0)


def group_prior(statistics: np.ndarray, groups: np.ndarray, max_frames: float) -> np.ndarray:
    """Return a prior for each phone: the summed statistics of the other phones in its group.

    First, middle and last states are summed apart. Each sum is scaled down to at most `max_frames`.
    """
    own = statistics.reshape(len(groups), -1)
    members = sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    others = ((members @ own)[groups] - own).reshape(statistics.shape)
    return others * np.minimum(max_frames / np.maximum(others[:, :1], 1), 1)


@dataclass(frozen=True)
class Gaussians:
    """The means and variances of all states, each of shape (n_states, n_features)."""

    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, statistics: np.ndarray, prior_frames: float) -> Self:
        """Estimate them. `prior_frames` is the weight of the pooled variance in each state's."""
        of_phones = by_phone(statistics)
        counts, (sums, squares) = statistics[:, :1], np.hsplit(statistics[:, 1:], 2)
        phone_means = np.hsplit(of_phones[:, 1:], 2)[0] / (of_phones[:, :1] + 1)
        means = (sums + MEAN_PRIOR_FRAMES * phone_means) / (counts + MEAN_PRIOR_FRAMES)
        scatter = squares - 2 * means * sums + counts * means**2
        pooled = (scatter.sum(axis=0) + 1) / (counts.sum() + 1)
        variances = (scatter + prior_frames * pooled) / (counts + prior_frames)
        return cls(means, np.maximum(variances, MIN_VARIANCE))

    def renormalise(self, frames: np.ndarray, is_speech: np.ndarray, pause: int) -> np.ndarray:
        """Shift and scale the frames so that their speech has the model's mean and variance."""
        is_phone = np.arange(len(self.means)) // N_STATES != pause
        means, speech = self.means[is_phone], frames[is_speech]
        variance = means.var(axis=0) + self.variances[is_phone].mean(axis=0)
        scale = np.sqrt(variance / np.maximum(speech.var(axis=0), MIN_VARIANCE))
        return ((frames - speech.mean(axis=0)) * scale + means.mean(axis=0)).astype(np.float32)

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's score in each state, less that of its best state."""
        precisions = 1 / self.variances
        constants = -0.5 * (self.means**2 * precisions + np.log(self.variances)).sum(axis=1)
        weights = np.column_stack([constants, self.means * precisions, -0.5 * precisions])
        scores = np.empty((len(frames), len(weights)), np.float32)
        for block in row_blocks(len(frames), 16384):
            scores[block] = powers(frames[block]) @ weights.T.astype(np.float32)
            scores[block] -= scores[block].max(axis=1, keepdims=True)
        return scores
