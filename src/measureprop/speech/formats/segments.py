"""Segments: merging frames into them, and writing them."""

import re
from typing import NamedTuple

import numpy as np

UNREACHED = "<unreached>"  # stands where no label had a path to the frames, and reads back as none
OUR_CTM_LINE = re.compile(r"\S+ \d+ \d+\.\d{4} \d+\.\d{4} \S+( [01]\.\d{3})?")
Span = tuple[float, float]  # seconds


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
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    boundaries = ((centres[changes] + centres[changes - 1]) / 2).round(4).tolist()
    times = [span[0], *boundaries, span[1]]
    firsts = [0, *changes]
    return [
        ScoredSegment(times[i], times[i + 1], str(labels[firsts[i]]), float(frames.mean()))
        for i, frames in enumerate(np.split(confidence, changes))
    ]


def without_overlaps(segments: list[Segment]) -> list[Segment]:
    """Trim each segment to start after the one before, as the intervals of a tier must."""
    kept: list[Segment] = []
    for start, end, label in sorted(segments):
        start = max(start, kept[-1].end) if kept else start
        if end > start:
            kept.append(Segment(start, end, label))
    return kept


def ctm_lines(name: str, segments: list[ScoredSegment], channel: int = 0) -> str:
    """Format a line for each segment of the recording `name`. A CTM counts channels from 1."""
    lines = []
    for start, end, label, confidence in segments:
        line = f"{name} {channel + 1} {start:.4f} {end - start:.4f} {'_'.join(label.split())}"
        lines.append(f"{line}\n" if np.isnan(confidence) else f"{line} {confidence:.3f}\n")
    return "".join(lines)
