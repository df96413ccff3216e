"""From frame posteriors to labelled segments, and writing them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from praatio import textgrid

from measureprop._threads import compiled


class ScoredSegment(NamedTuple):
    start: float
    end: float
    label: str
    confidence: float


@compiled
def _best_runs(log_p: np.ndarray, shortest: int) -> np.ndarray:
    """The most probable labelling in which every run is at least `shortest` frames long."""
    n, n_classes = log_p.shape
    running = np.zeros((n + 1, n_classes))
    for t in range(n):
        running[t + 1] = running[t] + log_p[t]
    # ending[c]: the best score of the first t frames whose last run, complete, is of class c.
    ending, best = np.full(n_classes, -np.inf), np.full(n + 1, -np.inf)
    best[0] = 0
    began = np.zeros(n_classes, np.int64)
    last_class, last_start = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)
    for t in range(shortest, n + 1):
        for c in range(n_classes):
            ending[c] += log_p[t - 1, c]
            fresh = best[t - shortest] + running[t, c] - running[t - shortest, c]
            if fresh > ending[c]:
                ending[c], began[c] = fresh, t - shortest
        last_class[t] = np.argmax(ending)
        best[t], last_start[t] = ending[last_class[t]], began[last_class[t]]
    labels = np.empty(n, np.int64)
    while n > 0:
        labels[last_start[n] : n] = last_class[n]
        n = last_start[n]
    return labels


def merge_frames(
    posteriors: np.ndarray,
    classes: np.ndarray,
    centres: np.ndarray,
    span: tuple[float, float],
    shortest: int,
) -> list[ScoredSegment]:
    """Segments that cover `span`. A segment's confidence is its label's mean posterior."""
    labels = _best_runs(
        np.log(np.maximum(posteriors, 1e-10), dtype=float), max(1, min(shortest, len(posteriors)))
    )
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    stops = np.append(starts[1:], len(labels))
    times = [
        span[0],
        *((centres[starts[1:]] + centres[starts[1:] - 1]) / 2).round(4).tolist(),
        span[1],
    ]
    return [
        ScoredSegment(
            times[i],
            times[i + 1],
            str(classes[labels[a]]),
            float(posteriors[a:b, labels[a]].mean()),
        )
        for i, (a, b) in enumerate(zip(starts, stops, strict=True))
    ]


def write_textgrid(path: Path, segments: list[ScoredSegment]) -> None:
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", [(s.start, s.end, s.label) for s in segments]))
    grid.addTier(
        textgrid.IntervalTier(
            "confidence", [(s.start, s.end, f"{s.confidence:.3f}") for s in segments]
        )
    )
    grid.save(str(path), format="long_textgrid", includeBlankSpaces=True)


def ctm_lines(name: str, segments: list[ScoredSegment]) -> str:
    return "".join(
        f"{name} 1 {s.start:.4f} {s.end - s.start:.4f} {'_'.join(s.label.split())} {s.confidence:.3f}\n"
        for s in segments
    )
