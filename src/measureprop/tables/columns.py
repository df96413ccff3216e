"""One class for each kind of feature column. Each learns from its cells, and encodes them.

To add a kind, list it in `kinds.FEATURE_KINDS` and recognise it in `kinds.infer_kind`. Write its
class here, and add it to `make_column` and `parse_columns`. Then give `_FeatureColumns` in
tables/row_encoder.py its gaps and scales, and list what it learns in storage/row_encoder.py.
"""

import logging
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from measureprop.core.coverage import MIN_ROWS_TO_REFUSE
from measureprop.features.loading import Context
from measureprop.features.texts import TextEncoder, encode_texts, fit_text_encoder
from measureprop.tables import kinds
from measureprop.tables.cells import Cells, Distinct
from measureprop.tables.dates import infer_date_order, parse_dates
from measureprop.tables.numbers import count_units, is_gap, parse_numbers, strip_unit
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import join_names, to_nfc

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Column:
    """The base of the kinds of column. `values` is always what `parse_columns` gave for it."""

    sort_key: ClassVar[int]  # Among the features, numbers come first and texts last.

    name: str
    filled_share: float = 1.0  # the share of the training rows that had a value

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def fit_transform(
        self, values: np.ndarray, is_data: np.ndarray, context: Context
    ) -> np.ndarray:
        """Learn the encoding, and apply it. `is_data` is False for rows such as footnotes."""
        raise NotImplementedError

    def transform(self, values: np.ndarray, context: Context) -> np.ndarray:
        """Return the features, of shape (n_rows, n_features)."""
        raise NotImplementedError

    def find_gaps(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def check_new_values(self, values: np.ndarray, table: Cells) -> np.ndarray:
        """Raise if new data doesn't suit the fitted column, and mark any rows it would misread."""
        is_needed = self.filled_share > 0.5 and len(values) >= MIN_ROWS_TO_REFUSE
        if is_needed and self.find_gaps(values).all():
            raise InputError(
                f"{table.path}: the column {self.name!r} is empty, but the model relies on it. "
                "Fill it, or fit a model without it."
            )
        return np.zeros(len(values), bool)


@dataclass(kw_only=True)
class NumberColumn(Column):
    """Numbers, which may all have one unit. Gaps are filled with the median."""

    sort_key = 0

    unit: str | None = None
    median: float | None = None  # The named columns of an array have none, and allow no gaps.

    def fit_transform(
        self, values: np.ndarray, is_data: np.ndarray, context: Context
    ) -> np.ndarray:
        filled = values[~self.find_gaps(values)]
        self.median = float(np.median(filled)) if len(filled) else 0.0
        self.filled_share = len(filled) / len(values)
        return self.transform(values, context)

    def transform(self, values: np.ndarray, context: Context) -> np.ndarray:
        if self.median is not None:
            values = np.where(self.find_gaps(values), self.median, values)
        return values[:, None]

    def find_gaps(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values)


@dataclass(kw_only=True)
class DateColumn(NumberColumn):
    """Dates or times of day, which are parsed into numbers of days."""

    order: str = "auto"  # "dmy" or "mdy", if the training data showed it or the user set it


@dataclass(kw_only=True)
class CategoryColumn(Column):
    """Categories, which are one-hot encoded. A gap is a category too, and is named ""."""

    sort_key = 1

    categories: list[str] = field(default_factory=list)  # those that get a feature each
    other_category: str | None = None  # Of exactly two categories, this one is encoded as 0.

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    def fit_transform(
        self, values: np.ndarray, is_data: np.ndarray, context: Context
    ) -> np.ndarray:
        cells = Distinct.find(values[is_data] if is_data.any() else values)
        counts = cells.convert(kinds.normalize_category).count_rows()
        self.filled_share = 1 - counts[""] / counts.total()
        self.categories = kinds.choose_common_categories(counts) or sorted(counts)[:1]
        if len(counts) == 2:  # One feature is enough to tell two values apart.
            self.categories = self.categories[-1:]
            (self.other_category,) = set(counts) - set(self.categories)
        return self.transform(values, context)

    def transform(self, values: np.ndarray, context: Context) -> np.ndarray:
        return self._find_codes(values)[:, None] == np.arange(len(self.categories))

    def find_gaps(self, values: np.ndarray) -> np.ndarray:
        return kinds.normalize_categories(values) == ""

    def _find_codes(self, values: np.ndarray) -> np.ndarray:
        """Return each row's index in `categories`, or -1. An exact spelling takes precedence."""
        exact = {name: code for code, name in enumerate(self.categories)}
        similar = {kinds.normalize_category(name): code for name, code in exact.items()}

        def find_code(cell: str) -> int:
            code = similar.get(kinds.normalize_category(cell), -1)
            return exact.get(to_nfc(cell).casefold(), code)

        return Distinct.find(values).map(find_code, int)

    def check_new_values(self, values: np.ndarray, table: Cells) -> np.ndarray:
        is_misread = super().check_new_values(values, table)
        names = kinds.normalize_categories(values)
        is_new = (self._find_codes(values) < 0) & (names != self.other_category) & (names != "")
        new = sorted(set(names[is_new]))
        # If only one category is on record, a single other name may be the one encoded as 0.
        known = [name for name in [*self.categories, self.other_category] if name is not None]
        if not new or len(known) == len(new) == 1:
            return is_misread
        if is_new.sum() >= MIN_ROWS_TO_REFUSE and (is_new | (names == "")).all():
            raise InputError(
                f"{table.path}: the model knows none of the categories in the column "
                f"{self.name!r}. They are {join_names(new)}; it knows "
                f"{join_names(sorted(filter(None, known)))}."
            )
        logger.warning("The model doesn't know %s in the column %r.", join_names(new), self.name)
        # A new category is encoded as zeros, and so would be mistaken for `other_category`.
        return is_misread if self.other_category is None else is_new


@dataclass(kw_only=True)
class TextColumn(Column):
    """Free text, encoded by TF-IDF or by a pretrained sentence encoder."""

    sort_key = 2

    model: str | None = field(default=None, compare=False)  # the sentence encoder to fit with
    encoder: TextEncoder = field(init=False, repr=False, compare=False)
    n_features: int = 0

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}[{number}]" for number in range(self.n_features)]

    def fit_transform(
        self, values: np.ndarray, is_data: np.ndarray, context: Context
    ) -> np.ndarray:
        is_empty = self.find_gaps(values)
        texts = np.where(is_empty, "", values)
        self.encoder = fit_text_encoder(texts, context, self.model)
        features = encode_texts(self.encoder, texts, context)
        self.filled_share, self.n_features = float(np.mean(~is_empty)), features.shape[1]
        return features

    def transform(self, values: np.ndarray, context: Context) -> np.ndarray:
        return encode_texts(self.encoder, np.where(self.find_gaps(values), "", values), context)

    def find_gaps(self, values: np.ndarray) -> np.ndarray:
        return np.array([is_gap(cell) for cell in values])


def make_column(table: Cells, position: int, kind: str, source: Table) -> Column:
    """Make the unfitted column of one of `kinds.FEATURE_KINDS`."""
    name = table.names[position]
    match kind:
        case kinds.AMOUNTS:
            ((unit, _),) = count_units(table.distinct_texts(position).count_rows()).most_common(1)
            return NumberColumn(name=name, unit=unit)
        case kinds.DATES:
            return DateColumn(name=name, order=infer_date_order(table, position, source.date_order))
        case kinds.CATEGORIES:
            return CategoryColumn(name=name)
        case kinds.FREE_TEXT:
            return TextColumn(name=name, model=source.text_model)
    return NumberColumn(name=name)


def parse_columns(
    table: Cells, columns: dict[int, Column], source: Table, *, allow_gaps: bool = True
) -> dict[int, np.ndarray]:
    """Return the values by position: floats with NaN for numbers and dates, and otherwise text."""
    advice = (
        f"Correct the cells, or name the column in {setting('dataset.categorical_columns')} or, if "
        f"it is not a feature, in {setting('dataset.id_columns')}."
    )
    values, numeric = {}, []
    for position, column in columns.items():
        if isinstance(column, DateColumn):
            # An order that the cells show overrides the setting, which overrides the fitted one.
            default = column.order if source.date_order == "auto" else source.date_order
            order = infer_date_order(table, position, default)
            values[position] = parse_dates(table, position, order, advice)
        elif isinstance(column, NumberColumn):
            numeric.append(position)
            if column.unit:
                strip_unit(table, position, column.unit, advice)
        else:
            values[position] = table.text(position)
    # The numbers are parsed together, because one decimal mark must fit the whole table.
    numbers = parse_numbers(table, numeric, source.decimal, advice, gaps=allow_gaps)
    values.update(zip(numeric, numbers.T, strict=True))
    return {position: values[position] for position in columns}
