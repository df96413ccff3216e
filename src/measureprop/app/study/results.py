"""Turning a study's trials into trials.csv, the table, the figure and the report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from measureprop.app.report import console
from measureprop.app.report.layout import Layout
from measureprop.app.report.study_report import write_report
from measureprop.app.study import folder as files
from measureprop.app.study import plan
from measureprop.app.study.folder import Row
from measureprop.app.study.spec import Job, Study, read_study
from measureprop.app.study.timing import SPEED_UPS, add_speed_ups, is_timed
from measureprop.utils.checks import InputError

logger = logging.getLogger(__name__)


class IncompleteStudy(InputError):
    """The study's files are written, but some trials or their MLflow records are missing."""


def _list_swept_keys(jobs: list[Job]) -> list[str]:
    return list(dict.fromkeys(key for job in jobs for key in job.point))


def make_layout(study: Study, jobs: list[Job]) -> Layout:
    keys, swept, published = study.keys, _list_swept_keys(jobs), None
    x = keys.x or (
        "threads" if is_timed(keys.metric) and "threads" in swept else next(iter(swept), None)
    )
    if keys.metric in SPEED_UPS and "threads" not in swept:
        raise InputError(
            f"{study.path}: the metric {keys.metric} needs a sweep such as threads=1,2,4."
        )
    if keys.published:
        if not Path(keys.published).is_file():
            raise InputError(f"{study.path}: published: there is no file {keys.published}.")
        published = files.read_trials(Path(keys.published))
        published = published if {keys.metric, x or "method"} <= set(published) else None
    return Layout(
        title=keys.title or study.name,
        description=keys.description,
        metric=keys.metric,
        x=x,
        swept=swept,
        datasets=list(keys.datasets),
        methods=list(keys.methods),
        reference=keys.reference,
        published=published,
    )


def tabulate_trials(rows: list[tuple[Job, int, Row]], swept: list[str]) -> pd.DataFrame:
    """Return the table of trials.csv: each trial's keys, then its metrics, then its provenance."""
    names = [
        {"dataset": job.dataset, "method": job.method, "seed": seed, **job.point}
        for job, seed, _ in rows
    ]
    trials = pd.DataFrame(
        [{"status": "missing"} | row | own for (*_, row), own in zip(rows, names, strict=True)]
    )
    trials = add_speed_ups(trials.drop(columns="format_version", errors="ignore"), swept)
    first = ["dataset", "method", "seed", *swept, "status"]
    last = [name for name in files.TEXT_COLUMNS if name not in first]
    trials = trials.reindex(
        columns=[*first, *(n for n in trials if n not in (*first, *last)), *last]
    )
    return trials.astype(dict.fromkeys(files.TEXT_COLUMNS, object)).replace("", None)


def describe_unequal_draws(trials: pd.DataFrame, draw_keys: list[str]) -> list[str]:
    """Return a note for each data set on which the methods got different labels or test rows."""
    n_draws = trials.groupby(["dataset", *draw_keys, "seed"], dropna=False).draw.nunique()
    return [
        f"On {dataset}, the methods had different labelled rows or test rows, because their "
        "settings change the data, or which rows count as duplicates and are held out together."
        for dataset in n_draws[n_draws > 1].index.unique("dataset")
    ]


def report_trials(
    folder: Path, trials: pd.DataFrame, layout: Layout, about: dict[str, Any]
) -> None:
    """Write the report and print its table. Raises if any trial failed or did not run."""
    is_done = trials.status.isin(files.DONE)
    if is_done.any() and layout.metric not in trials:
        measured = ", ".join(
            name for name in trials.select_dtypes("number") if name not in ("seed", *layout.swept)
        )
        raise InputError(f"No trial has the metric {layout.metric}. They have {measured}.")
    if is_done.any():
        console.out.print("\n" + write_report(folder, trials, layout, about))
    console.out.print(f"Folder: {folder}")
    if "mlflow" in about:
        console.out.print(f"MLflow: {console.format_ui_command(about['mlflow'])}")
    if not is_done.all():
        raise IncompleteStudy(
            f"{(~is_done).sum()} of {len(trials)} trials failed or did not run. The file "
            f"{files.TRIALS_FILE} gives the causes, and running the study again adds only those."
        )


def draw_recorded(study: Study, folder: Path) -> None:
    """Draw a study that has not run here, from its recorded trials and its ancestors'."""
    jobs, rows, about = study.list_jobs(), [], None
    sources = []
    for source in (replace(study, extra=()), *study.list_ancestors()):
        if recorded := files.read_recorded(source):
            sources.append((recorded[0], source.list_jobs()))
            about = about or recorded[1]
    if about is None:
        raise InputError(f"{study.name} has no trials in {folder} yet. Run it without draw_only.")
    for job in jobs:
        for seed in study.seeds:
            found = (plan.find_recorded(trials, job, seed, theirs) for trials, theirs in sources)
            row = next(filter(None, found), None)
            rows.append((job, seed, row | {"status": "recorded"} if row else {}))
    layout = make_layout(study, jobs)
    folder.mkdir(parents=True, exist_ok=True)
    files.write_trials(folder, trials := tabulate_trials(rows, layout.swept))
    report_trials(
        folder, trials, layout, about | {"commits": {"measureprop": about.get("commit", "")}}
    )


def redraw(folder: Path, overrides: list[str]) -> None:
    """Draw from a study's folder alone. This needs neither MLflow nor the methods' code."""
    if others := [word for word in overrides if not word.lstrip("+").startswith("study.")]:
        logger.warning("draw_only runs nothing, so %s has no effect.", others[0])
    study = read_study(folder / files.STUDY_FILE, [], [w for w in overrides if w not in others])
    about, stored = files.read_json(folder / files.ABOUT_FILE), files.read_trials(folder)
    jobs = study.list_jobs()
    layout = make_layout(replace(study, name=about.get("name", folder.name)), jobs)
    rows = [
        (job, seed, files.find_row(stored, job, seed) or {}) for job in jobs for seed in study.seeds
    ]
    about.pop("mlflow", None)
    report_trials(folder, tabulate_trials(rows, layout.swept), layout, about)
