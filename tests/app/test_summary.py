"""The summary leads with the figure that holds for the exported files."""

import re
import shutil
import subprocess
import sys

from measureprop.app.report.summary import print_summary
from measureprop.speech.aligning import train_and_align
from measureprop.speech.alignment.doubts import Baseline, Verdict
from tests.helpers import DATA
from tests.voice import Voice

INPUTS = DATA / "v4/inputs"
SCORE = r"\d+\.\d% \(95% interval \d+\.\d to \d+\.\d\)"


def capture_summary(run, capsys, *overrides):
    result, folder = run(*overrides)
    capsys.readouterr()
    print_summary(result, folder)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_a_table_opens_with_its_accuracy_and_the_number_of_test_rows(run, capsys):
    table = [f"dataset.path={INPUTS / 'orders.csv'}", "dataset.label_column=kind", "method=mp"]
    lines = capture_summary(run, capsys, "dataset=table", *table)
    assert re.fullmatch(rf"test accuracy {SCORE} on \d+ labelled rows.*", lines[1])


def test_speech_without_transcripts_opens_with_the_decoded_accuracy(run, capsys):
    speech = ["dataset=speech", f"dataset.root={INPUTS / 'train'}", "dataset.transcripts=none"]
    result, folder = run(*speech)
    print_summary(result, folder)
    first = next(line for line in capsys.readouterr().out.splitlines() if "test accuracy" in line)
    assert f" {result['metrics']['decoded_accuracy']:.1%} (95%" in first
    assert re.search(r"in \d+ held-out recordings", first)


def test_only_a_users_corpus_on_mfccs_is_pointed_to_whisper(run, capsys):
    result, folder = run("dataset=speech", f"dataset.root={INPUTS / 'train'}", "method=logistic")
    changes = [{}, {"features": {"name": "whisper"}}, {"dataset": {"name": "timit"}}]
    for change in [*changes, {"load_model": "model"}]:
        print_summary(result | {"config": result["config"] | change}, folder)
        assert capsys.readouterr().out.count("features=whisper") == (not change)


def test_a_run_that_only_aligns_says_nothing_of_the_method(run, capsys, tmp_path):
    root = shutil.copytree(INPUTS / "train", tmp_path / "train")
    (root / "bob/bob3.flac").unlink()  # It is the only recording without a transcript.
    files = [f"dataset.root={root}", f"dataset.dictionary={INPUTS / 'words.dict'}"]
    lines = capture_summary(run, capsys, "dataset=speech", *files)
    assert re.match(rf"test aligned {SCORE}", lines[1])
    assert not [line for line in lines if line.startswith(("solver", "graph", "baselines"))]


def write_transcribed_corpus(folder):
    voice = Voice(folder)
    for number in range(6):
        text = voice.syllables(4)
        voice.say(str(number), text, text, is_labelled=number < 5)
    return ["dataset=speech", f"dataset.root={folder}", "dataset.holdout=0.2"]


def test_a_text_that_only_the_final_aligner_rejects_is_decoded(run, capsys, monkeypatch, tmp_path):
    def reject_in_final_alignment(*arguments, is_final):
        if is_final:
            monkeypatch.setattr(Baseline, "judge", lambda *_: Verdict.REJECTED)
            monkeypatch.setattr("measureprop.speech.alignment.aligner.FAILING_RATIO", -1)
        return train_and_align(*arguments, is_final=is_final)

    monkeypatch.setattr("measureprop.speech.workflow.train_and_align", reject_in_final_alignment)
    lines = capture_summary(run, capsys, *write_transcribed_corpus(tmp_path))
    assert lines[1].startswith("test accuracy not measured") and "export=false" in lines[1]


def test_only_a_fit_keeps_doubted_texts_out_of_training(run, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(Baseline, "judge", lambda *_: Verdict.DOUBTED)
    speech = write_transcribed_corpus(tmp_path / "corpus")
    for key, n_mentions in (("save_model", 2), ("load_model", 0)):
        summary = " ".join(capture_summary(run, capsys, *speech, f"{key}={tmp_path / 'model'}"))
        assert "doubted" in summary and "match their recording poorly" in summary
        assert summary.count("kept out of training") == n_mentions


def test_a_model_on_unlabelled_recordings_lists_its_own_classes(run, capsys, caplog, tmp_path):
    voice, model = Voice(tmp_path / "train"), tmp_path / "model"
    voice.say("labelled", "sa fi sa fi", "", is_labelled=True)
    Voice(tmp_path / "new").say("new", "fa si", "")
    speech = ["dataset=speech", "dataset.transcripts=none"]
    run(*speech, f"dataset.root={voice.folder}", f"save_model={model}")
    assert "too few to hold one out" in caplog.text
    caplog.clear()
    for folder, classes in (("new", "5 in the model"), ("train", "5")):
        applied = [*speech, f"dataset.root={tmp_path / folder}", f"load_model={model}"]
        assert f"classes {classes}: a, f, i, s, sil" in capture_summary(run, capsys, *applied)
    assert "too few to hold one out" not in caplog.text  # A model is applied without a test set.


def test_a_run_without_labels_says_why_it_has_no_suspects(run, caplog, tmp_path):
    voice = Voice(tmp_path / "corpus")
    for number in range(4):
        text = voice.syllables(4)
        voice.say(str(number), text, text)
    result, folder = run("dataset=speech", f"dataset.root={voice.folder}", "suspects=2")
    assert "You gave no labels" in caplog.text and "suspects" not in result["outputs"]
    heading = "recording,start,end,given_label,prediction,given_probability"
    assert (folder / "suspects.csv").read_text().split() == [heading]


def test_the_command_imports_no_model_code_before_it_forks_its_store():
    code = "import sys, measureprop.app.cli; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
