"""Seconds per stage, and peak memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from measureprop._progress import listener


class Stopwatch:
    """A stage within another is taken off the outer one, so the stages add up to the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        report = listener.get() or (lambda *_: None)
        report(name, 0, 0)
        start, counted = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            inner = sum(self.seconds.values()) - counted
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start - inner
            report(name, 1, 1)


class MemoryMeter:
    """Samples this process. `anonymous` leaves out mapped files, which the system can drop at any time."""

    def __init__(self) -> None:
        self.resident = self.anonymous = 0
        self._process, self._done = psutil.Process(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def sample(self) -> None:
        memory = self._process.memory_info()
        self.resident = max(self.resident, memory.rss)
        self.anonymous = max(self.anonymous, memory.rss - getattr(memory, "shared", 0))

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            self.sample()

    def __enter__(self) -> MemoryMeter:
        self.sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
