"""Splitting delimited text into cells, and keeping spreadsheets from running a cell as a formula.

The csv module takes every quotation mark at the start of a cell for quoting, and then silently
swallows the rows up to the next one. Here a cell is quoted only if it is also closed properly.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

DELIMITERS = (",", ";", "\t", "|")
OFTEN_UNQUOTED = ("\t", "|")  # Many programs write files with these delimiters without quoting.
MAX_RUN_CHARACTERS = 1 << 18  # This much text is split at a time, so that it stays in the cache.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]|[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")  # a lone sign, or a number


class Row(NamedTuple):
    cells: list[str]
    end: int  # where the next row starts in the text
    has_open_quote: bool = False  # whether a cell starts with a quotation mark that nothing closes


@cache
def _compile_cell(delimiter: str) -> re.Pattern[str]:
    ends = rf"{re.escape(delimiter)}\n"
    return re.compile(rf'(?: *"([^"]*+(?:""[^"]*+)*)" *|([^{ends}]*))([{ends}]|\Z)')


def split_row(text: str, start: int, delimiter: str) -> Row:
    """Split the row at `start`. Quotation marks that don't enclose a whole cell are kept."""
    line_end = text.find("\n", start)
    line = text[start : line_end if line_end >= 0 else None]
    if '"' not in line:
        return Row(line.split(delimiter), start + len(line) + 1)
    cells, has_open_quote = [], False
    for match in _compile_cell(delimiter).finditer(text, start):
        quoted, bare, end = match.groups()
        cells.append(bare if quoted is None else quoted.replace('""', '"'))
        if bare and bare.lstrip().startswith('"') and bare.count('"') % 2:
            has_open_quote = True
        if end != delimiter:
            break
    return Row(cells, match.end(), has_open_quote)


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    position = 0
    while position < len(text):
        yield (row := split_row(text, position, delimiter))
        position = row.end


@lru_cache
def _compile_regular_rows(delimiter: str, width: int) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    # Python before 3.11.5 matches a possessive repeat (...)*+ wrongly unless its group is atomic.
    cell = rf'(?:(?>"[^"\n]*+")++|[^{mark}"\n]*+)'
    return re.compile(rf"(?>(?:{cell}{mark}){{{width - 1}}}{cell}\n)*+")


def split_regular_rows(text: str, start: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """Split a run of regular rows from `start` on. Returns their cells, and where the run ends.

    A regular row is one line of `width` cells, each fully quoted or without quotation marks. Such
    rows have no faults, and splitting them together is much faster. The text must not contain NUL.
    """
    match = _compile_regular_rows(delimiter, width).match(text, start, start + MAX_RUN_CHARACTERS)
    if not match or not match[0]:
        return [], start
    # Every second part is outside the quotes. If it is empty, it lay within an escaped quote, "".
    parts = f"\n{match[0]}".split('"')
    parts[::2] = [part.replace(delimiter, "\0").replace("\n", "\0") or '"' for part in parts[::2]]
    cells = "".join(parts)[1:-1].split("\0")
    shared: dict[str, str] = {}  # Equal cells become one object, which saves memory and time.
    return list(map(shared.setdefault, cells, cells)), match.end()


def find_quoting_fault(row: Row, delimiter: str, width: int) -> str | None:
    """Return an error message if a row's quoting is unclosed or ambiguous, or else None."""
    if delimiter not in OFTEN_UNQUOTED:
        return "a quotation mark is left open." if row.has_open_quote else None
    lines = delimiter.join(row.cells).split("\n")
    if width > 1 and len(lines) > 1 and all(line.count(delimiter) == width - 1 for line in lines):
        return (
            f"a quotation mark starts a cell of {len(lines):,} lines, each of which could be a "
            "row. Remove the mark if they are rows, or else save the table as CSV."
        )
    return None


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` has added, if any."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell
