"""Parsing numbers as people type them: with either decimal mark, or a unit as in "23.4 kg"."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from measureprop.tables.cells import Cells, cache_in_table
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import join_names

DECIMAL_MARKS = {"auto": "auto", "point": ".", "comma": ","}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_GAPS = {"", "\u2013", *"na n/a #n/a n.a. nan null none missing ? . - --".split()}  # noqa: SIM905
_CURRENCIES = " \u00a0\u202f$€£¥"
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_NUMBER = r"(?P<number>[-+\u2212]?[.,]?\d(?:[\d.,' \u00a0\u202f]*\d)?)"
UNIT_AFTER = re.compile(
    rf"{_NUMBER}\s*(?P<unit>(?:[^\W\d_]|[°‰/])(?:[^\W\d]|[°/.^ ]){{0,11}}[23]?)"
)
# Without decimals, "INV 1001" is more likely a code than an amount.
CURRENCY_BEFORE = re.compile(rf"(?P<unit>[A-Z]{{3}}(?= .*[.,])|[A-Z]{{1,2}}\$|[₹₩₽₺₪]) ?{_NUMBER}")
MAX_UNITS = 3  # A column with more distinct suffixes holds codes, not amounts.


def _compile_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    """Match a number with this decimal mark, and optionally this thousands separator."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_GROUP_SEPARATORS}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:\d*|{grouped})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _compile_pattern(".", ","), ",": _compile_pattern(",", ".")}
_PLAIN_PATTERNS = {mark: re.compile(rf"-?\d+[{mark}]?\d*") for mark in ".,"}  # the usual case


def _parse_cell(cell: object, mark: str) -> float:
    """Parse a cell with this decimal mark, or return NaN."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float | np.integer | np.floating | np.bool_)
        return float(cell) if is_number else np.nan  # type: ignore[arg-type]
    if _PLAIN_PATTERNS[mark].fullmatch(cell):
        return float(cell.replace(mark, "."))
    cell = cell.strip().replace("\u2212", "-").strip(_CURRENCIES)
    if cell.startswith(("-$", "-€", "-£", "-¥")):
        cell = f"-{cell[2:]}"
    if cell.endswith("%"):
        return _parse_cell(cell.rstrip("%"), mark) / 100
    if _PATTERNS[mark].fullmatch(cell):
        with suppress(ValueError):
            return float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(mark, "."))
    return _BOOLEANS.get(cell.lower(), np.nan)


def is_gap(cell: str) -> bool:
    """Return whether the cell stands for a missing number."""
    return cell.casefold() in _GAPS


def looks_numeric(cell: str) -> bool:
    """Return whether the cell is a number under either decimal mark."""
    if cell.lstrip("+-") in ("inf", "infinity"):
        return True
    if not math.isnan(_parse_cell(cell, ".")):
        return True
    return ("," in cell or "." in cell) and not math.isnan(_parse_cell(cell, ","))


def parse_plain_numbers(table: Cells, column: int) -> np.ndarray:
    """Parse a column with the point as decimal mark. Any cell that is not a number gives NaN."""
    return _parse_column(table, column, ".")


@cache_in_table
def _parse_column(table: Cells, column: int, mark: str) -> np.ndarray:
    cells = table.cells.iloc[:, column]
    rows: np.ndarray | slice = slice(None)
    if pd.api.types.is_string_dtype(cells.dtype):
        values, rows = table.distinct_cells(column)
        cells = pd.Series(values, dtype=object)
    if mark == "." or cells.dtype.kind in "biufmM":
        with suppress(ValueError, TypeError):
            # A missing date or duration would convert to the smallest integer, and not to NaN.
            numbers = np.where(cells.isna(), np.nan, cells.to_numpy(dtype=float, na_value=np.nan))
            return numbers[rows]
    return np.array([_parse_cell(cell, mark) for cell in cells.tolist()])[rows]


def _parse_columns(table: Cells, columns: Sequence[int], mark: str) -> np.ndarray:
    return np.column_stack([_parse_column(table, column, mark) for column in columns])


def _get_text_cells(table: Cells, column: int) -> list[str]:
    """Return the distinct cells that are stored as text."""
    if pd.api.types.is_numeric_dtype(table.cells.iloc[:, column]):
        return []
    return [cell for cell in table.distinct_cells(column).values if isinstance(cell, str)]


def _points_may_separate_thousands(table: Cells, columns: Sequence[int]) -> bool:
    """Return whether a cell such as 1.200 may mean twelve hundred in this table.

    That is likely if every point could separate thousands, and if the file either has semicolons
    or mixes such cells with whole numbers. A column with three decimals would have them throughout.
    """
    if table.delimiter == ",":
        return False
    is_likely = False
    for column in columns:
        texts = (cell.strip(_CURRENCIES + "%\t") for cell in _get_text_cells(table, column))
        cells = [cell for cell in texts if not is_gap(cell)]
        dotted = [cell for cell in cells if "." in cell]
        if not all(map(_DOTTED_THOUSANDS.fullmatch, dotted)):
            return False
        if dotted and (table.delimiter == ";" or len(dotted) < len(cells)):
            is_likely = True
    return is_likely


def _parse_with_inferred_mark(table: Cells, columns: Sequence[int]) -> np.ndarray:
    """Parse with the decimal mark that fits more cells. Raises if both fit, but disagree."""
    by_point = _parse_columns(table, columns, ".")
    has_commas = any("," in "".join(_get_text_cells(table, column)) for column in columns)
    if not has_commas and not _points_may_separate_thousands(table, columns):
        return by_point
    by_comma = _parse_columns(table, columns, ",")
    differences = np.argwhere(np.isfinite(by_point) & (by_point != by_comma))
    if len(differences) and (np.isfinite(by_point) == np.isfinite(by_comma)).all():
        row, column = differences[0]
        raise InputError(
            f"{table.path}: {table.describe_cell(row, columns[column])}, where the mark may "
            "stand for decimals or for thousands. Name the decimal mark with "
            f"{setting('dataset.decimal', 'comma')} or {setting('dataset.decimal', 'point')}."
        )
    return by_comma if np.isfinite(by_comma).sum() > np.isfinite(by_point).sum() else by_point


def parse_numbers(
    table: Cells, columns: Sequence[int], decimal: str, advice: str = "", *, gaps: bool = False
) -> np.ndarray:
    """Parse columns, by default with the only decimal mark that fits the whole table.

    With `gaps`, a missing number gives NaN instead of an error. `advice` ends any error message.
    """
    if not columns:
        return np.empty((len(table.cells), 0))
    mark = DECIMAL_MARKS[decimal]
    values = (
        _parse_with_inferred_mark(table, columns)
        if mark == "auto"
        else _parse_columns(table, columns, mark)
    )
    is_bad = ~np.isfinite(values)
    if gaps:
        for index in np.flatnonzero(is_bad.any(axis=0)).tolist():
            is_bad[:, index] &= ~table.distinct_texts(columns[index]).map(is_gap, bool)
    bad = np.argwhere(is_bad)
    if len(bad):
        cells = [table.describe_cell(row, columns[column]) for row, column in bad[:5]]
        if len(bad) > len(cells):
            cells.append("...")
        fault = "non-numeric" if gaps else "missing or non-numeric"
        raise InputError(
            f"{table.path} has {len(bad):,} {fault} value(s): {'; '.join(cells)}. {advice}".strip()
        )
    return values


def split_unit(cell: str) -> tuple[str, str]:
    """Return the number and its unit, or the cell as it is and an empty unit."""
    match = UNIT_AFTER.fullmatch(cell) or CURRENCY_BEFORE.fullmatch(cell)
    if not match or re.fullmatch("[eE][23]", match["unit"]):
        return cell, ""
    unit = match["unit"].rstrip(". ")
    if len(unit) > 2:  # "day" and "Days" are one unit, but "m", "ms" and "M" are three.
        unit = unit.casefold().removesuffix("s")
    return match["number"], unit


def count_units(counts: Counter[str]) -> Counter[str]:
    """Count the cells that have each unit."""
    units: Counter[str] = Counter()
    for cell, count in counts.items():
        units[split_unit(cell)[1]] += count
    del units[""]
    return units


def strip_unit(table: Cells, column: int, unit: str, advice: str) -> None:
    """Remove the unit from the column's cells, in place. Raises if any has another unit."""
    texts = table.distinct_texts(column)
    numbers, units = zip(*map(split_unit, texts.values), strict=True)
    if others := sorted(set(units) - {unit, ""}):
        raise InputError(
            f"{table.path}, column {table.names[column]!r} has cells in {join_names(others)}, but "
            f"the expected unit is {unit}. {advice}"
        )
    table.replace_column(column, np.array(numbers, object)[texts.codes])
