"""Reading a `Table`'s files, and giving each of its columns a role."""

import logging
from dataclasses import dataclass

import numpy as np

from measureprop.tables import kinds, roles
from measureprop.tables.edges import EdgeList
from measureprop.tables.files import Cells, read_cells
from measureprop.tables.labels import read_labels
from measureprop.tables.numbers import parse_plain_numbers
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError, setting

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class ParsedTable:
    """A table's cells and edges, and the role of each column. Columns are given by position."""

    source: Table
    table: Cells
    edges: EdgeList | None
    label_column: int | None
    group_column: int | None
    split_column: int | None
    id_columns: list[int]
    kinds: dict[int, str]  # for each of the other columns
    n_totals: int = 0  # the number of rows of totals that were dropped

    def drop_totals(self, values: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Remove any final rows of totals from the cells. Returns the `values` without them."""
        table = self.table
        if table.frame_index is None:  # The caller expects an answer for every row of a frame.
            numbers = [column for column in values.values() if column.dtype == float]
            self.n_totals = roles.count_summary_rows(table, numbers)
        n_kept = len(table.cells) - self.n_totals
        for row in table.cells.index[n_kept:]:
            logger.warning("Row %d holds the columns' totals, and is left out.", row)
        table.cells = table.cells.iloc[:n_kept]
        return {position: column[:n_kept] for position, column in values.items()}

    def read_labels(self, *, check: bool) -> np.ndarray:
        """Return each row's class as text, or "". `check` refuses measurements and lists."""
        if self.label_column is None:
            return np.full(len(self.table.cells), "", object)
        is_declared = self.label_column in _find_named(self.table, self.source.categorical_columns)
        unlabeled = self.source.unlabeled
        return read_labels(
            self.table, self.label_column, unlabeled, check=check and not is_declared
        )


def _find_named(table: Cells, names: list[str | int] | str | None) -> list[int]:
    names = [names] if isinstance(names, str) else names or []
    return [column for name in names for column in table.find_all(str(name))]


def _find_id_columns(
    source: Table, table: Cells, edges: EdgeList | None, label: int | None, group: int | None
) -> list[int]:
    """Choose the id columns. With edges, the one that names their nodes comes first."""
    if source.id_columns is None:
        ids = [column for column in roles.find_id_columns(table) if column != group]
    else:
        ids = _find_named(table, source.id_columns)
    taken = [label, *_find_named(table, source.text_columns)]
    ids = [c for c in dict.fromkeys([*ids, *range(table.n_index_columns)]) if c not in taken]
    if edges is None or source.id_columns is not None:
        return ids
    others = [column for column in range(len(table.names)) if column not in (label, *ids)]
    nodes = edges.find_node_column(table, ids, others)
    return ids if nodes is None else list(dict.fromkeys([nodes, *ids]))


def _infer_kinds(source: Table, table: Cells, columns: list[int]) -> dict[int, str]:
    categorical = _find_named(table, source.categorical_columns)
    model_output = roles.find_model_output_columns(table)
    found = {}
    for column in columns:
        kind = kinds.CATEGORIES if column in categorical else kinds.infer_kind(table, column)
        if column in model_output:
            kind = "a model's output"
        elif kind == kinds.NUMBERS and source.id_columns is None and len(columns) > 1:
            values = parse_plain_numbers(table, column)
            if kinds.are_consecutive(values) and values.min() in (0, 1):
                kind = kinds.LIKE_AN_ID
        found[column] = kind
    return found | _choose_texts(source, table, found)


def _choose_texts(source: Table, table: Cells, found: dict[int, str]) -> dict[int, str]:
    """Decide which columns are read as text. Returns the changes to the kinds in `found`."""
    texts = [column for column, kind in found.items() if kind == kinds.FREE_TEXT]
    if source.text_columns is not None:
        named = _find_named(table, source.text_columns)
        if taken := [table.names[column] for column in named if column not in found]:
            raise InputError(f"The column {taken[0]!r} has another role, so it can't be text.")
        others = {column: kinds.infer_kind_without_text(table, column) for column in texts}
        return others | dict.fromkeys(named, kinds.FREE_TEXT)
    if source.edges is not None:
        # Short texts are probably the nodes' names, and no relevance test would drop them.
        names = [column for column in texts if kinds.are_names(table.text(column))]
        return {column: kinds.infer_kind_without_text(table, column) for column in names}
    if set(found.values()) & set(kinds.FEATURE_KINDS):
        return {}
    # If the table has no other features, even columns of single words are read as text.
    short = [column for column, kind in found.items() if kind == kinds.LIKE_AN_ID]
    return {column: kinds.FREE_TEXT for column in short if kinds.holds_words(table, column)}


def parse_table(source: Table, header_name: str) -> ParsedTable:
    """Read a table. In a text file or a sheet, the header is the row that holds `header_name`."""
    if source.path is None:
        raise InputError(f"Set {setting('dataset.path')} to the file of the table.")
    table = read_cells(source.path, [header_name], source.sheet, source.encoding)
    edges = None if source.edges is None else EdgeList.read(source.edges, source.encoding, table)
    label = None if source.label_column is None else table.find(str(source.label_column))
    split = None if source.split_column is None else table.find(str(source.split_column))
    group = None
    if source.group_column is not None and table.has(name := str(source.group_column)):
        group = table.find(name)
        if group == label:
            raise InputError(
                f"{setting('dataset.group_column', name)} is the column of the labels. Name a "
                "column that says which rows belong together, such as a patient's number."
            )
    ids = _find_id_columns(source, table, edges, label, group)
    others = sorted(set(range(len(table.names))) - {label, split, group, *ids})
    return ParsedTable(
        source=source,
        table=table,
        edges=edges,
        label_column=label,
        group_column=group,
        split_column=split,
        id_columns=ids,
        kinds=_infer_kinds(source, table, others),
    )
