"""An experiment's trials as files: the rows in NAME.csv, and how they were made in NAME.json.

A comparison of methods has the columns of a study's trials. If NAME.json lists studies under
"recorded", their recorded trials in conf/study/recorded/ belong to the experiment too.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.upgrade import upgrade_trials
from measureprop import InputError
from measureprop.app.config import CONFIG_DIR
from measureprop.app.study.folder import read_json

TRIALS_VERSION = 2


def write_rows(path: Path, rows: pd.DataFrame) -> None:
    rows.to_csv(path, index=False, float_format="%.10g", lineterminator="\n")


def write_trials(folder: Path, name: str, record: dict[str, Any]) -> None:
    """Write both files from `record`, which is the table.json of the experiment's MLflow run."""
    (folder / "trials").mkdir(exist_ok=True)
    about = {key: value for key, value in record.items() if key != "rows"}
    write_rows(folder / "trials" / f"{name}.csv", pd.DataFrame(record["rows"]))
    (folder / "trials" / f"{name}.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")


def read_trials(folder: Path, name: str) -> tuple[dict[str, Any], pd.DataFrame] | None:
    path = folder / "trials" / f"{name}.json"
    if not path.exists():
        return None
    about = json.loads(path.read_text("utf-8"))
    if about["format_version"] > TRIALS_VERSION:
        raise InputError(f"{path} was written by a later release of measureprop.")
    parts, own = [], path.with_suffix(".csv")
    for study in about.get("recorded", ()):
        recorded = CONFIG_DIR / "study" / "recorded" / f"{study}.csv"
        parts.append(pd.read_csv(recorded))
        notes = read_json(recorded.with_suffix(".json")).get("notes", [])
        about["notes"] = about.get("notes", []) + notes
    if own.exists() or not parts:
        with suppress(pd.errors.EmptyDataError):  # All of the experiment was skipped.
            parts.append(pd.read_csv(own))
    rows = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return about, upgrade_trials(name, about, rows) if about["format_version"] == 1 else rows
