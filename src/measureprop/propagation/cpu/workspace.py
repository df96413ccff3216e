"""Where a solver's rows live, in memory or in files, and how threads pass over them."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._checks import check_choice
from measureprop._storage import scratch_zeros
from measureprop._threads import Team
from measureprop.graph.csr import Csr
from measureprop.graph.partition import stretches
from measureprop.propagation.cpu.borders import copy_rows, edge_range, localise
from measureprop.propagation.cpu.layout import Layout, aligned_zeros

COPY_WINDOW = 1 << 20  # rows


@dataclass
class Workspace:
    """Threads, storage and checkpoints of one process that holds the whole graph.

    With `folder` the rows are memory-mapped files there. Where even one array of them exceeds memory, every far edge
    would cost a read from disk; then each of `n_pieces` stretches gets copies of its border rows, side by side.
    With `checkpoints` the state is saved under that folder every `checkpoint_seconds`, and an interrupted solve of
    the same problem goes on from it.
    """

    n_threads: int | None = None
    schedule: str = "blocked"
    folder: Path | None = None
    n_pieces: int = 1
    checkpoints: Path | None = None
    checkpoint_seconds: float = 600.0
    own: slice = field(
        init=False
    )  # the nodes that this process updates; their rows come first, then any copies
    n_held: int = field(init=False)
    _borders: list[np.ndarray] = field(init=False, default_factory=list)
    _backwards: bool = field(init=False, default=False)

    def own_nodes(self, edges: Csr) -> slice:
        return slice(0, edges.n_rows)

    def take_part(self, edges: Csr) -> Csr:
        """The rows that this process updates, their columns numbered as it stores them."""
        self.own = self.own_nodes(edges)
        self.n_held, self._borders = self.n_own, []
        edges = self._own_edges(edges)
        if self.n_pieces == 1:
            return edges
        targets = self.allocate(edges.indices.shape, np.int32)
        for piece in stretches(edges, self.n_pieces):
            self._borders.append(
                localise(edges, piece, piece.start, self.n_held, targets[edge_range(edges, piece)])
            )
            self.n_held += len(self._borders[-1])
        return Csr.of(edges.indptr, targets, edges.data)

    def _own_edges(self, edges: Csr) -> Csr:
        return edges

    def exchange(self, rows: np.ndarray) -> None:
        """Refresh the copies of border rows, in one pass over the originals."""
        first_copy = self.n_held - sum(map(len, self._borders))
        starts = list(accumulate(map(len, self._borders), initial=first_copy))
        for window in range(0, first_copy if self._borders else 0, COPY_WINDOW):
            for border, start in zip(self._borders, starts, strict=False):
                low, high = np.searchsorted(
                    border, np.array([window, min(window + COPY_WINDOW, first_copy)], np.int32)
                )
                copy_rows(rows[:first_copy], border[low:high], rows[start + low : start + high])

    def from_all(self, value: Any) -> list[Any]:
        """Every process's value, in a fixed order."""
        return [value]

    def assemble(self, own_rows: np.ndarray) -> np.ndarray:
        """The rows of the whole graph."""
        return own_rows

    @property
    def n_own(self) -> int:
        return self.own.stop - self.own.start

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return (
            aligned_zeros(shape, dtype)
            if self.folder is None
            else scratch_zeros(self.folder, shape, dtype)
        )

    def zeros(self, layout: Layout) -> np.ndarray:
        return self.allocate(layout.shape(self.n_held), layout.storage)

    def sweep(self, team: Team, layout: Layout, kernel: Any, *arguments: Any) -> np.ndarray:
        """Run a row kernel over this process's rows, and add up the sums of all processes."""
        check_choice("schedule", self.schedule, ("blocked", "interleaved"))
        n = self.n_own
        if self.schedule == "interleaved":
            ranges = [(thread, n, team.size) for thread in range(team.size)]
        else:
            size = min(
                max(n // 128, 4096), 65536
            )  # not tied to the threads, so that sums keep their bits
            ranges = [(start, min(start + size, n), 1) for start in range(0, max(n, 1), size)]
        like, scratch = layout.like, (1, layout.tiles, layout.width)

        def run(rows: tuple[int, int, int]) -> Any:
            return kernel(like, *arguments, aligned_zeros(scratch, layout.arithmetic), *rows)

        # On disk, passes go to and fro: each starts among the pages that the last one left in memory.
        way = -1 if self._backwards else 1
        self._backwards = self.folder is not None and not self._backwards
        return np.sum(self.from_all(np.sum(team.map(run, ranges[::way])[::way], axis=0)), axis=0)
