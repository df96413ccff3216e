"""Transcripts in plain text, subtitles, Kaldi's tables, TextGrids and ELAN files."""

import shutil

import numpy as np
import pytest
import soundfile

from measureprop import InputError, Labeller
from measureprop.speech import read_corpus
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.formats.transcripts import Passage, separate_overlaps
from tests.speech.encoding import encode

SECONDS = 4.0
WHOLE = (0, SECONDS)
TWO_CUES = [("high low", 0.5, 1.5), ("low high", 2, 3.25)]


@pytest.fixture
def root(tmp_path):
    """A corpus with one recording, talk.wav, and a dictionary beside it."""
    (tmp_path / "corpus").mkdir()
    (tmp_path / "words.dict").write_text("high\th ai\nlow\tl ou\n")
    noise = np.random.default_rng(0).normal(0, 0.1, int(16000 * SECONDS))
    soundfile.write(tmp_path / "corpus/talk.wav", noise, 16000)
    return tmp_path / "corpus"


@pytest.fixture
def load(root, context):
    def load(**options):
        options = {"dictionary": root.parent / "words.dict", "holdout": 0} | options
        return encode(read_corpus(root, **options), context)

    return load


@pytest.fixture
def texts(load):
    """Return the words and the times that the aligner gets for the first recording."""

    def texts(**options):
        pieces = load(**options).origin.recordings[0].pieces
        return [(" ".join(piece.words), *piece.span) for piece in pieces if piece.words]

    return texts


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())


def write_textgrid(root, **tiers):
    own = [Tier(name, [Segment(a, b, text) for text, a, b in rows]) for name, rows in tiers.items()]
    write(root / "talk.TextGrid", format_textgrid(TextGrid(own, WHOLE)))


class Elan:
    """Builds an ELAN file with only what the schema requires."""

    def __init__(self, header="<HEADER/>"):
        self.header, self.slots, self.tiers = header, {}, []

    def _slot(self, time):
        """A number is a time in seconds, and a string names a slot without a time."""
        return self.slots.setdefault(time, f"ts{len(self.slots)}")

    def _add(self, name, annotations, attributes):
        attributes = {"LINGUISTIC_TYPE_REF": "default-lt"} | attributes
        stated = " ".join(f'{key}="{value}"' for key, value in attributes.items())
        body = "".join(f"<ANNOTATION>{annotation}</ANNOTATION>" for annotation in annotations)
        self.tiers.append(f'<TIER TIER_ID="{name}" {stated}>{body}</TIER>')
        return self

    def timed(self, name, rows, **attributes):
        annotations = [
            f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}.{n}" TIME_SLOT_REF1="{self._slot(start)}"'
            f' TIME_SLOT_REF2="{self._slot(end)}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>'
            "</ALIGNABLE_ANNOTATION>"
            for n, (text, start, end) in enumerate(rows)
        ]
        return self._add(name, annotations, attributes)

    def dependent(self, name, parent, *children, **attributes):
        """Give each of the parent's annotations its children, which are stored in reverse."""
        annotations = []
        for position, texts in enumerate(children):
            for n, text in enumerate(texts):
                count = len(annotations)
                previous = f'PREVIOUS_ANNOTATION="{name}.{count - 1}"' if n else ""
                annotations.append(
                    f'<REF_ANNOTATION ANNOTATION_ID="{name}.{count}" {previous} ANNOTATION_REF='
                    f'"{parent}.{position}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>'
                    "</REF_ANNOTATION>"
                )
        return self._add(name, annotations[::-1], attributes | {"PARENT_REF": parent})

    def save(self, root):
        slots = "".join(
            f'<TIME_SLOT TIME_SLOT_ID="{slot}"'
            + ("/>" if isinstance(time, str) else f' TIME_VALUE="{round(1000 * time)}"/>')
            for time, slot in self.slots.items()
        )
        write(
            root / "talk.eaf",
            f"<ANNOTATION_DOCUMENT><LICENSE>CC0</LICENSE>{self.header}<TIME_ORDER>{slots}"
            f"</TIME_ORDER>{''.join(self.tiers)}</ANNOTATION_DOCUMENT>",
        )


@pytest.mark.parametrize("suffix", [".txt", ".lab"])
@pytest.mark.parametrize(
    "text",
    ["3 5 4 7 6", "1 2 go", "7 5", "0 1 2", "1990 2000 were good", "0 9 9 4", "dial 1 5 5 5"],
)
def test_a_text_keeps_its_numbers(root, texts, suffix, text):
    write(root / f"talk{suffix}", f"{text}\n")
    assert texts() == [(text, *WHOLE)]


@pytest.mark.parametrize(
    "content", ["0 64000 12 high low", "0 9000 12\n9000 30000 high\n30000 60000 low"]
)
def test_only_sample_numbers_are_dropped(root, texts, content):
    write(root / "talk.txt", content)
    assert texts() == [("12 high low", *WHOLE)]
    soundfile.write(root / "talk.wav", soundfile.read(root / "talk.wav")[0][::2], 8000)
    assert texts() == [("12 high low", *WHOLE)]


SUBRIP = (
    "1\n00:00:00,500 --> 00:00:01,500\nhigh\nlow\n\n2\n00:00:02,000 --> 00:00:03,250\nlow high\n"
)
WEBVTT = """WEBVTT - a title

STYLE
::cue { color: red }

first cue
00:00.500 --> 00:01.500 align:start
<v Ann Lee>high&nbsp;<c.loud>low</c></v>

NOTE checked
twice

second
00:02.000 --> 00:03.250
<ruby>low<rt>lo</rt></ruby> <00:02.500>high

NOTE the end
"""
SCROLLING = """WEBVTT

00:00:00.500 --> 00:00:01.500
\x20
high<00:00:01.000><c> low</c>

00:00:01.500 --> 00:00:01.510
high low
\x20

00:00:02.000 --> 00:00:03.250
high low
low<00:00:02.500><c> high</c>
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.srt", SUBRIP),
        ("talk.en.SRT", "\ufeff" + SUBRIP.replace("\n", "\r\n")),
        ("talk.srt", SUBRIP.replace("\n", "\r\r\n")),
        ("talk.srt", SUBRIP.replace("\n\n", "\n").replace(",", ".")),
        ("talk.srt", SUBRIP.replace("low", '{\\an8}<font color="red"><i>low</i></font>')),
        ("talk.srt", SUBRIP.replace("\nhigh", "\nAnn Lee: high").replace("low h", "Bo: low h")),
        ("talk.txt", SUBRIP),
        ("talk.srt", SUBRIP.replace("low", "\x1b[32mlow\x1b[0m")),
        ("subtitles/talk.vtt", WEBVTT),
        ("talk.vtt", WEBVTT.replace("\n", "\r\r\n").replace("checked\r\r\n", "")),
        ("talk.vtt", SCROLLING),
    ],
)
def test_subtitles_give_their_text_and_times(root, texts, name, content):
    write(root / name, content)
    assert texts() == TWO_CUES


def test_a_cue_may_hold_only_a_number(root, texts):
    write(root / "talk.srt", SUBRIP.replace("high\nlow", "2").replace("low high", "3"))
    assert texts() == [("2", 0.5, 1.5), ("3", 2, 3.25)]


def test_a_damaged_cue_is_named(root, texts):
    write(root / "talk.srt", SUBRIP.replace("03,250", "01,250"))
    with pytest.raises(InputError, match=r"talk\.srt, line 7: expected 'start --> end'"):
        texts()


def test_the_language_of_subtitles_is_not_guessed(root, texts):
    write(root / "talk.en.srt", SUBRIP)
    write(root / "talk.de.srt", SUBRIP.replace("high", "hoch"))
    with pytest.raises(InputError, match=r"Rename the spoken one to talk\.srt"):
        texts()
    write(root / "talk.txt", "low")
    assert texts() == [("low", *WHOLE)]
    write(root / "talk.srt", SUBRIP)
    assert texts() == TWO_CUES


def test_a_transcript_that_is_not_read_is_named(root, load, caplog):
    write(root / "talk.trs", "<Trans/>")
    with pytest.raises(InputError):
        load()
    assert "talk.trs" in caplog.text


@pytest.mark.parametrize(
    "source",
    [
        None,
        "/elsewhere/talk.wav",
        "C:\\my data\\talk.wav",
        "sox -t flac '/a b/talk.flac' -t wav - |",
    ],
)
def test_a_kaldi_text_is_read_with_and_without_segments(root, texts, source):
    recording = "rec1" if source else "talk"
    if source:
        write(root / "data/wav.scp", f"rec1 {source}\n")
    write(root / "data/text", f"{recording}\t1 2 high\n")
    assert texts() == [("1 2 high", *WHOLE)]
    write(root / "data/text", "ann-2 low high\nbo-1 high low\n")
    write(root / "data/segments", f"ann-2 {recording} 2 -1\nbo-1 {recording} 0.5 1.5\n")
    assert texts() == [("high low", 0.5, 1.5), ("low high", 2, SECONDS)]


def test_a_kaldi_text_that_cannot_be_used_is_named(root, texts, caplog):
    write(root / "text", "talk high\ntalk low\n")
    with pytest.raises(InputError, match="line 2: the id 'talk' is listed twice"):
        texts()
    write(root / "text", "other high\n")
    with pytest.raises(InputError):
        texts()
    assert "match no audio, such as other" in caplog.text


def medium(name, kind, origin):
    return (
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///{name}" MIME_TYPE="{kind}" TIME_ORIGIN="{origin}"/>'
    )


@pytest.mark.parametrize(
    "media",
    [
        medium("renamed.wav", "audio/x-wav", 500),
        medium("talk.mp4", "video/mp4", 9000) + medium("talk.wav", "audio/x-wav", 500),
        medium("lapel.wav", "audio/x-wav", 0) + medium("talk.wav", "audio/x-wav", 500),
    ],
)
def test_elan_times_count_from_the_origin_of_the_audio(root, load, texts, media):
    elan = Elan(f"<HEADER>{media}</HEADER>").timed("text", [("high low", 0, 1)])
    elan.timed("phones", [("h", 0, 0.25), ("ai", 0.25, 0.5)]).save(root)
    assert texts() == [("high low", 0.5, 1.5)]
    assert load().origin.recordings[0].given == [(0.5, 0.75, "h"), (0.75, 1, "ai")]


def numbered(name):
    return Elan().timed(name, [("1", 0.5, 1.5), ("2", 2, 3.25)])


SENTENCES = (["high low"], ["low high"])
WORDS = (["high", "low"], ["low", "high"])
GLOSSES = (["up and down"], ["down and up"])
UNALIGNED = [("low", "a", 1.5), ("high", 0.5, "a"), ("low", 2, "b"), ("high", "b", 3.25)]
FLEX = "A_phrase-segnum-en"


@pytest.mark.parametrize(
    "elan",
    [
        numbered(FLEX)
        .dependent("A_phrase-gls-en", FLEX, *GLOSSES)
        .dependent("A_phrase-txt-id", FLEX, *SENTENCES),
        numbered(FLEX)
        .dependent("A_word-txt-qaa", FLEX, *WORDS)
        .dependent("A_word-gls-en", "A_word-txt-qaa", *[["up"]] * 4),
        numbered("ref@A").dependent("ft@A", "ref@A", *GLOSSES).dependent("tx@A", "ref@A", *WORDS),
        numbered("Phrase").dependent("text", "Phrase", *SENTENCES),
        numbered("ref").dependent("Swahili", "ref", *SENTENCES),
        Elan().timed("Ann", TWO_CUES).dependent("English", "Ann", *GLOSSES),
        Elan().timed("Ann", TWO_CUES).dependent("words", "Ann", WORDS[0]),
        Elan().timed("text", TWO_CUES).timed("words", UNALIGNED, PARENT_REF="text"),
        Elan().timed("words", UNALIGNED),
        Elan().timed("text", TWO_CUES).timed("hands", [("rise", 0, "a"), ("fall", "a", "b")]),
        Elan().timed("Ann", TWO_CUES[:1]).timed("Bo", TWO_CUES[1:]),
        Elan().timed("A_Transcription", TWO_CUES[:1]).timed("B_Transcription", TWO_CUES[1:]),
        Elan().timed("transcription", TWO_CUES[:1]).timed("Interviewer", TWO_CUES[1:]),
    ],
)
def test_the_spoken_text_of_an_elan_file_is_found(root, texts, elan):
    elan.save(root)
    assert texts() == TWO_CUES


def test_a_speaker_who_says_only_single_words_is_kept(root, texts):
    Elan().timed("Ann", TWO_CUES[:1]).timed("Bo", [("low", 2, 3)], PARTICIPANT="Bo").save(root)
    assert texts() == [TWO_CUES[0], ("low", 2, 3)]


def test_an_unclear_tier_must_be_named(root, texts):
    elan = numbered("ref@A").dependent("deu@A", "ref@A", *GLOSSES)
    elan.dependent("swa@A", "ref@A", *SENTENCES).timed("swa@B", [("low", 3.5, 4)]).save(root)
    with pytest.raises(InputError, match=r"'deu@A' and 'swa@A'.*transcript_tier"):
        texts()
    assert texts(transcript_tier="swa@A") == TWO_CUES
    for names in ("swa", ["swa@A", "swa@B"]):
        assert texts(transcript_tier=names) == [*TWO_CUES, ("low", 3.5, 4)]
    with pytest.raises(InputError, match="They have: ref@A, deu@A"):
        texts(transcript_tier="absent")


def test_naming_a_transcript_tier_does_not_turn_the_other_tier_into_labels(root, load, texts):
    write_textgrid(root, item=[("high", 1, 2)], meaning=[("up", 1, 2)])
    assert texts(transcript_tier="item") == [("high", 1, 2)]
    assert load(transcript_tier="item").details["labelled_recordings"] == 0


def test_utterances_that_are_not_divided_into_words_are_kept(root, texts):
    write_textgrid(root, sentence=TWO_CUES, words=[("high", 0.6, 1), ("low", 1, 1.4)])
    assert texts() == [("high", 0.6, 1), ("low", 1, 1.4), TWO_CUES[1]]


def test_phones_without_times_are_not_used_as_labels(root, load, caplog):
    Elan().timed("phones", [("h", 1, "a"), ("ai", "a", 2), ("l", 2, 3)]).save(root)
    assert load(dictionary=None).origin.recordings[0].given == [(2, 3, "l")]
    assert "labels without times" in caplog.text


@pytest.mark.parametrize(
    "save",
    [
        Elan().timed("Phrase", TWO_CUES).save,
        lambda root: write_textgrid(root, utterances=TWO_CUES),
        lambda root: write_textgrid(root, Ann=TWO_CUES[:1], Bo=TWO_CUES[1:]),
    ],
)
def test_sentences_alone_are_a_transcript_in_letters(root, load, save):
    save(root)
    assert load(dictionary=None).origin.text.lexicon.letters_are_phones


def test_classes_may_have_names_of_several_words(root, load):
    names = ["a dog barks", "a door slams"]
    write_textgrid(root, events=[(name, n, n + 1) for n, name in enumerate(2 * names)])
    assert list(load(dictionary=None).classes) == names


def test_naming_a_tier_of_sentences_as_the_labels_gets_advice(root, load, caplog):
    Elan().timed("Phrase", TWO_CUES).save(root)
    load(dictionary=None, tier="Phrase")
    assert "set transcript_tier='Phrase' instead" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('REF1="ts0"', 'REF1="ts9"', "'ts9' is missing or undefined"),
        ('REF="ref.0"', 'REF="tx.0"', "in a circle"),
        ('VALUE="500"', 'VALUE="5000"', "'1' ends before it starts"),
        ("</ANNOTATION_DOCUMENT>", "", "no element found"),
    ],
)
def test_a_damaged_elan_file_is_named(root, load, old, new, cause):
    numbered("ref").dependent("tx", "ref", *SENTENCES).save(root)
    write(root / "talk.eaf", (root / "talk.eaf").read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"talk\.eaf as an ELAN file: .*{cause}"):
        load()


def test_only_speech_that_is_mostly_in_overlap_is_set_aside():
    story, aside = Passage("a long story", (0, 6)), Passage("yes", (2, 2.5))
    answer, both = Passage("an answer", (5.5, 9)), [Passage(text, (9, 10)) for text in "ab"]
    kept, overlapped = separate_overlaps([story, answer, aside, *both])
    assert kept == [story._replace(span=(0, 5.5)), answer._replace(span=(6, 9))]
    assert overlapped == [aside, *both]


def test_praat_trigraphs_are_read_as_letters(root, load, texts):
    write_textgrid(root, text=[("caf\\e' M\\u\"ller \\shi\\:f", 1, 2)])
    assert texts() == [("café Müller \u0283i\u02d0", 1, 2)]
    write_textgrid(root, phones=[("\\sh", 0, 1), ("\u0283", 1, 2), ("\\ng", 2, 3), ("r\\`", 3, 4)])
    assert set(load(dictionary=None).classes) == {"\u0283", "\\ng", "r\\`"}


def test_words_that_are_not_aligned_are_listed(root, load):
    cues = [*TWO_CUES, ("late", 5, 6), ("yes", 1, 1.2)]  # These name no speakers.
    write(root / "talk.srt", "".join(f"0:{a:06.3f} --> 0:{b:06.3f}\n{t}\n\n" for t, a, b in cues))
    listed = {doubt.text: doubt.problem for doubt in load().origin.text.doubts}
    assert "overlap" in listed["yes"] and "outside the audio" in listed["late"]


def test_unusable_transcripts_are_listed_if_there_are_no_labels_either(root):
    write(root / "talk.txt", "high low " * 100)
    shutil.copy(root / "talk.wav", root / "other.wav")
    write(root / "other.txt", "...")
    with pytest.raises(InputError, match="no transcript could be used") as raised:
        Labeller().fit(read_corpus(root, dictionary=root.parent / "words.dict"))
    assert set(str(raised.value).splitlines()[1:-1]) == {
        "  talk: the text is far too long for the audio",
        "  other: the text is empty",
    }
    assert "labelled without" not in str(raised.value) and "rely on" not in str(raised.value)
