"""Saving a solver's state to disk, and resuming from it."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.layout import BLOCK_ROWS, convert_storage
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, SolverSettings, SquaredLossSettings
from measureprop.runtime.storage import DamagedEntry, Entry, digest, read_entry, write_entry
from measureprop.runtime.threads import row_blocks

CHECKPOINT_VERSION = 3
logger = logging.getLogger(__name__)


class State(Protocol):
    """A solver's state. The keys of both dictionaries are part of the checkpoint format.

    The first array is the iterate. If a checkpoint has other keys, only that array is restored.
    """

    arrays: dict[str, np.ndarray]
    scalars: dict[str, Any]


def _compute_key(problem: Problem, settings: SolverSettings) -> str:
    """Hash a problem and its settings. The names that are hashed are part of the format."""
    named = {"tol": settings.tol, "max_iter": settings.max_iter, "dtype": settings.dtype}
    if isinstance(settings, MeasureSettings | SquaredLossSettings):
        named |= {"mu": settings.mu, "nu": settings.nu}
    if isinstance(settings, MeasureSettings):
        named |= {"alpha": settings.alpha, "momentum": settings.momentum, "stop": settings.stop}
    if isinstance(settings, SquaredLossSettings):
        named |= {"solver": settings.solver}
    return digest(*problem.edges, *Csr.from_scipy(problem.labels), problem.prior, named)


class Checkpoints:
    """One rank's saved states. A state is deleted only after every rank has saved a later one.

    `former()` lists other settings under which a checkpoint of the same solve may have been saved.
    """

    def __init__(
        self,
        workspace: Workspace,
        root: Path,
        problem: Problem,
        settings: SolverSettings,
        former: Callable[[], list[SolverSettings]],
    ) -> None:
        self.workspace = workspace
        self.root = root
        self.problem = problem
        self.settings = settings
        self.former = former
        self.last_saved = time.monotonic()

    def _locate(self, settings: SolverSettings) -> Path:
        own = self.workspace.own
        return self.root / f"{_compute_key(self.problem, settings)}-rows-{own.start}-{own.stop}"

    @cached_property
    def folder(self) -> Path:
        """This solve's folder. Its name hashes the whole graph, so it is computed on demand."""
        folder = self._locate(self.settings)
        if folder.exists() or not any(self.root.glob("*/")):
            return folder
        former = {each for settings in self.former() for each in (settings, settings.in_float64())}
        for older in map(self._locate, former - {self.settings}):
            if older.exists():
                return older
        return folder

    def _lock(self) -> FileLock:
        """Lock the folder, which identical runs share. The holder must not wait for other ranks."""
        return FileLock(f"{self.folder}.lock")

    def _list_iterations(self) -> set[int]:
        if not any(self.root.glob("*")):
            return set()
        return {int(path.name) for path in self.folder.glob("[0-9]*")}

    def discard(self) -> None:
        """Delete the checkpoints of a solve that has finished."""
        if any(self.root.glob("*")):
            with self._lock() as lock:
                shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                Path(lock.lock_file).unlink()

    def _read(self, iteration: int) -> Entry | None:
        path = self.folder / str(iteration)
        try:
            with self._lock():
                return read_entry(path, "checkpoint", CHECKPOINT_VERSION) if path.exists() else None
        except DamagedEntry as error:
            logger.warning("%s Ignoring it.", error)
            return None

    def _load(self, entry: Entry, state: State) -> None:
        if entry.info.keys() == state.scalars.keys() and entry.arrays.keys() == state.arrays.keys():
            state.scalars = entry.info
            names = list(state.arrays)
        else:
            names = list(state.arrays)[:1]
        for name, block in product(names, row_blocks(self.workspace.n_own, BLOCK_ROWS)):
            rows = entry.arrays[name][block]
            state.arrays[name][block] = convert_storage(
                rows, self.problem.n_classes, self.settings.dtype
            )

    def restore(self, state: State) -> int:
        """Load the latest state that every rank has. Returns its iteration, or 0."""
        common = set.intersection(*self.workspace.allgather(self._list_iterations()))
        for iteration in sorted(common, reverse=True):
            entry = self._read(iteration)
            if all(self.workspace.allgather(entry is not None)) and entry is not None:
                self._load(entry, state)
                logger.info("Resuming from the checkpoint at iteration %d.", iteration)
                return iteration
        return 0

    def save_if_due(self, state: State, iteration: int) -> None:
        """Save the state on all ranks, if `checkpoint_seconds` have passed on any of them."""
        is_due = time.monotonic() - self.last_saved >= self.workspace.checkpoint_seconds
        if not any(self.workspace.allgather(is_due)):
            return
        n_own = self.workspace.n_own
        path = self.folder / str(iteration)
        with self._lock(), write_entry(path, "checkpoint", CHECKPOINT_VERSION) as writer:
            writer.save(**{name: rows[:n_own] for name, rows in state.arrays.items()})
            writer.info.update(state.scalars)
        self.workspace.allgather(None)  # This is a barrier: it waits for the other ranks.
        with self._lock():
            for older in self._list_iterations() - {iteration}:
                shutil.rmtree(self.folder / str(older), ignore_errors=True)
        self.last_saved = time.monotonic()
