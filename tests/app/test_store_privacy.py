"""Nothing that shows or names the user's rows or recordings reaches the MLflow store."""

import json
import shutil

import pytest

from measureprop import InputError
from measureprop.app.tracking.store import Store
from tests.helpers import SAMPLE

SECRET = "zqxsecret"
SUMMARY_PICTURES = {"confusion.png", "convergence.png", "grid.png"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def find_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.name for path in files if SECRET.encode() in path.read_bytes().lower()}


def assert_no_secret(store):
    """Search all of the store's files. Pictures can't be searched, so their names are checked."""
    assert (store / "mlflow.db").exists() and not find_secret(store)
    assert {path.name for path in store.rglob("*.png")} <= SUMMARY_PICTURES


@pytest.fixture
def table(tmp_path, store):
    topics = ["cats and mice", "dogs and bones"]
    rows = [
        f"{SECRET}{i},{SECRET} note {i} about {topics[i % 2]},{SECRET}-{i % 3},"
        f"{'ab'[i % 2] * (i < 40)}\n"
        for i in range(60)
    ]
    (tmp_path / "t.csv").write_text("".join(["id,text,town,kind\n", *rows]))
    source = ["dataset=table", f"dataset.path={tmp_path}/t.csv", "dataset.label_column=kind"]
    return [*source, "method=mp", f"results_dir={store}", f"cache_dir={tmp_path}/cache"]


def test_a_tables_rows_stay_in_the_run_folder(run, table, store):
    result, folder = run(*table, "suspects=2", "suggest=2", with_pictures=True)
    assert {"suspects.csv", "suggestions.csv"} <= find_secret(folder)
    assert (folder / "rows.png").exists()
    assert_no_secret(store)
    logged = Store(store).read_json(result["mlflow"]["run_id"], "result.json")
    assert logged["metrics"] == result["metrics"] and logged["config"] == result["config"]


def test_an_error_that_quotes_a_cell_is_not_recorded(run, table, store):
    with pytest.raises(InputError, match=SECRET):
        run(*table, "dataset.split_column=town")
    assert_no_secret(store)


@pytest.mark.slow
def test_names_and_transcripts_of_recordings_stay_in_the_run_folder(run, tmp_path, store):
    speaker = tmp_path / "corpus" / f"{SECRET}-speaker"
    speaker.mkdir(parents=True)
    for number, audio in enumerate(sorted((SAMPLE / "dr1-fvmh0").glob("*.flac"))):
        own = speaker / f"{SECRET}{number}"
        shutil.copy(audio, own.with_suffix(".flac"))
        if number < 7:
            shutil.copy(audio.with_suffix(".phn"), own.with_suffix(".phn"))
        words = audio.with_suffix(".txt").read_text().split()[2:]
        own.with_suffix(".txt").write_text(" ".join([*words, SECRET]))
    (speaker / f"{SECRET}-damaged.wav").write_text("no audio")
    shutil.copy(audio.with_suffix(".phn"), speaker / f"{SECRET}-orphan.phn")
    corpus = ["dataset=speech", f"dataset.root={speaker.parent}", "dataset.skip_unreadable=true"]
    folders = [f"results_dir={store}", f"cache_dir={tmp_path}/cache"]
    _, folder = run(*corpus, *folders, "suggest=2", "suspects=2", with_pictures=True)
    assert {"result.json", "suggestions.csv"} <= find_secret(folder)
    assert (folder / "utterance.png").exists()
    assert_no_secret(store)


def test_a_skipped_job_gets_the_whole_result_from_the_first_folder(run, table):
    first, folder = run(*table, skip_finished=True)
    again, other = run(*table, skip_finished=True)
    assert again["skipped"]
    assert (other / "result.json").read_text() == (folder / "result.json").read_text()

    # Another run has taken the folder, so the predictions in it are no longer the first run's.
    (folder / "result.json").write_text(json.dumps(first | {"mlflow": {"run_id": "another"}}))
    assert "skipped" not in run(*table, skip_finished=True)[0]


def test_a_job_without_outputs_is_skipped_even_if_its_folder_is_gone(run, store):
    first, folder = run("dataset=moons", f"results_dir={store}")
    shutil.rmtree(folder)
    again, other = run("dataset=moons", f"results_dir={store}", skip_finished=True)
    assert again["skipped"] and again["metrics"] == first["metrics"]
    assert run("dataset=moons", f"repeat={other}")[0]["repeats"]["differences"] == []
