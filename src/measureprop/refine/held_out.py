"""A method's answers for given labels that it was not shown, and which labels they contradict."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.model_selection import StratifiedKFold

from measureprop._checks import Seed
from measureprop._threads import row_blocks
from measureprop.posterior import BLOCK_ROWS, Posterior
from measureprop.refine.calibration import Calibration

N_FOLDS = 5
ENOUGH_HELD_OUT = 2000  # labels; more would hardly change a calibration or a choice
LEAST_TO_CALIBRATE = 10  # labels


def stratified_parts(y: np.ndarray, n_parts: int, seed: Seed) -> list[np.ndarray]:
    """The rows with y >= 0, dealt out class by class. A class's only label is in no part."""
    given = np.flatnonzero(y >= 0)
    counts = np.bincount(y[given])
    if counts.max() < 2:
        return []
    spare = given[counts[y[given]] > 1]
    splitter = StratifiedKFold(min(n_parts, int(counts.max())), shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [spare[part] for _, part in splitter.split(spare, y[spare])]


def enough_of(parts: Sequence[np.ndarray], enough: int = ENOUGH_HELD_OUT) -> Sequence[np.ndarray]:
    """The first few, where labels are many: each part costs a fit."""
    n_before = np.cumsum([0, *map(len, parts)])[:-1]
    return parts[: int(np.sum(n_before < enough))]


def without(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    fewer = y.copy()
    fewer[rows] = -1
    return fewer


@dataclass(frozen=True)
class HeldOut:
    """Classes are places among the posterior's."""

    rows: np.ndarray
    truth: np.ndarray
    best: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, rows: np.ndarray, truth: np.ndarray) -> Self:
        log_odds = np.empty((len(rows), len(posterior.classes)))
        for block in row_blocks(len(rows), BLOCK_ROWS):
            log_odds[block] = posterior.log_odds(rows[block])
        return cls(rows, truth, posterior.best(rows), log_odds)

    @classmethod
    def of_whole(cls, posterior: Posterior, truth: np.ndarray) -> Self:
        """Of a posterior that is for the held-out rows alone."""
        return cls.of(posterior, np.arange(len(posterior)), truth)

    @classmethod
    def joined(cls, parts: Sequence[HeldOut]) -> Self:
        """In the order of the rows."""
        order = np.argsort(np.concatenate([part.rows for part in parts]))
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(column)[order] for column in columns))

    def calibration(self) -> Calibration:
        return Calibration.fit(self.log_odds, self.truth)

    def losses(self) -> np.ndarray:
        """Each row's log loss once the answers are scaled, which says more than a count of errors.

        They aren't shifted towards any class, so a method still pays for favouring the wrong one.
        """
        calibration = self.calibration().without_prior()
        return -self._log_probabilities(calibration)[np.arange(len(self.rows)), self.truth]

    def log_probabilities(self) -> np.ndarray:
        return self._log_probabilities(self.calibration())

    def _log_probabilities(self, calibration: Calibration) -> np.ndarray:
        blocks = row_blocks(len(self.rows), BLOCK_ROWS)
        return np.concatenate([calibration.log_probabilities(self.log_odds[b]) for b in blocks])


def doubts(log_probabilities: np.ndarray, given: np.ndarray) -> np.ndarray:
    """How far the likeliest other class leads the given one, in log odds."""
    rows = np.arange(len(given))
    others = log_probabilities.copy()
    others[rows, given] = -np.inf
    return others.max(axis=1) - log_probabilities[rows, given]
