"""`suspects=N`: the given labels that a fit without them contradicts most."""

from __future__ import annotations

import logging

import numpy as np
from scipy.special import log_softmax

from measureprop._progress import stage
from measureprop.app.folds import Learner, folds_of
from measureprop.app.report import Report
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.table.output import write_table
from measureprop.refine.held_out import doubts
from measureprop.refine.sequences import segment_starts

logger = logging.getLogger(__name__)


def write_suspects(learner: Learner, y: np.ndarray, count: int, report: Report) -> None:
    """For speech a label is a segment, judged by the mean over its frames. All ranks take part."""
    task, dataset = learner.task, learner.task.dataset
    parts = folds_of(task, y)
    if not parts:
        logger.warning("No class has a label to spare, so there are no suspects to list.")
        return
    with stage("suspects"):
        held = learner.held_out(parts, y)
    if task.runtime.rank:
        return

    starts = np.arange(len(held.rows))
    if dataset.follows is not None:
        starts = np.flatnonzero(segment_starts(held.rows, held.truth, dataset.follows))
    lengths = np.diff(starts, append=len(held.rows))
    logs = log_softmax(np.add.reduceat(held.log_probabilities(), starts) / lengths[:, None], axis=1)
    # The mean of a longer segment is surer.
    doubt = doubts(logs, held.truth[starts]) * np.sqrt(lengths)
    listed = np.argsort(-doubt, kind="stable")[:count]
    first, given = held.rows[starts[listed]], held.truth[starts[listed]]

    if isinstance(dataset.origin, SpeechOrigin):
        columns = dataset.origin.describe_segments(first, lengths[listed])
    else:
        columns = dataset.origin.describe_rows(first) if dataset.origin else {"row": first}
    classes = dataset.classes[np.unique(y[y >= 0])]
    columns["given_label"] = classes[given]
    columns["prediction"] = classes[logs[listed].argmax(axis=1)]
    columns["given_probability"] = np.exp(logs[listed, given]).round(6)
    path = write_table(report.folder / "suspects.csv", columns, dataset.text_encoding)
    report.files.append(path)
    report.outputs["suspects"] = str(path)
