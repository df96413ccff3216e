"""What the user sees: progress, warnings, errors and summaries."""

from __future__ import annotations

import errno
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
        serious = record.levelno >= logging.WARNING
        side.print(
            f"{'Warning: ' * serious}{record.getMessage()}", style="yellow" if serious else "dim"
        )


def set_up_logging() -> None:
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)


def fall_silent() -> None:
    out.quiet = side.quiet = True


def explain(error: BaseException) -> str | None:
    """A line for a failure that the user can mend; None for a fault of ours, which keeps its traceback."""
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
def ending_on_mistakes() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        side.print("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)


@contextmanager
def progress_bars() -> Iterator[None]:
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
    return shlex.join(
        [
            *([str(program)] if program.exists() else [sys.executable, "-m", "mlflow"]),
            "ui",
            "--backend-store-uri",
            uri,
        ]
    )


def print_summary(result: dict[str, Any], folder: Path) -> None:
    data, metrics = result["data"], result["metrics"]
    out.print(f"{result['method']} on {data['title']}", style="bold")
    if data["caveat"]:
        out.print(data["caveat"], style="yellow")
    lines = {
        "rows": f"{data['graph_rows']:,} x {data['columns']}, {result['labels']['count']:,} labels given"
    }
    if graph := result["graph"]:
        recall = f", neighbour recall {graph['recall']:.3f}" if "recall" in graph else ""
        lines["graph"] = (
            f"{graph['edges']:,} edges, {graph['components']:,} component(s), {graph['unreached']:,} unreached{recall}"
        )
    if result["chosen"]:
        lines["chosen"] = ", ".join(f"{name}={value}" for name, value in result["chosen"].items())
    if "iterations" in metrics:
        certificate = (
            f", objective {metrics['objective']:.6g}, gap at most {metrics['gap']:.2g}"
            if "gap" in metrics
            else ""
        )
        lines["solver"] = (
            f"{metrics['iterations']} iterations, {'' if metrics['converged'] else 'not '}converged{certificate}"
        )
    for name in ("cv_accuracy", "dev_accuracy", "test_accuracy", "label_agreement"):
        if name in metrics:
            lines[name.replace("_", " ")] = f"{metrics[name]:.4f}"
    lines["seconds"] = ", ".join(
        f"{stage} {seconds:.1f}" for stage, seconds in result["seconds"].items()
    )
    lines |= {
        "peak memory": f"{metrics['peak_memory_mb']:,.0f} MB",
        **result["outputs"],
        "run folder": str(folder),
    }
    for name, line in (lines | {"MLflow": ui_command(result["mlflow"]["uri"])}).items():
        out.print(f"  {name:<15} {line}")
