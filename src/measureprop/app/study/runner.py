"""Running the trials that a study's folder lacks, under one parent run in MLflow."""

from __future__ import annotations

import logging
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock

from measureprop.app.report import console
from measureprop.app.report.layout import Layout
from measureprop.app.study import folder as files
from measureprop.app.study import plan
from measureprop.app.study.folder import Row
from measureprop.app.study.launch import OPEN_STORES, has_launcher, launch_trials
from measureprop.app.study.results import (
    IncompleteStudy,
    describe_unequal_draws,
    make_layout,
    report_trials,
    tabulate_trials,
)
from measureprop.app.study.spec import DRAW_KEYS, Request, Study
from measureprop.app.study.timing import is_timed, note_timing_problems
from measureprop.app.tracking import record
from measureprop.runtime.resources import describe_hardware
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store

logger = logging.getLogger(__name__)


def _log_scores(store: Store, run_id: str, trials: pd.DataFrame, layout: Layout) -> None:
    """Log each curve's mean scores. The step is x if every x is an integer, else x's position."""
    if layout.metric not in trials:
        return
    others = [key for key in layout.swept if key != layout.x]
    points = []
    for values, curve in trials.groupby(["dataset", "method", *others], sort=False, dropna=False):
        parts = [layout.metric, *(str(value) for value in values if pd.notna(value))]
        name = "/".join(re.sub(r"[^\w -]+", "_", part) for part in parts)[:250]
        by_x = curve.groupby(
            curve[layout.x] if layout.x else curve.dataset, sort=False, dropna=False
        )
        for rank, (x, scores) in enumerate(by_x[layout.metric]):
            if scores.notna().all():
                is_whole = all(isinstance(one, int | float) and one % 1 == 0 for one in by_x.groups)
                points.append((name, scores.mean(), x if is_whole else rank))
    store.log_points(run_id, points)


def _find_recordings(study: Study, past: Path | None) -> dict[str, tuple[Study, pd.DataFrame]]:
    """Return the recorded trials that may stand in for the study's, by a name for the report."""
    if past is not None:
        earlier = files.read_trials(past)
        return {"the first run": (replace(study, extra=()), earlier[earlier.status == "recorded"])}
    sources = {}
    for ancestor in study.list_ancestors():
        recorded = files.read_recorded(ancestor)
        if recorded and study.keys.metric in recorded[0]:
            commit = recorded[1].get("commit", "unknown")[:7]
            sources[f"{ancestor.name}, at commit {commit}"] = (ancestor, recorded[0])
    return sources


def _read_row(folder: Path, trial: plan.Trial) -> Row:
    if trial.recorded:
        return trial.recorded | {"status": "recorded"}
    return files.read_json(folder / trial.run / files.TRIAL_FILE) | {"run": trial.run}


def _write_folder(
    folder: Path, study: Study, trials: list[plan.Trial], layout: Layout, about: dict[str, Any]
) -> pd.DataFrame:
    """Write the study's files from its trials as they now stand, and return their table."""
    table = tabulate_trials([(t.job, t.seed, _read_row(folder, t)) for t in trials], layout.swept)
    draw_keys = [key for key in layout.swept if key.partition(".")[0] in DRAW_KEYS]
    about["notes"] += describe_unequal_draws(table, draw_keys) + note_timing_problems(table)
    files.write_study(folder, study, about)
    files.write_trials(folder, table)
    files.write_draws(folder, table, draw_keys)
    return table


def _open_parent_run(store: Store, study: Study, folder: Path, about: dict[str, Any]) -> str:
    """Return the study's MLflow run. A resumed study keeps the run of its first start."""
    tags = {"study_key": digest(str(folder))}
    run_id = store.find(tags, finished=False) or store.start(f"study {study.name}", tags)
    commits = {record.COMMIT_TAGS[owner]: commit for owner, commit in about["commits"].items()}
    store.log_values(run_id, tags=record.make_provenance_tags() | commits | {"study": study.name})
    store.set_status(run_id, "RUNNING")
    return run_id


def run_trials(
    study: Study,
    request: Request,
    folder: Path,
    past: Path | None,
    open_store: Callable[[Path], Store],
) -> None:
    """Run the trials that the folder lacks, and rewrite its files.

    `past` is the folder of an earlier run of the study, if that is being repeated.
    """
    layout, results_dir = make_layout(study, study.list_jobs()), folder.parents[1]
    code_folders = [*map(str, request.config_dirs), str(Path.cwd())]
    sys.path += [path for path in code_folders if path not in sys.path]
    if is_timed(layout.metric) and has_launcher(request.hydra_overrides):
        raise InputError(f"{layout.metric} needs the machine to itself, so it takes no launcher.")
    trials = plan.compose_trials(study, request.config_dirs, results_dir, past)
    # Times from another machine can't be compared with this one's.
    is_time = is_timed(layout.metric) or "seconds" in layout.metric
    uses_recordings = not (request.is_set("force") or is_time)
    sources = _find_recordings(study, past) if uses_recordings else {}
    reruns_all = request.is_set("force") or past is not None
    result_folders = [
        folder,
        *(folder.with_name(ancestor.name) for ancestor in study.list_ancestors()),
    ]

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock", blocking=False):
        missing = plan.find_missing(
            trials, [] if reruns_all else result_folders, list(sources.values())
        )
        console.out.print(f"{study.name}: {len(missing)} of {len(trials)} trials to run")
        store = open_store(results_dir)
        about = _describe_run(study, request, code_folders, store.get_address())
        if n_recorded := sum(trial.recorded is not None for trial in trials):
            about["notes"].append(
                f"{n_recorded} trials were not run here. They were recorded on the same data, for "
                f"{'; '.join(sources)}."
            )
        run_id = _open_parent_run(store, study, folder, about)
        try:
            if missing:
                OPEN_STORES[run_id] = store
                launch_trials(
                    study, trials, missing, folder, run_id, code_folders, request.hydra_overrides
                )
        except BaseException:
            store.set_status(run_id, "KILLED")
            raise
        finally:  # Even after an interruption, the folder shows what has finished.
            table = _write_folder(folder, study, trials, layout, about)
        _log_scores(store, run_id, table, layout)
        store.set_status(run_id, "FINISHED" if table.status.isin(files.DONE).all() else "FAILED")
        if past is not None:
            _compare_with_first_run(table, files.read_trials(past), layout)
        report_trials(folder, table, layout, about)
        store.log_file(run_id, folder / "figure.png")
    if failure := store.get_failure():
        raise IncompleteStudy(f"The results are kept in the folder. {failure}")


def _describe_run(
    study: Study, request: Request, code_folders: list[str], store: str
) -> dict[str, Any]:
    """Return the content of study.json."""
    return {
        "name": study.name,
        "file": str(study.path),
        "command": shlex.join(["measureprop", *request.arguments]),
        "working_dir": str(Path.cwd()),
        "config_dirs": list(map(str, request.config_dirs)),
        "hardware": describe_hardware(),
        "commits": record.find_commits(code_folders),
        "versions": record.find_versions(),
        "mlflow": store,
        "notes": [],
    }


def _compare_with_first_run(trials: pd.DataFrame, first: pd.DataFrame, layout: Layout) -> None:
    if layout.metric not in trials or layout.metric not in first or len(trials) != len(first):
        return
    n_other_data = (trials.data.fillna("") != first.data.fillna("")).sum()
    differences = (trials[layout.metric] - first[layout.metric]).abs().dropna().round(12)
    if n_other_data:
        logger.warning("The data of %d trial(s) differs from that of the first run.", n_other_data)
    text = (
        f"{(differences == 0).sum()} of {len(trials)} trials have the first run's {layout.metric}."
    )
    console.out.print(
        text
        + (f" The others differ by up to {differences.max():.4g}." if differences.any() else "")
    )
