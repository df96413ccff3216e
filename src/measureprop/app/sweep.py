"""Hydra multirun: one MLflow parent, jobs that fail alone, and a closing table."""

from __future__ import annotations

import json
import logging
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

from measureprop._checks import InputError
from measureprop._storage import digest
from measureprop._threads import thread_count
from measureprop.app import console, record
from measureprop.app.run import run
from measureprop.app.schema import WITHOUT_EFFECT_ON_RESULTS, read_settings
from measureprop.app.startup import open_store
from measureprop.app.tracking import Store

Outcome = dict[str, Any]
PARENT_FILE = "parent.txt"
OUTCOME_FILE = "outcome.json"
COMPETING = ("method.", "graph", "features", "tune")  # settings that dev accuracy chooses among
OBJECTIVES = ("dev_accuracy", "cv_accuracy")
logger = logging.getLogger(__name__)


@contextmanager
def _core_slot(folder: Path, n_slots: int) -> Iterator[None]:
    """submitit's local launcher starts all jobs at once; they take turns here."""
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


def _searches(launch: HydraConf) -> bool:
    """Whether the sweeper chooses its jobs by what they return, as Optuna's does."""
    return not launch.sweeper["_target_"].endswith("BasicSweeper")


def _own_model_folder(wanted: str, sweep_folder: Path, job_number: int) -> str:
    """The first job to ask for a folder gets it, and the others one with their number."""
    folder = Path(wanted).expanduser().resolve()
    claim = sweep_folder / f".model-{digest(str(folder))}"
    with FileLock(f"{claim}.lock"):
        if not claim.exists():
            claim.write_text(str(job_number))
        if claim.read_text() == str(job_number):
            return wanted
    own = f"{folder}-{job_number}"
    logger.warning("Another job saves its model in %s, so this one uses %s.", wanted, own)
    return own


def _apart_from_seed(config: DictConfig) -> str:
    """Hydra reads the YAML files anew for each job, so they can change during a sweep."""
    names = [str(name) for name in config if name not in ("seed", *WITHOUT_EFFECT_ON_RESULTS)]
    return digest(OmegaConf.to_yaml(OmegaConf.masked_copy(config, names)))


def _run_job(config: DictConfig, launch: HydraConf) -> record.Result:
    settings = read_settings(config)
    options = settings.options
    if _searches(launch) and options.load_model:
        raise InputError("load_model fits nothing, so a search has nothing to optimise.")
    sweep_folder = Path(launch.runtime.cwd, launch.sweep.dir)
    if options.save_model:
        options.save_model = _own_model_folder(options.save_model, sweep_folder, launch.job.num)
    launcher = launch.launcher["_target_"]
    with ExitStack() as stack:
        if "submitit" in launcher and launcher.endswith("LocalLauncher"):
            options.threads = options.threads or launch.launcher.cpus_per_task or 1
            stack.enter_context(
                _core_slot(sweep_folder, thread_count(None) // options.threads or 1)
            )
        if launcher.endswith("BasicLauncher"):
            stack.enter_context(console.progress_bars())
        return run(
            settings,
            Path(launch.runtime.output_dir),
            Store(settings.results_dir),
            parent=(sweep_folder / PARENT_FILE).read_text(),
            skip_finished=not options.force,
            needs_objective=_searches(launch),
        )


def _objective(metrics: dict[str, float], launch: HydraConf) -> float:
    """An accuracy, or for a sweeper that minimises its error. A failed job has the worst."""
    accuracy = next((metrics[name] for name in OBJECTIVES if name in metrics), 0.0)
    minimises = "minimize" in str(launch.sweeper.get("direction", ""))
    return 1 - accuracy if minimises else accuracy


def run_sweep_job(config: DictConfig, launch: HydraConf) -> float:
    """Run one job, and leave its outcome in its folder. Returns its objective."""
    overrides = dict(override.partition("=")[::2] for override in launch.overrides.task)
    outcome: Outcome = {"overrides": overrides, "config": _apart_from_seed(config)}
    try:
        result = _run_job(config, launch)
    except Exception as error:
        outcome["error"] = console.explain(error) or traceback.format_exc()
        line = f"failed: {outcome['error']}"
    else:
        outcome.update(metrics=result["metrics"], caveat=result["data"]["caveat"])
        scores = {k: v for k, v in result["metrics"].items() if k.endswith("accuracy")}
        line = ", ".join(f"{name} {value:.4f}" for name, value in scores.items()) or "done"
        if result.get("skipped"):
            line = f"skipped, as it has finished before: {line}"
    console.out.print(f"#{launch.job.num} {' '.join(launch.overrides.task)}: {line}")
    (Path(launch.runtime.output_dir) / OUTCOME_FILE).write_text(json.dumps(outcome), "utf-8")
    return _objective(outcome.get("metrics", {}), launch)


def _best_marks(table: pd.DataFrame, varied: list[str], judge: str) -> pd.Series:
    """Each method's best setting on each task if settings were swept, and else the best method."""
    task = [name for name in varied if not name.lstrip("+").startswith(COMPETING)]
    if len(task) == len(varied):
        task = [name for name in task if name != "method"]
    best = table.groupby(task)[judge].transform("max") if task else table[judge].max()
    return (table[judge] == best).map({True: "*", False: ""})


def summarise(outcomes: list[Outcome]) -> pd.DataFrame:
    """Mean and deviation over seeds. `best` goes by dev or cross-validation, never by test."""
    settings = pd.DataFrame([outcome["overrides"] for outcome in outcomes]).fillna("")
    varied = [name for name in settings if name != "seed" and settings[name].nunique() > 1]
    configs = pd.Series([outcome.get("config", "") for outcome in outcomes])
    same_command = configs.groupby([settings[name] for name in varied] or [0] * len(configs))
    edits = same_command.transform(lambda keys: pd.factorize(keys)[0])
    if edits.any():
        logger.warning(
            "The configuration was edited during the sweep; `edit` keeps its forms apart."
        )
        settings["edit"] = edits
        varied.append("edit")
    scores = pd.DataFrame([outcome["metrics"] for outcome in outcomes])
    names = [name for name in (*OBJECTIVES, "test_accuracy") if name in scores]
    keys = [settings[name] for name in varied] or [0] * len(scores)
    groups = scores[names].assign(runs=1).groupby(keys, sort=False)
    columns = [groups[name].agg(["mean", "std"]).add_prefix(f"{name}_") for name in names]
    table = pd.concat([groups.runs.sum(), *columns], axis=1).reset_index(drop=not varied)
    if names and names[0] in OBJECTIVES:
        table["best"] = _best_marks(table, varied, f"{names[0]}_mean")
    return table


@dataclass
class Sweep:
    """A multirun, as the process that launches its jobs sees it."""

    store: Store
    run_id: str
    folder: Path

    @classmethod
    def start(cls, config: DictConfig) -> Sweep:
        """A repeated sweep goes on under its first parent."""
        store = open_store(Path(str(config.results_dir)).expanduser().resolve())
        overrides = list(config.hydra.overrides.task)
        effective = [o for o in overrides if o.partition("=")[0] not in WITHOUT_EFFECT_ON_RESULTS]
        tags = {"sweep_key": digest(sorted(effective), record.code_version())}
        run_id = None if config.force else store.find(tags, finished=False)
        if run_id is None:
            run_id = store.start(f"sweep {' '.join(overrides)}"[:200], record.provenance() | tags)
        store.describe(run_id, tags={"pid": os.getpid()})
        store.set_status(run_id, "RUNNING")
        folder = Path(config.hydra.sweep.dir).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PARENT_FILE).write_text(run_id)
        return cls(store, run_id, folder)

    def _print_table(self, outcomes: list[Outcome]) -> None:
        table = summarise(outcomes)
        table.to_csv(self.folder / "summary.csv", index=False)
        self.store.log_file(self.run_id, self.folder / "summary.csv")
        shown = table.rename(columns=lambda name: name.replace("_accuracy_", " "))
        console.out.print("\n" + shown.to_string(index=False, float_format="%.4f", na_rep="-"))
        if "dev_accuracy_mean" in table:
            console.out.print("* the best on dev")
        elif "best" in table:
            console.out.print("* the best in cross-validation among the given labels")
        else:
            console.out.print("There is no dev set, so no setting is chosen.")
        for caveat in sorted({outcome["caveat"] for outcome in outcomes} - {""}):
            console.out.print(caveat, style="yellow")

    def finish(self, interrupted: bool = False) -> bool:
        """Print the table. Returns whether every job succeeded."""
        paths = sorted(self.folder.rglob(OUTCOME_FILE), key=lambda path: (len(str(path)), path))
        outcomes = [json.loads(path.read_text("utf-8")) for path in paths]
        finished = [outcome for outcome in outcomes if "error" not in outcome]
        if finished:
            self._print_table(finished)
        status = "FINISHED"
        n_failed = len(outcomes) - len(finished)
        if n_failed:
            status = "FAILED"
            console.out.print(
                f"{n_failed} of {len(outcomes)} jobs failed; their causes are above.", style="red"
            )
        self.store.set_status(self.run_id, "KILLED" if interrupted else status)
        console.out.print(f"Folder: {self.folder}")
        console.out.print(f"MLflow: {console.ui_command(self.store.address())}")
        return not n_failed
