"""Viterbi and forward-backward, over classes that are each a chain of states.

A state stays with its class's probability `stay`, and else moves on: to the next state or, from
the last, to another class's first by `bigram`. So a segment has at least as many frames as states.
"""

from __future__ import annotations

import numpy as np

from measureprop._threads import compiled

# Classes this far behind the best aren't followed into others, which keeps many classes cheap.
BEAM = 20.0
NEGLIGIBLE = 1e-7
FLOOR = 1e-100  # so that long chains can't underflow until the two passes have no state in common


@compiled
def best_path(
    emissions: np.ndarray, stay: np.ndarray, log_bigram: np.ndarray, n_states: int, before: int
) -> np.ndarray:
    """Each frame's state, as class * n_states + place, on a path that ends a segment.

    `emissions` are logarithms. `before` is the state of the frame before the first, or -1.
    """
    n_frames, n_classes = emissions.shape
    last = n_states - 1
    log_stay = np.log(stay)
    log_move = np.log1p(-stay)
    score = np.full((n_classes, n_states), -np.inf)
    entry = np.zeros(n_classes)
    if before >= 0:
        score[before // n_states, before % n_states] = 0.0
    moved = np.zeros((n_frames, n_classes, n_states), np.bool_)
    came_from = np.zeros((n_frames, n_classes), np.int32)
    for t in range(n_frames):
        if t > 0 or before >= 0:
            entry[:] = -np.inf
            least = score[:, last].max() - BEAM
            for old in range(n_classes):
                if score[old, last] > least:
                    leaving = score[old, last] + log_move[old]
                    for new in range(n_classes):
                        if leaving + log_bigram[old, new] > entry[new]:
                            entry[new] = leaving + log_bigram[old, new]
                            came_from[t, new] = old
        for c in range(n_classes):
            for place in range(last, -1, -1):
                moving = score[c, place - 1] + log_move[c] if place else entry[c]
                staying = score[c, place] + log_stay[c]
                moved[t, c, place] = moving > staying
                score[c, place] = max(moving, staying) + emissions[t, c]

    path = np.empty(n_frames, np.int64)
    c = int(np.argmax(score[:, last]))
    place = last
    for t in range(n_frames - 1, -1, -1):
        path[t] = c * n_states + place
        if moved[t, c, place]:
            if place == 0:
                c = came_from[t, c]
            place = (place - 1) % n_states
    return path


@compiled
def _spread(weights: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    """`weights @ matrix`, without the negligible rows."""
    result[:] = 0.0
    least = NEGLIGIBLE * weights.max()
    for row in range(len(weights)):
        if weights[row] > least:
            for column in range(len(result)):
                result[column] += weights[row] * matrix[row, column]


@compiled
def class_posteriors(
    likelihoods: np.ndarray, stay: np.ndarray, bigram: np.ndarray, n_states: int
) -> np.ndarray:
    """Each frame's distribution over the classes, given all frames. The ends may cut segments."""
    n_frames, n_classes = likelihoods.shape
    last = n_states - 1
    move = 1 - stay
    across = np.empty(n_classes)
    forward = np.ones((n_frames + 1, n_classes, n_states))
    for t in range(n_frames):
        old, new = forward[t], forward[t + 1]
        _spread(old[:, last] * move, bigram, across)
        for c in range(n_classes):
            for place in range(n_states):
                moving = old[c, place - 1] * move[c] if place else across[c]
                new[c, place] = (moving + old[c, place] * stay[c]) * likelihoods[t, c]
        new /= new.sum()
        new += FLOOR

    posteriors = np.zeros((n_frames, n_classes))
    backward = np.ones((n_classes, n_states))
    reverse = bigram.T.copy()
    for t in range(n_frames - 1, -1, -1):
        for c in range(n_classes):
            for place in range(n_states):
                posteriors[t, c] += forward[t + 1, c, place] * backward[c, place]
                backward[c, place] *= likelihoods[t, c]
        posteriors[t] /= posteriors[t].sum()
        _spread(backward[:, 0], reverse, across)
        for c in range(n_classes):
            for place in range(n_states):
                moving = backward[c, place + 1] if place < last else across[c]
                backward[c, place] = moving * move[c] + backward[c, place] * stay[c]
        backward /= backward.sum()
        backward += FLOOR
    return posteriors
