"""Reading CSV, TSV, JSON, Excel, Parquet and npz files as cells under a header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from measureprop.tables.cells import Cells, cell_to_text, normalize_name
from measureprop.tables.delimited import (
    DELIMITERS,
    find_quoting_fault,
    split_regular_rows,
    split_row,
    split_rows,
)
from measureprop.tables.records import read_records
from measureprop.utils.checks import InputError, import_extra, setting
from measureprop.utils.text import join_names, read_text
from measureprop.utils.warnings import filter_warnings

# The header is looked for in the first 200 rows, and in a text file's first 4 million characters.
HEADER_SEARCH_ROWS = 200
HEADER_SEARCH_CHARACTERS = 1 << 22
MAX_COLUMNS = 100_000
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".pq", ".npz")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CODE_FENCE = re.compile(r"```\w* *(\n.*\n)```\s*", re.DOTALL)

HeaderNames = Sequence[str | re.Pattern[str]]  # the column names that identify the header row


class MissingHeaderError(InputError):
    """No row of a file names the wanted columns."""


class _Header(NamedTuple):
    width: int  # the number of cells up to the last filled one
    row: int


def _find_header(rows: Iterable[Sequence[object]], wanted: HeaderNames) -> _Header | None:
    """Find the widest row that names the wanted columns, and the first of them in a tie.

    A title may contain a column's name, but is narrower. So may a row of data, but it comes later.
    """
    patterns = [
        re.compile(re.escape(normalize_name(w))) if isinstance(w, str) else w for w in wanted
    ]
    found = []
    for number, row in enumerate(islice(rows, HEADER_SEARCH_ROWS)):
        texts = [cell_to_text(cell) for cell in row]
        names = set(map(normalize_name, texts))
        if all(any(map(pattern.fullmatch, names)) for pattern in patterns):
            filled = [index for index, text in enumerate(texts) if text]
            found.append(_Header(filled[-1] + 1 if len(filled) > 1 else len(filled), number))
    return max(found, key=lambda header: header.width, default=None)


def _missing_header_error(path: Path, wanted: HeaderNames, first_row: object) -> InputError:
    names = join_names([repr(name) for name in wanted])
    start = str(first_row)[:120]
    return MissingHeaderError(f"{path} has no header row with {names}. It begins: {start}")


def _too_many_cells_error(path: Path, row: int) -> InputError:
    return InputError(
        f"{path}, row {row}: it has more cells than the header. Is a delimiter in a cell unquoted?"
    )


def _check_width(path: Path, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{path} has {n_columns:,} columns, but a table's limit is {MAX_COLUMNS:,}. "
            "An array may have more."
        )


def _find_blank_rows(cells: np.ndarray) -> np.ndarray:
    """Mark the blank rows. Each column is searched only in the rows that are blank so far."""
    is_blank = np.ones(len(cells), bool)
    for column in cells.T:
        left = column[is_blank]
        is_blank[is_blank] = pd.isna(left) | ~np.fromiter(map(str.strip, map(str, left)), bool)
    return is_blank


def _split_off_header(path: Path, grid: pd.DataFrame) -> Cells:
    """Take the first row as the header, and drop blank rows and nameless blank columns."""
    names = [cell_to_text(name) for name in grid.iloc[0]]
    cells, values = grid.iloc[1:], grid.to_numpy()[1:]
    width = max((column + 1 for column, name in enumerate(names) if name), default=0)
    overfull = np.flatnonzero(~_find_blank_rows(values[:, width:]))
    if len(overfull):
        raise _too_many_cells_error(path, cells.index[overfull[0]])
    kept = [at for at in range(width) if names[at] or not _find_blank_rows(values[:, [at]]).all()]
    filled_rows = np.flatnonzero(~_find_blank_rows(values))
    return Cells(path, [names[column] for column in kept], cells.iloc[filled_rows, kept])


def read_table_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return a file's text and encoding, without any Markdown code fence around the table."""
    text, encoding = read_text(path, encoding)
    fenced = CODE_FENCE.fullmatch(text)
    return (fenced[1] if fenced else text), encoding


def _find_delimiter_and_header(text: str, wanted: HeaderNames, path: Path) -> tuple[str, _Header]:
    start = text[:HEADER_SEARCH_CHARACTERS]
    headers = {}
    for delimiter in DELIMITERS:
        header = _find_header((row.cells for row in split_rows(start, delimiter)), wanted)
        if header is not None:
            headers[delimiter] = header
    if headers:
        return max(headers.items(), key=lambda found: found[1].width)
    if len(text) > len(start) and "\n" not in start:
        raise InputError(f"{path} has a first line beyond the limit of {len(start):,} characters.")
    raise _missing_header_error(path, wanted, start.strip().partition("\n")[0])


def _split_grid(path: Path, text: str, delimiter: str, header: _Header) -> np.ndarray:
    """Return the cells from the header on, with short rows padded to the header's width."""
    cells: list[str] = []
    position, width = 0, header.width
    for _ in range(header.row):
        position = split_row(text, position, delimiter).end
    while position < len(text):
        row = split_row(text, position, delimiter)
        number = header.row + 1 + len(cells) // width
        if fault := find_quoting_fault(row, delimiter, width):
            raise InputError(f"{path}, row {number}: {fault}")
        if any(cell.strip() for cell in row.cells[width:]):
            raise _too_many_cells_error(path, number)
        cells += row.cells[:width] + [""] * (width - len(row.cells))
        regular, position = split_regular_rows(text, row.end, delimiter, width)
        cells += regular
    return np.fromiter(cells, object, len(cells)).reshape(-1, width)


def _read_delimited(path: Path, wanted: HeaderNames, encoding: str | None) -> Cells:
    text, encoding = read_table_text(path, encoding)
    delimiter, header = _find_delimiter_and_header(text, wanted, path)
    _check_width(path, header.width)
    grid = _split_grid(path, text, delimiter, header)
    numbers = np.arange(len(grid)) + header.row + 1
    table = _split_off_header(path, pd.DataFrame(grid, index=numbers, dtype=object, copy=False))
    table.delimiter, table.encoding = delimiter, encoding
    return table


def _read_excel(path: Path, wanted: HeaderNames, sheet: str | None) -> Cells:
    openpyxl = import_extra("openpyxl", extra="tables", purpose=f"Reading {path.name}")
    with filter_warnings("ignore"):  # openpyxl warns of styles that it doesn't support.
        workbook = openpyxl.load_workbook(path, data_only=True)
        sheets = pd.read_excel(
            workbook,
            sheet_name=[sheet] if sheet else None,
            header=None,
            dtype=object,
            keep_default_na=False,
            engine="openpyxl",
        )
    found = {name: _find_header(grid.to_numpy(), wanted) for name, grid in sheets.items()}
    headers = {name: header for name, header in found.items() if header is not None}
    if not headers:
        raise _missing_header_error(
            path, wanted, next(iter(sheets.values())).head(1).to_numpy().tolist()
        )
    if len(headers) > 1:
        raise InputError(
            f"{path} has several sheets that fit ({join_names(list(headers))}); "
            f"choose one with {setting('dataset.sheet')}."
        )
    name, header = headers.popitem()
    grid = sheets[name]
    for merged in workbook[name].merged_cells.ranges:  # Only the first cell stores the value.
        row, column = merged.min_row - 1, merged.min_col - 1
        if header.row < row < len(grid) and column < grid.shape[1]:
            grid.iloc[row : merged.max_row, column] = grid.iloc[row, column]
    return _split_off_header(path, grid.set_axis(grid.index + 1).iloc[header.row :])


def _read_npz(path: Path) -> pd.DataFrame:
    """Read an npz file: a 1-D array is a column, and a 2-D array X gives X_0, X_1, ..."""
    columns = {}
    with np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            if array.dtype.kind == "U":  # NumPy turns a NaN among strings into text.
                array = np.where(array == "nan", "", array)
            if array.ndim == 1 or array.shape[1:] == (1,):
                columns[name] = array.ravel()
            elif array.ndim > 1:
                flat = array.reshape(len(array), -1)
                _check_width(path, flat.shape[1])
                columns |= {f"{name}_{index}": column for index, column in enumerate(flat.T)}
    lengths = sorted(set(map(len, columns.values())))
    if len(lengths) > 1:
        raise InputError(
            f"The arrays of {path} must have the same number of rows; they have {lengths}."
        )
    return pd.DataFrame(columns)


def _convert_frame(path: Path, frame: pd.DataFrame) -> Cells:
    """Convert a data frame. An index that does more than count the rows becomes columns."""
    index = frame.index
    names = [str(name).strip() for name in frame.columns]
    index_names = ["" if name is None else str(name) for name in index.names]
    if not any(index_names) and index.equals(pd.RangeIndex(len(frame))):
        index_names = []
    cells = frame.reset_index(drop=not index_names, allow_duplicates=True)
    cells = cells.set_axis(cells.index + 1)
    return Cells(path, index_names + names, cells, n_index_columns=len(index_names))


def _read_binary(path: Path, wanted: HeaderNames, sheet: str | None) -> Cells:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz":
            return _convert_frame(path, _read_npz(path))
        if suffix in (".xlsx", ".xlsm"):
            return _read_excel(path, wanted, sheet)
        parquet = import_extra("pyarrow.parquet", extra="tables", purpose=f"Reading {path.name}")
        # By default a column of whole numbers with gaps becomes floats, which round long ids.
        return _convert_frame(path, parquet.read_table(path).to_pandas(integer_object_nulls=True))
    except InputError:
        raise
    except Exception as error:  # On a damaged file, these libraries raise errors of any type.
        cause = re.sub(r"\s+", " ", str(error)) or type(error).__name__
        raise InputError(f"Can't read {path}: {cause}") from error


def _read_file(path: Path, wanted: HeaderNames, sheet: str | None, encoding: str | None) -> Cells:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Expected CSV, TSV, JSON, Parquet, xlsx or npz.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise InputError(f"{path} is in a format that isn't read. Save it as xlsx or CSV.")
    if suffix in (".gz", ".bz2", ".xz", ".zip"):
        raise InputError(f"{path} is compressed. Unpack it first.")
    if suffix in JSON_SUFFIXES:
        text, encoding = read_table_text(path, encoding)
        records = read_records(path, text)
        _check_width(path, records.shape[1])
        return Cells(path, list(records.columns), records, encoding=encoding)
    if suffix in BINARY_SUFFIXES:
        return _read_binary(path, wanted, sheet)
    return _read_delimited(path, wanted, encoding)


def read_cells(
    source: str | Path | pd.DataFrame | Cells,
    wanted: HeaderNames,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Cells:
    """Read a table. The header of a text file or sheet is the row that names `wanted` columns."""
    if isinstance(source, Cells):  # Copy it, as encoding drops totals and strips units.
        return replace(source, cells=source.cells.copy(deep=False))
    if isinstance(source, pd.DataFrame):
        table = replace(_convert_frame(Path("DataFrame"), source.copy()), frame_index=source.index)
    elif isinstance(source, str | Path):
        table = _read_file(Path(source).expanduser(), wanted, sheet, encoding)
    else:
        raise InputError(f"A table must be a path or a DataFrame; got {type(source).__name__}.")
    if table.cells.empty:
        raise InputError(f"{table.path} has no rows of data.")
    return table
