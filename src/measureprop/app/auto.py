"""`method=auto`: the candidate that does best on labels that it did not see."""

from __future__ import annotations

import time
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from measureprop._checks import InputError
from measureprop._progress import stage
from measureprop.app.evaluate import confusion
from measureprop.app.folds import Learner, dev_rows, folds_of
from measureprop.app.method import Method
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.graph.graph import Graph
from measureprop.refine.held_out import enough_of

LEAST_LABELS_PER_CLASS = 3  # on average; with fewer, a fold's scores are mostly chance


def _trial(
    learner: Learner, parts: list[np.ndarray], y: np.ndarray, *, balanced: bool
) -> dict[str, Any]:
    """A row of the table."""
    dataset, method = learner.task.dataset, learner.method
    row: dict[str, Any] = {"method": method.name}
    if method.needs_features and not dataset.has_features:
        return row | {"skipped": "It needs feature columns."}
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            held = learner.held_out(parts, y)
    except InputError as error:  # such as too many rows for it
        return row | {"skipped": str(error)}
    classes = np.unique(y[y >= 0])
    scored = confusion(dataset, classes[held.truth], classes[held.best])
    return row | {
        "log_loss": held.log_loss(balanced=balanced),
        "balanced_accuracy": scored.balanced_accuracy,
        "accuracy": scored.accuracy,
        "seconds": time.perf_counter() - start,
    }


def choose(task: Task, graph: Graph | None, y: np.ndarray, report: Report) -> Method:
    """The least log loss on the dev rows, or else in cross-validation."""
    candidates = task.settings.candidates
    assert candidates is not None
    dev = dev_rows(task.dataset, y)
    parts = [dev] if len(dev) else list(enough_of(folds_of(task, y)))
    given = y[y >= 0]
    is_few = len(given) < LEAST_LABELS_PER_CLASS * len(np.unique(given))
    if not parts or (is_few and not len(dev)):
        report.findings["chosen"] = {"method": candidates.few_labels.name}
        report.findings["notes"].append(
            f"{len(given)} labels are too few to compare methods on, so "
            f"{candidates.few_labels.name} was taken."
        )
        return candidates.few_labels

    with stage("choose"):
        table = [
            _trial(Learner(task, method, graph), parts, y, balanced=candidates.balanced)
            for method in candidates.methods
        ]
    tried = [place for place, row in enumerate(table) if "skipped" not in row]
    if not tried:
        raise InputError(f"No candidate of method=auto suits this data. {table[0]['skipped']}")
    best = min(tried, key=lambda place: table[place]["log_loss"])
    if not len(dev):
        report.metrics["cv_accuracy"] = table[best]["accuracy"]
    report.findings["chosen"] = {"method": table[best]["method"]}
    report.findings["candidates"] = table
    return candidates.methods[best]
