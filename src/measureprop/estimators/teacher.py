"""The training data of self-training: batches of rows with their labels or pseudo-labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from measureprop.core.calibration import clip_log_softmax
from measureprop.core.posterior import BLOCK_ROWS
from measureprop.core.rows import Matrix, Rows, spread_over
from measureprop.core.sequences import find_runs
from measureprop.hmm.decoder import Decoder
from measureprop.runtime.threads import row_blocks

BATCH_SIZE = 256
# The labelled rows' share of a batch is their number over LABELS_FOR_FULL_BATCH, within these
# bounds, so that a huge number of unlabelled rows can't swamp many labels. It is never below their
# share of all rows.
MIN_LABELLED_SHARE = 0.15
MAX_LABELLED_SHARE = 0.7
LABELS_FOR_FULL_BATCH = 450_000
SHARPENING = 2  # the inverse temperature of the pseudo-labels
BALANCING_STEPS = 10  # the iterations that fit the pseudo-labels' class shares to the labels'
HALF_WEIGHT_SEGMENTS = 30  # With this many labelled segments per class, half of that fit applies.
N_STATES = 3  # for each phone, in the HMM that smooths the pseudo-labels over time


@dataclass
class Teacher:
    """Makes pseudo-labels that follow the labels' class shares and, in speech, their sequences."""

    codes: np.ndarray  # each labelled row's class, and -1 for the other rows
    follows: np.ndarray  # whether each row is the frame after the previous row
    n_classes: int
    frame_weight: float

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.codes >= 0)

    @cached_property
    def _decoder(self) -> Decoder:
        decoder = Decoder.from_labels(self.codes, self.follows, self.n_classes)
        return replace(decoder, acoustic_scale=self.frame_weight)

    def _smooth_over_time(self, scores: np.ndarray) -> None:
        """Replace each frame's scores by its log posterior given the whole sequence."""
        for run in find_runs(self.follows, np.ones(len(scores), bool)):
            for block in row_blocks(run.stop - run.start, BLOCK_ROWS):
                frames = scores[run][block]
                frames[:] = self._decoder.stack_sequence_features(
                    clip_log_softmax(frames), N_STATES
                )[0]

    def _fit_class_offsets(self, scores: np.ndarray) -> np.ndarray:
        """Return shifts towards the labels' class shares, which grow with the number of labels."""
        sample = SHARPENING * scores[spread_over(len(scores), BLOCK_ROWS)].astype(float)
        offsets = np.zeros(self.n_classes)
        for _ in range(BALANCING_STEPS):
            shares = softmax(sample + offsets, axis=1).mean(axis=0)
            offsets += np.log(self._decoder.prior / (shares + 1e-9))
        continues_segment = self.follows & (self.codes == np.roll(self.codes, 1))
        n_segments = np.sum((self.codes >= 0) & ~continues_segment)
        return offsets * (n_segments / (n_segments + HALF_WEIGHT_SEGMENTS * self.n_classes))

    def make_targets(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, in place, into sharpened probabilities. Labelled rows keep their label."""
        if self.follows.any() and self.n_classes > 1:
            self._smooth_over_time(scores)
        offsets = self._fit_class_offsets(scores)
        for block in row_blocks(len(scores), BLOCK_ROWS):
            scores[block] = softmax(SHARPENING * scores[block] + offsets, axis=1)
        scores[self.labelled] = 0
        scores[self.labelled, self.codes[self.labelled]] = 1
        return scores

    def draw_batch(
        self, X: Rows, rng: np.random.Generator, targets: np.ndarray | None = None
    ) -> tuple[Matrix, np.ndarray]:
        """Draw labelled rows with their labels and, given `targets`, any rows with those."""
        n_labelled, n_rows = len(self.labelled), len(self.codes)
        by_count = min(n_labelled / LABELS_FOR_FULL_BATCH, MAX_LABELLED_SHARE)
        share = 1 if targets is None else max(MIN_LABELLED_SHARE, by_count, n_labelled / n_rows)
        rows = self.labelled[rng.integers(n_labelled, size=round(share * BATCH_SIZE))]
        labels = (self.codes[rows, None] == np.arange(self.n_classes)).astype(np.float32)
        if targets is None:
            return X[rows], labels
        others = rng.integers(n_rows, size=BATCH_SIZE - len(rows))
        return X[np.concatenate([rows, others])], np.concatenate([labels, targets[others]])
