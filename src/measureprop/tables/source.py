"""The sources of a user's own rows: a table with its settings, and arrays in memory."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from measureprop.core.dataset import Dataset, Origin, split_by_label
from measureprop.core.holdout import Holdout, HoldoutShare, check_holdout
from measureprop.core.labels import encode_labels
from measureprop.core.rows import MatrixLike, check_rows, hash_rows, snapshot_rows
from measureprop.features.loading import Context, Source
from measureprop.tables.cells import normalize_name
from measureprop.tables.dates import DATE_ORDERS
from measureprop.tables.files import read_cells
from measureprop.tables.labels import Markers
from measureprop.tables.numbers import DECIMAL_MARKS
from measureprop.tables.output import ArrayOrigin, TableOrigin
from measureprop.utils.checks import InputError, check_choice, check_flag, setting
from measureprop.utils.text import check_encoding


@dataclass(frozen=True, kw_only=True)
class Table(Source):
    """A table of mixed columns, of which one holds the labels. Make one with `read_table`.

    Parameters
    ----------
    path : str, Path or DataFrame
        A file may be CSV, TSV, JSON lines, xlsx, Parquet or npz.
    label_column : str, optional
        The column of the labels. A table that a fitted model is applied to needs none.
    id_columns : list of str, optional
        Columns that are copied to the output and are not features. By default, those named
        like an id or a row number.
    categorical_columns : list of str, optional
        Columns of numbers that are really codes. Naming the label column here accepts labels that
        look like measurements, or like lists of classes.
    text_columns : list of str, optional
        The columns of free text. By default those whose cells have several words, unless these
        come from a short list of categories.
    text_model : str, optional
        The name or the folder of a sentence encoder, such as "all-MiniLM-L6-v2". It needs the
        `text` extra. By default texts are encoded by TF-IDF.
    split_column : str, optional
        A column that holds train, dev (or validation) or test. It replaces `holdout`.
    group_column : str, optional
        Rows with the same value in this column, such as a patient's visits, are held out together.
        The column is copied to the output and is not a feature. A row with an empty cell is a
        group of its own.
    unlabeled : str, number or list, optional
        What marks an unlabelled row besides an empty cell. By default a usual marker, such as NA.
    sheet, encoding : str, optional
        The sheet of a workbook, and the encoding of a text file that is not UTF-8, UTF-16 or
        Windows-1252.
    decimal : {"auto", "point", "comma"}
        The decimal mark. It is needed only if all of the table's numbers read both ways.
    date_order : {"auto", "dmy", "mdy"}
        Whether the day or the month comes first. It is needed only if no date shows it.
    edges : str, Path or DataFrame, optional
        Your own graph, as pairs of nodes, such as the columns `source` and `target`.
    edge_weight : str, optional
        The column of the edges' weights, or "none". By default the one named like a weight.
    holdout : float or "auto"
        The share of the labels that the model is scored on, before it is fitted on all of them.
        "auto" holds out a fifth or, with up to 1,000 labels, uses five-fold cross-validation.
    probabilities : bool
        Whether the predictions get a column `probability_<class>` for each class.

    Examples
    --------
    >>> import pandas as pd
    >>> from measureprop import Labeller
    >>> frame = pd.DataFrame({"zone": [1, 7, 1, 7], "kind": ["a", "b", None, None]})
    >>> table = Table(path=frame, label_column="kind", categorical_columns="zone")
    >>> Labeller().prepare(table).details["categorical_columns"]
    ['zone']
    """

    path: Any = None
    label_column: str | int | None = None
    id_columns: list[str | int] | str | None = None
    sheet: str | None = None
    decimal: str = "auto"
    encoding: str | None = None
    unlabeled: Markers = None
    edges: Any = None
    holdout: HoldoutShare = "auto"
    categorical_columns: list[str | int] | str | None = None
    date_order: str = "auto"
    edge_weight: str | None = None
    text_columns: list[str | int] | str | None = None
    text_model: str | None = None
    split_column: str | None = None
    group_column: str | int | None = None
    probabilities: bool = False

    graph_defaults = TableOrigin.graph_defaults

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, DECIMAL_MARKS)
        check_choice("date_order", self.date_order, DATE_ORDERS)
        check_holdout(self.holdout)
        check_flag("probabilities", self.probabilities)
        check_encoding(self.encoding)

    def require_labels(self) -> None:
        if self.label_column is None and self.path is not None:  # A missing path is reported first.
            raise InputError(f"Set {setting('dataset.label_column')} to the column of the labels.")


def read_table(
    source: str | Path | pd.DataFrame, label_column: str | int | None = None, **options: Any
) -> Table:
    """Read a file or a data frame of numbers, dates, categories and text, for a `Labeller`.

    The `options` are the parameters of `Table`, which are also the keys of `dataset=table`.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"size": [1.2, 3.4], "colour": ["red", "blue"], "kind": ["a", None]})
    >>> read_table(frame, label_column="kind").path
    <2 rows and 3 columns of DataFrame>
    """
    table = Table(path=source, label_column=label_column, **options)
    is_file = isinstance(source, str | Path) and Path(source).expanduser().is_file()
    if label_column is None and is_file:
        return table  # Its header will be found by the names of the model's columns.
    cells = read_cells(source, [str(label_column)], table.sheet, table.encoding)
    if label_column is not None:
        cells.find(str(label_column))
    return replace(table, path=cells)


def table_with_labels(frame: pd.DataFrame, y: ArrayLike | None, **options: Any) -> Table:
    """Make a table from a frame and separate labels, in which -1, None and NaN mean unlabelled."""
    if y is None:
        return read_table(frame, **options)
    classes, codes = encode_labels(y, -1, len(frame))
    name = "label"
    while name in map(normalize_name, frame.columns):
        name += "'"
    labels = np.append(classes.astype(object), np.array(None))[codes]
    return read_table(frame.assign(**{name: labels}), name, unlabeled="", **options)


@dataclass(frozen=True)
class Arrays(Source):
    """The caller's X and y. `unlabeled`, None or NaN in `y` marks an unlabelled row."""

    X: MatrixLike
    y: Any = None
    unlabeled: object = -1
    holdout: HoldoutShare = "auto"
    origin: Origin = field(default_factory=lambda: ArrayOrigin(title="arrays", exports=True))

    def load(self, context: Context) -> Self:
        return self

    def to_training_set(self, seed: int) -> Dataset:
        """Make a data set to fit on, which needs labels of at least two classes."""
        dataset = Dataset.from_arrays(
            self.X,
            self.y,
            unlabeled=self.unlabeled,
            holdout=self.holdout,
            seed=seed,
            title=self.origin.title,
        )
        if not self.origin.exports:
            return dataset
        # `from_arrays` treats fully labelled rows as a benchmark, but these are the user's own.
        rows, holdout = snapshot_rows(dataset.rows), Holdout(self.holdout, seed)
        return replace(dataset, rows=rows, holdout=holdout, origin=self.origin).with_test_rows()

    def to_new_rows(self) -> Dataset:
        """Make a data set to apply a model to, which needs no labels and has no test rows."""
        rows = check_rows(self.X)
        classes, labels = encode_labels(self.y, self.unlabeled, rows.shape[0])
        return Dataset(
            rows=snapshot_rows(rows),
            labels=labels,
            classes=classes.astype(str) if classes.dtype == object else classes,
            split=split_by_label(labels),
            fingerprint=hash_rows(rows),
            origin=replace(self.origin, exports=True),
        )
