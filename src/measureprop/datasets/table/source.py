"""A user's own table, with a column of labels that is mostly empty."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from measureprop._checks import InputError, check_choice, check_number
from measureprop._labels import check_class_count
from measureprop._rows import rows_digest
from measureprop._storage import digest
from measureprop._text import check_encoding, printable
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.splits import split_with_holdout
from measureprop.datasets.table import roles
from measureprop.datasets.table.edges import read_weights
from measureprop.datasets.table.files import Table, read_table
from measureprop.datasets.table.numbers import DECIMAL_MARKS, numbers_of
from measureprop.datasets.table.output import OUR_COLUMNS, TableOrigin

ADVICE = "Mend them, or name columns that aren't features in dataset.id_columns=[a,b]."
logger = logging.getLogger(__name__)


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

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, DECIMAL_MARKS)
        check_number("holdout", self.holdout, at_least=0, at_most=0.9)
        check_encoding(self.encoding)

    def _id_columns(self, table: Table, label: int | None) -> list[int]:
        if self.id_columns is None:
            columns = roles.default_id_columns(table)
        else:
            names = [self.id_columns] if isinstance(self.id_columns, str) else self.id_columns
            columns = [column for name in names for column in table.find_all(str(name))]
        columns += range(table.n_index_columns)
        return [column for column in dict.fromkeys(columns) if column != label]

    def _feature_rows(self, table: Table, columns: list[int]) -> np.ndarray:
        """Takes any rows of totals off the table."""
        if not columns and not self.edges:
            raise InputError(
                f"{table.path} has no feature columns. "
                "Add some, or give a graph with dataset.edges=FILE."
            )
        if not columns:
            return np.zeros((len(table.cells), 1))
        rows = numbers_of(table, columns, self.decimal, ADVICE)
        n_kept = len(rows) - roles.n_summary_rows(table, rows)
        for row in table.cells.index[n_kept:]:
            logger.warning("Row %d holds the columns' totals, and is left out.", row)
        table.cells = table.cells.iloc[:n_kept]
        roles.warn_of_counters([table.names[column] for column in columns], rows[:n_kept])
        return rows[:n_kept]

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        of_model = (context.preprocessing or {}).get("columns")
        if not self.path or (self.label_column is None and not of_model):
            raise InputError("dataset=table needs dataset.path=FILE and dataset.label_column=NAME.")
        path = Path(self.path).expanduser()
        wanted = of_model[:1] if of_model else [str(self.label_column)]
        table = read_table(path, wanted, self.sheet, self.encoding)
        n_read = len(table.cells)

        label = None if self.label_column is None else table.find(str(self.label_column))
        ids = self._id_columns(table, label)
        others = sorted(set(range(len(table.names))) - {label, *ids})
        features = [table.find(name) for name in of_model] if of_model else others
        rows = self._feature_rows(table, features)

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

        def names(columns: list[int]) -> list[str]:
            return [table.names[column] for column in columns]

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
                "id_columns": [name or "id" for name in names(ids)],
                "feature_columns": names(features),
                "unused_columns": names(sorted(set(others) - set(features))),
                "has_features": bool(features),
                "totals_rows": n_read - len(rows),
                "rows_by_class": dict(zip(classes.tolist(), counts.tolist(), strict=True)),
                "names_fingerprint": digest({name: ids.tolist() for name, ids in carried.items()}),
            },
            weights=weights,
            origin=TableOrigin(carried, given),
            exports=True,
            preprocessing={"columns": names(features)},
        )
