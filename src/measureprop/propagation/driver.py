"""The loop that every solver runs in, and its checkpoints."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from measureprop._storage import DamagedEntry, read_entry, write_entry
from measureprop.propagation.cpu.workspace import Workspace

logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    """What a callback is told after each iteration.

    `objective` and `gap` belong to the iterate that the iteration started from, in working precision.
    They are None for the linear solvers.
    """

    iteration: int
    objective: float | None = None
    gap: float | None = None


Callback = Callable[[Progress], object]


class Iteration(Protocol):
    """One solver's state. `arrays` and `scalars` together are all that a checkpoint needs."""

    arrays: dict[str, np.ndarray]
    scalars: dict[str, Any]

    def advance(self) -> tuple[bool, float | None, float | None]:
        """Do one iteration. Returns (settled, objective, gap)."""


class Checkpoints:
    """A process's saved states. The older one goes only when every process has written the newer."""

    def __init__(self, workspace: Workspace, root: Path, problem: Callable[[], str]) -> None:
        self.workspace, self.root, self.problem = workspace, root, problem
        self.last_saved = time.monotonic()

    @cached_property
    def folder(self) -> Path:
        """Its name hashes the whole graph, so it is only worked out if there are checkpoints."""
        return (
            self.root
            / f"{self.problem()}-rows-{self.workspace.own.start}-{self.workspace.own.stop}"
        )

    def _saved(self) -> set[int]:
        return (
            {int(path.name) for path in self.folder.glob("[0-9]*")}
            if any(self.root.glob("*"))
            else set()
        )

    def discard(self) -> None:
        if any(self.root.glob("*")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def restore(self, state: Iteration) -> int:
        for iteration in sorted(
            set.intersection(*self.workspace.from_all(self._saved())), reverse=True
        ):
            entry = None
            try:
                entry = read_entry(self.folder / str(iteration), "checkpoint")
            except DamagedEntry as error:
                logger.warning("%s Ignoring it.", error)
            if all(self.workspace.from_all(entry is not None)) and entry is not None:
                for name, array in entry.arrays.items():
                    state.arrays[name][: self.workspace.n_own] = array[: self.workspace.n_own]
                state.scalars.update(entry.info)
                logger.info("Resuming from the checkpoint at iteration %d.", iteration)
                return iteration
        return 0

    def save_if_due(self, state: Iteration, iteration: int) -> None:
        if not any(
            self.workspace.from_all(
                time.monotonic() - self.last_saved >= self.workspace.checkpoint_seconds
            )
        ):
            return
        with write_entry(self.folder / str(iteration), "checkpoint") as writer:
            writer.save(
                **{name: rows[: self.workspace.n_own] for name, rows in state.arrays.items()}
            )
            writer.info.update(state.scalars)
        self.workspace.from_all(None)
        for older in self._saved() - {iteration}:
            shutil.rmtree(self.folder / str(older), ignore_errors=True)
        self.last_saved = time.monotonic()


def iterate(
    state: Iteration,
    workspace: Workspace,
    *,
    max_iter: int,
    callback: Callback | None,
    problem: Callable[[], str],
) -> tuple[int, bool]:
    """Advance until settled. Returns (iterations, settled). `problem` gives the key of the checkpoints."""
    checkpoints = (
        Checkpoints(workspace, workspace.checkpoints, problem) if workspace.checkpoints else None
    )
    done = checkpoints.restore(state) if checkpoints else 0
    settled = False
    while done < max_iter and not settled:
        settled, objective, gap = state.advance()
        done += 1
        if checkpoints and not settled:
            checkpoints.save_if_due(state, done)
        if callback:
            callback(Progress(done, objective, gap))
    if checkpoints:
        checkpoints.discard()
    return done, settled
