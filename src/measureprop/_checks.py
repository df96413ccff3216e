"""The package's error class, and checks of single settings."""

from __future__ import annotations

import importlib
import inspect
import math
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.random import RandomState

Seed: TypeAlias = "int | RandomState | None"


class InputError(ValueError):
    """Data or settings that can't be used; the message names the cause."""


class UnreachedWarning(UserWarning):
    """Some points have no path to a label, so the graph says nothing about their classes."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blames the first caller outside this package."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("measureprop."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def check_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    whole: bool = False,
    optional: bool = False,
) -> None:
    """Refuse anything but a finite number within these limits."""
    if value is None and optional:
        return
    number: Any = value
    if (
        isinstance(value, Integral if whole else Real)
        and not isinstance(value, bool)
        and math.isfinite(number)
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (at_most is None or number <= at_most)
    ):
        return
    limits = {"above": above, "at least": at_least, "at most": at_most}
    wanted = " and ".join(
        f"{word} {limit:g}" for word, limit in limits.items() if limit is not None
    )
    raise InputError(f"{name} must be a {'whole ' if whole else ''}number {wanted}; got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of these words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Refuse anything but a truth value."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """An optional dependency, or a message that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}. Install the '{extra}' extra: "
            f'in a checkout, pip install ".[{extra}]".'
        ) from error
