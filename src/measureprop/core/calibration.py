"""Calibrating a method's probabilities, by a logistic regression on held-out labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import ALL_ROWS, Index
from measureprop.runtime.threads import row_blocks

CONFIDENCE_BINS = 10
VOTE_FLOOR = 0.3  # This share of a row's mean vote is added to each vote before the logarithm.
RIDGE = 2.0  # The L2 penalty keeps the weights finite if all held-out rows are classified right.
MAX_NEWTON_STEPS = 30
# With more classes than this, Newton's steps from uniform probabilities overshoot by far. The fit
# then starts from VOTE_WEIGHTS, which make the probabilities proportional to the votes.
MANY_CLASSES = 100
VOTE_WEIGHTS = (0.0, 0.0, 1.0, 0.0)
MIN_LOG_PROBABILITY = -30.0
MAX_FITTED_VALUES = 1 << 20  # the maximum rows x classes of the sample that a calibration uses
CACHED_VALUES = 1 << 15  # The features of this many rows x classes stay in the CPU cache.


def clip_log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return log probabilities with a floor, so that no single row can rule a class out."""
    return np.maximum(log_softmax(np.asarray(scores, float), axis=1), MIN_LOG_PROBABILITY)


def compute_log_votes(log_odds: np.ndarray) -> np.ndarray:
    """Return the logarithm of each class's vote, relative to the mean vote in its row.

    A vote is the amount by which a class's probability exceeds the smallest in its row. Votes keep
    their ratios far from any label, where propagation's probabilities are all but uniform.
    """
    votes = np.expm1(np.asarray(log_odds, float))
    votes -= votes.min(axis=1, keepdims=True)
    mean = votes.mean(axis=1, keepdims=True)
    return np.log(votes / np.where(mean > 0, mean, 1) + VOTE_FLOOR)


def stack_features(log_odds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Return the four features of a calibration, in the shape (4, rows, classes).

    They are the log odds, the log odds standardised within their row, the log votes and the log
    prior. The size of propagation's log odds reflects the distance to a label more than the class,
    which is why two of the four are scaled row by row.
    """
    log_odds = np.asarray(log_odds, float)
    spread = log_odds.std(axis=1, keepdims=True)
    standardised = log_odds / np.where(spread > 0, spread, 1)
    prior = np.broadcast_to(log_prior, log_odds.shape)
    return np.stack([log_odds, standardised, compute_log_votes(log_odds), prior])


def combine_features(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the log softmax of the weighted sum of the features."""
    return log_softmax(np.tensordot(weights, features, 1), axis=1)


def fit_weights(
    features: np.ndarray, truth: np.ndarray, start: tuple[float, ...] | None = None
) -> np.ndarray:
    """Maximise the penalised likelihood of the true classes, by Newton's method from `start`."""
    rows = np.arange(len(truth))
    observed = features[:, rows, truth].sum(axis=1)
    flat = features.reshape(len(features), -1)

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = combine_features(features, weights)
        return RIDGE * (weights @ weights) / 2 - logs[rows, truth].sum(), logs

    weights = np.zeros(len(features)) if start is None else np.array(start)
    loss, logs = evaluate(weights)
    for _ in range(MAX_NEWTON_STEPS):
        weighted = features * np.exp(logs)
        expected = weighted.sum(axis=2)
        gradient = expected.sum(axis=1) - observed + RIDGE * weights
        hessian = weighted.reshape(flat.shape) @ flat.T - expected @ expected.T
        step = np.linalg.solve(hessian + RIDGE * np.eye(len(features)), gradient)
        if step @ gradient < 1e-3 * len(truth):  # The step would barely lower the mean loss.
            break
        while (attempt := evaluate(weights - step))[0] > loss:
            step /= 2
        weights = weights - step
        loss, logs = attempt
    return weights


def reverses_ranking(features: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether, in most rows, the weights rank the method's last class above its first.

    A few held-out labels that the method gets wrong can give such weights by chance.
    """
    rows, log_odds = np.arange(features.shape[1]), features[0]
    evidence = np.tensordot(weights[:-1], features[:-1], 1)  # without the prior
    margin = evidence[rows, log_odds.argmax(axis=1)] - evidence[rows, log_odds.argmin(axis=1)]
    return bool(np.mean(margin < 0) > 0.5)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Return the expected calibration error, over bins of confidence of equal width."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def estimate_log_prior(classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the logarithm of each class's share of these labels, with a pseudo-count of 1."""
    counts = np.bincount(classes, minlength=n_classes) + 1
    return np.log(counts / counts.sum())


@dataclass(frozen=True)
class Calibration:
    """A fitted mapping from a method's log odds to probabilities."""

    weights: np.ndarray  # one for each of the four features
    log_prior: np.ndarray

    @classmethod
    def fit(cls, log_odds: np.ndarray, truth: np.ndarray) -> Self:
        """Fit on rows whose labels the method did not see."""
        log_prior = estimate_log_prior(truth, log_odds.shape[1])
        stride = log_odds.size // MAX_FITTED_VALUES + 1
        features = stack_features(log_odds[::stride], log_prior)
        start = VOTE_WEIGHTS if len(log_prior) > MANY_CLASSES else None
        weights = fit_weights(features, truth[::stride], start)
        if reverses_ranking(features, weights):
            weights = np.array([0.0, 0, 0, 1])  # Only the prior is then used.
        return cls(weights, log_prior)

    def log_probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        logs = np.empty(log_odds.shape)
        for block in row_blocks(len(logs), CACHED_VALUES // len(self.log_prior) + 1):
            features = stack_features(log_odds[block], self.log_prior)
            logs[block] = combine_features(features, self.weights)
        return logs

    def apply(self, posterior: Posterior) -> Posterior:
        """Calibrate a posterior's probabilities. Each row keeps the class that it was given."""
        return _CalibratedPosterior(posterior, self)


class _CalibratedPosterior(PosteriorView):
    def __init__(self, source: Posterior, calibration: Calibration) -> None:
        super().__init__(source, source.classes)
        self.has_probabilities = True
        self._calibration = calibration

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._calibration.log_probabilities(self._source.log_odds(rows))

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return np.exp(self.scores(rows))

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        # These come from the calibrated probabilities, and not from the source's.
        return Posterior.log_odds(self, rows)
