"""Filtering warnings in the current thread only.

`warnings.catch_warnings` swaps the filters of the whole process. When two threads overlap in it,
one restores the filters of the other, and a warning stays off for good. The filters that this
module installs are permanent instead, and match nothing outside the block that asked for them.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Literal


@dataclass(frozen=True)
class _Rule:
    action: str
    category: type[Warning]
    message: str


_active_rules: ContextVar[tuple[_Rule, ...]] = ContextVar("active_rules", default=())


class _ConditionalCategory(type):
    """The metaclass of a warning category that matches only while its rule is active."""

    rule: _Rule

    def __subclasscheck__(cls, category: type) -> bool:
        return cls.rule in _active_rules.get() and issubclass(category, cls.rule.category)


@cache
def _conditional_category(rule: _Rule) -> type:
    return _ConditionalCategory("MeasurepropFilter", (Warning,), {"rule": rule})


@contextmanager
def filter_warnings(
    action: Literal["ignore", "error"], category: type[Warning] = Warning, message: str = ""
) -> Iterator[None]:
    """Apply a filter, as `warnings.filterwarnings` takes it, to this thread for one block."""
    rule = _Rule(action, category, message)
    token = _active_rules.set((*_active_rules.get(), rule))
    warnings.filterwarnings(action, message, _conditional_category(rule))
    try:
        yield
    finally:
        _active_rules.reset(token)
