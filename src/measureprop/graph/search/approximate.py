"""Approximate neighbours of all rows, in memory or out of core.

An IVF index on the leading principal components gives candidates, which are re-ranked by their true
distances. A sample with exact neighbours decides how many components and probes are needed, so that
the recall is about the same on any data and at any size. It also decides whether float32 is enough.

In a time series, if row i is near row j, then row i + 1 tends to be near row j + 1. So re-ranking
also passes candidates between consecutive rows, forwards and then backwards, as in PatchMatch.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache as memoise
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from measureprop.core.rows import Rows
from measureprop.graph.csr import read_only
from measureprop.graph.search.exact import (
    Neighbors,
    compute_recall,
    insert_sorted,
    needs_float64,
    stream_search,
)
from measureprop.graph.search.ivf import BLOCK_ROWS, IvfBuilder, IvfIndex
from measureprop.graph.space import Space
from measureprop.runtime.cache import Arrays, Cache
from measureprop.runtime.simd import CACHE_LINE, prefetch
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, compiled, inlined, limit_threads, row_blocks

N_SHIFTED = 8  # The backward pass tries the rows before and after this many nearest neighbours.
# Rows are in time order if j + 1 is a neighbour of i + 1 for this share of the neighbours j of i.
MIN_PERSISTENCE = 0.25
LINE = (np.float32(0),) * (CACHE_LINE // 4)  # the tile type of one cache line, for `prefetch`

POINTS_PER_CELL = 192  # the mean size of an IVF cell
TARGET_RECALL = 0.965
PROBE_COUNTS = [round(20 * 2 ** (step / 3)) for step in range(14)]  # doubles every three steps
MIN_GAIN = 0.15  # PCA is dropped if doubling the probes recovers a smaller share of the misses.
EXTRA_CANDIDATES = 13  # The index returns this many candidates beyond k, or k / 2 if that is more.
SAMPLE_ROWS = 256  # the size of the sample that tunes the search, and of one that measures recall
PAIR_EVERY = 8  # Every 8th sampled row is compared with the next row, to detect time order.
SAMPLE_CONTEXT = 8  # In time order, a sampled row is searched with this many rows on each side.
EXPLAINED_SHARE = 0.9  # the share of the squared distance to a neighbour that PCA must preserve
MAX_PCA_ROWS = 20_000  # the size of the sample that PCA is fitted on
MAX_COORDINATE = 1e15  # Coordinates are clipped to this, so that their squares fit in float32.
EMBED_BLOCK_VALUES = 1 << 17
RERANK_BLOCK_ROWS = 4096


@inlined
def _enqueue(
    points: np.ndarray,
    window: tuple[int, int],
    candidates: np.ndarray,
    shift: int,
    nearest: np.ndarray,
    queue: np.ndarray,
    n_queued: int,
) -> int:
    """Queue the shifted candidates that are new and within the window, and prefetch them."""
    for candidate in candidates:
        other = np.int32(candidate + shift)
        if candidate >= 0 and window[0] <= other < window[1]:
            is_known = False
            for slot in range(len(nearest)):
                is_known |= nearest[slot] == other
            for slot in range(n_queued):
                is_known |= queue[slot] == other
            if not is_known:
                queue[n_queued] = other
                n_queued += 1
                for line in range(-(-points.shape[1] // len(LINE))):
                    prefetch(LINE, points, other, line)
    return n_queued


def _rerank(
    points: np.ndarray,
    window: tuple[int, int],
    rows: np.ndarray,
    proposals: np.ndarray,
    is_time_series: bool,
    best: Neighbors,
    queue: np.ndarray,
) -> None:
    """Update `best`, which holds squared distances, from the proposals within `window`."""
    n_rows = len(rows)
    for step in range(2 * n_rows if is_time_series else n_rows):
        is_forwards = step < n_rows
        i, shift = (step, 1) if is_forwards else (2 * n_rows - 1 - step, -1)
        nearest, squares = best.indices[i], best.distances[i]
        previous = i - shift  # the row that this pass has just done
        is_adjacent = (
            is_time_series and 0 <= previous < n_rows and rows[previous] + shift == rows[i]
        )
        n_queued = 0
        # A source that doesn't apply gives an empty slice, so that `_enqueue` is inlined only once.
        for source in range(3):
            if source == 0:  # the previous row's neighbours, shifted by one
                candidates, offset = best.indices[previous if is_adjacent else i], shift
                candidates = candidates[: len(candidates) * is_adjacent]
            elif is_forwards:  # the proposals of the IVF index, as source 1
                candidates, offset = proposals[i, : proposals.shape[1] * (source == 1)], 0
            else:  # the rows after, and then before, this row's best neighbours
                candidates, offset = nearest[:N_SHIFTED], 1 if source == 1 else -1
            n_queued = _enqueue(points, window, candidates, offset, nearest, queue, n_queued)
        for other in queue[:n_queued]:
            square = np.float32(0)
            for column in range(points.shape[1]):
                square += (points[rows[i], column] - points[other, column]) ** 2
            if square < squares[-1]:
                insert_sorted(nearest, squares, other, square)


_rerank = compiled(_rerank, _nrt=False, fastmath={"reassoc", "contract"})


@dataclass(frozen=True)
class IndexSearcher:
    """Finds the `k` nearest neighbours of indexed rows, counting the row itself as one."""

    points: np.ndarray
    axes: np.ndarray | None  # the principal components, unless all dimensions are used
    index: IvfIndex
    cells: np.ndarray  # each point's IVF cell
    k: int
    is_time_series: bool
    window: int  # Random reads stay within this many consecutive rows, which fit in memory.

    def _find_candidates(self, rows: np.ndarray, n_probes: int, team: Team) -> np.ndarray:
        width = self.k + max(EXTRA_CANDIDATES, self.k // 2)
        candidates = np.empty((len(rows), width), np.int32)
        # Sorted by cell, the queries of one block probe mostly the same cells.
        by_cell = np.argsort(self.cells[rows], kind="stable")

        def search_block(block: slice) -> None:
            queries = _project(self.points, self.axes, rows[by_cell[block]])
            candidates[by_cell[block]] = self.index.nearest(queries, width, n_probes)

        team.map(search_block, row_blocks(len(rows), BLOCK_ROWS))
        return candidates

    def search(self, rows: np.ndarray, n_probes: int, team: Team) -> Neighbors:
        candidates = self._find_candidates(rows, n_probes, team)
        # In time order, a row's runners-up often lead to the next row's nearest, so keep them.
        width = candidates.shape[1] if self.is_time_series else self.k
        best = Neighbors.empty(len(rows), width, np.float32)

        def rerank(window: tuple[int, int], block: slice) -> None:
            queue = np.empty(candidates.shape[1] + width + 2 * N_SHIFTED, np.int32)
            own, lists = rows[block], best.rows(block)
            _rerank(self.points, window, own, candidates[block], self.is_time_series, lists, queue)

        blocks = row_blocks(len(rows), RERANK_BLOCK_ROWS)
        for window in row_blocks(len(self.points), self.window):
            team.map(partial(rerank, (window.start, window.stop)), blocks)
        found = Neighbors(best.indices[:, : self.k], np.sqrt(best.distances[:, : self.k]))
        if len(short := np.flatnonzero(found.indices[:, -1] < 0)):  # too few candidates
            exact = stream_search(self.points[rows[short]], self.points, None, self.k, team.size)
            found.indices[short], found.distances[short] = exact
        return found

    def tune_probes(self, sample: np.ndarray, truth: Neighbors, team: Team) -> int | None:
        """Return the probes that reach TARGET_RECALL on the sample, or None if PCA prevents it."""
        context = SAMPLE_CONTEXT * self.is_time_series
        runs = sample[:, None] + np.arange(-context, context + 1)
        rows = np.unique(np.clip(runs, 0, len(self.points) - 1))
        missed = []
        for n_probes in PROBE_COUNTS:
            n_probes += 8 * self.k // POINTS_PER_CELL  # A large k spans many cells.
            found = self.search(rows, n_probes, team).drop_self(rows)
            distances = found.distances[np.searchsorted(rows, sample)]
            missed.append(1 - compute_recall(distances, truth.distances[:, -1:]))
            if missed[-1] <= 1 - TARGET_RECALL:
                break
            has_stalled = len(missed) > 3 and missed[-1] > (1 - MIN_GAIN) * missed[-4]
            if has_stalled and self.axes is not None:
                return None
        return n_probes


def _project(points: np.ndarray, axes: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    return points[rows] if axes is None else points[rows] @ axes


def _write_points(
    rows: Rows, space: Space, writer: Writer, team: Team, dtype: DTypeLike
) -> np.ndarray:
    """Write the coordinates, divided by a power of two that keeps them in float32's range."""
    n_rows = rows.shape[0]
    sample = space.embed(rows[np.arange(0, n_rows, n_rows // 1000 + 1)])
    writer.info["unit"] = unit = 2.0 ** int(np.frexp(np.median(np.abs(sample).max(axis=1)))[1])
    points = writer.allocate("points", (n_rows, sample.shape[1]), dtype)

    def write(block: slice) -> None:
        np.clip(space.embed(rows[block]) / unit, -MAX_COORDINATE, MAX_COORDINATE, out=points[block])

    team.map(write, row_blocks(n_rows, max(EMBED_BLOCK_VALUES // rows.shape[1], 64)))
    return read_only(points)


def _fit_pca(points: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """Return the principal axes that preserve the `offsets` to neighbours, or None to use all."""
    sample = points[:: len(points) // MAX_PCA_ROWS + 1]
    if sample.shape[1] > len(sample) // 8:  # PCA would cost more than it saves.
        return None
    if points.dtype == np.float64:  # Distant clusters would dominate the principal components.
        return None
    sample = sample - sample.mean(axis=0)
    axes = np.linalg.eigh((sample.T @ sample).astype(float))[1][:, ::-1]
    squares = np.cumsum((offsets @ axes) ** 2, axis=1)
    shares = squares / np.maximum(squares[:, -1:], np.finfo(float).tiny)
    n_kept = 1 + np.count_nonzero(np.median(shares, axis=0) < EXPLAINED_SHARE)
    return axes[:, :n_kept].astype(np.float32) if n_kept < EXPLAINED_SHARE * len(axes) else None


@dataclass(frozen=True, kw_only=True)
class ApproximateSearch:
    """Finds each row's `k` nearest other rows. `window` rows must fit in memory at once."""

    rows: Rows
    space: Space
    k: int
    window: int
    n_threads: int
    seed: int

    def _write_points_and_search_sample(
        self, sample: np.ndarray, writer: Writer, team: Team
    ) -> tuple[np.ndarray, Neighbors]:
        """Write the points in enough precision, and find the exact neighbours of a sample."""

        def write_and_search(dtype: DTypeLike) -> tuple[np.ndarray, Neighbors]:
            points = _write_points(self.rows, self.space, writer, team, dtype)
            found = stream_search(points[sample], points, None, self.k + 1, team.size)
            return points, found.drop_self(sample)

        points, truth = write_and_search(np.float32)
        own, last = (self.space.embed(self.rows[rows]) for rows in (sample, truth.indices[:, -1]))
        radii = np.linalg.norm(own - last, axis=1) / writer.info["unit"]
        if not needs_float64(points[sample], radii):
            return points, truth
        del points  # Windows can't overwrite a mapped file.
        return write_and_search(np.float64)

    def prepare(self, writer: Writer) -> None:
        """Write what `find_neighbors` needs: the points, their index and the number of probes."""
        n_rows = self.rows.shape[0] - 1  # The last row is not sampled, as it has no successor.
        sample = np.random.default_rng(0).choice(n_rows, min(2 * SAMPLE_ROWS, n_rows), False)
        tuning, measuring = slice(0, None, 2), slice(1, None, 2)
        with limit_threads(1), Team(self.n_threads) as team:
            queries = np.append(sample, sample[::PAIR_EVERY] + 1)
            points, truth = self._write_points_and_search_sample(queries, writer, team)
            own, of_next = truth.rows(slice(len(sample))), truth.rows(slice(len(sample), None))
            successors = own.indices[::PAIR_EVERY, :, None] + 1
            persists = (successors == of_next.indices[:, None, :]).any(axis=2)
            is_time_series = bool(persists.mean() >= MIN_PERSISTENCE)
            builder = IvfBuilder(np.random.default_rng(self.seed), team, self.window)

            def write_index(axes: np.ndarray | None) -> bool:
                """Write an index on these axes, or return False if its recall is too low."""
                read = partial(_project, points, axes)
                index, cells = builder.build(read, len(points), POINTS_PER_CELL, writer.allocate)
                searcher = IndexSearcher(
                    points, axes, index, cells, self.k + 1, is_time_series, self.window
                )
                n_probes = searcher.tune_probes(sample[tuning], own.rows(tuning), team)
                if n_probes is None:
                    return False  # Returning unmaps the index, so that Windows can overwrite it.
                arrays = index.to_arrays() | ({} if axes is None else {"axes": axes})
                del arrays["values0"]  # It was written in place.
                writer.save(homes=cells, **arrays)  # "homes" is the cache's name for the cells.
                writer.info.update({"n_probes": n_probes, "follows_time": is_time_series})
                return True

            offsets = points[own.indices[:, -1]] - points[sample]
            if not write_index(_fit_pca(points, offsets)):
                write_index(None)
        writer.save(sample=sample[measuring], truth=own.distances[measuring])

    def find_neighbors(self, prepared: Entry, rows: slice) -> Neighbors:
        arrays, info = prepared.arrays, prepared.info
        points, axes = read_only(arrays["points"]), arrays.get("axes")
        index = IvfIndex.from_arrays(arrays)
        searcher = IndexSearcher(
            points, axes, index, arrays["homes"], self.k + 1, info["follows_time"], self.window
        )
        numbers = np.arange(rows.start, rows.stop)
        with limit_threads(1), Team(self.n_threads) as team:
            found = searcher.search(numbers, info["n_probes"], team).drop_self(numbers)
        return Neighbors(found.indices, found.distances.astype(float) * info["unit"])

    def estimate_recall(self, prepared: Entry, found: Neighbors) -> float:
        """Estimate the recall of `found`, which holds the neighbours of all rows."""
        farthest = prepared.arrays["truth"][:, -1:] * prepared.info["unit"]
        return compute_recall(found.distances[prepared.arrays["sample"]], farthest)

    def run_in_shards(self, shard_rows: int, cache: Cache, key: str) -> Entry:
        """Search all rows. Each shard is cached, so that ranks share the work and can resume it."""
        n_rows = self.rows.shape[0]
        n_shards = -(-n_rows // shard_rows)
        shards = row_blocks(n_rows, -(-n_rows // n_shards))
        prepared = memoise(lambda: cache.get("index", key, self.prepare))

        def search_shard(shard: slice) -> Arrays:
            return self.find_neighbors(prepared(), shard)._asdict()

        def finish(found: Arrays, writer: Writer) -> None:
            writer.info["recall"] = self.estimate_recall(prepared(), Neighbors(**found))
            writer.save(pieces=prepared().arrays["homes"])  # to order the graph piece by piece

        entry = cache.get_in_parts("neighbors", key, shards, search_shard, finish)
        prepared.cache_clear()  # This unmaps the index, which Windows could not delete otherwise.
        cache.discard("index", key)
        return entry
