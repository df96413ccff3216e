"""`Segment`, the interval type of all readers, and operations on lists of segments."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from measureprop.core.sequences import find_boundaries

# This label marks frames that the graph connects to no labelled frame. It is read back as no label.
UNREACHED = "<unreached>"
# This matches the lines that `format_ctm` writes, so that they aren't taken for a person's labels.
EXPORTED_CTM_LINE = re.compile(r"\S+ \d+ \d+\.\d{4} \d+\.\d{4} \S+( [01]\.\d{3})?")
SLIVER_SECONDS = 0.009  # An overlay drops any remnant of a segment that is shorter than a frame.
OPEN_END = 1e9  # in seconds; it stands for the end of a recording whose length isn't known yet
Span = tuple[float, float]  # a start and an end, in seconds


class Segment(NamedTuple):
    """A span of time and its label, which is empty if it has none."""

    start: float
    end: float
    label: str


class ScoredSegment(NamedTuple):
    """A predicted segment. Its confidence is NaN if the model gives no probabilities."""

    start: float
    end: float
    label: str
    confidence: float


def merge_frames(
    labels: np.ndarray, confidence: np.ndarray, centres: np.ndarray, span: Span
) -> list[ScoredSegment]:
    """Merge frames into segments that cover `span`, each with its frames' mean confidence."""
    changes = find_boundaries(labels)
    boundaries = ((centres[changes] + centres[changes - 1]) / 2).round(4).tolist()
    times = [span[0], *boundaries, span[1]]
    firsts = [0, *changes]
    return [
        ScoredSegment(times[i], times[i + 1], str(labels[firsts[i]]), float(frames.mean()))
        for i, frames in enumerate(np.split(confidence, changes))
    ]


def overlay_segments(below: list[ScoredSegment], above: list[ScoredSegment]) -> list[ScoredSegment]:
    """Cover the span of `below` with the segments `above`, and fill the gaps from `below`.

    Both lists must be sorted.
    """
    start, end = below[0].start, below[-1].end
    kept = [s for s in _clip(above, start, end) if s.end - s.start > SLIVER_SECONDS / 2]
    if not kept:
        return below
    starts, ends = [start, *(s.end for s in kept)], [*(s.start for s in kept), end]
    for gap in zip(starts, ends, strict=True):
        if gap[1] - gap[0] > SLIVER_SECONDS:
            kept += [s for s in _clip(below, *gap) if s.end - s.start > SLIVER_SECONDS]
    kept.sort()
    times = [start, *(segment.start for segment in kept[1:]), end]
    return [s._replace(start=times[i], end=times[i + 1]) for i, s in enumerate(kept)]


def _clip(segments: list[ScoredSegment], start: float, end: float) -> list[ScoredSegment]:
    first = bisect_right(segments, start, key=lambda segment: segment.end)
    stop = bisect_left(segments, end, key=lambda segment: segment.start)
    return [
        s._replace(start=max(s.start, start), end=min(s.end, end)) for s in segments[first:stop]
    ]


def trim_overlaps(segments: list[Segment]) -> list[Segment]:
    """Trim each segment to start after the one before, as the intervals of a tier must."""
    kept: list[Segment] = []
    for start, end, label in sorted(segments):
        start = max(start, kept[-1].end) if kept else start
        if end > start:
            kept.append(Segment(start, end, label))
    return kept


def merge_speakers(speakers: list[list[Segment]]) -> list[Segment]:
    """Merge the speakers' segments into one list. Conflicting overlaps become unlabelled."""
    if len(speakers) == 1:
        return speakers[0]
    spoken = [segment for segments in speakers for segment in segments if segment.label.strip()]
    times = np.unique([time for segment in spoken for time in segment[:2]])
    active: list[list[str]] = [[] for _ in times[1:]]
    for start, end, label in spoken:
        for position in range(*np.searchsorted(times, [start, end])):
            active[position].append(label)
    return [
        Segment(float(start), float(end), labels[0] if len(set(labels)) == 1 else UNREACHED)
        for (start, end), labels in zip(pairwise(times), active, strict=True)
        if labels
    ]


def label_frames(
    segments: Iterable[Segment], centres: np.ndarray, codes: dict[str, int]
) -> np.ndarray:
    """Return the class code of the label at each frame's centre, or -1."""
    labels = np.full(len(centres), -1, np.int32)
    # The offset puts a boundary that lies on a centre on one side, however its format rounds it.
    centres = centres + 1e-5
    for start, end, label in segments:
        first, stop = centres.searchsorted((start, end))
        labels[first:stop] = codes.get(label, -1)
    return labels


def format_ctm(name: str, segments: list[ScoredSegment], channel: int = 0) -> str:
    """Format a line for each segment of the recording `name`. A CTM counts channels from 1."""
    lines = []
    for start, end, label, confidence in segments:
        line = f"{name} {channel + 1} {start:.4f} {end - start:.4f} {'_'.join(label.split())}"
        lines.append(f"{line}\n" if np.isnan(confidence) else f"{line} {confidence:.3f}\n")
    return "".join(lines)
