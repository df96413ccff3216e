"""The approximate search, in memory or from disk: guesses from an index of cells, then refined.

A sample with exact neighbours decides how many dimensions and probes the guesses need, so that the
recall is about the same on any data and at any size. It also decides whether float32 is enough.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from measureprop.core.rows import Rows
from measureprop.graph.csr import frozen
from measureprop.graph.search.cells import BLOCK_ROWS, Builder, CellIndex
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.refining import is_sequence, refine
from measureprop.graph.search.streaming import needs_float64, share_within, stream_search
from measureprop.graph.space import Space
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, limit_threads, row_blocks

CELL_ROWS = 192
WANTED_RECALL = 0.965
PROBES = [round(20 * 2 ** (step / 3)) for step in range(14)]  # tried in turn; three steps double
MIN_GAIN = 0.15  # If doubling the probes finds less of what was missed, the guesses are too rough.
SPARE_NEIGHBORS = 13  # Guesses are rough, so there are so many more, or half as many again.
SAMPLE_ROWS = 256  # So many rows choose the effort, and as many others measure the recall.
PAIR_EVERY = 8  # One of those in so many is compared with its successor, to detect time order.
RUN = 8  # In time order, a sampled row is searched with so many on either side.
KEPT_SHARE = 0.9  # The guesses use the components that hold so much of a neighbour's distance.
COVARIANCE_ROWS = 20_000
FARTHEST = 1e15  # Coordinates are clipped to this, so that their squares fit in float32.
EMBEDDED_VALUES = 1 << 17
REFINED_ROWS = 4096
AS_THEY_ARE = Space(None, None, unit_length=False, sparse=False)


@dataclass(frozen=True)
class Searcher:
    """Searches any of the rows that it has indexed. Its lists of `k` include the row itself."""

    points: np.ndarray
    axes: np.ndarray | None  # the principal components, unless all dimensions are used
    index: CellIndex
    homes: np.ndarray
    k: int
    follows_time: bool
    window: int  # Rows are read at random only within so many consecutive ones.

    def _guesses(self, rows: np.ndarray, n_probes: int, team: Team) -> np.ndarray:
        width = self.k + max(SPARE_NEIGHBORS, self.k // 2)
        guesses = np.empty((len(rows), width), np.int32)
        by_cell = np.argsort(self.homes[rows], kind="stable")  # Then a block asks for the same few.

        def guess(block: slice) -> None:
            queries = _rough(self.points, self.axes, rows[by_cell[block]])
            guesses[by_cell[block]] = self.index.nearest(queries, width, n_probes)

        team.map(guess, row_blocks(len(rows), BLOCK_ROWS))
        return guesses

    def search(self, rows: np.ndarray, n_probes: int, team: Team) -> Neighbors:
        guesses = self._guesses(rows, n_probes, team)
        # Along time, the runners-up of one row often lead to the next row's nearest.
        width = guesses.shape[1] if self.follows_time else self.k
        best = Neighbors.none_yet(len(rows), width, np.float32)
        for window in row_blocks(len(self.points), self.window):

            def improve(block: slice, window: slice = window) -> None:
                lists = rows[block], guesses[block], best.rows(block)
                refine(self.points, window, *lists, follows_time=self.follows_time)

            team.map(improve, row_blocks(len(rows), REFINED_ROWS))
        found = Neighbors(best.indices[:, : self.k], np.sqrt(best.distances[:, : self.k]))
        if len(short := np.flatnonzero(found.indices[:, -1] < 0)):
            exact = _exactly(self.points, rows[short], self.k, team)
            found.indices[short], found.distances[short] = exact
        return found

    def enough_probes(self, sample: np.ndarray, truth: Neighbors, team: Team) -> int | None:
        """Find how many probes give the sample its recall, or None if it needs more dimensions."""
        reach = RUN * self.follows_time
        runs = sample[:, None] + np.arange(-reach, reach + 1)
        rows = np.unique(np.clip(runs, 0, len(self.points) - 1))
        missed = []
        for n_probes in PROBES:
            n_probes += 8 * self.k // CELL_ROWS  # Long lists span many cells.
            found = self.search(rows, n_probes, team).without(rows)
            distances = found.distances[np.searchsorted(rows, sample)]
            missed.append(1 - share_within(distances, truth.distances[:, -1:]))
            if missed[-1] <= 1 - WANTED_RECALL:
                break
            has_stalled = len(missed) > 3 and missed[-1] > (1 - MIN_GAIN) * missed[-4]
            if has_stalled and self.axes is not None:
                return None
        return n_probes


def _rough(points: np.ndarray, axes: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    return points[rows] if axes is None else points[rows] @ axes


def _exactly(points: np.ndarray, rows: np.ndarray, k: int, team: Team) -> Neighbors:
    return stream_search(points[rows], points, AS_THEY_ARE, k, team.size, embedded=True)


def _write_points(
    rows: Rows, space: Space, writer: Writer, team: Team, dtype: DTypeLike
) -> np.ndarray:
    """Write the coordinates, divided by a power of two that keeps them in float32's range."""
    n_rows = rows.shape[0]
    sample = space.embed(rows[np.arange(0, n_rows, n_rows // 1000 + 1)])
    writer.info["unit"] = unit = 2.0 ** int(np.frexp(np.median(np.abs(sample).max(axis=1)))[1])
    points = writer.allocate("points", (n_rows, sample.shape[1]), dtype)

    def write(block: slice) -> None:
        np.clip(space.embed(rows[block]) / unit, -FARTHEST, FARTHEST, out=points[block])

    team.map(write, row_blocks(n_rows, max(EMBEDDED_VALUES // rows.shape[1], 64)))
    return frozen(points)


def _principal_axes(points: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """Return the first principal components, if few hold most of the usual step's square."""
    sample = points[:: len(points) // COVARIANCE_ROWS + 1]
    if sample.shape[1] > len(sample) // 8:  # Finding them would cost more than they save.
        return None
    if points.dtype == np.float64:  # Distant clusters would dominate the principal components.
        return None
    sample = sample - sample.mean(axis=0)
    axes = np.linalg.eigh((sample.T @ sample).astype(float))[1][:, ::-1]
    squares = np.cumsum((steps @ axes) ** 2, axis=1)
    shares = squares / np.maximum(squares[:, -1:], np.finfo(float).tiny)
    n_kept = 1 + np.count_nonzero(np.median(shares, axis=0) < KEPT_SHARE)
    return axes[:, :n_kept].astype(np.float32) if n_kept < KEPT_SHARE * len(axes) else None


@dataclass(frozen=True, kw_only=True)
class ApproximateSearch:
    """The search for each row's `k` nearest others. `window` rows fit in memory."""

    rows: Rows
    space: Space
    k: int
    window: int
    n_threads: int
    seed: int

    def _radii(self, sample: np.ndarray, found: Neighbors) -> np.ndarray:
        """Return each sampled row's distance in float64 to the last neighbour that was found."""
        own, last = (self.space.embed(self.rows[rows]) for rows in (sample, found.indices[:, -1]))
        return np.linalg.norm(own - last, axis=1)

    def _write_points_and_search_sample(
        self, sample: np.ndarray, writer: Writer, team: Team
    ) -> tuple[np.ndarray, Neighbors]:
        """Write the points in enough precision, and find the exact neighbours of a sample."""
        points = _write_points(self.rows, self.space, writer, team, np.float32)
        truth = _exactly(points, sample, self.k + 1, team).without(sample)
        if not needs_float64(points[sample], self._radii(sample, truth) / writer.info["unit"]):
            return points, truth
        del points  # Windows can't overwrite a mapped file.
        points = _write_points(self.rows, self.space, writer, team, np.float64)
        return points, _exactly(points, sample, self.k + 1, team).without(sample)

    def prepare(self, writer: Writer) -> None:
        """Write all that `lists` needs: the points, their index, and the number of probes."""
        n_rows = self.rows.shape[0] - 1  # so that each has a successor
        sample = np.random.default_rng(0).choice(n_rows, min(2 * SAMPLE_ROWS, n_rows), False)
        choosing, measuring = slice(0, None, 2), slice(1, None, 2)
        with limit_threads(1), Team(self.n_threads) as team:
            asked = np.append(sample, sample[::PAIR_EVERY] + 1)
            points, truth = self._write_points_and_search_sample(asked, writer, team)
            own, of_next = truth.rows(slice(len(sample))), truth.rows(slice(len(sample), None))
            follows_time = is_sequence(own.indices[::PAIR_EVERY], of_next.indices)
            builder = Builder(np.random.default_rng(self.seed), team, self.window)

            def write_index(axes: np.ndarray | None) -> bool:
                """Write an index on these axes, or return False if its recall is too low."""
                read = partial(_rough, points, axes)
                index, homes = builder.build(read, len(points), CELL_ROWS, writer.allocate)
                indexed = axes, index, homes
                searcher = Searcher(points, *indexed, self.k + 1, follows_time, self.window)
                n_probes = searcher.enough_probes(sample[choosing], own.rows(choosing), team)
                if n_probes is None:
                    return False  # This unmaps the index, which Windows needs before the next try.
                arrays = index.arrays() | ({} if axes is None else {"axes": axes})
                del arrays["values0"]  # It was written in place.
                writer.save(homes=homes, **arrays)
                writer.info.update(n_probes=n_probes, follows_time=follows_time)
                return True

            steps = points[own.indices[:, -1]] - points[sample]
            if not write_index(_principal_axes(points, steps)):
                write_index(None)
        writer.save(sample=sample[measuring], truth=own.distances[measuring])

    def lists(self, prepared: Entry, rows: slice) -> Neighbors:
        """Find the neighbours of some rows."""
        arrays, info = prepared.arrays, prepared.info
        indexed = arrays.get("axes"), CellIndex.from_arrays(arrays), arrays["homes"]
        points = frozen(arrays["points"])
        searcher = Searcher(points, *indexed, self.k + 1, info["follows_time"], self.window)
        numbers = np.arange(rows.start, rows.stop)
        with limit_threads(1), Team(self.n_threads) as team:
            found = searcher.search(numbers, info["n_probes"], team).without(numbers)
        return Neighbors(found.indices, found.distances.astype(float) * info["unit"])

    def recall(self, prepared: Entry, found: Neighbors) -> float:
        """Estimate the recall of all rows' lists."""
        farthest = prepared.arrays["truth"][:, -1:] * prepared.info["unit"]
        return share_within(found.distances[prepared.arrays["sample"]], farthest)
