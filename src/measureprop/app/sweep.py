"""A Hydra multirun: its jobs, its parent run in MLflow, and the table of its jobs' scores."""

import json
import logging
import os
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
from filelock import FileLock
from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from measureprop.app.config import WITHOUT_EFFECT_ON_RESULTS
from measureprop.app.config.schema import read_settings
from measureprop.app.launchers import share_cores
from measureprop.app.report import comparison, console
from measureprop.app.run import run
from measureprop.app.startup import open_store, open_store_once
from measureprop.app.tracking import record
from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import StoreError
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError
from measureprop.utils.text import write_text

# What a job leaves in OUTCOME_FILE: its overrides, its metrics or its error, and hashes of its
# configuration, code and data. Jobs may run in other processes, so they report through files.
Outcome = dict[str, Any]
OUTCOME_FILE = "outcome.json"
PARENT_FILE = "parent.json"  # It gives the jobs the sweep's MLflow run, and the keys not swept.
# The best setting is chosen by the first of these metrics that the jobs have.
OBJECTIVES = ("dev_accuracy", "cv_accuracy")
logger = logging.getLogger(__name__)


def _is_hyperparameter(name: str) -> bool:
    """Return whether a key tunes a method. Other keys choose the method, or define its task."""
    return name.lstrip("+").startswith(("method.", "graph", "features", "tune"))


def _number_groups(settings: pd.DataFrame, names: list[str]) -> pd.Series:
    """Number the distinct combinations of these settings, in the order of their first jobs."""
    if not names:
        return pd.Series(0, settings.index)
    return settings.groupby(names, sort=False).ngroup()


def _mark_best(table: pd.DataFrame, varied: list[str], criterion: str) -> pd.Series:
    """Star each method's best setting if settings were swept, and otherwise the best method."""
    task = [name for name in varied if not _is_hyperparameter(name)]
    if len(task) == len(varied):
        task = [name for name in task if name != "method"]
    best = table.groupby(task)[criterion].transform("max") if task else table[criterion].max()
    return (table[criterion] == best).map({True: "*", False: ""})


def _choose_criterion(scores: pd.DataFrame, tasks: pd.Series, rows: pd.Series) -> pd.Series:
    """Return each job's value in the first column of `scores` that all rows of its task have."""
    is_scored = scores.notna().any(axis="columns")
    has_score = scores[is_scored].notna().groupby(rows).transform("any")
    criteria = scores[is_scored].where(has_score.groupby(tasks).transform("all"))
    return (
        criteria.bfill(axis="columns").iloc[:, 0].reindex(scores.index).fillna(scores.iloc[:, -1])
    )


def _list_accuracies(outcomes: list[Outcome]) -> list[str]:
    """List the accuracies that any job has, with the validation accuracies first."""
    measured = {name for outcome in outcomes for name in outcome.get("metrics", {})}
    return [name for name in (*OBJECTIVES, "test_accuracy") if name in measured]


def _number_edits(outcomes: list[Outcome], settings: pd.DataFrame, varied: list[str]) -> pd.Series:
    """Number the jobs by their version of the configuration, code and data: 0 before any edit."""
    data_settings = [
        name for name in varied if name.lstrip("+").startswith(("dataset", "features"))
    ]
    states = pd.DataFrame()
    for part, names in {"config": varied, "user_code": varied, "data": data_settings}.items():
        # A failed job has no hash of its code or data, and counts with the job before it.
        keys = pd.Series(
            [str(one[part]) if part in one else None for one in outcomes], dtype="string"
        )
        same_command = keys.groupby(_number_groups(settings, names))
        states[part] = same_command.transform(lambda own: pd.factorize(own.ffill())[0].clip(0))
    return _number_groups(states, list(states))


def summarise(outcomes: list[Outcome]) -> pd.DataFrame:
    """Tabulate the mean and standard deviation over seeds. `best` ignores the test scores.

    A row with a failed job has no scores, and `failed` counts such jobs.
    """
    settings = pd.DataFrame([outcome["overrides"] for outcome in outcomes]).fillna("")
    settings = settings.rename(columns={"++seed": "seed"})
    varied = [name for name in settings if name != "seed" and settings[name].nunique() > 1]
    settings["edit"] = _number_edits(outcomes, settings, varied)
    if settings.edit.any():
        logger.warning(
            "The configuration, code or data was edited during the sweep. "
            "The column `edit` separates the jobs before the edit from those after it."
        )
        varied.append("edit")
    settings = settings.drop_duplicates()  # A job that the sweep names twice counts once.
    names = _list_accuracies(outcomes)
    scores = pd.DataFrame([one.get("metrics", {}) for one in outcomes], columns=names, dtype=float)
    scores = scores.reindex(settings.index)
    failed = pd.Series(["error" in outcome for outcome in outcomes])[settings.index]
    rows = _number_groups(settings, varied)
    table = settings[varied].groupby(rows).first().assign(runs=(~failed).groupby(rows).sum())
    if failed.any():
        table["failed"] = failed.groupby(rows).sum()
    if not names:
        return table
    # Jobs are compared if they had the same data and labels.
    task = [name for name in varied if name != "method" and not _is_hyperparameter(name)]
    tasks = _number_groups(settings, task)
    runs = pd.DataFrame({"row": rows, "column": tasks, "seed": settings.get("seed", "")})
    runs["criterion"] = _choose_criterion(scores, tasks, rows)
    for name in names:
        cells = comparison.compare_cells(runs.assign(value=scores[name]), name).set_index("row")
        table[[f"{name}_mean", f"{name}_std"]] = cells[["mean", "std"]]
    if names[0] in OBJECTIVES:
        table["best"] = _mark_best(table, varied, f"{names[0]}_mean")
    return comparison.add_comparison(table, cells)


def _list_outcome_files(folder: Path) -> set[tuple[Path, int]]:
    """List the jobs' outcome files, each with the time at which it was written."""
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob(OUTCOME_FILE)}


@dataclass
class Sweep:
    """A multirun, as the process that launches its jobs sees it."""

    store: Store
    run_id: str
    folder: Path
    earlier_outcomes: set[tuple[Path, int]]  # Earlier sweeps left these in the same folder.

    @classmethod
    def start(cls, config: DictConfig) -> Self:
        """Open the sweep's MLflow run. A repeated sweep reuses the run of its first start."""
        store = open_store(Path(str(config.results_dir)).expanduser().resolve())
        overrides = list(config.hydra.overrides.task)
        effective = [o for o in overrides if o.partition("=")[0] not in WITHOUT_EFFECT_ON_RESULTS]
        tags = {"sweep_key": digest(sorted(effective), record.hash_source())}
        run_id = None if config.force else store.find(tags, finished=False)
        if run_id is None:
            tags |= record.make_provenance_tags(config.hydra)
            run_id = store.start(f"sweep {' '.join(overrides)}", tags)
        store.log_values(run_id, tags={"pid": os.getpid()})
        store.set_status(run_id, "RUNNING")
        if failure := store.get_failure():
            raise StoreError(failure)
        folder = Path(config.hydra.sweep.dir).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        parsed = OverridesParser.create().parse_overrides(overrides)
        fixed = [one.get_key_element() for one in parsed if not one.is_sweep_override()]
        (folder / PARENT_FILE).write_text(json.dumps({"run_id": run_id, "fixed": fixed}), "utf-8")
        return cls(store, run_id, folder, _list_outcome_files(folder))

    def _print_table(self, outcomes: list[Outcome]) -> None:
        table = summarise(outcomes)
        write_text(self.folder / "summary.csv", table.to_csv(index=False))
        self.store.log_file(self.run_id, self.folder / "summary.csv")
        shown = table.rename(columns=lambda name: name.replace("_accuracy_", " "))
        console.out.print("\n" + comparison.format_table(shown, ".4f"))
        if "dev_accuracy_mean" in table:
            console.out.print("* the best on dev")
        elif "best" in table:
            console.out.print("* the best in cross-validation among the given labels")
        else:
            console.out.print("There is no dev set, so no setting is chosen.")
        if "failed" in table:
            console.out.print("A row with a failed job has no scores, and is not compared.")
        if "verdict" in table:
            metric = _list_accuracies(outcomes)[-1]
            best = "the highest mean"
            if "best" in table:
                best = "the best in validation or, where there is none, the highest mean"
            console.out.print(comparison.explain_comparison(table, metric, best))
        for caveat in sorted({outcome.get("caveat", "") for outcome in outcomes} - {""}):
            console.out.print(caveat, style="yellow")

    def finish(self, interrupted: bool = False) -> bool:
        """Print the table and close the MLflow run. Returns whether everything succeeded."""
        own = _list_outcome_files(self.folder) - self.earlier_outcomes
        # Shorter paths come first, so that job 2 precedes job 10.
        paths = sorted((path for path, _ in own), key=lambda path: (len(str(path)), path))
        outcomes = [json.loads(path.read_text("utf-8")) for path in paths]
        finished = [outcome for outcome in outcomes if "error" not in outcome]
        if finished:
            self._print_table(outcomes)
        if n_failed := len(outcomes) - len(finished):
            message = f"{n_failed} of {len(outcomes)} jobs failed; their causes are above."
            console.out.print(message, style="red")
        status = "FAILED" if n_failed else "FINISHED"
        self.store.set_status(self.run_id, "KILLED" if interrupted else status)
        console.out.print(f"Folder: {self.folder}")
        console.out.print(f"MLflow: {console.format_ui_command(self.store.get_address())}")
        causes = [self.store.get_failure(), *(outcome.get("unrecorded") for outcome in finished)]
        unrecorded = next(filter(None, causes), None)
        if unrecorded:
            console.err.print(f"Error: The results are kept in the folder. {unrecorded}")
        return not (n_failed or unrecorded)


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


def _run_job(config: DictConfig, launch: HydraConf) -> record.Result:
    """Call `run` as a child of the sweep's MLflow run, with the launcher's share of the cores."""
    settings = read_settings(config)
    options = settings.options
    if _is_search(launch) and options.load_model:
        raise InputError("load_model fits nothing, so a search has nothing to optimise.")
    sweep_folder = Path(launch.runtime.cwd, launch.sweep.dir)
    if options.save_model:
        options.save_model = _claim_model_folder(options.save_model, sweep_folder, launch.job.num)
    parent = json.loads((sweep_folder / PARENT_FILE).read_text("utf-8"))
    varied = [one for one in launch.overrides.task if one.partition("=")[0] not in parent["fixed"]]
    with ExitStack() as stack:
        share_cores(stack, launch, options, sweep_folder)
        return run(
            settings,
            Path(launch.runtime.output_dir),
            open_store_once(settings.results_dir),
            parent=parent["run_id"],
            name=_format_run_name(varied),
            skip_finished=not options.force,
            needs_objective=_is_search(launch),
            with_pictures=False,
        )


def _format_run_name(varied: list[str]) -> str:
    """Return a name such as "mp 0.05 (method, fraction)", as MLflow shows only a name's start."""
    if not varied:
        return ""
    keys, _, values = zip(*(override.partition("=") for override in varied), strict=True)
    return f"{' '.join(values)} ({', '.join(keys)})"


def run_sweep_job(config: DictConfig, launch: HydraConf) -> float:
    """Run one job and write its outcome to its folder. If it fails, the other jobs go on.

    Returns the validation accuracy, which is 0 after a failure, or the error if the sweeper
    minimises.
    """
    overrides = dict(override.partition("=")[::2] for override in launch.overrides.task)
    # The hash of the settings reveals a YAML file that is edited during the sweep.
    names = [str(name) for name in config if name not in ("seed", *WITHOUT_EFFECT_ON_RESULTS)]
    settings = OmegaConf.to_yaml(OmegaConf.masked_copy(config, names))
    outcome: Outcome = {"overrides": overrides, "config": digest(settings)}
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
    metrics = outcome.get("metrics", {})
    accuracy = next((metrics[name] for name in OBJECTIVES if name in metrics), 0.0)
    return 1 - accuracy if "minimize" in str(launch.sweeper.get("direction")) else accuracy
