"""Running a study's missing trials through one of Hydra's launchers."""

from __future__ import annotations

import json
import sys
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import hydra
import numpy as np
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from measureprop.app.config import Node
from measureprop.app.config.arguments import patch_argparse_for_hydra
from measureprop.app.config.schema import Settings, read_settings
from measureprop.app.launchers import share_cores
from measureprop.app.report import console
from measureprop.app.run import run
from measureprop.app.startup import open_store
from measureprop.app.study import folder as files
from measureprop.app.study.folder import Row
from measureprop.app.study.plan import Trial
from measureprop.app.study.spec import Study
from measureprop.app.study.timing import is_timed, time_fit
from measureprop.app.tracking import record
from measureprop.graph.functions import parse_graph
from measureprop.labelling.labeller import Labeller
from measureprop.model_selection.tuning import Grid
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store

# Each process opens the store once for a study. The keys are the ids of the studies' MLflow runs.
OPEN_STORES: dict[str, Store] = {}


def _apply_choice(settings: Settings, chosen: dict[str, Any]) -> Settings:
    """Return the settings without a grid, and with the values that tuning chose at another seed."""

    def select(group: str) -> dict[str, Any]:
        return {k.removeprefix(group): v for k, v in chosen.items() if k.startswith(group)}

    method = settings.method.with_changes(select("method."))
    graph = replace(settings.graph, **parse_graph(select("graph."), settings.graph.graph_function))
    return replace(settings, method=method, graph=graph, grid=Grid())


def _save_predictions(labeller: Labeller, path: Path) -> str:
    """Save the labelled rows and the test predictions. Returns a hash of the draw and the split."""
    report, classes = labeller.report_, labeller.dataset_.classes
    arrays: dict[str, Any] = {"labelled_rows": report.labelled_rows, "test_rows": np.zeros(0, int)}
    if report.test_predictions:
        rows, truth, predicted = report.test_predictions
        arrays |= {"test_rows": rows, "truth": truth, "prediction": predicted}
    np.savez_compressed(
        path, classes=classes.astype(str) if classes.dtype == object else classes, **arrays
    )
    return digest(arrays["labelled_rows"].astype(np.int64), arrays["test_rows"].astype(np.int64))


def _run_trial(trial: Node, plan: Node, settings: Settings, store: Store) -> Row:
    """Run one trial as a child of the study's MLflow run, and return its part of trials.csv."""
    path, found, chosen = Path(plan["folder"], trial["run"]), {}, None
    if plan["tune_once"] and settings.grid and trial["run"] != trial["first_run"]:
        first = trial["first_row"] or files.read_json(
            Path(plan["folder"], trial["first_run"], files.TRIAL_FILE)
        )
        if first.get("status") not in files.DONE or not first.get("chosen"):
            raise InputError("tune_once needs the trial of the first seed, which has not finished.")
        chosen = json.loads(first["chosen"])
        settings = _apply_choice(settings, chosen)

    def after_fit(labeller: Labeller) -> None:
        found["draw"] = _save_predictions(labeller, path / files.ROWS_FILE)
        if is_timed(plan["metric"]):
            labeller.report_.metrics.update(time_fit(labeller))

    options: Node = {"parent": plan["run_id"], "name": trial["name"], "with_pictures": False}
    result = run(settings, path, store, after_fit=after_fit, **options)
    store.log_values(result["mlflow"]["run_id"], tags={record.TRIAL_TAG: plan["run_id"]})
    data, commits, chosen = result["data"], result["commits"], chosen or result["chosen"]
    return {
        "status": "finished",
        **result["metrics"],
        **{f"seconds.{stage}": seconds for stage, seconds in result["seconds"].items()},
        "labels": result["labels"]["count"],
        "nodes": data["graph_rows"],
        "chosen": json.dumps(chosen) if chosen else "",
        "title": data["title"],
        "caveat": data["caveat"],
        "data": record.hash_data(result),
        "draw": found["draw"],
        "commit": commits["measureprop"],
        "user_commit": commits.get("user", ""),
        "mlflow_run": result["mlflow"]["run_id"],
        "error": result.get("unrecorded", ""),
    }


def run_job(config: DictConfig) -> None:
    """Run the trials of one Hydra job. If a trial fails, the others go on."""
    console.set_up_logging()
    plan, launch = json.loads(Path(config.plan).read_text("utf-8")), HydraConfig.get()
    sys.path += [folder for folder in plan["code_folders"] if folder not in sys.path]
    for trial in plan["jobs"][config.job]:
        if config.deadline is not None and time.time() > config.deadline:
            return
        path, metric = Path(plan["folder"], trial["run"]), plan["metric"]
        path.mkdir(parents=True, exist_ok=True)
        try:
            settings = read_settings(OmegaConf.create(trial["config"]))
            store = OPEN_STORES.get(plan["run_id"]) or open_store(settings.results_dir)
            OPEN_STORES[plan["run_id"]] = store
            with ExitStack() as stack:
                share_cores(stack, launch, settings.options, Path(config.plan).parent)
                row = _run_trial(trial, plan, settings, store)
        except Exception as error:
            cause = console.explain_error(error)
            row = {"status": "failed", "error": cause or f"{type(error).__name__}: {error}"}
            outcome = f"failed: {cause or traceback.format_exc()}"
        else:
            metric = "fit_seconds" if is_timed(metric) else metric
            outcome = f"{metric} {row[metric]:.4f}" if metric in row else "done"
            if metric in row:  # MLflow's list shows the start of each name, and no metrics.
                name = f"{row[metric]:.4f} {trial['name']}"
                store.log_values(row["mlflow_run"], tags={"mlflow.runName": name[:250]})
        files.write_json(path / files.TRIAL_FILE, row)
        console.out.print(f"{trial['name']}: {outcome}")


def has_launcher(hydra_overrides: list[str]) -> bool:
    return any("hydra/launcher" in override for override in hydra_overrides)


def launch_trials(
    study: Study,
    trials: list[Trial],
    missing: list[Trial],
    folder: Path,
    run_id: str,
    code_folders: list[str],
    hydra_overrides: list[str],
) -> None:
    """Run the `missing` trials. A launcher gets a Hydra job for each of the study's jobs."""
    first_seed_trials = {t.job.describe(): t for t in trials if t.seed == study.seeds[0]}
    for trial in missing:  # After an interruption, an old result must not look like a new one.
        (folder / trial.run / files.TRIAL_FILE).unlink(missing_ok=True)
    # Two entries with the same settings share a folder, and only the first of them runs.
    distinct = {trial.run: trial for trial in reversed(missing)}
    jobs: dict[str, list[Node]] = defaultdict(list)
    for trial in (one for one in missing if distinct[one.run] is one):
        name = trial.job.describe()
        recorded = first_seed_trials[name].recorded
        # Without a launcher, all trials share one Hydra job, as each job takes time to start.
        jobs[name if has_launcher(hydra_overrides) else ""].append(
            {
                "name": f"{name}, seed {trial.seed}",
                "run": trial.run,
                "config": trial.config,
                "first_run": first_seed_trials[name].run,
                "first_row": recorded and {"status": "recorded", "chosen": recorded.get("chosen")},
            }
        )
    plan = {
        "jobs": list(jobs.values()),
        "folder": str(folder),
        "run_id": run_id,
        "metric": study.keys.metric,
        "tune_once": study.keys.tune_once,
        "code_folders": code_folders,
    }
    silent = [{f"override hydra/{log}_logging": "none"} for log in ("job", "hydra")]
    arguments = sys.argv
    options = ["--multirun", f"--config-dir={code_folders[0]}"]
    sys.argv = [arguments[0], *options, *hydra_overrides, f"job=range({len(jobs)})"]
    try:
        # The plan lies in the study's folder, which the nodes of a cluster can read too.
        with TemporaryDirectory(prefix=".launch-", dir=folder) as scratch:
            Path(scratch, "plan.json").write_text(json.dumps(plan), "utf-8")
            config = {"defaults": ["_self_", *silent], "job": 0, "plan": f"{scratch}/plan.json"}
            hydra_config = {"sweep": {"dir": str(folder / "launcher")}, "output_subdir": None}
            ConfigStore.instance().store(
                "study_job", config | {"deadline": None, "hydra": hydra_config}
            )
            patch_argparse_for_hydra()
            hydra.main(None, "study_job", version_base="1.3")(run_job)()
    finally:
        sys.argv = arguments
