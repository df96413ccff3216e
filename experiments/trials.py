"""An experiment's trials as files: the rows in NAME.csv, and how they were made in NAME.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pandas as pd

from measureprop import InputError

TRIALS_VERSION = 1


def write_trials(folder: Path, name: str, record: dict[str, Any]) -> None:
    """Write both files from `record`, which is the table.json of the experiment's MLflow run."""
    (folder / "trials").mkdir(exist_ok=True)
    about = {key: value for key, value in record.items() if key != "rows"}
    pd.DataFrame(record["rows"]).to_csv(
        folder / "trials" / f"{name}.csv", index=False, float_format="%.10g", lineterminator="\n"
    )
    (folder / "trials" / f"{name}.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")


def read_trials(folder: Path, name: str) -> tuple[dict[str, Any], pd.DataFrame] | None:
    path = folder / "trials" / f"{name}.json"
    if not path.exists():
        return None
    about = json.loads(path.read_text("utf-8"))
    if about["format_version"] > TRIALS_VERSION:
        raise InputError(f"{path} was written by a later release of measureprop.")
    try:
        return about, pd.read_csv(path.with_suffix(".csv"))
    except pd.errors.EmptyDataError:  # all of it was skipped
        return about, pd.DataFrame()
