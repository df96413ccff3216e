"""Why calibration keeps each row's class. The figures are balanced accuracies in percent, with
plain accuracies in brackets, on the data sets of `tables`. They are means over ten draws of 200
labels, which are not the draws of that section, and are scored on the labels of the pool that were
not drawn. "Kept" is the method's own class, and "anew" the class with the highest calibrated
probability."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks.harness import Bench, Row
from benchmarks.tables import N_LABELS, prepare_data_sets
from experiments.job import compose_settings
from measureprop.core.dataset import POOL

METHODS = ("mp", "auto")


def score_draw(folder: Path, data: list[str], method: str, seed: int) -> list[float]:
    overrides = [*data, f"results_dir={folder}", f"seed={seed}", f"method={method}"]
    settings = compose_settings([*overrides, "calibrate=true"])
    labeller = settings.build_labeller()
    dataset = labeller.prepare(settings.source)
    pool = dataset.split == POOL
    labeller.fit(dataset, fraction=N_LABELS / pool.sum(), refit=False, for_new_rows=False)
    posterior, y = labeller.posterior_, labeller.y_
    rows = np.flatnonzero(pool & (y < 0))
    truth = dataset.classes[dataset.labels[rows]]
    choices = posterior.best(rows), posterior.probabilities(rows).argmax(axis=1)
    return [
        100 * score(truth, posterior.classes[choice])
        for choice in choices
        for score in (balanced_accuracy_score, accuracy_score)
    ]


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder / "cache" / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("measureprop").setLevel(logging.ERROR)
    for name, data in prepare_data_sets(folder).items():
        cells = {}
        for method in METHODS:
            seeds = range(100, 101 if bench.quick else 110)
            means = np.mean([score_draw(folder, data, method, seed) for seed in seeds], axis=0)
            for choice, (balanced, plain) in zip(
                ("kept", "anew"), means.reshape(2, 2), strict=True
            ):
                cells[f"{method}, {choice}"] = f"{balanced:.1f} ({plain:.1f})"
        yield Row(name, cells)
