"""Speech features, against reference implementations."""

import numpy as np
import pytest
import python_speech_features
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import scale

from measureprop import InputError
from measureprop.core.rows import ContextRows
from measureprop.features import mfcc, plp
from measureprop.features.framing import Moments, append_deltas
from measureprop.features.wav2vec2 import Wav2Vec2
from measureprop.speech import read_audio
from tests.helpers import SAMPLE

SPEECH = read_audio(SAMPLE / "dr1-fvmh0" / "si836.flac")[0]


def test_mfcc_and_deltas_of_a_long_recording_match_the_library():
    samples = np.tile(SPEECH, 7)
    ours = mfcc(samples, 16000)
    assert ours.shape == (1 + (len(samples) - 400) // 160, 13) and len(ours) > 2000
    assert_allclose(
        ours,
        python_speech_features.mfcc(samples.astype(float) * 32768, winfunc=np.hamming)[: len(ours)],
        atol=1e-3,  # We compute in float32, and the coefficients reach 100.
    )
    assert_allclose(
        append_deltas(ours, 1)[:, 13:], python_speech_features.delta(ours, 2), atol=1e-5
    )


@pytest.mark.parametrize("rate", [4000, 8000, 22050, 44100])
def test_mfcc_matches_the_library_at_any_rate_and_in_digital_silence(rate):
    samples = np.concatenate([SPEECH[:20000], np.zeros(5000), 1e-4 * SPEECH[20000:30000]])
    ours, options = mfcc(samples, rate), {"nfft": 1 << (rate // 40).bit_length()}
    theirs = python_speech_features.mfcc(samples * 32768, rate, winfunc=np.hamming, **options)
    assert_allclose(ours, theirs[: len(ours)], atol=5e-3)


def test_moments_pool_recordings_and_leave_a_constant_column_at_zero():
    frames = np.random.default_rng(0).normal([0, 1e4, -36], [1, 0.1, 0], (50, 3)).astype("f4")
    moments = Moments()
    for part in np.split(frames, [1, 30]):
        moments.add(part)
    assert_allclose(moments.standardise(frames), scale(frames.astype(float)), atol=1e-6)


@pytest.mark.parametrize(("name", "channel"), [("pcm16_ref", None), ("ulaw_2ch_8k_ref", 1)])
def test_plp_matches_kaldi(shared, name, channel):
    reference = np.loadtxt(shared / "reference" / f"plp_{name}{'_channel1' if channel else ''}.txt")
    assert_allclose(
        plp(*read_audio(shared / f"data/format-samples/sphere-made/{name}.wav", channel)),
        reference,
        rtol=0,
        atol=1e-3,
    )


@pytest.mark.parametrize("features", [mfcc, plp])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_silence_is_finite_at_any_rate(features, rate):
    frames = features(np.zeros(rate), rate)
    assert frames.shape == (98, 13) and np.isfinite(frames).all()


@pytest.mark.parametrize("features", [mfcc, plp])
@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros((900, 2)), "one channel"),
        (np.zeros(900, np.int16), "floats"),
        (np.zeros(9), "too short"),
        (np.full(900, np.nan), "NaN"),
        (np.full(900, -1e20), r"in \[-1, 1\]; one has the magnitude 1e\+20"),
    ],
)
def test_bad_samples_are_refused(features, samples, cause):
    with pytest.raises(InputError, match=cause):
        features(samples, 16000)


def test_context_never_crosses_utterances():
    rows = ContextRows(np.arange(5.0)[:, None], np.array([0, 2, 5]), np.array([0, 1, 2, 4]), 1)
    assert_array_equal(rows[:], [[0, 0, 1], [0, 1, 1], [2, 2, 3], [3, 4, 4]])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_wav2vec2_states_lie_on_the_frame_grid():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    recipe = Wav2Vec2()
    frames = recipe.extract(SPEECH, 2).astype(float)
    assert frames.shape == (len(mfcc(SPEECH, 16000)), 768)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(recipe.model)(
        SPEECH, sampling_rate=16000, return_tensors="pt"
    )
    with torch.inference_mode():
        states = transformers.AutoModel.from_pretrained(recipe.model)(
            **inputs, output_hidden_states=True
        ).hidden_states[4][0]
    assert_allclose(frames[::2], states.numpy(), atol=0.05)
    chunked = Wav2Vec2(chunk_seconds=1.5).extract(SPEECH, 2).astype(float)
    agreement = [
        np.corrcoef(np.roll(chunked, shift, axis=0).ravel(), frames.ravel())[0, 1]
        for shift in (-1, 0, 1)
    ]
    assert np.argmax(agreement) == 1 and agreement[1] > 0.9
    both = Wav2Vec2(layer=[1, 4]).extract(SPEECH, 2)
    assert_allclose(both[:, 768:], frames, atol=0.01)
    with pytest.raises(InputError, match="at most 12"):
        Wav2Vec2(layer=13).extract(SPEECH, 2)


def test_an_encoders_revision_is_in_its_cache_key_and_is_enforced(tmp_path):
    pytest.importorskip("transformers")
    pinned = Wav2Vec2().pinned_settings()
    assert len(pinned["revision"]) == 40 and pinned["revision"] in Wav2Vec2().extraction_key()
    assert Wav2Vec2(**pinned).extraction_key() == Wav2Vec2().extraction_key()
    (tmp_path / "config.json").write_text("{}")
    pinned = Wav2Vec2(model=str(tmp_path)).pinned_settings()
    (tmp_path / "config.json").write_text("{ }")
    with pytest.raises(InputError, match="not those of revision"):
        Wav2Vec2(model=str(tmp_path), **pinned).extraction_key()


def test_an_encoder_that_pools_its_states_stays_aligned_in_time(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch").manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.SEWConfig(num_hidden_layers=2, num_conv_pos_embeddings=2, **sizes)
    transformers.SEWModel(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    click = np.zeros(48000, np.float32)
    click[32000:32800] = np.random.default_rng(0).uniform(-0.5, 0.5, 800)
    frames = Wav2Vec2(model=str(tmp_path), layer=0).extract(click, 1).astype(float)
    change = np.linalg.norm(frames - np.median(frames, axis=0), axis=1)[20:-20]
    assert 20 + change.argmax() == pytest.approx(202, abs=6)
