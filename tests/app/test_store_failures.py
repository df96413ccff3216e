"""A run's results outlive the failure of its record, and the exit status tells of it."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pandas as pd
import pytest
from mlflow import MlflowClient
from omegaconf import OmegaConf

from measureprop.app.tracking.store import Store
from tests.commands import command

pytestmark = pytest.mark.slow


class Forbidding(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


def test_a_sweep_that_the_server_refuses_ends_with_the_cause(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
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


def test_a_store_that_has_stopped_answering_is_waited_for_once(run, monkeypatch):
    calls = []

    def hanging(*_, **__):
        calls.append(1)
        raise ConnectionError("timed out\nat length")

    monkeypatch.setattr("measureprop.app.tracking.store.SLOW_FAILURE_SECONDS", -1)
    for method in ("log_batch", "log_artifact", "set_terminated"):
        monkeypatch.setattr(MlflowClient, method, hanging)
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


@pytest.mark.parametrize(
    ("choice", "n_values"), [("method=sq_loss", 5), ("dataset=switchboard", 4)]
)
def test_the_resolved_settings_can_be_shown(tmp_path, choice, n_values):
    run = command(choice, "--cfg", "job", "--resolve", cwd=tmp_path)
    assert len(OmegaConf.create(run.stdout).paper_grid.nu) == n_values
