"""Viterbi and forward-backward over a lattice of phones, for forced alignment.

Each phone is a left-to-right HMM of three states. `emissions` holds log likelihoods and
`likelihoods` plain ones. Both have a row for each frame, and the columns 3p, 3p + 1 and 3p + 2 for
the states of phone p. `self_loop` holds the self-loop probability of each state.
"""

from typing import NamedTuple, Self

import numpy as np

from measureprop.runtime.threads import compiled, inlined

N_STATES = 3
EPSILON = -1  # This is the phone of an epsilon arc, which consumes no frame.
MIN_PROBABILITY = 1e-150  # Smaller probabilities are set to 0, because subnormal numbers are slow.


class Lattice(NamedTuple):
    """A graph of phones, as arrays with one entry for each arc.

    Arcs are sorted by source node, and an epsilon arc must lead to a node with a higher number. A
    path runs from the first node to the last.
    """

    source: np.ndarray
    target: np.ndarray
    phone: np.ndarray
    log_weight: np.ndarray
    word: np.ndarray  # the index of the word that the arc belongs to, or -1

    @classmethod
    def from_phones(cls, phones: np.ndarray) -> Self:
        """Build the linear lattice, whose only path is this sequence of phones."""
        nodes = np.arange(len(phones), dtype=np.int32)
        return cls(nodes, nodes + 1, phones.astype(np.int32), np.zeros(len(nodes)), nodes)

    @classmethod
    def loop(cls, n_phones: int) -> Self:
        """Build the lattice of a single node, in which any phone may follow any other."""
        node, phones = np.zeros(n_phones, np.int32), np.arange(n_phones, dtype=np.int32)
        return cls(node, node, phones, np.full(n_phones, -np.log(n_phones)), node - 1)


@inlined
def _enter_node(
    nodes: np.ndarray, best_arcs: np.ndarray, node: int, score: float, arc: int
) -> None:
    """Keep the better of a node's score and this arc's, without a branch to mispredict."""
    old_score, old_arc = nodes[node], best_arcs[node]
    best_arcs[node] = arc if score > old_score else old_arc
    nodes[node] = score if score > old_score else old_score


@inlined
def _advance_state(
    state: int, scores: np.ndarray, logs: np.ndarray, moving: np.ndarray, has_moved: np.ndarray
) -> None:
    """Advance one HMM state of every arc by a frame.

    On entry `moving` holds the scores of entering this state, and on return those of leaving it.
    """
    log_self_loop, log_move, emitted = logs[0], logs[1], logs[2]
    for i in range(len(scores)):
        before, entering = scores[i], moving[i]
        staying = before + log_self_loop[i]
        has_moved[i] |= np.uint8((entering > staying) << state)
        scores[i] = (entering if entering > staying else staying) + emitted[i]
        moving[i] = before + log_move[i]


@compiled
def _run_viterbi(
    arcs: np.ndarray,
    log_weight: np.ndarray,
    logs: np.ndarray,
    emissions: np.ndarray,
    has_free_ends: bool,
) -> np.ndarray:
    """Return each frame's index in `arcs` and its state. `viterbi` lays out the arguments."""
    source, target, first_state = arcs[0], arcs[1], arcs[2]
    n_frames, n_phones, n_nodes = len(emissions), logs.shape[2], int(target.max()) + 1
    scores = np.full((N_STATES, n_phones), 0.0 if has_free_ends else -np.inf)
    nodes, moving = np.full(n_nodes, -np.inf), np.empty(n_phones)
    has_moved = np.zeros((n_frames, n_phones), np.uint8)  # a back-pointer bit for each state
    best_arcs = np.empty((n_frames + 1, n_nodes), np.int32)
    nodes[0] = -np.inf if has_free_ends else 0.0
    for t in range(n_frames + 1):
        best = best_arcs[t]
        for i in range(n_phones):
            _enter_node(nodes, best, target[i], scores[-1, i] + logs[-1, 1, i], i)
        for i in range(np.uint32(n_phones), np.uint32(len(source))):
            _enter_node(nodes, best, target[i], nodes[source[i]] + log_weight[i], i)
        if t == n_frames:
            break
        for i in range(n_phones):
            moving[i] = nodes[source[i]] + log_weight[i]
            for state in range(N_STATES):
                logs[state, 2, i] = emissions[t, first_state[i] + np.uint32(state)]
        for state in range(N_STATES):
            _advance_state(state, scores[state], logs[state], moving, has_moved[t])
        nodes[:] = -np.inf

    t = n_frames if nodes[-1] > -np.inf else 0
    path = np.empty((2, t), np.int32)
    arc, state, node = 0, -1, n_nodes - 1  # The state is -1 while the path is at a node.
    if has_free_ends:
        arc, state = divmod(int(np.argmax(scores.T)), N_STATES)
    while t:
        if state < 0:
            arc = best_arcs[t, node]
            state = N_STATES - 1 if arc < n_phones else -1
        else:
            t -= 1
            path[0, t], path[1, t] = arc, first_state[arc] + state
            state -= (has_moved[t, arc] >> state) & 1
        node = source[arc]
    return path


def viterbi(
    lattice: Lattice, emissions: np.ndarray, self_loop: np.ndarray, has_free_ends: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's arc and state on the best path. Both are empty if no path fits.

    With `has_free_ends`, the path may start and end in any state.
    """
    # The kernel's loops vectorise if the epsilon arcs come last, the indices are unsigned, and
    # each state has its own rows of log self-loops, log moves and the current frame's emissions.
    has_phone = lattice.phone != EPSILON
    order = np.argsort(~has_phone, kind="stable").astype(np.int32)
    arcs = np.array([lattice.source, lattice.target, N_STATES * lattice.phone]).take(order, 1)
    loops = self_loop[N_STATES * lattice.phone[has_phone] + np.arange(N_STATES)[:, None]]
    logs = np.stack([np.log(loops), np.log1p(-loops), np.zeros_like(loops)], axis=1)
    log_weight = lattice.log_weight[order]
    path, states = _run_viterbi(arcs.astype(np.uint32), log_weight, logs, emissions, has_free_ends)
    return order[path], states


@compiled
def forward_backward(
    lattice: Lattice,
    likelihoods: np.ndarray,
    self_loop: np.ndarray,
    bins: np.ndarray,
    has_free_ends: bool,
) -> np.ndarray:
    """Return each frame's state posteriors, summed by bin. `bins[arc, state]` is a state's bin.

    With `has_free_ends`, a path may start and end at any node. If no path fits the frames, the
    result is all zeros.
    """
    source, target, phone, log_weight, _ = lattice
    n_frames, weight = len(likelihoods), np.exp(log_weight)
    phone_arcs, epsilon_arcs = np.flatnonzero(phone != EPSILON), np.flatnonzero(phone == EPSILON)
    forward = np.zeros((n_frames + 1, len(phone_arcs), N_STATES))
    node = np.zeros(target.max() + 1)
    for t in range(n_frames):
        old, new = forward[t], forward[t + 1]
        node[:] = t == 0 and has_free_ends
        node[0] = t == 0
        for i, arc in enumerate(phone_arcs):
            node[target[arc]] += old[i, 2] * (1 - self_loop[N_STATES * phone[arc] + 2])
        for arc in epsilon_arcs:
            node[target[arc]] += node[source[arc]] * weight[arc]
        scale = 1 / (old.sum() if t else 1.0)
        for i, arc in enumerate(phone_arcs):
            moving = node[source[arc]] * weight[arc]
            for state in range(N_STATES):
                index = N_STATES * phone[arc] + state
                value = (moving + old[i, state] * self_loop[index]) * likelihoods[t, index] * scale
                new[i, state] = value if value > MIN_PROBABILITY else 0.0
                moving = old[i, state] * (1 - self_loop[index])

    posteriors = np.zeros((n_frames, bins.max() + 1), np.float32)
    # This holds the next frame's backward probabilities times its likelihoods.
    later = np.zeros((len(phone_arcs), N_STATES))
    for t in range(n_frames - 1, -1, -1):
        is_last = t == n_frames - 1
        node[:] = is_last and has_free_ends
        node[-1] = is_last
        for i, arc in enumerate(phone_arcs):
            node[source[arc]] += later[i, 0] * weight[arc]
        for arc in epsilon_arcs[::-1]:
            node[source[arc]] += node[target[arc]] * weight[arc]
        total = 0.0
        for i, arc in enumerate(phone_arcs):
            for state in range(N_STATES):
                index = N_STATES * phone[arc] + state
                moving = later[i, state + 1] if state < N_STATES - 1 else node[target[arc]]
                backward = later[i, state] * self_loop[index] + moving * (1 - self_loop[index])
                later[i, state] = backward if forward[t + 1, i, state] else 0.0
                total += later[i, state] * forward[t + 1, i, state]
        if not total > 0:
            return np.zeros_like(posteriors)
        for i, arc in enumerate(phone_arcs):
            for state in range(N_STATES):
                backward = later[i, state] / total
                posterior = backward * forward[t + 1, i, state]
                if posterior > 1e-30:
                    posteriors[t, bins[arc, state]] += posterior
                is_kept = posterior > MIN_PROBABILITY
                later[i, state] = is_kept * backward * likelihoods[t, N_STATES * phone[arc] + state]
    return posteriors
