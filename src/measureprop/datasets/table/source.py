"""A user's own table, with a column of labels that is mostly empty."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from measureprop._checks import InputError, check_choice, check_number
from measureprop._labels import check_class_count
from measureprop._rows import rows_digest
from measureprop._storage import digest
from measureprop._text import check_encoding, listed, printable
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.splits import split_with_holdout
from measureprop.datasets.table import roles
from measureprop.datasets.table.columns import (
    CATEGORIES,
    NUMBERS,
    Encoding,
    counts_rows,
    kind_of,
    warn_of_blank_rows,
)
from measureprop.datasets.table.edges import read_weights
from measureprop.datasets.table.files import Table, read_table
from measureprop.datasets.table.numbers import DECIMAL_MARKS, numbers_of, plain_numbers
from measureprop.datasets.table.output import OUR_COLUMNS, TableOrigin

ADVICE = (
    "Mend them, or name the column in dataset.categorical_columns=[a,b] or, if it is no feature, "
    "in dataset.id_columns."
)
logger = logging.getLogger(__name__)


class _Features(NamedTuple):
    rows: np.ndarray
    encoding: Encoding
    details: dict[str, Any]  # for result.json


def _named(table: Table, names: list[str | int] | str) -> list[int]:
    names = [names] if isinstance(names, str) else names
    return [column for name in names for column in table.find_all(str(name))]


def _of_kind(kinds: dict[int, str], *wanted: str) -> list[int]:
    return [column for column, kind in kinds.items() if kind in wanted]


def _carried(table: Table, columns: list[int]) -> dict[str, np.ndarray]:
    """The id columns, under names that the output can tell apart."""
    carried: dict[str, np.ndarray] = {}
    for column in columns:
        base = table.names[column] or "id"
        if base in OUR_COLUMNS:
            base = f"input_{base}"
        name = base
        while name in carried:
            name = f"{base}_{len(carried) + 1}" if name == base else f"{name}_"
        carried[name] = table.text(column)
    return carried


@dataclass(frozen=True, kw_only=True)
class UserTable:
    """`dataset=table`; conf/dataset/table.yaml explains each setting."""

    path: str | None = None
    label_column: str | int | None = None
    id_columns: list[str | int] | str | None = None
    sheet: str | None = None
    decimal: str = "auto"
    encoding: str | None = None
    unlabeled: str | int | float | None = None
    edges: str | None = None
    holdout: float = 0.2
    categorical_columns: list[str | int] | str | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, DECIMAL_MARKS)
        check_number("holdout", self.holdout, at_least=0, at_most=0.9)
        check_encoding(self.encoding)

    def _id_columns(self, table: Table, label: int | None) -> list[int]:
        if self.id_columns is None:
            columns = roles.default_id_columns(table)
        else:
            columns = _named(table, self.id_columns)
        columns += range(table.n_index_columns)
        return [column for column in dict.fromkeys(columns) if column != label]

    def _kinds(self, table: Table, columns: list[int]) -> dict[int, str]:
        categorical = _named(table, self.categorical_columns or [])
        kinds = {c: CATEGORIES if c in categorical else kind_of(table, c) for c in columns}
        if self.id_columns is None and len(columns) > 1:
            for column in _of_kind(kinds, NUMBERS):
                if counts_rows(plain_numbers(table, column)):
                    kinds[column] = "like an id"
        return kinds

    def _features(self, table: Table, others: list[int], saved: Encoding | None) -> _Features:
        """Takes any rows of totals off the table."""
        if saved is None:
            kinds = self._kinds(table, others)
        else:
            kinds = {
                table.find(name): NUMBERS if categories is None else CATEGORIES
                for name, categories in zip(saved.columns, saved.categories, strict=True)
            }
        columns = _of_kind(kinds, NUMBERS, CATEGORIES)
        numeric, categorical = _of_kind(kinds, NUMBERS), _of_kind(kinds, CATEGORIES)
        left_out = {table.names[c]: kind for c, kind in kinds.items() if c not in columns}
        if left_out:
            reasons = [f"{name!r} ({reason})" for name, reason in left_out.items()]
            logger.warning("Left out of the features: %s.", listed(reasons))
        if not columns and not self.edges:
            raise InputError(
                f"{table.path} has no feature columns. "
                "Add some, or give a graph with dataset.edges=FILE."
            )

        fills_gaps = saved is None or saved.medians is not None
        numbers = numbers_of(table, numeric, self.decimal, ADVICE, gaps=fills_gaps)
        n_kept = len(numbers) - roles.n_summary_rows(table, numbers)
        for row in table.cells.index[n_kept:]:
            logger.warning("Row %d holds the columns' totals, and is left out.", row)
        table.cells = table.cells.iloc[:n_kept]
        numbers = numbers[:n_kept]

        encoding = saved or Encoding.fit(table, columns, categorical, numbers)
        rows = np.zeros((n_kept, 1))
        if columns:
            warn_of_blank_rows(table, numbers, categorical)
            rows = encoding.rows(table, columns, numbers)
        n_gaps = zip(numeric, np.isnan(numbers).sum(axis=0).tolist(), strict=True)
        details = {
            "feature_columns": encoding.columns,
            "categorical_columns": [table.names[column] for column in categorical],
            "missing_values": {table.names[column]: count for column, count in n_gaps if count},
            "left_out_columns": left_out,
            "unused_columns": [table.names[column] for column in others if column not in columns],
            "has_features": bool(columns),
        }
        return _Features(rows, encoding, details)

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        saved = None
        if (context.preprocessing or {}).get("columns"):
            saved = Encoding.from_saved(context.preprocessing or {})
        if not self.path or (self.label_column is None and not saved):
            raise InputError("dataset=table needs dataset.path=FILE and dataset.label_column=NAME.")
        path = Path(self.path).expanduser()
        wanted = saved.columns[:1] if saved else [str(self.label_column)]
        table = read_table(path, wanted, self.sheet, self.encoding)
        n_read = len(table.cells)

        label = None if self.label_column is None else table.find(str(self.label_column))
        ids = self._id_columns(table, label)
        others = sorted(set(range(len(table.names))) - {label, *ids})
        rows, encoding, details = self._features(table, others, saved)

        given = np.full(len(rows), "", object)
        if label is not None:
            given = roles.labels_of(table.text(label), self.unlabeled)
        classes = np.array(sorted(set(given) - {""}), str)
        check_class_count(len(classes), f"The cells of the label column {self.label_column!r}")
        labels = pd.Index(classes).get_indexer(given).astype(np.int32)
        carried = _carried(table, ids) or {"row": np.arange(len(rows))}
        weights = None
        if self.edges:
            first_ids = next(iter(carried.values()))
            weights = read_weights(
                Path(self.edges).expanduser(), first_ids, self.decimal, self.encoding
            )

        counts = np.bincount(labels[labels >= 0], minlength=len(classes))
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split_with_holdout(labels, self.holdout, context.seed),
            fingerprint=digest(rows, None if weights is None else rows_digest(weights)),
            title=printable(path.name),
            details={
                "label_column": None if label is None else table.names[label],
                "id_columns": [table.names[column] or "id" for column in ids],
                **details,
                "totals_rows": n_read - len(rows),
                "rows_by_class": dict(zip(classes.tolist(), counts.tolist(), strict=True)),
                "names_fingerprint": digest({name: ids.tolist() for name, ids in carried.items()}),
            },
            weights=weights,
            origin=TableOrigin(carried, given),
            exports=True,
            preprocessing=asdict(encoding),
        )
