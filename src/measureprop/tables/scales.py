"""Choosing how much each of a table's columns counts in the distance between two rows."""

import numpy as np

from measureprop.core.column_scales import ColumnScales, TestedColumn
from measureprop.tables.columns import Encoding
from measureprop.tables.kinds import CATEGORIES, DATES, are_consecutive, holds_names


def column_scales(encoding: Encoding, rows: np.ndarray) -> ColumnScales | None:
    """Choose how each column counts in distances. Returns None if all are ordinary numbers."""
    scales = np.full(rows.shape[1], np.nan)
    tested = []
    places = encoding.features
    for at, column in (encoding.numeric | encoding.categorical).items():
        features = places[at]
        values = np.unique(rows[:, features.start])
        if column.kind == CATEGORIES or len(values) == 2:
            # Two rows of different categories differ in one feature of two values, or else in two.
            scales[features] = 0.5**0.5 if column.width > 1 else 1 / (np.ptp(values) or 1)
            tested.append(TestedColumn(column.name, features, is_ordered=False))
        elif column.kind == DATES or are_consecutive(rows[:, features.start]):
            tested.append(TestedColumn(column.name, features, is_ordered=True))
    texts, n_others = [], len(encoding.numeric | encoding.categorical)
    for at, column in encoding.textual.items():
        is_name = holds_names(encoding.table, at)
        texts.append(TestedColumn(column.name, places[at], is_ordered=False, is_name=is_name))
        scales[texts[-1].features] = (max(n_others, 1) / len(encoding.textual)) ** 0.5
    return ColumnScales(scales, tested, texts) if tested or texts else None
