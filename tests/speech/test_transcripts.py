"""Finding and reading transcripts and dictionaries."""

import shutil
import unicodedata
from collections import Counter

import pytest
from pympi import Eaf

from measureprop import InputError
from measureprop.speech import Corpus
from measureprop.speech.formats.dictionary import match_label_spelling, read_dictionary
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.formats.words import normalise_word, split_words
from tests.helpers import FAULTS
from tests.speech.encoding import encode


@pytest.fixture
def tree(tmp_path):
    """A corpus of a.wav, with the labels lo and hi, and u.wav, which lasts 0.6 s."""
    return shutil.copytree(FAULTS / "trees/plain", tmp_path / "plain")


@pytest.fixture
def pieces(context, tree):
    def pieces(**options):
        dataset = encode(Corpus(root=str(tree), holdout=0, **options), context)
        found = dataset.origin.recordings[1].pieces
        return [(" ".join(piece.words), *piece.span) for piece in found if piece.words]

    return pieces


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don\u2019t ask -- 'really', well-known!", ["Don\u2019t", "ask", "really", "well-known"]),
        ("sa˥ sa˩, R & D: 5% of $3", ["sa˥", "sa˩", "R", "&", "D", "5%", "of", "$3"]),
        ("«Привет», \u2014\u00a0 сказал он…", ["Привет", "сказал", "он"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        (unicodedata.normalize("NFD", "¿Qué tal?"), ["Qué", "tal"]),
        ("so 👨\u200d💻 [clears throat] 42", ["so", "[clears throat]", "42"]),
    ],
)
def test_punctuation_is_not_part_of_a_word(text, words):
    assert split_words(text) == words


def test_words_match_in_any_letter_case():
    assert normalise_word("STRASSE") == normalise_word("Straße")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("u.txt", b"high low\n"),
        ("u.TXT", b"\xef\xbb\xbfhigh,\r\n\r\nlow.\r\n"),
        ("u.txt", "high low".encode("utf-16")),
        ("u.txt", b"0 9600 high low.\n"),
        ("u.lab", b"high low"),
        ("u.lab", b"0 9600 high low\n"),
        ("19-198.trans.txt", b"a low high\nu high low\nabsent low\n"),
        ("texts/u.txt", b"high low"),
    ],
)
def test_a_text_beside_the_audio_is_its_transcript(tree, pieces, caplog, name, content):
    (tree / name).parent.mkdir(exist_ok=True)
    (tree / name).write_bytes(content)
    assert pieces() == [("high low", 0, 0.6)] and not caplog.text
    assert pieces(transcripts="none") == []


def test_texts_that_match_no_recording_are_ignored(tree, pieces):
    (tree / "README.txt").write_text("Recorded in the kitchen.")
    assert pieces() == []


@pytest.mark.parametrize("tier", ["words", "Utterances", "Anna"])
def test_a_tier_gives_times_and_is_preferred_to_a_text_file(tree, pieces, tier):
    (tree / "u.txt").write_text("other words")
    translation = Tier("translation", [Segment(0, 0.6, "hoch tief")])
    grid = TextGrid([translation, Tier(tier, [Segment(0.1, 0.5, "high low")])], (0, 0.6))
    (tree / "u.TextGrid").write_text(format_textgrid(grid))
    assert pieces() == [("high low", 0.1, 0.5)]


def test_elan_texts_may_have_their_parents_times(tree, pieces):
    document = Eaf()
    document.add_linguistic_type("text", "Symbolic_Association", timealignable=False)
    document.add_tier("ref@A")
    document.add_annotation("ref@A", 100, 500, "story.001")
    for name, text in {"tx@A": "high low", "ft@A": "hoch tief"}.items():
        document.add_tier(name, "text", parent="ref@A")
        document.add_ref_annotation(name, "ref@A", 300, text)
    document.to_file(str(tree / "u.eaf"))
    assert pieces() == [("high low", 0.1, 0.5)]


@pytest.mark.parametrize(
    "content",
    [
        ";;; CMUdict\nREAD  R IY1 D\nREAD(2)  R EH1 D\n!EXCLAMATION-POINT  EH2 K S\nIT'S  IH1 T S",
        "read R IY1 D\nread(2) R EH1 D # past\nit's IH1 T S\n",
        "\ufeffread\tR IY1 D\r\nread\tR EH1 D\r\n\r\nit\u2019s\tIH1 T S\r\n<unk>\tspn\r\n",
        "read\t1\t0.1\t1.0\t1.0\tR IY1 D\nread\t0.4\t0.1\t1\t1\tR EH1 D\nit's\t0.99\tIH1 T S\n",
    ],
)
def test_each_dictionary_format_gives_the_same_entries(tmp_path, content):
    (tmp_path / "words.dict").write_bytes(content.encode())
    entries = {
        normalise_word(w): own for w, own in read_dictionary(tmp_path / "words.dict").items()
    }
    assert entries["read"] == [["R", "IY1", "D"], ["R", "EH1", "D"]]
    assert entries["it's"] == [["IH1", "T", "S"]]


@pytest.mark.parametrize(
    ("content", "message"), [("a AH\nb\n", "line 2: expected a word and its"), ("", "no words")]
)
def test_a_faulty_dictionary_is_named(tmp_path, content, message):
    (tmp_path / "words.dict").write_text(content)
    with pytest.raises(InputError, match=rf"words\.dict.*{message}"):
        read_dictionary(tmp_path / "words.dict")


@pytest.mark.parametrize(
    ("phones", "labels", "spelled"),
    [
        ("AH0 AH1 ZH", "ah t", "ah ah zh"),
        ("ah t", "AH0 AH0 AH1 T", "AH0 T"),
        ("AH0 AH1", "AH0 AH1", "AH0 AH1"),
        ("s S", "s t", "s S"),  # SAMPA tells phones apart by case.
        ("a1 a4", "a1 i3", "a1 a4"),  # These digits are tones.
    ],
)
def test_phones_are_spelled_as_the_labels_spell_them(phones, labels, spelled):
    spellings = match_label_spelling(phones.split(), Counter(labels.split()))
    assert [spellings[phone] for phone in phones.split()] == spelled.split()


def test_texts_alone_are_read_as_letters_or_as_phones(tree, pieces):
    (tree / "a.TextGrid").unlink()
    (tree / "u.txt").write_text("hi lo")
    assert pieces() == pieces(transcripts="phones") == [("hi lo", 0, 0.6)]
