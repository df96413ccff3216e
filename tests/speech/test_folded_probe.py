"""A probe that scores each span of time from the other folds."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.folded_probe import FoldedProbe
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.recording import Recording

LEXICON = Lexicon(phones=["sil", "a", "e", "i", "k", "t"], pause=0)
ALL = slice(None)


def make_recording(features):
    recording = Recording("only", Path("only.wav"), "speaker", frames=slice(0, len(features)))
    recording.cepstra = recording.phone_features = features.astype(np.float32)
    return recording


def fit(recording, phones, n_threads=1):
    states = {recording.name: N_STATES * phones + np.arange(len(phones)) % N_STATES}
    return FoldedProbe.fit([recording], states, LEXICON, "phone_features", 5.0, n_threads)


@pytest.mark.parametrize("n_frames", [200, 1500])
def test_one_recording_is_not_scored_by_a_probe_that_has_seen_it(n_frames):
    rng = np.random.default_rng(0)
    recording = make_recording(rng.normal(size=(n_frames, 300)))
    phones = rng.integers(6, size=n_frames)

    def measure_accuracy(probe):
        return np.mean(probe.scores(recording, ALL).argmax(axis=1) // N_STATES == phones)

    probe = fit(recording, phones)
    assert measure_accuracy(probe) < 0.25 and measure_accuracy(probe.without_folds()) > 0.5
    assert_array_equal(
        fit(recording, phones, 3).scores(recording, ALL), probe.scores(recording, ALL)
    )


def test_a_vowel_that_only_one_fold_has_is_scored_like_the_other_vowels():
    rng = np.random.default_rng(0)
    phones = rng.choice([0, 1, 2, 4, 5], 1200)
    phones[:20] = 3
    is_vowel = np.isin(phones, (1, 2, 3))
    recording = make_recording(rng.normal(size=(1200, 8)) + 3 * is_vowel[:, None])
    scores = fit(recording, phones).scores(recording, slice(0, 20))[:, ::N_STATES].mean(axis=0)
    assert scores[3] > -2 and scores[[0, 4, 5]].max() < -10
