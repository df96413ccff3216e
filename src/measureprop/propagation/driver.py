"""The loop that every solver runs in, and the place where its rows live: memory, files or several ranks."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from measureprop._checks import check_choice
from measureprop._storage import DamagedEntry, read_entry, scratch_zeros, write_entry
from measureprop._threads import Team
from measureprop.graph.csr import Csr
from measureprop.propagation.rows import Layout, aligned_zeros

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


@dataclass
class Workspace:
    """Threads, storage and checkpoints of one process that holds the whole graph.

    With `folder` the rows are memory-mapped files there. With `checkpoints` the state is saved under that
    folder every `checkpoint_seconds`, and an interrupted solve of the same problem goes on from it.
    """

    n_threads: int | None = None
    schedule: str = "blocked"
    folder: Path | None = None
    checkpoints: Path | None = None
    checkpoint_seconds: float = 600.0
    own: slice = field(init=False)
    n_held: int = field(init=False)

    def take_part(self, edges: Csr) -> Csr:
        """The rows that this process updates, their columns numbered as it stores them."""
        self.own, self.n_held = slice(0, edges.n_rows), edges.n_rows
        return edges

    def exchange(self, rows: np.ndarray) -> None:
        """Refresh the copies of rows that other processes update."""

    def from_all(self, value: Any) -> list[Any]:
        """Every process's value, in a fixed order."""
        return [value]

    def assemble(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the whole graph."""
        return rows

    @property
    def n_own(self) -> int:
        return self.own.stop - self.own.start

    def zeros(self, layout: Layout) -> np.ndarray:
        if self.folder is None:
            return aligned_zeros(layout.shape(self.n_held), layout.storage)
        return scratch_zeros(self.folder, layout.shape(self.n_held), layout.storage)

    def sweep(self, team: Team, layout: Layout, kernel: Any, *arguments: Any) -> np.ndarray:
        """Run a row kernel over this process's rows, and add up the sums of all processes."""
        check_choice("schedule", self.schedule, ("blocked", "interleaved"))
        n = self.n_own
        if self.schedule == "interleaved":
            ranges = [(thread, n, team.size) for thread in range(team.size)]
        else:
            size = min(max(n // 128, 4096), 65536)  # not tied to the threads, so that sums keep their bits
            ranges = [(start, min(start + size, n), 1) for start in range(0, max(n, 1), size)]
        like, scratch = layout.like, (1, layout.tiles, layout.width)

        def run(rows: tuple[int, int, int]) -> Any:
            return kernel(like, *arguments, aligned_zeros(scratch, layout.arithmetic), *rows)

        return np.sum(self.from_all(np.sum(team.map(run, ranges), axis=0)), axis=0)


class Checkpoints:
    """A process's saved states. The older one goes only when every process has written the newer."""

    def __init__(self, workspace: Workspace, root: Path, problem: str) -> None:
        self.workspace = workspace
        self.folder = root / f"{problem}-rows-{workspace.own.start}-{workspace.own.stop}"
        self.last_saved = time.monotonic()

    def _saved(self) -> set[int]:
        return {int(path.name) for path in self.folder.glob("[0-9]*")}

    def restore(self, state: Iteration) -> int:
        for iteration in sorted(set.intersection(*self.workspace.from_all(self._saved())), reverse=True):
            entry = None
            try:
                entry = read_entry(self.folder / str(iteration), "checkpoint")
            except DamagedEntry as error:
                logger.warning("%s Ignoring it.", error)
            if all(self.workspace.from_all(entry is not None)) and entry is not None:
                for name, array in entry.arrays.items():
                    state.arrays[name][:] = array
                state.scalars.update(entry.info)
                logger.info("Resuming from the checkpoint at iteration %d.", iteration)
                return iteration
        return 0

    def save_if_due(self, state: Iteration, iteration: int) -> None:
        if not any(self.workspace.from_all(time.monotonic() - self.last_saved >= self.workspace.checkpoint_seconds)):
            return
        with write_entry(self.folder / str(iteration), "checkpoint") as writer:
            writer.save(**state.arrays)
            writer.info.update(state.scalars)
        self.workspace.from_all(None)
        for older in self._saved() - {iteration}:
            shutil.rmtree(self.folder / str(older), ignore_errors=True)
        self.last_saved = time.monotonic()


def iterate(
    state: Iteration, workspace: Workspace, *, max_iter: int, callback: Callback | None, problem: Callable[[], str]
) -> tuple[int, bool]:
    """Advance until settled. Returns (iterations, settled). `problem` gives the key of the checkpoints."""
    checkpoints = Checkpoints(workspace, workspace.checkpoints, problem()) if workspace.checkpoints else None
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
        shutil.rmtree(checkpoints.folder, ignore_errors=True)
    return done, settled
