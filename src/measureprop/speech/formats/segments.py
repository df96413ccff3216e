"""`Segment`, the interval type of all readers, and operations on lists of segments."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats.phones import PAUSE_NAME

# This label marks frames that the graph connects to no labelled frame. It is read back as no label.
UNREACHED = "<unreached>"
# This matches the lines that `format_ctm` writes, so that they aren't taken for a person's labels.
EXPORTED_CTM_LINE = re.compile(r"\S+ \d+ \d+\.\d{4} \d+\.\d{4} \S+( [01]\.\d{3})?")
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


def merge_speakers(speakers: list[list[Segment]]) -> list[Segment]:
    """Merge the speakers' segments into one list. Two phones at once become unlabelled."""
    if len(speakers) == 1:
        return speakers[0]
    spoken = [segment for segments in speakers for segment in segments if segment.label.strip()]
    times = np.unique([time for segment in spoken for time in segment[:2]])
    active: list[list[str]] = [[] for _ in times[1:]]
    for start, end, label in spoken:
        for position in range(*np.searchsorted(times, [start, end])):
            active[position].append(label)

    def choose(labels: list[str]) -> str:
        phones = [label for label in labels if not PAUSE_NAME.fullmatch(label.strip())]
        return UNREACHED if len(set(phones)) > 1 else (phones or labels)[0]

    return [
        Segment(float(start), float(end), choose(labels))
        for (start, end), labels in zip(pairwise(times), active, strict=True)
        if labels
    ]


def merge_repeats(segments: list[Segment]) -> list[Segment]:
    """Join adjacent segments of one class, such as a closure and a stop that are renamed alike."""
    merged: list[Segment] = []
    for segment in sorted(segments):
        if merged and merged[-1].label == segment.label and segment.start - merged[-1].end < 1e-3:
            segment = segment._replace(start=merged.pop().start)
        merged.append(segment)
    return merged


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
