"""An inverted file (IVF) index: points are stored by k-means cell, and a query probes a few cells.

The cells have a fixed mean size, so their centres are many. The coarse quantiser, which finds a
query's nearest centres, is therefore an IVF index too, recursively. The points of a cell are packed
into panels, which a SIMD kernel scans as a BLAS matrix product does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.graph.aggregation import counting_sort
from measureprop.graph.csr import Allocate, allocate_in_memory, read_only
from measureprop.graph.search.packed import (
    N_QUERIES,
    PANEL_WIDTH,
    compare_with_panel,
    insert_by_lane,
    make_lists,
)
from measureprop.runtime.threads import Team, compiled, row_blocks

# A lane is one column of the panels. For each lane, a query keeps the nearest point, and one more
# for every 24 further neighbours that it needs. A true neighbour in a probed cell is missed only if
# nearer points take all the places of its lane.
NEIGHBORS_PER_LAYER = 24
# Cell c starts at the lane 13 * c, modulo PANEL_WIDTH, so that partly filled panels don't all put
# their points into the first lanes.
LANE_ROTATION = 13
CENTRES_PER_CELL = 64  # the mean size of a cell in a quantiser
MAX_FLAT_CENTRES = 600  # Up to this many centres are searched by brute force.
# To find k centres, a quantiser probes MIN_PROBES + PROBES_PER_CENTRE * k of its cells.
MIN_PROBES = 4
PROBES_PER_CENTRE = 0.35
SAMPLE_PER_CELL = 16  # k-means is trained on this many points for each cell.
KMEANS_ITERATIONS = 3
BLOCK_ROWS = 4096  # fixed, so that the result doesn't depend on the number of threads
Read = Callable[[np.ndarray], np.ndarray]  # from row numbers to their coordinates


class Panels(NamedTuple):
    """Each cell's points, as residuals from its centre, so that float32 is usually precise enough.

    A panel holds PANEL_WIDTH points as columns. It has a row for each coordinate, and a last row
    with their squared norms (zeros in float64), which is infinite for an empty slot.
    """

    centres: np.ndarray  # (cells, dimensions)
    starts: np.ndarray  # each cell's first panel, and the end
    members: np.ndarray  # the point in each slot, or -1; (panels, PANEL_WIDTH)
    values: np.ndarray  # (panels, dimensions + 1, PANEL_WIDTH)


def _scan(
    panels: Panels,
    queries: np.ndarray,
    probes: tuple[np.ndarray, np.ndarray],
    lists: np.ndarray,
    residuals: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Update `lists` from the cells that each query probes, for N_QUERIES queries at a time.

    `probes` holds the queries' row numbers, grouped by probed cell, and the offset of each group.
    """
    rows, bounds = probes
    for cell in range(len(bounds) - 1):
        centre = panels.centres[cell]
        for first in range(bounds[cell], bounds[cell + 1], N_QUERIES):
            n_queries = min(N_QUERIES, bounds[cell + 1] - first)
            for query in range(n_queries):
                own, total = queries[rows[first + query]], np.float32(0)
                for column in range(np.uint64(len(centre))):
                    residual = own[column] - centre[column]
                    residuals[query, column] = residual
                    total += residual * residual
                residuals[query, -1] = total
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                compare_with_panel(panels.values[panel], residuals, squares)
                members = panels.members[panel]
                for query in range(n_queries):
                    insert_by_lane(lists[rows[first + query]], squares[query], members)


_scan = compiled(_scan, _nrt=False, fastmath={"reassoc", "contract"})


@dataclass(frozen=True)
class IvfIndex:
    """An IVF index. Without a `quantiser` it is flat, which means that it has a single cell."""

    panels: Panels
    quantiser: IvfIndex | None
    cells: np.ndarray  # each point's cell

    def nearest(self, queries: np.ndarray, k: int, n_probes: int) -> np.ndarray:
        """Find each query's `k` nearest points in the probed cells, padded with -1."""
        n_cells = len(self.panels.centres)
        probes = np.zeros((len(queries), 1), np.int32)
        if self.quantiser is not None:
            probes = self.quantiser.nearest_centres(queries, min(n_probes, n_cells))
        lists = make_lists(len(queries), PANEL_WIDTH * (1 + -(-(k - 1) // NEIGHBORS_PER_LAYER)))
        order, bounds = counting_sort(probes.ravel(), n_cells)
        residuals = np.zeros((N_QUERIES, queries.shape[1] + 1), queries.dtype)
        squares = np.empty((N_QUERIES, PANEL_WIDTH), np.float32)
        _scan(self.panels, queries, (order // probes.shape[1], bounds), lists, residuals, squares)
        if k == 1:
            return lists.min(axis=1, keepdims=True).astype(np.int32)
        lists.sort()
        return lists[:, :k].astype(np.int32)

    def nearest_centres(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Search an index that serves as a quantiser, whose points are another's centres."""
        return self.nearest(queries, k, MIN_PROBES + int(PROBES_PER_CENTRE * k))

    def to_arrays(self, level: int = 0) -> dict[str, np.ndarray]:
        arrays = self.panels._asdict() | {"cells": self.cells}
        own = {f"{name}{level}": array for name, array in arrays.items()}
        return own | (self.quantiser.to_arrays(level + 1) if self.quantiser else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], level: int = 0) -> IvfIndex:
        panels = Panels(*(read_only(arrays[f"{name}{level}"]) for name in Panels._fields))
        quantiser = cls.from_arrays(arrays, level + 1) if f"values{level + 1}" in arrays else None
        return cls(panels, quantiser, arrays[f"cells{level}"])


def assign_cells(read: Read, n_points: int, quantiser: IvfIndex, team: Team) -> np.ndarray:
    """Return the cell whose centre is nearest to each point."""

    def find(block: slice) -> np.ndarray:
        return quantiser.nearest_centres(read(np.arange(block.start, block.stop)), 1)[:, 0]

    return np.concatenate(team.map(find, row_blocks(n_points, BLOCK_ROWS)))


def pack_panels(
    read: Read, cells: np.ndarray, centres: np.ndarray, window: int, allocate: Allocate, team: Team
) -> Panels:
    """Store each point in its cell. The points are read `window` consecutive ones at a time."""
    order, bounds = counting_sort(cells, len(centres))
    starts = np.append(0, np.cumsum(-(-np.diff(bounds) // PANEL_WIDTH)))
    shifts = PANEL_WIDTH * starts[:-1] - bounds[:-1]
    members = np.full((starts[-1], PANEL_WIDTH), -1, np.int32)
    shape = (len(members), centres.shape[1] + 1, PANEL_WIDTH)
    values = allocate("values0", shape, centres.dtype)
    values[:, -1] = np.inf

    def write(positions: np.ndarray) -> None:
        rows = order[positions]
        own = cells[rows]
        panel, lane = np.divmod(positions + shifts[own], PANEL_WIDTH)
        lane = (lane + LANE_ROTATION * own) % PANEL_WIDTH
        members[panel, lane] = rows
        residuals = read(rows) - centres[own]
        values[panel, :-1, lane] = residuals
        is_narrow = values.dtype == np.float32
        values[panel, -1, lane] = np.vecdot(residuals, residuals) if is_narrow else 0

    for span in row_blocks(len(cells), window):
        positions = np.flatnonzero((order >= span.start) & (order < span.stop))
        blocks = row_blocks(len(positions), BLOCK_ROWS)
        team.map(write, [positions[block] for block in blocks])
    return Panels(*map(read_only, (centres, starts, members, values)))


@dataclass(frozen=True)
class IvfBuilder:
    """Builds IVF indexes. Points may be on disk, and `window` of them fit in memory."""

    rng: np.random.Generator
    team: Team
    window: int

    def _build_quantiser(self, centres: np.ndarray) -> IvfIndex:
        if len(centres) > MAX_FLAT_CENTRES:
            return self.build(centres.__getitem__, len(centres), CENTRES_PER_CELL)
        cells, median = np.zeros(len(centres), np.int32), np.median(centres, axis=0, keepdims=True)
        panels = pack_panels(
            centres.__getitem__, cells, median, len(centres), allocate_in_memory, self.team
        )
        return IvfIndex(panels, None, cells)

    def _fit_centres(self, read: Read, n_points: int, n_cells: int) -> np.ndarray:
        """Run k-means on a sample, and order the centres so that nearby ones are adjacent."""
        n_sampled = min(n_points, SAMPLE_PER_CELL * n_cells)
        rows = np.sort(self.rng.choice(n_points, n_sampled, replace=False))
        sample = np.vstack([read(rows[block]) for block in row_blocks(n_sampled, BLOCK_ROWS)])
        centres = sample[self.rng.choice(n_sampled, n_cells, replace=False)]
        for _ in range(KMEANS_ITERATIONS):
            index = self._build_quantiser(centres)
            nearest = assign_cells(sample.__getitem__, n_sampled, index, self.team)
            used, cluster, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
            shares = (1 / sizes[cluster]).astype(sample.dtype)
            centres = sp.csr_array((shares, (cluster, np.arange(n_sampled)))) @ sample
        if index.quantiser is None:
            return centres[_order_by_bisection(centres)]
        return centres[np.argsort(index.cells[used], kind="stable")]

    def build(
        self, read: Read, n_points: int, cell_size: int, allocate: Allocate = allocate_in_memory
    ) -> IvfIndex:
        """Index the points, in cells of the mean size `cell_size`."""
        centres = self._fit_centres(read, n_points, -(-n_points // cell_size))
        quantiser = self._build_quantiser(centres)
        cells = assign_cells(read, n_points, quantiser, self.team)
        panels = pack_panels(read, cells, centres, self.window, allocate, self.team)
        return IvfIndex(panels, quantiser, cells)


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
