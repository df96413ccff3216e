"""The command, run in processes of its own."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from omegaconf import OmegaConf

from measureprop.app.tracking.store import Store
from tests.commands import command, fresh_command
from tests.helpers import ROOT, speech_tree

pytestmark = pytest.mark.slow


def read_records(results_dir):
    store = Store(results_dir)
    return store.client.search_runs([store.experiment])


def test_four_concurrent_runs_can_create_one_store(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        runs = list(
            pool.map(
                lambda seed: command("dataset=moons", f"seed={seed}", cwd=tmp_path, in_full=True),
                range(4),
            )
        )
    assert [run.returncode for run in runs] == [0] * 4, runs
    assert f"ui --backend-store-uri sqlite:///{tmp_path}/results/mlflow.db" in runs[0].stdout
    assert [record.info.status for record in read_records(tmp_path / "results")] == ["FINISHED"] * 4
    assert len(list(tmp_path.glob("results/runs/*/contours.png"))) == 4


@pytest.mark.parametrize(
    "mistake",
    ["fractoin=0.1", "dataset=timit dataset.root=nowhere", "results_dir=/dev/null/results"],
)
def test_a_user_error_prints_a_short_message_without_a_traceback(tmp_path, mistake):
    run = command(*mistake.split(), cwd=tmp_path)
    assert run.returncode and "Traceback" not in run.stderr and len(run.stderr.splitlines()) < 10


@pytest.mark.parametrize(
    ("option", "shown"),
    [("--help", "repeat="), ("--hydra-help", "shell completion"), ("--cfg=job", "fraction:")],
)
def test_help_and_settings_are_shown(tmp_path, option, shown):
    run = command(option, cwd=tmp_path)
    assert run.returncode == 0 and shown in run.stdout, run


def test_the_stores_subprocess_is_forked_from_a_single_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "default:This process:DeprecationWarning")
    monkeypatch.delenv("JE_ARROW_MALLOC_CONF", raising=False)  # The command has to set it itself.
    run = fresh_command("dataset=moons", cwd=tmp_path)
    assert run.returncode == 0 and "multi-threaded" not in run.stderr, run


def test_a_full_disk_is_reported_without_a_traceback(tmp_path):
    run = fresh_command(prefix=["sh", "-c", 'ulimit -f 0; exec "$@"', "sh"], cwd=tmp_path)
    assert (
        run.returncode == 2 and "The disk is full" in run.stderr and "Traceback" not in run.stderr
    )


def test_a_sweep_survives_a_failure_and_skips_what_finished(tmp_path):
    sweep = ["-m", "method=sq_loss", "method.mu=0.1,-1", "seed=0,1", f"results_dir={tmp_path}"]
    first, again = command(*sweep), command(*sweep)
    assert (
        first.returncode == 1
        and "2 of 4 jobs failed" in first.stdout
        and "Traceback" not in first.stdout
    )
    assert again.stdout.count("skipped") == 2
    *children, parent = read_records(tmp_path)
    assert [child.data.tags["mlflow.parentRunId"] for child in children] == [parent.info.run_id] * 2
    names = {child.info.run_name for child in children}
    assert names == {f"0.1 {seed} (method.mu, seed)" for seed in "01"}
    (logged,) = children[0].inputs.dataset_inputs
    assert logged.dataset.name == children[0].data.tags["data.title"]
    assert "test_accuracy" not in parent.data.metrics
    table = pd.read_csv(max(tmp_path.rglob("runs/*/summary.csv")))
    assert table.test_accuracy_mean[0] == pytest.approx(
        sum(c.data.metrics["test_accuracy"] for c in children) / 2
    )
    assert "skipped" not in command(*sweep[:2], "seed=0", sweep[-1], "force=true").stdout


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_parallel_launcher_gives_each_job_one_thread(tmp_path, launcher):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    run = fresh_command(
        "-m", "method=sq_loss", "seed=0,1", f"hydra/launcher={launcher}", cwd=tmp_path
    )
    assert run.returncode == 0, run
    *children, _ = read_records(tmp_path / "results")
    assert [child.data.params["threads"] for child in children] == ["1", "1"]


def run_search(tmp_path, *overrides):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=1"]
    outcome = command(
        *sweeper, *overrides, f"hydra.sweep.dir={tmp_path / 'sweep'}", "-m", cwd=tmp_path
    )
    results = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/result.json")]
    return outcome, results, OmegaConf.load(tmp_path / "sweep/optimization_results.yaml")


def test_optuna_optimises_cv_accuracy_if_there_are_no_dev_rows(tmp_path):
    outcome, results, found = run_search(
        tmp_path, "method=sq_loss", "method.nu=tag(log,interval(1e-6,9))"
    )
    assert outcome.returncode == 0 and "cross-validation" in outcome.stdout, outcome
    best = max(results, key=lambda result: result["metrics"]["cv_accuracy"])
    assert len({result["metrics"]["cv_accuracy"] for result in results}) > 1
    assert found.best_value == best["metrics"]["cv_accuracy"] != best["metrics"]["test_accuracy"]
    assert found.best_value * 90 == pytest.approx(
        round(found.best_value * 90)
    )  # There are 90 labels.


def test_optuna_goes_on_after_a_failure_and_can_minimise_the_dev_error(tmp_path):
    tones = ["dataset=speech", f"dataset.root={speech_tree(tmp_path / 'speech')}", "export=false"]
    outcome, results, found = run_search(
        tmp_path, *tones, "method.mu=choice(-1,0.01)", "hydra.sweeper.direction=minimize"
    )
    assert outcome.returncode == 1 and "Traceback" not in outcome.stderr, outcome
    assert found.best_params == {"method.mu": 0.01}
    assert found.best_value == 1 - results[0]["metrics"]["dev_accuracy"]


def test_a_killed_run_resumes_to_the_same_answer(tmp_path, run):
    overrides = ["method.tol=0", "method.max_iter=600"]
    line = [
        sys.executable,
        str(ROOT / "run.py"),
        *overrides,
        f"results_dir={tmp_path}",
        "checkpoint_seconds=0",
    ]
    with subprocess.Popen(line) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/checkpoints/*/[1-9]?")):
            time.sleep(0.005)
        process.kill()
    resumed = command(*overrides, f"results_dir={tmp_path}")
    assert "Resuming from the checkpoint" in resumed.stderr
    assert [record.info.status for record in read_records(tmp_path)] == ["FINISHED", "KILLED"]
    metrics = json.loads(next(tmp_path.glob("runs/*/result.json")).read_text())["metrics"]
    assert metrics["objective"] == run(*overrides)[0]["metrics"]["objective"]


@pytest.mark.parametrize(
    ("choice", "n_values"), [("method=sq_loss", 5), ("dataset=switchboard", 4)]
)
def test_the_resolved_settings_can_be_shown(tmp_path, choice, n_values):
    run = command(choice, "--cfg", "job", "--resolve", cwd=tmp_path)
    assert len(OmegaConf.create(run.stdout).paper_grid.nu) == n_values


@pytest.mark.parametrize(("setting", "n_pictures"), [("null", 0), ("true", 2)])
def test_the_jobs_of_a_sweep_draw_pictures_only_if_asked(tmp_path, setting, n_pictures):
    sweep = ["-m", "dataset=moons", "seed=0,1", f"pictures={setting}"]
    assert command(*sweep, cwd=tmp_path, in_full=True).returncode == 0
    assert len(list(tmp_path.glob("results/runs/*/*/contours.png"))) == n_pictures


def test_applying_a_model_is_recorded_in_mlflow_only_if_asked(tmp_path):
    def run(*arguments, **environment):
        outcome = command(*arguments, cwd=tmp_path, env=environment)
        assert outcome.returncode == 0, outcome
        return "MLflow" in outcome.stdout

    assert not run("save_model=model", "track=false")
    assert not run("load_model=model", "out=applied") and not run("repeat=applied")
    assert not list(tmp_path.rglob("mlflow.db"))
    assert run("load_model=model", "track=true")
    assert run("load_model=model", MLFLOW_TRACKING_URI="sqlite:///results/mlflow.db")
    assert len(read_records(tmp_path / "results")) == 2
