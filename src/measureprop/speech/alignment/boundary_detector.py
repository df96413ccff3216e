"""Evidence that a phone boundary lies at a given time: spectral change, or a trained detector.

Times are counted in steps of 2.5 ms. An array of `steps` has a row of candidates for each boundary.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from measureprop.core.probe import Probe, ProbeStatistics
from measureprop.estimators.network import Network, Trainer
from measureprop.features.cepstra import compute_band_energies, make_mel_filters
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.folded_probe import assign_labelled_states
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.recording import Recording

SAMPLE_RATE = 16_000
WINDOW, HOP = 128, 40  # in samples: 8 ms every 2.5 ms, which resolves the burst of a stop
STEPS_PER_SECOND = SAMPLE_RATE // HOP
N_BANDS = 16
CHANGE_STEPS = np.arange(1, 6)  # Spectral change compares the 12.5 ms before and after a time.

# The detector sees the bands at these steps from a candidate.
CONTEXT_STEPS = np.array([-16, -12, -8, -5, -3, -1, 0, 1, 3, 5, 8, 12, 16])
N_PHONE_AXES = 10  # It sees 10 discriminant coordinates of the phone on each side.
# With an encoder, it sees 32 discriminant coordinates of the sound at the candidate, and their
# change from 15 ms before it to 15 ms after it.
N_ENCODER_AXES, SLOPE_STEPS = 32, 6
# Its training examples lie within 60 ms of a labelled boundary, and most densely within 15 ms.
TRAINING_STEPS = np.r_[-24:-6:3, -6:7, 9:25:3]
TARGET_STD = 0.005  # in seconds; its training target is a Gaussian around each labelled boundary
MIN_EXAMPLES, MAX_EXAMPLES = 100, 4000  # the number of labelled boundaries that it is trained on
# A recording supplies examples in proportion to its labels, so that the first one that is drawn
# can't supply them all. Its quota is at least 200, so that few files have to be read.
MIN_QUOTA = 200
# A detector that has seen 2,000 boundaries gains too little from more to be trained again.
MIN_EXAMPLES_TO_KEEP = 2000
MAX_SCALED_ROWS = 4000  # The means and scales of its inputs are estimated from this many examples.
N_UPDATES, BATCH_SIZE, INPUT_NOISE, MAX_LEARNING_RATE = 1000, 256, 0.6, 3e-3  # for its training
HIDDEN_WIDTHS = (128, 128)


def find_candidates(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the steps at these offsets from the step nearest to each time."""
    return np.round(times * STEPS_PER_SECOND).astype(int)[:, None] + offsets


def weigh_by_distance(steps: np.ndarray, times: np.ndarray, std: float) -> np.ndarray:
    """Return a Gaussian of each candidate's distance from its boundary's time."""
    return np.exp(-0.5 * ((steps / STEPS_PER_SECOND - times[:, None]) / std) ** 2)


@dataclass(frozen=True)
class Acoustics:
    """A recording's acoustic features around any step. The audio is read when first needed."""

    recording: Recording
    probe: Probe | None  # on `Recording.boundary_features`, if there are any

    @cached_property
    def _bands(self) -> np.ndarray:
        """The log mel energies at each step, minus their means."""
        samples = np.pad(self.recording.read_samples(SAMPLE_RATE), WINDOW // 2)
        windows, taper = sliding_window_view(samples, WINDOW)[::HOP], np.hanning(WINDOW)
        filters = make_mel_filters(N_BANDS, 2 * WINDOW, SAMPLE_RATE)
        bands = compute_band_energies(windows, taper, filters)
        np.log(bands + 1e-9, out=bands)
        bands -= bands.mean(axis=0, dtype=float)
        return bands

    @cached_property
    def _coordinates(self) -> np.ndarray:
        assert self.probe is not None and self.recording.boundary_features is not None
        return self.probe.project(self.recording.boundary_features, N_ENCODER_AXES)

    def _get_bands(self, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return self._bands.take(steps[..., None] + offsets, axis=0, mode="clip")

    def _interpolate_coordinates(self, steps: np.ndarray) -> np.ndarray:
        centres = self.recording.centres
        frames = np.interp(steps / STEPS_PER_SECOND, centres[[0, -1]], [0, len(centres) - 1])
        before, after = (self._coordinates[end(frames).astype(int)] for end in (np.floor, np.ceil))
        return before + (frames % 1).astype(np.float32)[:, None] * (after - before)

    def measure_change(self, steps: np.ndarray) -> np.ndarray:
        """Return the distance between the summed log bands before and after each step."""
        differences = self._get_bands(steps, CHANGE_STEPS) - self._get_bands(steps, -CHANGE_STEPS)
        return np.linalg.norm(differences.sum(axis=-2), axis=-1)

    def describe(self, steps: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """Return the detector's input for each candidate.

        `neighbours` holds the coordinates of the two phones at each boundary.
        """
        flat = steps.ravel()
        around = self._get_bands(flat, CONTEXT_STEPS)
        mean = around.mean(axis=1)
        around -= mean[:, None]
        phones = neighbours.reshape(len(steps), -1).repeat(steps.shape[1], axis=0)
        columns = [around.reshape(len(flat), -1), mean, phones]
        if self.probe:
            at = self._interpolate_coordinates
            columns += [at(flat), at(flat + SLOPE_STEPS) - at(flat - SLOPE_STEPS)]
        return np.hstack(columns, dtype=np.float32)


def _sample_labelled_boundaries(
    corpus: list[Recording], lexicon: Lexicon, rng: np.random.Generator
) -> Iterator[tuple[Recording, np.ndarray, np.ndarray]]:
    """Yield recordings, with times at which two labelled phones meet and the codes of those two."""
    n_wanted, n_segments = MAX_EXAMPLES, sum(len(recording.given) for recording in corpus)
    for recording in (corpus[index] for index in rng.permutation(len(corpus))):
        pairs = [(a, b) for a, b in pairwise(recording.given) if b.start - a.end < 1e-3]
        quota = max(MIN_QUOTA, MAX_EXAMPLES * len(recording.given) // max(n_segments, 1))
        pairs = [pairs[index] for index in rng.permutation(len(pairs))[: min(quota, n_wanted)]]
        if pairs:
            sides = [[lexicon.codes[phone.label] for phone in pair] for pair in pairs]
            yield recording, np.array([b.start for _, b in pairs]), np.array(sides)
        n_wanted -= len(pairs)
        if not n_wanted:
            return


def _fit_probe(labelled: list[Recording], lexicon: Lexicon) -> Probe:
    """Fit a probe on the labelled frames' boundary features or, without those, their cepstra."""

    def accumulate(recording: Recording) -> ProbeStatistics:
        features = recording.boundary_features
        rows = recording.cepstra if features is None else features
        states = assign_labelled_states(recording, lexicon)
        return ProbeStatistics.accumulate(rows, states, N_STATES * len(lexicon.phones))

    return Probe.fit(reduce(add, map(accumulate, labelled)), N_STATES, lexicon.broad_classes)


def _compute_phone_coordinates(probe: Probe) -> np.ndarray:
    """Return each phone's mean on the first discriminant axes, and zeros for an unknown sound."""
    states = probe.project(probe.means, N_PHONE_AXES)
    return np.pad(states.reshape(-1, N_STATES, N_PHONE_AXES).mean(axis=1), ((0, 1), (0, 0)))


@dataclass(frozen=True)
class Detector:
    """A multilayer perceptron that scores candidate boundaries, trained on the labelled ones."""

    network: Network
    phone_coordinates: np.ndarray  # each phone's mean on the discriminant axes
    probe: Probe | None = None  # on `Recording.boundary_features`, if the corpus had them
    n_boundaries: int = 0  # the number that it was trained on; never saved

    @classmethod
    def fit(cls, corpus: list[Recording], lexicon: Lexicon, seed: int) -> Self | None:
        """Train on a sample of the labelled boundaries. Returns None if they are too few."""
        rng = np.random.default_rng(seed)
        examples = list(_sample_labelled_boundaries(corpus, lexicon, rng))
        n_boundaries = sum(len(times) for _, times, _ in examples)
        if n_boundaries < MIN_EXAMPLES:
            return None
        probe = _fit_probe([recording for recording, _, _ in examples], lexicon)
        coordinates = _compute_phone_coordinates(probe)
        encoder_probe = None if corpus[0].boundary_features is None else probe

        inputs, closeness = [], []
        for recording, times, sides in examples:
            steps = find_candidates(times, TRAINING_STEPS + rng.integers(-1, 2, (len(times), 1)))
            inputs.append(Acoustics(recording, encoder_probe).describe(steps, coordinates[sides]))
            closeness.append(weigh_by_distance(steps, times, TARGET_STD).ravel())
        rows, target = np.concatenate(inputs), np.concatenate(closeness, dtype=np.float32)
        targets = np.column_stack([1 - target, target])

        def draw_batch() -> tuple[np.ndarray, np.ndarray]:
            batch = rng.integers(len(rows), size=BATCH_SIZE)
            return rows[batch], targets[batch]

        sample = rows[rng.integers(len(rows), size=MAX_SCALED_ROWS)]
        network = Network.initialize(sample, [rows.shape[1], *HIDDEN_WIDTHS, 2], True, rng)
        Trainer(network, INPUT_NOISE, rng).train(draw_batch, N_UPDATES, MAX_LEARNING_RATE)
        return cls(network, coordinates, encoder_probe, n_boundaries)

    def detect(self, acoustics: Acoustics, steps: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Return each candidate's probability of being the boundary.

        `sides` holds the codes of the phones before and after each boundary.
        """
        rows = acoustics.describe(steps, self.phone_coordinates[sides])
        logits = self.network.scores(rows, np.float32).astype(float)
        return expit(np.diff(logits)).reshape(steps.shape)
