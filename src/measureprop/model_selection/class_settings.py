"""Matching the keys of `class_weight` and `class_proportions` to a data set's classes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import yaml

from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.third_party import CLASS_SETTINGS, list_estimators, list_params
from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import match_names
from measureprop.utils.text import join_names


def _recover_name(key: object, classes: np.ndarray, what: str) -> str:
    """Return the key as the user wrote it. The command reads `yes` as True, and `1.10` as 1.1."""
    if isinstance(key, str):
        return key
    alike = []
    for label in classes.tolist():
        with suppress(yaml.YAMLError, ValueError):
            value = yaml.safe_load(str(label))
            if label == key or (value == key and type(value) is type(key)):
                alike.append(str(label))
    if len(alike) > 1:
        raise InputError(f"In {what}, {key} may be {join_names(alike)}. Put it in quotes.")
    return alike[0] if alike else str(key)


def match_classes(name: str, values: Any, classes: np.ndarray) -> Any:
    """Return the setting `name` with exactly the data's classes as keys.

    A list has a value for each class. None and strings such as "balanced" are returned unchanged.
    """
    if not isinstance(values, Mapping) and np.ndim(values) != 1:
        return values
    what, by_text = setting(f"method.{name}"), {str(label): label for label in classes.tolist()}
    known = f"the classes are {join_names([*by_text])}"
    if not isinstance(values, Mapping):
        if len(values) != len(classes):
            raise InputError(f"{what} has {len(values)} values, but {known}.")
        return dict(zip(classes.tolist(), values, strict=True))
    written = {_recover_name(key, classes, what): value for key, value in values.items()}
    matches = match_names(written, by_text)
    if unknown := [text for text in written if text not in matches]:
        raise InputError(f"{what} names {join_names(unknown)}, but {known}.")
    return {by_text[matches[text]]: value for text, value in written.items()}


def restrict_to_labels(name: str, values: Any, classes: np.ndarray, y: np.ndarray) -> Any:
    """Like `match_classes`, but the keys are the classes that occur in `y`, in their order."""
    values = match_classes(name, values, classes)
    if not isinstance(values, Mapping):
        return values
    present = classes[np.unique(y[y >= 0])].tolist()
    missing = [str(label) for label in present if label not in values]
    if missing and name == "class_proportions":
        raise InputError(f"{setting(f'method.{name}')} lacks {join_names(missing)}.")
    return {label: values.get(label, 1) for label in present}


def list_class_weights(class_weight: Any, classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the weight that a mapping, or None, gives each class that occurs in `y`."""
    weights = restrict_to_labels("class_weight", class_weight or {}, classes, y)
    return np.array(list(weights.values()), float)


def restrict_class_settings(estimator: Any, classes: np.ndarray, y: np.ndarray) -> None:
    """Apply `restrict_to_labels` to an estimator, and to the estimators inside it.

    A third-party classifier may also have class codes as keys, which are left as they are.
    """
    for part in list_estimators(estimator):
        for name, value in list_params(part, deep=False).items():
            if name not in CLASS_SETTINGS or value is None:
                continue
            has_names = isinstance(value, Mapping) and {*map(str, value)} <= {*map(str, classes)}
            if has_names or isinstance(part, PartlyLabelledClassifier):
                part.set_params(**{name: restrict_to_labels(name, value, classes, y)})
