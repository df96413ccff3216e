"""`out=` names the run's folder, and never deletes or overwrites a file."""

import json

import pytest

from tests.commands import command
from tests.voice import Voice

pytestmark = pytest.mark.slow


def read_files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_run_within_the_corpus_is_set_aside_and_never_read(tmp_path):
    voice = Voice(tmp_path / "corpus")
    for number in range(4):
        voice.say(f"u{number}", voice.syllables(8), "", is_labelled=number < 2)
    out = tmp_path / "corpus" / "étude 1"
    speech = ["dataset=speech", "dataset.root=corpus", "dataset.transcripts=none"]
    arguments = [*speech, "dataset.textgrids=plain", "out=corpus/étude 1"]
    assert command(*arguments, cwd=tmp_path).returncode == 0
    first = read_files(out)
    assert (out / "predictions" / "u3.TextGrid").is_file()
    assert not (tmp_path / "results" / "runs").exists()

    again = command(*arguments, cwd=tmp_path)
    assert again.returncode == 0, again
    assert read_files(out.with_name("étude 1-1")) == first
    assert json.loads((out / "result.json").read_text())["data"]["labelled_recordings"] == 2

    (out / "predictions" / "u3.TextGrid").write_text("corrected")
    corrected = read_files(out)
    refused = command(*arguments, cwd=tmp_path)
    assert refused.returncode == 2 and "new or empty folder" in refused.stderr
    assert read_files(out) == corrected


def test_a_repeat_gets_its_own_folder_in_the_same_store(tmp_path):
    assert command("dataset=moons", "out=first", "results_dir=store", cwd=tmp_path).returncode == 0
    first = read_files(tmp_path / "first")
    assert command("repeat=first", "out=first", cwd=tmp_path).returncode == 2
    assert command("repeat=first", cwd=tmp_path).returncode == 0
    assert read_files(tmp_path / "first") == first
    assert len(list(tmp_path.glob("store/runs/*/result.json"))) == 1


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("out=mine", "new or empty folder"),
        ("out=.", "new or empty folder"),
        ("out=mine/classes.csv", "is a file"),
        ("out=new hydra.run.dir=other", "Leave one of them out"),
        ("-m seed=0,1 out=new", "hydra.sweep.dir"),
        ("study=few_labels out=new", "study.name"),
    ],
)
def test_an_unsuitable_folder_is_refused_and_left_untouched(tmp_path, arguments, advice):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "classes.csv").write_text("my classes")
    run = command(*arguments.split(), cwd=tmp_path)
    assert run.returncode == 2 and advice in run.stderr, run
    assert list(read_files(tmp_path / "mine").values()) == [b"my classes"]
    assert not (tmp_path / "new").exists()
