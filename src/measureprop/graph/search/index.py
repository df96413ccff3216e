"""The index of the approximate search, which serves the indexed rows themselves and new ones.

An IVF index on the leading principal components gives candidates, which are re-ranked by their true
distances. Queries with known neighbours decide how many cells are probed, so that the recall is
about the same on any data and at any size.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from measureprop.graph.csr import Allocate
from measureprop.graph.search.coordinates import Coordinates
from measureprop.graph.search.exact import Neighbors, compute_recall
from measureprop.graph.search.ivf import BLOCK_ROWS, IvfIndex, assign_cells, pack_panels
from measureprop.graph.search.packed import EMPTY, make_lists, unpack
from measureprop.graph.search.rerank import rerank
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team, row_blocks

POINTS_PER_CELL = 192  # the mean size of an IVF cell
# The number of probes is tuned for this recall on a sample. The sampling error is about 0.01, so
# the recall on all rows is then above 0.9.
TARGET_RECALL = 0.92
PROBE_COUNTS = [3 * 2**step for step in range(8)]  # Tuning tries these, and interpolates.
MIN_GAIN = 0.15  # Tuning has stalled if doubling the probes finds under 15% of missed neighbours.
# For re-ranking, a query gets k + max(EXTRA_CANDIDATES, k / 2) + min(n_probes, 2k) candidates.
EXTRA_CANDIDATES = 8
# The indexed rows of a time series also get candidates from adjacent rows, so for them the last
# term grows by one for only every 4 probes.
PROBES_PER_CANDIDATE_IN_TIME = 4
# In a time series, each row keeps this many neighbours beyond k during the search, because their
# successors are often among the next row's k nearest.
EXTRA_LIST_LENGTH = 13
EXTRA_EXPANDED = 5  # The rows next to a row's best k + 5 neighbours are tried too.
# In a time series, only every second row queries the IVF index. If that would need more than this
# many probes, every row queries it instead, with a third as many, which gives a similar recall.
MAX_STRIDED_PROBES = 48
SAMPLE_CONTEXT = 5  # In time order, a sampled row is searched with this many rows on each side.
RERANK_BLOCK_ROWS = 512  # The points that these rows read stay in the CPU cache for both passes.
MAX_BLOCK_CANDIDATES = 1 << 19  # bounds one thread's memory
# Larger blocks of queries read each cell less often, so blocks grow once there are this many.
MIN_LARGE_BLOCKS = 12
# An outline leaves out these arrays. Saved models store the others, so their names are fixed.
NOT_IN_OUTLINE = ("frames", "starts", "scales", "starts0", "members0", "values0", "sample", "truth")


def extract_outline(prepared: Entry) -> Entry:
    """Return an index's outline: its PCA axes, its k-means centres and each point's cell.

    These are small, but slow to compute. The rest is a copy of the points, and is quick to rebuild.
    """
    arrays = {
        name: np.array(array)
        for name, array in prepared.arrays.items()
        if name not in NOT_IN_OUTLINE
    }
    return Entry(
        arrays, {name: prepared.info[name] for name in ("unit", "n_probes", "follows_time")}
    )


@dataclass(frozen=True)
class SearchIndex:
    """Finds the nearest of `points`. Distances are in the coordinates' own unit."""

    points: Coordinates
    axes: np.ndarray | None  # the principal components, unless all dimensions are used
    ivf: IvfIndex
    is_time_series: bool
    window: int  # Random reads stay within this many consecutive rows, which fit in memory.

    @classmethod
    def from_entry(cls, entry: Entry, points: Coordinates, window: int) -> Self:
        ivf, axes = IvfIndex.from_arrays(entry.arrays), entry.arrays.get("axes")
        return cls(points, axes, ivf, entry.info["follows_time"], window)

    @classmethod
    def from_outline(
        cls, outline: Entry, points: Coordinates, window: int, allocate: Allocate, team: Team
    ) -> Self:
        """Rebuild an index from the result of `extract_outline`, and the same points."""
        arrays, read = outline.arrays, partial(points.project, outline.arrays.get("axes"))
        panels = pack_panels(read, arrays["cells0"], arrays["centres0"], window, allocate, team)
        filled = arrays | {f"{name}0": array for name, array in panels._asdict().items()}
        return cls.from_entry(Entry(filled, outline.info), points, window)

    def _find_candidates(
        self, queries: Coordinates, rows: np.ndarray, k: int, n_probes: int, team: Team
    ) -> np.ndarray:
        step = PROBES_PER_CANDIDATE_IN_TIME if self.is_time_series and queries is self.points else 1
        width = k + max(EXTRA_CANDIDATES, k // 2) + min(n_probes // step, 2 * k)
        n_probes += 8 * k // POINTS_PER_CELL  # A large k spans many cells.
        block_rows = max(BLOCK_ROWS, -(-len(rows) // MIN_LARGE_BLOCKS))
        blocks = row_blocks(len(rows), min(block_rows, MAX_BLOCK_CANDIDATES // width))
        if queries is self.points:
            cells = self.ivf.cells[rows]
        else:
            assert self.ivf.quantiser is not None
            cells = assign_cells(
                lambda some: queries.project(self.axes, rows[some]),
                len(rows),
                self.ivf.quantiser,
                team,
            )
        # Sorted by cell, the queries of one block probe mostly the same cells.
        by_cell = np.argsort(cells, kind="stable")
        candidates = np.empty((len(rows), width), np.int32)

        def search_block(block: slice) -> None:
            projected = queries.project(self.axes, rows[by_cell[block]])
            candidates[by_cell[block]] = self.ivf.nearest(projected, width, n_probes)

        team.map(search_block, blocks)
        return candidates

    def search(
        self, queries: Coordinates, rows: np.ndarray, k: int, n_probes: int, team: Team
    ) -> Neighbors:
        """Find the `k` nearest points of `queries[rows]`, where `rows` ascend."""
        uses_index = np.ones(len(rows), bool)
        if self.is_time_series and queries is self.points and n_probes <= MAX_STRIDED_PROBES:
            uses_index[1:] = (rows[1:] % 2 == 0) | (np.diff(rows) > 1)
        elif self.is_time_series:
            n_probes = -(-n_probes // (3 if queries is self.points else 2))
        candidates = self._find_candidates(queries, rows[uses_index], k, n_probes, team)
        candidates_of = np.where(uses_index, np.cumsum(uses_index) - 1, -1)
        lists = np.full((len(rows), k), EMPTY)
        n_expanded = (k + EXTRA_EXPANDED) * self.is_time_series

        def rerank_block(window: slice, block: slice) -> None:
            proposals = candidates, candidates_of[block]
            longer = make_lists(len(rows[block]), k + EXTRA_LIST_LENGTH * self.is_time_series)
            longer[:, :k] = lists[block]
            rerank(self.points, window, queries, rows[block], proposals, n_expanded, longer)
            lists[block] = longer[:, :k]

        for window in row_blocks(self.points.shape[0], self.window):
            team.map(partial(rerank_block, window), row_blocks(len(rows), RERANK_BLOCK_ROWS))
        found = unpack(lists)
        if len(short := np.flatnonzero(found.indices[:, -1] < 0)):  # too few candidates
            exact = self.points.search_exactly(queries[rows[short]], k, team)
            found.indices[short], found.distances[short] = exact
        return found

    def tune_probes(
        self, queries: Coordinates, sample: np.ndarray, truth: Neighbors, team: Team
    ) -> tuple[int, float]:
        """Return the number of probes that `queries[sample]` need, and the last measured recall.

        That recall is below TARGET_RECALL if no number in PROBE_COUNTS reached the target.
        `truth` holds the exact neighbours, among which an indexed row is its own nearest.
        """
        context = SAMPLE_CONTEXT * self.is_time_series
        runs = sample[:, None] + np.arange(-context, context + 1)
        rows = np.unique(np.clip(runs, 0, queries.shape[0] - 1))
        first = int(queries is self.points)  # A row gets no credit for finding itself.
        missed: list[float] = []
        for n_probes in PROBE_COUNTS:
            found = self.search(queries, rows, truth.indices.shape[1], n_probes, team)
            distances = found.distances[np.searchsorted(rows, sample), first:]
            missed.append(1 - compute_recall(distances, truth.distances[:, -1:]))
            if missed[-1] <= 1 - TARGET_RECALL:
                # The share of misses falls about as a power of the probes.
                logs = -np.log(np.maximum(missed[-2:], 1e-3))
                powers = np.log([n_probes / 2, n_probes])[-len(logs) :]
                power = np.interp(-np.log(1 - TARGET_RECALL), logs, powers)
                return min(n_probes, int(np.ceil(np.exp(power)))), 1 - missed[-1]
            has_stalled = len(missed) > 2 and missed[-1] > (1 - MIN_GAIN) * missed[-2]
            if has_stalled and self.axes is not None and n_probes > MAX_STRIDED_PROBES:
                break
        return n_probes, 1 - missed[-1]
