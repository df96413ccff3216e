"""Aligning a list of words in one recording, and very small corpora, without labels."""

import numpy as np
import pytest
import soundfile

from measureprop.speech.alignment import flat_start
from measureprop.speech.formats.silence import fill_digital_silence
from tests.speech.test_transcripts_are_kept import fit
from tests.voice import PHONE_SECONDS, RATE, Voice, phones_in

TEXTS = {
    "letters": ("words", "\n".join),
    "letters on one line": ("words", " ".join),
    "phones": ("phones", lambda words: "\n".join(map(" ".join, words))),
    "phones on one line": ("phones", lambda words: " ".join("".join(words))),
}


def say_list(voice, n_words, write_text, name="list"):
    """Say words with pauses of 0.5 to 1.3 s between them, and return all the sounds."""
    words = [voice.syllables(voice.rng.integers(1, 4)) for _ in range(n_words)]
    sounds = "".join(word + " " * voice.rng.integers(4, 12) for word in words)
    voice.say(name, sounds, write_text(words))
    return sounds


def assert_aligned(predictions, sounds, name="list"):
    assert phones_in(predictions, name) == " ".join(sounds.replace(" ", ""))
    found = predictions.to_frame().query("recording == @name and prediction != 'sil'")
    starts = PHONE_SECONDS * (1 + np.flatnonzero(np.array(list(sounds)) != " "))
    assert np.mean(np.abs(found.start - starts) < 0.04) > 0.95


@pytest.mark.parametrize("form", TEXTS)
def test_a_word_list_in_one_recording_is_aligned(tmp_path, form):
    transcripts, write_text = TEXTS[form]
    sounds = say_list(Voice(tmp_path), 40, write_text)
    predictions = fit(tmp_path, transcripts=transcripts).predict()
    assert_aligned(predictions, sounds)
    assert predictions.doubts().empty


@pytest.mark.slow
def test_a_list_of_several_minutes_is_trained_on_in_windows(tmp_path):
    sounds = say_list(Voice(tmp_path), 300, TEXTS["phones on one line"][1])
    assert len(sounds.replace(" ", "")) * PHONE_SECONDS * 100 > flat_start.MAX_WHOLE_FRAMES
    assert_aligned(fit(tmp_path, transcripts="phones").predict(), sounds)


def test_digital_silence_within_the_pauses_does_no_harm(tmp_path):
    sounds = say_list(Voice(tmp_path), 40, "\n".join)
    blocks = soundfile.read(tmp_path / "list.wav")[0].reshape(-1, round(PHONE_SECONDS * RATE))
    blocks[[f"  {sounds}  "[i : i + 3] == "   " for i in range(len(blocks))]] = 0
    soundfile.write(tmp_path / "list.wav", blocks.ravel(), RATE)
    assert_aligned(fit(tmp_path).predict(), sounds)


def test_silence_is_never_filled_with_speech_and_sound_is_left_alone():
    vowel = 0.3 * np.sin(np.arange(8000) / 5)
    filled = fill_digital_silence(np.pad(vowel, 1600), 160)
    assert np.array_equal(filled[1600:-1600], vowel)
    assert 0 < filled[:1600].std() < vowel.std() / 50
    assert not fill_digital_silence(np.zeros(8000), 160).any()


@pytest.mark.parametrize("n_recordings", [1, 2])
def test_one_or_two_short_recordings_are_enough(tmp_path, n_recordings):
    voice = Voice(tmp_path)
    said = {f"r{i}": say_list(voice, 8, " ".join, f"r{i}") for i in range(n_recordings)}
    predictions = fit(tmp_path).predict()
    for name, sounds in said.items():
        assert_aligned(predictions, sounds, name)
