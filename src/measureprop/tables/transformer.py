"""Applying the user's scikit-learn transformer to the rows of a table or an array."""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from measureprop.core.dataset import Dataset
from measureprop.core.rows import check_rows, hash_rows
from measureprop.estimators import third_party
from measureprop.estimators.method import inspect_parameters
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError


def _needs_labels(part: Any) -> bool:
    y = inspect_parameters(part.fit).get("y")
    has_tag = isinstance(part, BaseEstimator) and get_tags(part).target_tags.required
    return has_tag or (y is not None and y.default is y.empty)


def _replace_rows(dataset: Dataset, transformer: Any, output: Any) -> Dataset:
    """Return the data set with the transformer's output as its rows, which have no column names."""
    name, n_rows = type(transformer).__name__, len(dataset.labels)
    try:
        rows = check_rows(output)
    except InputError as error:
        raise InputError(f"The features of {name} can't be used. {error}") from None
    if rows.shape[0] != n_rows:
        raise InputError(f"{name} must keep all {n_rows:,} rows, but gave {rows.shape[0]:,}.")
    key = digest(dataset.fingerprint, hash_rows(rows))
    outside = dataset.outside and transform_rows(dataset.outside, transformer)
    changed = replace(dataset, rows=rows, fingerprint=key, column_scales=None, outside=outside)
    return changed.with_origin(column_names=[])


def transform_rows(dataset: Dataset, transformer: Any) -> Dataset:
    """Apply a fitted transformer to new rows."""
    if not hasattr(transformer, "transform"):
        name = type(transformer).__name__
        raise InputError(f"{name} has no transform, so it can't be applied to new rows.")
    with third_party.refusals_as_input_errors(transformer):
        output = transformer.transform(third_party.copy_rows(dataset.rows))
    return _replace_rows(dataset, transformer, output)


def fit_transformer(dataset: Dataset, transformer: Any) -> Dataset:
    """Fit a copy on the graph's rows, without labels. The result's encoder holds that copy."""
    if not dataset.has_features:
        raise InputError(f"{dataset.title} has only edges, and no features to transform.")
    fitted, rows = clone(transformer, safe=False), third_party.copy_rows(dataset.rows)
    third_party.seed_unseeded(fitted, 0)  # All seeds of an experiment share their features.
    with stage("features"), third_party.refusals_as_input_errors(fitted):
        try:
            if hasattr(fitted, "fit_transform"):
                output = fitted.fit_transform(rows)
            else:
                fitted.fit(rows)
                output = fitted.transform(third_party.copy_rows(dataset.rows))
        except (TypeError, ValueError, AttributeError) as error:
            # Checking before the fit would refuse steps that make targets for an inner model.
            part = next(filter(_needs_labels, third_party.list_estimators(fitted)), None)
            if part is not None or "requires y" in str(error):  # as SelectKBest's error does
                name = type(fitted if part is None else part).__name__
                raise InputError(
                    f"{name} needs labels, but features are fitted without them, "
                    "so that no held-out label leaks into a score. Put it in a Pipeline before a "
                    "classifier, and use that as the method."
                ) from error
            raise
        encoder = replace(dataset.origin.encoder, transformer=fitted)
        return _replace_rows(dataset, fitted, output).with_origin(encoder=encoder)
