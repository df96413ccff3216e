"""TIMIT in each of the folder layouts that it is distributed in."""

import shutil

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError
from measureprop.core.dataset import draw_labelled
from measureprop.datasets import timit
from measureprop.datasets.timit import Timit
from measureprop.features.recipes import Mfcc
from tests.helpers import SAMPLE
from tests.speech.encoding import encode

# Real speakers: two of train, one of dev, one of the core test, and one of the rest of TEST.
SPEAKERS = [
    ("train", "fcjf0"),
    ("train", "mdac0"),
    ("test", "faks0"),
    ("test", "mdab0"),
    ("test", "mrjo0"),
]
LAYOUTS = {
    "lower": ("timit/{part}/dr1/{speaker}/{sentence}", {".wav": "NIST"}),
    "upper": ("TIMIT/{part}/DR1/{speaker}/{sentence}", {".WAV": "NIST"}),
    "kaggle": ("DATA/{part}/DR1/{speaker}/{sentence}", {".WAV": "NIST", ".WAV.wav": "WAV"}),
    "nltk": ("timit/dr1-{speaker}/{sentence}", {".wav": "WAV", ".sph": "NIST"}),
}


def write_layout(root, layout):
    pattern, copies = LAYOUTS[layout]
    case = str.upper if pattern[0].isupper() else str.lower
    for (part, speaker), source in zip(
        SPEAKERS[: 4 if layout == "nltk" else 5], sorted(SAMPLE.glob("dr*")), strict=False
    ):
        for sentence, audio in zip(
            ("sa1", "si1", "sx2"), sorted(source.glob("*.flac")), strict=False
        ):
            stem = root / case(pattern.format(part=part, speaker=speaker, sentence=sentence))
            stem.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(audio.with_suffix(".phn"), f"{stem}{case('.phn')}")
            for suffix, container in copies.items():
                soundfile.write(
                    f"{stem}{suffix}", *soundfile.read(audio, dtype="int16"), format=container
                )
    return str(root)


def test_every_layout_gives_the_same_frames(tmp_path, context):
    first, *others = (
        encode(Timit(write_layout(tmp_path / layout, layout)), context) for layout in LAYOUTS
    )
    assert first.details == {"is_sample": False, "speakers": {"train": 2, "dev": 1, "test": 1}}
    assert first.title == "Part of TIMIT" and len(first.origin.recordings) == 8
    for other in others:
        assert_array_equal(other.rows[:], first.rows[:])
        assert_array_equal(other.outside.rows[:], first.outside.rows[:])
        assert_array_equal(other.labels, first.labels)
    assert (
        len(encode(Timit(str(tmp_path / "upper"), include_sa=True), context).origin.recordings)
        == 12
    )


def test_sample_only_leaves_out_the_other_speakers_of_the_corpus(tmp_path, context, monkeypatch):
    monkeypatch.setenv("TIMIT_ROOT", write_layout(tmp_path, "lower"))
    for speaker in SAMPLE.glob("dr*"):
        shutil.copytree(speaker, tmp_path / "timit" / "train" / speaker.name.replace("-", "/"))
    assert encode(Timit(), context).title == "Part of TIMIT"
    ours, sample = encode(Timit(sample_only=True), context), encode(Timit(str(SAMPLE)), context)
    assert ours.title == "TIMIT sample"
    assert_array_equal(ours.rows[:], sample.rows[:])


def test_the_sample_is_recognised_by_its_speakers(tmp_path, context, monkeypatch):
    monkeypatch.setenv("TIMIT_ROOT", str(shutil.copytree(SAMPLE, tmp_path / "elsewhere")))
    dataset = encode(Timit(), context)
    assert dataset.details == {"is_sample": True, "speakers": {"train": 11, "dev": 2, "test": 3}}
    assert dataset.rows.shape[1] == 182 and len(set(dataset.origin.scored_as)) == 39
    assert np.mean(dataset.origin.scored_as[dataset.outside.labels] == "sil") == pytest.approx(
        0.23, abs=0.005
    )
    small, large = (
        draw_labelled(dataset, fraction=f, labels_per_class=None, seed=1) for f in (0.005, 0.05)
    )
    assert set(small) < set(large) and not dataset.split[large].any()
    assert (len(timit.CORE_TEST), len(timit.STANDARD_DEV)) == (24, 50)


def test_each_speakers_frames_are_standardised(context):
    store = encode(Timit(), context, Mfcc(normalize="speaker")).origin.store
    frames = store.frames[store.repeat_per_frame([r.speaker for r in store.recordings]) == "marc0"]
    assert_allclose([frames.mean(axis=0), frames.std(axis=0) - 1], 0, atol=1e-4)


def test_a_wrong_root_is_an_error_and_does_not_fall_back_on_the_sample(
    tmp_path, context, monkeypatch
):
    for root in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="TRAIN/DR1"):
            encode(Timit(str(root)), context)
    with pytest.raises(InputError, match="both TRAIN and TEST"):
        encode(Timit(write_layout(tmp_path, "lower") + "/timit/train"), context)
    next(tmp_path.rglob("si1.phn")).unlink()
    with pytest.raises(InputError, match=r"si1\.wav has no \.phn"):
        encode(Timit(str(tmp_path)), context)
    monkeypatch.setattr(timit, "BUNDLED_SAMPLE", tmp_path / "absent")
    with pytest.raises(InputError, match="LDC93S1"):
        encode(Timit(), context)


def test_a_label_that_is_not_a_timit_phone_is_named(tmp_path, context):
    root = write_layout(tmp_path, "lower")
    (tmp_path / "timit/train/dr1/fcjf0/si1.phn").write_text("0 8000 h#\n8000 16000 xx\n")
    with pytest.raises(InputError, match=r"si1\.wav holds 'xx'"):
        encode(Timit(root), context)
