"""From a table's columns to features: gaps are filled, categories spread out, and text left out."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from measureprop._text import composed, listed
from measureprop.datasets.table.files import Table
from measureprop.datasets.table.numbers import is_gap, looks_numeric, plain_numbers

MOST_CATEGORIES = 50  # of a column; rarer values count as none of them
LEAST_CATEGORY_SHARE = 0.005  # once standardised, a rarer one would outweigh all other columns
MOST_GRADES = 12  # as in 1, 2, 3 and "4+"
ROWS_PER_GRADE = 5
LEAST_COUNTED_ROWS = 20
NUMBERS = "numbers"
CATEGORIES = "categories"
logger = logging.getLogger(__name__)


def category_names(table: Table, column: int) -> np.ndarray:
    """Without differences of case. An empty cell is a category too."""
    return np.array([composed(cell).casefold() for cell in table.text(column)], object)


def counts_rows(values: np.ndarray) -> bool:
    """In any order."""
    return len(values) >= LEAST_COUNTED_ROWS and bool((np.diff(np.sort(values)) == 1).all())


def _common(counts: Counter[str]) -> list[str]:
    """Ties go by name, so that the order of the rows plays no part."""
    least = max(2, LEAST_CATEGORY_SHARE * counts.total())
    by_count = sorted(counts, key=lambda name: (-counts[name], name))[:MOST_CATEGORIES]
    return sorted(name for name in by_count if counts[name] >= least)


def kind_of(table: Table, column: int) -> str:
    """NUMBERS, CATEGORIES, or in a word or two why the column can't be a feature."""
    is_number = np.isfinite(plain_numbers(table, column))
    # Typed dates and durations are numbers, though their text doesn't look it.
    if is_number.any() and (is_number | table.cells.iloc[:, column].isna()).all():
        return NUMBERS
    counts = Counter(cell for cell in category_names(table, column) if not is_gap(cell))
    n_filled = counts.total()
    if not n_filled:
        return "empty"
    n_numeric = sum(count for cell, count in counts.items() if looks_numeric(cell))
    are_grades = len(counts) <= min(MOST_GRADES, n_filled / ROWS_PER_GRADE)
    # A slip among numbers is to be reported, and not to turn them into categories.
    if n_numeric == n_filled or (2 * n_numeric >= n_filled and not are_grades):
        return NUMBERS
    n_common = sum(counts[name] for name in _common(counts))
    if 2 * len(counts) <= n_filled + 1 and 4 * n_common >= n_filled:
        return CATEGORIES
    n_words = np.mean([len(cell.split()) for cell in counts])
    return "free text" if n_words > 3 else "like an id"


@dataclass(frozen=True)
class Encoding:
    """What is learnt from the first table. These names are part of a saved model's format."""

    columns: list[str]
    categories: list[list[str] | None]  # of each column; None for numbers
    medians: list[float] | None  # of the columns of numbers; version 1 had none

    @classmethod
    def fit(
        cls, table: Table, columns: Sequence[int], categorical: Collection[int], numbers: np.ndarray
    ) -> Self:
        """`numbers` holds the columns that aren't categorical, with NaN in their gaps."""
        categories: list[list[str] | None] = [None] * len(columns)
        for place, column in enumerate(columns):
            if column in categorical:
                counts = Counter(category_names(table, column))
                common = _common(counts) or sorted(counts)[:1]
                # One column says all about two values.
                categories[place] = common[-1:] if len(counts) == 2 else common
        medians = []
        if numbers.size:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            medians = imputer.fit(numbers).statistics_.tolist()
        return cls([table.names[column] for column in columns], categories, medians)

    @classmethod
    def from_saved(cls, parts: dict[str, Any]) -> Self:
        columns = parts["columns"]
        return cls(columns, parts.get("categories", [None] * len(columns)), parts.get("medians"))

    def rows(self, table: Table, columns: Sequence[int], numbers: np.ndarray) -> np.ndarray:
        """The numbers, and then a column of 0 and 1 for each category."""
        parts = [numbers]
        if self.medians:
            parts = [np.where(np.isnan(numbers), self.medians, numbers)]
        for column, categories in zip(columns, self.categories, strict=True):
            if categories is not None:
                encoder = OneHotEncoder(
                    categories=[categories], handle_unknown="ignore", sparse_output=False
                )
                parts.append(encoder.fit_transform(category_names(table, column)[:, None]))
        return np.hstack(parts)


def warn_of_blank_rows(table: Table, numbers: np.ndarray, categorical: Collection[int]) -> None:
    """Such as a footnote."""
    is_blank = np.isnan(numbers).all(axis=1)
    for column in categorical:
        is_blank &= table.text(column) == ""
    if is_blank.any():
        logger.warning(
            "All features are missing in row %s, so a prediction there means nothing.",
            listed([str(row) for row in table.cells.index[is_blank]]),
        )
