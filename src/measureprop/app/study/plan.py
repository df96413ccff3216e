"""Composing a study's trials, and finding those that need no run."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from measureprop.app.config import CONFIG_DIR, WITHOUT_EFFECT_ON_RESULTS, Node
from measureprop.app.config.arguments import check_auto_keys
from measureprop.app.config.repeat import PastRun
from measureprop.app.config.schema import Settings, read_settings
from measureprop.app.study import folder as files
from measureprop.app.study.folder import Row
from measureprop.app.study.spec import Job, Study
from measureprop.app.study.timing import is_timed
from measureprop.app.tracking import record
from measureprop.runtime.resources import describe_hardware
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, use_command_line_names

# A study turns these settings off, unless an entry sets one or its value here is the metric.
SKIPPED_WORK = {
    "export": None,
    "calibrate": "calibration_error",
    "supervised_baseline": "supervised_accuracy",
}
logger = logging.getLogger(__name__)


@dataclass
class Trial:
    """A job at one seed."""

    job: Job
    seed: int
    config: Node  # Its interpolations are left for `read_settings` to resolve.
    settings: Settings
    run: str  # its folder within the study's, named by a hash of its settings and code
    # Whether a --config-dir has a file with the name of a built-in one that the job selects.
    # A recorded trial with the same overrides may then have had other settings.
    has_replaced_file: bool
    recorded: Row | None = None  # the row of a recorded trial that stands in for it


def _compose(study: Study, job: Job, folders: list[Path]) -> DictConfig:
    overrides = [
        f"{key}=false" for key, metric in SKIPPED_WORK.items() if metric != study.keys.metric
    ]
    overrides += job.overrides.values()
    check_auto_keys(overrides)
    search_path = ",".join(f"'file://{folder.as_posix()}'" for folder in folders)
    try:
        return compose("config", [f"hydra.searchpath=[{search_path}]", *overrides])
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(str(error).splitlines()[0]) from None


def _read_past_config(past: Path, job: Job, seed: int, trials: pd.DataFrame) -> DictConfig | None:
    """Return the settings with which a trial ran in the folder `past`, if it finished there."""
    row = files.find_row(trials, job, seed) or {}
    if row.get("status") != "finished" or not (past / row["run"]).is_dir():
        return None
    config = PastRun.read(str(past / row["run"])).build_config()
    del config["defaults"], config["hydra"]
    config.repeat = None
    return config


def compose_trials(
    study: Study, folders: list[Path], results_dir: Path, past: Path | None = None
) -> list[Trial]:
    """Check and compose every trial. Those that finished in the folder `past` get its settings."""
    past_trials, trials = past and files.read_trials(past), []
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        for job in study.list_jobs():
            composed = None
            names = (
                f"{text.lstrip('+').replace('=', '/', 1)}.yaml" for text in job.overrides.values()
            )
            built_in = {
                path.relative_to(CONFIG_DIR).as_posix() for path in CONFIG_DIR.glob("*/*.yaml")
            }
            is_replaced = any(
                (one / name).is_file() for name in built_in & set(names) for one in folders
            )
            for seed in study.seeds:
                try:
                    config = past and _read_past_config(past, job, seed, past_trials)
                    if not config:
                        config = composed = composed or _compose(study, job, folders)
                    config.seed, config.results_dir = seed, str(results_dir).replace("${", r"\${")
                    settings = read_settings(config)
                except InputError as error:
                    entries = f"methods: {job.method} (on datasets: {job.dataset})"
                    raise InputError(f"{study.path}: {entries}: {error}") from None
                key = digest(
                    settings.make_key(),
                    record.hash_source(),
                    job.point.get("threads"),
                    study.seeds[0] if study.keys.tune_once and settings.grid else None,
                    [describe_hardware(), settings.options.threads]
                    if is_timed(study.keys.metric)
                    else None,
                )
                content: Node = OmegaConf.to_container(config)  # type: ignore[assignment]
                trials.append(
                    Trial(job, seed, content, settings, f"{files.RUNS}/{key}", is_replaced)
                )
    return trials


def _list_effective_overrides(job: Job) -> set[str]:
    return {text for key, text in job.overrides.items() if key not in WITHOUT_EFFECT_ON_RESULTS}


def find_recorded(recorded: pd.DataFrame, job: Job, seed: int, jobs: list[Job]) -> Row | None:
    """Return the recorded trial with this job's overrides and seed, if there is one.

    `jobs` are those of the study that made the recording, whose display names may differ.
    """
    for recorded_job in jobs:
        is_same = _list_effective_overrides(recorded_job) == _list_effective_overrides(job)
        if is_same and recorded_job.point.get("threads") == job.point.get("threads"):
            row = files.find_row(recorded, recorded_job, seed)
            if row and row["status"] in files.DONE:
                return {
                    key: value
                    for key, value in row.items()
                    if key not in ("run", *recorded_job.point)
                }
    return None


class DataChecker:
    """Checks that a trial's data has not changed since it ran. It loads each data set once."""

    def __init__(self) -> None:
        self._hashes: dict[str, str | None] = {}

    @use_command_line_names()
    def _hash_data(self, trial: Trial) -> str | None:
        settings = trial.settings
        try:
            dataset = settings.build_labeller().prepare(settings.source)
        except InputError as error:
            logger.warning(
                "Can't load %s, so its earlier trials are kept without checking their data. %s",
                trial.job.dataset,
                error,
            )
            return None
        return record.hash_data({"data": dataset.description(), "config": settings.as_dict()})

    def is_current(self, trial: Trial, row: Row) -> bool:
        key = digest(trial.settings.options.dataset, trial.settings.options.features)
        if key not in self._hashes:
            self._hashes[key] = self._hash_data(trial)
        return self._hashes[key] in (None, row.get("data"))


def find_missing(
    trials: list[Trial], folders: list[Path], sources: list[tuple[Study, pd.DataFrame]]
) -> list[Trial]:
    """Return the trials that must run.

    A trial that has finished in one of the `folders` is copied to the first folder. A trial that
    one of the `sources` has recorded gets that row as its `recorded`. Neither has to run.
    """
    data = DataChecker()
    recorded = [(rows, source.list_jobs()) for source, rows in sources]

    def is_done(trial: Trial) -> bool:
        for folder in folders:
            row = files.read_json(folder / trial.run / files.TRIAL_FILE)
            if row.get("status") == "finished" and data.is_current(trial, row):
                if folder != folders[0]:
                    shutil.copytree(folder / trial.run, folders[0] / trial.run, dirs_exist_ok=True)
                return True
        if trial.has_replaced_file:
            return False
        found = (find_recorded(rows, trial.job, trial.seed, jobs) for rows, jobs in recorded)
        trial.recorded = next((row for row in found if row and data.is_current(trial, row)), None)
        return trial.recorded is not None

    return [trial for trial in trials if not is_done(trial)]
