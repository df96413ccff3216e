"""A solver's result: its values, their probabilities, and adjustments to class proportions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from scipy.special import softmax

from measureprop.core.posterior import BLOCK_ROWS, MIN_PROBABILITY, Posterior
from measureprop.core.proportions import SAMPLE_ROWS, count_proportions, fit_offsets
from measureprop.core.rows import ALL_ROWS, Index
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.problem import is_labelled
from measureprop.runtime.threads import row_blocks

MIN_MASS = 1e-12  # Class mass normalisation divides by at least this, as a class may have no mass.


@dataclass(frozen=True, eq=False)
class Readout:
    """The mapping from a solver's values x to probabilities: base + gain x, or its softmax."""

    base: np.ndarray
    gain: np.ndarray
    exponential: bool = False

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return scores that rank as the probabilities do, but keep the tiniest differences."""
        return (self.base - self.base.max()) + self.gain * values

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.exponential:
            return softmax(scores, axis=1)
        masses = np.maximum(scores + self.base.max(), 0)
        return masses / masses.sum(axis=1, keepdims=True)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        best = scores.max(axis=1, keepdims=True)
        if self.exponential:
            return np.maximum(scores - best, np.log(MIN_PROBABILITY))
        shortfall = (scores - best) / (best + self.base.max())
        return np.log1p(np.maximum(shortfall, MIN_PROBABILITY - 1))

    def best(self, values: np.ndarray) -> np.ndarray:
        is_uniform = np.ptp(self.base) == np.ptp(self.gain) == 0
        return (values if is_uniform else self.scores(values)).argmax(axis=1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution:
    """The result of a solver. Attributes that aren't listed here are internal.

    Attributes
    ----------
    p : ndarray of shape (n_nodes, n_classes)
        Each node's distribution, computed when it is first read.
    labels : ndarray of shape (n_nodes,)
        The most probable class, decided before rounding.
    unreached : bool ndarray of shape (n_nodes,)
        The nodes that no label has influenced.
    n_iter : int
    converged : bool
        Whether `tol` or `mean_tol` was met, and every node with a path to a label was reached.
    stopped_on_mean : bool
        Whether `mean_tol` ended the solve before `tol` was met.

    Examples
    --------
    >>> from measureprop.propagation import squared_loss
    >>> W = [[0, 1, 0], [1, 0, 0], [0, 0, 0]]  # The last node has no edge.
    >>> solution = squared_loss(W, [[0, 1], [0, 0], [0, 0]])
    >>> solution.labels[:2].tolist(), solution.unreached.tolist(), solution.converged
    ([1, 1], [False, False, True], True)
    """

    values: NodeValues
    readout: Readout
    unreached: np.ndarray
    n_iter: int
    met_tol: bool
    lacks_signal: bool  # whether some unreached node has a path to a label
    precision: np.dtype
    bytes_exchanged: int
    seconds_iterating: float = 0.0  # the time in the iterations, without setting up and finishing
    stopped_on_mean: bool = False
    unit: float = 1.0  # The true values are the stored ones times this.

    @property
    def underflowed(self) -> bool:
        return self.met_tol and self.lacks_signal

    @property
    def converged(self) -> bool:
        return self.met_tol and not self.lacks_signal

    @cached_property
    def labels(self) -> np.ndarray:
        return self.values.map_rows(self.readout.best, np.int32)

    @cached_property
    def p(self) -> np.ndarray:
        return self.distributions(self.precision)

    def distributions(self, dtype: DTypeLike) -> np.ndarray:
        p = np.empty(self.values.shape, dtype)
        for block in row_blocks(len(p), BLOCK_ROWS):
            p[block] = self.readout.probabilities(self.readout.scores(self.values[block]))
        return p


class SolutionPosterior(Posterior):
    """A solution as a `Posterior`, which knows the names of the classes."""

    def __init__(self, solution: Solution, classes: np.ndarray) -> None:
        super().__init__(classes, solution.values.shape[0])
        self.reached = ~solution.unreached
        self._solution = solution

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._solution.readout.scores(self._solution.values[rows])

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._solution.readout.probabilities(self.scores(rows))

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._solution.readout.log_odds(self.scores(rows))

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._solution.labels[rows]

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._solution.values.iter_blocks(rows)


def impose_proportions(solution: Solution, proportions: np.ndarray) -> Solution:
    """Shift the scores so that each class wins its share of the reached nodes."""
    values, readout = solution.values, solution.readout
    nodes = np.flatnonzero(~solution.unreached)
    sample = nodes[values.argsort_by_storage(nodes)[:: len(nodes) // SAMPLE_ROWS + 1]]
    offsets = fit_offsets(readout.scores(values[sample]), proportions)
    return replace(solution, readout=replace(readout, base=readout.base + offsets))


def normalise_class_mass(solution: Solution, labels: sp.csr_array) -> Solution:
    """Apply class mass normalisation (Zhu, Ghahramani and Lafferty, 2003)."""
    unlabelled = np.flatnonzero(~is_labelled(labels) & ~solution.unreached)
    if not len(unlabelled):
        return solution
    total = np.zeros(labels.shape[1])
    for block in solution.values.iter_blocks(unlabelled):
        total += solution.values[unlabelled[block]].sum(axis=0, dtype=float)
    readout = solution.readout
    mass = readout.base + readout.gain * total / len(unlabelled)
    factor = count_proportions(labels) / np.maximum(mass, MIN_MASS)
    return replace(solution, readout=Readout(readout.base * factor, readout.gain * factor))
