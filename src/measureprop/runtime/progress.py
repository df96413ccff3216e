"""Reporting the progress of long steps, and timing the stages of a job."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

QUIET_SECONDS = 2.0  # Work that ends sooner shows no progress line.
REDRAW_SECONDS = 0.25

Item = TypeVar("Item")
_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_stage_seconds: ContextVar[dict[str, float] | None] = ContextVar("stage_seconds", default=None)


def report_progress(what: str, done: int, total: int) -> None:
    """Report how much of a step is done. A total of 0 means that it is unknown."""
    if report := _listener.get():
        report(what, done, total)


def track_progress(items: Iterable[Item], what: str, total: int) -> Iterator[Item]:
    """Yield the items, and report progress after each one."""
    for done, item in enumerate(items, start=1):
        yield item
        report_progress(what, done, total)


@contextmanager
def show_progress(enabled: bool | None = None) -> Iterator[None]:
    """Show the running steps on standard error: by default in a terminal or a notebook."""
    if enabled is None:
        enabled = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not enabled or _listener.get():
        yield
        return
    line = tqdm(delay=QUIET_SECONDS, leave=False, miniters=0, bar_format="[{elapsed}] {desc}")
    steps: dict[str, str] = {}
    finished = threading.Event()

    def report(what: str, done: int, total: int) -> None:
        steps[what] = what + (f" {done}" if done else "") + (f"/{total}" if total else "")
        if total and done >= total:
            del steps[what]
        line.set_description_str(": ".join(steps.values()), refresh=False)

    def redraw() -> None:  # in a thread, because a step may work for minutes between reports
        while not finished.wait(REDRAW_SECONDS):
            line.update(0)

    token, drawer = _listener.set(report), threading.Thread(target=redraw, daemon=True)
    drawer.start()
    try:
        yield
    finally:
        _listener.reset(token)
        finished.set()
        drawer.join()
        line.close()


@contextmanager
def time_stages() -> Iterator[dict[str, float]]:
    """Yield a dictionary that receives the seconds of each `stage` within this block."""
    seconds: dict[str, float] = {}
    token = _stage_seconds.set(seconds)
    try:
        yield seconds
    finally:
        _stage_seconds.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a stage. Stages within it are subtracted, so that all stages add up to the whole."""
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
