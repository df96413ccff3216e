"""The Runtime: the threads, memory, folders, MPI ranks and device that a job may use."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from measureprop.runtime.devices import CPU, check_device
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import InputError, check_number

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The resources of a job. By default it runs in memory, on all cores, and writes nothing.

    Pass one as `runtime=` to a `Labeller`, to `Graph.build`, to an estimator's `fit` or
    `predict_posterior`, or to a solver function.

    Parameters
    ----------
    threads : int, optional
        By default the `n_jobs` of the estimator or function, or else all cores.
    memory_limit : int or str, optional
        Bytes, or a size such as "8GB", for the arrays of one process. Stages that would exceed it
        work from disk.
    cache_dir : path, optional
        Neighbours and graphs are kept here, by the content of the data, and built only once.
    scratch_dir : path, optional
        The folder for memory-mapped arrays beyond `memory_limit`. By default it is within
        `cache_dir`, or else the system's temporary folder.
    checkpoint_seconds : float, optional
        How often a solver saves its state in `cache_dir`. An interrupted fit resumes from there
        when it is repeated.
    comm : mpi4py communicator, optional
        The MPI ranks that share the work. All must make the same calls, with the same
        `memory_limit` and with folders that they all see.
    device : str, default "cpu"
        A torch device, such as "cuda", for pretrained encoders and the exact search.

    Examples
    --------
    >>> from measureprop.graph import Graph
    >>> Graph.build([[0.0], [1.0], [3.0]], runtime=Runtime(threads=2, memory_limit="1GB"))
    <Graph with 3 nodes and 3 edges>
    """

    threads: int | None = None
    memory_limit: int | str | None = None
    cache_dir: str | Path | None = None
    scratch_dir: str | Path | None = None
    checkpoint_seconds: float | None = None
    comm: Intracomm | None = None
    device: str = CPU

    def __post_init__(self) -> None:
        thread_count(self.threads)
        check_device(str(self.device))
        limit = self.memory_bytes if isinstance(self.memory_limit, str) else self.memory_limit
        check_number("memory_limit", limit, above=0, optional=True)
        check_number("checkpoint_seconds", self.checkpoint_seconds, at_least=0, optional=True)
        if self.cache_dir is None and self.checkpoint_seconds is not None:
            raise InputError("checkpoint_seconds needs a cache_dir to keep the checkpoints in.")
        if self.cache_dir is None and self.n_ranks > 1:
            raise InputError("Ranks share their work through a cache_dir that all of them see.")

    @property
    def n_threads(self) -> int:
        return thread_count(self.threads)

    @property
    def rank(self) -> int:
        return 0 if self.comm is None else self.comm.rank

    @property
    def n_ranks(self) -> int:
        return 1 if self.comm is None else self.comm.size

    @property
    def memory_bytes(self) -> int | None:
        if self.memory_limit is None:
            return None
        if not isinstance(self.memory_limit, str):
            return math.ceil(self.memory_limit)  # It may be a float such as 8e9, or a NumPy number.
        from pydantic import ByteSize, TypeAdapter  # slow to import

        try:
            return int(TypeAdapter(ByteSize).validate_python(self.memory_limit))
        except ValueError:
            raise InputError(
                f"memory_limit must be a size such as '8GB'; got {self.memory_limit!r}."
            ) from None

    @property
    def cache_path(self) -> Path | None:
        return None if self.cache_dir is None else Path(self.cache_dir).expanduser()

    @property
    def checkpoint_path(self) -> Path | None:
        if self.cache_path is None or self.checkpoint_seconds is None:
            return None
        return self.cache_path / "checkpoints"

    @property
    def scratch_path(self) -> Path:
        if self.scratch_dir is not None:
            return Path(self.scratch_dir).expanduser()
        if self.cache_path is not None:
            return self.cache_path / "scratch"
        return Path(tempfile.gettempdir())


def resolve_runtime(runtime: Runtime | None, n_jobs: int | None) -> Runtime:
    """Return a public function's `runtime`, using `n_jobs` if it has no thread count."""
    if runtime is None:
        return Runtime(threads=n_jobs)
    if not isinstance(runtime, Runtime):
        raise InputError(f"runtime must be a measureprop.Runtime, not {type(runtime).__name__}.")
    if runtime.threads is None:
        return replace(runtime, threads=n_jobs)
    return runtime
