"""Energy-based detection of speech and pauses."""

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from measureprop.speech.formats.segments import Segment

PRE_EMPHASIS = 0.97
MEDIAN_FILTER_FRAMES = 5
# Levels are measured from a recording's noise floor (0) to its loud speech (1).
LOUD_LEVEL = 0.6
SILENT_LEVEL = 0.3
MIN_LOUD_FRAMES = 5  # Fewer consecutive loud frames are a click.
MIN_SILENT_FRAMES = 25  # Fewer consecutive silent frames could be the closure of a stop.
MIN_EDGE_FRAMES = 8  # At a recording's two ends there is no closure, so 8 frames suffice.
MIN_RANGE_DB = 12  # A recording whose level varies by under 12 dB has no pauses.
MAX_RANGE_DB = 50  # Digital silence would otherwise put the floor far below the room's noise.


def compute_frame_decibels(samples: np.ndarray, window: int, step: int) -> np.ndarray:
    """Compute the log energy of each frame, after pre-emphasis has removed hum and rumble."""
    emphasised = np.append(0, samples[1:] - PRE_EMPHASIS * samples[:-1])
    power = sliding_window_view(np.square(emphasised), window)[::step].mean(axis=1)
    return (10 * np.log10(power + 1e-12)).astype(np.float32)


def _find_long_runs(is_set: np.ndarray, min_frames: int) -> np.ndarray:
    """Return a row of (start, stop) for each run of at least `min_frames` true values."""
    edges = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= min_frames]


class Loudness:
    """The level of each frame of a recording, relative to that recording's own range."""

    def __init__(self, decibels: np.ndarray, centres: np.ndarray, labelled: list[Segment]) -> None:
        self._centres = centres
        smoothed = scipy.ndimage.median_filter(decibels, MEDIAN_FILTER_FRAMES, mode="nearest")
        floor, loud = np.percentile(smoothed, [5, 90])
        # Where a recording is nearly all pause, only the labels show how loud its speech is.
        spoken = np.concatenate([smoothed[:0], *(smoothed[self._frames(s)] for s in labelled)])
        if len(spoken):
            loud = max(loud, np.percentile(spoken, 75))
        dynamic_range = min(loud - floor, MAX_RANGE_DB)
        is_constant = dynamic_range < MIN_RANGE_DB
        self._levels = (
            np.ones(len(smoothed)) if is_constant else 1 + (smoothed - loud) / dynamic_range
        )

    def _frames(self, span: Segment) -> slice:
        return slice(*self._centres.searchsorted((span.start, span.end)))

    def is_quiet(self, span: Segment) -> bool:
        """Return whether a span has no loud run. Single frames of speech are often quiet too."""
        is_loud = self._levels[self._frames(span)] > LOUD_LEVEL
        is_loud_throughout = len(is_loud) > 0 and is_loud.all()
        return not (is_loud_throughout or len(_find_long_runs(is_loud, MIN_LOUD_FRAMES)))

    def find_silences(self, span: Segment) -> list[Segment]:
        """Find the parts of a span that are too long and too quiet to be anything but pauses."""
        frames = self._frames(span)
        runs = frames.start + _find_long_runs(self._levels[frames] < SILENT_LEVEL, MIN_EDGE_FRAMES)
        return [
            Segment(self._centres[first], self._centres[stop - 1], "")
            for first, stop in runs
            if stop - first >= MIN_SILENT_FRAMES or first == 0 or stop == len(self._levels)
        ]
