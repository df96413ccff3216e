"""Settings that name classes, for an estimator that is given only their numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from measureprop._checks import InputError
from measureprop._text import composed, listed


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
    by_name = {composed(str(name)): value for name, value in values.items()}
    strangers = [name for name in by_name if name not in names]
    if strangers:
        raise InputError(
            f"method.{setting} names {listed(strangers)}, but the classes are {listed(names)}."
        )
    missing = [names[place] for place in given if names[place] not in by_name]
    if missing and setting == "class_proportions":
        raise InputError(f"method.{setting} lacks {listed(missing)}.")
    return {int(place): by_name.get(names[place], 1) for place in given}
