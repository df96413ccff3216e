"""Translating trials of format 1, which had short names and percentages, to a study's columns."""

import json
from typing import Any

import pandas as pd

NAMES = {
    **{"mp": "MP", "sq_loss": "SQ-Loss", "mlp": "MLP", "self_trained": "Self-trained"},
    **{"poisson": "Poisson", "s3pcm": "S3PCM", "laprls": "LapRLS", "mp_prior": "MP with MLP prior"},
    "mp_no_entropy": "MP, nu = 0",
    "mp_short": "MP, 20 iterations",
    "mp_short_no_entropy": "MP, 20 iterations, nu = 0",
    "mp_proportions": "MP, held to the proportions",
    "sq_loss_plain": "SQ-Loss, without normalisation",
    **{"usps": "USPS", "digit1": "Digit1", "bci": "BCI", "text": "Text", "coil": "COIL"},
    "opt": "Digits (OPT)",
}
COLUMNS = {"set": "dataset", "task": "dataset", "share": "dataset.unlabeled_fraction"}
THREADS_COLUMNS = {
    **{"graph": "dataset", "order": "method", "charged": "charged_seconds"},
    **{"seconds": "solver_seconds", "speed_up": "solver_speed_up"},
}
SEARCHED = ["nu/mu", "mu", "nu", "l2", "hidden_units"]


def _format_chosen(row: pd.Series) -> str | None:
    cell = row.dropna().to_dict()
    if "nu/mu" in cell:
        cell["nu"] = float(f"{cell.pop('nu/mu') * cell['mu']:.12g}")
    if "hidden_units" in cell:
        cell["hidden_units"] = int(cell["hidden_units"])
    return json.dumps({f"method.{key}": value for key, value in cell.items()}) if cell else None


def upgrade_trials(name: str, about: dict[str, Any], rows: pd.DataFrame) -> pd.DataFrame:
    """Upgrade the trials of a comparison of methods. Those of other experiments keep their form."""
    if "order" in rows:
        rows = rows.rename(columns=THREADS_COLUMNS).assign(seed=0)
        on_one = rows.groupby(["dataset", "method"]).charged_seconds.transform("first")
        return rows.assign(charged_speed_up=on_one / rows.charged_seconds)
    if "method" not in rows or "accuracy" not in rows:
        return rows
    # A search left a row for each cell that it tried, and only the winner's has a test accuracy.
    rows = rows.dropna(subset="accuracy").rename(columns=COLUMNS)
    if "dataset" not in rows:
        title = about["data"][-1].partition(". ")[0].rstrip(".")
        rows["dataset"] = title + ", " + rows.pop("labelled") if "labelled" in rows else title
    for column in ["method", "dataset"] if name == "benchmark_sets" else ["method"]:
        rows[column] = rows[column].replace(NAMES)
    if "condition" in rows:
        rows["method"] = (rows.method + ", " + rows.pop("condition")).fillna(rows.method)
    rows["chosen"] = [_format_chosen(row) for _, row in rows.reindex(columns=SEARCHED).iterrows()]
    for old, new in (("accuracy", "test_accuracy"), ("dev_accuracy", "dev_accuracy")):
        if old in rows:
            rows[new] = rows.pop(old) / 100
    return rows.drop(columns=SEARCHED, errors="ignore").rename(columns={"passes": "iterations"})
