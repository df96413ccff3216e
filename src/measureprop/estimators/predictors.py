"""The interface of a predictor, and the predictors that are closed formulas."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import softmax

from measureprop.core.calibration import Calibration
from measureprop.core.posterior import Posterior
from measureprop.core.rows import (
    BLOCK_VALUES,
    EVERY_ROW,
    Index,
    Matrix,
    Rows,
    Subset,
    row_numbers,
)
from measureprop.deformed.kernel import gaussian
from measureprop.deformed.local import compute_memberships
from measureprop.graph.space import Space
from measureprop.runtime import Runtime
from measureprop.runtime.threads import limit_threads, row_blocks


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

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        with limit_threads(self._threads):
            return self._predictor.scores(Subset(self._X, row_numbers(rows, len(self))))

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._predictor.probabilities(self.scores(rows))


@dataclass(kw_only=True)
class Expansion(LazyPredictor):
    """The predictor of a kernel machine: a weighted sum of basis functions, one for each centre."""

    space: Space
    centres: Matrix
    weights: np.ndarray
    intercepts: np.ndarray

    @abstractmethod
    def functions(self, points: Matrix) -> Matrix: ...

    def values(self, X: Rows) -> np.ndarray:
        values = np.empty((X.shape[0], self.weights.shape[1]))
        widest = self.centres.shape[0]
        if not self.space.sparse:
            widest = max(widest, X.shape[1])
        for block in row_blocks(X.shape[0], max(1, BLOCK_VALUES // widest)):
            functions = self.functions(self.space.embed(X[block]))
            values[block] = functions @ self.weights + self.intercepts
        return values

    def scores(self, X: Rows) -> np.ndarray:
        return both_sides(self.values(X))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return a softmax of the scores, which ranks rows but is not calibrated."""
        return softmax(2 * scores, axis=1)


@dataclass(kw_only=True)
class KernelExpansion(Expansion):
    """A weighted sum of Gaussians of one width."""

    sigma: float

    def functions(self, points: Matrix) -> Matrix:
        return gaussian(points, self.centres, self.sigma)


class LocalExpansion(Expansion):
    """A weighted sum of local basis functions, each of which is zero away from its centre."""

    def functions(self, points: Matrix) -> Matrix:
        return compute_memberships(points, self.centres)


def both_sides(decisions: np.ndarray) -> np.ndarray:
    """Turn a binary classifier's single column of decision values into one for each class."""
    return np.hstack([-decisions, decisions]) if decisions.shape[1] == 1 else decisions


@dataclass
class CalibratedPredictor:
    """Another predictor, with calibrated probabilities."""

    source: Predictor
    calibration: Calibration

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        return self.calibration.apply(self.source.posterior(X, classes, runtime))
