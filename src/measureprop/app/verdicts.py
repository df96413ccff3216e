"""What a high accuracy can hide: the scores by class, the baselines, and sentences on both."""

from __future__ import annotations

import numpy as np

from measureprop._progress import stage
from measureprop._text import listed, printable
from measureprop.app.baseline import Baseline, supervised_baseline
from measureprop.app.evaluate import Confusion
from measureprop.app.method import Method
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.datasets.table.output import write_table

POOR_RECALL = 0.1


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


def judge(task: Task, method: Method, tested: Confusion, y: np.ndarray, report: Report) -> None:
    """`tested` is of `method` on the test rows, when it was given `y`."""
    report.metrics.update(
        balanced_accuracy=tested.balanced_accuracy,
        macro_f1=tested.macro_f1,
        majority_accuracy=tested.majority_accuracy,
    )
    report.findings["recall_by_class"] = tested.recall_by_class
    report.files.append(write_table(report.folder / "classes.csv", tested.by_class()))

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
