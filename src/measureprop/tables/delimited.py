"""Splitting delimited text into cells, and keeping spreadsheets from running a cell as a formula.

The csv module takes every quotation mark at the start of a cell for quoting, and then silently
swallows the rows up to the next one. Here a cell is quoted only if it is also closed properly.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

DELIMITERS = (",", ";", "\t", "|")
OFTEN_UNQUOTED = ("\t", "|")  # Many programs write files with these delimiters without quoting.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]|[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")  # a lone sign, or a number


class Row(NamedTuple):
    cells: list[str]
    has_open_quote: bool = False  # whether a cell starts with a quotation mark that nothing closes


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows of a text. Quotation marks that don't enclose a whole cell are kept."""
    ends = rf"{re.escape(delimiter)}\n"
    pattern = re.compile(rf'(?: *"((?:[^"]++|"")*+)" *|([^{ends}]*))([{ends}]|\Z)')
    position = 0
    while position < len(text):
        line_end = text.find("\n", position)
        line = text[position : line_end if line_end >= 0 else None]
        if '"' not in line:
            yield Row(line.split(delimiter))
            position += len(line) + 1
            continue
        cells, has_open_quote = [], False
        for match in pattern.finditer(text, position):
            quoted, bare, end = match.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            if bare and bare.lstrip().startswith('"') and bare.count('"') % 2:
                has_open_quote = True
            if end != delimiter:
                position = match.end()
                break
        yield Row(cells, has_open_quote)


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
