"""Decoding any method's frame-by-frame answer into a likely sequence of phones."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from measureprop.core.calibration import combined, floored_logs, views_of
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import EVERY_ROW, Index, row_numbers
from measureprop.hmm import durations as hmm

BLOCK_FRAMES = 4096  # Decoding goes by blocks, so memory doesn't grow with a recording's length.
MARGIN_FRAMES = 200  # So many frames of context are added at each end of a block.
SEQUENCE_FLOOR = 1e-3  # forward-backward is too sure of what it rules out
USUAL_FRAMES = 8.0  # the assumed duration of a phone, where the labels don't show it
PRIOR_SEGMENTS = 3.0  # Each phone's duration is smoothed with so many segments of the mean one.
PRIOR_SUCCESSORS = 10.0  # Each row of the bigram is smoothed with so many counts of the unigram.
MIN_STAY = 0.05


@dataclass(frozen=True, kw_only=True)
class Phonotactics:
    """How common each phone is, how long it lasts and what follows it."""

    prior: np.ndarray  # the share of the frames
    mean_frames: np.ndarray
    bigram: np.ndarray  # from row to column; no phone follows itself

    @classmethod
    def count(cls, labels: np.ndarray, follows: np.ndarray, n_classes: int) -> Self:
        """Estimate from labels. Only adjacent labelled frames give durations and successors."""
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
        bigram /= np.maximum(bigram.sum(axis=1, keepdims=True), 1e-300)
        return cls(prior=frames / frames.sum(), mean_frames=mean_frames, bigram=bigram)

    def stay(self, n_states: int) -> np.ndarray:
        """Return the self-loop probability with which a chain of states lasts `mean_frames`."""
        return np.maximum(1 - n_states / self.mean_frames, MIN_STAY)


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """An HMM decoder with phone durations and a bigram, which a `Labeller` fits for speech.

    A frame's emission score for a phone is (calibrated probability / prior^`balance`)^`scale`.
    """

    phonotactics: Phonotactics
    # The defaults serve where too few labels are held out to choose by.
    scale: float = 0.5
    balance: float = 0.6
    # Of `views_of` and of `sequence_views`:
    frame_weights: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0]))
    sequence_weights: np.ndarray = field(default_factory=lambda: np.array([0.4, 0.4]))

    @cached_property
    def _log_bigram(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.phonotactics.bigram)

    def calibrated(self, log_odds: np.ndarray) -> np.ndarray:
        """Return the log probabilities of each frame on its own."""
        views = views_of(log_odds, np.log(self.phonotactics.prior))
        return floored_logs(np.tensordot(self.frame_weights, views, 1))

    def _emissions(self, calibrated: np.ndarray) -> np.ndarray:
        return self.scale * (calibrated - self.balance * np.log(self.phonotactics.prior))

    def path(self, calibrated: np.ndarray, n_states: int, before: int = -1) -> np.ndarray:
        """Return the Viterbi path, as `hmm.best_path` does."""
        stay = self.phonotactics.stay(n_states)
        return hmm.best_path(self._emissions(calibrated), stay, self._log_bigram, n_states, before)

    def sequence_views(self, calibrated: np.ndarray, n_states: int) -> np.ndarray:
        """Stack each frame's log posterior given the whole sequence, and given itself alone."""
        likelihoods = np.exp(self._emissions(calibrated))
        stay = self.phonotactics.stay(n_states)
        posteriors = hmm.class_posteriors(likelihoods, stay, self.phonotactics.bigram, n_states)
        return np.stack([np.log(posteriors + SEQUENCE_FLOOR), calibrated])

    def apply(self, posterior: Posterior, sequences: Iterable[slice], shortest: int) -> Posterior:
        """Decode these ascending runs of frames, into segments of at least `shortest` frames."""
        return _Decoded(posterior, self, list(sequences), shortest)


@dataclass(frozen=True)
class _Block:
    rows: slice
    context: slice  # with the margins
    n_states: int

    @property
    def inner(self) -> slice:
        return slice(self.rows.start - self.context.start, self.rows.stop - self.context.start)


def _blocks(sequence: slice, shortest: int) -> list[_Block]:
    n_states = max(1, min(shortest, sequence.stop - sequence.start))
    margin = max(MARGIN_FRAMES, 2 * n_states)
    # A short remainder joins the block before it.
    starts = [sequence.start, *range(sequence.start, sequence.stop - margin, BLOCK_FRAMES)[1:]]
    blocks = []
    for start, stop in pairwise([*starts, sequence.stop]):
        context = slice(max(start - margin, sequence.start), min(stop + margin, sequence.stop))
        blocks.append(_Block(slice(start, stop), context, n_states))
    return blocks


class _Decoded(Posterior):
    """Labels follow the best path, so they needn't be each frame's most probable class.

    Rows outside the sequences are only calibrated.
    """

    def __init__(
        self, source: Posterior, decoder: Decoder, sequences: list[slice], shortest: int
    ) -> None:
        super().__init__(source.classes, len(source))
        self.has_probabilities = source.has_probabilities
        self.reached = source.reached
        self._source = source
        self._decoder = decoder
        self._blocks = [block for rows in sequences for block in _blocks(rows, shortest)]
        self._block_of = np.full(len(source), -1, np.int32)
        self._best = np.full(len(source), -1, np.int32)
        state = -1
        for number, block in enumerate(self._blocks):
            # Going on from the last block's state keeps the shortest duration across the seam.
            before = state if block.inner.start else -1
            ahead = self._calibrated(slice(block.rows.start, block.context.stop))
            path = decoder.path(ahead, block.n_states, before)[: block.rows.stop - block.rows.start]
            self._best[block.rows] = path // block.n_states
            self._block_of[block.rows] = number
            state = int(path[-1])

    def _calibrated(self, rows: Index) -> np.ndarray:
        return self._decoder.calibrated(self._source.log_odds(rows))

    def _scores_in(self, block: _Block) -> np.ndarray:
        views = self._decoder.sequence_views(self._calibrated(block.context), block.n_states)
        return combined(views[:, block.inner], self._decoder.sequence_weights)

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        numbers = row_numbers(rows, len(self))
        scores = np.empty((len(numbers), len(self.classes)), np.float32)
        block_of = self._block_of[numbers]
        for number in np.unique(block_of):
            positions = np.flatnonzero(block_of == number)
            if number < 0:
                scores[positions] = self._calibrated(numbers[positions])
            else:
                block = self._blocks[number]
                scores[positions] = self._scores_in(block)[numbers[positions] - block.rows.start]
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
    posterior: Posterior, sequences: Iterable[slice], shortest: int
) -> Posterior:
    """Relabel these runs of frames so that no segment has fewer than `shortest` frames."""
    best = np.full(len(posterior), -1, np.int32)
    for rows in sequences:
        log_odds = np.asarray(posterior.log_odds(rows), float)
        best[rows] = hmm.best_runs(log_odds, max(1, min(shortest, len(log_odds))))
    others = np.flatnonzero(best < 0)
    best[others] = posterior.best(others)
    return PosteriorView(posterior, posterior.classes, best)
