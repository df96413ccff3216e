"""The encoding of a table, as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from measureprop.core.labels import encode_labels
from measureprop.core.rows import Rows
from measureprop.features.loading import Context
from measureprop.graph.space import Space
from measureprop.runtime.cache import Cache
from measureprop.runtime.settings import Runtime
from measureprop.tables.row_encoder import RowEncoder
from measureprop.tables.source import Table, table_with_labels
from measureprop.utils.checks import InputError


def _make_context() -> Context:
    return Context(Cache(None), n_threads=Runtime().n_threads)


@dataclass(kw_only=True, eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a data frame's columns as a `Labeller` does for its graph.

    Gaps take their column's median, numbers and dates are standardised, and rows of different
    categories are one unit apart. Texts become rows of unit length, and ids are dropped. If `fit`
    is given the labels, it also drops columns that are filled only on the labelled rows, and sets
    irrelevant categories, dates and texts to zero.

    Parameters
    ----------
    id_columns, categorical_columns, text_columns, text_model, decimal, date_order
        As in `Table`.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"mass": ["2 kg", "4 kg", None, "3 kg"], "side": list("LRLR")})
    >>> TableEncoder().set_output(transform="pandas").fit_transform(frame).round(1)
       mass  side=r
    0  -1.4    -0.5
    1   1.4     0.5
    2   0.0    -0.5
    3   0.0     0.5
    """

    id_columns: list[str | int] | str | None = None
    categorical_columns: list[str | int] | str | None = None
    text_columns: list[str | int] | str | None = None
    text_model: str | None = None
    decimal: str = "auto"
    date_order: str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _to_frame(self, X: Any, *, fitting: bool) -> pd.DataFrame:
        """Return X as a frame. A frame's columns are found by name, and an array's by position."""
        if isinstance(X, pd.DataFrame | pd.Series):
            frame = pd.DataFrame(X).reset_index(drop=True)
            if fitting:
                validate_data(self, frame, skip_check_array=True)
            return frame
        if not fitting and hasattr(self, "feature_names_in_"):
            raise InputError("The encoder was fitted on named columns, so X must be a data frame.")
        options = {"dtype": None, "ensure_all_finite": False, "ensure_min_samples": 1 + fitting}
        X = validate_data(self, X, reset=fitting, **options)
        if X.dtype == object and not all(map(pd.api.types.is_scalar, X.flat)):
            raise TypeError("Each cell of the argument must be a string, a date or a number.")
        return pd.DataFrame(X)

    def _make_table(self, frame: pd.DataFrame, y: np.ndarray | None) -> Table:
        return table_with_labels(frame, y, holdout=0, **self.get_params())

    def _fit(self, X: Any, y: ArrayLike | None) -> Rows:
        frame = self._to_frame(X, fitting=True)
        # Converting y to class codes lets regression targets pass the label checks.
        table = self._make_table(frame, encode_labels(y, -1, len(frame))[1])
        encoder = RowEncoder()
        dataset = encoder.fit_transform(table, _make_context())
        columns, scales = dataset.column_scales, None
        if columns is not None:
            irrelevant = [] if y is None else columns.find_irrelevant(dataset.rows, dataset.labels)
            scales = columns.exclude(irrelevant)
        self.encoder_ = encoder
        self.space_ = Space.fit(dataset.rows, covariance="diagonal", column_scales=scales)
        return dataset.rows

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Learn each column's kind, median, categories and scale."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: pd.DataFrame, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return the encoded rows. Each distinct text is encoded only once."""
        rows = self._fit(X, y)
        return self.space_.embed(rows)

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Return the encoded rows, of shape (n_samples, n_features_out)."""
        check_is_fitted(self)
        table = self._make_table(self._to_frame(X, fitting=False), None)
        return self.space_.embed(self.encoder_.transform(table, _make_context()).rows)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the numbers, then `column=category`, and then `text[0]` and so on."""
        check_is_fitted(self)
        columns = sorted(self.encoder_.columns, key=lambda column: column.sort_key)
        return np.array([name for column in columns for name in column.feature_names], object)
