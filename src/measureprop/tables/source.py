"""A user's own table, with a column of labels that is mostly empty."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from measureprop.core.dataset import Dataset, split_by_label
from measureprop.core.holdout import Holdout, HoldoutShare, check_holdout
from measureprop.core.label_column import Markers
from measureprop.core.labels import codes_of
from measureprop.core.rows import rows_digest
from measureprop.features.loading import Context, Source
from measureprop.runtime.storage import digest
from measureprop.tables import roles
from measureprop.tables.columns import Column, Encoding, saved_columns
from measureprop.tables.dates import DATE_ORDERS
from measureprop.tables.details import column_details
from measureprop.tables.edges import EdgeList
from measureprop.tables.files import Cells, plain, read_cells
from measureprop.tables.gaps import UnevenColumn, find_uneven_columns, match_gaps
from measureprop.tables.kinds import (
    CATEGORIES,
    DATES,
    FEATURE_KINDS,
    FREE_TEXT,
    LIKE_AN_ID,
    NUMBERS,
    UNNAMED_TEXT,
    are_consecutive,
    holds_names,
    holds_words,
    kind_of,
    kind_without_text,
)
from measureprop.tables.labels import read_labels
from measureprop.tables.numbers import DECIMAL_MARKS, plain_numbers
from measureprop.tables.output import OUR_COLUMNS, TableOrigin
from measureprop.tables.scales import column_scales
from measureprop.tables.split import fixed_split, group_codes
from measureprop.utils.checks import InputError, check_choice, check_flag, setting
from measureprop.utils.text import check_encoding, common_encoding, printable

logger = logging.getLogger(__name__)


def _named(table: Cells, names: list[str | int] | str) -> list[int]:
    names = [names] if isinstance(names, str) else names
    return [column for name in names for column in table.find_all(str(name))]


def _carried(
    table: Cells, columns: list[int], first: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Collect the output's id columns after `first`, under names that differ from one another."""
    carried = dict(first)
    for column in columns:
        base = table.names[column] or "id"
        if base in OUR_COLUMNS:
            base = f"input_{base}"
        name = base
        while name in carried:
            name = f"{base}_{len(carried) + 1}" if name == base else f"{name}_"
        typed = table.cells.iloc[:, column].to_numpy()
        carried[name] = typed if typed.dtype.kind in "iu" else table.text(column)
    return carried


def _identifies_rows(table: Cells, column: int, kind: str) -> bool:
    """Whether the user could find a row by this column, which the output then repeats."""
    if kind == DATES:
        return len(set(table.text(column))) == len(table.cells)
    return kind in (LIKE_AN_ID, FREE_TEXT, UNNAMED_TEXT) or (
        kind == NUMBERS and are_consecutive(plain_numbers(table, column))
    )


def _is_typed(table: Cells, label: int | None) -> bool:
    """Return whether the labels are numbers or truth values, as a data frame's can be."""
    cells = [] if label is None else table.cells.iloc[:, label].dropna().tolist()
    return bool(cells) and all(isinstance(cell, int | float | np.number) for cell in cells)


@dataclass(frozen=True, kw_only=True)
class Table(Source):
    """A table of mixed columns, of which one holds the labels. Make one with `read_table`.

    Parameters
    ----------
    path : str, Path or DataFrame
        A file may be CSV, TSV, JSON lines, xlsx, Parquet or npz.
    label_column : str, optional
        The column of the labels. A table that a fitted model is applied to needs none.
    id_columns : list of str, optional
        Columns that are copied to the output and are no features. By default, those named like
        an id or a row number.
    categorical_columns : list of str, optional
        Columns of numbers that are really codes. Naming the label column here accepts labels that
        look like measurements, or like lists of classes.
    text_columns : list of str, optional
        The columns of free text. By default those whose cells have several words, unless these
        come from a short list of categories.
    text_model : str, optional
        The name or the folder of a sentence encoder, such as "all-MiniLM-L6-v2". It needs the
        `text` extra. By default texts are encoded by TF-IDF.
    split_column : str, optional
        A column that holds train, dev (or validation) or test. It replaces `holdout`.
    group_column : str, optional
        Rows with the same value in this column, such as a patient's visits, are held out together.
        The column is copied to the output and is not a feature. A row with an empty cell is a
        group of its own.
    unlabeled : str, number or list, optional
        What marks an unlabelled row besides an empty cell. By default a usual marker, such as NA.
    sheet, encoding : str, optional
        The sheet of a workbook, and the encoding of a text file that is not UTF-8, UTF-16 or
        Windows-1252.
    decimal : {"auto", "point", "comma"}
    date_order : {"auto", "dmy", "mdy"}
    edges : str, Path or DataFrame, optional
        Your own graph, as pairs of nodes, such as the columns `source` and `target`.
    edge_weight : str, optional
        The column of the edges' weights, or "none". By default the one named like a weight.
    holdout : float or "auto"
        The share of the labels that the model is scored on, before it is fitted on all of them.
        "auto" holds out a fifth or, with up to 1,000 labels, uses five-fold cross-validation.
    probabilities : bool
        Whether the predictions get a column `probability_<class>` for each class.
    """

    path: Any = None
    label_column: str | int | None = None
    id_columns: list[str | int] | str | None = None
    sheet: str | None = None
    decimal: str = "auto"
    encoding: str | None = None
    unlabeled: Markers = None
    edges: Any = None
    holdout: HoldoutShare = "auto"
    categorical_columns: list[str | int] | str | None = None
    date_order: str = "auto"
    edge_weight: str | None = None
    text_columns: list[str | int] | str | None = None
    text_model: str | None = None
    split_column: str | None = None
    group_column: str | int | None = None
    probabilities: bool = False

    graph_defaults = TableOrigin.graph_defaults

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, DECIMAL_MARKS)
        check_choice("date_order", self.date_order, DATE_ORDERS)
        check_holdout(self.holdout)
        check_flag("probabilities", self.probabilities)
        check_encoding(self.encoding)

    def _group_column(self, table: Cells, label: int | None, *, required: bool) -> int | None:
        name = str(self.group_column)
        if self.group_column is None or not (required or table.has(name)):
            return None
        if table.find(name) == label:
            raise InputError(
                f"{setting('dataset.group_column', name)} is the column of the labels. Name a "
                "column that says which rows belong together, such as a patient's number."
            )
        return table.find(name)

    def _id_columns(
        self, table: Cells, label: int | None, group: int | None, edges: EdgeList | None
    ) -> list[int]:
        """Choose the id columns. With edges, the one that names their nodes comes first."""
        named = self.id_columns
        if named is None:
            ids = [column for column in roles.default_id_columns(table) if column != group]
        else:
            ids = _named(table, named)
        ids = [c for c in dict.fromkeys([*ids, *range(table.n_index_columns)]) if c != label]
        ids = [column for column in ids if column not in _named(table, self.text_columns or [])]
        if edges is None or named is not None:
            return ids
        others = [column for column in range(len(table.names)) if column not in (label, *ids)]
        nodes = edges.node_column(table, ids, others)
        return ids if nodes is None else list(dict.fromkeys([nodes, *ids]))

    def _kinds(self, table: Cells, columns: list[int]) -> dict[int, str]:
        categorical = _named(table, self.categorical_columns or [])
        model_output = roles.model_output_columns(table)
        kinds = {}
        for column in columns:
            kinds[column] = CATEGORIES if column in categorical else kind_of(table, column)
            if column in model_output:
                kinds[column] = "a model's output"
            elif kinds[column] == NUMBERS and self.id_columns is None and len(columns) > 1:
                values = plain_numbers(table, column)
                if are_consecutive(values) and values.min() in (0, 1):
                    kinds[column] = LIKE_AN_ID
        return kinds | self._texts(table, kinds)

    def _texts(self, table: Cells, kinds: dict[int, str]) -> dict[int, str]:
        """Return the changes to `kinds` that follow from what is to be read as text."""
        if self.text_columns is not None:
            named = _named(table, self.text_columns)
            if taken := [table.names[column] for column in named if column not in kinds]:
                raise InputError(f"The column {taken[0]!r} has another role, so it can't be text.")
            others = {
                c: kind_without_text(table, c) for c, kind in kinds.items() if kind == FREE_TEXT
            }
            return others | dict.fromkeys(named, FREE_TEXT)
        if self.edges is not None:
            # Short texts are probably the nodes' names, and no relevance test would drop them.
            names = [c for c, kind in kinds.items() if kind == FREE_TEXT and holds_names(table, c)]
            return {column: kind_without_text(table, column) for column in names}
        if set(kinds.values()) & set(FEATURE_KINDS):
            return {}
        # If the table has no other features, even columns of single words are read as text.
        short = [column for column, kind in kinds.items() if kind == LIKE_AN_ID]
        return {column: FREE_TEXT for column in short if holds_words(table, column)}

    def _numbers(self, encoding: Encoding, *, gaps: bool) -> np.ndarray:
        """Parse the numeric columns, and remove any rows of totals from the table."""
        table = encoding.table
        numbers = encoding.numbers(self.decimal, self.date_order, gaps=gaps)
        if table.frame_index is not None:  # Its caller expects an answer for every row.
            return numbers
        n_kept = len(numbers) - roles.n_summary_rows(table, numbers)
        for row in table.cells.index[n_kept:]:
            logger.warning("Row %d holds the columns' totals, and is left out.", row)
        table.cells = table.cells.iloc[:n_kept]
        return numbers[:n_kept]

    def _given_labels(self, table: Cells, label: int | None, *, fitting: bool) -> np.ndarray:
        """Return each row's class, or ""."""
        if label is None:
            return np.full(len(table.cells), "", object)
        check = fitting and label not in _named(table, self.categorical_columns or [])
        return read_labels(table, label, self.unlabeled, check=check)

    def _for_fitting(
        self, table: Cells, kinds: dict[int, str], label: int | None
    ) -> tuple[Encoding, np.ndarray, np.ndarray, dict[int, UnevenColumn]]:
        """Return the encoding, its numbers, the labels, and the columns with uneven gaps.

        Uneven columns that can't be used are left out of the encoding, and marked in `kinds`.
        """
        used = {at: kind for at, kind in kinds.items() if kind in FEATURE_KINDS}
        columns = {at: Column(name=table.names[at], kind=kind) for at, kind in used.items()}
        found = Encoding(table, columns)
        numbers = self._numbers(found, gaps=True)
        given = self._given_labels(table, label, fitting=True)
        uneven = find_uneven_columns(found, numbers, given, has_edges=self.edges is not None)
        leaking = [at for at, column in uneven.items() if not column.is_usable]
        kinds.update(dict.fromkeys(leaking, "filled in differently on the labelled rows"))
        numbers = numbers[:, [at not in leaking for at in found.numeric]]
        kept = {at: column for at, column in columns.items() if at not in leaking}
        return Encoding(table, kept).fit(numbers), numbers, given, uneven

    def _for_model(
        self, table: Cells, saved: list[Column], label: int | None
    ) -> tuple[Encoding, np.ndarray, np.ndarray]:
        encoding = Encoding(table, {table.find(column.name): column for column in saved})
        fills_gaps = all(column.median is not None for column in encoding.numeric.values())
        numbers = self._numbers(encoding, gaps=fills_gaps)
        return encoding, numbers, self._given_labels(table, label, fitting=False)

    def _refuse_without_features(self, encoding: Encoding, kinds: dict[int, str]) -> None:
        table = encoding.table
        if self.text_model and not encoding.textual:
            raise InputError(
                f"{table.path} has no column of free text for {setting('dataset.text_model')}. "
                f"Name one in {setting('dataset.text_columns')}."
            )
        varied = (at for at in encoding.columns if len(set(table.text(at)) - {""}) > 1)
        if self.edges is None and next(varied, None) is None:
            kinds = kinds | dict.fromkeys(encoding.columns, "the same or empty throughout")
            reasons = "".join(f" {table.names[at]!r} is {why}." for at, why in [*kinds.items()][:5])
            raise InputError(
                f"{table.path} has no feature columns.{reasons} "
                f"Add some, or give a graph in {setting('dataset.edges')}."
            )

    def _read(self, saved: list[Column]) -> tuple[Cells, EdgeList | None]:
        if self.path is None:
            raise InputError(f"Set {setting('dataset.path')} to the file of the table.")
        if self.label_column is None and not saved:
            raise InputError(f"Set {setting('dataset.label_column')} to the column of the labels.")
        wanted = saved[0].name if saved else str(self.label_column)
        table = read_cells(self.path, [wanted], self.sheet, self.encoding)
        if self.edges is None:
            return table, None
        return table, EdgeList.read(self.edges, self.encoding, table)

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        learnt = context.preprocessing or {}
        saved = saved_columns(learnt) if learnt.get("columns") else []
        table, edges = self._read(saved)
        n_read = len(table.cells)
        label = None if self.label_column is None else table.find(str(self.label_column))
        group = self._group_column(table, label, required=not saved)
        ids = self._id_columns(table, label, group, edges)
        parts = None if self.split_column is None else table.find(str(self.split_column))
        with_a_role = {label, parts, group, *ids}
        kinds = self._kinds(table, sorted(set(range(len(table.names))) - with_a_role))
        uneven: dict[int, UnevenColumn] = {}
        if saved:
            encoding, numbers, given = self._for_model(table, saved, label)
        else:
            encoding, numbers, given, uneven = self._for_fitting(table, kinds, label)
            self._refuse_without_features(encoding, kinds)
        details = column_details(encoding, numbers, kinds, is_fitted=not saved)
        texts = encoding.encode_texts(context, self.text_model, learnt.get("texts", {}))
        rows = encoding.rows(numbers) if encoding.columns else np.zeros((len(given), 1))
        if self.holdout or parts is not None:  # Otherwise no score is reported.
            details["hidden_values"] = match_gaps(encoding, rows, given != "", uneven)
        lacks_features = encoding.without_features(numbers) & (edges is None)
        if saved:
            lacks_features |= encoding.check_against_model(numbers)
        classes = np.array(sorted(set(given) - {""}), str)
        labels = pd.Index(classes).get_indexer(given).astype(np.int32)
        groups = None if group is None else group_codes(table, group)
        holdout = Holdout(self.holdout, context.seed) if parts is None and not saved else None
        if parts is None or saved:
            split = split_by_label(labels)
        else:
            split = fixed_split(table, parts, labels)
        names = [column for column, kind in kinds.items() if _identifies_rows(table, column, kind)]
        if group is not None and group not in ids:
            names.insert(0, group)
        row_numbers = {} if ids else {"row": np.arange(len(rows))}
        carried = _carried(table, [*ids, *names], row_numbers)
        weights = None
        if edges is not None:
            weights = edges.weights(next(iter(carried.values())), self.edge_weight, self.decimal)
        counts = np.bincount(labels[labels >= 0], minlength=len(classes))
        text_encoding = common_encoding([table.encoding, learnt.get("text_encoding", "ascii")])
        has_typed_labels = learnt.get("has_typed_labels", not learnt and _is_typed(table, label))
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split,
            fingerprint=digest(rows, None if weights is None else rows_digest(weights)),
            holdout=holdout,
            groups=groups,
            weights=weights,
            column_scales=column_scales(encoding, rows),
            origin=TableOrigin(
                carried,
                given,
                table.frame_index,
                has_typed_labels,
                self.probabilities,
                title=printable(table.path.name),
                details={
                    "label_column": None if label is None else table.names[label],
                    "id_columns": [table.names[column] or "id" for column in ids],
                    **details,
                    "totals_rows": n_read - len(rows),
                    "rows_by_class": dict(zip(classes.tolist(), counts.tolist(), strict=True)),
                    "names_fingerprint": digest(
                        {name: ids.tolist() for name, ids in carried.items()}
                    ),
                },
                exports=True,
                preprocessing={
                    "columns": details["feature_columns"],
                    "encoded_columns": [asdict(column) for column in encoding.columns.values()],
                    "texts": texts,
                    "text_encoding": text_encoding,
                    "has_typed_labels": has_typed_labels,
                },
                column_names=[column.name for column in encoding.numeric.values()],
                lacks_features=lacks_features,
                text_encoding=text_encoding,
            ),
        ).with_test_rows()


def read_table(
    source: str | Path | pd.DataFrame, label_column: str | int | None = None, **options: Any
) -> Table:
    """Read a file or a data frame of numbers, dates, categories and text, for a `Labeller`.

    The `options` are the parameters of `Table`, which are also the keys of `dataset=table`.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"size": [1.2, 3.4], "colour": ["red", "blue"], "kind": ["a", None]})
    >>> read_table(frame, label_column="kind").path
    <2 rows and 3 columns of DataFrame>
    """
    table = Table(path=source, label_column=label_column, **options)
    is_file = isinstance(source, str | Path) and Path(source).expanduser().is_file()
    if label_column is None and is_file:
        return table  # Its header will be found by the names of the model's columns.
    cells = read_cells(source, [str(label_column)], table.sheet, table.encoding)
    if label_column is not None:
        cells.find(str(label_column))
    return replace(table, path=cells)


def table_with_labels(frame: pd.DataFrame, y: ArrayLike | None, **options: Any) -> Table:
    """Make a table from a frame and separate labels, in which -1, None and NaN mean unlabelled."""
    if y is None:
        return read_table(frame, **options)
    classes, codes = codes_of(y, -1, len(frame))
    name = "label"
    while name in map(plain, frame.columns):
        name += "'"
    labels = np.append(classes.astype(object), np.array(None))[codes]
    return read_table(frame.assign(**{name: labels}), name, unlabeled="", **options)
