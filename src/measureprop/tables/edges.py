"""A user's own graph over the rows of a table."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from measureprop.core.edges import undirected
from measureprop.tables.edge_files import (
    ENDS,
    UNNAMED,
    WEIGHT_NAME,
    find_end_columns,
    read_edge_cells,
)
from measureprop.tables.files import Cells, normalize_name
from measureprop.tables.kinds import NUMBERS, infer_kind
from measureprop.tables.numbers import parse_numbers
from measureprop.tables.roles import find_id_columns
from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import matching_names
from measureprop.utils.text import listed

NODE_NAME = re.compile(r"(node|vertex)( ?(id|name))?|id|name|key")


def _may_be_weights(table: Cells, column: int) -> bool:
    # Without a header, networkx writes a weight as {'weight': 0.5}, which must not be overlooked.
    if table.names[column].startswith(UNNAMED):
        return any(re.search(r"\d", cell) for cell in table.text(column))
    return infer_kind(table, column) == NUMBERS


@dataclass
class EdgeList:
    """A table of `source`, `target` and optionally a weight."""

    table: Cells

    def __post_init__(self) -> None:
        self._end_columns = find_end_columns(self.table)
        self._ends = np.column_stack([self.table.text(column) for column in self._end_columns])
        codes, self._names = pd.factorize(self._ends.ravel())
        self._codes = codes.reshape(self._ends.shape)

    @classmethod
    def read(cls, source: Any, encoding: str | None = None, nodes: Cells | None = None) -> Self:
        """Read a file or a data frame. `nodes` is the table whose rows the edges join, if any."""
        return cls(read_edge_cells(source, encoding, nodes))

    def _find_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the row that each distinct name stands for, or -1. `ids` must be distinct."""
        matches = matching_names(self._names, ids)
        return pd.Index(ids).get_indexer([matches.get(name) for name in self._names])

    def find_node_column(self, nodes: Cells, ids: list[int], others: list[int]) -> int | None:
        """Find the column of `nodes` whose values the edges name, or None for the row numbers.

        `ids` are the positions of its id columns, and `others` those of the other candidates.
        """
        candidates: dict[int | None, np.ndarray] = {c: nodes.text(c) for c in (*ids, *others)}
        if not ids:
            candidates[None] = np.arange(len(nodes.cells)).astype(str)
        distinct = {c: names for c, names in candidates.items() if len(set(names)) == len(names)}
        rows_by_column: dict[int | None, np.ndarray] = {
            c: rows for c, names in distinct.items() if (rows := self._find_rows(names)).min() >= 0
        }
        named = [
            c
            for c in candidates
            if c is not None and NODE_NAME.fullmatch(normalize_name(nodes.names[c]))
        ]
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
        named = [
            column
            for column in others
            if WEIGHT_NAME.fullmatch(normalize_name(table.names[column]))
        ]
        named = [
            column for column in named if normalize_name(table.names[column]) == "weight"
        ] or named
        if len(named) == 1:
            return named[0]
        unclear = [table.names[column] for column in others if _may_be_weights(table, column)]
        if unclear:
            raise InputError(
                f"{table.path} has numbers under {listed(unclear)}, which may be weights. "
                f"Set {setting('dataset.edge_weight', unclear[0])} if a larger one joins two "
                f"nodes more strongly, or else {setting('dataset.edge_weight', 'none')}."
            )
        return None

    def build_weights(self, ids: np.ndarray, weight_name: str | None, decimal: str) -> sp.csr_array:
        """Build the symmetric weight matrix. A repeated edge keeps its largest weight."""
        table = self.table
        nodes = pd.Index(ids.astype(str))
        if nodes.has_duplicates:
            raise InputError(
                "The edges name rows by their id column, "
                f"but {nodes[nodes.duplicated()][0]!r} occurs twice there."
            )
        ends = self._find_rows(nodes.to_numpy())[self._codes]
        if (ends < 0).any():
            edge, end = np.argwhere(ends < 0)[0]
            raise InputError(
                f"{table.path}, row {table.cells.index[edge]}: "
                f"the {ENDS[end]} {self._ends[edge, end]!r} is not a row of the table."
            )
        column = self._find_weight_column(weight_name)
        weights = np.ones(len(ends))
        if column is not None:
            weights = parse_numbers(table, [column], decimal)[:, 0]
        if weights.min() < 0:
            row = table.cells.index[weights.argmin()]
            raise InputError(f"{table.path}, row {row}: a weight must not be negative.")

        return undirected(ends, weights, len(nodes))
