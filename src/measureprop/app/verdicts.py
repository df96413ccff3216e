"""What a high accuracy can hide: the scores by class, the baselines, and sentences on both."""

from __future__ import annotations

import numpy as np

from measureprop._progress import stage
from measureprop._text import listed, printable
from measureprop.app.baseline import Baseline, supervised_baseline
from measureprop.app.evaluate import Confusion, guesses
from measureprop.app.method import Method
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.table.output import write_table
from measureprop.posterior import Posterior

POOR_RECALL = 0.1
LEAST_SWALLOWED = 0.75  # of the unlabelled rows
LEAST_LEFT_OVER = 1 / 3  # of the share that the other classes have among the labels
MOST_COUNTED_ROWS = 100_000


def _on_classes(tested: Confusion) -> list[str]:
    recalls = {printable(name): recall for name, recall in tested.recall_by_class.items()}
    never = [name for name, recall in recalls.items() if recall == 0]
    hardly = [name for name, recall in recalls.items() if 0 < recall < POOR_RECALL]
    notes = []
    if never:
        notes.append(f"Never found among the test rows: class {listed(never)}.")
    if hardly:
        notes.append(f"Found in under {POOR_RECALL:.0%} of its test rows: class {listed(hardly)}.")
    return notes


def _on_baseline(tested: Confusion, baseline: Baseline) -> list[str]:
    theirs = baseline.tested
    if theirs.accuracy < tested.accuracy:
        return []
    failed = "did not help"
    if theirs.balanced_accuracy < tested.balanced_accuracy:
        failed += " the accuracy (though the balanced one is higher)"
    return [
        f"The unlabelled rows {failed}: {baseline.name} scores {theirs.accuracy:.4f} without them."
    ]


def on_unreached(posterior: Posterior) -> list[str]:
    """A sentence on the rows whose predictions mean nothing, if there are any."""
    n_unreached = np.count_nonzero(~posterior.reached)
    if not n_unreached:
        return []
    return [
        f"{n_unreached:,} row(s) are marked as not reached: they have no features, no path to a "
        "label, or values far from those that the model was fitted on."
    ]


def on_predictions(posterior: Posterior, dataset: Dataset, y: np.ndarray) -> list[str]:
    """What shows without any test rows: a class that has swallowed the others."""
    notes = on_unreached(posterior)
    rows = np.flatnonzero((y < 0) & posterior.reached)
    if not len(rows):
        return notes
    counts = np.bincount(guesses(posterior, dataset, rows[:: len(rows) // MOST_COUNTED_ROWS + 1]))
    largest = counts.argmax()
    share, of_labels = counts[largest] / counts.sum(), np.mean(y[y >= 0] == largest)
    if share >= LEAST_SWALLOWED and 1 - share < LEAST_LEFT_OVER * (1 - of_labels):
        notes.append(
            f"The class {printable(str(dataset.classes[largest]))} took {share:.0%} of the "
            f"unlabelled rows, but has {of_labels:.0%} of the labels. If that is too many, label "
            "more of the others, or give the classes' shares in method.class_proportions."
        )
    return notes


def judge(task: Task, method: Method, tested: Confusion, y: np.ndarray, report: Report) -> None:
    """`tested` is of `method` on the test rows, when it was given `y`."""
    report.metrics.update(
        balanced_accuracy=tested.balanced_accuracy,
        macro_f1=tested.macro_f1,
        majority_accuracy=tested.majority_accuracy,
    )
    report.findings["recall_by_class"] = tested.recall_by_class
    path = report.folder / "classes.csv"
    report.files.append(write_table(path, tested.by_class(), task.dataset.text_encoding))

    notes = _on_classes(tested)
    if tested.accuracy <= tested.majority_accuracy:
        notes.append("Always naming the commonest class would be as accurate.")
    if task.settings.options.supervised_baseline:
        with stage("baseline"):
            baseline = supervised_baseline(task, y)
        if baseline is not None:
            report.metrics["supervised_accuracy"] = baseline.tested.accuracy
            report.findings["supervised_model"] = baseline.name
            if method.uses_unlabelled_rows:
                notes += _on_baseline(tested, baseline)
    report.findings["notes"] += notes
