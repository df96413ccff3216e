"""Numbers as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from measureprop._checks import InputError
from measureprop.datasets.table.files import Table

_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{grouping} '\u2019\u00a0\u202f]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, grouping in ((".", ","), (",", "."))
}
_WORDS = {"true": 1.0, "false": 0.0}


def _parse(cell: object, mark: str) -> float:
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float | np.number | np.bool_) else np.nan  # type: ignore[arg-type]
    cell = cell.strip().replace("\u2212", "-")
    if not _PATTERNS[mark].fullmatch(cell):
        return _WORDS.get(cell.lower(), np.nan)
    try:
        return float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(mark, "."))
    except ValueError:
        return np.nan


def _column(cells: pd.Series, mark: str) -> np.ndarray:
    if mark == "." or pd.api.types.is_numeric_dtype(cells):
        try:
            return cells.to_numpy(dtype=float, na_value=np.nan)
        except (ValueError, TypeError):
            pass
    return np.array([_parse(cell, mark) for cell in cells.tolist()])


def numbers_of(table: Table, columns: Sequence[int], decimal: str, advice: str = "") -> np.ndarray:
    """With `decimal="auto"`, the mark under which the whole table reads, if only one does."""

    def read(mark: str) -> np.ndarray:
        return np.column_stack([_column(table.cells.iloc[:, column], mark) for column in columns])

    def place(row: int, column: int) -> str:
        cell = table.text(columns[column])[row]
        content = repr(cell[:30]) if cell else "empty"
        return f"row {table.cells.index[row]}, column {table.names[columns[column]]!r} is {content}"

    values = read("." if decimal == "auto" else decimal)
    typed = (
        table.cells.iloc[:, c].tolist()
        for c in columns
        if not pd.api.types.is_numeric_dtype(table.cells.iloc[:, c])
    )
    if decimal == "auto" and any(
        isinstance(cell, str) and "," in cell for cells in typed for cell in cells
    ):
        other = read(",")
        if np.isfinite(values).all() and np.isfinite(other).all():
            raise InputError(
                f"{table.path}: {place(*np.argwhere(values != other)[0])}, "
                "where the comma may mark decimals or "
                "thousands. Set dataset.decimal=comma or dataset.decimal=point."
            )
        values = other if np.isfinite(other).sum() > np.isfinite(values).sum() else values
    if len(bad := np.argwhere(~np.isfinite(values))):
        listed = "; ".join(place(*cell) for cell in bad[:5]) + ("; ..." if len(bad) > 5 else "")
        raise InputError(
            f"{table.path} has {len(bad):,} missing or non-numeric value(s): "
            f"{listed}. {advice}".strip()
        )
    return values
