"""Where a solver's rows live, in memory or in files, and how threads pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from measureprop.graph.csr import Csr
from measureprop.graph.partition import equal_parts
from measureprop.propagation.cpu.halo import copy_rows, edge_range, localise
from measureprop.propagation.cpu.layout import Layout
from measureprop.runtime.lanes import aligned_zeros
from measureprop.runtime.storage import scratch_zeros
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import check_choice

COPY_WINDOW = 1 << 20  # rows
# The blocks of a pass are not tied to the threads, so that its sums keep their bits.
N_BLOCKS = 128
MIN_BLOCK_ROWS = 4096
MAX_BLOCK_ROWS = 65536
Value = TypeVar("Value")


@dataclass
class Workspace:
    """Threads, storage and checkpoints of one process that holds the whole graph.

    With `folder` the rows are memory-mapped files there. Where even one array of them exceeds
    memory, every far edge would cost a read from disk; then each of `n_pieces` parts gets copies
    of its border rows, side by side, and a solution is read `window_rows` at a time.

    With `graph_folder` the coarse graphs that a hierarchy is built through are mapped files there.

    With `checkpoints` the state is saved under that folder every `checkpoint_seconds`, and an
    interrupted solve of the same problem goes on from it.
    """

    n_threads: int | None = None
    schedule: str = "blocked"
    folder: Path | None = None
    graph_folder: Path | None = None
    has_room_to_widen: bool = True
    n_pieces: int = 1
    window_rows: int | None = None
    checkpoints: Path | None = None
    checkpoint_seconds: float = 600.0
    own: slice = field(init=False)  # the nodes that this process updates
    n_stored: int = field(init=False)  # their rows, and after them any copies
    block_rows: int = field(init=False)  # in one task of a pass
    bytes_sent: int = field(init=False, default=0)
    _borders: list[np.ndarray] = field(init=False, default_factory=list)
    _backwards: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        check_choice("schedule", self.schedule, ("blocked", "interleaved"))

    @property
    def n_own(self) -> int:
        return self.own.stop - self.own.start

    @property
    def may_widen(self) -> bool:
        """Whether a solver may turn to float64 by itself."""
        return self.has_room_to_widen and self.folder is None

    def own_nodes(self, edges: Csr) -> slice:
        return slice(0, edges.n_rows)

    def take_part(self, edges: Csr) -> Csr:
        """Return the edges of this process's rows, with targets numbered as it stores them."""
        self.own = self.own_nodes(edges)
        self.n_stored = self.n_own
        self.block_rows = min(max(self.n_own // N_BLOCKS, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
        self._borders = []
        edges = self._own_edges(edges)
        if self.n_pieces == 1:
            return edges
        targets = self.allocate(edges.indices.shape, np.int32)
        for piece in equal_parts(edges, self.n_pieces):
            own = targets[edge_range(edges, piece)]
            border = localise(
                edges, piece, first_own=piece.start, first_copy=self.n_stored, renumbered=own
            )
            self._borders.append(border)
            self.n_stored += len(border)
        return Csr.of(edges.indptr, targets, edges.data)

    def _own_edges(self, edges: Csr) -> Csr:
        return edges

    def exchange(self, rows: np.ndarray) -> None:
        """Refresh the copies of border rows, in one pass over the originals."""
        if not self._borders:
            return
        first_copy = self.n_stored - sum(map(len, self._borders))
        starts = list(accumulate(map(len, self._borders), initial=first_copy))
        for window in row_blocks(first_copy, COPY_WINDOW):
            bounds = np.array([window.start, window.stop], np.int32)  # or the borders are widened
            for border, start in zip(self._borders, starts, strict=False):
                low, high = np.searchsorted(border, bounds)
                copy_rows(rows[:first_copy], border[low:high], rows[start + low : start + high])

    def allgather(self, value: Value) -> list[Value]:
        """Gather every process's value, in a fixed order."""
        return [value]

    def from_first(self, compute: Callable[[], Value]) -> Value:
        """Compute a value on the first process, and give it to all."""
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

    def zeros(self, layout: Layout) -> np.ndarray:
        return self.allocate(layout.shape(self.n_stored), layout.storage)

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """Sum every process's values."""
        return np.sum(self.allgather(values), axis=0)

    def tasks(self, n_threads: int) -> list[range]:
        """Divide this process's rows as every pass does."""
        n, size = self.n_own, self.block_rows
        if self.schedule == "interleaved":
            return [range(thread, n, n_threads) for thread in range(n_threads)]
        return [range(start, min(start + size, n)) for start in range(0, max(n, 1), size)]

    def _map_blocks(self, team: Team, function: Callable[[range], Value]) -> list[Value]:
        """Make one pass over this process's rows."""
        tasks = self.tasks(team.size)
        # On disk, passes go to and fro: each starts among the pages that the last left in memory.
        backwards = self._backwards
        self._backwards = self.folder is not None and not backwards
        return team.map(function, tasks[::-1])[::-1] if backwards else team.map(function, tasks)

    def sweep(
        self,
        team: Team,
        layout: Layout,
        kernel: Callable[..., tuple[float, ...]],
        *arguments: object,
        combine: Callable[..., np.ndarray] = np.sum,
    ) -> np.ndarray:
        """Run a row kernel over this process's rows, and combine the results of all processes."""
        tile_type = layout.tile_type

        def run(rows: range) -> tuple[float, ...]:
            return kernel(
                tile_type, *arguments, layout.scratch(), (rows.start, rows.stop, rows.step)
            )

        return combine(self.allgather(combine(self._map_blocks(team, run), axis=0)), axis=0)
