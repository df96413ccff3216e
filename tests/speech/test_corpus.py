"""Splitting and encoding a corpus, and reading Switchboard."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

from measureprop import InputError
from measureprop.core.dataset import DEV, POOL, TEST, UNLABELED, Dataset
from measureprop.datasets.switchboard import Switchboard
from measureprop.features.choice import Features
from measureprop.features.recipes import Mfcc, Plp
from measureprop.runtime.cache import Cache
from measureprop.speech import Corpus
from measureprop.speech.encoder import SpeechEncoder
from tests.helpers import SAMPLE, speech_tree
from tests.speech.encoding import encode


def test_whole_utterances_are_held_out_by_seed(tmp_path, context):
    source = Corpus(root=str(speech_tree(tmp_path)))
    first, second = encode(source, context), encode(source, replace(context, seed=1))
    roles = [set(first.split[r.frames]) - {UNLABELED} for r in first.origin.recordings]
    assert [roles.count({role}) for role in (POOL, DEV, TEST)] == [7, 1, 2]
    assert first.fingerprint == second.fingerprint and (first.split != second.split).any()
    assert not np.isin(encode(replace(source, holdout=0), context).split, (DEV, TEST)).any()


def test_shares_of_the_unlabelled_recordings_are_nested(tmp_path, context):
    source = Corpus(root=str(speech_tree(tmp_path)))
    shares = [
        {r.name for r in encode(replace(source, unlabeled_fraction=f), context).origin.recordings}
        for f in (0, 0.5, 1)
    ]
    assert shares[0] < shares[1] < shares[2]


def test_a_resampled_stereo_file_matches_its_original_and_silence_stays_finite(tmp_path, context):
    root = speech_tree(tmp_path)
    samples = soundfile.read(SAMPLE / "dr1-fvmh0/si836.flac")[0]
    soundfile.write(root / "wide.wav", np.tile(resample_poly(samples, 441, 160)[:, None], 2), 44100)
    soundfile.write(root / "zeros.wav", np.zeros(8000), 16000)
    with pytest.raises(InputError, match=r"wide\.wav has 2 channels"):
        encode(Corpus(root=str(root)), context)
    features = Mfcc(normalize="utterance")
    store = encode(Corpus(root=str(root), channel=0), context, features).origin.store
    frames = {recording.name: store.frames[recording.frames] for recording in store.recordings}
    assert np.corrcoef(frames["wide"].ravel(), frames["dr1-fvmh0/si836"].ravel())[0, 1] > 0.95
    assert np.isfinite(frames["zeros"]).all()


def test_a_bad_file_is_named_and_finished_features_are_kept(tmp_path, context, monkeypatch):
    root, context = (
        speech_tree(tmp_path / "speech"),
        replace(context, cache=Cache(tmp_path / "cache")),
    )
    (root / "broken.wav").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"(?s)broken\.wav.*skip_unreadable"):
        encode(Corpus(root=str(root)), context)
    monkeypatch.setattr(Mfcc, "extract", None)
    dataset = encode(Corpus(root=str(root), skip_unreadable=True), context)
    assert len(dataset.origin.recordings) == 16 and "broken.wav" in dataset.details["skipped"][0]


def test_labels_are_found_in_another_folder_and_in_a_shared_ctm(tmp_path, context):
    root = speech_tree(tmp_path / "a")
    expected = encode(Corpus(root=str(root)), context).labels
    lines = []
    for number, path in enumerate(sorted(root.rglob("*.phn"))):
        if number % 2:
            (root / "labels" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.move(path, root / "labels" / path.parent.name)
        else:
            rows = map(str.split, path.read_text().splitlines())
            lines += [
                f"{path.stem} 1 {int(a) / 16000} {(int(b) - int(a)) / 16000} {label}\n"
                for a, b, label in rows
            ]
            path.unlink()
    (root / "all.ctm").write_text("".join(lines))
    assert_array_equal(encode(Corpus(root=str(root)), context).labels, expected)


def write_switchboard(root, utterances):
    """Join `utterances` into one conversation, and make the first ten STP segments too."""
    (root / "stp").mkdir(parents=True)
    sides, table = [np.zeros(0), np.zeros(0)], ["segment\tconversation\tside\tstart\tend"]
    for number, audio in enumerate(utterances):
        samples, side = resample_poly(soundfile.read(audio)[0], 1, 2), number % 2
        name, start = f"sw2001{'AB'[side]}-ws96-i-{number:04}", len(sides[side]) / 8000
        sides[side] = np.concatenate([sides[side], samples])
        if number < 10:
            rows = [line.split() for line in audio.with_suffix(".phn").read_text().splitlines()]
            labels = [
                "?" if i == 3 else label.upper() if label == "h#" else label + "_vl" * (i % 4 == 1)
                for i, (_, _, label) in enumerate(rows)
            ]
            body = "".join(
                f"{int(row[1]) / 16000:.6f} 121 {label}\n"
                for row, label in zip(rows, labels, strict=True)
            )
            (root / "stp" / f"{name}.phn").write_text(f"signal {name}\nnfields 1\n#\n{body}")
            table.append(f"{name}\tsw02001\t{'AB'[side]}\t{start}\t{start + len(samples) / 8000}")
            if number < 5:
                soundfile.write(root / "stp" / f"{name}.wav", samples, 8000)
    both = np.column_stack([np.pad(side, (0, max(map(len, sides)) - len(side))) for side in sides])
    soundfile.write(root / "sw02001.sph", both, 8000, format="NIST", subtype="ULAW")
    (root / "segments.tsv").write_text("\n".join(table))
    return 2 * (1 + (len(both) - 200) // 80)


@pytest.mark.parametrize("audio", ["timit", "librispeech"])
def test_switchboard_has_each_frame_once_and_labels_both_sides(
    tmp_path, context, request, run, audio
):
    folder = (
        SAMPLE
        if audio == "timit"
        else request.getfixturevalue("shared") / "data/librispeech-mini/labeled"
    )
    n_frames = write_switchboard(tmp_path, sorted(folder.rglob("*.flac"))[:13])
    plp = Plp(sample_rate=8000, deltas=2, context=3)
    with pytest.raises(InputError, match="has no audio of its own"):
        encode(Switchboard(root=str(tmp_path)), context, plp)
    source = Switchboard(root=str(tmp_path), segments=str(tmp_path / "segments.tsv"))
    dataset = encode(source, context, plp)
    assert dataset.rows.shape == (pytest.approx(n_frames, abs=40), 273)  # No span counts twice.
    assert dataset.details["unknown_labels"] == {"?": 10}
    assert "sil" in dataset.classes and not any("_" in name for name in dataset.classes)
    assert any(
        "_vl" in name for name in encode(replace(source, diacritics=None), context, plp).classes
    )
    assert (
        encode(replace(source, unlabeled_fraction=0), context, plp).details["unlabelled_recordings"]
        == 0
    )
    result, folder = run(
        "dataset=switchboard", f"dataset.root={tmp_path}", f"dataset.segments={source.segments}"
    )
    assert result["metrics"]["test_accuracy"] > 0.15
    assert sorted(path.name for path in folder.rglob("*.TextGrid")) == [
        "sw02001-A.TextGrid",
        "sw02001-B.TextGrid",
    ]


def test_an_encoder_applies_the_projection_that_it_fitted(tmp_path, context):
    encoder = SpeechEncoder(Features(Mfcc(n_components=5, normalize="utterance", context=0)))
    training = encoder.fit_transform(Corpus(root=str(speech_tree(tmp_path / "all"))), context)
    first = training.origin.recordings[0]
    (tmp_path / "new").mkdir()
    shutil.copy(first.path, tmp_path / "new")
    new = encoder.transform(Corpus(root=str(tmp_path / "new")), context)
    assert_array_equal(new.rows[:], training.rows[first.frames])
    with pytest.raises(InputError, match="None of the 1 recordings"):
        encoder.fit_transform(Corpus(root=str(tmp_path / "new")), context)


def test_an_encoder_refuses_a_data_set_that_is_not_speech(context):
    rows = Dataset.from_arrays(np.eye(4), ["b", "a", None, "a"], holdout=0)
    with pytest.raises(InputError, match="The model is for speech"):
        SpeechEncoder(Features(Mfcc())).transform(rows, context)
