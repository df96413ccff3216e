"""Recognising features of text, in which a row's direction matters, and its length doesn't."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.utils.extmath import row_norms

from measureprop.core.rows import Matrix, Rows, sample_rows, values_per_row

SAMPLE_VALUES = 1 << 22  # the default size of a sample
MIN_TEXT_COLUMNS = 50  # Fewer features are never taken for word counts or embeddings.
MAX_FILLED_SHARE = 0.1  # Word counts have a smaller share of non-zero values.
TEXT_WEIGHT = 10  # Beside standardised numbers, rows of unit length would be regularised too much.


def sample_of(rows: Rows, n_values: int = SAMPLE_VALUES) -> Matrix:
    """Return a seeded sample as floats: about `n_values` values, but at least 500 rows."""
    count = max(n_values // values_per_row(rows), 500)
    return rows[sample_rows(rows.shape[0], count)].astype(float)


def are_counts(rows: Rows) -> bool:
    """Return whether the features are like word counts: many, mostly zero, and never negative."""
    if rows.shape[1] < MIN_TEXT_COLUMNS:
        return False
    sample = sample_of(rows, 0)
    filled = (sample != 0).sum(axis=0) / sample.shape[0]
    # A table of many categories is mostly zero too, but its numbers are filled throughout.
    has_numbers = not sp.issparse(sample) and filled.max() > 0.9
    return bool(sample.min() >= 0 and filled.mean() < MAX_FILLED_SHARE and not has_numbers)


def have_unit_length(rows: Rows) -> bool:
    """Return whether the features are like embeddings: many, and of length 1 unless all zero."""
    if rows.shape[1] < MIN_TEXT_COLUMNS:
        return False
    lengths = row_norms(sample_of(rows, 0))
    return bool(np.allclose(lengths[lengths > 0], 1, atol=0.01))


def make_linear_scaler(rows: Rows, texts: list[slice]) -> Any:
    """Return the transformer to put before a linear model. `texts` are the features of text."""
    standard = sklearn.preprocessing.StandardScaler(with_mean=not sp.issparse(rows))
    parts = [
        (f"text {number}", sklearn.preprocessing.Normalizer(), features)
        for number, features in enumerate(texts)
    ]
    weights = {name: TEXT_WEIGHT for name, *_ in parts}
    if not parts:
        return standard
    return sklearn.compose.ColumnTransformer(parts, remainder=standard, transformer_weights=weights)


def hide_text_from(estimator: Any, texts: list[slice]) -> "sklearn.pipeline.Pipeline":
    """Return a pipeline that hides the features of text, which come last, from the estimator."""
    others = sklearn.compose.ColumnTransformer(
        [("others", "passthrough", slice(0, texts[0].start))]
    )
    return sklearn.pipeline.make_pipeline(others, estimator)
