"""Reading a `Table`'s files, and giving each of its columns a role."""

import logging

import numpy as np

from measureprop.tables import kinds, roles
from measureprop.tables.edges import EdgeList
from measureprop.tables.files import read_cells
from measureprop.tables.labels import read_labels
from measureprop.tables.numbers import parse_plain_numbers
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError, setting

logger = logging.getLogger(__name__)


class ParsedTable:
    """A table's cells and edges, and the role of each column. Columns are given by position."""

    def __init__(self, source: Table, header_name: str) -> None:
        """Read the files. In text or a sheet, the header is the row that holds `header_name`."""
        if source.path is None:
            raise InputError(f"Set {setting('dataset.path')} to the file of the table.")
        self.source = source
        self.table = table = read_cells(source.path, [header_name], source.sheet, source.encoding)
        self.edges = (
            None if source.edges is None else EdgeList(source.edges, source.encoding, table)
        )
        self.label_column = self._find(source.label_column)
        self.split_column = self._find(source.split_column)
        has_groups = table.has(str(source.group_column))  # New data needn't have the column.
        self.group_column = self._find(source.group_column) if has_groups else None
        if self.group_column is not None and self.group_column == self.label_column:
            raise InputError(
                f"{setting('dataset.group_column', str(source.group_column))} is the column of the "
                "labels. Name one that says which rows belong together, such as a patient's number."
            )
        self.id_columns = self._find_id_columns()
        self.kinds = self._infer_kinds()  # of the columns that have none of these roles
        self.n_totals = 0  # the number of rows that `drop_totals` has removed

    def _find(self, name: str | int | None) -> int | None:
        return None if name is None else self.table.find(str(name))

    def _find_all(self, names: list[str | int] | str | None) -> list[int]:
        names = [names] if isinstance(names, str) else names or []
        return [column for name in names for column in self.table.find_all(str(name))]

    def _find_id_columns(self) -> list[int]:
        """Choose the id columns. With edges, the one that names their nodes comes first."""
        table, named = self.table, self.source.id_columns
        if named is None:
            ids = [column for column in roles.find_id_columns(table) if column != self.group_column]
        else:
            ids = self._find_all(named)
        taken = [self.label_column, *self._find_all(self.source.text_columns)]
        ids = [c for c in dict.fromkeys([*ids, *range(table.n_index_columns)]) if c not in taken]
        if self.edges is None or named is not None:
            return ids
        others = [c for c in range(len(table.names)) if c not in (self.label_column, *ids)]
        nodes = self.edges.find_node_column(table, ids, others)
        return ids if nodes is None else list(dict.fromkeys([nodes, *ids]))

    def _infer_kinds(self) -> dict[int, str]:
        source, table = self.source, self.table
        taken = {self.label_column, self.split_column, self.group_column, *self.id_columns}
        columns = [column for column in range(len(table.names)) if column not in taken]
        categorical = self._find_all(source.categorical_columns)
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
        return found | self._choose_texts(found)

    def _choose_texts(self, found: dict[int, str]) -> dict[int, str]:
        """Decide which columns are read as text. Returns the changes to the kinds in `found`."""
        source, table = self.source, self.table
        texts = [column for column, kind in found.items() if kind == kinds.FREE_TEXT]
        if source.text_columns is not None:
            named = self._find_all(source.text_columns)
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
        check = check and self.label_column not in self._find_all(self.source.categorical_columns)
        return read_labels(self.table, self.label_column, self.source.unlabeled, check=check)
