"""Refining phone boundaries to less than a frame, and to where the corpus's labels put them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import python_speech_features
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import isotonic_regression
from scipy.special import expit

from measureprop.estimators.network import Network, Trainer
from measureprop.hmm.lattice import N_STATES, Lattice, forward_backward
from measureprop.runtime.threads import row_blocks
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.formats.segments import Span
from measureprop.speech.recording import Piece, Recording

ACOUSTIC_SCALE = 0.1  # It flattens the posteriors, so that a boundary's mean falls between frames.
# The boundary detector is a small network that looks at a short-window spectrum.
SAMPLE_RATE = 16_000
WINDOW, STEP = 128, 40  # in samples: 8 ms every 2.5 ms
N_BANDS = 16
CONTEXT_STEPS = np.array([-16, -12, -8, -5, -3, -1, 0, 1, 3, 5, 8, 12, 16])  # the windows it sees
CANDIDATE_STEPS = np.arange(-12, 13)  # It can move a boundary by up to 30 ms.
TARGET_STD = 0.005  # in seconds; its training target is a Gaussian around each labelled boundary
PRIOR_STD = 0.012  # in seconds; its output is weighted by a Gaussian around the HMM's boundary
MIN_EXAMPLES, MAX_EXAMPLES = 100, 4000  # the number of labelled boundaries that it is trained on
N_STEPS, BATCH_SIZE, INPUT_NOISE, MAX_LEARNING_RATE = 500, 256, 0.5, 3e-3  # for its training


def compute_expected_onsets(
    phones: np.ndarray, emissions: np.ndarray, self_loop: np.ndarray
) -> np.ndarray | None:
    """Return the expected first frame of each phone but the first, or None if no path fits."""
    bins = np.repeat(np.arange(len(phones)), N_STATES).reshape(len(phones), -1)
    likelihoods = np.exp(ACOUSTIC_SCALE * np.maximum(emissions, -300))
    lattice = Lattice.from_phones(phones)
    durations = forward_backward(lattice, likelihoods, self_loop, bins, False).sum(axis=0)
    return np.cumsum(durations, dtype=float)[:-1] if durations.any() else None


class Spectrum:
    """A recording's log mel energies, in windows short enough to resolve the burst of a stop."""

    def __init__(self, samples: np.ndarray) -> None:
        windows = sliding_window_view(np.pad(samples, WINDOW // 2), WINDOW)[::STEP]
        filters = python_speech_features.get_filterbanks(N_BANDS, 2 * WINDOW, SAMPLE_RATE).T
        self._bands = np.empty((len(windows), N_BANDS), np.float32)
        for block in row_blocks(len(windows), 8192):
            power = np.abs(np.fft.rfft(windows[block] * np.hanning(WINDOW), 2 * WINDOW)) ** 2
            self._bands[block] = np.log(power @ filters + 1e-9)
        self._bands -= self._bands.mean(axis=0, dtype=float)

    def compute_candidate_features(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets in seconds of the candidates near each time, and their features."""
        steps = np.round(times * SAMPLE_RATE / STEP).astype(int)[:, None] + CANDIDATE_STEPS
        around = self._bands[np.clip(steps.reshape(-1, 1) + CONTEXT_STEPS, 0, len(self._bands) - 1)]
        mean = around.mean(axis=1)
        rows = np.hstack([(around - mean[:, None]).reshape(len(mean), -1), mean])
        return steps * STEP / SAMPLE_RATE - times[:, None], rows


def _gaussian(seconds: np.ndarray, std: float) -> np.ndarray:
    return np.exp(-0.5 * (seconds / std) ** 2)


def fit_detector(corpus: list[Recording], seed: int) -> Network | None:
    """Train the boundary detector on the labelled boundaries. Returns None if they are too few."""
    rng = np.random.default_rng(seed)
    examples, n_examples = [], 0
    for recording in (corpus[index] for index in rng.permutation(len(corpus))):
        times = np.array([b.start for a, b in pairwise(recording.given) if b.start - a.end < 1e-3])
        times = times[: MAX_EXAMPLES - n_examples]
        if len(times):
            spectrum = Spectrum(recording.read_samples(SAMPLE_RATE))
            examples.append(spectrum.compute_candidate_features(times))
            n_examples += len(times)
    if n_examples < MIN_EXAMPLES:
        return None
    distances, rows = map(np.concatenate, zip(*examples, strict=True))
    closeness = _gaussian(distances.ravel(), TARGET_STD).astype(np.float32)
    targets = np.column_stack([1 - closeness, closeness])

    def draw_batch() -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(rows), size=BATCH_SIZE)
        return rows[chosen], targets[chosen]

    network = Network.initialize(rows, [rows.shape[1], 128, 128, 2], True, rng)
    Trainer(network, INPUT_NOISE, rng).train(draw_batch, N_STEPS, MAX_LEARNING_RATE)
    return network


def refine_boundaries(times: np.ndarray, spectrum: Spectrum, detector: Network) -> np.ndarray:
    """Move each boundary to the mean of its candidates, weighted by the detector's output."""
    moved = times.copy()
    for block in row_blocks(len(times), 512):
        distances, rows = spectrum.compute_candidate_features(times[block])
        probabilities = expit(np.diff(detector.scores(rows).astype(float))).reshape(distances.shape)
        weights = (probabilities**2 + 1e-12) * _gaussian(distances, PRIOR_STD)
        moved[block] += np.average(distances, axis=1, weights=weights)
    return moved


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
    slack = isotonic_regression(1000 * times - 0.5 - offsets).x.round()
    milliseconds = np.clip(slack, first, last - offsets[-1] - min_gap) + offsets + 0.5
    return (milliseconds / 1000).round(4).tolist()


@dataclass(frozen=True, kw_only=True)
class BoundaryModel:
    """What a corpus has shown about where the boundaries between its phones lie."""

    detector: Network | None = None

    def without_refinement(self) -> Self:
        """Return a quicker model, which stops at the expected onsets and reads no audio."""
        return replace(self, detector=None)


def fit_boundaries(
    corpus: list[Recording], states: Mapping[str, np.ndarray], lexicon: Lexicon, seed: int
) -> BoundaryModel:
    """Learn from the `given` labels, and from the aligned `states` of the recordings by name."""
    return BoundaryModel(detector=fit_detector(corpus, seed))


@dataclass(frozen=True)
class BoundaryPlacer:
    """Places the boundaries of fixed sequences of phones in one recording."""

    model: BoundaryModel
    recording: Recording
    min_duration: float

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(self.recording.read_samples(SAMPLE_RATE))

    def place(
        self,
        piece: Piece,
        phones: np.ndarray,
        onsets: np.ndarray,
        emissions: np.ndarray,
        self_loop: np.ndarray,
        probe_scores: np.ndarray | None = None,
    ) -> list[float]:
        """Return the times of all boundaries in a piece, including its two ends.

        `onsets` are the rough inner boundaries, in frames from the piece's start, and `emissions`
        are the log likelihoods of its cepstra. With an encoder, `probe_scores` has the same shape.
        """
        expected = compute_expected_onsets(phones, emissions, self_loop)
        onsets = onsets if expected is None else expected
        times = self.recording.time_before(piece.frames.start + onsets)
        if self.model.detector:
            times = refine_boundaries(times, self._spectrum, self.model.detector)
        inner = space_boundaries(times, piece.span, self.min_duration)
        return [piece.span[0], *inner, piece.span[1]]
