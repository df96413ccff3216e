"""The encoder of tables and arrays."""

from dataclasses import dataclass, field, replace
from typing import Any

from measureprop.core.dataset import Dataset
from measureprop.features.loading import Context, Source
from measureprop.tables.kinds import NUMBERS
from measureprop.utils.checks import InputError


def _preprocessing(dataset: Dataset) -> dict[str, Any]:
    names = dataset.origin.column_names
    return dataset.origin.preprocessing or ({"columns": names} if names else {})


def _load(source: Source | Dataset, context: Context) -> Dataset:
    if not isinstance(source, Dataset):
        return source.load(context)
    return source if source.origin.encoder else source.with_own_rows()


def _with_columns_of_model(dataset: Dataset, learnt: dict[str, Any]) -> Dataset:
    """Put the named columns in the model's order. Raise if the model needs other columns.

    `learnt` is the model's preprocessing.
    """
    own = _preprocessing(dataset)
    encoded = learnt.get("encoded_columns", [])
    if "encoded_columns" in own and own["encoded_columns"] == encoded:
        return dataset
    if others := [column["name"] for column in encoded if column["kind"] != NUMBERS]:
        raise InputError(
            f"The model encodes the column {others[0]!r} of its table, so it can't take rows of "
            "numbers. Give it a data frame or a table with the same column names."
        )
    names, wanted = own.get("columns"), learnt.get("columns")
    if not names or not wanted or names == wanted or len(names) != dataset.rows.shape[1]:
        return dataset
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"The model needs the column {missing[0]!r}, which {dataset.title} lacks.")
    rows = dataset.rows[:][:, [names.index(name) for name in wanted]]
    return replace(dataset, rows=rows).with_origin(preprocessing=own | {"columns": wanted})


@dataclass
class RowEncoder:
    """Encodes a table's columns as numbers, and puts an array's named columns in order."""

    learnt: dict[str, Any] = field(default_factory=dict)

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        dataset = _load(source, context)
        self.learnt = _preprocessing(dataset)
        return dataset.with_origin(encoder=self)

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        dataset = _load(source, replace(context, preprocessing=self.learnt))
        return _with_columns_of_model(dataset, self.learnt).with_origin(encoder=self)

    @property
    def takes_tables(self) -> bool:
        """Whether a data frame is to be encoded by column name, and not taken as an array."""
        return bool(self.learnt.get("columns"))
