"""Encoding a table's columns as features: gaps are filled, and categories are one-hot encoded."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer

from measureprop.core.coverage import MIN_ROWS_TO_REFUSE
from measureprop.features.loading import Context
from measureprop.features.texts import encoded_texts
from measureprop.tables import kinds
from measureprop.tables.dates import date_order, days_of
from measureprop.tables.files import Cells
from measureprop.tables.numbers import is_gap, parse_numbers, strip_unit
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import composed, listed

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Column:
    """How one column is read and encoded. These names are part of a saved model's format."""

    name: str
    kind: str
    unit: str | None = None
    date_order: str = "auto"
    median: float | None = None  # fills the gaps; a model of version 1 has none, and refuses gaps
    filled_share: float = 1.0
    categories: list[str] | None = None  # those that get a feature each
    # If there are just two categories, the one that is encoded as 0.
    other_category: str | None = None
    n_features: int = 1  # unless it holds categories

    @property
    def width(self) -> int:
        return self.n_features if self.categories is None else len(self.categories)


def saved_columns(parts: dict[str, Any]) -> list[Column]:
    """Read the columns of a saved model of any version."""
    if "encoded_columns" in parts:
        return [Column(**column) for column in parts["encoded_columns"]]
    names, medians = parts["columns"], iter(parts.get("medians") or [])
    return [
        Column(name=name, kind=kinds.NUMBERS, median=next(medians, None))
        if categories is None
        else Column(name=name, kind=kinds.CATEGORIES, categories=categories)
        for name, categories in zip(
            names, parts.get("categories", [None] * len(names)), strict=True
        )
    ]


@dataclass
class Encoding:
    """A table's feature columns, by their position in it. Numbers come first, and texts last."""

    table: Cells
    columns: dict[int, Column]
    text_rows: list[np.ndarray] = field(default_factory=list)  # set by `encode_texts`

    def __post_init__(self) -> None:
        self.categorical = {at: c for at, c in self.columns.items() if c.kind == kinds.CATEGORIES}
        self.textual = {at: c for at, c in self.columns.items() if c.kind == kinds.FREE_TEXT}
        others = self.categorical | self.textual
        self.numeric = {at: column for at, column in self.columns.items() if at not in others}

    @property
    def features(self) -> dict[int, slice]:
        """For each column's position, the slice of its features in the result of `rows`."""
        columns = self.numeric | self.categorical | self.textual
        limits = accumulate((column.width for column in columns.values()), initial=0)
        return dict(zip(columns, starmap(slice, pairwise(limits)), strict=True))

    def texts(self, at: int) -> np.ndarray:
        """Return a column's texts, with "" for a gap."""
        return np.array(["" if is_gap(cell) else cell for cell in self.table.text(at)], object)

    def encode_texts(
        self, context: Context, model: str | None, learnt: dict[str, Any]
    ) -> dict[str, Any]:
        """Compute the features of the texts. Returns what was learnt, by the column's number."""
        learnt = dict(learnt)
        for number, (at, column) in enumerate(self.textual.items()):
            texts, key = self.texts(at), str(number)
            if key in learnt:
                self._refuse_if_empty(column, texts == "")
            elif len(set(texts) - {""}) < 2:
                raise InputError(
                    f"{self.table.path}: the texts in the column {column.name!r} are all empty or "
                    "identical, so they can't tell any rows apart."
                )
            rows, learnt[key] = encoded_texts(texts, context, model, learnt.get(key))
            column.n_features = rows.shape[1]
            self.text_rows.append(rows)
        return learnt

    def numbers(self, decimal: str, order: str, *, gaps: bool) -> np.ndarray:
        """Parse the columns that aren't categorical, with NaN in their gaps."""
        table = self.table
        advice = (
            f"Mend them, or name the column in {setting('dataset.categorical_columns')} or, if it "
            f"is no feature, in {setting('dataset.id_columns')}."
        )
        numbers = np.empty((len(table.cells), len(self.numeric)))
        is_date = np.array([column.kind == kinds.DATES for column in self.numeric.values()], bool)
        for index, (at, column) in enumerate(self.numeric.items()):
            if column.kind == kinds.AMOUNTS:
                column.unit = strip_unit(table, at, column.unit, advice)
            elif column.kind == kinds.DATES:
                otherwise = column.date_order if order == "auto" else order
                column.date_order = date_order(table, at, otherwise)
                numbers[:, index] = days_of(table, at, column.date_order, advice)
        others = [at for at, column in self.numeric.items() if column.kind != kinds.DATES]
        numbers[:, ~is_date] = parse_numbers(table, others, decimal, advice, gaps=gaps)
        return numbers

    def fit(self, numbers: np.ndarray) -> Self:
        """Learn the medians and the categories."""
        if numbers.size:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(numbers)
            for index, column in enumerate(self.numeric.values()):
                column.median = float(imputer.statistics_[index])
                column.filled_share = float(np.isfinite(numbers[:, index]).mean())
        for at, column in self.textual.items():
            column.filled_share = float(np.mean(self.texts(at) != ""))
        is_data = ~self.without_features(numbers)  # a footnote must not add a category of gaps
        for at, column in self.categorical.items():
            names = kinds.category_names(self.table, at)
            counts = Counter(names[is_data] if is_data.any() else names)
            column.filled_share = 1 - counts[""] / counts.total()
            column.categories = kinds.common_categories(counts) or sorted(counts)[:1]
            if len(counts) == 2:  # one feature says all about two values
                column.categories = column.categories[-1:]
                (column.other_category,) = set(counts) - set(column.categories)
        return self

    def _codes(self, at: int) -> np.ndarray:
        """Return each row's index in the column's categories, or -1."""
        names = self.columns[at].categories or []
        # A model of version 2 may tell spellings apart that are one category today.
        exact = {name: code for code, name in enumerate(names)}
        alike = {kinds.category_of(name): code for name, code in exact.items()}
        rows, cells = pd.factorize(self.table.text(at))
        codes = [
            exact.get(composed(c).casefold(), alike.get(kinds.category_of(c), -1)) for c in cells
        ]
        return np.array(codes)[rows]

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """Return the features: the numbers, a column of 0 and 1 for each category, and texts."""
        medians = np.array([column.median for column in self.numeric.values()], float)
        parts = [np.where(np.isnan(numbers), medians, numbers)]
        for at, column in self.categorical.items():
            parts.append(self._codes(at)[:, None] == np.arange(column.width))
        return np.hstack(parts + self.text_rows)

    def without_features(self, numbers: np.ndarray) -> np.ndarray:
        """Mark the rows that have no feature at all, such as a footnote."""
        is_blank = np.isnan(numbers).all(axis=1)
        for at in self.categorical:
            is_blank &= self.table.text(at) == ""
        for rows in self.text_rows:
            is_blank &= ~rows.any(axis=1)
        return is_blank

    def _refuse_if_empty(self, column: Column, is_empty: np.ndarray) -> None:
        if is_empty.all() and len(is_empty) >= MIN_ROWS_TO_REFUSE and column.filled_share > 0.5:
            raise InputError(
                f"{self.table.path}: the column {column.name!r} is empty, but the model relies on "
                "it. Fill it, or fit a model without it."
            )

    def check_against_model(self, numbers: np.ndarray) -> np.ndarray:
        """Refuse a column that a saved model can't use. Returns the rows that it would misread."""
        for column, values in zip(self.numeric.values(), numbers.T, strict=True):
            self._refuse_if_empty(column, np.isnan(values))
        is_misread = np.zeros(len(numbers), bool)
        for at, column in self.categorical.items():
            names = kinds.category_names(self.table, at)
            self._refuse_if_empty(column, names == "")
            is_new = (self._codes(at) < 0) & (names != column.other_category) & (names != "")
            new = sorted(set(names[is_new]))
            # Version 2 didn't record the second of two categories, so one new name may be that.
            may_be_second = column.width == 1 and column.other_category is None and len(new) == 1
            if not new or may_be_second:
                continue
            if is_new.sum() >= MIN_ROWS_TO_REFUSE and (is_new | (names == "")).all():
                known = filter(None, [*(column.categories or []), column.other_category])
                raise InputError(
                    f"{self.table.path}: the model knows none of the categories in the column "
                    f"{column.name!r}. They are {listed(new)}; it knows {listed(sorted(known))}."
                )
            logger.warning("The model doesn't know %s in the column %r.", listed(new), column.name)
            if column.other_category is not None:  # they would be taken for that one
                is_misread |= is_new
        return is_misread
