"""An inverted file (IVF) index: points are stored by k-means cell, and a query probes a few cells.

The cells have a fixed mean size, so their centres are many. The coarse quantiser, which finds a
query's nearest centres, is therefore an IVF index too, recursively.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import in_source_order
from measureprop.graph.csr import Allocate, frozen, in_memory
from measureprop.graph.merging import counting_sort
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.panels import WIDTH, Panels, pack_points, scan_cells
from measureprop.runtime.threads import Team, row_blocks

CENTRES_PER_CELL = 48  # the mean size of a cell in a quantiser
MAX_FLAT_CENTRES = 600  # Up to this many centres are searched by brute force.
# To find k centres, a quantiser probes MIN_PROBES + PROBES_PER_CENTRE * k of its cells.
MIN_PROBES = 4
PROBES_PER_CENTRE = 0.35
SAMPLE_PER_CELL = 16  # k-means is trained on this many points for each cell.
KMEANS_ITERATIONS = 3
BLOCK_ROWS = 8192  # fixed, so that the result doesn't depend on the number of threads
Read = Callable[[np.ndarray], np.ndarray]  # from row numbers to their coordinates


@dataclass(frozen=True)
class IvfIndex:
    """An IVF index. Without a `quantiser` it is flat, which means that it has a single cell."""

    panels: Panels
    quantiser: IvfIndex | None

    @property
    def n_cells(self) -> int:
        return len(self.panels.centres)

    def nearest(self, queries: np.ndarray, k: int, n_probes: int) -> np.ndarray:
        """Find each query's `k` nearest points in the probed cells, padded with -1."""
        probes = np.zeros((len(queries), 1), np.int32)
        if self.quantiser is not None:
            probes = self.quantiser.nearest_centres(queries, min(n_probes, self.n_cells))
        best = Neighbors.empty(len(queries), k, np.float32)
        # Scan the nearest cell first, so that the other cells cause fewer insertions.
        for probed in filter(np.size, (probes[:, :1], probes[:, 1:])):
            order, bounds = counting_sort(probed.ravel(), self.n_cells)
            scan_cells(self.panels, queries, (order // probed.shape[1], bounds), best)
        return best.indices

    def nearest_centres(self, queries: np.ndarray, k: int) -> np.ndarray:
        return self.nearest(queries, k, MIN_PROBES + int(PROBES_PER_CENTRE * k))

    def to_arrays(self, level: int = 0) -> dict[str, np.ndarray]:
        own = {f"{name}{level}": array for name, array in self.panels._asdict().items()}
        return own | (self.quantiser.to_arrays(level + 1) if self.quantiser else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], level: int = 0) -> IvfIndex:
        panels = Panels(*(frozen(arrays[f"{name}{level}"]) for name in Panels._fields))
        has_quantiser = f"values{level + 1}" in arrays
        return cls(panels, cls.from_arrays(arrays, level + 1) if has_quantiser else None)


@dataclass(frozen=True)
class IvfBuilder:
    """Builds IVF indexes. Points may be on disk, so they are read in order, `window` at a time."""

    rng: np.random.Generator
    team: Team
    window: int

    def _assign_cells(self, read: Read, n_points: int, centres: IvfIndex) -> np.ndarray:
        def find(block: slice) -> np.ndarray:
            return centres.nearest_centres(read(np.arange(block.start, block.stop)), 1)[:, 0]

        return np.concatenate(self.team.map(find, row_blocks(n_points, BLOCK_ROWS)))

    def _build_quantiser(self, centres: np.ndarray) -> tuple[IvfIndex, np.ndarray]:
        """Index the centres. Returns the index, and each centre's cell in it."""
        if len(centres) > MAX_FLAT_CENTRES:
            return self.build(centres.__getitem__, len(centres), CENTRES_PER_CELL)
        cells, median = np.zeros(len(centres), np.int32), np.median(centres, axis=0, keepdims=True)
        panels = self._pack_panels(centres.__getitem__, cells, median, in_memory)
        return IvfIndex(panels, None), cells

    def _fit_centres(self, read: Read, n_points: int, n_cells: int) -> np.ndarray:
        """Run k-means on a sample, and order the centres so that nearby ones are adjacent."""
        n_sampled = min(n_points, SAMPLE_PER_CELL * n_cells)
        rows = np.sort(self.rng.choice(n_points, n_sampled, replace=False))
        sample = np.vstack([read(rows[block]) for block in row_blocks(n_sampled, BLOCK_ROWS)])
        centres = sample[self.rng.choice(n_sampled, n_cells, replace=False)]
        for _ in range(KMEANS_ITERATIONS):
            index, cells = self._build_quantiser(centres)
            nearest = self._assign_cells(sample.__getitem__, n_sampled, index)
            used, cluster, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
            shares = (1 / sizes[cluster]).astype(sample.dtype)
            centres = sp.csr_array((shares, (cluster, np.arange(n_sampled)))) @ sample
        if index.quantiser is None:
            return centres[_order_by_bisection(centres)]
        return centres[np.argsort(cells[used], kind="stable")]

    def _pack_panels(
        self, read: Read, cells: np.ndarray, centres: np.ndarray, allocate: Allocate
    ) -> Panels:
        order, bounds = counting_sort(cells, len(centres))
        starts = np.append(0, np.cumsum(-(-np.diff(bounds) // WIDTH)))
        shifts = WIDTH * starts[:-1] - bounds[:-1]
        members = np.full(WIDTH * starts[-1], -1, np.int32)
        values = allocate("values0", (int(starts[-1]), centres.shape[1] + 1, WIDTH), centres.dtype)

        def write(positions: np.ndarray) -> None:
            rows = order[positions]
            slots = positions + shifts[cells[rows]]
            members[slots] = rows
            pack_points(values, slots, read(rows) - centres[cells[rows]])

        for positions in in_source_order(order, self.window):
            blocks = row_blocks(len(positions), BLOCK_ROWS)
            self.team.map(write, [positions[block] for block in blocks])
        return Panels(*map(frozen, (centres, starts, members, values)))

    def build(
        self, read: Read, n_points: int, cell_size: int, allocate: Allocate = in_memory
    ) -> tuple[IvfIndex, np.ndarray]:
        """Index the points. Returns the index, and each point's cell."""
        centres = self._fit_centres(read, n_points, -(-n_points // cell_size))
        quantiser, _ = self._build_quantiser(centres)
        cells = self._assign_cells(read, n_points, quantiser)
        return IvfIndex(self._pack_panels(read, cells, centres, allocate), quantiser), cells


def _order_by_bisection(points: np.ndarray) -> np.ndarray:
    """Order a few points by recursive median splits along their first principal axis."""
    if len(points) <= 2:
        return np.arange(len(points))
    offsets = points.astype(float) - points.mean(axis=0, dtype=float)
    axis = offsets[np.abs(offsets).sum(axis=1).argmax()]
    for _ in range(3):  # power iteration
        axis = offsets.T @ (offsets @ axis)
        axis /= np.abs(axis).max() or 1
    halves = np.array_split(np.argsort(offsets @ axis, kind="stable"), 2)
    return np.concatenate([half[_order_by_bisection(points[half])] for half in halves])
