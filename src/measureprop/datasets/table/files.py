"""CSV, TSV, Excel, Parquet and npz files as cells under a header."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measureprop._checks import InputError, import_extra
from measureprop._text import read_text

HEADER_SEARCH_ROWS = 200
DELIMITERS = (",", ";", "\t", "|")


def plain(name: Any) -> str:
    """A column name without the differences that nobody means."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def _as_text(cell: Any) -> str:
    if isinstance(cell, str | bytes):
        return (cell if isinstance(cell, str) else cell.decode(errors="replace")).strip()
    if cell is None or pd.isna(cell) is True:
        return ""
    return (
        str(int(cell)) if isinstance(cell, float | np.floating) and cell.is_integer() else str(cell)
    )


@dataclass
class Table:
    path: Path
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that the user sees

    def find(self, name: str) -> int:
        matches = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if plain(own) == plain(name)
        ]
        if len(matches) != 1:
            how = "several columns" if matches else "no column"
            raise InputError(
                f"{self.path} has {how} named {name!r}. Its columns: {_listed(self.names)}."
            )
        return matches[0]

    def text(self, column: int) -> np.ndarray:
        return np.array([_as_text(cell) for cell in self.cells.iloc[:, column].tolist()], object)


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(str(name)[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "")


def _header_row(rows: Iterable[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """(filled cells, row) of the fullest row that names the wanted columns; titles name less."""
    keys = {plain(name) for name in wanted}
    found = [
        (sum(bool(_as_text(c)) for c in row), -i)
        for i, row in enumerate(rows)
        if keys <= set(map(plain, row))
    ]
    filled, row = max(found, default=(0, 0))
    return filled, -row


def _no_header(path: Path, wanted: Sequence[str], first_row: Any) -> InputError:
    return InputError(
        f"{path} has no header row with {_listed([repr(n) for n in wanted])}. It begins: "
        f"{str(first_row)[:120]}"
    )


def _under_header(path: Path, grid: pd.DataFrame) -> Table:
    """`grid` starts with the header. Blank rows, and blank columns without a name, are dropped."""
    names, cells = [_as_text(name) for name in grid.iloc[0]], grid.iloc[1:]
    blank = cells.isna() | cells.apply(lambda column: column.astype(str).str.strip() == "")
    kept = [i for i, name in enumerate(names) if name or not blank.iloc[:, i].all()]
    for i in kept:
        if not names[i] and not any(names[i:]):
            row = cells.index[~blank.iloc[:, i]][0]
            raise InputError(
                f"{path}, row {row}: it has more cells than the header. "
                "Is a delimiter in a cell unquoted?"
            )
    return Table(
        path, [names[i] for i in kept], cells.iloc[np.flatnonzero(~blank.all(axis=1)), kept]
    )


def _read_delimited(path: Path, wanted: Sequence[str]) -> Table:
    text = read_text(path)
    start = text[: 1 << 22]

    def reader(source: str, delimiter: str, **options: Any) -> Any:
        return csv.reader(
            io.StringIO(source), delimiter=delimiter, skipinitialspace=True, **options
        )

    try:
        headers = {
            d: _header_row(islice(reader(start, d), HEADER_SEARCH_ROWS), wanted) for d in DELIMITERS
        }
        delimiter = max(DELIMITERS, key=lambda d: headers[d][0])
        filled, header = headers[delimiter]
        if not filled:
            raise _no_header(path, wanted, text.strip().partition("\n")[0])
        rows = list(islice(reader(text, delimiter), header, None))
    except csv.Error as error:
        raise InputError(f"Can't read {path}: {error}. Is a quotation mark left open?") from error
    last = next(row for row in reversed(rows) if row)[-1]
    if "\n" in last and not re.search(r'"\s*$', text):
        raise InputError(f"{path}, row {header + len(rows)}: a quotation mark is left open.")
    width = max(map(len, rows))
    for row in rows:
        row += [""] * (width - len(row))
    return _under_header(
        path, pd.DataFrame(rows, index=np.arange(len(rows)) + header + 1, dtype=object)
    )


def _read_excel(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    import_extra("openpyxl", extra="tables", purpose=f"Reading {path.name}")
    options: dict[str, Any] = {
        "header": None,
        "dtype": object,
        "keep_default_na": False,
        "engine": "openpyxl",
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and other things that hold no data
        sheets = pd.read_excel(path, sheet_name=[sheet] if sheet else None, **options)
    headers = {
        name: _header_row(grid.head(HEADER_SEARCH_ROWS).to_numpy(), wanted)
        for name, grid in sheets.items()
    }
    names = [name for name, (filled, _) in headers.items() if filled]
    if not names:
        raise _no_header(path, wanted, next(iter(sheets.values())).head(1).to_numpy().tolist())
    if len(names) > 1:
        raise InputError(
            f"{path} has several sheets that fit ({_listed(names)}); choose one with dataset.sheet."
        )
    grid = sheets[names[0]]
    return _under_header(path, grid.set_axis(grid.index + 1).iloc[headers[names[0]][1] :])


def _read_arrays(path: Path) -> pd.DataFrame:
    """A 1-D array is a column; a 2-D array X gives the columns X_0, X_1, ..."""
    columns = {}
    with np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            if array.ndim == 1 or array.shape[1:] == (1,):
                columns[name] = array.ravel()
            elif array.ndim > 1:
                columns |= {
                    f"{name}_{i}": column
                    for i, column in enumerate(array.reshape(len(array), -1).T)
                }
    if len(lengths := Counter(map(len, columns.values()))) > 1:
        raise InputError(
            f"The arrays of {path} must have the same number of rows; they have {sorted(lengths)}."
        )
    return pd.DataFrame(columns)


def read_table(path: Path, wanted: Sequence[str], sheet: str | None = None) -> Table:
    """The header of a text file or a sheet is the row that names the `wanted` columns."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Expected CSV, TSV, Parquet, xlsx or npz.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm"):
            table = _read_excel(path, wanted, sheet)
        elif suffix in (".parquet", ".pq", ".npz"):
            if suffix != ".npz":
                import_extra("pyarrow", extra="tables", purpose=f"Reading {path.name}")
            frame = _read_arrays(path) if suffix == ".npz" else pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
            table = Table(
                path, [str(name).strip() for name in frame.columns], frame.set_axis(frame.index + 1)
            )
        elif suffix in (".xls", ".ods"):
            raise InputError(f"{path} is in a format that isn't read. Save it as xlsx or CSV.")
        else:
            table = _read_delimited(path, wanted)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"Can't read {path}: {error}") from error
    if table.cells.empty:
        raise InputError(f"{path} has a header but no rows.")
    return table
