"""What one irrelevant column costs `method=mp`: its accuracy in percent on scikit-learn's tables,
as means over ten draws of 30 labels, or of 50 for digits."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

from benchmarks.harness import Bench, Row, numbers_row
from experiments.job import compose_settings
from measureprop.app.run import run
from measureprop.app.tracking.store import Store

FORMS = ("as it is", "with a random month", "with one of 30 random towns", "with a random date")
TABLES = {
    "iris": (load_iris, 30),
    "wine": (load_wine, 30),
    "breast cancer": (load_breast_cancer, 30),
    "digits": (load_digits, 50),
}


def make_irrelevant_columns(n_rows: int, rng: np.random.Generator) -> list[dict[str, np.ndarray]]:
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, n_rows), "D")
    return [
        {},
        {"month": days.month_name().to_numpy()},
        {"town": np.char.add("town ", rng.integers(0, 30, n_rows).astype(str))},
        {"date": days.strftime("%Y-%m-%d").to_numpy()},
    ]


def measure_accuracy(table: pd.DataFrame, truth: np.ndarray, folder: Path) -> float:
    """Return the percentage of the unlabelled rows that are predicted correctly."""
    table.to_csv(folder / "rows.csv", index=False)
    overrides = [
        "dataset=table",
        f"dataset.path={folder / 'rows.csv'}",
        "dataset.label_column=label",
    ]
    overrides += ["method=mp", "dataset.holdout=0", "calibrate=false", f"results_dir={folder}"]
    result = run(compose_settings(overrides), folder / "run", Store(folder), with_pictures=False)
    is_right = pd.read_csv(result["outputs"]["predictions"]).prediction == truth
    return 100 * is_right[table.label == ""].mean()


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder / "cache" / "columns"
    folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("measureprop").setLevel(logging.ERROR)
    for name, (load, n_labels) in TABLES.items():
        rows, truth = load(return_X_y=True)
        draws = []
        for seed in range(1 if bench.quick else 10):
            rng = np.random.default_rng(seed)
            label = np.where(rng.permutation(len(truth)) < n_labels, truth.astype(str), "")
            table = pd.DataFrame(rows).add_prefix("x").assign(label=label)
            extras = make_irrelevant_columns(len(truth), rng)
            draws.append(
                [measure_accuracy(table.assign(**extra), truth, folder) for extra in extras]
            )
        yield numbers_row(name, FORMS, np.mean(draws, axis=0))
