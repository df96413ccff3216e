"""Shortening the start-up, since imports take most of the time of a small run."""

from __future__ import annotations

import atexit
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store

# Both processes need these modules, so they are imported once, before the fork.
SHARED_IMPORTS = ("pandas", "pydantic.main", "scipy.sparse")
# The base modules of scikit-learn and SciPy import these large modules, which most runs never use.
DEFERRED_IMPORTS = ("scipy.stats", "numpy.f2py", "numpy.testing")
# A garbage collection starts after this many new objects. Python's default is 700 or 2000.
GC_THRESHOLD = 20_000

# These are glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD for `mallopt`, in bytes. The
# heap keeps up to 128 MB of freed memory, grows by 16 MB at a time, and serves blocks under 32 MB.
MALLOC_OPTIONS = {-1: 128 << 20, -2: 16 << 20, -3: 32 << 20}


def reuse_freed_memory() -> None:
    """Let glibc keep freed arrays for the next ones, so the kernel need not map and zero them."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in MALLOC_OPTIONS.items():
            mallopt(option, value)


def reduce_gc() -> None:
    """Collect garbage less often, and not at exit, where it would only delay the process's end."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)


@contextmanager
def pause_gc() -> Iterator[None]:
    """Pause the garbage collector, since imports make millions of objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _defer_import(name: str) -> Iterator[None]:
    """Within this block, importing `name` gives a proxy that imports the module on first use."""
    package, _, child = name.rpartition(".")
    stand_in = ModuleType(name)
    places = ((sys.modules, name), (vars(import_module(package)), child))

    def remove_stand_in() -> None:
        for place, key in places:
            if place.get(key) is stand_in:
                del place[key]

    def get_real_attribute(attribute: str) -> Any:
        remove_stand_in()
        return getattr(import_module(name), attribute)

    vars(stand_in).update(__getattr__=get_real_attribute, __file__=None)
    for place, key in places:
        place.setdefault(key, stand_in)
    try:
        yield
    finally:
        remove_stand_in()


@contextmanager
def defer_imports() -> Iterator[None]:
    """Within this block, imports of the `DEFERRED_IMPORTS` are postponed until their first use."""
    with ExitStack() as stack:
        for name in DEFERRED_IMPORTS:
            stack.enter_context(_defer_import(name))
        yield


def open_store(results_dir: Path) -> Store:
    """Open the MLflow store in this process."""
    with pause_gc():
        from measureprop.app.tracking.store import Store

        return Store(results_dir)


open_store_once = cache(open_store)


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


def _call_store(results_dir: Path, method: str, *arguments: Any, **options: Any) -> Any:
    return getattr(open_store_once(results_dir), method)(*arguments, **options)


class _StoreProxy:
    """Forwards each method call to the store in the subprocess, which handles them in order."""

    def __init__(self, executor: ProcessPoolExecutor, results_dir: Path) -> None:
        self._executor, self._results_dir = executor, results_dir
        self._pending: list[Future[Any]] = []
        self.get_address()  # This opens the store, so that a failure is reported at once.

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        call = partial(_call_store, self._results_dir, method, *arguments, **options)
        self._pending.append(self._executor.submit(call))
        if method.startswith("log_"):  # These return nothing, so the run goes on meanwhile.
            return None
        pending, self._pending = self._pending, []
        *_, result = (future.result() for future in pending)
        return result

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


class _NoStore:
    """Has the methods of a `Store`, but they record nothing and find nothing."""

    def get_tags(self, run_id: str) -> dict[str, str]:
        return {}

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments, **options: None


@contextmanager
def open_no_store() -> Iterator[Callable[[Path], Store]]:
    """Stand in for `prepare_store` in a run that is not recorded in MLflow."""
    yield lambda folder: cast("Store", _NoStore())


@contextmanager
def prepare_store(
    *, may_fork: bool, results_dir: Path | None = None
) -> Iterator[Callable[[Path], Store]]:
    """Yield a function that opens the store. On Linux, the store lives in a subprocess.

    MLflow's import then runs in parallel with ours, which shortens a small run by about a fifth.
    If `results_dir` is already known, the store is opened or created in parallel too.
    """
    if not (may_fork and sys.platform == "linux" and threading.active_count() == 1):
        yield open_store
        return
    with pause_gc(), defer_imports():
        for name in SHARED_IMPORTS:
            import_module(name)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("fork"), _set_up_subprocess
    ) as executor:
        executor.submit(_import_mlflow)
        if results_dir is not None:  # Any error is raised again when the store is first used.
            executor.submit(_call_store, results_dir, "get_address")
        yield lambda folder: cast("Store", _StoreProxy(executor, folder))
