"""Building the index of the approximate search, and finding the neighbours of all its rows.

A sample with exact neighbours decides how many principal components are needed, whether the rows
are in time order, and whether float32 is enough.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache as memoise
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from measureprop.core.rows import Rows, sample_evenly
from measureprop.graph.search.coordinates import Coordinates, choose_unit
from measureprop.graph.search.exact import Neighbors, compute_recall, needs_float64
from measureprop.graph.search.index import (
    POINTS_PER_CELL,
    RERANK_BLOCK_ROWS,
    TARGET_RECALL,
    SearchIndex,
    extract_outline,
)
from measureprop.graph.search.ivf import IvfBuilder
from measureprop.graph.space import Space
from measureprop.runtime.cache import Arrays, Cache
from measureprop.runtime.plan import MAX_INDEXED_FRAMES
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, limit_threads, row_blocks

# Rows are in time order if j + 1 is a neighbour of i + 1 for this share of the neighbours j of i.
MIN_PERSISTENCE = 0.25
SAMPLE_ROWS = 352  # the size of the sample that tunes the search and measures its recall
PAIR_EVERY = 11  # Every 11th sampled row is compared with the next row, to detect time order.
# PCA must preserve this share of the squared distance to a neighbour. A time series needs a smaller
# share, because `rerank` recovers missed neighbours from the lists of adjacent rows.
EXPLAINED_SHARE = 0.9
EXPLAINED_SHARE_IN_TIME = 0.85
# The minimum number of probed cells, summed over the rows. It cheaply raises the recall of a small
# input. A time series has a lower minimum, because accuracy on speech doesn't gain from it.
MIN_TOTAL_PROBES = 1 << 20
MIN_TOTAL_PROBES_IN_TIME = 1 << 17
MAX_PCA_ROWS = 20_000  # the size of the sample that PCA is fitted on
# An index's outline (see `extract_outline`) is stored in the cache entry of the neighbours, with
# this prefix on the names of its arrays.
OUTLINE_PREFIX = "outline_"


def read_outline(found: Entry) -> Entry | None:
    """Return the index's outline from an entry of neighbours, or None if the search was exact."""
    names = [name for name in found.arrays if name.startswith(OUTLINE_PREFIX)]
    arrays = {name.removeprefix(OUTLINE_PREFIX): np.array(found.arrays[name]) for name in names}
    return Entry(arrays, found.info["outline"]) if arrays else None


def _fit_pca(points: Coordinates, offsets: np.ndarray, share: float) -> np.ndarray | None:
    """Return the principal axes that preserve the `offsets` to neighbours, or None to use all."""
    sample = points[sample_evenly(points.shape[0], MAX_PCA_ROWS)]
    if sample.shape[1] > len(sample) // 8:  # PCA would cost more than it saves.
        return None
    if sample.dtype == np.float64:  # Distant clusters would dominate the principal components.
        return None
    sample = sample - sample.mean(axis=0)
    axes = np.linalg.eigh((sample.T @ sample).astype(float))[1][:, ::-1]
    squares = np.cumsum((offsets @ axes) ** 2, axis=1)
    shares = squares / np.maximum(squares[:, -1:], np.finfo(float).tiny)
    n_kept = 1 + np.count_nonzero(np.median(shares, axis=0) < share)
    n_kept = min(n_kept, MAX_INDEXED_FRAMES * points.frames.shape[1])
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
    ) -> tuple[Coordinates, Neighbors]:
        """Write the points in enough precision, and find the exact neighbours of a sample."""
        writer.info["unit"] = unit = choose_unit(self.rows, self.space)

        def write_and_search(dtype: DTypeLike) -> tuple[Coordinates, Neighbors]:
            points = Coordinates.write(self.rows, self.space, unit, dtype, writer.allocate, team)
            return points, points.search_exactly(points[sample], self.k + 1, team)

        points, truth = write_and_search(np.float32)
        writer.info["n_columns"] = points.n_columns
        own, last = (self.space.embed(self.rows[rows]) for rows in (sample, truth.indices[:, -1]))
        if not needs_float64(points[sample], np.linalg.norm(own - last, axis=1) / unit):
            return points, truth
        del points  # Windows can't overwrite a mapped file.
        return write_and_search(np.float64)

    def prepare(self, writer: Writer) -> None:
        """Write what `find_neighbors` needs: the points, their index and the number of probes."""
        n_rows = self.rows.shape[0] - 1  # The last row is not sampled, as it has no successor.
        sample = np.random.default_rng(0).choice(n_rows, min(SAMPLE_ROWS, n_rows), False)
        with limit_threads(1), Team(self.n_threads) as team:
            queries = np.append(sample, sample[::PAIR_EVERY] + 1)
            points, truth = self._write_points_and_search_sample(queries, writer, team)
            own, others = truth.rows(slice(len(sample))), truth.drop_self(queries).indices
            successors = others[: len(sample) : PAIR_EVERY, :, None] + 1
            persists = (successors == others[len(sample) :, None, :]).any(axis=2)
            is_time_series = bool(persists.mean() >= MIN_PERSISTENCE)
            builder = IvfBuilder(np.random.default_rng(self.seed), team, self.window)

            def write_index(axes: np.ndarray | None) -> bool:
                """Write an index on these axes. Returns False if PCA makes the recall too low."""
                read = partial(points.project, axes)
                ivf = builder.build(read, points.shape[0], POINTS_PER_CELL, writer.allocate)
                index = SearchIndex(points, axes, ivf, is_time_series, self.window)
                n_probes, recall = index.tune_probes(points, sample, own, team)
                if recall < TARGET_RECALL and axes is not None:
                    return False  # Returning unmaps the index, so that Windows can overwrite it.
                arrays = ivf.to_arrays() | ({} if axes is None else {"axes": axes})
                del arrays["values0"]  # It was written in place.
                writer.save(**arrays)
                min_total = MIN_TOTAL_PROBES_IN_TIME if is_time_series else MIN_TOTAL_PROBES
                n_probes = max(n_probes, min_total // points.shape[0])
                writer.info.update({"n_probes": n_probes, "follows_time": is_time_series})
                return True

            offsets = points[own.indices[:, -1]] - points[sample]
            share = EXPLAINED_SHARE_IN_TIME if is_time_series else EXPLAINED_SHARE
            if not write_index(_fit_pca(points, offsets, share)):
                write_index(None)
        writer.save(sample=sample, truth=own.distances)

    def find_neighbors(self, prepared: Entry, rows: slice) -> Neighbors:
        points = Coordinates.from_entry(prepared)
        index = SearchIndex.from_entry(prepared, points, self.window)
        numbers = np.arange(rows.start, rows.stop)
        with limit_threads(1), Team(self.n_threads) as team:
            found = index.search(points, numbers, self.k + 1, prepared.info["n_probes"], team)
        indices, distances = found.drop_self(numbers)
        return Neighbors(indices, distances * np.float64(prepared.info["unit"]))

    def save_summary(self, prepared: Entry, found: Neighbors, writer: Writer) -> None:
        """Write the estimated recall of `found`, which covers all rows, and the index's outline."""
        farthest = prepared.arrays["truth"][:, -1:] * np.float64(prepared.info["unit"])
        recall = compute_recall(found.distances[prepared.arrays["sample"]], farthest)
        outline = extract_outline(prepared)
        writer.info.update(recall=recall, outline=outline.info)
        writer.save(**{OUTLINE_PREFIX + name: array for name, array in outline.arrays.items()})

    def run_in_shards(self, shard_rows: int, cache: Cache, key: str) -> Entry:
        """Search all rows. Each shard is cached, so that ranks share the work and can resume it."""
        n_rows = self.rows.shape[0]
        n_shards = -(-n_rows // shard_rows)
        # In a time series, a row also tries the neighbours of the adjacent rows in its re-ranking
        # block. Shards hold whole blocks, so that any number of ranks finds the same neighbours.
        blocks_per_shard = -(-n_rows // (n_shards * RERANK_BLOCK_ROWS))
        shards = row_blocks(n_rows, blocks_per_shard * RERANK_BLOCK_ROWS)
        prepared = memoise(lambda: cache.get("index", key, self.prepare))

        def search_shard(shard: slice) -> Arrays:
            return self.find_neighbors(prepared(), shard)._asdict()

        def finish(found: Arrays, writer: Writer) -> None:
            self.save_summary(prepared(), Neighbors(**found), writer)
            writer.save(pieces=prepared().arrays["cells0"])  # The IVF cells guide the ordering.

        entry = cache.get_in_parts("neighbors", key, shards, search_shard, finish)
        prepared.cache_clear()  # This unmaps the index, which Windows could not delete otherwise.
        cache.discard("index", key)
        return entry
