"""The step of a run that calibrates the confidences of rows. For speech, the decoder does."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from measureprop._progress import stage
from measureprop.app.budget import labels_everything
from measureprop.app.evaluate import guesses, held_out_rows
from measureprop.app.folds import Learner, dev_rows, folds_of, places_among_given
from measureprop.app.report import Report
from measureprop.datasets.dataset import Dataset
from measureprop.posterior import Posterior
from measureprop.refine.calibration import Calibration, calibration_error, log_shares
from measureprop.refine.held_out import LEAST_TO_CALIBRATE, HeldOut, enough_of

MOST_ROWS_UNASKED = 200_000  # beyond, further fits for the sake of one score cost too much
MOST_SCORED_ROWS = 200_000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibrations:
    """None leaves the method's own probabilities."""

    of_nodes: Calibration | None = None
    of_new_rows: Calibration | None = None  # their answers are means over nodes, and so flatter

    def applied(self, posterior: Posterior) -> Posterior:
        return self.of_nodes.apply(posterior) if self.of_nodes else posterior

    def recounted(self, y: np.ndarray) -> Calibrations:
        """The same weights, for a fit on more labels and perhaps more classes."""
        classes, places = np.unique(y[y >= 0], return_inverse=True)
        log_prior = log_shares(places, len(classes))
        return Calibrations(
            self.of_nodes and replace(self.of_nodes, log_prior=log_prior),
            self.of_new_rows and replace(self.of_new_rows, log_prior=log_prior),
        )


def _is_wanted(learner: Learner) -> bool:
    settings, dataset = learner.task.settings, learner.task.dataset
    if dataset.follows is not None or not learner.method.gives_probabilities:
        return False
    if settings.options.calibrate is not None:
        return settings.options.calibrate
    is_handed_over = labels_everything(settings, dataset) or bool(settings.options.save_model)
    return is_handed_over or len(dataset.labels) <= MOST_ROWS_UNASKED


def calibrate(learner: Learner, y: np.ndarray, report: Report) -> Calibrations:
    """On the dev rows or out of fold, by further fits in which all ranks take part."""
    task, dataset = learner.task, learner.task.dataset
    if not _is_wanted(learner):
        return Calibrations()
    dev = dev_rows(dataset, y)
    parts = [dev] if len(dev) else enough_of(folds_of(task, y))
    if sum(map(len, parts)) < LEAST_TO_CALIBRATE:
        if labels_everything(task.settings, dataset):
            logger.warning("There are too few labels to calibrate on: confidences only rank rows.")
        return Calibrations()

    places = places_among_given(dataset, y)
    as_nodes, as_new = [], []
    with stage("calibrate"):
        for part, fitted in learner.fits_without(parts, y):
            as_nodes.append(HeldOut.of(fitted.posterior, part, places[part]))
            if task.settings.options.save_model:
                answer = fitted.posterior_of(dataset.rows[part], task.runtime)
                as_new.append(HeldOut.of_whole(answer, places[part]))
            del fitted  # makes room
        report.findings["calibrated_on"] = sum(map(len, parts))
        return Calibrations(
            HeldOut.joined(as_nodes).calibration(),
            HeldOut.joined(as_new).calibration() if as_new else None,
        )


def score_confidence(posterior: Posterior, dataset: Dataset, y: np.ndarray, report: Report) -> None:
    """On the test rows, as an export would give it."""
    if dataset.follows is not None or not posterior.has_probabilities:
        return
    rows = held_out_rows(dataset, y)
    rows = rows[:: len(rows) // MOST_SCORED_ROWS + 1]
    if len(rows):
        is_right = guesses(posterior, dataset, rows) == dataset.labels[rows]
        error = calibration_error(posterior.confidence(rows), is_right)
        report.metrics["calibration_error"] = error
