"""The files in a study's folder, and the recorded trials that ship with a study file."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from measureprop.app.study.spec import Job, Study
from measureprop.tables.csv_writer import write_table
from measureprop.tables.delimited import unescape_formula
from measureprop.utils.checks import InputError
from measureprop.utils.text import atomic_write, write_text

STUDY_VERSION = 1  # the format version of study.json, trial.json and trials.csv
STUDY_FILE, ABOUT_FILE, TRIALS_FILE = "study.yaml", "study.json", "trials.csv"
# Each trial has a folder within RUNS, with these files beside those of an ordinary run.
RUNS, TRIAL_FILE, ROWS_FILE = "runs", "trial.json", "predictions.npz"
TEXT_COLUMNS = (
    *("dataset", "method", "status", "chosen", "error", "title", "caveat"),
    *("data", "draw", "run", "commit", "user_commit"),
)
DONE = ("finished", "recorded")  # A trial's status may also be "failed" or "missing".
Row = dict[str, Any]  # a row of trials.csv


def read_json(path: Path) -> dict[str, Any]:
    """Read study.json or a trial.json. Returns an empty dict if it is missing or damaged."""
    content = {}
    with suppress(OSError, ValueError):
        content = json.loads(path.read_text("utf-8-sig"))
    if content.get("format_version", STUDY_VERSION) > STUDY_VERSION:
        raise InputError(f"{path} was written by a later release of measureprop.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": STUDY_VERSION} | content, indent=1) + "\n")


def read_trials(path: Path) -> pd.DataFrame:
    """Read the trials.csv in a study's folder, or a file of that form."""
    path = path / TRIALS_FILE if path.is_dir() else path
    types = dict.fromkeys(TEXT_COLUMNS, object)
    options: Any = {"keep_default_na": False, "na_values": [""]}
    try:
        trials = pd.read_csv(path, dtype=types, **options)
        for name in ("dataset", "method"):
            trials[name] = trials[name].map(unescape_formula)
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is not a table of a study's trials: {error}.") from None
    return trials


def read_recorded(study: Study) -> tuple[pd.DataFrame, dict[str, Any]] | None:
    """Return the trials in the folder `recorded` beside a study's file, and their provenance."""
    path = study.path.parent / "recorded" / f"{study.path.stem}.csv"
    return (read_trials(path), read_json(path.with_suffix(".json"))) if path.is_file() else None


def find_row(trials: pd.DataFrame, job: Job, seed: int) -> Row | None:
    """Return the row of one of a job's trials, without its empty cells."""
    matches = (
        (trials.dataset == job.dataset) & (trials.method == job.method) & (trials.seed == seed)
    )
    for key, value in job.point.items():
        column = trials.get(key, pd.Series(None, trials.index))
        matches &= (column == value) | (column.astype(str) == str(value))
    return trials[matches].iloc[0].dropna().to_dict() if matches.any() else None


def write_study(folder: Path, study: Study, about: dict[str, Any]) -> None:
    """Write the resolved study file, a copy of its published scores, and study.json."""
    content = study.resolve()
    if study.keys.published:
        (folder / "published.csv").write_bytes(Path(study.keys.published).read_bytes())
        content["published"] = "published.csv"
    write_text(folder / STUDY_FILE, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    write_json(folder / ABOUT_FILE, about)


def write_trials(folder: Path, trials: pd.DataFrame) -> None:
    write_table(folder / TRIALS_FILE, dict(trials.items()))


def write_draws(folder: Path, trials: pd.DataFrame, draw_keys: list[str]) -> None:
    """Write the labelled rows of each data set and label budget, in the form that `draws=` reads.

    `draw_keys` are the swept keys that decide which rows are labelled, such as `fraction`.
    """
    finished = trials[trials.status == "finished"]
    written = set()
    for values, rows in finished.groupby(["dataset", *draw_keys], sort=False, dropna=False):
        swept = [
            f"{key}_{value}"
            for key, value in zip(draw_keys, values[1:], strict=True)
            if pd.notna(value)
        ]
        stem = re.sub(r"[^\w.-]+", "_", "_".join([values[0], *swept]))[:150]
        path = folder / "draws" / f"{stem}.npz"
        while path.name.casefold() in written:  # Names may differ only in case or punctuation.
            path = path.with_stem(f"{path.stem}_")
        written.add(path.name.casefold())
        draws: dict[str, Any] = {}
        for trial in rows.drop_duplicates("seed").itertuples():
            with np.load(folder / trial.run / ROWS_FILE) as arrays:
                draws[f"seed_{trial.seed}"] = arrays["labelled_rows"]
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as draft:
            np.savez_compressed(draft, **draws)
