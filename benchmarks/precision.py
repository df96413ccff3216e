"""The table gives the percentage of predicted labels that differ between a float32 or int16 solve
at tol = 1e-5 and a float64 solve at tol = 1e-9, over the pairs of mu and nu in the paper's grid.
The graph is the default one of `dataset=timit`, with 5% of the labels."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from benchmarks.harness import Bench, Row, numbers_row, result_row
from experiments.settings import compose_settings, load_graph, load_task
from measureprop import MeasurePropagation
from measureprop.core.dataset import draw_labelled, given_labels


def measure(bench: Bench) -> Iterator[Row]:
    settings = compose_settings(["dataset=timit", f"results_dir={bench.folder}"])
    task = load_task(settings)
    dataset, graph, grid = task.dataset, load_graph(task), settings.options.paper_grid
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
    for dtype, own in zip(("float32", "int16"), np.transpose(differences), strict=True):
        what = f"{dtype} on the {dataset.title}"
        yield numbers_row(what, ("worst pair, %", "median pair, %"), (own.max(), np.median(own)), 2)
    yield result_row(
        "pairs at which float32 and int16 both converged", f"{sum(stopped)} of {len(stopped)}"
    )
