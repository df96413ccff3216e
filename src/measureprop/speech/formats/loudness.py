"""Telling speech from pauses by the level of the sound."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from measureprop.speech.formats.segments import Segment

PRE_EMPHASIS = 0.97
SMOOTHED_FRAMES = 5
# Levels are measured from a recording's noise floor (0) to its loud speech (1).
LOUD = 0.6
SILENT = 0.3
MIN_LOUD_FRAMES = 5  # Fewer consecutive loud frames are a click.
MIN_SILENT_FRAMES = 25  # Fewer consecutive silent frames could be the closure of a stop.
MIN_OUTER_FRAMES = 8  # So few suffice at a recording's ends, where there is no such closure.
MIN_RANGE = 12  # dB; a recording whose level varies less has no pauses
MAX_RANGE = 50  # dB; digital silence would put the floor far below the room's noise


def frame_decibels(samples: np.ndarray, window: int, step: int) -> np.ndarray:
    """Compute the log energy of each frame, after pre-emphasis has removed hum and rumble."""
    emphasised = np.append(0, samples[1:] - PRE_EMPHASIS * samples[:-1])
    power = sliding_window_view(np.square(emphasised), window)[::step].mean(axis=1)
    return (10 * np.log10(power + 1e-12)).astype(np.float32)


def _runs(is_set: np.ndarray, least: int) -> np.ndarray:
    """Find the runs of at least `least` set frames, as a column of starts and one of ends."""
    edges = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= least]


class Loudness:
    """The level of each frame of a recording, relative to that recording's own range."""

    def __init__(self, decibels: np.ndarray, centres: np.ndarray, labelled: list[Segment]) -> None:
        self._centres = centres
        smoothed = median_filter(decibels, SMOOTHED_FRAMES, mode="nearest")
        floor, loud = np.percentile(smoothed, [5, 90])
        # Where a recording is nearly all pause, only the labels show how loud its speech is.
        spoken = np.concatenate([smoothed[:0], *(smoothed[self._frames(s)] for s in labelled)])
        if len(spoken):
            loud = max(loud, np.percentile(spoken, 75))
        extent = min(loud - floor, MAX_RANGE)
        is_level = extent < MIN_RANGE
        self._levels = np.ones(len(smoothed)) if is_level else 1 + (smoothed - loud) / extent

    def _frames(self, span: Segment) -> slice:
        return slice(*self._centres.searchsorted((span.start, span.end)))

    def is_quiet(self, span: Segment) -> bool:
        """Judge a span as a whole, because single frames of speech are as quiet as a pause."""
        is_loud = self._levels[self._frames(span)] > LOUD
        is_loud_throughout = len(is_loud) > 0 and is_loud.all()
        return not (is_loud_throughout or len(_runs(is_loud, MIN_LOUD_FRAMES)))

    def find_silences(self, span: Segment) -> list[Segment]:
        """Find the parts of a span that are too long and too quiet to be anything but pauses."""
        frames = self._frames(span)
        runs = frames.start + _runs(self._levels[frames] < SILENT, MIN_OUTER_FRAMES)
        return [
            Segment(self._centres[first], self._centres[stop - 1], "")
            for first, stop in runs
            if stop - first >= MIN_SILENT_FRAMES or first == 0 or stop == len(self._levels)
        ]
