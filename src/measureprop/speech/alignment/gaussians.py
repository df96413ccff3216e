"""The acoustic model: one Gaussian with a diagonal covariance for each state of each phone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from measureprop.hmm.lattice import N_STATES
from measureprop.runtime.threads import row_blocks
from measureprop.speech.alignment.lexicon import Lexicon

MEAN_PSEUDO_COUNT = 3.0  # A state's mean is smoothed with 3 frames at the mean of its phone.
MIN_VARIANCE = 0.01  # This is the variance floor, for features that have been standardised.
# A state is smoothed with up to 30 frames from the phones that differ from its own only in stress
# or tone, and with up to 10 from its broad class.
FAMILY_PSEUDO_COUNT, BROAD_CLASS_PSEUDO_COUNT = 30, 10


def expand_features(frames: np.ndarray) -> np.ndarray:
    """Return [1, x, x²] for each frame. Sufficient statistics and scores are linear in these."""
    return np.hstack([np.ones((len(frames), 1), np.float32), frames, np.square(frames)])


def accumulate_statistics(frames: np.ndarray, states: np.ndarray, n_states: int) -> np.ndarray:
    """Sum the sufficient statistics by state, ignoring frames whose state is out of range."""
    rows = np.flatnonzero((states >= 0) & (states < n_states))
    members = sp.csr_array((np.ones(len(rows)), (states[rows], rows)), (n_states, len(frames)))
    return members @ expand_features(frames)


def pool_by_phone(statistics: np.ndarray) -> np.ndarray:
    """Replace each state's statistics with the sum over the three states of its phone."""
    sums = statistics.reshape(-1, N_STATES, statistics.shape[1]).sum(axis=1)
    return np.repeat(sums, N_STATES, axis=0)


def _group_prior(statistics: np.ndarray, groups: np.ndarray, max_frames: float) -> np.ndarray:
    """Return a prior for each phone: the summed statistics of the other phones in its group.

    First, middle and last states stay separate. Each sum is scaled to a count of at most
    `max_frames`.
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
    def fit(cls, statistics: np.ndarray, variance_pseudo_count: float) -> Self:
        """Estimate from sufficient statistics. Variances are smoothed towards the pooled one."""
        phone_statistics = pool_by_phone(statistics)
        counts, (sums, squares) = statistics[:, :1], np.hsplit(statistics[:, 1:], 2)
        phone_means = np.hsplit(phone_statistics[:, 1:], 2)[0] / (phone_statistics[:, :1] + 1)
        means = (sums + MEAN_PSEUDO_COUNT * phone_means) / (counts + MEAN_PSEUDO_COUNT)
        scatter = squares - 2 * means * sums + counts * means**2
        pooled = (scatter.sum(axis=0) + 1) / (counts.sum() + 1)
        variances = (scatter + variance_pseudo_count * pooled) / (counts + variance_pseudo_count)
        return cls(means, np.maximum(variances, MIN_VARIANCE))

    @classmethod
    def fit_smoothed(cls, statistics: np.ndarray, lexicon: Lexicon, pseudo_count: float) -> Self:
        """Fit with pseudo-counts from related phones, so that rare phones get usable estimates."""
        smoothed = statistics + _group_prior(statistics, lexicon.families[:-1], FAMILY_PSEUDO_COUNT)
        smoothed += _group_prior(statistics, lexicon.broad_classes, BROAD_CLASS_PSEUDO_COUNT)
        return cls.fit(smoothed, pseudo_count)

    def renormalise(self, frames: np.ndarray, is_speech: np.ndarray, pause: int) -> np.ndarray:
        """Shift and scale the frames so that their speech has the model's mean and variance."""
        is_phone = np.arange(len(self.means)) // N_STATES != pause
        means, speech = self.means[is_phone], frames[is_speech]
        variance = means.var(axis=0) + self.variances[is_phone].mean(axis=0)
        scale = np.sqrt(variance / np.maximum(speech.var(axis=0), MIN_VARIANCE))
        return ((frames - speech.mean(axis=0)) * scale + means.mean(axis=0)).astype(np.float32)

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's log likelihood in each state, minus that in its best state."""
        precisions = 1 / self.variances
        constants = -0.5 * (self.means**2 * precisions + np.log(self.variances)).sum(axis=1)
        weights = np.column_stack([constants, self.means * precisions, -0.5 * precisions])
        scores = np.empty((len(frames), len(weights)), np.float32)
        for block in row_blocks(len(frames), 16384):
            scores[block] = expand_features(frames[block]) @ weights.T.astype(np.float32)
            scores[block] -= scores[block].max(axis=1, keepdims=True)
        return scores
