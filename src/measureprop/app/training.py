"""The steps of a run that fits a method, each of which adds to the report."""

from __future__ import annotations

import logging

import numpy as np

from measureprop._progress import stage
from measureprop.app import plots
from measureprop.app.budget import labels_everything
from measureprop.app.evaluate import accuracy_on, confusion_on_test, guesses
from measureprop.app.method import Fitted, History, Method
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.app.tuning import Cell, try_grid
from measureprop.app.verdicts import judge
from measureprop.datasets.draws import draw_labelled
from measureprop.datasets.splits import DEV
from measureprop.graph.graph import Graph
from measureprop.posterior import Posterior
from measureprop.propagation import MeasureSolution
from measureprop.runtime import Runtime

MOST_DRAWN_ROWS = 100_000
logger = logging.getLogger(__name__)


def draw(task: Task, report: Report) -> np.ndarray:
    """The rows whose labels the method is given."""
    options, dataset = task.settings.options, task.dataset
    given = draw_labelled(
        dataset,
        fraction=options.fraction,
        labels_per_class=options.labels_per_class,
        seed=options.seed,
        whole_groups=options.draw == "utterances",
    )
    missed = np.delete(dataset.classes, np.unique(dataset.labels[given])).tolist()
    if missed and labels_everything(task.settings, dataset):
        logger.warning(
            "The fit that is scored has no label of %d class(es), though the final fit has: %s",
            len(missed),
            " ".join(map(str, missed)),
        )
    elif missed:
        logger.warning(
            "No label was drawn for %d class(es), so they can't be predicted: %s",
            len(missed),
            " ".join(map(str, missed)),
        )
    report.findings["labels"] = {"count": len(given), "missed_classes": missed}
    return given


def tune(task: Task, given: np.ndarray, report: Report, needs_objective: bool) -> Cell:
    """The grid's best cell. With `needs_objective`, a run without dev rows is cross-validated."""
    has_grid = task.settings.options.tune.has_grid
    needs_objective &= task.settings.candidates is None  # choosing among them gives one
    has_dev = (task.dataset.split == DEV).any()
    if not has_grid and (has_dev or not needs_objective):
        return Cell(graph={}, method={})
    with stage("tune"):
        cells = try_grid(task, given)
    best = max(cells, key=lambda cell: cell.accuracy)
    if not has_dev:
        report.metrics["cv_accuracy"] = best.accuracy
    if has_grid:
        report.findings["chosen"] = best.settings
        report.findings["grid"] = [
            {**cell.settings, "accuracy": cell.accuracy, "iterations": cell.iterations}
            for cell in cells
        ]
        report.picture(
            "grid",
            "Dev accuracy" if has_dev else "Cross-validated accuracy",
            lambda: plots.grid_heat_map([c.settings for c in cells], [c.accuracy for c in cells]),
        )
    return best


def describe_fit(
    task: Task, fitted: Fitted, graph: Graph | None, y: np.ndarray, history: History, report: Report
) -> None:
    """The graph's health and the solver's course."""
    if graph is not None:
        report.findings["graph"] = graph.health(y >= 0)
    solution = fitted.solution
    if solution is None:
        return
    report.metrics.update(iterations=solution.n_iter, converged=int(solution.converged))
    if len(history.times) > 1:
        report.metrics["seconds_per_iteration"] = float(np.median(np.diff(history.times)))
    if task.runtime.n_ranks > 1:
        report.metrics.update(ranks=task.runtime.n_ranks, bytes_exchanged=solution.bytes_exchanged)
    if isinstance(solution, MeasureSolution):
        if task.plan.certifies:
            report.metrics.update(objective=solution.objective, gap=solution.gap)
        report.curve = history.steps
        report.picture("convergence", "Convergence", lambda: plots.convergence(history.steps))


def score(
    task: Task, method: Method, fitted: Fitted, y: np.ndarray, report: Report
) -> Posterior | None:
    """Accuracy on dev and test. All ranks take part, as they share the test rows' search.

    Returns the answer for the test rows outside the graph, if there are any.
    """
    dataset = task.dataset
    outside = None
    if dataset.outside_rows is not None:
        outside = fitted.posterior_of(dataset.outside_rows, task.runtime)
    if task.runtime.rank:
        return None
    dev = np.flatnonzero(dataset.split == DEV)
    if len(dev):
        report.metrics["dev_accuracy"] = accuracy_on(fitted.posterior, dataset, dev)
    tested = confusion_on_test(dataset, y, fitted.posterior, outside)
    if tested is not None:
        report.metrics["test_accuracy"] = tested.accuracy
        report.findings["test_rows"] = tested.n_rows
        report.picture("confusion", "Test confusions", lambda: plots.confusion_matrix(*tested))
        judge(task, method, tested, y, report)
    _draw_regions(task, fitted, y, report)
    return outside


def _draw_regions(task: Task, fitted: Fitted, y: np.ndarray, report: Report) -> None:
    dataset = task.dataset
    points = dataset.rows
    if not isinstance(points, np.ndarray) or points.shape[1] != 2:
        return
    if dataset.weights is not None or len(points) > MOST_DRAWN_ROWS:
        return
    alone = Runtime(threads=task.runtime.threads)

    def classify(plane: np.ndarray) -> np.ndarray:
        return guesses(fitted.posterior_of(plane, alone), dataset, slice(None))

    report.picture("contours", "Decision regions", lambda: plots.regions(points, y, classify))
