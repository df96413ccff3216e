"""How common each phone is, how long it lasts and what follows it, from the labels given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

USUAL_FRAMES = 8.0  # of a phone, where the labels don't show it
PRIOR_SEGMENTS = 3.0  # the weight of the general duration in each phone's own
PRIOR_SUCCESSORS = 10.0  # and of the general frequencies in each phone's successors
LEAST_STAY = 0.05


@dataclass(frozen=True, kw_only=True)
class Phonotactics:
    """Each array is over the classes."""

    prior: np.ndarray  # the share of the frames
    mean_frames: np.ndarray
    bigram: np.ndarray  # from row to column; no phone follows itself

    @classmethod
    def count(cls, labels: np.ndarray, follows: np.ndarray, n_classes: int) -> Self:
        """Only neighbouring labelled frames tell of order, so scattered labels leave it flat."""
        frames = np.bincount(labels[labels >= 0], minlength=n_classes) + 1.0
        is_pair = follows[1:] & (labels[1:] >= 0) & (labels[:-1] >= 0)
        pairs = np.zeros((n_classes, n_classes))
        np.add.at(pairs, (labels[:-1][is_pair], labels[1:][is_pair]), 1)
        n_paired = pairs.sum(axis=1)
        np.fill_diagonal(pairs, 0)
        n_ended = pairs.sum(axis=1)

        usual = (n_paired.sum() + PRIOR_SEGMENTS * USUAL_FRAMES) / (n_ended.sum() + PRIOR_SEGMENTS)
        mean_frames = (n_paired + PRIOR_SEGMENTS * usual) / (n_ended + PRIOR_SEGMENTS)
        n_segments = frames / mean_frames
        bigram = pairs + PRIOR_SUCCESSORS * n_segments / n_segments.sum()
        np.fill_diagonal(bigram, 0)
        return cls(
            prior=frames / frames.sum(),
            mean_frames=mean_frames,
            bigram=bigram / np.maximum(bigram.sum(axis=1, keepdims=True), 1e-300),
        )

    def stay(self, n_states: int) -> np.ndarray:
        """The probability with which a chain of so many states lasts `mean_frames`."""
        return np.maximum(1 - n_states / self.mean_frames, LEAST_STAY)
