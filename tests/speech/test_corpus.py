import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

from measureprop import InputError
from measureprop.core.dataset import DEV, POOL, TEST
from measureprop.datasets.switchboard import Switchboard
from measureprop.features.recipes import Mfcc, Plp
from measureprop.runtime.cache import Cache
from measureprop.speech import Corpus
from tests.helpers import SAMPLE, speech_tree
from tests.speech.encoding import encode


def test_whole_utterances_are_held_out_by_seed(tmp_path, context):
    source = Corpus(root=str(speech_tree(tmp_path)))
    first, second = encode(source, context), encode(source, replace(context, seed=1))
    roles = [set(part) - {3} for part in np.split(first.split, first.origin.store.offsets[1:-1])]
    assert [roles.count({role}) for role in (POOL, DEV, TEST)] == [7, 1, 2]
    assert first.fingerprint == second.fingerprint and (first.split != second.split).any()
    assert not np.isin(encode(replace(source, holdout=0), context).split, (DEV, TEST)).any()
    shares = [
        {r.name for r in encode(replace(source, unlabeled_fraction=f), context).origin.recordings}
        for f in (0, 0.5, 1)
    ]
    assert shares[0] < shares[1] < shares[2]


def test_stereo_at_44100_and_digital_silence(tmp_path, context):
    root = speech_tree(tmp_path)
    samples = soundfile.read(SAMPLE / "dr1-fvmh0/si836.flac")[0]
    soundfile.write(root / "wide.wav", np.tile(resample_poly(samples, 441, 160)[:, None], 2), 44100)
    soundfile.write(root / "zeros.wav", np.zeros(8000), 16000)
    with pytest.raises(InputError, match=r"wide\.wav has 2 channels"):
        encode(Corpus(root=str(root)), context)
    features = Mfcc(normalize="utterance")
    store = encode(Corpus(root=str(root), channel=0), context, features).origin.store
    frames = dict(
        zip(
            (r.name for r in store.recordings),
            np.split(store.frames, store.offsets[1:-1]),
            strict=True,
        )
    )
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


def test_alignments_in_another_folder_or_one_file(tmp_path, context):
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


def switchboard_tree(root, utterances):
    """One conversation whose sides are runs of `utterances`; most of them are also STP segments."""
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
def test_switchboard(tmp_path, context, request, run, audio):
    folder = (
        SAMPLE
        if audio == "timit"
        else request.getfixturevalue("shared") / "data/librispeech-mini/labeled"
    )
    n_frames = switchboard_tree(tmp_path, sorted(folder.rglob("*.flac"))[:13])
    plp = Plp(sample_rate=8000, deltas=2, context=3)
    with pytest.raises(InputError, match="has no audio of its own"):
        encode(Switchboard(root=str(tmp_path)), context, plp)
    source = Switchboard(root=str(tmp_path), segments=str(tmp_path / "segments.tsv"))
    dataset = encode(source, context, plp)
    assert dataset.rows.shape == (pytest.approx(n_frames, abs=40), 273)  # no stretch twice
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
