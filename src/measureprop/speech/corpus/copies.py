"""Finding labelled recordings that repeat another's sound, as a backup or an excerpt does.

The files may differ in format, rate, gain and start. So each recording is described at its
landmarks, the moments of greatest spectral change. A search for similar landmarks suggests a pair
of recordings and an offset in time. A recording is a copy if, at that offset, it matches the other
throughout.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import scipy

from measureprop.graph.search.neighbors import nearest_neighbors
from measureprop.graph.space import normalise_rows
from measureprop.speech.corpus.frames import FrameStore

N_COEFFICIENTS = 13  # Only the first 13 coefficients of a frame are compared.
SMOOTHING_FRAMES = 3  # the width of the moving average over frames
LANDMARK_WINDOW = 41  # A landmark has the greatest change in the 41 frames around it.
DESCRIPTOR_OFFSETS = np.arange(-24, 25, 4)  # the frames around a landmark that describe it
MIN_VOTE_CORRELATION = 0.65  # Two landmarks that correlate above this vote for their offset.
MIN_VOTE_SHARE = 0.1  # An offset is checked if a tenth of a recording's landmarks vote for it.
MIN_CORRELATION = 0.55  # In that check, a landmark matches if it correlates above this.
# Two takes of one word can match that well, so up to 4 landmarks must correlate above 0.9.
FEW_LANDMARKS = 4
MIN_CORRELATION_OF_FEW = 0.9
# A copy matches at over 90% of its landmarks. They are weighted by change, as pauses match poorly.
MIN_MATCHED_SHARE = 0.9


class _Landmarks(NamedTuple):
    times: np.ndarray  # frame numbers
    changes: np.ndarray
    descriptors: np.ndarray


def _smooth(frames: np.ndarray) -> np.ndarray:
    return scipy.ndimage.uniform_filter1d(
        frames[:, :N_COEFFICIENTS].astype(float), SMOOTHING_FRAMES, axis=0
    )


def _describe(smooth: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a row of unit length for each time, such that inner products are correlations."""
    windows = smooth[np.clip(times[:, None] + DESCRIPTOR_OFFSETS, 0, len(smooth) - 1)]
    # Centring and scaling each coefficient cancels the gain and any normalisation by speaker.
    windows -= windows.mean(axis=1, keepdims=True)
    windows /= np.maximum(windows.std(axis=1, keepdims=True), 1e-9)
    return normalise_rows(windows.reshape(len(times), -1))


def _find_landmarks(frames: np.ndarray) -> _Landmarks:
    smooth = _smooth(frames)
    padded = np.pad(smooth, ((2, 2), (0, 0)), "edge")
    change = np.square(padded[4:] - padded[:-4]).sum(axis=1)
    is_peak = (change == scipy.ndimage.maximum_filter1d(change, LANDMARK_WINDOW)) & (change > 0)
    margin = DESCRIPTOR_OFFSETS[-1] // 2  # Near its ends, an excerpt lacks most of the context.
    is_peak[:margin] = is_peak[-margin:] = False
    times = np.flatnonzero(is_peak) if is_peak.any() else np.array([len(frames) // 2])
    return _Landmarks(times, change[times], _describe(smooth, times))


def _suggest_offsets(landmarks: list[_Landmarks], n_threads: int) -> dict[tuple[int, int], int]:
    """Return the likeliest offset in frames for each pair of recordings worth comparing."""
    times, _, descriptors = map(np.concatenate, zip(*landmarks, strict=True))
    sizes = [len(own.times) for own in landmarks]
    owners = np.repeat(np.arange(len(landmarks)), sizes)
    neighbors, distances = nearest_neighbors(descriptors, n_jobs=n_threads)
    is_similar = 1 - distances**2 / 2 > MIN_VOTE_CORRELATION
    near, slot = np.nonzero(is_similar & (owners[neighbors] != owners[:, None]))
    far = neighbors[near, slot]
    votes = Counter(zip(owners[near], owners[far], times[far] - times[near], strict=True))
    return {
        (first, second): offset  # An offset with more votes comes later, and replaces the others.
        for (first, second, offset), count in reversed(votes.most_common())
        if count >= MIN_VOTE_SHARE * sizes[first]
    }


def _lies_within(own: _Landmarks, other_frames: np.ndarray, offset: int) -> bool:
    theirs = _describe(_smooth(other_frames), own.times + offset)
    correlations = np.sum(own.descriptors * theirs, axis=1)
    threshold = MIN_CORRELATION if len(own.times) > FEW_LANDMARKS else MIN_CORRELATION_OF_FEW
    return own.changes[correlations > threshold].sum() > MIN_MATCHED_SHARE * own.changes.sum()


def find_copies(store: FrameStore, labelled_seconds: np.ndarray, n_threads: int) -> np.ndarray:
    """Mark each labelled recording that is a copy of one with at least as many labelled seconds."""
    is_copy = np.zeros(len(labelled_seconds), bool)
    labelled = np.flatnonzero(labelled_seconds)
    if len(labelled) < 2:
        return is_copy
    labelled = labelled[np.argsort(-labelled_seconds[labelled].round(2), kind="stable")]
    # Whisper's states depend on a recording's place in its window, so its cepstra are compared.
    recordings = [
        store.frames[recording.frames] if recording.phone_features is None else recording.cepstra
        for recording in (store.recordings[index] for index in labelled)
    ]
    landmarks = list(map(_find_landmarks, recordings))
    for (first, second), offset in _suggest_offsets(landmarks, n_threads).items():
        if _lies_within(landmarks[first], recordings[second], offset):
            is_copy[labelled[max(first, second)]] = True
    return is_copy
