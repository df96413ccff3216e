"""Paths and names as people type them, and the store wherever it lies."""

import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest

from measureprop import InputError
from measureprop.app.config.arguments import quote_override
from measureprop.app.sweep import summarise
from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import mask_passwords
from tests.commands import command
from tests.helpers import FAULTS

pytestmark = pytest.mark.slow

ROWS = "id,x,Größe\n" + "".join(
    f"r{i},{i + 100 * (i >= 15)},{'ab'[i >= 15] * (i % 5 == 0)}\n" for i in range(30)
)
TABLE = ["dataset=table", "dataset.label_column=Größe", "dataset.holdout=0"]


@pytest.mark.parametrize(
    "name",
    [
        *("données.csv", "rows (1).csv", "rows(1).csv", "R&D.csv", "anna's.csv", "year=2024.csv"),
        *("~/rows.csv", "2024", "1e3", "true", "a,b.csv", "[old]/a.csv", "C:\\Données\\a.csv"),
    ],
)
def test_a_path_works_as_typed(settings, name):
    assert settings("dataset=table", f"dataset.path={name}").source.path == name


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("dataset.path=a.csv,b.csv", "dataset.path=a.csv,b.csv"),
        ("dataset.path=é.csv,b.csv", "dataset.path='é.csv',b.csv"),
        ("dataset.path='a,é.csv'", "dataset.path='a,é.csv'"),
        ("dataset.path=null", "dataset.path=null"),
        ("dataset.id_columns=[Größe,b]", "dataset.id_columns=['Größe',b]"),
        ("dataset.transcript_tier=2024", "dataset.transcript_tier='2024'"),
        ("dataset.transcript_tier=[tx@Åsa,B]", "dataset.transcript_tier=['tx@Åsa',B]"),
        ("seed=range(3)", "seed=range(3)"),
        ("~dataset.path", "~dataset.path"),
        ("--config-dir=é", "--config-dir=é"),
    ],
)
def test_sweeps_and_quoted_values_keep_their_meaning(typed, meant):
    assert quote_override(typed, is_sweep=True) == meant


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        ("dataset.label_map={lo:sil}", ["hi", "sil"]),
        ("+dataset.label_map={lo:sil}", ["hi", "sil"]),
        ("dataset.label_map.lo=ə", ["hi", "ə"]),
        ("dataset.label_map={ʃ:s,lo:ə,hi:'a:'}", ["a:", "ə"]),
    ],
)
def test_a_label_map_as_typed(settings, context, typed, classes):
    source = settings("dataset=speech", f"dataset.root={FAULTS}/trees/plain", typed).source
    assert source.load(context).classes.tolist() == classes


def test_everything_lands_in_the_results_folder_and_follows_it(tmp_path):
    (tmp_path / "données (1).csv").write_text(ROWS, "utf-8")
    first = tmp_path / "home" / "a%20b? é"
    sweep = ["-m", *TABLE, "dataset.path=données (1).csv", "seed=0,1", "hydra.job.chdir=true"]
    options = {"cwd": tmp_path, "env": {"HOME": str(first.parent)}}
    done = command(*sweep, f"results_dir='~/{first.name}'", **options)
    assert done.returncode == 0, done
    assert list(tmp_path.rglob("mlflow.db")) == [first / "mlflow.db"]
    assert list(first.parent.iterdir()) == [first] and not (tmp_path / "~").exists()

    moved = first.rename(tmp_path / "moved")
    assert command(*sweep, "results_dir=moved", **options).stdout.count("skipped") == 2
    assert not first.exists()
    result = json.loads(max(moved.glob("runs/*/0/result.json")).read_text())
    assert result["outputs"]["predictions"].startswith(str(moved))


def test_other_ids_are_other_data(run, tmp_path):
    for letter in "rs":
        (tmp_path / "t.csv").write_text(ROWS.replace("\nr", f"\n{letter}"), "utf-8")
        result, _ = run(*TABLE, f"dataset.path={tmp_path}/t.csv", skip_finished=True)
        assert pd.read_csv(result["outputs"]["predictions"]).id[0] == f"{letter}0"


def test_each_job_of_a_sweep_keeps_its_model(tmp_path, results_dir):
    sweep = ["-m", "dataset=moons", "seed=0,1", "save_model=model", f"results_dir={results_dir}"]
    assert command(*sweep, cwd=tmp_path).returncode == 0
    assert {path.parent.name for path in tmp_path.glob("*/manifest.json")} == {"model", "model-1"}


def test_a_users_own_manifest_is_no_model(run, tmp_path):
    (tmp_path / "manifest.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="holds other files"):
        run(f"save_model={tmp_path}")


def test_settings_edited_during_a_sweep_are_no_seeds():
    outcomes = [
        {"overrides": {"seed": str(seed)}, "config": config, "metrics": {"test_accuracy": score}}
        for seed, (config, score) in enumerate([("a", 0.5), ("a", 0.7), ("b", 0.9)])
    ]
    assert summarise(outcomes).test_accuracy_mean.tolist() == pytest.approx([0.6, 0.9])


def test_the_summary_says_what_was_understood(tmp_path, results_dir):
    (tmp_path / "t.csv").write_text(ROWS + "again,0,\n", "utf-8")
    out = command(*TABLE, "dataset.path=t.csv", f"results_dir={results_dir}", cwd=tmp_path).stdout
    assert "label Größe; ids id; features x" in out and "2 repeated row(s)" in out
    tree = f"dataset.root={FAULTS}/trees/mfa"
    untranscribed = "dataset=speech", tree, "dataset.transcripts=none"
    out = command(*untranscribed, f"results_dir={results_dir}").stdout
    assert "2 found: 1 labelled, 1 unlabelled, 0 left out" in out
    assert "tier phones, 2 unused" in out and "2: hi, lo" in out


def test_a_store_whose_creation_was_interrupted(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript(
            "CREATE TABLE experiments (name); CREATE TABLE _alembic_tmp_metrics (key)"
        )
    assert Store(tmp_path).start("first", {})


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
def test_a_server_that_is_down_is_named_without_its_password(tmp_path, scheme):
    with socket.socket() as ours:  # bound, so that nothing else can be listening
        ours.bind(("127.0.0.1", 0))
        uri = f"{scheme}://anna:s3cret@127.0.0.1:{ours.getsockname()[1]}/x"
        done = command(cwd=tmp_path, env={"MLFLOW_TRACKING_URI": uri, "no_proxy": "*"})
    assert done.returncode == 2 and "doesn't answer" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_passwords_are_hidden():
    assert mask_passwords("mysql://a:p/@w@db/x?password=pw") == "mysql://a:***@db/x?password=***"
    assert mask_passwords("sqlite:///C:/a@b/mlflow.db") == "sqlite:///C:/a@b/mlflow.db"


def test_identical_runs_at_once_share_their_checkpoints(tmp_path, results_dir):
    arguments = ["dataset=moons", "checkpoint_seconds=0", "method.tol=0", "method.max_iter=100"]
    arguments += [f"results_dir={results_dir}", f"cache_dir={tmp_path}"]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: command(*arguments), range(2)))
    assert [run.returncode for run in runs] == [0, 0], runs


def test_a_grant_of_threads_is_each_ranks_own(settings, monkeypatch):
    monkeypatch.setattr("measureprop.runtime.threads._cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert settings().n_threads(2) == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert settings().n_threads(2) == 2
