"""Tables of what a person should look at: the rows to label next, and the labels to check."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from measureprop.core.dataset import POOL, UNLABELED, Dataset
from measureprop.labelling.training import Trained
from measureprop.model_selection.folds import folds_of
from measureprop.model_selection.held_out import held_out_answers
from measureprop.model_selection.suggestions import suggest_labels
from measureprop.model_selection.suspects import rank_suspects
from measureprop.runtime.progress import stage
from measureprop.speech.decoding import speech_origin
from measureprop.tables.output import TableOrigin
from measureprop.utils.checks import InputError, check_number

logger = logging.getLogger(__name__)


def _as_frame(dataset: Dataset, rows: np.ndarray, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    frame, origin = pd.DataFrame(columns, index=rows), dataset.origin
    return origin.like_input(frame) if isinstance(origin, TableOrigin) else frame


def _describe(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    return dataset.origin.describe_rows(rows)


def suggestions_table(trained: Trained, count: int) -> pd.DataFrame:
    dataset, posterior, y = trained.learner.task.dataset, trained.posterior, trained.y
    candidates = np.isin(dataset.split, (POOL, UNLABELED)) & (y < 0)
    speech = speech_origin(dataset)
    if speech and speech.wanted:
        is_open = np.zeros(len(y), bool)
        for run in speech.sequences():
            is_open[run] = True
        candidates &= is_open
        if trained.aligning and not candidates.any():  # Every recording has a transcript.
            candidates = is_open & (trained.aligning.given < 0)
    graph = trained.learner.graph(y)
    with stage("export"):
        rows = suggest_labels(posterior, dataset.rows, count, candidates=candidates, graph=graph)
    columns = _describe(dataset, rows)
    columns["prediction"] = posterior.classes[posterior.best(rows)]
    columns["confidence"] = posterior.confidence(rows).round(6)
    return _as_frame(dataset, rows, columns)


def recordings_table(trained: Trained, suggestions: pd.DataFrame) -> pd.DataFrame:
    speech = speech_origin(trained.learner.task.dataset)
    if speech is None:
        raise InputError("Only speech has recordings to suggest.")
    speech = replace(speech, suggested=suggestions.index.to_numpy())
    return pd.DataFrame(speech.describe_suggested_recordings(trained.posterior))


def suspects_table(trained: Trained, count: int) -> pd.DataFrame:
    check_number("n", count, at_least=1, whole=True)
    learner, y = trained.learner, trained.y
    dataset = learner.task.dataset
    learner.method.require_probabilities("suspects")
    given = trained.aligning.given if trained.aligning else y
    folds = folds_of(dataset, given, learner.task.seed) if (given >= 0).any() else []
    if not folds:
        logger.warning("No class has a label to spare, so there are no suspects to list.")
        return pd.DataFrame(columns=["given_label", "prediction", "given_probability"])
    with stage("suspects"):
        held = held_out_answers(learner, y, folds)
    rows, lengths, columns = rank_suspects(held, count, dataset.follows)
    speech = speech_origin(dataset)
    where = speech.describe_segments(rows, lengths) if speech else _describe(dataset, rows)
    return _as_frame(dataset, rows, where | columns)
