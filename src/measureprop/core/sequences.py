"""Runs of consecutive frames, and comparisons of two label sequences.

`follows[i]` says whether frame i directly follows frame i - 1 in the same recording. A segment is a
run of frames with one label.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

from measureprop.utils.checks import InputError


def check_follows(follows: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Validate a caller's mask. Without one, no row follows another."""
    follows = np.zeros(n_rows, bool) if follows is None else np.asarray(follows)
    if follows.shape != (n_rows,) or follows.dtype != bool:
        raise InputError(f"follows must be a boolean mask of {n_rows} rows.")
    return follows


def find_runs(follows: np.ndarray, within: np.ndarray) -> list[slice]:
    """Find the maximal runs of consecutive frames that lie entirely in the mask `within`."""
    joined = follows[1:] & within[1:] & within[:-1]
    starts = np.flatnonzero(within & np.append(True, ~joined))
    stops = np.flatnonzero(within & np.append(~joined, True)) + 1
    return [slice(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True)]


def find_runs_overlapping(follows: np.ndarray, wanted: np.ndarray) -> list[slice]:
    """Find the maximal runs of consecutive frames that contain any frame of the mask `wanted`."""
    starts = [0, *(np.flatnonzero(~follows[1:]) + 1).tolist(), len(follows)]
    return [slice(start, stop) for start, stop in pairwise(starts) if wanted[start:stop].any()]


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return the indices of the frames at which the label changes."""
    return np.flatnonzero(labels[1:] != labels[:-1]) + 1


def collapse_repeats(labels: np.ndarray) -> list[int]:
    """Collapse frame labels to one label for each segment."""
    return labels[np.append(0, find_boundaries(labels))].tolist()


def edit_distance(truth: np.ndarray, predicted: np.ndarray) -> int:
    """Return the Levenshtein distance between two frame sequences, with repeats collapsed."""
    return Levenshtein.distance(collapse_repeats(truth), collapse_repeats(predicted))


def count_matched_boundaries(first: np.ndarray, second: np.ndarray, tolerance: int) -> int:
    """Count the one-to-one matches within `tolerance` between two sorted lists of boundaries."""
    count = position = 0
    for boundary in first:
        while position < len(second) and second[position] < boundary - tolerance:
            position += 1
        if position < len(second) and second[position] <= boundary + tolerance:
            count += 1
            position += 1
    return count


def mark_segment_starts(rows: np.ndarray, labels: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return a mask of those `rows` that begin a segment. `labels` has one label for each row."""
    return ~follows[rows] | (np.diff(rows, prepend=-2) > 1) | (np.diff(labels, prepend=-1) != 0)


def split_into_states(labels: np.ndarray, follows: np.ndarray, n_states: int) -> np.ndarray:
    """Divide each segment evenly, and return `label * n_states + part`, or -1 without a label."""
    rows = np.flatnonzero(labels >= 0)
    starts = np.flatnonzero(mark_segment_starts(rows, labels[rows], follows))
    lengths = np.diff(starts, append=len(rows))
    centres = np.arange(len(rows)) - np.repeat(starts, lengths) + 0.5
    parts = (n_states * centres / np.repeat(lengths, lengths)).astype(np.int32)
    states = np.full(len(labels), -1, np.int32)
    states[rows] = n_states * labels[rows].astype(np.int32) + parts
    return states
