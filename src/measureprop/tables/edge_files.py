"""Reading an edge list: a table with a header, or headerless pairs of nodes as in SNAP."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from measureprop.tables.delimited import DELIMITERS, split_rows
from measureprop.tables.files import (
    Cells,
    MissingHeaderError,
    is_delimited,
    normalize_name,
    read_cells,
    read_table_text,
)
from measureprop.tables.numbers import looks_numeric
from measureprop.utils.checks import InputError
from measureprop.utils.text import listed

ENDS = ("source", "target")
END_NAMES = tuple(
    re.compile(rf"({words}) ?(node|vertex)? ?(id|name)?|(node|vertex|id) ?({suffixes})")
    for words, suffixes in (("source|from|src", "1|a|from"), ("target|to|dst|dest", "2|b|to"))
)
WEIGHT_NAME = re.compile(r"(edge )?(weight|similarity|affinity|strength)s?|w")
UNNAMED = "column"  # Without a header, the third column is named column3.
COMMENT = re.compile(r"[#%]+(\s.*)?|%.*|sep=.")  # `#name` is not a comment; it may be a node.


def _find_ends_by_name(names: list[str]) -> list[int] | None:
    """Find the two columns that are named like the ends of an edge."""
    ends = []
    for usual, pattern in zip(ENDS, END_NAMES, strict=True):
        found = [
            column for column, name in enumerate(names) if pattern.fullmatch(normalize_name(name))
        ]
        found = [column for column in found if normalize_name(names[column]) == usual] or found
        if len(found) != 1:
            return None
        ends += found
    return ends


def find_end_columns(table: Cells) -> list[int]:
    """Return the two node columns: by their names, or else the only two that aren't weights."""
    columns = range(table.n_index_columns, len(table.names))
    names = {column: normalize_name(table.names[column]) for column in columns}
    others = [column for column, name in names.items() if name and not WEIGHT_NAME.fullmatch(name)]
    ends = _find_ends_by_name(table.names) or others
    if len(ends) != 2:
        raise InputError(
            f"{table.path} must have the columns source and target, but has {listed(table.names)}."
        )
    return ends


def _is_header(cells: list[str], nodes: Cells | None) -> bool:
    """Return whether a first line is a header, and not an edge between two of the `nodes`."""
    if _find_ends_by_name(cells):
        return True
    if any(map(looks_numeric, cells[:2])):
        return False
    names = {normalize_name(cell) for cell in cells[:2] if cell}
    return nodes is None or not any(
        names.intersection(map(normalize_name, nodes.text(column)))
        for column in range(len(nodes.names))
    )


def _split(line: str, delimiter: str | None) -> list[str]:
    cells = next(split_rows(line, delimiter)).cells if delimiter else line.split()
    return [cell.strip() for cell in cells]


def _read_pairs(path: Path, encoding: str | None, nodes: Cells | None) -> Cells:
    """Read lines of two nodes and any further cells, with comments and perhaps a header."""
    lines = dict(enumerate(read_table_text(path, encoding)[0].split("\n"), 1))
    lines = {number: line for number, line in lines.items() if line.strip(' ,;|\t"')}
    heading = list(takewhile(COMMENT.fullmatch, lines.values()))
    lines = {number: line for number, line in lines.items() if not COMMENT.fullmatch(line)}
    last_line = next(reversed(lines.values()), "").strip()
    delimiter = next((mark for mark in ("\t", ";", *DELIMITERS) if mark in last_line), None)
    rows = {number: _split(line, delimiter) for number, line in lines.items()}
    width = max([2, *map(len, rows.values())])
    names = [*ENDS, *(f"{UNNAMED}{number}" for number in range(3, width + 1))]
    commented = re.split(r"[\s,;|]+", heading[-1].strip("#% \t")) if heading else []
    if rows and _is_header(rows[min(rows)], nodes):
        header = rows.pop(min(rows))
        if all(header[:2]):  # A line that doesn't name both node columns is a title.
            names[: len(header)] = [header[0].lstrip("#"), *header[1:]]
    elif len(commented) == width and _find_ends_by_name(commented):
        names = commented
    if not rows:
        raise InputError(f"{path} holds no edges.")
    cells = [row + [""] * (width - len(row)) for row in rows.values()]
    return Cells(path, names, pd.DataFrame(cells, index=list(rows), dtype=object), delimiter)


def read_edge_cells(source: Any, encoding: str | None, nodes: Cells | None) -> Cells:
    """Read an edge list. The table of `nodes` helps to tell a header from a first edge."""
    try:
        return read_cells(source, END_NAMES, encoding=encoding)
    except MissingHeaderError:
        if not is_delimited(Path(source)):
            raise InputError(f"{source} has no header row with source and target.") from None
    return _read_pairs(Path(source).expanduser(), encoding, nodes)
