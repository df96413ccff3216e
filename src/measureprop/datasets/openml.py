"""A classification data set of OpenML, which scikit-learn downloads and keeps in its cache."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from typing import Any

import pandas as pd
import sklearn

from measureprop.core.dataset import Dataset
from measureprop.datasets.small import encode_benchmark, make_benchmark
from measureprop.features.loading import Context, Source
from measureprop.tables.source import Table
from measureprop.utils.checks import InputError, setting


@dataclass(frozen=True)
class OpenML(Source):
    """The source of `dataset=openml`."""

    id: int | str | None = None
    version: int | None = None
    target: str | None = None

    graph_defaults = Table.graph_defaults

    def _fetch(self) -> Any:
        if not self.id:
            key = setting("dataset.id")
            raise InputError(f"Set {key} to a data set's number or name, such as 31 or credit-g.")
        fetch = partial(
            sklearn.datasets.fetch_openml,
            **{"data_id" if isinstance(self.id, int) else "name": self.id},
            version=self.version or "active",
            target_column=self.target or "default-target",
            n_retries=1,
        )
        try:
            # With pandas 3.1, the fast parser of scikit-learn 1.9 fails on numbers as categories.
            with suppress(TypeError):
                return fetch()
            return fetch(parser="liac-arff")
        except (OSError, ValueError, KeyError, HTTPException) as error:
            raise InputError(f"Can't fetch {self.id} from OpenML: {error}") from error

    def load(self, context: Context) -> Dataset:
        fetched = self._fetch()
        X, y = fetched.data, fetched.target
        title = "{name} (OpenML {id})".format(**fetched.details)
        # The fetcher gives a nominal column as categories or as text, even if it looks numeric.
        if y is None or y.ndim != 1 or (pd.api.types.is_numeric_dtype(y) and not self.target):
            key = setting("dataset.target")
            raise InputError(f"The target of {title} is not one column of classes. Set {key}.")
        if not isinstance(X, pd.DataFrame):  # It is a sparse matrix.
            return make_benchmark(X, y, title)
        # A text column with some numbers, such as ticket IDs, is categorical, not mistyped numbers.
        strings = X.select_dtypes(exclude=["number", "category"])
        codes = [name for name in strings if pd.to_numeric(X[name], "coerce").notna().any()]
        table = Table(
            path=X.assign(**{y.name: y}),
            label_column=y.name,
            categorical_columns=[*X.select_dtypes("category"), *codes, y.name],
            unlabeled="",  # Only a missing value marks an unlabelled row; -1 is often a class.
        )
        return encode_benchmark(table, context, title)
