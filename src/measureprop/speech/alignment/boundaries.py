"""Placing the boundaries of a fixed sequence of phones, more finely than the 10 ms frames.

Each boundary starts from a rough time, and moves to the weighted mean of the candidates around it.
A candidate's weight comes from the sound there, from its distance to the rough time, and from the
durations that it would give the phones. A "step" is 2.5 ms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from measureprop.hmm.lattice import N_STATES, Lattice, forward_backward
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.speech.alignment.boundary_detector import (
    MIN_EXAMPLES_TO_KEEP,
    STEPS_PER_SECOND,
    Acoustics,
    Detector,
    find_candidates,
    weigh_by_distance,
)
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.formats.segments import Span
from measureprop.speech.recording import Piece, Recording

# Small acoustic scales flatten the posteriors, so that an expected onset falls between frames. The
# Gaussians' scores are scaled by 0.1 alone, or by 0.05 when 0.03 times a probe's scores are added.
ACOUSTIC_SCALE, SHARED_ACOUSTIC_SCALE, PROBE_SCALE = 0.1, 0.05, 0.03
CANDIDATE_OFFSETS = np.arange(-24, 25, 2)  # in steps: every 5 ms, up to 60 ms from the rough time
EVIDENCE_EXPONENT = 3  # It sharpens the peaks of the detector's output, or of spectral change.
# A candidate is also weighted by a Gaussian around the rough time. Its standard deviation, in
# seconds, is smaller without a detector, because not every spectral change is a boundary.
DETECTOR_STD, CHANGE_STD = 0.025, 0.012
DURATION_EXPONENT = 0.5  # It lowers the weight of the duration model relative to the detector.
# These pseudo-counts shrink the mean and the variance of a phone's log duration to the average.
MEAN_PSEUDO_COUNT, VARIANCE_PSEUDO_COUNT = 3, 10
MIN_LOG_STD = 0.1  # Even if all labels are equally long, a phone's duration may vary by 10%.
OPEN_LOG_STD = 2.0  # Pauses and unknown sounds may have almost any duration.
MIN_SECONDS = 0.009  # Candidates that make a phone shorter than a frame get a negligible weight.


def compute_expected_onsets(
    phones: np.ndarray, scores: np.ndarray, self_loop: np.ndarray
) -> np.ndarray | None:
    """Return the expected first frame of each phone but the first, or None if no path fits."""
    bins = np.repeat(np.arange(len(phones)), N_STATES).reshape(len(phones), -1)
    likelihoods = np.exp(np.maximum(scores, -30))
    lattice = Lattice.from_phones(phones)
    durations = forward_backward(lattice, likelihoods, self_loop, bins, False).sum(axis=0)
    return np.cumsum(durations, dtype=float)[:-1] if durations.any() else None


def _fit_durations(corpus: list[Recording], lexicon: Lexicon) -> np.ndarray:
    """Return the mean and the standard deviation of each phone's log duration, and the filler's."""
    given = [segment for recording in corpus for segment in recording.given]
    codes = np.array([lexicon.codes[segment.label] for segment in given])
    logs = np.log([max(segment.end - segment.start, MIN_SECONDS) for segment in given])
    counts = np.bincount(codes, minlength=lexicon.filler + 1)
    speech_weights = (codes != lexicon.pause) + 1e-9  # The pauses count only if all are pauses.

    def average_by_phone(values: np.ndarray, pseudo_count: int) -> np.ndarray:
        prior = pseudo_count * np.average(values, weights=speech_weights)
        return (np.bincount(codes, values, len(counts)) + prior) / (counts + pseudo_count)

    means = average_by_phone(logs, MEAN_PSEUDO_COUNT)
    stds = np.sqrt(average_by_phone((logs - means[codes]) ** 2, VARIANCE_PSEUDO_COUNT))
    stds[[lexicon.pause, lexicon.filler]] = OPEN_LOG_STD
    return np.column_stack([means, np.maximum(stds, MIN_LOG_STD)])


def _weigh_durations(seconds: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Return a Gaussian weight on the log of each candidate duration in `seconds`.

    Both arrays have a row for each phone, and `durations` is as `_fit_durations` returns it.
    """
    deviations = (np.log(np.maximum(seconds, MIN_SECONDS)) - durations[:, :1]) / durations[:, 1:]
    weights = np.exp(-0.5 * DURATION_EXPONENT * deviations**2) + 1e-9
    return np.where(seconds > MIN_SECONDS, weights, 1e-15)


def weigh_jointly(
    times: np.ndarray, weights: np.ndarray, durations: np.ndarray, span: Span
) -> np.ndarray:
    """Run forward-backward over the candidates, and return their unnormalised posteriors.

    `times` and `weights` have a row of evenly spaced candidates for each boundary within `span`,
    and `durations` has a row for each phone.
    """
    weights = weights.copy()
    weights[:1] *= _weigh_durations(times[:1] - span[0], durations[:1])
    weights[-1:] *= _weigh_durations(span[1] - times[-1:], durations[-1:])
    # A duration depends only on the difference of two candidates' indices, so each step of the
    # recursions is a convolution.
    lags = np.append(times[0, 0] - times[0, :0:-1], times[0] - times[0, 0])
    kernels = _weigh_durations(np.diff(times[:, :1], axis=0) + lags, durations[1:-1])
    forward, backward = np.ones((2, *times.shape))
    for i, kernel in enumerate(kernels):
        message = forward[i] * weights[i]
        forward[i + 1] = np.convolve(kernel, message / message.sum(), "valid")
    for i in reversed(range(len(kernels))):
        message = backward[i + 1] * weights[i + 1]
        backward[i] = np.convolve(kernels[i, ::-1], message / message.sum(), "valid")
    return forward * weights * backward


def space_boundaries(times: np.ndarray, span: Span, min_duration: float) -> list[float]:
    """Move the boundaries in a span as little as possible to be `min_duration` apart, if they fit.

    The times end in half a millisecond, which distinguishes them from a person's when an exported
    file is read again.
    """
    first, last = np.ceil(1000 * span[0] - 0.5), np.floor(1000 * span[1] - 0.5)
    min_gap = min(max(np.ceil(1000 * min_duration - 1e-6), 1), (last - first) // (len(times) + 1))
    if min_gap < 1 or not len(times):
        return np.linspace(*span, len(times) + 2)[1:-1].tolist()
    # With the minimum gaps subtracted, the times need only be in order.
    offsets = min_gap * np.arange(1, len(times) + 1)
    slack = scipy.optimize.isotonic_regression(1000 * times - 0.5 - offsets).x.round()
    milliseconds = np.clip(slack, first, last - offsets[-1] - min_gap) + offsets + 0.5
    return (milliseconds / 1000).round(4).tolist()


@dataclass(frozen=True, kw_only=True)
class BoundaryModel:
    """The models and settings that refine boundaries. The models are fitted on the labels."""

    phones: list[str]  # indexed by code. Any higher code stands for an unknown sound.
    detector: Detector | None = None  # If None, boundaries move towards spectral change.
    durations: np.ndarray | None = None  # If None, each boundary moves independently.
    offsets: np.ndarray  # of the candidates from a rough time, in steps. If empty, nothing moves.
    exponent: float  # the power to which the acoustic evidence is raised
    prior_std: float  # of the Gaussian around a rough time, in seconds

    def without_refinement(self) -> Self:
        """Return a quicker model, which keeps the rough times and reads no audio."""
        return replace(self, offsets=self.offsets[:0])


def fit_boundaries(
    corpus: list[Recording], lexicon: Lexicon, seed: int, earlier: BoundaryModel | None = None
) -> BoundaryModel:
    """Learn from the recordings' `given` labels, if they have enough boundaries.

    `earlier` is a model fitted on a part of these labels. Its detector is reused if it was trained
    on at least MIN_EXAMPLES_TO_KEEP boundaries.
    """
    detector = earlier.detector if earlier else None
    if detector is None or detector.n_boundaries < MIN_EXAMPLES_TO_KEEP:
        with limit_threads(1):
            detector = Detector.fit(corpus, lexicon, seed)
    return BoundaryModel(
        phones=lexicon.phones,
        detector=detector,
        durations=_fit_durations(corpus, lexicon) if detector else None,
        offsets=CANDIDATE_OFFSETS,
        exponent=EVIDENCE_EXPONENT,
        prior_std=DETECTOR_STD if detector else CHANGE_STD,
    )


@dataclass(frozen=True)
class BoundaryPlacer:
    """Places the boundaries of fixed sequences of phones in one recording."""

    model: BoundaryModel
    recording: Recording
    min_duration: float

    @cached_property
    def _acoustics(self) -> Acoustics:
        detector = self.model.detector
        return Acoustics(self.recording, detector.probe if detector else None)

    def _weigh_by_sound(self, steps: np.ndarray, phones: np.ndarray) -> np.ndarray:
        evidence, sides = np.empty(steps.shape), np.column_stack([phones[:-1], phones[1:]])
        for block in row_blocks(len(steps), 64):
            if detector := self.model.detector:
                evidence[block] = detector.detect(self._acoustics, steps[block], sides[block])
            else:
                evidence[block] = 1 + self._acoustics.measure_change(steps[block])
        return evidence**self.model.exponent + 1e-12

    def refine(self, phones: np.ndarray, times: np.ndarray, span: Span) -> list[float]:
        """Return the boundaries between the phones that fill a span, given their rough `times`."""
        model, phones = self.model, np.minimum(phones, len(self.model.phones))
        if len(times) and len(model.offsets):
            steps = find_candidates(times, model.offsets)
            candidates = steps / STEPS_PER_SECOND
            weights = self._weigh_by_sound(steps, phones)
            weights *= weigh_by_distance(steps, times, model.prior_std)
            if model.durations is not None:
                weights = weigh_jointly(candidates, weights, model.durations[phones], span)
            times = np.average(candidates, axis=1, weights=weights)
        return space_boundaries(times, span, self.min_duration)

    def place(
        self,
        piece: Piece,
        phones: np.ndarray,
        onsets: np.ndarray,
        emissions: np.ndarray,
        self_loop: np.ndarray,
        probe_scores: np.ndarray | None = None,
    ) -> list[float]:
        """Return the times of all boundaries in an aligned piece, including its two ends.

        `emissions` are the log likelihoods of its cepstra, and `probe_scores` those of an encoder's
        features. The rough times are the expected onsets under those scores. If forward-backward
        finds no path, they are the Viterbi `onsets`, which count frames from the piece's start.
        """
        if probe_scores is None:
            scores = ACOUSTIC_SCALE * emissions
        else:
            scores = SHARED_ACOUSTIC_SCALE * emissions + PROBE_SCALE * probe_scores
        expected = compute_expected_onsets(phones, scores, self_loop)
        frames = piece.frames.start + (onsets if expected is None else expected)
        inner = self.refine(phones, self.recording.time_before(frames), piece.span)
        return [piece.span[0], *inner, piece.span[1]]
