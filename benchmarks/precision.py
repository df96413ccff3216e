"""Labels that differ from a float64 solve at tol = 1e-9, at worst over the paper's grid of mu
and nu, on the default graph of `dataset=timit` with 5% of the labels."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from benchmarks.harness import Bench, Row, at_most
from measureprop import MeasurePropagation
from measureprop.app.schema import compose_settings
from measureprop.app.task import Task
from measureprop.datasets.draws import draw_labelled, given_labels


def measure(bench: Bench) -> Iterator[Row]:
    task = Task.of(compose_settings(["dataset=timit", f"results_dir={bench.folder}"]))
    dataset = task.dataset
    graph = task.graph()
    grid = task.settings.options.paper_grid
    y = given_labels(dataset, draw_labelled(dataset, fraction=0.05, labels_per_class=None, seed=0))
    differences, stopped = [], []
    for mu, nu in list(product(grid["mu"], grid["nu"]))[:: 7 if bench.quick else 1]:
        tight, *others = (
            MeasurePropagation(mu=mu, nu=nu, dtype=dtype, tol=tol, max_iter=2000).fit(
                dataset.rows, y, graph=graph
            )
            for dtype, tol in (("float64", 1e-9), ("float32", 1e-5), ("int16", 1e-5))
        )
        differences.append(
            [100 * np.mean(model.transduction_ != tight.transduction_) for model in others]
        )
        stopped.append(all(model.converged_ for model in others))
    worst = np.max(differences, axis=0)
    yield at_most(f"float32 on the {dataset.title}, %", worst[0], 0.1)
    yield Row(
        "int16, %: worst / median", f"{worst[1]:.2f} / {np.median(differences, axis=0)[1]:.2f}"
    )
    yield Row("cells in which both stopped by themselves", f"{sum(stopped)} of {len(stopped)}")
