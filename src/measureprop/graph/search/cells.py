"""An index of k-means cells of a fixed size. Their centres are found through an index in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import in_source_order
from measureprop.graph.csr import Allocate, frozen, in_memory
from measureprop.graph.merging import sort_by
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.panels import WIDTH, Panels, fill, scan
from measureprop.runtime.threads import Team, row_blocks

CELL_CENTRES = 48  # the size of a cell in the index of the centres
MAX_FLAT = 600  # So many centres are simply all compared.
CENTRE_PROBES = 4  # The centres' cells are probed so often, and then more for each centre wanted.
PROBES_PER_CENTRE = 0.35
SAMPLE_PER_CELL = 16
N_ROUNDS = 3
BLOCK_ROWS = 8192  # not tied to the threads, so that the lists don't depend on them
Read = Callable[[np.ndarray], np.ndarray]  # from row numbers to their coordinates


@dataclass(frozen=True)
class CellIndex:
    """Points in cells. Without an index `above` for the centres, there is just one cell."""

    panels: Panels
    above: CellIndex | None

    @property
    def n_cells(self) -> int:
        return len(self.panels.centres)

    def nearest(self, queries: np.ndarray, k: int, n_probes: int) -> np.ndarray:
        """Guess each query's `k` nearest points, with -1 where its cells hold too few."""
        probes = np.zeros((len(queries), 1), np.int32)
        if self.above is not None:
            probes = self.above.nearest_centres(queries, min(n_probes, self.n_cells))
        best = Neighbors.none_yet(len(queries), k, np.float32)
        # The nearest cell first, so that less of the rest gets into a list.
        for cells in filter(np.size, (probes[:, :1], probes[:, 1:])):
            order, bounds = sort_by(cells.ravel(), self.n_cells)
            scan(self.panels, queries, (order // cells.shape[1], bounds), best)
        return best.indices

    def nearest_centres(self, queries: np.ndarray, k: int) -> np.ndarray:
        return self.nearest(queries, k, CENTRE_PROBES + int(PROBES_PER_CENTRE * k))

    def arrays(self, level: int = 0) -> dict[str, np.ndarray]:
        own = {f"{name}{level}": array for name, array in self.panels._asdict().items()}
        return own | (self.above.arrays(level + 1) if self.above else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], level: int = 0) -> CellIndex:
        panels = Panels(*(frozen(arrays[f"{name}{level}"]) for name in Panels._fields))
        has_above = f"values{level + 1}" in arrays
        return cls(panels, cls.from_arrays(arrays, level + 1) if has_above else None)


@dataclass(frozen=True)
class Builder:
    """Builds indexes. Points may be on disk, so they are read in order, `window` at a time."""

    rng: np.random.Generator
    team: Team
    window: int

    def _homes(self, read: Read, n_points: int, centres: CellIndex) -> np.ndarray:
        def find(block: slice) -> np.ndarray:
            return centres.nearest_centres(read(np.arange(block.start, block.stop)), 1)[:, 0]

        return np.concatenate(self.team.map(find, row_blocks(n_points, BLOCK_ROWS)))

    def _of_centres(self, centres: np.ndarray) -> tuple[CellIndex, np.ndarray]:
        """Index the centres, and return the cell of each."""
        if len(centres) > MAX_FLAT:
            return self.build(centres.__getitem__, len(centres), CELL_CENTRES)
        homes, mean = np.zeros(len(centres), np.int32), np.median(centres, axis=0, keepdims=True)
        return CellIndex(self._panels(centres.__getitem__, homes, mean, in_memory), None), homes

    def _centres(self, read: Read, n_points: int, n_cells: int) -> np.ndarray:
        """Run a few rounds of k-means on a sample, and put like centres side by side."""
        n_sampled = min(n_points, SAMPLE_PER_CELL * n_cells)
        rows = np.sort(self.rng.choice(n_points, n_sampled, replace=False))
        sample = np.vstack([read(rows[block]) for block in row_blocks(n_sampled, BLOCK_ROWS)])
        centres = sample[self.rng.choice(n_sampled, n_cells, replace=False)]
        for _ in range(N_ROUNDS):
            index, homes = self._of_centres(centres)
            nearest = self._homes(sample.__getitem__, n_sampled, index)
            used, cell, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
            shares = (1 / sizes[cell]).astype(sample.dtype)
            centres = sp.csr_array((shares, (cell, np.arange(n_sampled)))) @ sample
        return centres[np.argsort(homes[used], kind="stable") if index.above else _chain(centres)]

    def _panels(
        self, read: Read, homes: np.ndarray, centres: np.ndarray, allocate: Allocate
    ) -> Panels:
        order, bounds = sort_by(homes, len(centres))
        starts = np.append(0, np.cumsum(-(-np.diff(bounds) // WIDTH)))
        shifts = WIDTH * starts[:-1] - bounds[:-1]
        members = np.full(WIDTH * starts[-1], -1, np.int32)
        values = allocate("values0", (int(starts[-1]), centres.shape[1] + 1, WIDTH), centres.dtype)

        def write(positions: np.ndarray) -> None:
            rows = order[positions]
            places = positions + shifts[homes[rows]]
            members[places] = rows
            fill(values, places, read(rows) - centres[homes[rows]])

        for positions in in_source_order(order, self.window):
            blocks = row_blocks(len(positions), BLOCK_ROWS)
            self.team.map(write, [positions[block] for block in blocks])
        return Panels(*map(frozen, (centres, starts, members, values)))

    def build(
        self, read: Read, n_points: int, cell_size: int, allocate: Allocate = in_memory
    ) -> tuple[CellIndex, np.ndarray]:
        """Index some points, and return the cell of each."""
        centres = self._centres(read, n_points, -(-n_points // cell_size))
        above, _ = self._of_centres(centres)
        homes = self._homes(read, n_points, above)
        return CellIndex(self._panels(read, homes, centres, allocate), above), homes


def _chain(points: np.ndarray) -> np.ndarray:
    """Order a few points by halving them again and again, across their widest direction."""
    if len(points) <= 2:
        return np.arange(len(points))
    offsets = points.astype(float) - points.mean(axis=0, dtype=float)
    axis = offsets[np.abs(offsets).sum(axis=1).argmax()]
    for _ in range(3):
        axis = offsets.T @ (offsets @ axis)
        axis /= np.abs(axis).max() or 1
    halves = np.array_split(np.argsort(offsets @ axis, kind="stable"), 2)
    return np.concatenate([half[_chain(points[half])] for half in halves])
