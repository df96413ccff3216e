"""Settings that name classes, for an estimator that is given only their numbers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import yaml

from measureprop._checks import InputError
from measureprop._text import listed, typed_mapping
from measureprop.app.arguments import CLASS_SETTINGS
from measureprop.datasets.spelling import matching_names


def with_class_mappings(node: dict[str, Any]) -> dict[str, Any]:
    """A method's settings, with those mappings read that the command line passed on as text."""
    read = dict(node)
    for setting in CLASS_SETTINGS:
        text = node.get(setting)
        if isinstance(text, str) and text.startswith("{"):
            pairs = typed_mapping(text, f"method.{setting}", "{rare:5,common:1}")
            try:
                read[setting] = {name: float(value) for name, value in pairs.items()}
            except ValueError:
                raise InputError(
                    f"method.{setting}={text} needs a number for each class."
                ) from None
    return read


def _as_written(key: object, names: list[str], setting: str) -> str:
    """YAML reads the key `yes` as True and `1.10` as 1.1. Find the class that was meant."""
    if isinstance(key, str):
        return key
    alike = []
    for name in names:
        with suppress(yaml.YAMLError, ValueError):
            value = yaml.safe_load(name)
            if value == key and type(value) is type(key):
                alike.append(name)
    if len(alike) > 1:
        raise InputError(f"In method.{setting}, {key} may be {listed(alike)}. Put it in quotes.")
    return alike[0] if alike else str(key)


def keyed_by_place(
    setting: str, values: dict[Any, Any] | list[Any], classes: np.ndarray, given: np.ndarray
) -> dict[int, Any]:
    """A list follows `classes`. Only the places `given`, which have labels, are kept."""
    names = [str(name) for name in classes]
    if isinstance(values, list):
        if len(values) != len(names):
            raise InputError(
                f"method.{setting} has {len(values)} values, but the classes are {listed(names)}."
            )
        values = dict(zip(names, values, strict=True))
    written = {_as_written(key, names, setting): value for key, value in values.items()}
    matches = matching_names(written, names)
    strangers = [name for name in written if name not in matches]
    if strangers:
        raise InputError(
            f"method.{setting} names {listed(strangers)}, but the classes are {listed(names)}."
        )
    by_name = {matches[name]: value for name, value in written.items()}
    missing = [names[place] for place in given if names[place] not in by_name]
    if missing and setting == "class_proportions":
        raise InputError(f"method.{setting} lacks {listed(missing)}.")
    return {int(place): by_name.get(names[place], 1) for place in given}
