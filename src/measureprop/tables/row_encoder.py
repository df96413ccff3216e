"""The encoder of tables and arrays."""

import logging
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, starmap

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset
from measureprop.features.loading import Context, Source
from measureprop.tables.arrays import Arrays
from measureprop.tables.assembly import assemble_dataset, split_dataset
from measureprop.tables.columns import (
    Column,
    NumberColumn,
    TextColumn,
    make_column,
)
from measureprop.tables.feature_columns import FeatureColumns
from measureprop.tables.gaps import UnevenColumn, find_uneven_columns, match_gaps
from measureprop.tables.kinds import FEATURE_KINDS
from measureprop.tables.parsed import ParsedTable
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError
from measureprop.utils.text import common_encoding, listed

logger = logging.getLogger(__name__)


@dataclass
class RowEncoder:
    """Encodes a table's columns as numbers, and puts an array's named columns in order.

    Rows of numbers without column names pass through unchanged, and leave `columns` empty.
    """

    columns: list[Column] = field(default_factory=list)  # in the order of the training data
    text_encoding: str = "ascii"  # of the training file, and so of the names of the classes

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
        own = _get_encoder(dataset)
        self.columns, self.text_encoding = own.columns, own.text_encoding
        return self._adopt(dataset)

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        if source.kind == "speech":
            raise InputError("The model is for rows of a table or an array, but this is speech.")
        if not isinstance(source, Table):
            return self._adopt(self._transform_numbers(_load_numbers(source, context)))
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
        features = FeatureColumns(parsed, columns, allow_gaps=True)
        given = parsed.read_labels(check=True)

        uneven = find_uneven_columns(features.values, given, has_edges=parsed.edges is not None)
        for position in [position for position, gaps in uneven.items() if not gaps.is_usable]:
            kinds[position] = "filled in differently on the labelled rows"
            del columns[position], features.columns[position], uneven[position]
        features.check_has_features()
        left_out = {table.names[at]: kind for at, kind in kinds.items() if at not in columns}
        if left_out:
            reasons = [f"{name!r} ({reason})" for name, reason in left_out.items()]
            logger.warning("Left out of the features: %s.", listed(reasons))

        self.columns, self.text_encoding = list(columns.values()), table.encoding
        is_data = ~features.find_blank_rows()
        blocks = [
            column.fit_transform(features.values[position], is_data, context)
            for position, column in features.columns.items()
        ]
        dataset = self._join_blocks(features, blocks, given, left_out, uneven)
        return split_dataset(dataset, parsed, context.seed)

    def _transform_table(self, source: Table, context: Context) -> Dataset:
        parsed = ParsedTable(source, self.columns[0].name)
        columns = {parsed.table.find(column.name): column for column in self.columns}
        fills_gaps = all(c.median is not None for c in self.columns if isinstance(c, NumberColumn))
        features = FeatureColumns(parsed, columns, allow_gaps=fills_gaps)
        given = parsed.read_labels(check=False)
        pairs = [(column, features.values[at]) for at, column in features.columns.items()]
        misread = [column.check_new_values(values, parsed.table) for column, values in pairs]
        blocks = [column.transform(values, context) for column, values in pairs]
        return self._join_blocks(features, blocks, given, {}, {}, np.any(misread, axis=0))

    def _join_blocks(
        self,
        features: FeatureColumns,
        blocks: list[np.ndarray],
        given: np.ndarray,
        left_out: dict[str, str],
        uneven: dict[int, UnevenColumn],
        is_misread: np.ndarray | bool = False,
    ) -> Dataset:
        """Make the data set from each column's block of features."""
        parsed, columns = features.parsed, features.columns
        rows = np.hstack(blocks or [np.zeros((len(given), 1))], dtype=float)
        limits = accumulate((block.shape[1] for block in blocks), initial=0)
        slices = dict(zip(columns, starmap(slice, pairwise(limits)), strict=True))
        lacks_features = features.find_blank_rows() & (parsed.edges is None)
        for position in features.find(TextColumn):  # A text without a known word gives zeros.
            lacks_features &= ~rows[:, slices[position]].any(axis=1)

        details = {"feature_columns": [c.name for c in self.columns]} | features.describe(left_out)
        if parsed.source.holdout or parsed.split_column is not None:  # Otherwise nothing is scored.
            names = parsed.table.names
            details["hidden_values"] = match_gaps(rows, given != "", uneven, slices, names)
        dataset = assemble_dataset(parsed, rows, given, details)
        return replace(dataset, column_scales=features.choose_scales(rows, slices)).with_origin(
            encoder=self,
            column_names=[columns[position].name for position in features.find(NumberColumn)],
            lacks_features=lacks_features | is_misread,
            text_encoding=common_encoding([parsed.table.encoding, self.text_encoding]),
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

    def _adopt(self, dataset: Dataset) -> Dataset:
        """Record that this encoder made the rows. It holds an array's column names from now on."""
        names = dataset.origin.column_names if dataset.origin.encoder else []
        return dataset.with_origin(encoder=self, column_names=names)


def _load_numbers(source: Source | Dataset, context: Context) -> Arrays | Dataset:
    if isinstance(source, Dataset):
        return source if source.origin.encoder else source.with_own_rows()
    return source.load(context)


def _get_encoder(dataset: Dataset) -> RowEncoder:
    """Return the encoder that made a data set or, for the caller's own, one with its names."""
    origin = dataset.origin
    return origin.encoder or RowEncoder([NumberColumn(name=name) for name in origin.column_names])
