"""Assembling the `Dataset` of an encoded table: its classes, groups, split, edges and ids."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED, Dataset, split_by_label
from measureprop.core.holdout import Holdout
from measureprop.core.rows import rows_digest
from measureprop.runtime.storage import digest
from measureprop.tables import kinds
from measureprop.tables.files import Cells
from measureprop.tables.labels import find_classes
from measureprop.tables.numbers import parse_plain_numbers
from measureprop.tables.output import OUR_COLUMNS, TableOrigin
from measureprop.tables.parsed import ParsedTable
from measureprop.utils.checks import InputError
from measureprop.utils.text import printable

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), POOL),
    **dict.fromkeys(("dev", "development", "val", "valid", "validate", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
    "": SPARE,
}


def _identifies_rows(table: Cells, column: int, kind: str) -> bool:
    """Return whether the user could find a row by this column."""
    if kind == kinds.DATES:
        return len(set(table.text(column))) == len(table.cells)
    if kind == kinds.NUMBERS:
        return kinds.are_consecutive(parse_plain_numbers(table, column))
    return kind in (kinds.LIKE_AN_ID, kinds.FREE_TEXT, kinds.UNNAMED_TEXT)


def _collect_ids(parsed: ParsedTable) -> dict[str, np.ndarray]:
    """Collect the columns that are copied to the output, under distinct names."""
    table, columns = parsed.table, list(parsed.id_columns)
    ids = {} if columns else {"row": np.arange(len(table.cells))}
    if parsed.group_column is not None and parsed.group_column not in columns:
        columns.append(parsed.group_column)
    columns += [c for c, kind in parsed.kinds.items() if _identifies_rows(table, c, kind)]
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


def _read_groups(table: Cells, column: int) -> np.ndarray:
    """Return each row's group number. A row with a gap in the column is a group of its own."""
    names = kinds.normalize_categories(table.text(column))
    return pd.factorize(np.where(names == "", np.arange(len(names)), names))[0]


def _read_split(table: Cells, column: int, labels: np.ndarray) -> np.ndarray:
    """Return each row's part. A row without a label is unlabelled, whichever part it is in."""
    cells, where = table.text(column), f"the column {table.names[column]!r}"
    split = np.array([SPLIT_NAMES.get(n, -1) for n in kinds.normalize_categories(cells)], np.int8)
    is_unknown = (split < 0) & (labels >= 0)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        raise InputError(
            f"{table.path}, row {table.cells.index[row]}: {where} holds "
            f"{cells[row]!r}; expected train, dev, validation, test or nothing."
        )
    split[labels < 0] = UNLABELED
    if POOL not in split:
        raise InputError(f"{table.path}: no labelled row has train in {where}.")
    return split


def assemble_dataset(
    parsed: ParsedTable, rows: np.ndarray, given: np.ndarray, column_details: dict[str, Any]
) -> Dataset:
    """Make the data set of a table's encoded `rows`. `given` holds each row's class, or ""."""
    source, table, label = parsed.source, parsed.table, parsed.label_column
    names, classes = find_classes(table, label, given)
    labels = pd.Index(names).get_indexer(given).astype(np.int32)
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    ids, weights = _collect_ids(parsed), None
    if parsed.edges is not None:
        nodes = next(iter(ids.values()))
        weights = parsed.edges.build_weights(nodes, source.edge_weight, source.decimal)
    details = {
        "label_column": None if label is None else table.names[label],
        "id_columns": [table.names[column] or "id" for column in parsed.id_columns],
        **column_details,
        "totals_rows": parsed.n_totals,
        "rows_by_class": dict(zip(names.tolist(), counts.tolist(), strict=True)),
        "names_fingerprint": digest({name: cells.tolist() for name, cells in ids.items()}),
    }
    return Dataset(
        rows=rows,
        labels=labels,
        classes=classes,
        split=split_by_label(labels),
        fingerprint=digest(rows, None if weights is None else rows_digest(weights)),
        groups=None if parsed.group_column is None else _read_groups(table, parsed.group_column),
        weights=weights,
        origin=TableOrigin(
            ids,
            given,
            frame_index=table.frame_index,
            probabilities=source.probabilities,
            title=printable(table.path.name),
            details=details,
            exports=True,
            scored_as=None if classes.dtype == names.dtype else names,  # Reports name them as text.
        ),
    )


def split_dataset(dataset: Dataset, parsed: ParsedTable, seed: int) -> Dataset:
    """Choose the test rows: by the table's split column if it has one, and otherwise at random."""
    if parsed.split_column is None:
        return replace(dataset, holdout=Holdout(parsed.source.holdout, seed)).with_test_rows()
    return replace(dataset, split=_read_split(parsed.table, parsed.split_column, dataset.labels))
