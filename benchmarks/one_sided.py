"""What weakening the one-sided edges does, with nothing else tuned: accuracy in percent with
`one_sided` at 1, and then at 0.2. The first six sets are the benchmark of Chapelle, Schölkopf and
Zien with its twelve splits, and scikit-learn's digits with twelve draws. Speech is the TIMIT sample
with 5% of its frames labelled, scored on the dev speakers as a mean of three draws. There each
factor gets the best of three values of nu."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.harness import Bench, Row
from benchmarks.mnist import draw_labels, unlabelled_accuracy
from experiments.job import Job, compose_settings
from measureprop import MeasurePropagation, PoissonLearning, PoissonMBO, SquaredLossPropagation
from measureprop.core.dataset import DEV, POOL, draw_labelled, given_labels
from measureprop.datasets.chapelle import Chapelle
from measureprop.features.loading import Context
from measureprop.graph import Graph

FACTORS = (1.0, 0.2)
SETS = ("usps", "digit1", "bci", "text", "coil", "digits")
METHODS = {
    "mp": MeasurePropagation(),
    "sq_loss": SquaredLossPropagation(),
    "poisson": PoissonLearning(),
    "mbo": PoissonMBO(n_starts=1, random_state=0),
}


def _splits(bench: Bench, name: str, n_labels: int) -> tuple[Any, np.ndarray, list[np.ndarray]]:
    seeds = range(1 if bench.quick else 12)
    if name == "digits":
        X, truth = load_digits(return_X_y=True)
        return X, truth, [draw_labels(truth, n_labels // 10, seed) for seed in seeds]
    sets = [Chapelle(name, n_labels, seed).load(Context(bench.cache)) for seed in seeds]
    return sets[0].rows, sets[0].labels, [np.where(s.split == POOL, s.labels, -1) for s in sets]


def _row(what: str, pairs: dict[str, Any]) -> Row:
    return Row(what, {name: "{:.1f} to {:.1f}".format(*pair) for name, pair in pairs.items()})


def _measure_speech(bench: Bench, factor: float) -> float:
    overrides = ["dataset=timit", f"graph.one_sided={factor}", f"results_dir={bench.folder}"]
    job = Job.of(compose_settings(overrides))
    dataset, by_nu = job.dataset, []
    draws = [draw_labelled(dataset, fraction=0.05, labels_per_class=None, seed=s) for s in range(3)]
    for nu in (1e-3, 3e-4, 1e-4):
        method = job.settings.method.with_changes({"nu": nu})
        answers = (job.fit(given_labels(dataset, rows), method).transduction_ for rows in draws)
        are_right = np.array(list(answers)) == dataset.classes[dataset.labels]
        by_nu.append(100 * are_right[:, dataset.split == DEV].mean())
    return max(by_nu)


def measure(bench: Bench) -> Iterator[Row]:
    for n_labels in (10, 100):
        table = []
        for name in SETS:
            X, truth, draws = _splits(bench, name, n_labels)
            graphs = [Graph.build(X, one_sided=factor) for factor in FACTORS]
            with warnings.catch_warnings(action="ignore"):
                accuracies = [
                    unlabelled_accuracy(method.fit(X, y, graph=graph).transduction_, y, truth)
                    for method in METHODS.values()
                    for graph in graphs
                    for y in draws
                ]
            table.append(100 * np.reshape(accuracies, (len(METHODS), len(graphs), -1)).mean(axis=2))
            yield _row(f"{name}, {n_labels} labels", dict(zip(METHODS, table[-1], strict=True)))
        yield _row(f"mean, {n_labels} labels", dict(zip(METHODS, np.mean(table, 0), strict=True)))
    yield _row("speech", {"mp": [_measure_speech(bench, factor) for factor in FACTORS]})
