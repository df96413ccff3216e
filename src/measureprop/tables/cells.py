"""A table's cells before any parsing. Work on a column is done once for each distinct value."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from measureprop.tables.delimited import unescape_formula
from measureprop.utils.checks import InputError
from measureprop.utils.text import join_names, to_nfc

Result = TypeVar("Result")


def normalize_name(name: object) -> str:
    """Normalise a column name's case, spacing and underscores."""
    return to_nfc(" ".join(str(name).replace("_", " ").split())).casefold()


def cell_to_text(cell: object) -> str:
    """Return a cell of any type as text: "" if it is missing, and "1" for the float 1.0."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return unescape_formula(cell.strip())
    if cell is None or pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return str(cell)


class Distinct(NamedTuple):
    """A column as its distinct values, in the order of their first rows, and each row's value."""

    values: np.ndarray
    codes: np.ndarray  # each row's index in `values`

    @classmethod
    def find(cls, cells: Collection[Any]) -> "Distinct":
        # `pd.factorize` would merge texts that differ only after a NUL character.
        numbers: dict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, cells), np.intp, len(cells))
        return cls(np.fromiter(numbers, object, len(numbers)), codes)

    def map(self, function: Callable[[Any], Any], dtype: DTypeLike = object) -> np.ndarray:
        """Return the function's result for each row."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]

    def convert(self, function: Callable[[Any], Any]) -> "Distinct":
        """Apply the function to the values, and merge those that become equal."""
        converted = list(map(function, self.values))
        if all(map(operator.is_, converted, self.values)):
            return self
        merged = Distinct.find(converted)
        return Distinct(merged.values, merged.codes[self.codes])

    def count_rows(self) -> Counter[Any]:
        return Counter(dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True)))


def cache_in_table(function: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the results of `function(table, column, ...)` until that column's cells change."""

    @wraps(function)
    def call(table: "Cells", *arguments: object) -> Result:
        key = (function.__qualname__, *arguments)
        if key not in table.cache:
            table.cache[key] = function(table, *arguments)
        return table.cache[key]

    return call


@dataclass
class Cells:
    """A table as it was read: its column names, and its cells before any parsing."""

    path: Path
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that the user sees
    delimiter: str | None = None  # of a text file
    n_index_columns: int = 0  # the number of leading columns that were a data frame's index
    encoding: str = "utf-8"
    frame_index: pd.Index | None = None  # of the data frame that the cells came from
    cache: dict[tuple, Any] = field(default_factory=dict, init=False, compare=False)

    def __repr__(self) -> str:
        return f"<{len(self.cells):,} rows and {len(self.names):,} columns of {self.path.name}>"

    @cached_property
    def _columns_by_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            columns[normalize_name(name)].append(column)
        return columns

    def has(self, name: str) -> bool:
        return normalize_name(name) in self._columns_by_name

    def find_all(self, name: str) -> list[int]:
        """Find the columns of this name. Without an exact match, case and spacing are ignored."""
        alike = self._columns_by_name.get(normalize_name(name), [])
        found = [column for column in alike if self.names[column] == name] or alike
        if not found:
            known = join_names([name[:40] for name in self.names])
            raise InputError(f"{self.path} has no column named {name!r}. Its columns: {known}.")
        return found

    def find(self, name: str) -> int:
        first, *others = self.find_all(name)
        if others:
            raise InputError(f"{self.path} has several columns named {name!r}.")
        return first

    def drop_last_rows(self, n_rows: int) -> None:
        if n_rows:
            self.cells = self.cells.iloc[:-n_rows]
            self.cache.clear()

    def replace_column(self, column: int, cells: np.ndarray) -> None:
        self.cells.isetitem(column, cells)
        self.cache = {key: result for key, result in self.cache.items() if key[1] != column}

    @cache_in_table
    def distinct_cells(self, column: int) -> Distinct:
        """Return the cells in their own types. Only a column of text has its repeats merged.

        Other cells may be unhashable, or be equal although they read differently, as 1 and True do.
        """
        cells = self.cells.iloc[:, column].astype(object).to_numpy()
        if pd.api.types.infer_dtype(cells, skipna=True) == "string":
            return Distinct.find(cells)
        return Distinct(cells, np.arange(len(cells)))

    @cache_in_table
    def distinct_texts(self, column: int) -> Distinct:
        return self.distinct_cells(column).convert(cell_to_text)

    def text(self, column: int) -> np.ndarray:
        texts = self.distinct_texts(column)
        return texts.values[texts.codes]

    def has_unique_texts(self, column: int) -> bool:
        return len(self.distinct_texts(column).values) == len(self.cells)

    def describe_cell(self, row: int, column: int) -> str:
        """Say where a cell is and what it holds, for an error message."""
        cell = self.text(column)[row]
        content = repr(cell[:30]) if cell else "empty"
        return f"row {self.cells.index[row]}, column {self.names[column]!r} is {content}"
