"""The package's error class, checks of settings, and the naming of settings in messages."""

from __future__ import annotations

import importlib
import inspect
import json
import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.random import RandomState

Seed: TypeAlias = "int | RandomState | None"
# A global and not a context variable, because worker threads write messages too.
_on_command_line = False


class InputError(ValueError):
    """Data or settings that can't be used; the message names the cause.

    Examples
    --------
    >>> from measureprop import Runtime
    >>> try:
    ...     Runtime(memory_limit="lots")
    ... except InputError as error:
    ...     print(error)
    memory_limit must be a size such as '8GB'; got 'lots'.
    """


class UnreachedWarning(UserWarning):
    """Some points have no path to a label, so the graph says nothing about their classes.

    Examples
    --------
    >>> from measureprop import MeasurePropagation
    >>> X, y = [[0.0], [1.0], [3.0], [10.0], [11.0]], [0, -1, 1, -1, -1]
    >>> MeasurePropagation(n_neighbors=1).fit(X, y).unreached_.tolist()  # issues this warning
    [False, False, False, True, True]
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points to the first caller outside this package."""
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
    below: float | None = None,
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
        and (below is None or number < below)
        and (at_most is None or number <= at_most)
    ):
        return
    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    phrases = (f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
    wanted = f"{'whole ' if whole else ''}number {' and '.join(phrases)}".rstrip()
    raise InputError(f"{name} must be a {wanted}; got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of these strings."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_text(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{name} must be text, in quotes; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Refuse anything but a boolean."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise a message that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}. Install the '{extra}' extra: "
            f'in a checkout, pip install ".[{extra}]".'
        ) from error


@contextmanager
def use_command_line_names() -> Iterator[None]:
    """Within this block, messages name the command's keys instead of Python's arguments."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def choose_wording(*, python: str, command: str) -> str:
    """Return `command` if measureprop was called from the command line, and else `python`."""
    return command if _on_command_line else python


def setting(key: str, value: object = ...) -> str:
    """Format a setting for a message: `tier='words'` in Python, or `dataset.tier=words`."""
    argument = key.rpartition(".")[2]
    if value is ...:
        return choose_wording(python=argument, command=key)
    typed = f"{key}={value if isinstance(value, str) else json.dumps(value)}"
    needs_quotes = any(character in typed for character in " ?#<[{")
    return choose_wording(
        python=f"{argument}={value!r}", command=f"'{typed}'" if needs_quotes else typed
    )
