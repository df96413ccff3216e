from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from measureprop import SelfTrained
from measureprop.core.rows import ContextRows
from measureprop.estimators.adaptation import SpeakerAdaptation, can_adapt

N_CLASSES, WIDTH, FRAMES = 12, 6, 3000


def make_speech(n_speakers, distortion):
    """Make phones of ten frames each, which each speaker distorts by a different affine map."""
    rng = np.random.default_rng(0)
    means = 1.5 * rng.normal(size=(N_CLASSES, WIDTH))
    truth = rng.integers(N_CLASSES, size=n_speakers * FRAMES // 10).repeat(10)
    clean = (means[truth] + rng.normal(size=(len(truth), WIDTH))).reshape(n_speakers, FRAMES, -1)
    maps = np.eye(WIDTH) + distortion * rng.normal(size=(n_speakers, WIDTH, WIDTH))
    frames = clean @ maps + distortion * rng.normal(size=(n_speakers, 1, WIDTH))
    offsets, speakers = FRAMES * np.arange(n_speakers + 1), np.arange(n_speakers)
    frames = frames.reshape(-1, WIDTH).astype(np.float32)
    return ContextRows(frames, offsets, np.arange(len(truth)), 0, speakers), truth


def measure_speaker_spread(X, truth):
    speaker = np.arange(len(truth)) // FRAMES
    means = [
        [X.frames[(truth == c) & (speaker == s)].mean(axis=0) for c in range(N_CLASSES)]
        for s in X.speakers
    ]
    return np.std(means, axis=0).mean() / X.frames.std()


@pytest.mark.parametrize("unit", [1, 1000])
def test_adaptation_brings_speakers_together_in_any_unit(unit):
    X, truth = make_speech(4, distortion=0.3)
    X = replace(X, frames=unit * (X.frames + 5))
    known = np.eye(N_CLASSES)[truth]
    adapted = SpeakerAdaptation.fit(X, known).adapt(X, known)
    assert measure_speaker_spread(adapted, truth) < 0.3 * measure_speaker_spread(X, truth)


def test_a_constant_column_an_empty_class_and_a_single_frame_stay_finite():
    X, truth = make_speech(2, distortion=0.1)
    X.frames[:, 0] = 3
    X.frames[:FRAMES] = 3  # digital silence
    known = np.eye(N_CLASSES + 1)[truth]
    adaptation = SpeakerAdaptation.fit(X, known)
    assert np.isfinite(adaptation.adapt(X, known).frames).all()
    one = replace(X, centres=X.centres[-1:])
    assert_allclose(adaptation.adapt(one, known[-1:])[:], one[:], atol=0.3)


def test_wide_frames_and_unknown_speakers_are_not_adapted():
    X, _ = make_speech(1, distortion=0)
    assert can_adapt(X)
    assert not can_adapt(replace(X, speakers=None))
    assert not can_adapt(replace(X, frames=np.tile(X.frames, 20)))


def test_adaptation_improves_accuracy_on_unlabelled_and_on_new_speakers():
    X, truth = make_speech(6, distortion=0.25)
    inside, outside = np.split(X.centres, [4 * FRAMES])
    y = np.where(inside < FRAMES // 3, truth[inside], -1)
    scores = {}
    for adapt in (False, True):
        model = SelfTrained(adapt=adapt, hidden_units=32, window=[0], n_rounds=1, random_state=0)
        model.fit(replace(X, centres=inside), y, follows=inside % FRAMES > 0)
        scores[adapt] = np.array(
            [
                np.mean(model.transduction_[FRAMES:] == truth[inside][FRAMES:]),
                model.score(replace(X, centres=outside), truth[outside]),
            ]
        )
    assert (scores[True] > scores[False] + 0.02).all()
