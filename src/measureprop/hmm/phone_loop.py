"""Viterbi and forward-backward over a phone loop, in which any class may follow any other.

Each class is a left-to-right chain of `n_states` states, so a segment lasts at least `n_states`
frames. A state repeats with its class's `self_loop` probability. Otherwise it moves to the next
state or, from the last, to another class's first state with the probability in `bigram`.

Emissions of the shape (frames, classes) are shared by all states of a class. Those of the shape
(frames, classes, parts) score the successive parts of a class, which are spread over its states.
"""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np

from measureprop.runtime.threads import compiled, inlined

# Beam pruning keeps many classes cheap: a class that is far behind the best can't lead to another.
BEAM = 20.0  # for Viterbi, in nats
RELATIVE_BEAM = 1e-7  # for forward-backward, as a ratio of probabilities
# Without this floor on a state's probability, long chains could underflow until no state is
# possible in both the forward and the backward pass.
STATE_FLOOR = 1e-100


class Transitions(NamedTuple):
    """The log transition probabilities of each class, and the beam for Viterbi."""

    log_self_loop: np.ndarray
    log_move: np.ndarray
    log_bigram: np.ndarray
    beam: float

    @classmethod
    def from_probabilities(cls, self_loop: np.ndarray, bigram: np.ndarray) -> Self:
        with np.errstate(divide="ignore"):
            return cls(np.log(self_loop), np.log1p(-self_loop), np.log(bigram), BEAM)

    @classmethod
    def flat(cls, n_classes: int) -> Self:
        """Make all transitions free. A beam of 0 is then exact: the best class can lead to any."""
        return cls(np.zeros(n_classes), np.zeros(n_classes), np.zeros((n_classes, n_classes)), 0.0)


def _spread_over_states(emissions: np.ndarray, n_states: int) -> np.ndarray:
    """Give each state the score of the best part that it overlaps.

    Scores that a class's states share are not repeated, and get a last axis of length 1.
    """
    if emissions.ndim == 2:
        return emissions[:, :, None]
    n_parts = emissions.shape[2]
    spread = np.empty((*emissions.shape[:2], n_states))
    for state in range(n_states):
        parts = slice(state * n_parts // n_states, -(-(state + 1) * n_parts // n_states))
        spread[:, :, state] = emissions[:, :, parts].max(axis=2)
    return spread


# The kernels use plain loops, because array expressions take several times as long to compile.


@compiled
def _pass_tokens(
    emissions: np.ndarray,
    transitions: Transitions,
    entry: np.ndarray,
    tokens: tuple[np.ndarray, np.ndarray],
    back_pointers: tuple[np.ndarray, np.ndarray],
) -> None:
    """Run Viterbi's forward pass. `entry` holds each class's score for starting at frame 0.

    A state's token is its score and the first frame of its segment. The back-pointers of frame t
    and class c are the first frame of the best segment that ends there, and the class that
    precedes the best segment that starts there.
    """
    log_self_loop, log_move, log_bigram, beam = transitions
    (score, start), (segment_start, predecessor) = tokens, back_pointers
    n_classes, last = score.shape[0], score.shape[1] - 1
    stride = emissions.shape[2] > 1
    for t in range(len(emissions)):
        best = -np.inf
        for c in range(n_classes):
            best = max(best, score[c, last])
        best = best if best > -np.inf else 0.0
        for old in range(n_classes):
            if score[old, last] >= best - beam:
                leaving = score[old, last] + log_move[old]
                for new in range(n_classes):
                    if leaving + log_bigram[old, new] > entry[new]:
                        entry[new] = leaving + log_bigram[old, new]
                        predecessor[t, new] = old
        for c in range(n_classes):
            moving, moving_start = entry[c], t
            for state in range(last + 1):
                old_score, old_start = score[c, state], start[c, state]
                staying = old_score + log_self_loop[c]
                start[c, state] = moving_start if moving > staying else old_start
                # Scores are relative to the best, so tiny emissions still count after large ones.
                score[c, state] = max(moving, staying) - best + emissions[t, c, state * stride]
                moving, moving_start = old_score + log_move[c], old_start
            segment_start[t, c] = start[c, last]
            entry[c] = -np.inf


def viterbi(
    emissions: np.ndarray, transitions: Transitions, n_states: int, history: Sequence[int] = ()
) -> np.ndarray:
    """Return each frame's class on the best path that ends with a complete segment.

    `emissions` are log scores. `history` holds the classes of the `n_states` frames before these,
    if the path continues an earlier one.
    """
    n_frames, n_classes = shape = emissions.shape[:2]
    score = np.full((n_classes, n_states), -np.inf)
    if history:
        n_repeats = len(list(takewhile(lambda c: c == history[-1], reversed(history))))
        # Where the states differ, the path may be in any that it has had the time to reach.
        score[history[-1], n_repeats - 1 if emissions.ndim == 2 else 0 : n_repeats] = 0.0
    entry = np.full(n_classes, -np.inf if history else 0.0)
    tokens = score, np.zeros(score.shape, np.int32)
    predecessor = np.zeros(shape, np.min_scalar_type(n_classes))
    segment_start = np.zeros(shape, np.int32)
    emissions = _spread_over_states(emissions, n_states)
    _pass_tokens(emissions, transitions, entry, tokens, (segment_start, predecessor))
    path, stop, c = np.empty(n_frames, np.int64), n_frames, score[:, -1].argmax()
    while stop:
        start = segment_start[stop - 1, c]
        path[start:stop] = c
        stop, c = start, predecessor[start, c]
    return path


@inlined
def _pruned_product(weights: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    """Write `weights @ matrix` to `result`, with beam pruning of the matrix's rows.

    Rows are taken four at a time, since a loop over one short row is mostly overhead. Such a group
    is skipped if all four weights are outside the beam.
    """
    threshold, last = 0.0, len(weights) - 1
    for row in range(len(weights)):
        result[row] = 0.0
        threshold = max(threshold, RELATIVE_BEAM * weights[row])
    for a in range(0, len(weights), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        w, x, y, z = weights[a], weights[b] * (b > a), weights[c] * (c > b), weights[d] * (d > c)
        if max(w, x, y, z) > threshold:
            for i in range(len(result)):
                result[i] += (
                    w * matrix[a, i] + x * matrix[b, i] + y * matrix[c, i] + z * matrix[d, i]
                )


@inlined
def _normalise(states: np.ndarray) -> None:
    total = 0.0
    for state in range(states.shape[0]):
        for c in range(states.shape[1]):
            total += states[state, c]
    for state in range(states.shape[0]):
        for c in range(states.shape[1]):
            states[state, c] = states[state, c] * (1 / total) + STATE_FLOOR


@partial(compiled, fastmath={"reassoc", "contract"})
def _forward_backward(
    likelihoods: np.ndarray,
    self_loop: np.ndarray,
    bigrams: tuple[np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    posteriors: np.ndarray,
) -> None:
    """The classes are the last axis of all arrays, so that the inner loops vectorise."""
    forward, backward, ends, entering = scratch
    n_states, n_classes = backward.shape
    last, stride = n_states - 1, likelihoods.shape[1] > 1
    for t in range(len(likelihoods)):
        old, new = forward[t], forward[t + 1]
        for c in range(n_classes):
            ends[c] = old[last, c] * (1 - self_loop[c])
        _pruned_product(ends, bigrams[0], entering)
        for state in range(n_states):
            before, after, emitted = old[state], new[state], likelihoods[t, state * stride]
            for c in range(n_classes):
                after[c] = (entering[c] + before[c] * self_loop[c]) * emitted[c]
                entering[c] = before[c] * (1 - self_loop[c])
        _normalise(new)

    for t in range(len(likelihoods) - 1, -1, -1):
        posterior = posteriors[t]
        for state in range(n_states):
            own, ahead, emitted = (
                backward[state],
                forward[t + 1, state],
                likelihoods[t, state * stride],
            )
            for c in range(n_classes):
                posterior[c] += ahead[c] * own[c]
                own[c] *= emitted[c]
        _pruned_product(backward[0], bigrams[1], entering)
        for state in range(n_states):
            own, moving = backward[state], backward[state + 1] if state < last else entering
            for c in range(n_classes):
                own[c] = moving[c] * (1 - self_loop[c]) + own[c] * self_loop[c]
        _normalise(backward)


def forward_backward(
    likelihoods: np.ndarray, self_loop: np.ndarray, bigram: np.ndarray, n_states: int
) -> np.ndarray:
    """Return each frame's posterior over the classes. The first and last segment may be partial."""
    n_frames, n_classes = likelihoods.shape[:2]
    likelihoods = np.ascontiguousarray(_spread_over_states(likelihoods, n_states).swapaxes(1, 2))
    forward, backward = (
        np.empty((n_frames + 1, n_states, n_classes)),
        np.ones((n_states, n_classes)),
    )
    forward[0] = 1
    scratch = forward, backward, np.empty(n_classes), np.empty(n_classes)
    posteriors = np.zeros((n_frames, n_classes))
    _forward_backward(likelihoods, self_loop, (bigram, bigram.T.copy()), scratch, posteriors)
    return posteriors / posteriors.sum(axis=1, keepdims=True)
