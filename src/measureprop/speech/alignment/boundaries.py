"""Placing boundaries more finely than the frames, and as the corpus's labels place them."""

from itertools import pairwise

import numpy as np
import python_speech_features
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import isotonic_regression
from scipy.special import expit

from measureprop.estimators.network import NoisyNetwork, Trainer, untrained
from measureprop.runtime.threads import row_blocks
from measureprop.speech.alignment import search
from measureprop.speech.alignment.lexicon import chain
from measureprop.speech.formats.segments import Span
from measureprop.speech.recording import Recording

EXPECTATION_SCALE = 0.1
SAMPLE_RATE = 16_000
WINDOW, STEP = 128, 40  # in samples: 8 ms every 2.5 ms
N_BANDS = 16
OFFSETS = np.array([-16, -12, -8, -5, -3, -1, 0, 1, 3, 5, 8, 12, 16])  # in steps
CANDIDATES = np.arange(-12, 13)  # the steps around a boundary that it may move to
TARGET_SECONDS = 0.005  # the deviation of the bell that the detector learns
PRIOR_SECONDS = 0.012  # and of the bell around the aligner's boundary
MIN_EXAMPLES, MAX_EXAMPLES = 100, 4000  # boundaries
N_STEPS, BATCH, NOISE, TOP_RATE = 500, 256, 0.5, 3e-3


def expected_onsets(phones: np.ndarray, scores: np.ndarray, stay: np.ndarray) -> np.ndarray | None:
    """Return the expected first frame of each phone but the first, or None if no path fits."""
    bins = np.repeat(np.arange(len(phones)), search.N_STATES).reshape(len(phones), -1)
    likelihoods = np.exp(EXPECTATION_SCALE * np.maximum(scores, -300))
    durations = search.occupancies(chain(phones), likelihoods, stay, bins, False).sum(axis=0)
    return np.cumsum(durations, dtype=float)[:-1] if durations.any() else None


class Spectrum:
    """A recording's log mel energies, in windows that are short enough to show a burst."""

    def __init__(self, samples: np.ndarray) -> None:
        windows = sliding_window_view(np.pad(samples, WINDOW // 2), WINDOW)[::STEP]
        filters = python_speech_features.get_filterbanks(N_BANDS, 2 * WINDOW, SAMPLE_RATE).T
        self._bands = np.empty((len(windows), N_BANDS), np.float32)
        for block in row_blocks(len(windows), 8192):
            power = np.abs(np.fft.rfft(windows[block] * np.hanning(WINDOW), 2 * WINDOW)) ** 2
            self._bands[block] = np.log(power @ filters + 1e-9)
        self._bands -= self._bands.mean(axis=0, dtype=float)

    def candidates(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's distance in seconds from its boundary, and its features."""
        steps = np.round(times * SAMPLE_RATE / STEP).astype(int)[:, None] + CANDIDATES
        around = self._bands[np.clip(steps.reshape(-1, 1) + OFFSETS, 0, len(self._bands) - 1)]
        mean = around.mean(axis=1)
        rows = np.hstack([(around - mean[:, None]).reshape(len(mean), -1), mean])
        return steps * STEP / SAMPLE_RATE - times[:, None], rows


def _bell(seconds: np.ndarray, deviation: float) -> np.ndarray:
    return np.exp(-0.5 * (seconds / deviation) ** 2)


def fit_detector(corpus: list[Recording], seed: int) -> NoisyNetwork | None:
    """Learn what the sound is like at the given boundaries. Returns None if they are too few."""
    rng = np.random.default_rng(seed)
    examples, n_examples = [], 0
    for speech in (corpus[index] for index in rng.permutation(len(corpus))):
        times = np.array([b.start for a, b in pairwise(speech.given) if b.start - a.end < 1e-3])
        times = times[: MAX_EXAMPLES - n_examples]
        if len(times):
            examples.append(Spectrum(speech.read_samples(SAMPLE_RATE)).candidates(times))
            n_examples += len(times)
    if n_examples < MIN_EXAMPLES:
        return None
    distances, rows = map(np.concatenate, zip(*examples, strict=True))
    bell = _bell(distances.ravel(), TARGET_SECONDS).astype(np.float32)
    targets = np.column_stack([1 - bell, bell])

    def batch() -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(rows), size=BATCH)
        return rows[chosen], targets[chosen]

    network = untrained(rows, [rows.shape[1], 128, 128, 2], True, rng)
    Trainer(network, NOISE, rng).train(batch, N_STEPS, TOP_RATE)
    return network


def detected(times: np.ndarray, spectrum: Spectrum, detector: NoisyNetwork) -> np.ndarray:
    """Move each boundary to the mean of the nearby times at which the detector finds one."""
    moved = times.copy()
    for block in row_blocks(len(times), 512):
        distances, rows = spectrum.candidates(times[block])
        found = expit(np.diff(detector.logits(rows).astype(float))).reshape(distances.shape)
        weights = (found**2 + 1e-12) * _bell(distances, PRIOR_SECONDS)
        moved[block] += np.average(distances, axis=1, weights=weights)
    return moved


def spaced(times: np.ndarray, span: Span, shortest: float) -> list[float]:
    """Move the boundaries within a span as little as keeps them `shortest` apart, if they fit.

    They end in half a millisecond, which tells them from a person's when the file is read again.
    """
    first, last = np.ceil(1000 * span[0] - 0.5), np.floor(1000 * span[1] - 0.5)
    least = min(max(np.ceil(1000 * shortest - 1e-6), 1), (last - first) // (len(times) + 1))
    if least < 1 or not len(times):
        return np.linspace(*span, len(times) + 2)[1:-1].tolist()
    room = least * np.arange(1, len(times) + 1)
    slack = isotonic_regression(1000 * times - 0.5 - room).x.round()
    milliseconds = np.clip(slack, first, last - room[-1] - least) + room + 0.5
    return (milliseconds / 1000).round(4).tolist()
