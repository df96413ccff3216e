"""Alignment keeps a transcript's words and phones, unless it is clearly another recording's."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile

from benchmarks.aligned_speech import read_utterances, write_tree
from measureprop import Labeller, MeasurePropagation
from measureprop.speech import read_corpus
from measureprop.speech.alignment import doubts
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from tests.helpers import SAMPLE
from tests.voice import PHONE_SECONDS, Voice, phones_in


def fit(root, **options):
    labeller = Labeller(MeasurePropagation(), calibrate=False)
    return labeller.fit(read_corpus(root, **{"holdout": 0} | options))


def write_dictionary(path, entries):
    path.write_text("".join(f"{word}\t{phones}\n" for word, phones in entries.items()), "utf-8")
    return path


def list_problems(predictions, name):
    table = predictions.doubts()
    return table.problem[table.recording == name].tolist()


def say_phone_strings(voice, count, n_syllables):
    said = [voice.syllables(n_syllables) for _ in range(count)]
    for number, sounds in enumerate(said):
        voice.say(f"r{number}", sounds, " ".join(sounds))
    return said


@pytest.fixture
def voice(tmp_path):
    return Voice(tmp_path / "corpus")


@pytest.fixture(scope="module")
def sentences():
    """Real sentences, with their phones as their texts."""
    speakers = ("dr1-fvmh0", "dr1-mcpm0", "dr2-faem0", "dr2-marc0")
    utterances = [u for name in speakers for u in read_utterances(SAMPLE / name)]
    spoken = ([s.label for s in u.phones if s.label != "sil"] for u in utterances)
    return [u._replace(text=" ".join(own)) for u, own in zip(utterances, spoken, strict=True)]


def test_words_and_tones_stay_as_typed(voice, tmp_path):
    entries = {"sa˥": "s a1", "sa˩": "s a2", "fi": "f i", "fi:": "f i\u02d0", "$u": "X u"}
    sounds = dict(zip(entries, ("sa", "sa", "fi", "fi", "xu"), strict=True))
    texts = [voice.rng.permutation(list(entries)).tolist() for _ in range(8)]
    for number, words in enumerate(texts):
        voice.say(f"r{number}", "".join(map(sounds.get, words)), ", ".join(words) + ".")
    predictions = fit(voice.folder, dictionary=write_dictionary(tmp_path / "d", entries)).predict()
    assert predictions.words().word.tolist() == [word for words in texts for word in words]
    for number, words in enumerate(texts):
        assert phones_in(predictions, f"r{number}") == " ".join(map(entries.get, words))


def test_stress_is_dropped_only_to_match_the_labels(voice, tmp_path):
    dictionary = write_dictionary(tmp_path / "d", {"SASI": "S A1 S I0", "FIXA": "F I1 X A0"})
    for is_labelled, phones in ((False, "S A1 S I0 F I1 X A0"), (True, "s a s i f i x a")):
        for number in range(8):
            voice.say(f"r{number}", "sasifixa", "sasi fixa", is_labelled=is_labelled and number < 3)
        assert phones_in(fit(voice.folder, dictionary=dictionary).predict(), "r7") == phones


def test_a_saved_model_splits_new_texts_by_its_dictionary(voice, tmp_path):
    entries = {"一": "s u f a", "二": "x i", "二三": "f e s i", "si'": "s e"}
    for number in range(8):
        words = voice.rng.permutation(list(entries))
        voice.say(f"r{number}", "".join(map(entries.get, words)).replace(" ", ""), " ".join(words))
    fit(voice.folder, dictionary=write_dictionary(tmp_path / "d", entries)).save(tmp_path / "model")
    Voice(tmp_path / "new").say("n", "fesisufaxisefo", "二三一二\u3002 si' fo")
    new = read_corpus(tmp_path / "new", dictionary=write_dictionary(tmp_path / "e", {"fo": "f o"}))
    predictions = Labeller.load(tmp_path / "model").predict(new)
    assert predictions.words().word.tolist() == ["二三", "一", "二", "si'", "fo"]
    assert phones_in(predictions, "n") == "f e s i s u f a x i s e f o"
    assert f"{doubts.UNSEEN_PHONES}: o" in list_problems(predictions, "n")


def test_an_unseen_letter_becomes_a_phone_of_that_name(voice):
    for number in range(12):
        word = voice.syllables(3)
        voice.say(f"r{number}", word, word, is_labelled=True)
    voice.say("new", "sofisa", "Söfisa")
    predictions = fit(voice.folder).predict()
    assert phones_in(predictions, "new") == "s ö f i s a"
    assert list_problems(predictions, "new") == [f"{doubts.UNSEEN_LETTERS}: ö"]
    assert any("ö" in note for note in predictions.notes)


def test_a_phone_that_the_model_lacks_keeps_its_name(voice, tmp_path):
    say_phone_strings(voice, 12, 3)
    Voice(tmp_path / "new").say("n", "sofasi", "s o f a3 s i")
    predictions = fit(voice.folder, transcripts="phones").predict(read_corpus(tmp_path / "new"))
    assert phones_in(predictions, "n") == "s o f a3 s i"
    assert list_problems(predictions, "n") == [f"{doubts.UNSEEN_PHONES}: {p}" for p in ("o", "a3")]


def test_a_saved_model_holds_no_transcript_and_no_order_of_words(voice, tmp_path):
    words = [voice.syllables(3) for _ in range(12)]
    for number, word in enumerate(words):
        voice.say(f"r{number}", word, word, is_labelled=number > 0)
    fit(voice.folder).save(tmp_path / "model")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir())
    assert not any(word.encode(code) in stored for word in words for code in ("ascii", "utf-32-le"))
    counts = np.load(next((tmp_path / "model").glob("*letters.counts*"))).tolist()
    assert counts == sorted(counts)
    predictions = Labeller.load(tmp_path / "model").predict(read_corpus(voice.folder))
    assert phones_in(predictions, "r0") == " ".join(words[0])


@pytest.mark.parametrize("n_syllables", [2, 4, 8])
def test_swapped_transcripts_are_listed_first_and_kept_out_of_training(voice, n_syllables):
    said = say_phone_strings(voice, 24, n_syllables)
    swapped = ["r0", "r1", "r2"]
    for number, name in enumerate(swapped):
        voice.say(name, said[number], " ".join(said[number + 5]))
    learnt_from = []

    class Recorder(MeasurePropagation):
        def fit(self, X, y, **options):
            learnt_from.append(np.array(y) >= 0)
            return super().fit(X, y, **options)

    labeller = Labeller(Recorder(), calibrate=False)
    predictions = labeller.fit(read_corpus(voice.folder, transcripts="phones")).predict()
    groups = labeller.dataset_.groups
    assert len(np.unique(groups[learnt_from[-1]])) == len(said) - len(swapped)
    table = predictions.doubts()
    assert sorted(table.recording[table.doubt > doubts.MAX_LOCAL_DOUBT]) == swapped
    for number, sounds in enumerate(said[3:], start=3):
        assert phones_in(predictions, f"r{number}") == " ".join(sounds)
    if n_syllables > 2:
        assert [phones_in(predictions, name) for name in swapped] == list(map(" ".join, said[:3]))


def test_a_sentence_keeps_its_phones_amid_untranscribed_speech(sentences, tmp_path):
    root = write_tree(tmp_path, sentences, [])
    for own, other in zip(sentences[::8], sentences[3::8], strict=True):
        talk, sentence = (soundfile.read(u.audio)[0] for u in (other, own))
        soundfile.write(root / f"{own.name}.flac", np.hstack([talk, sentence, talk]), 16000)
    predictions = fit(root, transcripts="phones").predict()
    assert predictions.doubts().doubt.max() < 100
    for own in sentences[::8]:
        assert own.text in phones_in(predictions, own.name)
        assert list_problems(predictions, own.name).count(doubts.NOT_WRITTEN) >= 2


def test_a_model_keeps_right_texts_in_noise_and_between_long_pauses(sentences, tmp_path):
    labeller = fit(write_tree(tmp_path / "clean", sentences[:24], []), transcripts="phones")
    rng = np.random.default_rng(0)
    for name, n_silent, noise in (("noisy", 0, 0.3), ("padded", 80_000, 0.01)):
        root = write_tree(tmp_path / name, sentences[16:], [])
        for path in sorted(root.rglob("*.flac")):
            sound = soundfile.read(path)[0]
            padded = np.pad(sound, n_silent)
            soundfile.write(path, padded + rng.normal(0, noise * sound.std(), len(padded)), 16000)
        assert labeller.predict(read_corpus(root)).doubts().doubt.max() < 100


def test_transcripts_that_are_all_shifted_by_one_recording_are_reported(sentences, tmp_path):
    texts = np.roll([utterance.text for utterance in sentences], 1)
    shifted = [u._replace(text=text) for u, text in zip(sentences, texts, strict=True)]
    predictions = fit(write_tree(tmp_path, shifted, []), transcripts="phones").predict()
    assert doubts.UNCHECKED_ADVICE in predictions.notes
    assert (predictions.doubts().problem == doubts.ALL_TEXTS_POOR).sum() == len(shifted)
    assert predictions.confidence.mean() < 0.5


def test_held_out_word_boundaries_count_only_if_exported_recordings_have_them(voice, tmp_path):
    """The two words sound alike where they meet, so only a word tier can place that boundary."""
    dictionary = write_dictionary(tmp_path / "d", {"sa": "s a", "ef": "e f"})

    def add_words(name, n_long):
        times = PHONE_SECONDS * np.array([1, 2 + n_long, 9])
        spans = pairwise(times)
        phones = [(0, 1, "sil"), (1, 2, "s"), (2, 2 + n_long, "a"), (2 + n_long, 8, "e")]
        phones += [(8, 9, "f"), (9, 10, "sil")]
        tiers = [
            Tier("words", [Segment(*span, w) for span, w in zip(spans, ("sa", "ef"), strict=True)]),
            Tier(
                "phones", [Segment(a * PHONE_SECONDS, b * PHONE_SECONDS, p) for a, b, p in phones]
            ),
        ]
        grid = TextGrid(
            tiers if name.startswith("labelled") else tiers[:1], (0, 10 * PHONE_SECONDS)
        )
        (voice.folder / f"{name}.TextGrid").write_text(format_textgrid(grid), "utf-8")

    def score():
        return fit(voice.folder, dictionary=dictionary, holdout=0.4).score()["aligned_accuracy"]

    voice.say("new", "saaaaaaf", "sa ef")
    for number in range(16):
        voice.say(f"labelled{number}", "saaaaaaf", "sa ef")
        add_words(f"labelled{number}", (1, 5)[number % 2])
    with_plain_text = score()
    add_words("new", 3)
    assert with_plain_text < 0.9 and score() > 0.95
