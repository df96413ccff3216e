"""Where a solver's rows live, in memory or in files, and how threads pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from measureprop.graph.csr import Csr
from measureprop.graph.partition import split_by_work
from measureprop.propagation.cpu.halo import copy_rows, find_edge_range, renumber_locally
from measureprop.runtime.simd import aligned_zeros
from measureprop.runtime.storage import scratch_zeros
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import check_choice

COPY_WINDOW = 1 << 20  # A halo exchange on disk reads this many rows at a time.
# A pass has about this many tasks at any thread count, so its sums are added in a fixed order.
N_TASKS = 128
MIN_TASK_ROWS = 4096  # A smaller task would cost more to dispatch than to run.
MAX_TASK_ROWS = 65536  # This bounds how long threads wait for the last task of a pass.
SCHEDULES = ("blocked", "even", "interleaved")
Value = TypeVar("Value")


@dataclass
class Workspace:
    """Threads, storage and checkpoints of one process that holds the whole graph.

    With `folder` the rows are memory-mapped files there. If even one array of rows exceeds memory,
    every edge to a distant row would cost a read from disk. The graph is then cut into `n_pieces`
    pieces, each with a contiguous copy of its halo, and solutions are read `window_rows` at a time.

    With `graph_folder` the intermediate graphs of the multigrid setup are mapped files there.

    With `checkpoints` the state is saved under that folder every `checkpoint_seconds`, and an
    interrupted solve of the same problem resumes from it.
    """

    n_threads: int | None = None
    schedule: str = "blocked"
    folder: Path | None = None
    graph_folder: Path | None = None
    has_room_for_float64: bool = True
    n_pieces: int = 1
    window_rows: int | None = None
    checkpoints: Path | None = None
    checkpoint_seconds: float = 600.0
    own: slice = field(init=False)  # the nodes that this process updates
    n_stored: int = field(init=False)  # the number of own rows plus halo rows
    task_rows: int = field(init=False)  # the number of rows in one task of a pass
    bytes_sent: int = field(init=False, default=0)
    seconds_iterating: float = field(init=False, default=0.0)
    stopped_on_mean: bool = field(init=False, default=False)
    _halos: list[np.ndarray] = field(init=False, default_factory=list)
    _backwards: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        check_choice("schedule", self.schedule, SCHEDULES)

    @property
    def n_own(self) -> int:
        return self.own.stop - self.own.start

    @property
    def may_use_float64(self) -> bool:
        """Whether a solver may switch to float64 by itself."""
        return self.has_room_for_float64 and self.folder is None

    def find_own_nodes(self, edges: Csr) -> slice:
        return slice(0, edges.n_rows)

    def partition(self, edges: Csr) -> Csr:
        """Choose this process's rows, and return their edges with locally numbered targets."""
        self.own = self.find_own_nodes(edges)
        self.n_stored = self.n_own
        self.task_rows = min(max(self.n_own // N_TASKS, MIN_TASK_ROWS), MAX_TASK_ROWS)
        self._halos = []
        edges = self._extract_own_edges(edges)
        if self.n_pieces == 1:
            return edges
        targets = self.allocate(edges.indices.shape, np.int32)
        for piece in split_by_work(edges, self.n_pieces):
            own = targets[find_edge_range(edges, piece)]
            halo = renumber_locally(
                edges, piece, first_own=piece.start, first_copy=self.n_stored, renumbered=own
            )
            self._halos.append(halo)
            self.n_stored += len(halo)
        return Csr.from_arrays(edges.indptr, targets, edges.data)

    def _extract_own_edges(self, edges: Csr) -> Csr:
        """Return the own rows' edges. A single process owns them all."""
        return edges

    def exchange_halo(self, rows: np.ndarray) -> None:
        """Refresh the copies of halo rows, in one pass over the originals."""
        if not self._halos:
            return
        first_copy = self.n_stored - sum(map(len, self._halos))
        starts = list(accumulate(map(len, self._halos), initial=first_copy))
        for window in row_blocks(first_copy, COPY_WINDOW):
            # With int64 bounds, `searchsorted` would convert each halo to int64.
            bounds = np.array([window.start, window.stop], np.int32)
            for halo, start in zip(self._halos, starts, strict=False):
                low, high = np.searchsorted(halo, bounds)
                copy_rows(rows[:first_copy], halo[low:high], rows[start + low : start + high])

    def allgather(self, value: Value) -> list[Value]:
        """Gather every process's value, in a fixed order."""
        return [value]

    def compute_on_root(self, compute: Callable[[], Value]) -> Value:
        """Compute a value on the first process, and broadcast it."""
        return compute()

    def assemble(self, own_rows: np.ndarray) -> np.ndarray:
        """Join every process's rows into those of the whole graph."""
        return own_rows

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        if self.folder is None:
            return aligned_zeros(shape, dtype)
        return scratch_zeros(self.folder, shape, dtype)

    def allocate_graph(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        if self.graph_folder is None:
            return np.zeros(shape, dtype)
        return scratch_zeros(self.graph_folder, shape, dtype)

    def allreduce_sum(self, values: np.ndarray) -> np.ndarray:
        """Sum every process's values."""
        return np.sum(self.allgather(values), axis=0)

    def tasks(self, n_threads: int) -> list[range]:
        """Divide this process's rows into the tasks of a pass."""
        n, size = self.n_own, self.task_rows
        if self.schedule == "interleaved":
            return [range(thread, n, n_threads) for thread in range(n_threads)]
        if self.schedule == "even":
            bounds = (n * thread // n_threads for thread in range(n_threads + 1))
            return [range(start, stop) for start, stop in pairwise(bounds)]
        return [range(start, min(start + size, n)) for start in range(0, max(n, 1), size)]

    def run_tasks(self, team: Team, function: Callable[[range], Value]) -> list[Value]:
        """Make one pass over this process's rows, and return each task's result."""
        tasks = self.tasks(team.size)
        # On disk, passes alternate in direction, so each starts among the pages still in memory.
        backwards = self._backwards
        self._backwards = self.folder is not None and not backwards
        return team.map(function, tasks[::-1])[::-1] if backwards else team.map(function, tasks)
