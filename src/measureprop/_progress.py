"""How long library steps report progress without printing: the application installs a listener."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def tracked(items: Iterable[Item], what: str, total: int) -> Iterator[Item]:
    report = listener.get()
    for done, item in enumerate(items, start=1):
        yield item
        if report:
            report(what, done, total)
