"""Decoding frames so that no segment is too short."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from measureprop._threads import compiled
from measureprop.posterior import Posterior, PosteriorView


@compiled
def _best_runs(log_odds: np.ndarray, shortest: int) -> np.ndarray:
    """The most probable labelling in which every run is at least `shortest` frames long.

    Scores are kept relative to the best so far, so that faint frames count after clear ones.
    """
    n_frames, n_classes = log_odds.shape
    # Of the best labelling of the first t frames whose last run, complete, is of each class:
    score = np.full(n_classes, -np.inf)
    run_start = np.zeros(n_classes, np.int64)
    # Of the best labelling of the first t frames, for each t:
    gain = np.zeros(n_frames + 1)  # over that of t - 1
    last_class = np.zeros(n_frames + 1, np.int64)
    last_start = np.zeros(n_frames + 1, np.int64)
    for t in range(shortest, n_frames + 1):
        start = t - shortest
        can_start = start == 0 or start >= shortest
        before = -gain[start + 1 : t].sum()
        for c in range(n_classes):
            score[c] += log_odds[t - 1, c]
            fresh = before + log_odds[start:t, c].sum()
            if can_start and fresh > score[c]:
                score[c] = fresh
                run_start[c] = start
        last_class[t] = np.argmax(score)
        last_start[t] = run_start[last_class[t]]
        gain[t] = score[last_class[t]]
        score -= gain[t]

    labels = np.empty(n_frames, np.int64)
    end = n_frames
    while end > 0:
        labels[last_start[end] : end] = last_class[end]
        end = int(last_start[end])
    return labels


def with_minimum_duration(
    posterior: Posterior, sequences: Iterable[slice], shortest: int
) -> Posterior:
    """The same probabilities, with labels that change at most every `shortest` rows.

    `sequences` are the runs of consecutive frames to decode; other rows keep their labels.
    """
    best = np.full(len(posterior), -1, np.int32)
    for rows in sequences:
        log_odds = np.asarray(posterior.log_odds(rows), float)
        best[rows] = _best_runs(log_odds, max(1, min(shortest, len(log_odds))))
    others = np.flatnonzero(best < 0)
    best[others] = posterior.best(others)
    return PosteriorView(posterior, posterior.classes, best)
