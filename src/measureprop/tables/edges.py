"""A user's own graph: a table of edges with a header, or headerless pairs of nodes as in SNAP."""

import re
from collections.abc import Iterable
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from measureprop.core.edges import build_undirected
from measureprop.tables import files
from measureprop.tables.cells import Cells, Distinct, normalize_name
from measureprop.tables.delimited import DELIMITERS, split_row
from measureprop.tables.kinds import NUMBERS, find_id_columns, infer_kind
from measureprop.tables.numbers import looks_numeric, parse_numbers
from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import match_names
from measureprop.utils.text import join_names

ENDS = ("source", "target")
# The patterns of the two columns' names, such as "from", "source id" or "node 1".
END_NAMES = tuple(
    re.compile(rf"({words}) ?(node|vertex)? ?(id|name)?|(node|vertex|id) ?({suffixes})")
    for words, suffixes in (("source|from|src", "1|a|from"), ("target|to|dst|dest", "2|b|to"))
)
WEIGHT_NAME = re.compile(r"(edge )?(weight|similarity|affinity|strength)s?|w")
NODE_NAME = re.compile(r"(node|vertex)( ?(id|name))?|id|name|key")
UNNAMED_PREFIX = "column"  # Without a header, the third column is named column3.
COMMENT = re.compile(r"[#%]+(\s.*)?|%.*|sep=.")  # `#name` is not a comment; it may be a node.


def _match_names(
    names: list[str], columns: Iterable[int], pattern: re.Pattern[str], preferred: str = ""
) -> list[int]:
    """Find the `columns` whose names match. If any has the `preferred` name, only those count."""
    found = [column for column in columns if pattern.fullmatch(normalize_name(names[column]))]
    return [column for column in found if normalize_name(names[column]) == preferred] or found


def _find_ends_by_name(names: list[str]) -> list[int] | None:
    """Find the two columns that are named like the ends of an edge."""
    columns = range(len(names))
    sources, targets = (
        _match_names(names, columns, *end) for end in zip(END_NAMES, ENDS, strict=True)
    )
    return sources + targets if len(sources) == len(targets) == 1 else None


def _find_end_columns(table: Cells) -> list[int]:
    """Return the two node columns: by their names, or else the only two that aren't weights."""
    columns = range(table.n_index_columns, len(table.names))
    weights = _match_names(table.names, columns, WEIGHT_NAME)
    others = [c for c in columns if normalize_name(table.names[c]) and c not in weights]
    ends = _find_ends_by_name(table.names) or others
    if len(ends) != 2:
        raise InputError(
            f"{table.path} must have the columns source and target, but has "
            f"{join_names(table.names)}."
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
        names.intersection(map(normalize_name, nodes.distinct_texts(column).values))
        for column in range(len(nodes.names))
    )


def _split(line: str, delimiter: str | None) -> list[str]:
    return split_row(line, 0, delimiter).cells if delimiter else line.split()


def _split_lines(lines: list[str], delimiter: str | None) -> np.ndarray:
    """Return a row of stripped cells for each line, padded to one width of at least two."""
    cells, widths = [], []
    for line in lines:  # A list for each of a million lines would keep the garbage collector busy.
        row = _split(line, delimiter)
        cells += row
        widths.append(len(row))
    grid = np.full((len(lines), max([2, *widths])), "", object)
    is_given = np.arange(grid.shape[1]) < np.array(widths)[:, None]
    grid[is_given] = np.fromiter(map(str.strip, cells), object, len(cells))
    return grid


def _read_pairs(path: Path, encoding: str | None, nodes: Cells | None) -> Cells:
    """Read lines of two nodes and any further cells, with comments and perhaps a header."""
    lines = files.read_table_text(path, encoding)[0].split("\n")
    filled = [at for at, line in enumerate(lines) if line.strip(' ,;|\t"')]
    heading = list(takewhile(COMMENT.fullmatch, map(lines.__getitem__, filled)))
    numbers = [at + 1 for at in filled if not COMMENT.fullmatch(lines[at])]
    lines = [lines[number - 1] for number in numbers]
    last_line = lines[-1].strip() if lines else ""
    delimiter = next((mark for mark in ("\t", ";", *DELIMITERS) if mark in last_line), None)
    cells = pd.DataFrame(_split_lines(lines, delimiter), np.array(numbers), dtype=object)
    width = cells.shape[1]
    names = [*ENDS, *(f"{UNNAMED_PREFIX}{number}" for number in range(3, width + 1))]
    commented = re.split(r"[\s,;|]+", heading[-1].strip("#% \t")) if heading else []
    if lines and _is_header(header := [c.strip() for c in _split(lines[0], delimiter)], nodes):
        cells = cells.iloc[1:]
        if all(header[:2]):  # A line that doesn't name both node columns is a title.
            names[: len(header)] = [header[0].lstrip("#"), *header[1:]]
    elif len(commented) == width and _find_ends_by_name(commented):
        names = commented
    if cells.empty:
        raise InputError(f"{path} holds no edges.")
    return Cells(path, names, cells, delimiter)


def _may_be_weights(table: Cells, column: int) -> bool:
    # Without a header, networkx writes a weight as {'weight': 0.5}, which must not be overlooked.
    if table.names[column].startswith(UNNAMED_PREFIX):
        return any(re.search(r"\d", cell) for cell in table.distinct_texts(column).values)
    return infer_kind(table, column) == NUMBERS


class EdgeList:
    """A table of `source`, `target` and optionally a weight."""

    def __init__(
        self, source: Any, encoding: str | None = None, nodes: Cells | None = None
    ) -> None:
        """Read a file or a data frame. The table of `nodes` helps to tell a header from an edge."""
        try:
            self.table = files.read_cells(source, END_NAMES, encoding=encoding)
        except files.MissingHeaderError:
            if Path(source).suffix.lower() in files.BINARY_SUFFIXES:
                raise InputError(f"{source} has no header row with source and target.") from None
            self.table = _read_pairs(Path(source).expanduser(), encoding, nodes)
        self._end_columns = _find_end_columns(self.table)
        sources, targets = map(self.table.distinct_texts, self._end_columns)
        self._names, codes = Distinct.find(np.concatenate([sources.values, targets.values]))
        self._codes = codes[np.column_stack([sources.codes, targets.codes + len(sources.values)])]

    def _find_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the row that each distinct name stands for, or -1. `ids` must be distinct."""
        rows = dict(zip(ids.tolist(), range(len(ids)), strict=True))
        found = np.fromiter(map(rows.get, self._names, repeat(-1)), int, len(self._names))
        if len(others := self._names[found < 0]):
            matches = match_names(others, ids)
            found[found < 0] = [rows[matches[name]] if name in matches else -1 for name in others]
        return found

    def find_node_column(self, nodes: Cells, ids: list[int], others: list[int]) -> int | None:
        """Find the column of `nodes` whose values the edges name, or None for the row numbers.

        `ids` are the positions of its id columns, and `others` those of the other candidates.
        """
        distinct: dict[int | None, np.ndarray] = {
            c: nodes.text(c) for c in (*ids, *others) if nodes.has_unique_texts(c)
        }
        if not ids:
            distinct[None] = np.arange(len(nodes.cells)).astype(str)
        rows_by_column: dict[int | None, np.ndarray] = {
            c: rows for c, names in distinct.items() if (rows := self._find_rows(names)).min() >= 0
        }
        named = _match_names(nodes.names, [*ids, *others], NODE_NAME)
        fitting = list(rows_by_column)
        fitting = [column for column in fitting if column in named] or fitting
        if not fitting:  # `build_weights` will report the first unknown node.
            return next(iter([*named, *ids]), None)
        if any((rows_by_column[column] != rows_by_column[fitting[0]]).any() for column in fitting):
            meanings = ["the row numbers" if c is None else repr(nodes.names[c]) for c in fitting]
            raise InputError(
                f"The nodes of {self.table.path} could be {' or '.join(meanings)} in {nodes.path}. "
                f"Name the column in {setting('dataset.id_columns')}, or give [] for row numbers."
            )
        return fitting[0]

    def _find_weight_column(self, name: str | None) -> int | None:
        table = self.table
        if name is not None:
            return None if name == "none" else table.find(name)
        taken = {*self._end_columns, *find_id_columns(table)}
        others = [column for column in range(len(table.names)) if column not in taken]
        named = _match_names(table.names, others, WEIGHT_NAME, "weight")
        if len(named) == 1:
            return named[0]
        unclear = [table.names[column] for column in others if _may_be_weights(table, column)]
        if unclear:
            raise InputError(
                f"{table.path} has numbers under {join_names(unclear)}, which may be weights. "
                f"Set {setting('dataset.edge_weight', unclear[0])} if a larger one joins two "
                f"nodes more strongly, or else {setting('dataset.edge_weight', 'none')}."
            )
        return None

    def build_weights(self, ids: np.ndarray, weight_name: str | None, decimal: str) -> sp.csr_array:
        """Build the symmetric weight matrix. A repeated edge keeps its largest weight."""
        table = self.table
        nodes = np.fromiter(map(str, ids.tolist()), object, len(ids))
        if len(set(nodes)) < len(nodes):
            raise InputError(
                "The edges name rows by their id column, "
                f"but {nodes[pd.Index(nodes).duplicated()][0]!r} occurs twice there."
            )
        ends = self._find_rows(nodes)[self._codes]
        if (ends < 0).any():
            edge, end = np.argwhere(ends < 0)[0]
            name = self._names[self._codes[edge, end]]
            raise InputError(
                f"{table.path}, row {table.cells.index[edge]}: "
                f"the {ENDS[end]} {name!r} is not a row of the table."
            )
        column = self._find_weight_column(weight_name)
        weights = np.ones(len(ends))
        if column is not None:
            weights = parse_numbers(table, [column], decimal)[:, 0]
        if weights.min() < 0:
            row = table.cells.index[weights.argmin()]
            raise InputError(f"{table.path}, row {row}: a weight must not be negative.")

        return build_undirected(ends, weights, len(nodes))
