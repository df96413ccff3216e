"""Decoding a classifier's frame probabilities into a sequence of phones, as a hybrid HMM does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from measureprop.core.calibration import clip_log_softmax, combine_features, stack_features
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import EVERY_ROW, Index, row_numbers
from measureprop.hmm import phone_loop

BLOCK_FRAMES = 4096  # Decoding in blocks keeps memory independent of a recording's length.
CONTEXT_FRAMES = 200  # Each block is decoded with 2 s of context on both sides.
POSTERIOR_FLOOR = 1e-3  # Forward-backward is overconfident about the classes that it rules out.
DEFAULT_PHONE_FRAMES = 8.0  # the mean duration of a phone if the labels don't show any
DURATION_PSEUDO_COUNT = 3.0  # A phone's duration is smoothed with 3 segments of average duration.
BIGRAM_PSEUDO_COUNT = 10.0  # Each row of the bigram is smoothed with 10 counts from the unigram.
MIN_SELF_LOOP = 0.05  # Even the shortest phone must be able to exceed the minimum duration.


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """An HMM decoder with phone durations and a bigram, which a `Labeller` fits for speech.

    A frame's emission score for a phone is
    (calibrated probability / `prior` ** `prior_exponent`) ** `acoustic_scale`.

    Examples
    --------
    The third frame slightly prefers class 1, but a phone lasts at least three frames.

    >>> import numpy as np
    >>> from measureprop.speech import Decoder
    >>> labels = np.repeat([0, 1, 0, 1], 5)
    >>> decoder = Decoder.from_labels(labels, follows=np.arange(20) > 0, n_classes=2)
    >>> p = np.array([0.1, 0.1, 0.6, 0.1, 0.1, 0.9, 0.9, 0.9, 0.9])
    >>> decoder.viterbi(np.log(np.column_stack([1 - p, p])), n_states=3).tolist()
    [0, 0, 0, 0, 0, 1, 1, 1, 1]
    """

    prior: np.ndarray  # each phone's share of the frames
    mean_frames: np.ndarray
    bigram: np.ndarray  # P(column follows row); the diagonal is 0
    # The defaults are used if too few labels are held out for tuning.
    acoustic_scale: float = 0.5
    prior_exponent: float = 0.6
    # These weight the inputs of the calibration before decoding, and of the one after it.
    frame_weights: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0]))
    sequence_weights: np.ndarray = field(default_factory=lambda: np.array([0.4, 0.4]))

    @classmethod
    def from_labels(cls, labels: np.ndarray, follows: np.ndarray, n_classes: int) -> Self:
        """Estimate an untuned decoder from frame labels, which are -1 where unknown.

        `follows` marks the frames that continue a recording. Only adjacent labelled frames inform
        the durations and the bigram.
        """
        frames = np.bincount(labels[labels >= 0], minlength=n_classes) + 1.0
        is_pair = follows[1:] & (labels[1:] >= 0) & (labels[:-1] >= 0)
        pairs = np.zeros((n_classes, n_classes))
        np.add.at(pairs, (labels[:-1][is_pair], labels[1:][is_pair]), 1)
        n_paired = pairs.sum(axis=1)
        np.fill_diagonal(pairs, 0)
        n_ended = pairs.sum(axis=1)

        weight = DURATION_PSEUDO_COUNT
        overall_mean = (n_paired.sum() + weight * DEFAULT_PHONE_FRAMES) / (n_ended.sum() + weight)
        mean_frames = (n_paired + weight * overall_mean) / (n_ended + weight)
        n_segments = frames / mean_frames
        bigram = pairs + BIGRAM_PSEUDO_COUNT * n_segments / n_segments.sum()
        np.fill_diagonal(bigram, 0)
        bigram /= np.maximum(bigram.sum(axis=1, keepdims=True), 1e-300)
        return cls(prior=frames / frames.sum(), mean_frames=mean_frames, bigram=bigram)

    def replace_statistics(self, other: Self) -> Self:
        """Return this decoder's tuned settings with the other's priors, durations and bigram."""
        return replace(self, prior=other.prior, mean_frames=other.mean_frames, bigram=other.bigram)

    def _self_loop(self, n_states: int) -> np.ndarray:
        """Return the self-loop probability with which a chain of states lasts `mean_frames`."""
        return np.maximum(1 - n_states / self.mean_frames, MIN_SELF_LOOP)

    def calibrate(self, log_odds: np.ndarray) -> np.ndarray:
        """Return each frame's calibrated log probabilities, which ignore its neighbours."""
        views = stack_features(log_odds, np.log(self.prior))
        return clip_log_softmax(np.tensordot(self.frame_weights, views, 1))

    def _emissions(self, calibrated: np.ndarray) -> np.ndarray:
        return self.acoustic_scale * (calibrated - self.prior_exponent * np.log(self.prior))

    def viterbi(
        self, calibrated: np.ndarray, n_states: int, history: Sequence[int] = ()
    ) -> np.ndarray:
        """Return each frame's class on the best path, in segments of `n_states` frames or more.

        To continue an earlier path, pass its last `n_states` classes as `history`.
        """
        self_loop = self._self_loop(n_states)
        transitions = phone_loop.Transitions.from_probabilities(self_loop, self.bigram)
        return phone_loop.viterbi(self._emissions(calibrated), transitions, n_states, history)

    def sequence_views(self, calibrated: np.ndarray, n_states: int) -> np.ndarray:
        """Stack the frames' log posteriors from forward-backward, and their `calibrated` ones."""
        likelihoods = np.exp(self._emissions(calibrated))
        self_loop = self._self_loop(n_states)
        bigram = self.bigram.copy()  # A loaded one is read-only, which numba would compile anew.
        posteriors = phone_loop.forward_backward(likelihoods, self_loop, bigram, n_states)
        return np.stack([np.log(posteriors + POSTERIOR_FLOOR), calibrated])

    def apply(self, posterior: Posterior, sequences: Iterable[slice], min_frames: int) -> Posterior:
        """Decode each run of frames, in ascending order, into segments of at least `min_frames`."""
        return _DecodedPosterior(posterior, self, list(sequences), min_frames)


@dataclass(frozen=True)
class _Block:
    rows: slice
    context: slice  # the rows and the margins around them
    n_states: int

    @property
    def inner(self) -> slice:
        """The position of `rows` within `context`."""
        return slice(self.rows.start - self.context.start, self.rows.stop - self.context.start)


def _split_into_blocks(sequence: slice, min_frames: int) -> list[_Block]:
    n_states = max(1, min(min_frames, sequence.stop - sequence.start))
    margin = max(CONTEXT_FRAMES, 2 * n_states)
    # A short remainder joins the block before it.
    starts = [sequence.start, *range(sequence.start, sequence.stop - margin, BLOCK_FRAMES)[1:]]
    blocks = []
    for start, stop in pairwise([*starts, sequence.stop]):
        context = slice(max(start - margin, sequence.start), min(stop + margin, sequence.stop))
        blocks.append(_Block(slice(start, stop), context, n_states))
    return blocks


class _DecodedPosterior(Posterior):
    """A posterior whose labels follow the Viterbi path, and not each frame's most probable class.

    Rows outside the sequences are only calibrated.
    """

    def __init__(
        self, source: Posterior, decoder: Decoder, sequences: list[slice], min_frames: int
    ) -> None:
        super().__init__(source.classes, len(source))
        self.has_probabilities = source.has_probabilities
        self.reached = source.reached
        self._source = source
        self._decoder = decoder
        self._blocks = [
            block for rows in sequences for block in _split_into_blocks(rows, min_frames)
        ]
        self._block_numbers = np.full(len(source), -1, np.int32)
        self._best = np.full(len(source), -1, np.int32)
        for number, block in enumerate(self._blocks):
            start, stop = block.rows.start, block.rows.stop
            # Continuing the previous block's path keeps the minimum duration across the seam.
            history = self._best[start - min(block.n_states, block.inner.start) : start].tolist()
            calibrated = self._calibrate(slice(start, block.context.stop))
            path = decoder.viterbi(calibrated, block.n_states, history)
            self._best[block.rows] = path[: stop - start]
            self._block_numbers[block.rows] = number

    def _calibrate(self, rows: Index) -> np.ndarray:
        return self._decoder.calibrate(self._source.log_odds(rows))

    def _score_block(self, block: _Block) -> np.ndarray:
        views = self._decoder.sequence_views(self._calibrate(block.context), block.n_states)
        return combine_features(views[:, block.inner], self._decoder.sequence_weights)

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        numbers = row_numbers(rows, len(self))
        scores = np.empty((len(numbers), len(self.classes)), np.float32)
        block_numbers = self._block_numbers[numbers]
        for number in np.unique(block_numbers):
            positions = np.flatnonzero(block_numbers == number)
            if number < 0:
                scores[positions] = self._calibrate(numbers[positions])
            else:
                block = self._blocks[number]
                scores[positions] = self._score_block(block)[numbers[positions] - block.rows.start]
        return scores

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return np.exp(self.scores(rows))

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        numbers = row_numbers(rows, len(self))
        best = self._best[numbers]
        outside = best < 0
        best[outside] = super().best(numbers[outside])
        return best


def enforce_min_duration(
    posterior: Posterior, sequences: Iterable[slice], min_frames: int
) -> Posterior:
    """Relabel each run of frames with its most probable segments of at least `min_frames`."""
    best = np.full(len(posterior), -1, np.int32)
    transitions = phone_loop.Transitions.flat(len(posterior.classes))
    for rows in sequences:
        log_odds = np.asarray(posterior.log_odds(rows), float)
        best[rows] = phone_loop.viterbi(
            log_odds, transitions, max(1, min(min_frames, len(log_odds)))
        )
    others = np.flatnonzero(best < 0)
    best[others] = posterior.best(others)
    return PosteriorView(posterior, posterior.classes, best)
