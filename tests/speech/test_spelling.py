"""Letters that stand for phones, and tables from letters and digraphs to phones."""

import unicodedata

import pytest

from measureprop import InputError, Labeller
from measureprop.speech import read_corpus
from measureprop.speech.alignment import doubts
from measureprop.speech.formats.dictionary import read_dictionary
from measureprop.speech.formats.letters import is_letter_table
from measureprop.speech.formats.phones import OTHER, SIBILANT, VOWEL, classify_phone
from tests.speech.encoding import encode
from tests.speech.test_transcripts_are_kept import fit, list_problems, write_dictionary
from tests.voice import Voice, phones_in

LETTERS_NOTE = "Letters stand for phones"
TABLE = {"a": "a", "i": "i", "s": "s", "c": "k", "h": "", "ch": "tʃ", "sch": "ʃ", "x": "k s"}
LETTER_NAMES = {"a": "EY", "b": "B IY", "c": "S IY", "e": "IY", "s": "EH S", "t": "T IY"}


@pytest.fixture
def voice(tmp_path):
    return Voice(tmp_path / "corpus")


@pytest.fixture
def pronounce(voice, context, tmp_path):
    """Return each word of a text with its likeliest phones, or with ? if it has none."""

    def pronounce(text, entries=None):
        voice.say("r", "sa", text)
        dictionary = entries and write_dictionary(tmp_path / "table", entries)
        corpus = encode(read_corpus(voice.folder, dictionary=dictionary), context).origin.text
        names, words = [*corpus.lexicon.phones, "?"], corpus.recordings[0].pieces[0].words
        spoken = (" ".join(names[p] for p in corpus.lexicon.likeliest_phones(w)) for w in words)
        return " | ".join(f"{word}: {phones}" for word, phones in zip(words, spoken, strict=True))

    return pronounce


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Straße, Tasse!", "Straße: s t r a ß e | Tasse: t a s s e"),
        (unicodedata.normalize("NFD", "Ẹ̀kọ́"), "Ẹ̀kọ́: ẹ̀ k ọ́"),
        ("t͡ʃʰa\u02d0˥ \u02c8kʷa", "t͡ʃʰa\u02d0˥: t͡ʃʰ a\u02d0˥ | \u02c8kʷa: kʷ a"),
        ("l\u2019eau d'or-a", "l\u2019eau: l e a u | d'or-a: d o r a"),
        ("a\u02bbo", "a\u02bbo: a \u02bb o"),
        ("ma3 42 3rd 5% [cough]", "ma3: m a3 | 42: ? | 3rd: ? | 5%: ? | [cough]: ?"),
        ("İki", "İki: i k i"),
        ("किताब", "किताब: क ि त \u093e ब"),
        ("กินข้าว", "กินข้าว: ก ิ น ข้ า ว"),
        ("안녕", "안녕: ㅏ ㄴ ㄴ ㅕ ㅇ"),
        ("がっこう。ねこ", "がっこう: が っ こ う | ねこ: ね こ"),
    ],
)
def test_letters_of_any_script_stand_for_phones(pronounce, text, expected):
    assert pronounce(text) == expected


@pytest.mark.parametrize(
    ("text", "fault"),
    [("中国人民", "Chinese characters don't show"), ("12 34", "contain no letters")],
)
def test_texts_without_letters_need_a_dictionary(pronounce, text, fault):
    with pytest.raises(InputError, match=fault):
        pronounce(text)


@pytest.mark.parametrize(
    ("more", "text", "expected"),
    [
        ({}, "Schach hix", "Schach: ʃ a tʃ | hix: i k s"),
        ({}, "saña h 12", "saña: s a ñ a | h: ? | 12: ?"),
        ({"sachi": "z i"}, "sachi sacha", "sachi: z i | sacha: s a tʃ a"),
        ({"c'": "q", "a:": "A"}, "ac', 'sa:ca:.", "ac': a q | sa:ca:: s A k A"),
        ({"7": "Q", "S": "ʃ"}, "7aSa7 SA", "7aSa7: Q a ʃ a Q | SA: ʃ a"),
        ({"\u0301": "∅"}, "sá", "sá: s a"),
        ({"か": "k a", "き": "k i", "きゃ": "ky a"}, "きゃか", "きゃか: ky a k a"),
        ({"ㄴ": "n", "ㅏ": "a"}, "난", "난: n a n"),
    ],
)
def test_a_table_spells_words_by_its_longest_entries(pronounce, more, text, expected):
    assert pronounce(text, TABLE | more) == expected


def test_a_table_may_list_only_the_letters_that_differ(pronounce):
    assert pronounce("shanga", {"sh": "ʃ", "ng": "ŋ"}) == "shanga: ʃ a ŋ a"


@pytest.mark.parametrize("words", [{}, {"cat": "K AE T", "bet": "B EH T", "set": "S EH T"}])
def test_the_names_of_letters_are_not_spelling_rules(words):
    entries = LETTER_NAMES | words
    assert not is_letter_table({word: [phones.split()] for word, phones in entries.items()})


def test_a_table_stays_one_among_many_whole_words():
    words = {f"{a}a{b}i": f"{a} a {b} e" for a in "scx" for b in "scx"}
    assert is_letter_table({word: [phones.split()] for word, phones in (TABLE | words).items()})


@pytest.mark.parametrize(
    "content",
    [
        "a a\nsh ʃ\nx k s\nh -",
        "\ufeffletter,phone\r\na,a\r\nsh,ʃ\r\nx,k s\r\nh,\r\n",
        'Letter;Sound;\na;/a/;\nsh;/ʃ/;\nx;"/k s/";\nh;(silent);',
        "Grapheme\tIPA\na\ta\nsh\tʃ\nx\tk s\nh\tNULL",
        "a -> [a]\nsh -> [ʃ]\nx -> [k] [s]\nh ->",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "table").write_bytes(content.encode())
    expected = {"a": [["a"]], "sh": [["ʃ"]], "x": [["k", "s"]], "h": [[]]}
    assert read_dictionary(tmp_path / "table") == expected


@pytest.mark.parametrize("content", ["letter,phone,example\na,a,ama", "phone,letter\nʃ,sh\na,a"])
def test_examples_or_letters_are_not_taken_for_phones(tmp_path, content):
    (tmp_path / "table").write_text(content, "utf-8")
    with pytest.raises(InputError, match="line 1: expected two columns"):
        read_dictionary(tmp_path / "table")


@pytest.mark.parametrize(("letters", "kind"), [("яыωिㅏ", VOWEL), ("шζस", SIBILANT), ("лक", OTHER)])
def test_letters_of_other_scripts_have_broad_classes(letters, kind):
    assert set(map(classify_phone, letters)) == {kind}


def test_a_run_and_its_saved_model_say_that_letters_stand_for_phones(voice, tmp_path, caplog):
    words = [voice.syllables(3) for _ in range(12)]
    for number, word in enumerate(words):
        voice.say(f"r{number}", word, f"{word.title()}.")
    labeller = fit(voice.folder)
    assert phones_in(labeller.predict(), "r0") == " ".join(words[0])
    assert LETTERS_NOTE in caplog.text and LETTERS_NOTE in " ".join(labeller.report_.notes)

    caplog.clear()
    labeller.save(tmp_path / "model")
    Voice(tmp_path / "new").say("n", "sofisa", "Sofisa")
    predictions = Labeller.load(tmp_path / "model").predict(read_corpus(tmp_path / "new"))
    assert phones_in(predictions, "n") == "s o f i s a"
    assert list_problems(predictions, "n") == [f"{doubts.UNSEEN_LETTERS}: o"]
    assert LETTERS_NOTE in caplog.text and LETTERS_NOTE in " ".join(predictions.notes)


def test_letters_still_stand_for_phones_after_one_short_recording_is_corrected(voice):
    words = [voice.syllables(3) for _ in range(12)]
    for number, word in enumerate(words):
        voice.say(f"r{number}", word, word)
    voice.say("corrected", "sa", "sa", is_labelled=True)
    predictions = fit(voice.folder).predict()
    assert [phones_in(predictions, f"r{i}") for i in range(12)] == list(map(" ".join, words))
    assert LETTERS_NOTE in " ".join(predictions.notes)


def test_a_saved_model_spells_new_words_by_its_table(voice, tmp_path):
    table = {letter: letter for letter in "aeiusf"} | {"ch": "x", "h": ""}
    for number in range(12):
        word = voice.syllables(3)
        voice.say(f"r{number}", word, word.replace("x", "ch"))
    labeller = fit(voice.folder, dictionary=write_dictionary(tmp_path / "table", table))
    labeller.save(tmp_path / "model")
    Voice(tmp_path / "new").say("n", "axisufe", "Hachi suhfe")
    predictions = Labeller.load(tmp_path / "model").predict(read_corpus(tmp_path / "new"))
    assert phones_in(predictions, "n") == "a x i s u f e"
    assert predictions.doubts().empty and not predictions.notes
