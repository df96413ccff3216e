"""Peak memory."""

from __future__ import annotations

import threading

import psutil

SAMPLE_SECONDS = 0.02


class MemoryMeter:
    """Samples this process. `anonymous` leaves out mapped files, which the system can drop."""

    def __init__(self) -> None:
        self.resident = self.anonymous = 0
        self._process = psutil.Process()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def sample(self) -> None:
        memory = self._process.memory_info()
        self.resident = max(self.resident, memory.rss)
        self.anonymous = max(self.anonymous, memory.rss - getattr(memory, "shared", 0))

    def peaks(self) -> dict[str, float]:
        self.sample()
        return {"peak_memory_mb": self.resident / 1e6, "peak_anonymous_mb": self.anonymous / 1e6}

    def _watch(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            self.sample()

    def __enter__(self) -> MemoryMeter:
        self.sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
