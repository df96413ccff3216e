"""Probabilities that are right as often as they say, from weights fitted on held-out labels."""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax

VOTE_FLOOR = 0.3  # of the mean vote
RIDGE = 2.0  # keeps the weights finite where a few held-out rows are all right
MOST_STEPS = 30
LEAST_LOG = -30.0


def floored_logs(scores: np.ndarray) -> np.ndarray:
    """Log probabilities, of which none vetoes its class."""
    return np.maximum(log_softmax(np.asarray(scores, float), axis=1), LEAST_LOG)


def log_votes(log_odds: np.ndarray) -> np.ndarray:
    """Of each class's probability above its row's least, however faint the whole row is."""
    votes = np.expm1(np.asarray(log_odds, float))
    votes -= votes.min(axis=1, keepdims=True)
    mean = votes.mean(axis=1, keepdims=True)
    return np.log(votes / np.where(mean > 0, mean, 1) + VOTE_FLOOR)


def views_of(log_odds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """What a method's answer may mean, in the shape (views, rows, classes).

    A classifier's log odds need only scaling. Propagation's are votes whose size says more of the
    distance to a label than of the class, so two views take each row by its own scale.
    """
    log_odds = np.asarray(log_odds, float)
    spread = log_odds.std(axis=1, keepdims=True)
    standardised = log_odds / np.where(spread > 0, spread, 1)
    prior = np.broadcast_to(log_prior, log_odds.shape)
    return np.stack([log_odds, standardised, log_votes(log_odds), prior])


def combined(views: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Log probabilities."""
    return log_softmax(np.tensordot(weights, views, 1), axis=1)


def fit_weights(views: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The most likely weights for `combined`, by Newton's method."""
    rows = np.arange(len(truth))
    of_truth = views[:, rows, truth].sum(axis=1)
    flat = views.reshape(len(views), -1)

    def tried(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = combined(views, weights)
        return RIDGE * (weights @ weights) / 2 - logs[rows, truth].sum(), logs

    weights = np.zeros(len(views))
    loss, logs = tried(weights)
    for _ in range(MOST_STEPS):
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
