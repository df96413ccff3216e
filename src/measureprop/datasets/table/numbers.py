"""Numbers as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from measureprop._checks import InputError
from measureprop.datasets.table.files import Table

DECIMAL_MARKS = {"auto": "auto", "point": ".", "comma": ","}
_WORDS = {"true": 1.0, "false": 0.0}
_GAPS = {
    "",
    "na",
    "n/a",
    "#n/a",
    "n.a.",
    "nan",
    "null",
    "none",
    "missing",
    "?",
    ".",
    "-",
    "--",
    "\u2013",
}
_CURRENCIES = " \u00a0\u202f$€£¥"
_SPACERS = " '\u2019\u00a0\u202f"
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACERS}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:\d*|{grouped})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _parse(cell: object, mark: str) -> float:
    """NaN unless the cell is a number."""
    if isinstance(cell, int | float | np.integer | np.floating | np.bool_):
        return float(cell)
    if not isinstance(cell, str):
        return np.nan
    cell = cell.strip().replace("\u2212", "-").strip(_CURRENCIES)
    cell = re.sub(r"^-[$€£¥]", "-", cell)
    if cell.endswith("%"):
        return _parse(cell.rstrip("%"), mark) / 100
    if _PATTERNS[mark].fullmatch(cell):
        with suppress(ValueError):
            return float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(mark, "."))
    return _WORDS.get(cell.lower(), np.nan)


def is_gap(cell: str) -> bool:
    """Among numbers, these stand for a missing one."""
    return cell.casefold() in _GAPS


def looks_numeric(cell: str) -> bool:
    """Under either decimal mark."""
    is_infinite = cell.lstrip("+-") in ("inf", "infinity")
    return is_infinite or not all(np.isnan(_parse(cell, mark)) for mark in ".,")


def plain_numbers(table: Table, column: int) -> np.ndarray:
    """A quick look, with NaN for any cell that is no number with a decimal point."""
    return _column(table.cells.iloc[:, column], ".")


def _column(cells: pd.Series, mark: str) -> np.ndarray:
    if mark == "." or cells.dtype.kind in "biufmM":
        with suppress(ValueError, TypeError):
            # As a number, a missing date would be the earliest there is.
            return np.where(cells.isna(), np.nan, cells.to_numpy(dtype=float, na_value=np.nan))
    return np.array([_parse(cell, mark) for cell in cells.tolist()])


def _read(table: Table, columns: Sequence[int], mark: str) -> np.ndarray:
    return np.column_stack([_column(table.cells.iloc[:, column], mark) for column in columns])


def _typed_cells(table: Table, column: int) -> list[str]:
    cells = table.cells.iloc[:, column]
    if pd.api.types.is_numeric_dtype(cells):
        return []
    typed = [cell.strip(_CURRENCIES + "%\t") for cell in cells.tolist() if isinstance(cell, str)]
    return [cell for cell in typed if not is_gap(cell)]


def _points_may_group(table: Table, columns: Sequence[int]) -> bool:
    """1.200 is a thousand and more where the comma is the decimal mark.

    That is likely if every point in the table could be one, and if the file has semicolons or
    mixes such cells with whole numbers, which a fixed count of decimals would not.
    """
    if table.delimiter == ",":
        return False
    is_likely = False
    for column in columns:
        cells = _typed_cells(table, column)
        dotted = [cell for cell in cells if "." in cell]
        if not all(map(_DOTTED_THOUSANDS.fullmatch, dotted)):
            return False
        if dotted and (table.delimiter == ";" or len(dotted) < len(cells)):
            is_likely = True
    return is_likely


def _place(table: Table, row: int, column: int) -> str:
    cell = table.text(column)[row]
    content = repr(cell[:30]) if cell else "empty"
    return f"row {table.cells.index[row]}, column {table.names[column]!r} is {content}"


def _by_either_mark(table: Table, columns: Sequence[int]) -> np.ndarray:
    by_point = _read(table, columns, ".")
    has_commas = any("," in cell for column in columns for cell in _typed_cells(table, column))
    if not has_commas and not _points_may_group(table, columns):
        return by_point
    by_comma = _read(table, columns, ",")
    differences = np.argwhere(np.isfinite(by_point) & (by_point != by_comma))
    if len(differences) and (np.isfinite(by_point) == np.isfinite(by_comma)).all():
        row, column = differences[0]
        raise InputError(
            f"{table.path}: {_place(table, row, columns[column])}, where the mark may stand for "
            "decimals or for thousands. Name the decimal mark with dataset.decimal=comma or "
            "dataset.decimal=point."
        )
    return by_comma if np.isfinite(by_comma).sum() > np.isfinite(by_point).sum() else by_point


def numbers_of(
    table: Table, columns: Sequence[int], decimal: str, advice: str = "", *, gaps: bool = False
) -> np.ndarray:
    """With `decimal="auto"`, the mark under which the whole table reads, if only one does.

    With `gaps`, a missing number is NaN, and no fault.
    """
    if not columns:
        return np.empty((len(table.cells), 0))
    mark = DECIMAL_MARKS[decimal]
    values = _by_either_mark(table, columns) if mark == "auto" else _read(table, columns, mark)
    is_bad = ~np.isfinite(values)
    if gaps:
        for place in np.flatnonzero(is_bad.any(axis=0)).tolist():
            is_bad[:, place] &= [not is_gap(cell) for cell in table.text(columns[place])]
    bad = np.argwhere(is_bad)
    if len(bad):
        places = [_place(table, row, columns[column]) for row, column in bad[:5]]
        if len(bad) > len(places):
            places.append("...")
        fault = "non-numeric" if gaps else "missing or non-numeric"
        raise InputError(
            f"{table.path} has {len(bad):,} {fault} value(s): {'; '.join(places)}. {advice}".strip()
        )
    return values
