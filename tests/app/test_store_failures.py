"""If MLflow fails, a run keeps its results, and reports the failure in its exit status."""

import json
import socket
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pandas as pd
import pytest
from mlflow import MlflowClient

from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import mask_passwords
from tests.commands import command

pytestmark = pytest.mark.slow


class ForbiddenHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


def test_a_sweep_that_the_server_rejects_prints_the_cause(tmp_path):
    with HTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        variables = {"MLFLOW_TRACKING_URI": address, "no_proxy": "127.0.0.1"}
        run = command("-m", "seed=0,1", cwd=tmp_path, env=variables)
        server.shutdown()
    assert run.returncode == 1 and "403" in run.stderr and len(run.stderr.splitlines()) == 1


@pytest.mark.parametrize("mode", [[], ["-m"]], ids=["run", "sweep"])
def test_results_are_kept_when_artifacts_cannot_be_stored(tmp_path, mode):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "artifacts").write_text("a file in the folder's place")
    run = command(*mode, "dataset=moons", cwd=tmp_path)
    assert run.returncode == 1 and "accuracy" in run.stdout and "Traceback" not in run.stderr
    assert "Can't write to the MLflow store" in run.stderr.splitlines()[-1]
    (path,) = tmp_path.glob("results/runs/**/result.json")
    assert json.loads(path.read_text())["metrics"]["test_accuracy"] > 0.8


def test_no_write_is_tried_after_the_store_has_timed_out(run, monkeypatch):
    calls = []

    def time_out(*_, **__):
        calls.append(1)
        raise ConnectionError("timed out\nat length")

    monkeypatch.setattr("measureprop.app.tracking.store.SLOW_FAILURE_SECONDS", -1)
    for method in ("log_batch", "log_artifact", "set_terminated"):
        monkeypatch.setattr(MlflowClient, method, time_out)
    result, folder = run("dataset=moons")
    assert result["unrecorded"].endswith("timed out at length") and len(calls) == 1
    assert (folder / "result.json").exists()


def test_a_sweep_folder_that_is_used_again_shows_the_new_jobs(tmp_path):
    sweep = ["-m", "dataset=moons", f"hydra.sweep.dir={tmp_path / 'sweep'}"]
    command(*sweep, "seed=0,1,2", cwd=tmp_path)
    assert command(*sweep, "seed=0", cwd=tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "sweep" / "summary.csv").runs.tolist() == [1]


def test_the_experiment_can_be_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "vowels")
    store = Store(tmp_path)
    assert store.client.get_experiment(store.experiment).name == "vowels"


def test_a_store_whose_creation_was_interrupted_is_replaced(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript(
            "CREATE TABLE experiments (name); CREATE TABLE _alembic_tmp_metrics (key)"
        )
    assert Store(tmp_path).start("first", {})


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
def test_a_server_that_is_down_is_named_without_its_password(tmp_path, scheme):
    with socket.socket() as ours:  # It holds the port, and doesn't listen.
        ours.bind(("127.0.0.1", 0))
        uri = f"{scheme}://anna:s3cret@127.0.0.1:{ours.getsockname()[1]}/x"
        done = command(cwd=tmp_path, env={"MLFLOW_TRACKING_URI": uri, "no_proxy": "*"})
    assert done.returncode == 2 and "doesn't answer" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_passwords_are_hidden():
    assert mask_passwords("mysql://a:p/@w@db/x?password=pw") == "mysql://a:***@db/x?password=***"
    assert mask_passwords("sqlite:///C:/a@b/mlflow.db") == "sqlite:///C:/a@b/mlflow.db"
