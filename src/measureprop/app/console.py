"""What the user sees: progress, warnings, errors and summaries."""

from __future__ import annotations

import errno
import logging
import os
import shlex
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from measureprop._checks import InputError
from measureprop._progress import listener

out = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
side = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
logger = logging.getLogger("measureprop")
DISK_FULL = "The disk is full ({}). Free some space or move results_dir; finished stages are kept."


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            side.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            side.print(record.getMessage(), style="dim")


def set_up_logging() -> None:
    """Our log and all warnings go to standard error, a line each."""
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)


def fall_silent() -> None:
    out.quiet = side.quiet = True


def explain(error: BaseException) -> str | None:
    """A line for a failure that the user can mend; None for a fault that needs its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DISK_FULL.format(error.strerror)
    if "database or disk is full" in str(error):  # SQLite's words, within MLflow's error
        return DISK_FULL.format("the MLflow store can't grow")
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Set memory_limit lower, so that the run works from disk."
    return None


@contextmanager
def ending_on_mistakes(status: int = 2) -> Iterator[None]:
    """Exit with one line, for any failure that `explain` knows."""
    try:
        yield
    except KeyboardInterrupt:
        side.print("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the library's progress, on a terminal."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    bars = Progress(
        *columns, console=side, transient=True, disable=side.quiet or not side.is_terminal
    )
    tasks: dict[str, TaskID] = {}

    def report(what: str, done: int, total: int) -> None:
        if what not in tasks:
            tasks[what] = bars.add_task(what, total=None)
        bars.update(tasks[what], completed=done, total=total or None)
        if total and done >= total:
            bars.remove_task(tasks.pop(what))

    token = listener.set(report)
    try:
        with bars:
            yield
    finally:
        listener.reset(token)


def ui_command(uri: str) -> str:
    """By its full path if it isn't on PATH for good, as under `uv run`."""
    if uri.startswith("http"):
        return uri
    program = Path(sys.executable).with_name("mlflow")
    start = [str(program)] if program.exists() else [sys.executable, "-m", "mlflow"]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([*start, "ui", "--backend-store-uri", uri])
