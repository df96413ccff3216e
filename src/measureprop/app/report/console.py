"""Printing messages, warnings and errors."""

import errno
import io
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
from tqdm import tqdm

from measureprop.runtime.devices import explain_device_memory
from measureprop.utils.checks import InputError

out = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
err = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
logger = logging.getLogger("measureprop")
DISK_FULL = "The disk is full ({}). Free some space or move results_dir; finished stages are kept."


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        message = f"Warning: {record.getMessage()}" if is_warning else record.getMessage()
        with tqdm.external_write_mode(sys.stderr, nolock=True):  # This clears the progress line.
            err.print(message, style="yellow" if is_warning else "dim")


def escape_unencodable() -> None:
    """Make standard output escape the characters that it can't encode, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def set_up_logging() -> None:
    """Send our log messages and all warnings to standard error, one line each."""
    escape_unencodable()
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)


def explain_error(error: BaseException) -> str | None:
    """Return a one-line message for an error that the user can fix, or None for any other."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DISK_FULL.format(error.strerror)
    if "database or disk is full" in str(error):  # MLflow passes on this message of SQLite's.
        return DISK_FULL.format("the MLflow store can't grow")
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Set memory_limit lower, so that the run works from disk."
    return explain_device_memory(error)


@contextmanager
def exit_on_user_error(status: int = 2) -> Iterator[None]:
    """Exit with a one-line message and no traceback, on any error that the user can fix."""
    try:
        yield
    except KeyboardInterrupt:
        err.print("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if (message := explain_error(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)


def format_ui_command(uri: str) -> str:
    """Return the command that opens MLflow's UI. It has a full path, as `uv run` needs one."""
    if uri.startswith("http"):
        return uri
    program = Path(sys.executable).with_name("mlflow")
    start = [str(program)] if program.exists() else [sys.executable, "-m", "mlflow"]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([*start, "ui", "--backend-store-uri", uri])
