"""Shortening the start-up, since imports take most of the time of a small run."""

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

# Both processes need these modules, so they are imported once, before the fork.
SHARED_IMPORTS = ("pandas", "pydantic.main", "scipy.sparse")
_store: Store | None = None  # This is set only in the subprocess.


@contextmanager
def pause_gc() -> Iterator[None]:
    """Pause the garbage collector, since imports make millions of objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def open_store(results_dir: Path) -> Store:
    """Open the MLflow store in this process."""
    with pause_gc():
        from measureprop.app.tracking.store import Store

        return Store(results_dir)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _set_up_subprocess() -> None:
    # The subprocess must survive these signals, so that the run can be recorded as killed.
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _import_mlflow() -> None:
    with pause_gc():
        import_module("mlflow.store.tracking.sqlalchemy_store")


def _open_in_subprocess(results_dir: Path) -> None:
    global _store
    _store = open_store(results_dir)


def _call_store(method: str, *arguments: Any, **options: Any) -> Any:
    return getattr(_store, method)(*arguments, **options)


class _StoreProxy:
    """Forwards each method call to the store in the subprocess."""

    def __init__(self, executor: ProcessPoolExecutor) -> None:
        self._executor = executor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            return self._executor.submit(_call_store, method, *arguments, **options).result()

        return call


@contextmanager
def prepare_store(*, may_fork: bool) -> Iterator[Callable[[Path], Store]]:
    """Yield a function that opens the store. On Linux, the store lives in a subprocess.

    MLflow's import then runs in parallel with ours, which shortens a small run by about a fifth.
    """
    if not (may_fork and sys.platform == "linux" and threading.active_count() == 1):
        yield open_store
        return
    with pause_gc():
        for name in SHARED_IMPORTS:
            import_module(name)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("fork"), _set_up_subprocess
    ) as executor:
        executor.submit(_import_mlflow)

        def open_proxy(results_dir: Path) -> Store:
            executor.submit(_open_in_subprocess, results_dir).result()
            return cast("Store", _StoreProxy(executor))

        yield open_proxy
