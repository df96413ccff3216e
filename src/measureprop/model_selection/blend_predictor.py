"""The predictor that averages the calibrated answers of several others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from measureprop.core.posterior import Posterior
from measureprop.core.rows import EVERY_ROW, Index, Rows, row_numbers
from measureprop.estimators.predictors import Predictor
from measureprop.runtime import Runtime
from measureprop.runtime.threads import row_blocks

MAX_BLOCK_VALUES = 1 << 20  # rows x classes. A calibration makes about ten arrays of this size.


class BlendPosterior(Posterior):
    """The weighted geometric mean of calibrated posteriors, whose scores are log probabilities.

    A member gets no weight on the rows that it did not reach, unless no member reached them. Each
    row's class is the one with the largest sum of its log probability and its entry in `offsets`.
    """

    def __init__(
        self, members: Sequence[Posterior], weights: np.ndarray, offsets: np.ndarray
    ) -> None:
        super().__init__(members[0].classes, len(members[0]))
        self._members = members
        self._weights = weights
        self._offsets = offsets

    def _blend_scores(self, rows: np.ndarray) -> np.ndarray:
        reached = np.array([member.reached[rows] for member in self._members])
        weights = self._weights[:, None] * (reached | ~reached.any(axis=0))
        weights /= weights.sum(axis=0)
        logs = np.array([member.scores(rows) for member in self._members])
        return log_softmax((weights[:, :, None] * logs).sum(axis=0), axis=1)

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        numbers = row_numbers(rows, len(self))
        scores = np.empty((len(numbers), len(self.classes)))
        for block in row_blocks(len(numbers), MAX_BLOCK_VALUES // len(self.classes) + 1):
            scores[block] = self._blend_scores(numbers[block])
        return scores

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return np.exp(self.scores(rows))

    def best(self, rows: Index = EVERY_ROW) -> np.ndarray:
        def decide(block: np.ndarray) -> np.ndarray:
            return (self.scores(block) + self._offsets).argmax(axis=1)

        return self.map_rows(decide, rows, np.int32)

    @cached_property
    def reached(self) -> np.ndarray:
        return np.any([member.reached for member in self._members], axis=0)

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._members[0]._blocks_to_read(rows)


@dataclass
class BlendPredictor:
    """Calibrated predictors, with the weights and offsets of a `BlendPosterior`."""

    members: Sequence[Predictor]
    weights: np.ndarray
    offsets: np.ndarray

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        answers = [member.posterior(X, classes, runtime) for member in self.members]
        return BlendPosterior(answers, self.weights, self.offsets)
