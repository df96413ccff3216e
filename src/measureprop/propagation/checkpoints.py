"""Saving a solver's state, and going on from it."""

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

from measureprop.propagation.cpu.layout import BLOCK_ROWS, convert_storage
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings
from measureprop.runtime.storage import DamagedEntry, Entry, read_entry, write_entry
from measureprop.runtime.threads import row_blocks

CHECKPOINT_VERSION = 3
logger = logging.getLogger(__name__)


class State(Protocol):
    """A solver's state. The keys of both dictionaries are part of the checkpoint format.

    The first array is the iterate, which is all that is taken from an older version's checkpoint.
    """

    arrays: dict[str, np.ndarray]
    scalars: dict[str, Any]


class Checkpoints:
    """A process's saved states. The older goes only when every process has written the newer."""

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

    def _folder_for(self, settings: SolverSettings) -> Path:
        own = self.workspace.own
        return self.root / f"{self.problem.key(settings)}-rows-{own.start}-{own.stop}"

    @cached_property
    def folder(self) -> Path:
        """The folder of this problem. Its name hashes the whole graph, so it is computed late."""
        folder = self._folder_for(self.settings)
        if folder.exists() or not any(self.root.glob("*/")):
            return folder
        former = {each for settings in self.former() for each in (settings, settings.in_float64())}
        for older in map(self._folder_for, former - {self.settings}):
            if older.exists():
                return older
        return folder

    def _turn(self) -> FileLock:
        """Lock the folder, which identical runs share. Never wait for other ranks meanwhile."""
        return FileLock(f"{self.folder}.lock")

    def _saved(self) -> set[int]:
        if not any(self.root.glob("*")):
            return set()
        return {int(path.name) for path in self.folder.glob("[0-9]*")}

    def discard(self) -> None:
        if any(self.root.glob("*")):
            with self._turn() as lock:
                shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                Path(lock.lock_file).unlink()

    def _read(self, iteration: int) -> Entry | None:
        path = self.folder / str(iteration)
        try:
            with self._turn():
                return read_entry(path, "checkpoint", CHECKPOINT_VERSION) if path.exists() else None
        except DamagedEntry as error:
            logger.warning("%s Ignoring it.", error)
            return None

    def _load(self, entry: Entry, state: State) -> None:
        # Each version names its scalars differently.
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
        """Load the latest state that every process has. Returns its iteration, or 0."""
        common = set.intersection(*self.workspace.allgather(self._saved()))
        for iteration in sorted(common, reverse=True):
            entry = self._read(iteration)
            if all(self.workspace.allgather(entry is not None)) and entry is not None:
                self._load(entry, state)
                logger.info("Resuming from the checkpoint at iteration %d.", iteration)
                return iteration
        return 0

    def save_if_due(self, state: State, iteration: int) -> None:
        is_due = time.monotonic() - self.last_saved >= self.workspace.checkpoint_seconds
        if not any(self.workspace.allgather(is_due)):
            return
        n_own = self.workspace.n_own
        path = self.folder / str(iteration)
        with self._turn(), write_entry(path, "checkpoint", CHECKPOINT_VERSION) as writer:
            writer.save(**{name: rows[:n_own] for name, rows in state.arrays.items()})
            writer.info.update(state.scalars)
        self.workspace.allgather(None)  # waits for the other processes
        with self._turn():
            for older in self._saved() - {iteration}:
                shutil.rmtree(self.folder / str(older), ignore_errors=True)
        self.last_saved = time.monotonic()
