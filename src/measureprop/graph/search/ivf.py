"""An inverted file (IVF) index: points are stored by k-means cell, and a query probes a few cells.

The cells have a fixed mean size, so their centres are many. The coarse quantiser, which finds a
query's nearest centres, is therefore an IVF index too, recursively. The points of a cell are packed
into panels, which a SIMD kernel scans as a BLAS matrix product does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import iter_sorted_windows
from measureprop.graph.aggregation import counting_sort
from measureprop.graph.csr import Allocate, allocate_in_memory, read_only
from measureprop.graph.search.exact import Neighbors, insert_sorted
from measureprop.runtime.simd import aligned_zeros, load, multiply_add, reduce_max, store
from measureprop.runtime.threads import Team, compiled, inlined, row_blocks

# The dot products of N_QUERIES queries with the points of one panel just fill the SIMD registers.
N_QUERIES = 4
PANEL_WIDTH = 24
TILE_TYPE = (np.float32(0),) * PANEL_WIDTH

CENTRES_PER_CELL = 48  # the mean size of a cell in a quantiser
MAX_FLAT_CENTRES = 600  # Up to this many centres are searched by brute force.
# To find k centres, a quantiser probes MIN_PROBES + PROBES_PER_CENTRE * k of its cells.
MIN_PROBES = 4
PROBES_PER_CENTRE = 0.35
SAMPLE_PER_CELL = 16  # k-means is trained on this many points for each cell.
KMEANS_ITERATIONS = 3
BLOCK_ROWS = 8192  # fixed, so that the result doesn't depend on the number of threads
Read = Callable[[np.ndarray], np.ndarray]  # from row numbers to their coordinates


class Panels(NamedTuple):
    """Each cell's points, as residuals from its centre, so that float32 is usually precise enough.

    A panel holds PANEL_WIDTH points as columns. It has a row for each coordinate, and a last row
    with minus half their squared norms.
    """

    centres: np.ndarray  # (cells, dimensions)
    starts: np.ndarray  # each cell's first panel, and the end
    members: np.ndarray  # the point in each slot of each panel, or -1
    values: np.ndarray  # (panels, dimensions + 1, PANEL_WIDTH)


@inlined
def _update_list(
    scores: Any,
    members: np.ndarray,
    row: int,
    half_norm: float,
    best: Neighbors,
    buffer: np.ndarray,
) -> None:
    """Update one query's list from a panel. Most panels fail the first test, and are skipped."""
    if half_norm - reduce_max(scores) < best.distances[row, -1]:
        store(scores, buffer, 0, 0)
        for lane in range(PANEL_WIDTH):
            key = half_norm - buffer[0, 0, lane]
            if key < best.distances[row, -1] and members[lane] >= 0:
                insert_sorted(best.indices[row], best.distances[row], members[lane], key)


def _scan(
    tile_type: tuple[np.floating, ...],
    panels: Panels,
    queries: np.ndarray,
    probes: tuple[np.ndarray, np.ndarray],
    best: Neighbors,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Compare N_QUERIES queries with one panel at a time. a, b, c and d hold their scores."""
    rows, bounds = probes
    residuals, half_norms, buffer = scratch
    n_dimensions, values = queries.shape[1], panels.values
    for cell in range(len(bounds) - 1):
        for first in range(bounds[cell], bounds[cell + 1], N_QUERIES):
            n_queries = min(N_QUERIES, bounds[cell + 1] - first)
            for query in range(n_queries):
                row, total = rows[first + query], np.float32(0)
                for column in range(n_dimensions):
                    residual = queries[row, column] - panels.centres[cell, column]
                    residuals[query, column] = residual
                    total += residual * residual
                half_norms[query] = total / 2
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                a = b = c = d = load(tile_type, values, panel, n_dimensions)
                for column in range(np.uint64(n_dimensions)):
                    points = load(tile_type, values, panel, column)
                    a = multiply_add(points, residuals[0, column], a)
                    b = multiply_add(points, residuals[1, column], b)
                    c = multiply_add(points, residuals[2, column], c)
                    d = multiply_add(points, residuals[3, column], d)
                members = panels.members[panel * PANEL_WIDTH :]
                for query in range(n_queries):
                    scores = a if query == 0 else b if query == 1 else c if query == 2 else d
                    _update_list(
                        scores, members, rows[first + query], half_norms[query], best, buffer
                    )


_scan = compiled(_scan, _nrt=False, fastmath={"reassoc", "contract"})


@compiled
def _scan_by_differences(
    panels: Panels, queries: np.ndarray, probes: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Like `_scan`, but in float64 and by differences, which are free of cancellation."""
    rows, bounds = probes
    squares = np.zeros(PANEL_WIDTH)
    for cell in range(len(bounds) - 1):
        for row in rows[bounds[cell] : bounds[cell + 1]]:
            for panel in range(panels.starts[cell], panels.starts[cell + 1]):
                squares[:] = 0
                for column in range(queries.shape[1]):
                    residual = queries[row, column] - panels.centres[cell, column]
                    for lane in range(PANEL_WIDTH):
                        squares[lane] += (panels.values[panel, column, lane] - residual) ** 2
                for lane in range(PANEL_WIDTH):
                    member, key = panels.members[panel * PANEL_WIDTH + lane], squares[lane] / 2
                    if key < best.distances[row, -1] and member >= 0:
                        insert_sorted(best.indices[row], best.distances[row], member, key)


def _scan_cells(
    panels: Panels, queries: np.ndarray, probes: tuple[np.ndarray, np.ndarray], best: Neighbors
) -> None:
    """Update `best` from the cells that each query probes. Its keys are half squared distances.

    `probes` holds the queries' row numbers, grouped by probed cell, and the offset of each group.
    """
    if panels.values.dtype == np.float64:
        _scan_by_differences(panels, queries, probes, best)
        return
    residuals = np.zeros((N_QUERIES, queries.shape[1]), np.float32)
    scratch = (
        residuals,
        np.zeros(N_QUERIES, np.float32),
        aligned_zeros((1, 1, PANEL_WIDTH), np.float32),
    )
    _scan(TILE_TYPE, panels, queries, probes, best, scratch)


@dataclass(frozen=True)
class IvfIndex:
    """An IVF index. Without a `quantiser` it is flat, which means that it has a single cell."""

    panels: Panels
    quantiser: IvfIndex | None

    def nearest(self, queries: np.ndarray, k: int, n_probes: int) -> np.ndarray:
        """Find each query's `k` nearest points in the probed cells, padded with -1."""
        n_cells = len(self.panels.centres)
        probes = np.zeros((len(queries), 1), np.int32)
        if self.quantiser is not None:
            probes = self.quantiser.nearest_centres(queries, min(n_probes, n_cells))
        best = Neighbors.empty(len(queries), k, np.float32)
        # Scan the nearest cell first, so that the other cells cause fewer insertions.
        for probed in filter(np.size, (probes[:, :1], probes[:, 1:])):
            order, bounds = counting_sort(probed.ravel(), n_cells)
            _scan_cells(self.panels, queries, (order // probed.shape[1], bounds), best)
        return best.indices

    def nearest_centres(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Search an index that serves as a quantiser, whose points are another's centres."""
        return self.nearest(queries, k, MIN_PROBES + int(PROBES_PER_CENTRE * k))

    def to_arrays(self, level: int = 0) -> dict[str, np.ndarray]:
        own = {f"{name}{level}": array for name, array in self.panels._asdict().items()}
        return own | (self.quantiser.to_arrays(level + 1) if self.quantiser else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], level: int = 0) -> IvfIndex:
        panels = Panels(*(read_only(arrays[f"{name}{level}"]) for name in Panels._fields))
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
        panels = self._pack_panels(centres.__getitem__, cells, median, allocate_in_memory)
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
        starts = np.append(0, np.cumsum(-(-np.diff(bounds) // PANEL_WIDTH)))
        shifts = PANEL_WIDTH * starts[:-1] - bounds[:-1]
        members = np.full(PANEL_WIDTH * starts[-1], -1, np.int32)
        values = allocate(
            "values0", (int(starts[-1]), centres.shape[1] + 1, PANEL_WIDTH), centres.dtype
        )

        def write(positions: np.ndarray) -> None:
            rows = order[positions]
            slots = positions + shifts[cells[rows]]
            members[slots] = rows
            residuals = read(rows) - centres[cells[rows]]
            half_norms = np.einsum("ij,ij->i", residuals, residuals) / 2
            panel, lane = np.divmod(slots, PANEL_WIDTH)
            values[panel, :, lane] = np.column_stack([residuals, -half_norms])

        for positions in iter_sorted_windows(order, self.window):
            blocks = row_blocks(len(positions), BLOCK_ROWS)
            self.team.map(write, [positions[block] for block in blocks])
        return Panels(*map(read_only, (centres, starts, members, values)))

    def build(
        self, read: Read, n_points: int, cell_size: int, allocate: Allocate = allocate_in_memory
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
