"""Turning a self-trained model's scores into the targets of its next round."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from measureprop.core.calibration import floored_logs
from measureprop.core.posterior import BLOCK_ROWS
from measureprop.core.rows import spread_over
from measureprop.core.sequences import find_runs
from measureprop.hmm.decoder import Decoder, Phonotactics
from measureprop.runtime.threads import row_blocks

SHARPENING = 2
BALANCING_STEPS = 10
# With this many labelled segments per class, the labels' class shares get a weight of one half.
HALF_WEIGHT_SEGMENTS = 30
N_STATES = 3


@dataclass
class Teacher:
    """What the labels say of the classes' shares and, for speech, of their order and durations."""

    codes: np.ndarray  # of the given classes, and -1 for the other rows
    follows: np.ndarray
    n_classes: int
    frame_weight: float

    @cached_property
    def _phonotactics(self) -> Phonotactics:
        return Phonotactics.count(self.codes, self.follows, self.n_classes)

    def _smooth(self, scores: np.ndarray) -> None:
        """Replace each frame's scores by its log posterior given the whole sequence."""
        decoder = Decoder(phonotactics=self._phonotactics, scale=self.frame_weight)
        for run in find_runs(self.follows, np.ones(len(scores), bool)):
            for block in row_blocks(run.stop - run.start, BLOCK_ROWS):
                own = scores[run][block]
                own[:] = decoder.sequence_views(floored_logs(own), N_STATES)[0]

    def _offsets(self, scores: np.ndarray) -> np.ndarray:
        """Return shifts towards the labels' class shares, which grow with the number of labels."""
        sample = SHARPENING * scores[spread_over(len(scores), BLOCK_ROWS)].astype(float)
        offsets = np.zeros(self.n_classes)
        for _ in range(BALANCING_STEPS):
            shares = softmax(sample + offsets, axis=1).mean(axis=0)
            offsets += np.log(self._phonotactics.prior / (shares + 1e-9))
        repeats = self.follows & (self.codes == np.roll(self.codes, 1))
        n_segments = np.sum((self.codes >= 0) & ~repeats)
        return offsets * (n_segments / (n_segments + HALF_WEIGHT_SEGMENTS * self.n_classes))

    def targets(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, in place, into sharp probabilities in which no class takes over."""
        if self.follows.any() and self.n_classes > 1:
            self._smooth(scores)
        offsets = self._offsets(scores)
        for block in row_blocks(len(scores), BLOCK_ROWS):
            scores[block] = softmax(SHARPENING * scores[block] + offsets, axis=1)
        given = np.flatnonzero(self.codes >= 0)
        scores[given] = 0
        scores[given, self.codes[given]] = 1
        return scores
