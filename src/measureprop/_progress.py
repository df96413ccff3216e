"""How long library steps report progress and time without printing: the application listens."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_stage_seconds: ContextVar[dict[str, float] | None] = ContextVar("stage_seconds", default=None)


def report_progress(what: str, done: int, total: int) -> None:
    """A total of 0 is unknown."""
    report = listener.get()
    if report:
        report(what, done, total)


def tracked(items: Iterable[Item], what: str, total: int) -> Iterator[Item]:
    """The items, each reported once it has been dealt with."""
    for done, item in enumerate(items, start=1):
        yield item
        report_progress(what, done, total)


@contextmanager
def timing_stages() -> Iterator[dict[str, float]]:
    """Yields the seconds of each `stage` within, which fill in as the stages end."""
    seconds: dict[str, float] = {}
    token = _stage_seconds.set(seconds)
    try:
        yield seconds
    finally:
        _stage_seconds.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """A stage within another is taken off the outer one, so the stages add up to the whole."""
    seconds = _stage_seconds.get()
    if seconds is None:
        seconds = {}
    report_progress(name, 0, 0)
    counted = sum(seconds.values())
    start = time.perf_counter()
    try:
        yield
    finally:
        inner = sum(seconds.values()) - counted
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start - inner
        report_progress(name, 1, 1)
