"""Decoding a classifier's frame probabilities into a sequence of phones, as a hybrid HMM does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy

from measureprop.core import calibration
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import ALL_ROWS, Index, to_row_numbers
from measureprop.core.sequences import (
    collapse_repeats,
    edit_distance,
    find_runs,
    mark_segment_starts,
)
from measureprop.hmm import phone_loop

BLOCK_FRAMES = 4096  # Decoding in blocks keeps memory independent of a recording's length.
CONTEXT_FRAMES = 200  # Each block is decoded with 2 s of context on both sides.
POSTERIOR_FLOOR = 1e-3  # Forward-backward is overconfident about the classes that it rules out.
DEFAULT_PHONE_FRAMES = 8.0  # the mean duration of a phone if the labels don't show any
DURATION_PSEUDO_COUNT = 3.0  # A phone's duration is smoothed with 3 segments of average duration.
BIGRAM_PSEUDO_COUNT = 10.0  # Each row of the bigram is smoothed with 10 counts from the unigram.
MIN_SELF_LOOP = 0.05  # Even the shortest phone must be able to exceed the minimum duration.

# These are the candidate values of the decoder's two settings.
ACOUSTIC_SCALES = (0.3, 0.5, 0.8, 1.3)
PRIOR_EXPONENTS = (0.0, 0.3, 0.6, 0.9)
# These calibration weights keep the classifier's ranking of the classes, whatever the scale of its
# scores. The fitted weights are shrunk towards them if under 100 segments are held out.
DEFAULT_FRAME_WEIGHTS = np.array([0, 0.4, 0.9, 0])
FULL_WEIGHT_SEGMENTS = 100
# For a method that scores states, the `sequence_weights` start at these values. The bounds keep a
# few held-out segments that are all wrong, or all right, from giving extreme confidences.
STATE_WEIGHTS, STATE_WEIGHT_BOUNDS = np.array([0.12, 0.36]), [(0.05, 1.5), (0.1, 1.5)]
# The settings are tuned by decoding runs of 20 to 2,000 held-out frames, which total at most about
# 20,000 frames. If they total under 500, the defaults are kept.
MIN_RUN_FRAMES, MAX_RUN_FRAMES = 20, 2000
MIN_TOTAL_FRAMES, MAX_TOTAL_FRAMES = 500, 20_000
MAX_SAMPLE_VALUES = 100_000  # This bounds rows x classes in the sample that weights are fitted on.


def _merge_states(calibrated: np.ndarray) -> np.ndarray:
    """Return each phone's log probability, which is the sum over any states that it has."""
    return calibrated if calibrated.ndim == 2 else np.log(np.einsum("tcs->tc", np.exp(calibrated)))


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """An HMM decoder with phone durations and a bigram, which a `Labeller` fits for speech.

    A frame's emission score for a phone is
    (calibrated probability / `prior` ** `prior_exponent`) ** `acoustic_scale`. A method that scores
    the states of each phone, as `ProbePropagation` does, gives the emission scores itself.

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
    mean_frames: np.ndarray  # each phone's mean duration
    bigram: np.ndarray  # P(column follows row); the diagonal is 0
    # The defaults are used if too few labels are held out for tuning.
    acoustic_scale: float = 0.5
    prior_exponent: float = 0.6
    # Two log-linear calibrations: of single frames before decoding, and of the decoded posteriors.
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
        features = calibration.stack_features(log_odds, np.log(self.prior))
        return calibration.clip_log_softmax(np.tensordot(self.frame_weights, features, 1))

    def read_frames(self, posterior: Posterior, rows: Index) -> np.ndarray:
        """Return the log probabilities to decode: of each phone, or of each of its states."""
        if not posterior.has_states:
            return self.calibrate(posterior.log_odds(rows))
        scores = posterior.state_scores(rows)
        return calibration.clip_log_softmax(scores.reshape(len(scores), -1)).reshape(scores.shape)

    def _emissions(self, calibrated: np.ndarray) -> np.ndarray:
        if calibrated.ndim == 3:
            return calibrated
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

    def stack_sequence_features(self, calibrated: np.ndarray, n_states: int) -> np.ndarray:
        """Stack the frames' log posteriors from forward-backward, and their `calibrated` ones."""
        likelihoods = np.exp(self._emissions(calibrated))
        self_loop = self._self_loop(n_states)
        bigram = self.bigram.copy()  # A loaded one is read-only, which numba would compile anew.
        posteriors = phone_loop.forward_backward(likelihoods, self_loop, bigram, n_states)
        return np.stack([np.log(posteriors + POSTERIOR_FLOOR), _merge_states(calibrated)])

    def apply(self, posterior: Posterior, sequences: Iterable[slice], min_frames: int) -> Posterior:
        """Decode each run of frames, in ascending order, into segments of at least `min_frames`."""
        return _DecodedPosterior(posterior, self, list(sequences), min_frames)


class _Block(NamedTuple):
    rows: slice
    context: slice  # the rows and the margins around them
    n_states: int

    @property
    def is_continuation(self) -> bool:
        return self.context.start < self.rows.start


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

    Rows outside the sequences are only calibrated. A block's path is found when the block is first
    read, so that one calibration of its frames serves for its path and its probabilities.
    """

    def __init__(
        self, source: Posterior, decoder: Decoder, sequences: list[slice], min_frames: int
    ) -> None:
        super().__init__(source.classes, len(source))
        self.has_probabilities = source.has_probabilities
        self.reached = source.reached
        self._source = source
        self._decoder = decoder
        self._blocks = [b for rows in sequences for b in _split_into_blocks(rows, min_frames)]
        self._block_numbers = np.full(len(source), -1, np.int32)
        self._best = np.full(len(source), -1, np.int32)
        for number, block in enumerate(self._blocks):
            self._block_numbers[block.rows] = number

    def _calibrate(self, rows: Index) -> np.ndarray:
        return self._decoder.read_frames(self._source, rows)

    def _is_decoded(self, number: int) -> bool:
        return self._best[self._blocks[number].rows.stop - 1] >= 0

    def _read_block(self, number: int) -> np.ndarray:
        """Return the calibrated frames of a block's context, and decode the block if needed."""
        first = number  # A path continues the one before, so earlier blocks are decoded first.
        while self._blocks[first].is_continuation and not self._is_decoded(first - 1):
            first -= 1
        for current in range(first, number + 1):
            rows, context, n_states = self._blocks[current]
            calibrated = self._calibrate(context)
            if not self._is_decoded(current):
                # The end of the previous block's path enforces the minimum duration across blocks.
                history = self._best[max(rows.start - n_states, context.start) : rows.start]
                ahead = calibrated[rows.start - context.start :]
                path = self._decoder.viterbi(ahead, n_states, history.tolist())
                self._best[rows] = path[: rows.stop - rows.start]
        return calibrated

    def _score_block(self, number: int) -> np.ndarray:
        rows, context, n_states = self._blocks[number]
        features = self._decoder.stack_sequence_features(self._read_block(number), n_states)
        inner = features[:, rows.start - context.start : rows.stop - context.start]
        return calibration.combine_features(inner, self._decoder.sequence_weights)

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        numbers = to_row_numbers(rows, len(self))
        scores = np.empty((len(numbers), len(self.classes)), np.float32)
        block_numbers = self._block_numbers[numbers]
        for number in np.unique(block_numbers):
            positions = np.flatnonzero(block_numbers == number)
            if number < 0:
                scores[positions] = _merge_states(self._calibrate(numbers[positions]))
            else:
                start = self._blocks[number].rows.start
                scores[positions] = self._score_block(number)[numbers[positions] - start]
        return scores

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return np.exp(self.scores(rows))

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        numbers = to_row_numbers(rows, len(self))
        for number in np.unique(self._block_numbers[numbers[self._best[numbers] < 0]]):
            if number >= 0:
                self._read_block(number)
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
        n_states = max(1, min(min_frames, len(log_odds)))
        best[rows] = phone_loop.viterbi(log_odds, transitions, n_states)
    others = np.flatnonzero(best < 0)
    best[others] = posterior.best(others)
    return PosteriorView(posterior, posterior.classes, best)


def _sample_evenly(n_rows: int, n_classes: int) -> slice:
    """Return a slice of evenly spaced rows, which are enough to fit a few weights."""
    return slice(None, None, max(1, n_rows // max(MAX_SAMPLE_VALUES // n_classes, 500)))


def _choose_runs(follows: np.ndarray, is_held_out: np.ndarray, min_total: int) -> list[slice]:
    """Choose runs of frames to decode, spread over all the held-out recordings."""
    chunks = [
        slice(start, min(start + MAX_RUN_FRAMES, run.stop))
        for run in find_runs(follows, is_held_out)
        for start in range(run.start, run.stop - MIN_RUN_FRAMES + 1, MAX_RUN_FRAMES)
    ]
    n_frames = sum(chunk.stop - chunk.start for chunk in chunks)
    return chunks[:: -(-n_frames // MAX_TOTAL_FRAMES)] if n_frames >= min_total else []


def _fit_frame_weights(
    posterior: Posterior, prior: np.ndarray, held_out: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """Fit the calibration of single frames, shrunk towards the defaults if labels are few.

    The frames of a segment are so strongly correlated that they count as one observation.
    """
    rows = np.flatnonzero(held_out >= 0)
    n_segments = np.count_nonzero(mark_segment_starts(rows, held_out[rows], follows))
    rows = rows[_sample_evenly(len(rows), len(posterior.classes))]
    features = calibration.stack_features(posterior.log_odds(rows), np.log(prior))
    fitted = calibration.fit_weights(features, held_out[rows])
    if calibration.reverses_ranking(features, fitted):
        return DEFAULT_FRAME_WEIGHTS
    fitted_share = min(n_segments / FULL_WEIGHT_SEGMENTS, 1) ** 2
    return fitted_share * fitted + (1 - fitted_share) * DEFAULT_FRAME_WEIGHTS


def _fit_state_weights(
    posterior: Posterior, decoder: Decoder, held_out: np.ndarray, follows: np.ndarray, n_states: int
) -> np.ndarray:
    """Return the `sequence_weights` that give the decoded phones the least Brier score.

    With few labels, a few gross errors would dominate a log loss, and the confidences would be far
    too low. Held-out frames may be isolated, so they are decoded with the frames around them.
    """
    is_near = scipy.ndimage.maximum_filter1d(held_out >= 0, 2 * MIN_RUN_FRAMES + 1)
    runs = [run for run in _choose_runs(follows, is_near, 1) if (held_out[run] >= 0).any()]
    if not runs:
        return STATE_WEIGHTS
    frames = [decoder.read_frames(posterior, run) for run in runs]
    truth = np.concatenate([held_out[run] for run in runs])
    rows = np.flatnonzero(truth >= 0)
    rows = rows[_sample_evenly(len(rows), len(posterior.classes))]
    path = np.concatenate([decoder.viterbi(one, n_states) for one in frames])[rows]
    features = np.hstack([decoder.stack_sequence_features(one, n_states) for one in frames])
    features, is_right = features[:, rows], path == truth[rows]

    def measure_brier_score(weights: np.ndarray) -> float:
        logs = calibration.combine_features(features, weights)
        return np.mean((np.exp(logs[np.arange(len(rows)), path]) - is_right) ** 2)

    return scipy.optimize.minimize(
        measure_brier_score, STATE_WEIGHTS, bounds=STATE_WEIGHT_BOUNDS, tol=1e-5
    ).x


def fit_decoder(
    posterior: Posterior,
    untuned: Decoder,
    held_out: np.ndarray,
    follows: np.ndarray,
    min_frames: int,
) -> Decoder:
    """Tune a decoder on labels that the classifier was not trained on.

    `held_out` has each row's index in `posterior.classes`, or -1 if it is not held out.
    """
    n_states = int(np.clip(min_frames, 1, MIN_RUN_FRAMES))
    if posterior.has_states:  # Only the confidences are left to fit.
        weights = _fit_state_weights(posterior, untuned, held_out, follows, n_states)
        return replace(untuned, sequence_weights=weights)
    weights = _fit_frame_weights(posterior, untuned.prior, held_out, follows)
    default = replace(untuned, frame_weights=weights)
    runs = _choose_runs(follows, held_out >= 0, MIN_TOTAL_FRAMES)
    if not runs:
        return default

    calibrated = [default.calibrate(posterior.log_odds(run)) for run in runs]
    truths = [held_out[run] for run in runs]
    truth = np.concatenate(truths)
    n_segments = sum(len(collapse_repeats(labels)) for labels in truths)

    def measure_error(decoder: Decoder) -> float:
        """Return the sum of the frame error rate and the phone error rate."""
        paths = [decoder.viterbi(frames, n_states) for frames in calibrated]
        n_edits = sum(map(edit_distance, truths, paths))
        return np.mean(np.concatenate(paths) != truth) + n_edits / n_segments

    best = min((replace(default, acoustic_scale=s) for s in ACOUSTIC_SCALES), key=measure_error)
    best = min((replace(best, prior_exponent=e) for e in PRIOR_EXPONENTS), key=measure_error)
    features = np.concatenate(
        [best.stack_sequence_features(frames, n_states) for frames in calibrated], axis=1
    )
    sample = _sample_evenly(len(truth), len(posterior.classes))
    return replace(
        best, sequence_weights=calibration.fit_weights(features[:, sample], truth[sample])
    )
