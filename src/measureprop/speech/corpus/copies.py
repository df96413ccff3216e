"""Finding labelled recordings that repeat another's sound, as a backup or an excerpt does.

The files may differ in format, rate, gain and start. So each recording is described at its
landmarks, the moments of greatest spectral change, and two recordings are copies if their landmarks
match at one offset in time.
"""

from collections import defaultdict

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from measureprop.graph.search.neighbors import nearest_neighbors
from measureprop.graph.space import unit_rows
from measureprop.speech.corpus.frames import FrameStore

N_COEFFICIENTS = 13  # Only the first coefficients of a frame are compared.
SMOOTHING_FRAMES = 3
LANDMARK_WINDOW = 41  # A landmark has the greatest change within this many frames.
DESCRIBED_OFFSETS = np.arange(-24, 25, 4)  # the frames around a landmark that describe it
MIN_CORRELATION = 0.65  # Two landmarks match if their descriptions correlate more than this.
# Two takes of one word can reach MIN_CORRELATION too, but not at this many landmarks at one offset.
MIN_LOOSE_MATCHES = 3
MIN_STRICT_CORRELATION = 0.9  # Fewer matches count only if they are this close.
OFFSET_TOLERANCE = 2  # frames
MIN_MATCHED_SHARE = 0.4  # of the landmarks of the shorter recording


def _describe_landmarks(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame numbers of a recording's landmarks, and a row that describes each."""
    smooth = uniform_filter1d(frames[:, :N_COEFFICIENTS].astype(float), SMOOTHING_FRAMES, 0)
    padded = np.pad(smooth, ((2, 2), (0, 0)), "edge")
    change = np.square(padded[4:] - padded[:-4]).sum(axis=1)
    times = np.flatnonzero((change == maximum_filter1d(change, LANDMARK_WINDOW)) & (change > 0))
    windows = smooth[np.clip(times[:, None] + DESCRIBED_OFFSETS, 0, len(smooth) - 1)]
    # Centring and scaling each coefficient cancels the gain and any normalisation by speaker.
    windows -= windows.mean(axis=1, keepdims=True)
    windows /= np.maximum(windows.std(axis=1, keepdims=True), 1e-12)
    return times, windows.reshape(len(times), len(DESCRIBED_OFFSETS) * smooth.shape[1])


def _is_copy(matches: np.ndarray, n_landmarks: int) -> bool:
    """Return whether enough of a recording's `n_landmarks` match another's at one offset."""
    offsets, correlations = matches.T
    correlations = correlations[np.abs(offsets - np.median(offsets)) <= OFFSET_TOLERANCE]
    if len(correlations) < MIN_LOOSE_MATCHES:
        correlations = correlations[correlations > MIN_STRICT_CORRELATION]
    return len(correlations) >= MIN_MATCHED_SHARE * n_landmarks


def _find_copied_pairs(store: FrameStore, indices: np.ndarray, n_threads: int) -> list[tuple]:
    """Return the pairs among the recordings `indices` of which the first lies within the second."""
    recordings = np.split(store.frames, store.offsets[1:-1])
    landmarks = [_describe_landmarks(recordings[index]) for index in indices]
    times, rows = map(np.concatenate, zip(*landmarks, strict=True))
    if len(times) < 2:
        return []
    owners = np.repeat(indices, [len(own) for own, _ in landmarks])
    neighbors, distances = nearest_neighbors(unit_rows(rows), n_jobs=n_threads)
    correlations = 1 - distances**2 / 2
    is_match = (correlations > MIN_CORRELATION) & (owners[neighbors] != owners[:, None])
    matches = defaultdict(list)
    for near, slot in np.argwhere(is_match):
        far = neighbors[near, slot]
        matches[owners[near], owners[far]].append(
            (times[far] - times[near], correlations[near, slot])
        )
    n_landmarks = np.bincount(owners)
    return [pair for pair, own in matches.items() if _is_copy(np.array(own), n_landmarks[pair[0]])]


def find_redundant(store: FrameStore, labelled_seconds: np.ndarray, n_threads: int) -> np.ndarray:
    """Mark each labelled recording that is a copy of one with at least as many labelled seconds."""
    is_redundant = np.zeros(len(labelled_seconds), bool)
    labelled = np.flatnonzero(labelled_seconds)
    if len(labelled) < 2:
        return is_redundant
    rank = np.argsort(np.argsort(-labelled_seconds.round(2), kind="stable"))
    for pair in _find_copied_pairs(store, labelled, n_threads):
        is_redundant[max(pair, key=rank.__getitem__)] = True
    return is_redundant
