"""The interface of a predictor, which is what a fitted estimator answers through and saves."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from measureprop.core.posterior import Posterior
from measureprop.core.rows import ALL_ROWS, Index, Rows, Subset, to_row_numbers
from measureprop.runtime import Runtime
from measureprop.runtime.threads import limit_threads


class Predictor(Protocol):
    """A fitted model without its training state."""

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        """Return the posterior of the rows X. `classes` names its columns."""


class LazyPredictor(ABC):
    """A predictor that is so cheap that its posterior recomputes the scores on each request."""

    @abstractmethod
    def scores(self, X: Rows) -> np.ndarray: ...

    @abstractmethod
    def probabilities(self, scores: np.ndarray) -> np.ndarray: ...

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return _LazyPosterior(self, X, classes, runtime.threads)


class _LazyPosterior(Posterior):
    def __init__(
        self, predictor: LazyPredictor, X: Rows, classes: np.ndarray, threads: int | None
    ) -> None:
        super().__init__(classes, X.shape[0])
        self._predictor = predictor
        self._X = X
        self._threads = threads

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        with limit_threads(self._threads):
            return self._predictor.scores(Subset(self._X, to_row_numbers(rows, len(self))))

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._predictor.probabilities(self.scores(rows))


def expand_binary_scores(decisions: np.ndarray) -> np.ndarray:
    """Turn a binary classifier's single column of decision values into one for each class."""
    return np.hstack([-decisions, decisions]) if decisions.shape[1] == 1 else decisions
