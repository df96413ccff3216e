"""One job of a Hydra multirun. It writes its outcome to a file, and its failure stops no other."""

import json
import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

from measureprop.app.config.schema import WITHOUT_EFFECT_ON_RESULTS, read_settings
from measureprop.app.report import console
from measureprop.app.run import run
from measureprop.app.tracking import record
from measureprop.app.tracking.store import Store
from measureprop.runtime.progress import showing_progress
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import InputError

Outcome = dict[str, Any]
PARENT_FILE = "parent.json"  # It holds the id of the sweep's MLflow run, and its fixed keys.
OUTCOME_FILE = "outcome.json"
# A search optimises the first of these metrics that a job has.
OBJECTIVES = ("dev_accuracy", "cv_accuracy")
logger = logging.getLogger(__name__)


@contextmanager
def _wait_for_slot(folder: Path, n_slots: int) -> Iterator[None]:
    """Wait for a free slot, because submitit's local launcher starts all jobs at once."""
    while True:
        for slot in range(n_slots):
            lock = FileLock(folder / f".slot-{slot}.lock", blocking=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.2)


def _is_search(launch: HydraConf) -> bool:
    """Return whether the sweeper chooses its jobs by what they return, as Optuna's does."""
    return not launch.sweeper["_target_"].endswith("BasicSweeper")


def _claim_model_folder(wanted: str, sweep_folder: Path, job_number: int) -> str:
    """Return the folder for a job's model. All but the first job to ask get a numbered one."""
    folder = Path(wanted).expanduser().resolve()
    claim = sweep_folder / f".model-{digest(str(folder))}"
    with FileLock(f"{claim}.lock"):
        if not claim.exists():
            claim.write_text(str(job_number))
        if claim.read_text() == str(job_number):
            return wanted
    numbered = f"{folder}-{job_number}"
    logger.warning("Another job saves its model in %s, so this one uses %s.", wanted, numbered)
    return numbered


def _hash_without_seed(config: DictConfig) -> str:
    """Hash a job's settings without the seed, to detect YAML files edited during the sweep."""
    names = [str(name) for name in config if name not in ("seed", *WITHOUT_EFFECT_ON_RESULTS)]
    return digest(OmegaConf.to_yaml(OmegaConf.masked_copy(config, names)))


def _run_job(config: DictConfig, launch: HydraConf) -> record.Result:
    settings = read_settings(config)
    options = settings.options
    if _is_search(launch) and options.load_model:
        raise InputError("load_model fits nothing, so a search has nothing to optimise.")
    sweep_folder = Path(launch.runtime.cwd, launch.sweep.dir)
    if options.save_model:
        options.save_model = _claim_model_folder(options.save_model, sweep_folder, launch.job.num)
    parent = json.loads((sweep_folder / PARENT_FILE).read_text("utf-8"))
    varied = [one for one in launch.overrides.task if one.partition("=")[0] not in parent["fixed"]]
    launcher = launch.launcher["_target_"]
    with ExitStack() as stack:
        if "submitit" in launcher and launcher.endswith("LocalLauncher"):
            options.threads = options.threads or launch.launcher.cpus_per_task or 1
            n_slots = thread_count(None) // options.threads or 1
            stack.enter_context(_wait_for_slot(sweep_folder, n_slots))
        if launcher.endswith("BasicLauncher"):
            stack.enter_context(showing_progress())
        return run(
            settings,
            Path(launch.runtime.output_dir),
            Store(settings.results_dir),
            parent=parent["run_id"],
            name=_format_run_name(varied),
            skip_finished=not options.force,
            needs_objective=_is_search(launch),
        )


def _format_run_name(varied: list[str]) -> str:
    """Put the values before their keys, as MLflow's list shows only the start of a name."""
    if not varied:
        return ""
    keys, _, values = zip(*(override.partition("=") for override in varied), strict=True)
    return f"{' '.join(values)} ({', '.join(keys)})"


def _compute_objective(metrics: dict[str, float], launch: HydraConf) -> float:
    """Return the accuracy, or the error if the sweeper minimises. A failed job gets the worst."""
    accuracy = next((metrics[name] for name in OBJECTIVES if name in metrics), 0.0)
    minimises = "minimize" in str(launch.sweeper.get("direction", ""))
    return 1 - accuracy if minimises else accuracy


def run_sweep_job(config: DictConfig, launch: HydraConf) -> float:
    """Run one job, write its outcome to its folder, and return its objective."""
    overrides = dict(override.partition("=")[::2] for override in launch.overrides.task)
    outcome: Outcome = {"overrides": overrides, "config": _hash_without_seed(config)}
    try:
        result = _run_job(config, launch)
    except Exception as error:
        outcome["error"] = console.explain_error(error) or traceback.format_exc()
        line = f"failed: {outcome['error']}"
    else:
        outcome.update(metrics=result["metrics"], caveat=result["data"]["caveat"])
        outcome["user_code"] = result["user_code"]
        # Data that is generated from the seed differs between jobs without any edit.
        if "${seed}" not in OmegaConf.to_yaml(config.dataset):
            outcome["data"] = record.hash_data(result)
        scores = {k: v for k, v in result["metrics"].items() if k.endswith("accuracy")}
        line = ", ".join(f"{name} {value:.4f}" for name, value in scores.items()) or "done"
        if "unrecorded" in result:
            outcome["unrecorded"] = result["unrecorded"]
        if result.get("skipped"):
            line = f"skipped, as it has finished before: {line}"
    console.out.print(f"#{launch.job.num} {' '.join(launch.overrides.task)}: {line}")
    (Path(launch.runtime.output_dir) / OUTCOME_FILE).write_text(json.dumps(outcome), "utf-8")
    return _compute_objective(outcome.get("metrics", {}), launch)
