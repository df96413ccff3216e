"""The answer of a fitted or loaded model: a distribution over the classes for each row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from measureprop.core.rows import EVERY_ROW, Index, row_numbers
from measureprop.runtime.threads import row_blocks

BLOCK_ROWS = 16384
MIN_PROBABILITY = 1e-10  # This floor keeps any single row from ruling out a class.


class Posterior(ABC):
    """A model's answer for some rows, in the caller's order.

    The rows x classes table may exceed memory, so its methods take the rows wanted: a slice, an
    array of row numbers, or a boolean mask. Get one from an estimator's `posterior_` or
    `predict_posterior`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        What the columns of `scores` and `probabilities` stand for.
    labels : ndarray of shape (n_rows,)
        Each row's class.
    reached : bool ndarray of shape (n_rows,)
        False where no label had a path to the row, so that its class means little.
    has_probabilities : bool
        False for a classifier that only names a class, which then gets all the probability.
    """

    has_probabilities = True

    def __init__(self, classes: np.ndarray, n_rows: int) -> None:
        self.classes = classes
        self._n_rows = n_rows

    def __len__(self) -> int:
        return self._n_rows

    def __repr__(self) -> str:
        return f"<Posterior of {len(self):,} rows over {len(self.classes)} classes>"

    @abstractmethod
    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Return scores that rank the classes as the probabilities do, with less rounding."""

    @abstractmethod
    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Return each row's distribution over `classes`."""

    def log_odds(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Return the log of each probability over its row's largest, as exact as `scores`."""
        logs = np.log(np.maximum(self.probabilities(rows), MIN_PROBABILITY))
        return logs - logs.max(axis=1, keepdims=True)

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Return the index in `classes` of each row's class."""
        return self.per_row(lambda block: self.scores(block).argmax(axis=1), rows, np.int32)

    def confidence(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Return the probability of each row's class, or NaN if the model gives none."""
        if not self.has_probabilities:
            return np.full(len(row_numbers(rows, len(self))), np.nan)

        def of_label(block: np.ndarray) -> np.ndarray:
            return self.probabilities(block)[np.arange(len(block)), self.best(block)]

        return self.per_row(of_label, rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.classes[self.best()]

    @cached_property
    def reached(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def per_row(self, function: Callable, rows: Index, dtype: type = float) -> np.ndarray:
        """Compute one number for each of `rows`, by calling `function` on a block at a time."""
        numbers = row_numbers(rows, len(self))
        values: np.ndarray = np.empty(len(numbers), dtype)
        for positions in self._blocks_to_read(numbers):
            values[positions] = function(numbers[positions])
        return values

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        """Yield blocks of indices into `rows`, in the order that is quickest to read."""
        return iter(row_blocks(len(rows), BLOCK_ROWS))


class PosteriorView(Posterior):
    """Another posterior's numbers, under other names for its classes or with other decisions."""

    def __init__(
        self, source: Posterior, classes: np.ndarray, best: np.ndarray | None = None
    ) -> None:
        super().__init__(classes, len(source))
        self.has_probabilities = source.has_probabilities
        self._source = source
        self._best = best

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._source.scores(rows)

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._source.probabilities(rows)

    def log_odds(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._source.log_odds(rows)

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._source.best(rows) if self._best is None else self._best[rows]

    @cached_property
    def reached(self) -> np.ndarray:
        return self._source.reached

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._source._blocks_to_read(rows)


class _PartlyAnswered(PosteriorView):
    def __init__(self, source: Posterior, is_unanswered: np.ndarray) -> None:
        super().__init__(source, source.classes)
        self.reached = source.reached & ~is_unanswered
        self._is_unanswered = is_unanswered

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        uniform = 1 / len(self.classes)
        return np.where(self._is_unanswered[rows, None], uniform, self._source.probabilities(rows))


def without_answers(posterior: Posterior, is_unanswered: np.ndarray | None) -> Posterior:
    """Mark these rows of a posterior as not reached, and make their probabilities uniform."""
    if is_unanswered is None or not is_unanswered.any():
        return posterior
    return _PartlyAnswered(posterior, is_unanswered)


class TablePosterior(Posterior):
    """Scores that are at hand, in memory or in a mapped file."""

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

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._scores[rows]

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self._to_probabilities(self._scores[rows])
