"""The encoder of tables and arrays."""

import logging
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
import pandas as pd

from measureprop.core.column_scales import ColumnScales, TestedColumn
from measureprop.core.dataset import Dataset, split_by_label
from measureprop.core.holdout import Holdout
from measureprop.core.rows import hash_rows
from measureprop.features.loading import Context, Source
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import row_blocks
from measureprop.tables.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    TextColumn,
    make_column,
    parse_columns,
)
from measureprop.tables.gaps import UnevenColumn, find_uneven_columns, match_gaps
from measureprop.tables.kinds import FEATURE_KINDS, are_consecutive, are_names
from measureprop.tables.labels import find_classes
from measureprop.tables.output import TableOrigin
from measureprop.tables.parsed import ParsedTable, read_split
from measureprop.tables.source import Arrays, Table
from measureprop.tables.transformer import transform_rows
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import common_encoding, escape_name, join_names

STACKED_ROWS = 1024  # the number of rows whose features are joined at a time

logger = logging.getLogger(__name__)


class _FeatureColumns:
    """A table's feature columns and their parsed values, by position, in the features' order."""

    def __init__(self, parsed: ParsedTable, columns: dict[int, Column], allow_gaps: bool) -> None:
        self.parsed = parsed
        self.columns = dict(sorted(columns.items(), key=lambda item: item[1].sort_key))
        values = parse_columns(parsed.table, self.columns, parsed.source, allow_gaps=allow_gaps)
        self.values = parsed.drop_totals(values)

    def find(self, kind: type[Column]) -> list[int]:
        return [position for position, column in self.columns.items() if isinstance(column, kind)]

    def find_blank_rows(self) -> np.ndarray:
        """Mark the rows, such as a footnote, that have neither a number nor a category."""
        is_blank = np.ones(len(self.parsed.table.cells), bool)
        for position in self.find(NumberColumn):
            is_blank &= np.isnan(self.values[position])
        for position in self.find(CategoryColumn):
            is_blank &= self.values[position] == ""
        return is_blank

    def check_has_features(self) -> None:
        """Raise if the columns can't tell any rows apart, or `text_model` has nothing to encode."""
        source, table, texts = self.parsed.source, self.parsed.table, self.find(TextColumn)
        if source.text_model and not texts:
            raise InputError(
                f"{table.path} has no column of free text for {setting('dataset.text_model')}. "
                f"Name one in {setting('dataset.text_columns')}."
            )
        varies = (np.sum(table.distinct_texts(at).values != "") > 1 for at in self.columns)
        if source.edges is None and not any(varies):
            kinds = self.parsed.kinds | dict.fromkeys(self.columns, "the same or empty throughout")
            reasons = "".join(f" {table.names[at]!r} is {why}." for at, why in [*kinds.items()][:5])
            raise InputError(
                f"{table.path} has no feature columns.{reasons} "
                f"Add some, or give a graph in {setting('dataset.edges')}."
            )
        for position in texts:
            column, values = self.columns[position], self.values[position]
            if len(set(values[~column.find_gaps(values)])) < 2:
                raise InputError(
                    f"{table.path}: the texts in the column {column.name!r} are all empty or "
                    "identical, so they can't tell any rows apart."
                )

    def describe(self, left_out: dict[str, str]) -> dict[str, Any]:
        """Say how the columns were read, for result.json."""
        names, kinds = self.parsed.table.names, self.parsed.kinds
        n_gaps = {names[at]: int(np.isnan(self.values[at]).sum()) for at in self.find(NumberColumn)}
        return {
            "categorical_columns": [names[at] for at in self.find(CategoryColumn)],
            "text_columns": [names[at] for at in self.find(TextColumn)],
            "date_columns": [self.columns[at].name for at in self.find(DateColumn)],
            "missing_values": {name: count for name, count in n_gaps.items() if count},
            "left_out_columns": left_out,
            "unused_columns": list({names[at]: None for at in kinds if at not in self.columns}),
            "has_features": bool(self.columns),
        }

    def choose_scales(self, rows: np.ndarray, slices: dict[int, slice]) -> ColumnScales | None:
        """Choose how much each feature counts in distances. Returns None for plain numbers."""
        scales = np.full(rows.shape[1], np.nan)
        tested, texts = [], []
        n_texts = len(self.find(TextColumn))
        for position, column in self.columns.items():
            features = slices[position]
            if isinstance(column, TextColumn):  # Together, the texts weigh as much as the rest.
                scales[features] = (max(len(self.columns) - n_texts, 1) / n_texts) ** 0.5
                is_name = are_names(self.values[position])
                texts.append(TestedColumn(column.name, features, is_ordered=False, is_name=is_name))
                continue
            distinct = np.unique(rows[:, features.start])
            if isinstance(column, CategoryColumn) or len(distinct) == 2:
                # Different categories are one unit apart. One-hot rows differ in two features.
                is_one_hot = features.stop - features.start > 1
                scales[features] = 0.5**0.5 if is_one_hot else 1 / (np.ptp(distinct) or 1)
                tested.append(TestedColumn(column.name, features, is_ordered=False))
            elif isinstance(column, DateColumn) or are_consecutive(rows[:, features.start]):
                tested.append(TestedColumn(column.name, features, is_ordered=True))
        return ColumnScales(scales, tested, texts) if tested or texts else None


@dataclass
class RowEncoder:
    """Encodes a table's columns as numbers, and puts an array's named columns in order.

    Rows of numbers without column names pass through unchanged, and leave `columns` empty.
    """

    columns: list[Column] = field(default_factory=list)  # in the order of the training data
    text_encoding: str = "ascii"  # of the training file, and so of the names of the classes
    transformer: Any = None  # the user's fitted features, which `fit_transformer` adds afterwards

    @property
    def takes_tables(self) -> bool:
        """Whether a data frame is to be encoded by column name, and not taken as an array."""
        return bool(self.columns)

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        if isinstance(source, Source):
            source.require_labels()
        if isinstance(source, Table):
            return self._fit_table(source, context)
        data = _load_numbers(source, context)
        dataset = data.to_training_set(context.seed) if isinstance(data, Arrays) else data
        earlier = _get_encoder(dataset)
        self.columns, self.text_encoding = earlier.columns, earlier.text_encoding
        return self._attach(dataset)

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        earlier = source.origin.encoder if isinstance(source, Dataset) else None
        applied = getattr(earlier, "transformer", None)
        if isinstance(source, Dataset) and applied is not None:
            if applied is not self.transformer:
                raise InputError("These rows hold another fit's features. Pass the data itself.")
            return source
        dataset = self._encode_new_rows(source, context)
        if self.transformer is None:
            return dataset
        return transform_rows(dataset, self.transformer)

    def _encode_new_rows(self, source: Source | Dataset, context: Context) -> Dataset:
        if source.kind == "speech":
            raise InputError("The model is for rows of a table or an array, but this is speech.")
        if not isinstance(source, Table):
            return self._attach(self._transform_numbers(_load_numbers(source, context)))
        if self.columns:
            return self._transform_table(source, context)
        # The model was fitted on an array, so the table has to supply its own encoding.
        return RowEncoder().fit_transform(source, context).with_origin(encoder=self)

    def _fit_table(self, source: Table, context: Context) -> Dataset:
        parsed = ParsedTable(source, str(source.label_column))
        table, kinds = parsed.table, parsed.kinds
        if source.group_column is not None:  # Only new data may lack it.
            table.find(str(source.group_column))
        usable = {position: kind for position, kind in kinds.items() if kind in FEATURE_KINDS}
        columns = {at: make_column(table, at, kind, source) for at, kind in usable.items()}
        features = _FeatureColumns(parsed, columns, allow_gaps=True)
        given = parsed.read_labels(check=True)

        uneven = find_uneven_columns(features.values, given, has_edges=parsed.edges is not None)
        for position in [position for position, gaps in uneven.items() if not gaps.is_usable]:
            kinds[position] = "filled in differently on the labelled rows"
            del columns[position], features.columns[position], uneven[position]
        features.check_has_features()
        left_out = {table.names[at]: kind for at, kind in kinds.items() if at not in columns}
        if left_out:
            reasons = [f"{name!r} ({reason})" for name, reason in left_out.items()]
            logger.warning("Left out of the features: %s.", join_names(reasons))

        self.columns, self.text_encoding = list(columns.values()), table.encoding
        is_data = ~features.find_blank_rows()
        blocks = [
            column.fit_transform(features.values[position], is_data, context)
            for position, column in features.columns.items()
        ]
        dataset = self._make_dataset(features, blocks, given, left_out, uneven)
        if parsed.split_column is None:
            return replace(dataset, holdout=Holdout(source.holdout, context.seed)).with_test_rows()
        return replace(dataset, split=read_split(table, parsed.split_column, dataset.labels))

    def _transform_table(self, source: Table, context: Context) -> Dataset:
        parsed = ParsedTable(source, self.columns[0].name)
        columns = {parsed.table.find(column.name): column for column in self.columns}
        fills_gaps = all(c.median is not None for c in self.columns if isinstance(c, NumberColumn))
        features = _FeatureColumns(parsed, columns, allow_gaps=fills_gaps)
        given = parsed.read_labels(check=False)
        pairs = [(column, features.values[at]) for at, column in features.columns.items()]
        misread = [column.check_new_values(values, parsed.table) for column, values in pairs]
        blocks = [column.transform(values, context) for column, values in pairs]
        return self._make_dataset(features, blocks, given, {}, {}, np.any(misread, axis=0))

    def _make_dataset(
        self,
        features: _FeatureColumns,
        blocks: list[np.ndarray],
        given: np.ndarray,
        left_out: dict[str, str],
        uneven: dict[int, UnevenColumn],
        is_misread: np.ndarray | bool = False,
    ) -> Dataset:
        """Make the data set from each column's block of features, and each row's class or "".

        `left_out` gives the reason for each unused column. `is_misread` marks the new rows that
        would be mistaken for another category.
        """
        parsed, columns = features.parsed, features.columns
        source, table, label_column = parsed.source, parsed.table, parsed.label_column
        rows = _stack_blocks(blocks or [np.zeros((len(given), 1))])
        limits = accumulate((block.shape[1] for block in blocks), initial=0)
        slices = dict(zip(columns, starmap(slice, pairwise(limits)), strict=True))
        lacks_features = features.find_blank_rows() & (parsed.edges is None)
        for position in features.find(TextColumn):  # A text without a known word gives zeros.
            lacks_features &= ~rows[:, slices[position]].any(axis=1)

        names, classes = find_classes(table, label_column, given)
        labels = pd.Index(names).get_indexer(given).astype(np.int32)
        counts = np.bincount(labels[labels >= 0], minlength=len(names))
        ids, weights = parsed.read_ids(), None
        if parsed.edges is not None:
            nodes = next(iter(ids.values()))
            weights = parsed.edges.build_weights(nodes, source.edge_weight, source.decimal)
        details = {
            "label_column": None if label_column is None else table.names[label_column],
            "id_columns": [table.names[column] or "id" for column in parsed.id_columns],
            "feature_columns": [column.name for column in self.columns],
            **features.describe(left_out),
        }
        if source.holdout or parsed.split_column is not None:  # Otherwise nothing is scored.
            details["hidden_values"] = match_gaps(rows, given != "", uneven, slices, table.names)
        details |= {
            "totals_rows": parsed.n_totals,
            "rows_by_class": dict(zip(names.tolist(), counts.tolist(), strict=True)),
            "names_fingerprint": digest({name: cells.tolist() for name, cells in ids.items()}),
        }
        origin = TableOrigin(
            ids,
            given,
            frame_index=table.frame_index,
            probabilities=source.probabilities,
            lacks_features=lacks_features | is_misread,
            title=escape_name(table.path.name),
            details=details,
            exports=True,
            encoder=self,
            column_names=[columns[position].name for position in features.find(NumberColumn)],
            text_encoding=common_encoding([table.encoding, self.text_encoding]),
            scored_as=None if classes.dtype == names.dtype else names,  # Reports name them as text.
        )
        return Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split_by_label(labels),
            fingerprint=digest(rows, None if weights is None else hash_rows(weights)),
            groups=parsed.read_groups(),
            weights=weights,
            column_scales=features.choose_scales(rows, slices),
            origin=origin,
        )

    def _transform_numbers(self, data: Arrays | Dataset) -> Dataset:
        """Check that rows of numbers suit the model, and put any named columns in its order."""
        if isinstance(data, Dataset) and _get_encoder(data).columns == self.columns:
            return data
        for column in self.columns:
            if type(column) is not NumberColumn or column.unit:
                raise InputError(
                    f"The model encodes the column {column.name!r} of its table, so it can't take "
                    "rows of numbers. Give it a data frame or a table with the same column names."
                )
        if isinstance(data, Arrays):
            if self.columns and isinstance(data.X, pd.DataFrame):
                order = self._find_columns(list(map(str, data.X.columns)), data.origin.title)
                data = replace(data, X=data.X.iloc[:, order])
            return data.to_new_rows()
        names = [column.name for column in _get_encoder(data).columns]
        if not self.columns or len(names) != data.rows.shape[1]:
            return data
        order = self._find_columns(names, data.title)
        is_in_order = order == list(range(len(names)))
        return data if is_in_order else replace(data, rows=data.rows[:][:, order])

    def _find_columns(self, names: list[str], title: str) -> list[int]:
        """Return the position among `names` of each of the model's columns."""
        wanted = [column.name for column in self.columns]
        if names == wanted:  # This also holds for names that repeat.
            return list(range(len(names)))
        positions = {name: position for position, name in enumerate(names)}
        if missing := [name for name in wanted if name not in positions]:
            raise InputError(f"The model needs the column {missing[0]!r}, which {title} lacks.")
        return [positions[name] for name in wanted]

    def _attach(self, dataset: Dataset) -> Dataset:
        """Make this the data set's encoder.

        An array's column names move from its origin to the encoder, since `Coverage` takes an
        origin with names for a table, whose columns each have a unit of their own.
        """
        names = dataset.origin.column_names if dataset.origin.encoder else []
        return dataset.with_origin(encoder=self, column_names=names)


def _stack_blocks(blocks: list[np.ndarray]) -> np.ndarray:
    """Join the columns' features, a few rows at a time so that the writes stay in the cache."""
    rows = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)))
    for part in row_blocks(len(rows), STACKED_ROWS):
        np.concatenate([block[part] for block in blocks], axis=1, out=rows[part])
    return rows


def _load_numbers(source: Source | Dataset, context: Context) -> Arrays | Dataset:
    if isinstance(source, Dataset):
        return source if source.origin.encoder else source.with_own_rows()
    return source.load(context)


def _get_encoder(dataset: Dataset) -> RowEncoder:
    """Return a data set's encoder. One from `from_arrays` gets an encoder of its column names."""
    origin = dataset.origin
    return origin.encoder or RowEncoder([NumberColumn(name=name) for name in origin.column_names])
