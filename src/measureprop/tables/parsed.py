"""Reading a `Table`'s files, and finding its labels, ids, groups, split, features and totals."""

import logging
import re

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED
from measureprop.tables import kinds
from measureprop.tables.cells import Cells, normalize_name
from measureprop.tables.edges import EdgeList
from measureprop.tables.files import read_cells
from measureprop.tables.labels import read_labels
from measureprop.tables.numbers import parse_plain_numbers
from measureprop.tables.output import OUR_COLUMNS, PROBABILITY_PREFIX
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError, setting

SUMMARY_NAME = re.compile(r"(grand |sub)?(total|sum|mean|average|avg)s?\b")
MAX_SUMMARY_ROWS = 3  # If more of the last rows are named like totals, they are data.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), POOL),
    **dict.fromkeys(("dev", "development", "val", "valid", "validate", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
    "": SPARE,
}

logger = logging.getLogger(__name__)


def _is_named_like_totals(table: Cells, row: int) -> bool:
    """Look for a word such as "total" that no earlier row has. A rating "average" would recur."""
    return any(
        SUMMARY_NAME.match(normalize_name(cell))
        and cell not in table.cells.iloc[:row, column].tolist()
        for column, cell in enumerate(table.cells.iloc[row])
    )


def _count_summary_rows(table: Cells, numbers: list[np.ndarray]) -> int:
    """Count the last rows that are named like totals, and hold the sums or means of `numbers`."""
    n_rows, count = len(table.cells), 0
    while count < n_rows - 2 and _is_named_like_totals(table, n_rows - 1 - count):
        count += 1
        if count > MAX_SUMMARY_ROWS:
            return 0
    for n_last in range(count, 0, -1):
        rows = np.reshape(numbers, (len(numbers), n_rows)).T
        data, last = pd.DataFrame(rows[:-n_last]), rows[-n_last:]
        is_sum = np.isclose(last, data.sum(), rtol=1e-3)
        is_mean = np.isclose(last, data.mean(), rtol=0.01, atol=0.01 * data.std(ddof=0).fillna(0))
        is_total = is_sum | is_mean
        if (is_total | np.isnan(last)).all() and is_total.any(axis=1).all():
            return n_last
    return 0


def _find_probability_columns(table: Cells) -> list[int]:
    """Find the exported probabilities, but not a column of the user's such as probability_rain."""
    names = {at: name for at, name in enumerate(table.names) if name.startswith(PROBABILITY_PREFIX)}
    totals = np.sum([parse_plain_numbers(table, at) for at in names], axis=0)
    if np.isclose(totals, 1, atol=0.01).mean() > 0.5:
        return list(names)
    labels = (at for at, name in enumerate(table.names) if name in ("prediction", "given_label"))
    classes = {label for at in labels for label in table.distinct_texts(at).values}
    return [at for at, name in names.items() if name.removeprefix(PROBABILITY_PREFIX) in classes]


def _find_model_output_columns(table: Cells) -> list[int]:
    """Find the columns of a predictions.csv that has been joined to the table."""
    if "prediction" not in table.names:
        return []
    found = [column for column, name in enumerate(table.names) if name in OUR_COLUMNS]
    found += _find_probability_columns(table)
    return found if len(found) > 1 else []


def _identifies_rows(table: Cells, column: int, kind: str) -> bool:
    """Return whether the user could find a row by this column."""
    if kind == kinds.DATES:
        return table.has_unique_texts(column)
    if kind == kinds.NUMBERS:
        return kinds.are_consecutive(parse_plain_numbers(table, column))
    return kind in (kinds.LIKE_AN_ID, kinds.FREE_TEXT, kinds.UNNAMED_TEXT)


def read_split(table: Cells, column: int, labels: np.ndarray) -> np.ndarray:
    """Parse a column of train, dev and test. A row without a label is UNLABELED in any case."""
    cells, where = table.distinct_texts(column), f"the column {table.names[column]!r}"
    split = cells.map(lambda cell: SPLIT_NAMES.get(kinds.normalize_category(cell), -1), np.int8)
    is_unknown = (split < 0) & (labels >= 0)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        raise InputError(
            f"{table.path}, row {table.cells.index[row]}: {where} holds "
            f"{table.text(column)[row]!r}; expected train, dev, validation, test or nothing."
        )
    split[labels < 0] = UNLABELED
    if POOL not in split:
        raise InputError(f"{table.path}: no labelled row has train in {where}.")
    return split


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
            ids = [column for column in kinds.find_id_columns(table) if column != self.group_column]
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
        model_output = _find_model_output_columns(table)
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
            self.n_totals = _count_summary_rows(table, numbers)
        n_kept = len(table.cells) - self.n_totals
        for row in table.cells.index[n_kept:]:
            logger.warning("Row %d holds the columns' totals, and is left out.", row)
        table.drop_last_rows(self.n_totals)
        return {position: column[:n_kept] for position, column in values.items()}

    def read_labels(self, *, check: bool) -> np.ndarray:
        """Return each row's class as text, or "". `check` refuses measurements and lists."""
        if self.label_column is None:
            return np.full(len(self.table.cells), "", object)
        check = check and self.label_column not in self._find_all(self.source.categorical_columns)
        return read_labels(self.table, self.label_column, self.source.unlabeled, check=check)

    def read_ids(self) -> dict[str, np.ndarray]:
        """Return the columns that are copied to the output, under distinct names."""
        table, columns = self.table, list(self.id_columns)
        ids = {} if columns else {"row": np.arange(len(table.cells))}
        if self.group_column is not None and self.group_column not in columns:
            columns.append(self.group_column)
        columns += [c for c, kind in self.kinds.items() if _identifies_rows(table, c, kind)]
        for column in columns:
            base = table.names[column] or "id"
            if base in OUR_COLUMNS:
                base = f"input_{base}"
            name = base
            while name in ids:
                name = f"{base}_{len(ids) + 1}" if name == base else f"{name}_"
            cells = table.cells.iloc[:, column].to_numpy()
            ids[name] = cells if cells.dtype.kind in "iu" else table.text(column)
        return ids

    def read_groups(self) -> np.ndarray | None:
        """Return each row's group number. A row with a gap in the column is a group of its own."""
        if self.group_column is None:
            return None
        names = kinds.normalize_categories(self.table.text(self.group_column))
        return pd.factorize(np.where(names == "", np.arange(len(names)), names))[0]
