"""The searches over a lattice of phones, checked by enumerating all paths."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from measureprop.hmm.lattice import (
    EPSILON,
    Lattice,
    forward_backward,
    viterbi,
)
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.recording import Piece

N_FRAMES = 11


def enumerate_routes(lattice, node=0):
    """Yield the phones and the log weight of each route through a lattice."""
    if node == lattice.target.max():
        yield [], 0.0
    for arc in np.flatnonzero(lattice.source == node):
        own = [lattice.phone[arc]] * int(lattice.phone[arc] != EPSILON)
        for phones, weight in enumerate_routes(lattice, lattice.target[arc]):
            yield own + phones, weight + lattice.log_weight[arc]


def enumerate_paths(lattice, emissions, self_loop):
    paths, scores = [], []
    for phones, weight in enumerate_routes(lattice):
        states = np.array([3 * phone + state for phone in phones for state in range(3)], int)
        for cuts in combinations(range(1, N_FRAMES), len(states) - 1) if phones else []:
            lengths = np.diff([0, *cuts, N_FRAMES])
            paths.append(np.repeat(states, lengths))
            moves = (lengths - 1) * np.log(self_loop[states]) + np.log1p(-self_loop[states])
            scores.append(weight + moves.sum() + emissions[range(N_FRAMES), paths[-1]].sum())
    return np.array(paths), np.array(scores)


@pytest.mark.parametrize("seed", range(4))
def test_viterbi_and_forward_backward_agree_with_an_enumeration_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    lexicon = Lexicon(
        phones=["a", "b", "sil"], pause=2, dictionary={"x": ["a", "b\ta"], "y": ["b"]}
    )
    lattice = lexicon.lattice(Piece(slice(0, N_FRAMES), ["x", "y"], (0, 1)), skip_cost=2)
    emissions, self_loop = (
        rng.normal(0, 2, (N_FRAMES, 9)).astype(np.float32),
        rng.uniform(0.2, 0.8, 9),
    )
    paths, scores = enumerate_paths(lattice, emissions, self_loop)

    assert_array_equal(viterbi(lattice, emissions, self_loop, False)[1], paths[scores.argmax()])
    bins = 3 * lattice.phone[:, None] + np.arange(3)
    found = forward_backward(lattice, np.exp(emissions), self_loop, bins, False)
    assert_allclose(found, np.tensordot(softmax(scores), np.eye(9)[paths], 1), atol=1e-5)


def test_too_few_frames_give_no_path():
    lattice, emissions, self_loop = (
        Lattice.from_phones(np.array([0, 1])),
        np.ones((5, 6), np.float32),
        np.full(6, 0.5),
    )
    assert not len(viterbi(lattice, emissions, self_loop, False)[0])
    assert not forward_backward(lattice, emissions, self_loop, np.zeros((2, 3), int), False).any()


def test_in_a_loop_any_phone_may_follow_any_other_and_the_ends_may_cut_phones():
    states = np.repeat([7, 8, 0, 1, 2, 6, 7, 8, 3, 4], 2)
    emissions = 10 * np.eye(9, dtype=np.float32)[states]
    assert_array_equal(viterbi(Lattice.loop(3), emissions, np.full(9, 0.5), True)[1], states)
