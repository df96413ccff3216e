"""Running a past run again with repeat=FOLDER."""

import json
import shutil

import pytest

from tests.commands import command
from tests.helpers import V1

pytestmark = pytest.mark.slow

TABLE = ["dataset=table", "dataset.path=train.csv", "dataset.label_column=kind"]


def read_result(folder):
    return json.loads((folder / "result.json").read_text())


def test_a_repeat_gives_the_same_predictions_and_reports_changes(tmp_path):
    (tmp_path / "conf/method").mkdir(parents=True)
    (tmp_path / "conf/method/own.yaml").write_text("_target_: own.Own\nsupervised: true")
    (tmp_path / "conf/own.py").write_text("from sklearn.tree import ExtraTreeClassifier as Own")
    shutil.copy(V1 / "inputs/train.csv", tmp_path)
    first = tmp_path / "results/first"
    options = [
        "--config-dir=conf",
        "method=own",
        "seed=3",
        "save_model=model",
        f"hydra.run.dir={first}",
    ]
    assert command(*options, *TABLE, cwd=tmp_path).returncode == 0
    shutil.rmtree(tmp_path / "model")
    (tmp_path / "conf/method/own.yaml").write_text("_target_: something.Else")

    same = command("repeat=../results/first", cwd=tmp_path / "conf")
    assert "the same data, code and versions" in same.stdout and not same.stderr, same
    (again,) = (tmp_path / "results/runs").iterdir()
    assert (again / "predictions.csv").read_text() == (first / "predictions.csv").read_text()
    assert not (tmp_path / "model").exists()

    (tmp_path / "conf/own.py").write_text("from sklearn.dummy import DummyClassifier as Own")
    (tmp_path / "train.csv").write_text((tmp_path / "train.csv").read_text() + "999,0,0,\n")
    result = read_result(again)
    result["versions"]["numpy"] = "0.1"
    (again / "result.json").write_text(json.dumps(result))
    changed = command(f"repeat={again}", "threads=1")
    for difference in ("data has changed", "code of the method has changed", "numpy was 0.1"):
        assert difference in changed.stdout and difference in changed.stderr
    assert "test_accuracy was" in changed.stdout


def test_a_repeat_keeps_names_in_a_list_that_look_like_interpolations(tmp_path):
    rows = "".join(f"row{i},{i},{'ab'[i >= 10]}\n" for i in range(20))
    (tmp_path / "train.csv").write_text("${id},x,kind\n" + rows)
    options = ["method=mp", r"dataset.id_columns=['\${id}']", "hydra.run.dir=first"]
    assert command(*TABLE, *options, cwd=tmp_path).returncode == 0
    outcome = command("repeat=first", "hydra.run.dir=again", cwd=tmp_path)
    assert outcome.returncode == 0, outcome
    assert read_result(tmp_path / "again")["data"]["id_columns"] == ["${id}"]


def test_a_run_of_the_first_release_can_be_repeated(tmp_path):
    shutil.unpack_archive(V1 / "results.tar.gz", tmp_path)
    sweep = tmp_path / "results/runs/sweep"
    outcome = command(f"repeat={sweep / '1'}", f"hydra.run.dir={tmp_path / 'again'}")
    assert "measureprop's code has changed" in outcome.stdout, outcome
    assert "data has changed" not in outcome.stdout
    now, then = read_result(tmp_path / "again"), read_result(sweep / "1")
    assert now["metrics"]["test_accuracy"] == pytest.approx(
        then["metrics"]["test_accuracy"], abs=0.002
    )
    assert now["config"]["seed"] == 1
    assert f"such as {sweep / '0'}" in command(f"repeat={sweep}").stderr


def test_a_repeat_of_an_older_run_of_a_model_reports_only_true_changes(tmp_path):
    shutil.copy(V1 / "inputs/train.csv", tmp_path)
    assert command(*TABLE, "method=mp", "save_model=model", cwd=tmp_path).returncode == 0
    options = ["load_model=model", "track=true", "hydra.run.dir=results/first"]
    assert command(*TABLE, *options, cwd=tmp_path).returncode == 0
    # Earlier releases hashed the unused method, and the first had its versions only in MLflow.
    result = read_result(tmp_path / "results/first") | {"user_code": {"method": "a hash"}}
    del result["versions"], result["config"]["track"]
    (tmp_path / "results/first/result.json").write_text(json.dumps(result))
    outcome = command("repeat=results/first", cwd=tmp_path)
    assert "the same data, code and versions" in outcome.stdout, outcome


@pytest.mark.parametrize(
    "content", [None, "{", "[]", '{"format_version": 1}', '{"format_version": 99}']
)
def test_a_folder_without_a_valid_result_gives_a_one_line_error(tmp_path, content):
    if content:
        (tmp_path / "result.json").write_text(content)
    outcome = command(f"repeat={tmp_path}")
    assert outcome.returncode == 2 and len(outcome.stderr.splitlines()) == 1
