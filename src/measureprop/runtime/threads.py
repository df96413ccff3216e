"""Compiling with numba, and running compiled code on several threads."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeVar

import joblib
import numba
from threadpoolctl import ThreadpoolController

from measureprop.utils.checks import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")
_count_cores = cache(joblib.cpu_count)


@cache
def _checksum_source(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes()) if Path(path).is_file() else 0


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile to run without the GIL, and cache the machine code on disk if possible."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    # numba unpickles a cached kernel's argument types before it checks that the entry is current,
    # which fails after an upgrade has renamed one. So each version of a file gets its own entries.
    function.__qualname__ += f"_{_checksum_source(function.__code__.co_filename):08x}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder for the cache is writable.
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a kernel's helper. Python can't call it, which saves compiling a wrapper."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)


@contextmanager
def explain_numba_cache_errors(purpose: str) -> Iterator[None]:
    """Explain the failure to import another library's numba code without a writable cache."""
    try:
        yield
    except RuntimeError as error:
        if "cannot cache function" not in str(error):
            raise
        raise InputError(
            f"{purpose} compiles code, but no folder for that is writable. "
            "Set NUMBA_CACHE_DIR to one that is."
        ) from error


def read_thread_limit() -> int | None:
    """Return the threads that joblib or a scheduler granted through OMP_NUM_THREADS."""
    granted = os.environ.get("OMP_NUM_THREADS", "")
    return int(granted) if granted.isdecimal() and int(granted) > 0 else None


def thread_count(requested: int | None) -> int:
    """Resolve `n_jobs`. None means all cores up to OMP_NUM_THREADS, -1 all, and -2 all but one."""
    if requested is None:
        return min(_count_cores(), read_thread_limit() or _count_cores())
    if not isinstance(requested, Integral) or requested == 0:
        raise InputError(
            "The number of threads (n_jobs, n_threads) must be a non-zero whole number; "
            f"got {requested!r}."
        )
    return int(requested) if requested > 0 else max(1, _count_cores() + 1 + requested)


@cache
def _native_pools() -> ThreadpoolController:
    import sklearn  # noqa: F401  loads OpenMP and, through SciPy, both BLAS libraries

    return ThreadpoolController()


@contextmanager
def limit_threads(requested: int | None) -> Iterator[int]:
    """Limit the BLAS and OpenMP thread pools, and yield the resolved number of threads."""
    count = thread_count(requested)
    with _native_pools().limit(limits=count):
        yield count


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` rows."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


class Team:
    """A thread pool with dynamic scheduling. Unlike numba's, it is fork-safe and thread-safe."""

    def __init__(self, n_threads: int | None) -> None:
        self.size = thread_count(n_threads)
        self._pool = ThreadPoolExecutor(self.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Apply the function to all tasks, and return the results in the tasks' order."""
        results: list[Any] = [None] * len(tasks)
        waiting = iter(range(len(tasks)))

        def work() -> None:
            try:
                for index in waiting:
                    results[index] = function(tasks[index])
            finally:
                # After a failure or Ctrl-C, drain the queue so that the other threads stop too.
                for _ in waiting:
                    pass

        others = [self._pool.submit(work) for _ in range(min(self.size, len(tasks)) - 1)]
        work()
        for other in others:
            other.result()
        return results
