"""The answer of a fitted or loaded model: a distribution over the classes for each row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from measureprop.core.rows import ALL_ROWS, Index, to_row_numbers
from measureprop.runtime.threads import row_blocks

BLOCK_ROWS = 16384
MIN_PROBABILITY = 1e-10  # This floor keeps any single row from ruling out a class.


class Posterior(ABC):
    """A model's classes and probabilities for some rows, in the order of those rows.

    The whole rows x classes table may not fit in memory, so each method takes the rows to return:
    a slice, an array of row numbers, or a boolean mask. An estimator's `posterior_` and
    `predict_posterior` give a `Posterior`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The class of each column of `scores` and `probabilities`.
    labels : ndarray of shape (n_rows,)
        Each row's predicted class.
    reached : bool ndarray of shape (n_rows,)
        False for a row that no path connects to a label, whose class is therefore a guess.
    has_probabilities : bool
        False for a classifier that predicts only a class, which then gets a probability of 1.

    Examples
    --------
    >>> from measureprop import MeasurePropagation
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> posterior = MeasurePropagation(n_neighbors=2).fit(X, [3, -1, -1, 7, -1, -1]).posterior_
    >>> posterior.labels
    array([3, 3, 3, 7, 7, 7])
    >>> posterior.probabilities([0, 3]).round(1)
    array([[1., 0.],
           [0., 1.]])
    """

    has_probabilities = True
    has_states = False  # whether it has `state_scores`

    def __init__(self, classes: np.ndarray, n_rows: int) -> None:
        self.classes = classes
        self._n_rows = n_rows

    def __len__(self) -> int:
        return self._n_rows

    def __repr__(self) -> str:
        return f"<Posterior of {len(self):,} rows over {len(self.classes)} classes>"

    @abstractmethod
    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return scores that rank the classes as the probabilities do, with less rounding."""

    @abstractmethod
    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return each row's distribution over `classes`."""

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return the log of each probability over its row's largest, as precisely as `scores`."""
        logs = np.log(np.maximum(self.probabilities(rows), MIN_PROBABILITY))
        return logs - logs.max(axis=1, keepdims=True)

    def state_scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return log emission scores for a decoder, in the shape (rows, classes, states)."""
        raise NotImplementedError

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return the index in `classes` of each row's class."""
        return self.map_rows(lambda block: self.scores(block).argmax(axis=1), rows, np.int32)

    def confidence(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Return the probability of each row's class, or NaN if the model gives none."""
        if not self.has_probabilities:
            return np.full(len(to_row_numbers(rows, len(self))), np.nan)

        def select_best(block: np.ndarray) -> np.ndarray:
            return self.probabilities(block)[np.arange(len(block)), self.best(block)]

        return self.map_rows(select_best, rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.classes[self.best()]

    @cached_property
    def reached(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def map_rows(self, function: Callable, rows: Index, dtype: type = float) -> np.ndarray:
        """Compute one number for each of `rows`, by calling `function` on a block at a time."""
        numbers = to_row_numbers(rows, len(self))
        values: np.ndarray = np.empty(len(numbers), dtype)
        for positions in self._blocks_to_read(numbers):
            values[positions] = function(numbers[positions])
        return values

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        """Yield blocks of indices into `rows`, in the order that is quickest to read."""
        return iter(row_blocks(len(rows), BLOCK_ROWS))


class PosteriorView(Posterior):
    """Another posterior's numbers, with other names for the classes or other predicted classes."""

    def __init__(
        self, source: Posterior, classes: np.ndarray, best: np.ndarray | None = None
    ) -> None:
        super().__init__(classes, len(source))
        self.has_probabilities, self.has_states = source.has_probabilities, source.has_states
        self._source = source
        self._best = best

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.scores(rows)

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.probabilities(rows)

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.log_odds(rows)

    def state_scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.state_scores(rows)

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.best(rows) if self._best is None else self._best[rows]

    @cached_property
    def reached(self) -> np.ndarray:
        return self._source.reached

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._source._blocks_to_read(rows)


class _PartlyReached(PosteriorView):
    def __init__(self, source: Posterior, is_unreached: np.ndarray) -> None:
        super().__init__(source, source.classes)
        self.reached = source.reached & ~is_unreached
        self._is_unreached = is_unreached

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        uniform = 1 / len(self.classes)
        return np.where(self._is_unreached[rows, None], uniform, self._source.probabilities(rows))

    def confidence(self, rows: Index = ALL_ROWS) -> np.ndarray:
        is_uniform = self._is_unreached[rows] & self.has_probabilities
        return np.where(is_uniform, 1 / len(self.classes), self._source.confidence(rows))


def mark_unreached(posterior: Posterior, is_unreached: np.ndarray | None) -> Posterior:
    """Mark these rows of a posterior as not reached, and make their probabilities uniform."""
    if is_unreached is None or not is_unreached.any():
        return posterior
    return _PartlyReached(posterior, is_unreached)


class TablePosterior(Posterior):
    """A posterior whose scores are already computed, in memory or in a mapped file."""

    def __init__(
        self,
        classes: np.ndarray,
        scores: np.ndarray,
        to_probabilities: Callable[[np.ndarray], np.ndarray],
        reached: np.ndarray,
    ) -> None:
        super().__init__(classes, len(scores))
        self.reached = reached
        self._scores = scores
        self._to_probabilities = to_probabilities

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._scores[rows]

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._to_probabilities(self._scores[rows])
