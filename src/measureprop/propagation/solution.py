"""What a solver returns, and how its values become probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import softmax

from measureprop._rows import EVERY_ROW, Index
from measureprop._threads import row_blocks
from measureprop.posterior import BLOCK_ROWS, LEAST_PROBABILITY, Posterior
from measureprop.propagation.cpu.values import NodeValues


@dataclass(frozen=True, eq=False)
class Readout:
    """Values x stand for the probabilities base + gain x, or for their softmax."""

    base: np.ndarray
    gain: np.ndarray
    exponential: bool = False

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Rank the classes as the probabilities do, but keep differences too faint for those."""
        return (self.base - self.base.max()) + self.gain * values

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.exponential:
            return softmax(scores, axis=1)
        masses = np.maximum(scores + self.base.max(), 0)
        return masses / masses.sum(axis=1, keepdims=True)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        best = scores.max(axis=1, keepdims=True)
        if self.exponential:
            return np.maximum(scores - best, np.log(LEAST_PROBABILITY))
        shortfall = (scores - best) / (best + self.base.max())
        return np.log1p(np.maximum(shortfall, LEAST_PROBABILITY - 1))

    def best(self, values: np.ndarray) -> np.ndarray:
        favours_none = np.ptp(self.base) == np.ptp(self.gain) == 0
        return (values if favours_none else self.scores(values)).argmax(axis=1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution:
    """The outcome of a solve. Fields that aren't listed here serve the estimators, and may change.

    Attributes
    ----------
    p : ndarray of shape (n_nodes, n_classes)
        Each node's distribution, formed when first asked for.
    labels : ndarray of shape (n_nodes,)
        The most probable class, decided before rounding.
    unreached : bool ndarray of shape (n_nodes,)
        Nodes that no label's signal arrived at.
    n_iter : int
    converged : bool
    """

    values: NodeValues
    readout: Readout
    unreached: np.ndarray
    n_iter: int
    settled: bool  # the iteration stopped by itself
    faded: bool  # some unreached node has a path to a label
    precision: np.dtype
    bytes_exchanged: int
    unit: float = 1.0  # of the values

    @property
    def underflowed(self) -> bool:
        return self.settled and self.faded

    @property
    def converged(self) -> bool:
        return self.settled and not self.faded

    @cached_property
    def labels(self) -> np.ndarray:
        return self.values.per_node(self.readout.best, np.int32)

    @cached_property
    def p(self) -> np.ndarray:
        return self.distributions(self.precision)

    def distributions(self, dtype: DTypeLike) -> np.ndarray:
        p = np.empty(self.values.shape, dtype)
        for block in row_blocks(len(p), BLOCK_ROWS):
            p[block] = self.readout.probabilities(self.readout.scores(self.values[block]))
        return p


class SolutionPosterior(Posterior):
    """A solution under the names of its classes."""

    def __init__(self, solution: Solution, classes: np.ndarray) -> None:
        super().__init__(classes, solution.values.shape[0])
        self.reached = ~solution.unreached
        self._solution = solution

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._solution.readout.scores(self._solution.values[rows])

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._solution.readout.probabilities(self.scores(rows))

    def log_odds(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._solution.readout.log_odds(self.scores(rows))

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._solution.labels[rows]

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._solution.values.blocks_to_read(rows)
