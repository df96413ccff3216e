"""Checking that new rows lie within the range of a model's training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.core.rows import Rows, iter_blocks, sample_rows, to_dense
from measureprop.utils.checks import InputError

MAX_SAMPLE_VALUES = 1 << 22  # bounds the sample that medians and quantiles are estimated on
MARGIN = 0.5  # A value is far if it lies outside a column's range by this share of that range.
MIN_ROWS_TO_REFUSE = 5  # Fewer new rows may all be unusual by chance.
MIN_SIZE_RATIO = 0.01  # A column that stays below 1% of its training median is in another unit.


def _sample(rows: Rows) -> np.ndarray:
    n_rows, count = rows.shape[0], max(MAX_SAMPLE_VALUES // rows.shape[1], 100)
    return to_dense(rows[sample_rows(n_rows, count)]).astype(float)


@dataclass(frozen=True)
class Coverage:
    """The range of each column in training."""

    low: np.ndarray
    high: np.ndarray
    margin: np.ndarray  # infinite for a column that isn't checked
    usual_size: np.ndarray  # the median magnitude

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        # Dates and serial numbers are expected to leave their training range.
        tested = dataset.column_scales.tested if dataset.column_scales else []
        serial_columns = [column.features.start for column in tested if column.is_ordered]
        return cls.measure(dataset.rows, len(dataset.origin.column_names), serial_columns)

    @classmethod
    def measure(cls, rows: Rows, n_numeric: int, serial_columns: list[int]) -> Self:
        """Measure a table's first `n_numeric` columns or, if that is 0, all columns of an array."""
        sample = _sample(rows)
        low, high = sample.min(axis=0), sample.max(axis=0)
        for _, block in iter_blocks(rows):
            low = np.minimum(low, to_dense(block.min(axis=0)).ravel())
            high = np.maximum(high, to_dense(block.max(axis=0)).ravel())
        margin = MARGIN * (high - low)
        if n_numeric:
            # The range of a column that is nearly constant says little about its next value.
            lower, upper = np.quantile(sample, [0.05, 0.95], axis=0)
            margin[lower == upper] = np.inf
            margin[n_numeric:] = np.inf
            margin[serial_columns] = np.inf
        else:  # The columns of an array share one unit.
            margin[:] = margin.max()
        return cls(low, high, margin, np.median(np.abs(sample), axis=0))

    def _is_outside(self, block: np.ndarray) -> np.ndarray:
        return (block < self.low - self.margin) | (block > self.high + self.margin)

    def _refuse_other_units(self, dataset: Dataset) -> None:
        sample = _sample(dataset.rows)
        largest = np.abs(sample).max(axis=0)
        is_too_small = (largest > 0) & (largest < MIN_SIZE_RATIO * self.usual_size)
        is_wrong = (self._is_outside(sample).mean(axis=0) > 0.5) | is_too_small
        is_wrong &= np.isfinite(self.margin)
        if len(sample) >= MIN_ROWS_TO_REFUSE and is_wrong.any():
            column, names = int(is_wrong.argmax()), dataset.origin.column_names
            name = repr(names[column]) if names else column
            raise InputError(
                f"{dataset.title}: the column {name} runs from {sample[:, column].min():.4g} to "
                f"{sample[:, column].max():.4g}, but the model was fitted on "
                f"{self.low[column]:.4g} to {self.high[column]:.4g}. Convert its unit, or fit a "
                "model on rows like these."
            )

    def find_far_rows(self, dataset: Dataset) -> np.ndarray:
        """Mark the rows far outside the range. Raises if a column seems to be in another unit."""
        self._refuse_other_units(dataset)
        blocks = iter_blocks(dataset.rows)
        return np.concatenate(
            [self._is_outside(to_dense(block)).any(axis=1) for _, block in blocks]
        )
