"""Viterbi and forward-backward, over a lattice of phones that each have three states.

`emissions` has a row for each frame, and the columns 3p, 3p + 1 and 3p + 2 for the phone p. `stay`
holds the self-loop probability of each column's state.
"""

from typing import NamedTuple

import numpy as np

from measureprop.runtime.threads import compiled

N_STATES = 3
EPSILON = -1  # This is the phone of an arc that takes no time.
NEGLIGIBLE = 1e-150  # Smaller probabilities are dropped, as subnormal numbers are slow.


class Lattice(NamedTuple):
    """Arcs between numbered nodes. They are sorted by source, and each leads to a later node."""

    source: np.ndarray
    target: np.ndarray
    phone: np.ndarray
    log_weight: np.ndarray
    word: np.ndarray  # the index of the word that the arc belongs to, or -1


@compiled
def best_path(
    lattice: Lattice, emissions: np.ndarray, stay: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's arc and emission column. Both are empty if no path fits the frames."""
    source, target, phone, log_weight, _ = lattice
    n_frames, n_nodes = len(emissions), target.max() + 1
    emitting, instant = np.flatnonzero(phone != EPSILON), np.flatnonzero(phone == EPSILON)
    log_stay, log_move = np.log(stay), np.log1p(-stay)
    score = np.full((len(phone), N_STATES), -np.inf)
    node = np.full(n_nodes, -np.inf)
    has_moved = np.empty((n_frames, len(phone)), np.uint8)  # a bit for each state
    came_by = np.empty((n_frames + 1, n_nodes), np.int32)
    node[0] = 0.0
    for t in range(n_frames + 1):
        if t:
            node[:] = -np.inf
        for arc in emitting:
            leaving = score[arc, 2] + log_move[N_STATES * phone[arc] + 2]
            if leaving > node[target[arc]]:
                node[target[arc]], came_by[t, target[arc]] = leaving, arc
        for arc in instant:
            passing = node[source[arc]] + log_weight[arc]
            if passing > node[target[arc]]:
                node[target[arc]], came_by[t, target[arc]] = passing, arc
        if t == n_frames:
            break
        for arc in emitting:
            moving, bits = node[source[arc]] + log_weight[arc], 0
            for state in range(N_STATES):
                column, before = N_STATES * phone[arc] + state, score[arc, state]
                staying = before + log_stay[column]
                bits |= (moving > staying) << state
                score[arc, state] = max(moving, staying) + emissions[t, column]
                moving = before + log_move[column]
            has_moved[t, arc] = bits

    t = n_frames if node[-1] > -np.inf else 0
    arcs, columns = np.empty(t, np.int32), np.empty(t, np.int32)
    at = n_nodes - 1
    while t:
        arc = came_by[t, at]
        state = -1 if phone[arc] == EPSILON else N_STATES - 1
        while state >= 0:
            t -= 1
            arcs[t], columns[t] = arc, N_STATES * phone[arc] + state
            state -= (has_moved[t, arc] >> state) & 1
        at = source[arc]
    return arcs, columns


@compiled
def occupancies(
    lattice: Lattice, likelihoods: np.ndarray, stay: np.ndarray, bins: np.ndarray, is_open: bool
) -> np.ndarray:
    """Return each frame's posterior over the bins. `bins[arc, state]` is a state's bin.

    With `is_open`, a path may start and end at any node. If no path fits, all are zero.
    """
    source, target, phone, log_weight, _ = lattice
    n_frames, weight = len(likelihoods), np.exp(log_weight)
    emitting, instant = np.flatnonzero(phone != EPSILON), np.flatnonzero(phone == EPSILON)
    forward = np.zeros((n_frames + 1, len(emitting), N_STATES))
    node = np.zeros(target.max() + 1)
    for t in range(n_frames):
        old, new = forward[t], forward[t + 1]
        node[:] = t == 0 and is_open
        node[0] = t == 0
        for i, arc in enumerate(emitting):
            node[target[arc]] += old[i, 2] * (1 - stay[N_STATES * phone[arc] + 2])
        for arc in instant:
            node[target[arc]] += node[source[arc]] * weight[arc]
        unit = 1 / (old.sum() if t else 1.0)
        for i, arc in enumerate(emitting):
            moving = node[source[arc]] * weight[arc]
            for state in range(N_STATES):
                column = N_STATES * phone[arc] + state
                value = (moving + old[i, state] * stay[column]) * likelihoods[t, column] * unit
                new[i, state] = value if value > NEGLIGIBLE else 0.0
                moving = old[i, state] * (1 - stay[column])

    posteriors = np.zeros((n_frames, bins.max() + 1), np.float32)
    later = np.zeros((len(emitting), N_STATES))  # the next frame's backward times its likelihood
    for t in range(n_frames - 1, -1, -1):
        is_last = t == n_frames - 1
        node[:] = is_last and is_open
        node[-1] = is_last
        for i, arc in enumerate(emitting):
            node[source[arc]] += later[i, 0] * weight[arc]
        for arc in instant[::-1]:
            node[source[arc]] += node[target[arc]] * weight[arc]
        total = 0.0
        for i, arc in enumerate(emitting):
            for state in range(N_STATES):
                column = N_STATES * phone[arc] + state
                moving = later[i, state + 1] if state < N_STATES - 1 else node[target[arc]]
                backward = later[i, state] * stay[column] + moving * (1 - stay[column])
                later[i, state] = backward if forward[t + 1, i, state] else 0.0
                total += later[i, state] * forward[t + 1, i, state]
        if not total > 0:
            return np.zeros_like(posteriors)
        for i, arc in enumerate(emitting):
            for state in range(N_STATES):
                backward = later[i, state] / total
                posterior = backward * forward[t + 1, i, state]
                if posterior > 1e-30:
                    posteriors[t, bins[arc, state]] += posterior
                is_kept = posterior > NEGLIGIBLE
                later[i, state] = is_kept * backward * likelihoods[t, N_STATES * phone[arc] + state]
    return posteriors


@compiled
def free_path(emissions: np.ndarray, stay: np.ndarray, log_entry: float) -> np.ndarray:
    """Return each frame's column on the best path on which any phone may follow any other."""
    n_frames, n_columns = emissions.shape
    log_stay, log_move = np.log(stay), np.log1p(-stay)
    score = np.zeros(n_columns)
    has_moved = np.empty((n_frames, n_columns), np.bool_)
    best_exit = np.empty(n_frames, np.int32)
    for t in range(n_frames):
        entering = -np.inf
        for column in range(N_STATES - 1, n_columns, N_STATES):
            if score[column] + log_move[column] > entering:
                entering, best_exit[t] = score[column] + log_move[column], column
        for column in range(n_columns - 1, -1, -1):
            is_first = column % N_STATES == 0
            moving = entering + log_entry if is_first else score[column - 1] + log_move[column - 1]
            staying = score[column] + log_stay[column]
            has_moved[t, column] = moving > staying
            score[column] = max(moving, staying) + emissions[t, column]

    columns = np.empty(n_frames, np.int32)
    column = int(np.argmax(score))
    for t in range(n_frames - 1, -1, -1):
        columns[t] = column
        if has_moved[t, column]:
            column = column - 1 if column % N_STATES else best_exit[t]
    return columns
