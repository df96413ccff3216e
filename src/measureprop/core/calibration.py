"""Probabilities that are right as often as they say, from weights fitted on held-out labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_softmax

from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import EVERY_ROW, Index

CONFIDENCE_BINS = 10
VOTE_FLOOR = 0.3  # This share of a row's mean vote is added to each vote before the logarithm.
RIDGE = 2.0  # keeps the weights finite where a few held-out rows are all right
MAX_STEPS = 30
MIN_LOG = -30.0
MAX_FITTED_VALUES = 1 << 20


def floored_logs(scores: np.ndarray) -> np.ndarray:
    """Return log probabilities with a floor, so that no single row can rule a class out."""
    return np.maximum(log_softmax(np.asarray(scores, float), axis=1), MIN_LOG)


def log_votes(log_odds: np.ndarray) -> np.ndarray:
    """Return the log of each probability's excess over its row's least, in units of their mean."""
    votes = np.expm1(np.asarray(log_odds, float))
    votes -= votes.min(axis=1, keepdims=True)
    mean = votes.mean(axis=1, keepdims=True)
    return np.log(votes / np.where(mean > 0, mean, 1) + VOTE_FLOOR)


def views_of(log_odds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Return the four inputs of a calibration, in the shape (4, rows, classes).

    They are the log odds, those standardised within the row, the log votes and the log prior. The
    size of propagation's log odds reflects the distance to a label more than the class, which is
    why two of the four are scaled row by row.
    """
    log_odds = np.asarray(log_odds, float)
    spread = log_odds.std(axis=1, keepdims=True)
    standardised = log_odds / np.where(spread > 0, spread, 1)
    prior = np.broadcast_to(log_prior, log_odds.shape)
    return np.stack([log_odds, standardised, log_votes(log_odds), prior])


def combined(views: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the log softmax of a weighted sum of the views."""
    return log_softmax(np.tensordot(weights, views, 1), axis=1)


def fit_weights(views: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Find the most likely weights for `combined`, by Newton's method."""
    rows = np.arange(len(truth))
    of_truth = views[:, rows, truth].sum(axis=1)
    flat = views.reshape(len(views), -1)

    def tried(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = combined(views, weights)
        return RIDGE * (weights @ weights) / 2 - logs[rows, truth].sum(), logs

    weights = np.zeros(len(views))
    loss, logs = tried(weights)
    for _ in range(MAX_STEPS):
        weighted = views * np.exp(logs)
        means = weighted.sum(axis=2)
        gradient = means.sum(axis=1) - of_truth + RIDGE * weights
        curvature = weighted.reshape(flat.shape) @ flat.T - means @ means.T
        step = np.linalg.solve(curvature + RIDGE * np.eye(len(views)), gradient)
        if step @ gradient < 1e-3 * len(truth):
            break
        while (attempt := tried(weights - step))[0] > loss:
            step /= 2
        weights = weights - step
        loss, logs = attempt
    return weights


def turns_against_the_method(views: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether these weights mostly rank a row's worst class above its best.

    A few held-out labels that the method gets wrong can give such weights, by chance alone.
    """
    rows = np.arange(views.shape[1])
    evidence = np.tensordot(weights[:-1], views[:-1], 1)  # without the prior
    lead = evidence[rows, views[0].argmax(axis=1)] - evidence[rows, views[0].argmin(axis=1)]
    return bool(np.mean(lead < 0) > 0.5)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def log_shares(classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the logarithm of each class's smoothed share of these labels."""
    counts = np.bincount(classes, minlength=n_classes) + 1
    return np.log(counts / counts.sum())


@dataclass(frozen=True)
class Calibration:
    """A fitted mapping from a method's log odds to probabilities."""

    weights: np.ndarray
    log_prior: np.ndarray

    @classmethod
    def fit(cls, log_odds: np.ndarray, truth: np.ndarray) -> Self:
        """Fit on rows whose labels the method did not see."""
        log_prior = log_shares(truth, log_odds.shape[1])
        every = log_odds.size // MAX_FITTED_VALUES + 1
        views = views_of(log_odds[::every], log_prior)
        weights = fit_weights(views, truth[::every])
        if turns_against_the_method(views, weights):
            weights = np.array([0.0, 0, 0, 1])  # Only the prior is then used.
        return cls(weights, log_prior)

    def without_prior(self) -> Self:
        return replace(self, log_prior=np.zeros_like(self.log_prior))

    def log_probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        return combined(views_of(log_odds, self.log_prior), self.weights)

    def apply(self, posterior: Posterior) -> Posterior:
        """Calibrate a posterior. Each row keeps its class, and gets that class's probability."""
        return _CalibratedPosterior(posterior, self)


class _CalibratedPosterior(PosteriorView):
    def __init__(self, source: Posterior, calibration: Calibration) -> None:
        super().__init__(source, source.classes)
        self.has_probabilities = True
        self._calibration = calibration

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._calibration.log_probabilities(self._source.log_odds(rows))

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return np.exp(self.scores(rows))

    def log_odds(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return Posterior.log_odds(self, rows)
