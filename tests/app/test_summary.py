"""The summary leads with the figure that holds for the exported files."""

import re
import shutil
import subprocess
import sys

from measureprop.app.report.summary import print_summary
from tests.helpers import DATA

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


def test_the_command_imports_no_model_code_before_it_forks_its_store():
    code = "import sys, measureprop.app.cli; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
