"""Runs of consecutive frames, and how two labellings of one compare."""

from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein


def find_runs(follows: np.ndarray, within: np.ndarray) -> list[slice]:
    """Find the longest runs of consecutive frames that lie wholly in the mask `within`."""
    joined = follows[1:] & within[1:] & within[:-1]
    starts = np.flatnonzero(within & np.append(True, ~joined))
    stops = np.flatnonzero(within & np.append(~joined, True)) + 1
    return [slice(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True)]


def find_runs_overlapping(follows: np.ndarray, wanted: np.ndarray) -> list[slice]:
    """Find the whole runs of consecutive frames that hold any of the mask `wanted`."""
    starts = [0, *(np.flatnonzero(~follows[1:]) + 1).tolist(), len(follows)]
    return [slice(start, stop) for start, stop in pairwise(starts) if wanted[start:stop].any()]


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return the first frames of all segments but the first."""
    return np.flatnonzero(labels[1:] != labels[:-1]) + 1


def collapse_repeats(labels: np.ndarray) -> list[int]:
    """Collapse frame labels to one label for each segment."""
    return labels[np.append(0, find_boundaries(labels))].tolist()


def edit_distance(truth: np.ndarray, guess: np.ndarray) -> int:
    """Return the edit distance between the segments of two labellings of the same frames."""
    return Levenshtein.distance(collapse_repeats(truth), collapse_repeats(guess))


def count_matched_boundaries(first: np.ndarray, second: np.ndarray, tolerance: int) -> int:
    """Count the boundaries of two sorted lists that can be paired, each at most once."""
    count = position = 0
    for boundary in first:
        while position < len(second) and second[position] < boundary - tolerance:
            position += 1
        if position < len(second) and second[position] <= boundary + tolerance:
            count += 1
            position += 1
    return count


def mark_segment_starts(rows: np.ndarray, labels: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Mark the frames that begin a run of consecutive ones with the same label."""
    return ~follows[rows] | (np.diff(rows, prepend=-2) > 1) | (np.diff(labels, prepend=-1) != 0)
