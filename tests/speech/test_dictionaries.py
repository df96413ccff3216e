"""Reading a dictionary's columns, and finding its words in a text."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

from measureprop import InputError
from measureprop.speech.alignment.g2p import Example, G2PModel
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.formats.dictionary import match_label_spelling, read_dictionary


@pytest.fixture
def read(tmp_path):
    def read(content, saved_as="utf-8", encoding=None):
        (tmp_path / "words.dict").write_bytes(content.encode(saved_as))
        entries = read_dictionary(tmp_path / "words.dict", encoding)
        return {word: " ".join(variants[0]) for word, variants in entries.items()}

    return read


def make_lexicon(entries):
    phones = sorted({phone for own in entries.values() for phone in own.split()})
    dictionary = {word: [own.replace(" ", "\t")] for word, own in entries.items()}
    return Lexicon(phones=[*phones, "sil"], pause=len(phones), dictionary=dictionary)


@pytest.mark.parametrize(("after", "between"), [(" ", " "), ("\t", " "), ("\t", "\t")])
@pytest.mark.parametrize(
    "numbers", ["", "1.0", "1", "5e-02", "0,5", "1 0.1 1 1", "1 0 1 1", "0.9 1E-3 2 1"]
)
def test_probabilities_are_dropped_and_xsampa_digits_are_kept_as_phones(
    read, numbers, after, between
):
    entries = {"eux": "2", "œuf": "9 f", "deux": "d 2", "ami": "a m i"}
    lines = (
        after.join([word, *numbers.split(), phones.replace(" ", between)])
        for word, phones in entries.items()
    )
    assert read("\n".join(lines)) == entries


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        ("a\t1\ta b\nb\tb a", {"a": "a b", "b": "b a"}),
        ("a 1 a b\nb 0.5 b\nc k", {"a": "a b", "b": "b", "c": "k"}),
        ("ys 1 s\nsy s 1", {"ys": "1 s", "sy": "s 1"}),
        ("ys 1.0 1 s\nsy 1.0 s 1", {"ys": "1 s", "sy": "s 1"}),
        ("new york\tn u j o k", {"new york": "n u j o k"}),
        ("# words\n#a\th a\n{b\tb a # a note", {"#a": "h a", "{b": "b a"}),
        ('"ab"\t"0.5"\t"""a b"\nba\t"b a', {"ab": '"a b', "ba": '"b a'}),
        ("word,phones\nab,a b\n,\nnew york,n u", {"ab": "a b", "new york": "n u"}),
        ("ab;0,5;a b\nba;1;b a", {"ab": "a b", "ba": "b a"}),
        ("My word list\n\nab a b\nba b a", {"ab": "a b", "ba": "b a"}),
        ("2\tt u\n3rd T 3 d", {"2": "t u", "3rd": "T 3 d"}),
    ],
)
def test_words_probabilities_and_phones_are_told_apart_by_the_rest_of_the_file(
    read, content, entries
):
    assert read(content) == entries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a a\nb 1 b a", "line 2: 1 may be a probability or a phone"),
        ("a 0.5", "line 1: expected"),
        ("a b\tab\nb a\tba", "phones first"),
        ("a\ta b\tnoun", "line 1: expected"),
        ("a\t1.0\ta b\nb\tn/a\tb a", "line 2: expected"),
        ("a 1.0 a\nb ca. 0.5 b", "line 2: expected"),
    ],
)
def test_an_ambiguous_line_raises_an_error_that_names_it(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8", "utf-16"])
def test_the_corpus_encoding_applies_unless_the_dictionary_is_unicode(read, saved_as):
    assert read("мир m i r", saved_as, encoding="cp1251") == {"мир": "m i r"}


@pytest.mark.parametrize(
    ("entries", "text", "words"),
    [
        ("si|si:|su|su'", "si:, si. «su'» 'su", "si:|si|su'|su"),
        ("sa˥|sa", "sa˥ sa˩!", "sa˥|sa˩"),
        ("$am|am|<a|u>|*a", "$am, <a am u> *a *u", "$am|<a|am|u>|*a|*u"),
        ("clears|my|no|[lg]", "no [clears my throat] [lg], no", "no|[clears my throat]|[lg]|no"),
        ("new york|new|in", "In New York, new", "In|New York|new"),
        ("sa:mi|no", "ki:lu: no", "ki:lu|no"),
        ("yes|no", "yes,no--*maybe*", "yes|no|maybe"),
        ("中|中国|国人|人民|民", "中国人民。iPhone丁中", "中国|人民|iPhone丁|中"),
        ("กิน|ข้าว|ก", "กินข้าว", "กิน|ข้าว"),
    ],
)
def test_words_keep_the_signs_that_the_dictionary_spells_them_with(entries, text, words):
    assert Vocabulary(set(entries.split("|"))).split_words(text) == words.split("|")


@pytest.mark.parametrize(
    ("word", "phones", "is_guessed"),
    [
        ("Polish", "p o l", False),
        ("polish", "p a l", False),
        ("İki", "i k i", False),
        ("Il\u0131k", "1 l 1 k", False),
        ("L\u2019hiver", "l i v e r", False),
        ("l'arc-en-ciel", "l a r k", False),
        ("hiver-iki", "i v e r i k i", False),
        ("ma1-ma2", "m a1 m a2", False),
        ("hiverpolish", "i v e r p a l", True),
    ],
)
def test_a_word_gets_the_phones_of_the_entries_that_spell_it(word, phones, is_guessed):
    entries = {"Polish": "p o l", "polish": "p a l", "iki": "i k i", "\u0131l\u0131k": "1 l 1 k"}
    entries |= {"l'": "l", "hiver": "i v e r", "arc-en-ciel": "a r k", "ma1": "m a1", "ma2": "m a2"}
    lexicon = make_lexicon(entries)
    assert [lexicon.phones[code] for code in lexicon.likeliest_phones(word)] == phones.split()
    assert lexicon.is_guessed(word) == is_guessed


def test_a_clitic_may_sound_as_it_does_after_other_stems():
    lexicon = make_lexicon(
        {"'s": "e s", "ab": "a b", "ba": "b a", "ab's": "a b z", "bab's": "b a b z"}
    )
    codes = lexicon.pronunciation("ba's").arcs[:, 2].astype(int)
    assert {"e", "s", "z"} <= {lexicon.phones[code] for code in codes if code >= 0}


def test_g2p_is_learnt_without_word_boundaries():
    sounds = {"a": "a", "i": "i", "t": "t", "sh": "S", "x": "ks", "s": "s", "k": "k", "é": "e"}
    phones, rng = sorted(set("".join(sounds.values()))), np.random.default_rng(0)

    def pronounce(spelling):
        return [phones.index(phone) for letters in spelling for phone in sounds[letters]]

    texts = rng.choice(list(sounds), (40, 5, 4))
    examples = [Example(list(map("".join, text)), pronounce(text.ravel())) for text in texts]
    g2p = G2PModel.fit(examples, len(phones))
    lexicon = Lexicon(phones=[*phones, "sil"], pause=len(phones), g2p=g2p)
    assert lexicon.likeliest_phones("Shaxité") == pronounce(["sh", "a", "x", "i", "t", "é"])
    assert lexicon.pronunciation("1984") is None and lexicon.pronunciation("слово") is None


def test_g2p_takes_memory_in_proportion_to_the_dictionary():
    make_lexicon({"ab": "a b"}).pronunciation("ba")  # This compiles the kernel.
    lexicon = make_lexicon({chr(0x4E00 + i): f"p{i % 900}" for i in range(1000)})
    tracemalloc.start()
    phones = lexicon.likeliest_phones("丁一")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [lexicon.phones[code] for code in phones] == ["p1", "p0"] and peak < 20e6


@pytest.mark.parametrize(
    ("phones", "labels", "spelled"),
    [
        ("AH0 AH1 T", "", "AH0 AH1 T"),
        ("a1 a2 m", "a1 m", "a1 a2 m"),
        ("a a1 m", "a1 m", "a a1 m"),
        ("D a m", "a m", "D a m"),
        ("2 9 f", "f a", "2 9 f"),
    ],
)
def test_a_phone_is_not_respelled_just_because_the_labels_lack_it(phones, labels, spelled):
    spellings = match_label_spelling(phones.split(), Counter(labels.split()))
    assert [spellings[phone] for phone in phones.split()] == spelled.split()


def test_dropping_tone_digits_gives_a_warning(caplog):
    match_label_spelling(["AH0", "T"], Counter(["ah", "t"]))
    assert not caplog.text
    assert match_label_spelling(["a1", "a2"], Counter("a")) == {"a1": "a", "a2": "a"}
    assert "a1, a2" in caplog.text
