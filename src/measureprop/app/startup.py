"""Starting quickly: most of a small run's time would otherwise go into imports."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store

NEEDED_BY_BOTH = ("pandas", "pydantic.main", "scipy.sparse")  # imported once, before the fork
_served: Store | None = None  # in the helper process


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, since imports make millions of objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def open_store(results_dir: Path) -> Store:
    """Open the MLflow store in this process."""
    with importing():
        from measureprop.app.tracking.store import Store

        return Store(results_dir)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _start_helper() -> None:
    for interruption in (signal.SIGINT, signal.SIGTERM):  # it is needed to record those
        signal.signal(interruption, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _import_mlflow() -> None:
    with importing():
        import_module("mlflow.store.tracking.sqlalchemy_store")


def _serve(results_dir: Path) -> None:
    global _served
    _served = open_store(results_dir)


def _call(method: str, *arguments: Any, **options: Any) -> Any:
    return getattr(_served, method)(*arguments, **options)


class _ServedStore:
    def __init__(self, helper: ProcessPoolExecutor) -> None:
        self._helper = helper

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            return self._helper.submit(_call, method, *arguments, **options).result()

        return call


@contextmanager
def store_opener(*, may_fork: bool) -> Iterator[Callable[[Path], Store]]:
    """Yield a function that opens the store. On Linux, a helper process imports and serves it.

    MLflow's import then runs beside ours, which shortens a small run by about a fifth.
    """
    if not (may_fork and sys.platform == "linux" and threading.active_count() == 1):
        yield open_store
        return
    with importing():
        for name in NEEDED_BY_BOTH:
            import_module(name)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start_helper) as helper:
        helper.submit(_import_mlflow)

        def open_served(results_dir: Path) -> Store:
            helper.submit(_serve, results_dir).result()
            return cast("Store", _ServedStore(helper))

        yield open_served
