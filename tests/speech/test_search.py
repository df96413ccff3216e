"""The aligner's searches, against an enumeration of all paths, and its letter model."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from measureprop.speech.alignment import search
from measureprop.speech.alignment.boundaries import spaced
from measureprop.speech.alignment.g2p import Example, G2PModel
from measureprop.speech.alignment.lexicon import Lexicon, chain
from measureprop.speech.recording import Piece

N_FRAMES = 11


def routes(lattice, node=0):
    """Yields the phones and the log weight of each way through a lattice."""
    if node == lattice.target.max():
        yield [], 0.0
    for arc in np.flatnonzero(lattice.source == node):
        own = [lattice.phone[arc]] * int(lattice.phone[arc] != search.EPSILON)
        for phones, weight in routes(lattice, lattice.target[arc]):
            yield own + phones, weight + lattice.log_weight[arc]


def all_paths(lattice, emissions, stay):
    paths, scores = [], []
    for phones, weight in routes(lattice):
        states = np.array([3 * phone + state for phone in phones for state in range(3)], int)
        for cuts in combinations(range(1, N_FRAMES), len(states) - 1) if phones else []:
            lengths = np.diff([0, *cuts, N_FRAMES])
            paths.append(np.repeat(states, lengths))
            moves = (lengths - 1) * np.log(stay[states]) + np.log1p(-stay[states])
            scores.append(weight + moves.sum() + emissions[range(N_FRAMES), paths[-1]].sum())
    return np.array(paths), np.array(scores)


@pytest.mark.parametrize("seed", range(4))
def test_the_searches_agree_with_an_enumeration(seed):
    rng = np.random.default_rng(seed)
    lexicon = Lexicon(
        phones=["a", "b", "sil"], pause=2, dictionary={"x": ["a", "b\ta"], "y": ["b"]}
    )
    lattice = lexicon.lattice(Piece(slice(0, N_FRAMES), ["x", "y"], (0, 1)), skip_cost=2)
    emissions, stay = rng.normal(0, 2, (N_FRAMES, 9)).astype(np.float32), rng.uniform(0.2, 0.8, 9)
    paths, scores = all_paths(lattice, emissions, stay)

    assert_array_equal(search.best_path(lattice, emissions, stay)[1], paths[scores.argmax()])
    bins = 3 * lattice.phone[:, None] + np.arange(3)
    found = search.occupancies(lattice, np.exp(emissions), stay, bins, False)
    assert_allclose(found, np.tensordot(softmax(scores), np.eye(9)[paths], 1), atol=1e-5)


def test_too_few_frames_give_no_path():
    lattice, emissions, stay = chain(np.array([0, 1])), np.ones((5, 6), np.float32), np.full(6, 0.5)
    assert not len(search.best_path(lattice, emissions, stay)[0])
    assert not search.occupancies(lattice, emissions, stay, np.zeros((2, 3), int), False).any()


def test_spelling_is_learnt_without_word_boundaries():
    sounds = {"a": "a", "i": "i", "t": "t", "sh": "S", "x": "ks", "s": "s", "k": "k", "é": "e"}
    phones, rng = sorted(set("".join(sounds.values()))), np.random.default_rng(0)

    def said(spelling):
        return [phones.index(phone) for letters in spelling for phone in sounds[letters]]

    texts = rng.choice(list(sounds), (40, 5, 4))
    examples = [Example(list(map("".join, text)), said(text.ravel())) for text in texts]
    letters = G2PModel.fit(examples, len(phones))
    lexicon = Lexicon(phones=[*phones, "sil"], pause=len(phones), letters=letters)
    assert lexicon.likeliest_phones("Shaxité") == said(["sh", "a", "x", "i", "t", "é"])
    assert lexicon.pronunciation("1984") is None and lexicon.pronunciation("слово") is None


@pytest.mark.parametrize("seed", range(5))
def test_boundaries_keep_their_order_and_their_distance(seed):
    times = np.random.default_rng(seed).uniform(0.9, 1.6, 12)
    kept = [1.0, *spaced(times, (1.0, 1.5), 0.03), 1.5]
    assert min(b - a for a, b in pairwise(kept)) > 0.029
