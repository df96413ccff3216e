"""Segments: merging frames into them, and writing them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from praatio import textgrid

UNREACHED = "<unreached>"  # stands where no label had a path to the frames, and reads back as none


class Segment(NamedTuple):
    """An empty label is none."""

    start: float
    end: float
    label: str


class ScoredSegment(NamedTuple):
    """Its confidence is NaN if the model gives no probabilities."""

    start: float
    end: float
    label: str
    confidence: float


def merge_frames(
    labels: np.ndarray, confidence: np.ndarray, centres: np.ndarray, span: tuple[float, float]
) -> list[ScoredSegment]:
    """Segments that cover `span`, each with the mean confidence of its frames."""
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    boundaries = ((centres[changes] + centres[changes - 1]) / 2).round(4).tolist()
    times = [span[0], *boundaries, span[1]]
    firsts = [0, *changes]
    return [
        ScoredSegment(times[i], times[i + 1], str(labels[firsts[i]]), float(frames.mean()))
        for i, frames in enumerate(np.split(confidence, changes))
    ]


def write_textgrid(path: Path, segments: list[ScoredSegment]) -> None:
    """With the tiers "phones" and, if there is any, "confidence"."""
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", [(s.start, s.end, s.label) for s in segments]))
    if not np.isnan(segments[0].confidence):
        confidences = [(s.start, s.end, f"{s.confidence:.3f}") for s in segments]
        grid.addTier(textgrid.IntervalTier("confidence", confidences))
    grid.save(str(path), format="long_textgrid", includeBlankSpaces=True)


def ctm_lines(name: str, segments: list[ScoredSegment]) -> str:
    """One line for each segment of the recording `name`."""
    lines = []
    for start, end, label, confidence in segments:
        line = f"{name} 1 {start:.4f} {end - start:.4f} {'_'.join(label.split())}"
        lines.append(f"{line}\n" if np.isnan(confidence) else f"{line} {confidence:.3f}\n")
    return "".join(lines)
