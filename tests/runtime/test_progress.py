"""The progress line of long work."""

import io
import threading
from contextlib import redirect_stderr

from measureprop.runtime.progress import show_progress, stage


def test_a_step_is_drawn_while_it_reports_nothing(monkeypatch):
    monkeypatch.setattr("measureprop.runtime.progress.QUIET_SECONDS", 0)
    drawn = threading.Event()

    class Terminal(io.StringIO):
        def write(self, text):
            if "graph" in text:
                drawn.set()
            return super().write(text)

    with redirect_stderr(Terminal()), show_progress(True), stage("graph"):
        assert drawn.wait(timeout=60)
