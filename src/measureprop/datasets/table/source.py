"""A user's own table, with a column of labels that is mostly empty."""

from __future__ import annotations

import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from measureprop._checks import InputError, check_choice, check_number
from measureprop._rows import rows_digest
from measureprop._storage import digest
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.splits import split_with_holdout
from measureprop.datasets.table.files import Table, plain, read_table
from measureprop.datasets.table.numbers import numbers_of
from measureprop.datasets.table.output import OUR_COLUMNS, TableOrigin

DECIMAL_MARKS = {"auto": "auto", "point": ".", "comma": ","}
logger = logging.getLogger(__name__)


def _ends_in_totals(table: Table, rows: np.ndarray) -> bool:
    named = any(re.match(r"(grand )?(total|sum)", plain(cell)) for cell in table.cells.iloc[-1])
    return named and len(rows) > 2 and np.allclose(rows[-1], rows[:-1].sum(axis=0), rtol=1e-3)


@dataclass(frozen=True, kw_only=True)
class UserTable:
    path: str | None = None
    label_column: str | int | None = None
    id_columns: list[str] | str | None = None  # None: those named id, ..._id or nothing
    sheet: str | None = None
    decimal: str = "auto"
    unlabeled: str | int | None = None  # a marker besides the empty cell
    edges: str | None = None
    holdout: float = 0.2

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, DECIMAL_MARKS)
        check_number("holdout", self.holdout, at_least=0, at_most=0.9)

    def _id_columns(self, table: Table, label: int | None) -> list[int]:
        if self.id_columns is None:
            return [
                i
                for i, name in enumerate(table.names)
                if re.fullmatch(r"|(.* )?id|unnamed: 0", plain(name)) and i != label
            ]
        return [
            table.find(name)
            for name in ([self.id_columns] if isinstance(self.id_columns, str) else self.id_columns)
        ]

    def _given_labels(self, table: Table, column: int | None) -> np.ndarray:
        if column is None:
            return np.full(len(table.cells), "", object)
        given = table.text(column)
        given[given == str(self.unlabeled if self.unlabeled is not None else "")] = ""
        names = set(given) - {""}
        if len({name.casefold() for name in names}) < len(names):
            logger.warning(
                "Some labels differ only in letter case, and are kept apart: %s", sorted(names)[:20]
            )
        if "" not in given and "-1" in names:
            logger.warning(
                "No label is empty, and -1 counts as a class. If it means unlabelled, "
                "set dataset.unlabeled=-1."
            )
        return given

    def _weights(self, path: Path, nodes: np.ndarray) -> sp.csr_array:
        if (repeated := Counter(nodes).most_common(1)[0])[1] > 1:
            raise InputError(
                "dataset.edges names rows by their first id column, "
                f"but {repeated[0]!r} occurs twice there."
            )
        table = read_table(path, ["source", "target"])
        ends = []
        for name in ("source", "target"):
            named = table.text(table.find(name))
            ends.append(pd.Index(nodes).get_indexer(named))
            for row in np.flatnonzero(ends[-1] < 0)[:1]:
                raise InputError(
                    f"{path}, row {table.cells.index[row]}: "
                    f"the {name} {named[row]!r} is no row of the table."
                )
        weights = np.ones(len(table.cells))
        if "weight" in map(plain, table.names):
            weights = numbers_of(table, [table.find("weight")], DECIMAL_MARKS[self.decimal])[:, 0]
        if weights.min() < 0:
            raise InputError(
                f"{path}, row {table.cells.index[weights.argmin()]}: a weight must not be negative."
            )
        edges = pd.DataFrame(
            {"a": np.minimum(*ends), "b": np.maximum(*ends), "weight": weights}
        ).query("a != b")
        edges = edges.groupby(["a", "b"], as_index=False).max()
        upper = sp.csr_array((edges.weight, (edges.a, edges.b)), shape=(len(nodes), len(nodes)))
        return sp.csr_array(upper + upper.T)

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        saved = None if context.preprocessing is None else context.preprocessing.get("columns")
        if not self.path or (self.label_column is None and not saved):
            raise InputError("dataset=table needs dataset.path=FILE and dataset.label_column=NAME.")
        path = Path(self.path).expanduser()
        table = read_table(path, saved[:1] if saved else [str(self.label_column)], self.sheet)
        label = None if self.label_column is None else table.find(str(self.label_column))
        ids = self._id_columns(table, label)
        columns = (
            [table.find(name) for name in saved]
            if saved
            else [i for i in range(len(table.names)) if i not in (label, *ids)]
        )
        if not columns and not self.edges:
            raise InputError(
                f"{path} has no feature columns. Add some, or give a graph with dataset.edges=FILE."
            )
        advice = "Mend them, or name columns that aren't features in dataset.id_columns=[a,b]."
        rows = (
            numbers_of(table, columns, DECIMAL_MARKS[self.decimal], advice)
            if columns
            else np.zeros((len(table.cells), 1))
        )
        if _ends_in_totals(table, rows):
            logger.warning(
                "Row %d holds the columns' totals, and is left out.", table.cells.index[-1]
            )
            rows, table.cells = rows[:-1], table.cells.iloc[:-1]
        given = self._given_labels(table, label)
        classes = np.array(sorted(set(given) - {""}), str)
        labels = pd.Index(classes).get_indexer(given).astype(np.int32)
        names = [table.names[i] or "id" for i in ids]
        carried = {
            f"input_{n}" if n in OUR_COLUMNS else n: table.text(i)
            for n, i in zip(names, ids, strict=True)
        }
        carried = carried or {"row": np.arange(len(rows))}
        weights = (
            self._weights(Path(self.edges).expanduser(), next(iter(carried.values())).astype(str))
            if self.edges
            else None
        )
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split_with_holdout(labels, self.holdout, context.seed),
            fingerprint=digest(rows, None if weights is None else rows_digest(weights)),
            title=path.name,
            details={"id_columns": names, "has_features": bool(columns)},
            weights=weights,
            origin=TableOrigin(carried, given),
            exports=True,
            preprocessing={"columns": [table.names[i] for i in columns]},
        )
