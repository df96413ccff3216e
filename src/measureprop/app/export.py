"""What the user takes away: labels, and suggestions of what to label next."""

from __future__ import annotations

import logging

import numpy as np
from matplotlib.figure import Figure

from measureprop._text import printable
from measureprop.app import plots
from measureprop.app.report import Report
from measureprop.datasets.dataset import Dataset, Origin
from measureprop.datasets.speech.frames import read_recording
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.splits import POOL, TEST, UNLABELED
from measureprop.datasets.table.output import TableOrigin, write_table
from measureprop.estimators import suggest_labels
from measureprop.graph.graph import Graph
from measureprop.posterior import Posterior
from measureprop.speech.segments import merge_frames

logger = logging.getLogger(__name__)


def _numbered_rows(dataset: Dataset) -> TableOrigin:
    given = np.full(len(dataset.labels), "", object)
    known = dataset.labels >= 0
    given[known] = dataset.classes[dataset.labels[known]]
    return TableOrigin({"row": np.arange(len(given))}, given)


def _utterance(
    origin: SpeechOrigin, index: int, posterior: Posterior, truth: np.ndarray | None = None
) -> Figure:
    """`truth` names the class of each of the recording's frames."""
    probabilities, segments = origin.labelled(index, posterior, whole=truth is not None)
    confidence = probabilities.max(axis=1) if posterior.has_probabilities else None
    samples, rate = read_recording(origin.store.recordings[index])
    centres = origin.store.centres(index)
    tiers = {"model": segments}
    if truth is not None:
        span = (0, len(samples) / rate)
        tiers["true"] = merge_frames(truth, np.ones(len(truth)), centres, span)
    return plots.utterance(samples, rate, tiers, centres, confidence)


def draw_test_utterance(decoded: Posterior, dataset: Dataset, report: Report) -> None:
    """The first one, with its true phones."""
    origin = dataset.origin
    assert isinstance(origin, SpeechOrigin) and dataset.groups is not None
    index = int(dataset.groups[np.argmax(dataset.split == TEST)])
    truth = np.append(dataset.classes, "")[dataset.labels[dataset.groups == index]]
    title = f"Model-labelled and true phones of {printable(origin.store.recordings[index].name)}"
    report.picture("test_utterance", title, lambda: _utterance(origin, index, decoded, truth))


def write_predictions(posterior: Posterior, dataset: Dataset, report: Report) -> None:
    """In the form that suits the user's input."""
    origin: Origin | None = dataset.origin
    if isinstance(origin, SpeechOrigin) and not origin.wanted:
        if dataset.exports:
            logger.warning("Every recording already has an alignment, so no labels are written.")
            return
        origin = None
    origin = origin or _numbered_rows(dataset)
    report.outputs["predictions"] = str(origin.write_predictions(report.folder, posterior))
    if isinstance(origin, SpeechOrigin):
        index = origin.wanted[0]
        name = printable(origin.store.recordings[index].name)
        report.picture(
            "utterance", f"Model-labelled {name}", lambda: _utterance(origin, index, posterior)
        )


def write_suggestions(
    posterior: Posterior,
    dataset: Dataset,
    y: np.ndarray,
    graph: Graph | None,
    count: int,
    report: Report,
) -> None:
    """List the rows to label next. Call it before the export, which marks them in TextGrids."""
    candidates = np.isin(dataset.split, (POOL, UNLABELED)) & (y < 0)
    speech = dataset.origin if isinstance(dataset.origin, SpeechOrigin) else None
    if speech and speech.wanted:
        is_open = np.zeros(len(y), bool)
        for run in speech.sequences():
            is_open[run] = True
        candidates &= is_open
    rows = suggest_labels(posterior, dataset.rows, count, candidates=candidates, graph=graph)
    columns = dataset.origin.describe_rows(rows) if dataset.origin else {"row": rows}
    columns["prediction"] = posterior.classes[posterior.best(rows)]
    columns["confidence"] = posterior.confidence(rows).round(6)
    path = write_table(report.folder / "suggestions.csv", columns, dataset.text_encoding)
    report.files.append(path)
    report.outputs["suggestions"] = str(path)
    if speech:
        speech.suggested = rows
        columns = speech.describe_suggested_recordings(posterior)
        path = write_table(report.folder / "suggested_recordings.csv", columns)
        report.files.append(path)
        report.outputs["label next"] = str(path)
