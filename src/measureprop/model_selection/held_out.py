"""An estimator's answers for labelled rows whose labels it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from measureprop.core.calibration import Calibration
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import BLOCK_ROWS, Posterior
from measureprop.metrics.confusion import Confusion, confusion
from measureprop.runtime.threads import row_blocks


def _read_log_odds(posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    log_odds = np.empty((len(rows), len(posterior.classes)))
    for block in row_blocks(len(rows), BLOCK_ROWS):
        log_odds[block] = posterior.log_odds(rows[block])
    return log_odds


@dataclass(frozen=True)
class HeldOut:
    """A method's answers for labelled rows, each from a fit that did not see that row's label.

    `out_of_fold` returns one.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    rows : ndarray of shape (n_held_out,)
        The row numbers, ascending.
    truth, best : ndarray of shape (n_held_out,)
        The index in `classes` of each row's given label, and of its predicted one.
    log_odds : ndarray of shape (n_held_out, n_classes)
        As in `Posterior.log_odds`.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from measureprop.model_selection import out_of_fold
    >>> held = out_of_fold(KNeighborsClassifier(1), [[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> held.rows.tolist(), held.classes[held.best].tolist()
    ([0, 1, 2, 3], ['a', 'a', 'b', 'b'])
    """

    classes: np.ndarray
    rows: np.ndarray
    truth: np.ndarray
    best: np.ndarray
    log_odds: np.ndarray
    # The same rows, predicted as if they were outside the graph. These calibrate new rows.
    new_row_log_odds: np.ndarray | None = None

    @classmethod
    def read(cls, posterior: Posterior, dataset: Dataset, fold: np.ndarray) -> Self:
        """Read the answers for the rows `fold` from a posterior over all rows of the data set."""
        truth = pd.Index(posterior.classes).get_indexer(dataset.classes)[dataset.labels[fold]]
        log_odds = _read_log_odds(posterior, fold)
        return cls(posterior.classes, fold, truth, posterior.best(fold), log_odds)

    def with_new_row_answers(self, posterior: Posterior) -> Self:
        """Add the answers of a posterior that holds exactly these rows."""
        return replace(self, new_row_log_odds=_read_log_odds(posterior, np.arange(len(self.rows))))

    def _list_columns(self) -> list[np.ndarray]:
        columns = (self.rows, self.truth, self.best, self.log_odds, self.new_row_log_odds)
        return [column for column in columns if column is not None]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        order = np.argsort(np.concatenate([part.rows for part in parts]))
        columns = zip(*(part._list_columns() for part in parts), strict=True)
        return cls(parts[0].classes, *(np.concatenate(column)[order] for column in columns))

    def select(self, mask: np.ndarray) -> Self:
        return type(self)(self.classes, *(column[mask] for column in self._list_columns()))

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.log_odds, self.truth)

    def count_confusions(self, dataset: Dataset) -> Confusion:
        codes = pd.Index(dataset.classes).get_indexer(self.classes)
        return confusion(dataset, codes[self.truth], codes[self.best])

    def with_calibration(self, calibration: Calibration) -> Self:
        """Return the same answers, with calibrated log probabilities as their `log_odds`."""
        log_odds = calibration.log_probabilities(self.log_odds)
        return replace(self, log_odds=log_odds, new_row_log_odds=None)

    def log_probabilities(self, *, with_prior: bool = True) -> np.ndarray:
        """Return each row's calibrated log probabilities, of shape (n_held_out, n_classes)."""
        calibration = self.calibration
        if not with_prior:
            calibration = replace(calibration, log_prior=np.zeros(len(self.classes)))
        return calibration.log_probabilities(self.log_odds)

    def losses(self, *, with_prior: bool = False) -> np.ndarray:
        """Return each row's log loss after calibration, by default without the class prior."""
        logs = self.log_probabilities(with_prior=with_prior)
        return -logs[np.arange(len(self.rows)), self.truth]
