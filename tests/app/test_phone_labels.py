"""Scoring decoded speech, and completing recordings that are partly labelled."""

import weakref

import numpy as np
import pandas as pd
import pytest
import soundfile
from praatio import textgrid

from experiments.settings import load_dataset
from measureprop import InputError
from measureprop.core.dataset import POOL, draw_labelled
from measureprop.model_selection.task import Task
from tests.helpers import SAMPLE, speech_tree

SMALL_NETWORK = [
    "method=self_trained",
    "method.hidden_units=48",
    "method.n_steps=150",
    "method.round_steps=30",
]


def open_grid(path):
    return textgrid.openTextgrid(str(path), includeEmptyIntervals=False)


def test_decoding_is_scored_and_lowers_the_error_rate(run, tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.speech.phone_scores.MIN_UNITS_FOR_CALIBRATION_ERROR", 1)
    root = speech_tree(tmp_path / "speech", n_labelled=10)
    speech = ["dataset=speech", f"dataset.root={root}"]
    plain, _ = run(*speech, "decoder=min_duration", "export=false")
    result, folder = run(*speech, "export=false", with_pictures=True)
    metrics = result["metrics"]
    assert metrics["test_accuracy"] == plain["metrics"]["test_accuracy"]
    assert metrics["phone_error_rate"] < plain["metrics"]["phone_error_rate"] - 0.05
    assert metrics["calibration_error"] < 0.2  # It is calibrated on one dev utterance.
    assert (folder / "test_utterance.png").exists()
    table = pd.read_csv(folder / "phones.csv")
    assert table.frames.sum() == result["test_rows"]
    edits = table.substituted + table.deleted + table.inserted
    assert edits.sum() / table.segments.sum() == pytest.approx(metrics["phone_error_rate"])


@pytest.mark.parametrize("options", [[], ["dataset.holdout=0"]])
def test_no_fit_starts_while_another_holds_its_memory(run, tmp_path, monkeypatch, options):
    fit, solutions = Task.fit, []

    def checked_fit(*arguments, **options):
        assert all(solution() is None for solution in solutions)
        fitted = fit(*arguments, **options)
        solutions.append(weakref.ref(fitted.solution_))
        return fitted

    monkeypatch.setattr(Task, "fit", checked_fit)
    run("dataset=speech", f"dataset.root={speech_tree(tmp_path / 'speech')}", *options)
    assert len(solutions) >= 2


def test_self_trained_is_saved_with_its_decoder(run, tmp_path):
    speech = ["dataset=speech", f"dataset.root={speech_tree(tmp_path / 'speech')}"]
    result, fitted = run(*speech, *SMALL_NETWORK, f"save_model={tmp_path}/model")
    assert result["metrics"]["decoded_accuracy"] > 0.2
    _, applied = run(*speech, f"load_model={tmp_path}/model")
    for path in fitted.rglob("*.npy"):
        again = np.load(applied / path.relative_to(fitted))
        assert np.mean(again.argmax(axis=1) == np.load(path).argmax(axis=1)) > 0.8


def test_draw_utterances_labels_whole_utterances(settings, run):
    dataset = load_dataset(settings("dataset=timit"))
    small, large = (
        draw_labelled(dataset, fraction=share, labels_per_class=None, seed=0, whole_groups=True)
        for share in (0.05, 0.2)
    )
    chosen = np.unique(dataset.groups[small])
    assert len(chosen) == round(0.05 * len(np.unique(dataset.groups[dataset.split == POOL])))
    assert np.isin(dataset.groups, chosen).sum() == len(small) and np.isin(small, large).all()
    with pytest.raises(InputError, match="draw=utterances needs speech"):
        run("draw=utterances")


@pytest.fixture
def long_recording(tmp_path):
    """One speaker's utterances in one file, of which the first four are labelled."""
    sounds, phones = [], []
    for audio in sorted((SAMPLE / "dr1-fvmh0").glob("*.flac")):
        start = sum(map(len, sounds))
        for line in audio.with_suffix(".phn").read_text().splitlines() * (len(sounds) < 4):
            first, last, label = line.split()
            phones.append(((start + int(first)) / 16000, (start + int(last)) / 16000, label))
        sounds.append(soundfile.read(audio)[0])
    soundfile.write(tmp_path / "long.wav", np.concatenate(sounds), 16000)
    end = sum(map(len, sounds)) / 16000
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("words", [(1, 2, 'a "word"')], 0, end))
    grid.addTier(textgrid.IntervalTier("phones", phones, 0, end))
    grid.addTier(textgrid.PointTier("tones", [(1.5, "H*")], 0, end))
    grid.save(str(tmp_path / "long.TextGrid"), "short_textgrid", True)
    return tmp_path / "long.TextGrid"


@pytest.mark.parametrize("options", [[], ["dataset.empty_label=sil"]])
def test_a_corrected_interval_of_a_long_recording_becomes_a_label(
    run, long_recording, options, monkeypatch
):
    speech = ["dataset=speech", f"dataset.root={long_recording.parent}", *options]
    given, content = open_grid(long_recording), long_recording.read_bytes()
    first, folder = run(*speech, with_pictures=not options)
    assert long_recording.read_bytes() == content
    filled = open_grid(folder / "predictions/long.TextGrid")
    assert filled.tierNames == ("words", "phones", "tones", "confidence", "label source")
    for name in "words", "tones":
        assert filled.getTier(name).entries == given.getTier(name).entries
    phones = filled.getTier("phones").entries
    sources = [entry.label for entry in filled.getTier("label source").entries]
    kept = [phone for phone, source in zip(phones, sources, strict=True) if source == "given"]
    assert kept == list(given.getTier("phones").entries)
    assert len(phones) > len(kept) + 50 and phones[-1].end == given.maxTimestamp

    # Only what the user changes in the filled file becomes a label.
    monkeypatch.setattr("measureprop.speech.recording.read_audio", None)
    monkeypatch.setattr("measureprop.graph.pipeline.search_rows", None)
    filled.getTier("phones").insertEntry(phones[-5]._replace(label="new"), "replace", "silence")
    filled.save(str(long_recording), "long_textgrid", True)
    second, folder = run(*speech)
    n_corrected = second["data"]["frames_by_class"]["new"]
    assert second["labels"]["count"] == first["labels"]["count"] + n_corrected
    again = open_grid(folder / "predictions/long.TextGrid")
    assert again.tierNames == filled.tierNames
    assert phones[-5]._replace(label="new") in again.getTier("phones").entries


def test_a_partly_labelled_phn_file_is_completed_as_a_textgrid(run, tmp_path):
    root = speech_tree(tmp_path, ["dr1-fvmh0"], n_labelled=10)
    path = root / "dr1-fvmh0/si836.phn"
    lines = path.read_text().splitlines()[:10]
    path.write_text("\n".join(lines))
    _, folder = run("dataset=speech", f"dataset.root={root}", "dataset.holdout=0")
    phones = open_grid(folder / "predictions/dr1-fvmh0/si836.TextGrid").getTier("phones").entries
    assert [phone.label for phone in phones[:10]] == [line.split()[2] for line in lines]
    assert len(phones) > 15
