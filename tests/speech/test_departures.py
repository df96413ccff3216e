"""Learning how speakers depart from the dictionary, and the lattices that follow from it."""

import numpy as np
import pytest

from measureprop.hmm.lattice import N_STATES, viterbi
from measureprop.speech.alignment.departures import (
    Canonical,
    Departures,
    Examples,
    describe_contexts,
    find_outcomes,
)
from measureprop.speech.alignment.lexicon import Lexicon

PHONES = "_adhktx"  # Each letter of a word is a phone. The pause is _, and x is too rare to change.
LEXICON = Lexicon(phones=list(PHONES), pause=0)
DISTANCES = 1 - np.eye(len(PHONES))
IS_FREE = np.array([phone not in "_x" for phone in PHONES])


def encode(phones):
    return np.array([-1 if phone == "-" else (PHONES + "q").index(phone) for phone in phones])


def spell(text):
    words = text.split()
    indices = np.repeat(np.arange(len(words)), list(map(len, words)))
    return Canonical(encode("".join(words)), indices, words)


def fit(*pairs):
    """Fit on pairs of a text and what was said for it, in which - is a deletion."""
    written = [spell(text) for text, _ in pairs]
    examples = Examples(
        np.concatenate([canonical.codes for canonical in written]),
        np.concatenate([describe_contexts(canonical, LEXICON) for canonical in written]),
        encode("".join(said for _, said in pairs).replace(" ", "")),
    )
    return Departures.fit(examples, DISTANCES, IS_FREE)


def hear(departures, text, *sounds, lexicon=LEXICON, has_pauses=True):
    """Align a text to a sequence of sounds, each of which fits the phones that it lists."""
    phones = [*lexicon.phones, "filler"]
    scores = np.array([[0 if phone in sound else -9 for phone in phones] for sound in sounds])
    emissions = scores.repeat(4, axis=0).repeat(N_STATES, axis=1).astype(np.float32)
    lattice = departures.build_lattice(spell(text), lexicon, has_pauses)
    arcs, _ = viterbi(lattice, emissions, np.full(emissions.shape[1], 0.5), False)
    return "".join(phones[code] for code in lattice.phone[np.unique(arcs)])


@pytest.fixture(scope="module")
def departures():
    """These speakers devoice a d at the end of a word, and drop every h and half of their k's."""
    said = [("dad ada", "dat ada"), ("had h", "-at -"), ("akka", "ak-a"), ("xa", "ka")]
    return fit(*said * 15)


def test_the_context_decides_where_the_sound_does_not(departures):
    assert hear(departures, "dad", "dt", "a", "dt") == "dat"
    assert hear(departures, "kada kad", *["k", "a", "dt", "a"], *["k", "a", "dt"]) == "kadakat"


def test_clear_acoustic_evidence_overrules_the_context(departures):
    assert hear(departures, "had", *"had") == "had"
    assert hear(departures, "had", *"at") == "at"


def test_whole_words_long_phones_and_rare_phones_are_kept(departures):
    assert hear(departures, "ta h", *"taaa") in ("tah", "taa")
    assert hear(departures, "akka", *"aakaa") == "akka"
    assert hear(departures, "xa", *"ka") == "xa"


def test_a_phone_that_was_added_after_training_is_kept(departures):
    larger = Lexicon(phones=[*PHONES, "q"], pause=0)
    assert hear(departures, "qad", *"kat", lexicon=larger) == "qat"
    assert hear(departures, "q", "k", lexicon=larger) == "q"


def test_pauses_lie_only_around_words_whose_edges_were_not_given(departures):
    assert hear(departures, "ta ta", *"_ta_ta_") == "_ta_ta_"
    assert "_" not in hear(departures, "tata", *"ta_ta")
    assert "_" not in hear(departures, "ta", *"_ta_", has_pauses=False)


def test_labels_that_hardly_depart_give_no_model():
    departing, faithful = [("dad", "dat")], [("dad", "dad")]
    assert fit(*departing * 10) is None
    assert fit(*departing * 25, *faithful * 500) is None
    assert fit(*departing * 25, *faithful * 25) is not None


def test_phones_are_paired_by_their_sound_and_their_time():
    def place(phones, starts):
        return np.column_stack([encode(phones), starts, np.add(starts, 10)])

    written = place("hadak", [0, 10, 20, 30, 40])
    said = place("ataxk", [8, 20, 30, 70, 90])
    assert find_outcomes(written, said, DISTANCES).tolist() == encode("-ata-").tolist()
    assert find_outcomes(written, said[:0], DISTANCES).tolist() == [-1] * 5
