"""Whisper's features, on a small encoder with random weights."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError, Labeller
from measureprop.features import Wav2Vec2, Whisper, mfcc
from measureprop.features.loading import Context
from measureprop.features.networks import WINDOW_MELS
from measureprop.features.whisper import cut_recording, pack_windows
from measureprop.runtime.cache import Cache
from measureprop.speech import read_audio, read_corpus
from measureprop.storage.upgrade.config import upgrade_features
from tests.helpers import SAMPLE
from tests.speech.encoding import encode, tiny_whisper

SPEECH = read_audio(SAMPLE / "dr1-fvmh0" / "si836.flac")[0]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return tiny_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture
def root(tmp_path):
    """Return a corpus of two speakers, with three labelled recordings each."""
    for speaker in ("dr1-fvmh0", "dr1-mcpm0"):
        (tmp_path / "corpus" / speaker).mkdir(parents=True)
        for audio in sorted((SAMPLE / speaker).glob("*.flac"))[:3]:
            for path in (audio, audio.with_suffix(".phn")):
                shutil.copy(path, tmp_path / "corpus" / speaker)
    return tmp_path / "corpus"


@pytest.fixture
def encoded(monkeypatch):
    """Return a list that receives the excerpts of each window that is encoded."""
    windows, original = [], Whisper.encode_window
    monkeypatch.setattr(
        Whisper, "encode_window", lambda *given: windows.append(given[1]) or original(*given)
    )
    return windows


@pytest.mark.parametrize("n_frames", [1, 2, 2998, 2999, 3000, 5800, 5801, 360_001])
def test_excerpts_fit_a_window_and_give_each_frame_its_own_time(n_frames):
    times = []
    for excerpt in cut_recording(0, n_frames):
        assert 2 * excerpt.n_states == excerpt.mels.stop - excerpt.mels.start <= WINDOW_MELS
        of_states = 10.0 * excerpt.mels.start + 20 * np.arange(excerpt.n_states)
        times.append(excerpt.to_frames(of_states[:, None])[:, 0])
    expected = 12.5 + 10 * np.arange(n_frames)
    assert_allclose(np.concatenate(times)[:-1], expected[:-1])
    assert times[-1][-1] == pytest.approx(expected[-1], abs=2.5)


def test_a_new_recording_changes_few_of_its_speakers_windows():
    def pack(numbers):
        excerpts = [cut_recording(number, 298)[0] for number in numbers]
        return {tuple(e.recording for e in own) for own in pack_windows(excerpts, range(3001))}

    before, after = pack(range(1, 3001)), pack(range(3001))
    assert max(map(len, before)) == 10 and len(before) < 330
    assert 0 < len(after - before) < 30


@pytest.mark.slow
def test_mels_and_states_are_those_of_transformers(recipe):
    transformers = pytest.importorskip("transformers")
    samples = np.tile(SPEECH, 10)[:480_000]
    inputs = transformers.WhisperFeatureExtractor()(samples, return_tensors="pt").input_features
    mels = recipe.compute_mels(samples)[:WINDOW_MELS]
    assert_allclose(mels, inputs[0].T, atol=1e-3)
    whole = transformers.WhisperModel.from_pretrained(recipe.model).encoder
    states = whole(inputs, output_hidden_states=True).hidden_states
    expected = np.hstack([state[0].detach() for state in states[1:6]])
    assert_allclose(recipe.encode_mels(mels), expected, atol=0.02, rtol=0.01)
    assert len(recipe._network[1].layers) == 5


@pytest.mark.slow
def test_wav2vec2_pads_for_whisper_only_if_asked_to(recipe):
    short, full = (Wav2Vec2(model=recipe.model, layer=1, full_window=one) for one in (False, True))
    lengths = []
    for own in (short, full):
        own._network[1].conv1.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[2]))
    frames = [own.extract(SPEECH, 1).astype(float) for own in (short, full)]
    assert lengths[0] < 1000 and lengths[1:] == [WINDOW_MELS]
    assert frames[0].shape == frames[1].shape == (len(mfcc(SPEECH, 16000)), 24)
    assert np.corrcoef(frames[0].ravel(), frames[1].ravel())[0, 1] > 0.9
    assert short.extraction_key() != full.extraction_key()


def test_the_wav2vec2_of_a_release_keeps_its_padding():
    stored = {"_target_": "measureprop.features.wav2vec2.Wav2Vec2"}
    assert upgrade_features(stored)["full_window"] is True
    assert upgrade_features(stored | {"full_window": False})["full_window"] is False
    assert upgrade_features({"name": "none"}) == {"name": "none"}


@pytest.mark.slow
def test_each_speaker_has_windows_of_their_own_which_are_cached(recipe, root, tmp_path, encoded):
    context = Context(Cache(tmp_path / "cache"))
    dataset = encode(read_corpus(root), context, recipe)
    assert [[excerpt.recording for excerpt in own] for own in encoded] == [[0, 1, 2], [3, 4, 5]]
    assert dataset.rows[:].var(axis=0).mean() == pytest.approx(1, abs=0.3)
    for recording in dataset.origin.recordings:
        assert_array_equal(recording.phone_features, dataset.rows[recording.frames])
        assert recording.boundary_features.shape == (len(recording.cepstra), 32)

    soundfile.write(root / "dr1-mcpm0" / "z.wav", SPEECH[:8000], 16000)
    encode(read_corpus(root), context, recipe)
    assert [[excerpt.recording for excerpt in own] for own in encoded[2:]] == [[3, 4, 5, 6]]


@pytest.mark.slow
def test_an_interrupted_run_resumes(recipe, root, tmp_path, encoded, monkeypatch):
    context, original = Context(Cache(tmp_path / "cache")), Whisper.encode_window

    def interrupt(*given):
        if encoded:
            raise KeyboardInterrupt
        return original(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Whisper, "encode_window", interrupt)
        encode(read_corpus(root), context, recipe)
    encode(read_corpus(root), context, recipe)
    assert len(encoded) == 2


@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits(recipe, root, tmp_path):
    soundfile.write(root / "long.wav", np.tile(SPEECH, 15), 16000)
    soundfile.write(root / "one_frame.wav", SPEECH[:400], 16000)
    one, three = (
        encode(read_corpus(root), Context(Cache(tmp_path / str(n)), n_threads=n), recipe).rows[:]
        for n in (1, 3)
    )
    assert np.isfinite(one).all()
    assert_array_equal(one, three)


@pytest.mark.slow
def test_a_saved_model_gives_the_features_of_its_fit(recipe, root, tmp_path):
    labeller = Labeller("logistic", features=recipe).fit(read_corpus(root, holdout=0))
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    again = loaded.prepare(read_corpus(root / "dr1-mcpm0")).origin.recordings
    for old, new in zip(labeller.dataset_.origin.recordings[3:], again, strict=True):
        assert_array_equal(new.phone_features, old.phone_features)
        assert_array_equal(new.boundary_features, old.boundary_features)


@pytest.mark.slow
def test_a_copy_elsewhere_in_a_window_is_found(recipe, root, context):
    original = min((root / "dr1-fvmh0").glob("*.flac"))
    for suffix in (".flac", ".phn"):
        shutil.copy(original.with_suffix(suffix), original.with_name(f"z{suffix}"))
    assert encode(read_corpus(root), context, recipe).origin.details["repeated_recordings"] == 1


@pytest.mark.slow
def test_a_warm_cache_needs_no_torch(recipe, root, tmp_path):
    encode(read_corpus(root), Context(Cache(tmp_path / "cache")), recipe)
    script = f"""
import sys
from measureprop import Labeller, Runtime
from measureprop.features import Whisper
from measureprop.speech import read_corpus
labeller = Labeller(features={recipe!r}, runtime=Runtime(cache_dir={str(tmp_path / "cache")!r}))
labeller.prepare(read_corpus({str(root)!r}))
print({{"torch", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.slow
def test_a_model_that_does_not_suit_is_refused(recipe, tmp_path):
    with pytest.raises(InputError, match="at most 6"):
        replace(recipe, layers=[7]).prepare("cpu")
    with pytest.raises(InputError, match="sample_rate=16000"):
        replace(recipe, sample_rate=8000).prepare("cpu")
    folder = shutil.copytree(recipe.model, tmp_path / "deeper")
    config = json.loads((folder / "config.json").read_text()) | {"encoder_layers": 8}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="lack weights"):
        Whisper(model=str(folder), layers=[8]).prepare("cpu")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Can't load the encoder"):
        Whisper(model=str(folder)).prepare("cpu")


def test_another_kind_of_encoder_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "hubert"}')
    with pytest.raises(InputError, match="not a Whisper model"):
        Whisper(model=str(tmp_path)).extraction_key()


@pytest.mark.parametrize("bad", [{"layers": []}, {"boundary_layers": 2}, {"deltas": 1}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Whisper(**bad)


def test_a_folder_may_be_a_path_or_lie_in_the_home_folder(tmp_path):
    assert Whisper(model=tmp_path).model == str(tmp_path)
    assert Whisper(model="~/whisper").model == str(Path.home() / "whisper")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="Install the 'speech' extra"):
        Whisper().extraction_key()


def test_a_model_that_cannot_be_downloaded_gets_advice(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"whisper-base.*Without a network"):
        Whisper().extraction_key()
