"""The feature columns of one table, taken together."""

from typing import Any

import numpy as np

from measureprop.core.column_scales import ColumnScales, TestedColumn
from measureprop.tables.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    TextColumn,
    parse_columns,
)
from measureprop.tables.kinds import are_consecutive, are_names
from measureprop.tables.parsed import ParsedTable
from measureprop.utils.checks import InputError, setting


class FeatureColumns:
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
        source, table, texts = self.parsed.source, self.parsed.table, self.find(TextColumn)
        if source.text_model and not texts:
            raise InputError(
                f"{table.path} has no column of free text for {setting('dataset.text_model')}. "
                f"Name one in {setting('dataset.text_columns')}."
            )
        varies = (len(set(table.text(position)) - {""}) > 1 for position in self.columns)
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
