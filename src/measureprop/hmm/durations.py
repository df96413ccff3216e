"""Viterbi and forward-backward, over classes that are each a chain of states.

A state stays with its class's probability `stay`, and else moves on: to the next state or, from
the last, to another class's first by `bigram`. So a segment has at least as many frames as states.
"""

import numpy as np

from measureprop.runtime.threads import compiled, inlined

# Classes this far behind the best aren't followed into others, which keeps many classes cheap.
BEAM = 20.0
NEGLIGIBLE = 1e-7
FLOOR = 1e-100  # so that long chains can't underflow until the two passes have no state in common


# The kernels use plain loops, as array expressions take several times as long to compile.


@compiled
def _viterbi(
    emissions: np.ndarray,
    logs: tuple[np.ndarray, np.ndarray, np.ndarray],
    has_past: bool,
    scores: tuple[np.ndarray, np.ndarray],
    moved: np.ndarray,
    came_from: np.ndarray,
) -> None:
    log_stay, log_move, log_bigram = logs
    score, entry = scores
    n_classes, last = score.shape[0], score.shape[1] - 1
    for t in range(len(emissions)):
        if t > 0 or has_past:
            least = -np.inf
            for c in range(n_classes):
                entry[c] = -np.inf
                least = max(least, score[c, last] - BEAM)
            for old in range(n_classes):
                if score[old, last] > least:
                    leaving = score[old, last] + log_move[old]
                    for new in range(n_classes):
                        if leaving + log_bigram[old, new] > entry[new]:
                            entry[new] = leaving + log_bigram[old, new]
                            came_from[t, new] = old
        for c in range(n_classes):
            for state in range(last, -1, -1):
                moving = score[c, state - 1] + log_move[c] if state else entry[c]
                staying = score[c, state] + log_stay[c]
                moved[t, c, state] = moving > staying
                score[c, state] = max(moving, staying) + emissions[t, c]


@compiled
def _trace_back(moved: np.ndarray, came_from: np.ndarray, c: int, path: np.ndarray) -> None:
    n_states = moved.shape[2]
    state = n_states - 1
    for t in range(len(path) - 1, -1, -1):
        path[t] = c * n_states + state
        if moved[t, c, state]:
            if state == 0:
                c = came_from[t, c]
            state = (state - 1) % n_states


def best_path(
    emissions: np.ndarray, stay: np.ndarray, log_bigram: np.ndarray, n_states: int, before: int
) -> np.ndarray:
    """Return the Viterbi path, as class * n_states + state for each frame. It ends a segment.

    `emissions` are logarithms. `before` is the state of the frame before the first, or -1.
    """
    n_frames, n_classes = emissions.shape
    score = np.full((n_classes, n_states), -np.inf)
    if before >= 0:
        score.flat[before] = 0.0
    moved = np.zeros((n_frames, n_classes, n_states), bool)
    came_from = np.zeros((n_frames, n_classes), np.int32)
    with np.errstate(divide="ignore"):
        logs = np.log(stay), np.log1p(-stay), log_bigram
    _viterbi(emissions, logs, before >= 0, (score, np.zeros(n_classes)), moved, came_from)
    path = np.empty(n_frames, np.int64)
    _trace_back(moved, came_from, int(score[:, -1].argmax()), path)
    return path


@inlined
def _spread(weights: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    """Write `weights @ matrix` to `result`, skipping the negligible rows."""
    least = 0.0
    for row in range(len(weights)):
        result[row] = 0.0
        least = max(least, NEGLIGIBLE * weights[row])
    for row in range(len(weights)):
        if weights[row] > least:
            for column in range(len(result)):
                result[column] += weights[row] * matrix[row, column]


@inlined
def _normalise(states: np.ndarray, total: float) -> None:
    for c in range(states.shape[0]):
        for state in range(states.shape[1]):
            states[c, state] = states[c, state] / total + FLOOR


@compiled
def _forward_backward(
    likelihoods: np.ndarray,
    stay: np.ndarray,
    bigrams: tuple[np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    posteriors: np.ndarray,
) -> None:
    forward, backward, ends, across = scratch
    n_classes, n_states = backward.shape
    last = n_states - 1
    for t in range(len(likelihoods)):
        old, new, total = forward[t], forward[t + 1], 0.0
        for c in range(n_classes):
            ends[c] = old[c, last] * (1 - stay[c])
        _spread(ends, bigrams[0], across)
        for c in range(n_classes):
            for state in range(n_states):
                moving = old[c, state - 1] * (1 - stay[c]) if state else across[c]
                new[c, state] = (moving + old[c, state] * stay[c]) * likelihoods[t, c]
                total += new[c, state]
        _normalise(new, total)

    for t in range(len(likelihoods) - 1, -1, -1):
        for c in range(n_classes):
            for state in range(n_states):
                posteriors[t, c] += forward[t + 1, c, state] * backward[c, state]
                backward[c, state] *= likelihoods[t, c]
            ends[c] = backward[c, 0]
        _spread(ends, bigrams[1], across)
        total = 0.0
        for c in range(n_classes):
            for state in range(n_states):
                moving = backward[c, state + 1] if state < last else across[c]
                backward[c, state] = moving * (1 - stay[c]) + backward[c, state] * stay[c]
                total += backward[c, state]
        _normalise(backward, total)


def class_posteriors(
    likelihoods: np.ndarray, stay: np.ndarray, bigram: np.ndarray, n_states: int
) -> np.ndarray:
    """Return each frame's class posterior, by forward-backward. The ends may cut segments."""
    n_frames, n_classes = likelihoods.shape
    forward, backward = np.ones((n_frames + 1, n_classes, n_states)), np.ones((n_classes, n_states))
    scratch = forward, backward, np.empty(n_classes), np.empty(n_classes)
    posteriors = np.zeros((n_frames, n_classes))
    _forward_backward(likelihoods, stay, (bigram, bigram.T.copy()), scratch, posteriors)
    return posteriors / posteriors.sum(axis=1, keepdims=True)


@compiled
def best_runs(log_odds: np.ndarray, shortest: int) -> np.ndarray:
    """Find the most probable labelling in which every run is at least `shortest` frames long.

    Scores are kept relative to the best so far, so that tiny log odds still count after large ones.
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
