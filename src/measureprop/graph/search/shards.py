"""Neighbour search over more rows than memory holds: overlapping clusters, one at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
from sklearn.cluster import KMeans

from measureprop._cache import Cache
from measureprop._rows import Rows, Subset, blocks_of
from measureprop._storage import Entry, Writer
from measureprop._threads import row_blocks
from measureprop.graph.search.exact import Neighbors, exact_search, merge_into
from measureprop.graph.search.neighbors import recall_of, recall_sample, search_rows, stream_search
from measureprop.graph.space import Space

FEW_CLUSTERS = 16
OPEN_SHARDS = 48  # each holds three files open
SAMPLE_PER_CLUSTER = 256


@dataclass(kw_only=True)
class ShardedSearch:
    """Each cluster's search is a part in the cache, so ranks share them and a kill loses one."""

    rows: Rows
    space: Space
    k: int
    search: str
    shard_rows: int
    n_threads: int
    cache: Cache
    key: str

    def _clusters_for(self, overlap: int) -> int:
        """The mean cluster fills half a shard, which leaves room for the large ones."""
        return max(4, -(-2 * overlap * self.rows.shape[0] // self.shard_rows))

    @property
    def overlap(self) -> int:
        """How many clusters each row joins, so that most neighbours across a border still meet."""
        return 2 if self._clusters_for(2) <= FEW_CLUSTERS else 3

    @property
    def n_clusters(self) -> int:
        return self._clusters_for(self.overlap)

    def _find_centres(self, writer: Writer) -> None:
        n = self.rows.shape[0]
        size = min(
            n,
            max(SAMPLE_PER_CLUSTER * self.n_clusters, 20_000),
            max(self.shard_rows, 4 * self.n_clusters),
        )
        sample = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
        points = self.space.embed(Subset(self.rows, sample), np.float32)
        writer.save(
            centres=KMeans(self.n_clusters, n_init=1, max_iter=30, random_state=0)
            .fit(points)
            .cluster_centers_
        )

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each row's clusters, nearest first."""
        key = [self.key, self.n_clusters]
        centres = self.cache.get("centres", key, self._find_centres).arrays["centres"].astype(float)

        def assign(block: slice) -> dict[str, np.ndarray]:
            parts = blocks_of(Subset(self.rows, np.arange(block.start, block.stop)))
            found = [
                exact_search(self.space.embed(part), centres, self.overlap, self.n_threads)
                for _, part in parts
            ]
            return {"clusters": np.concatenate([nearest.indices for nearest in found])}

        return self.cache.get_by_rows(
            "membership", key, self.rows.shape[0], 1 << 22, assign
        ).arrays["clusters"]

    def _search_cluster(self, cluster: int, writer: Writer) -> None:
        members = np.flatnonzero(self.clusters.ravel() == cluster) // self.overlap
        found = Neighbors.none_yet(len(members), self.k, np.float32)
        # A cluster too large for memory is cut into runs of rows, at some cost in recall.
        for part in np.array_split(
            np.arange(len(members)), max(1, -(-len(members) // self.shard_rows))
        ):
            if len(part) > 1:
                nodes = members[part]
                local, _ = search_rows(
                    Subset(self.rows, nodes), self.space, self.k, self.search, self.n_threads, 0
                )
                width = local.indices.shape[1]
                found.indices[part, :width] = nodes[local.indices]
                found.distances[part, :width] = local.distances
        writer.save(members=members, **found._asdict())

    def _merge(self, shards: Iterator[Entry], writer: Writer) -> None:
        shape = (self.rows.shape[0], self.k)
        best = Neighbors(
            writer.allocate("indices", shape, np.int32),
            writer.allocate("distances", shape, np.float32),
        )
        best.indices[:] = -1
        best.distances[:] = np.inf
        # A shard's members lie all over the lists, so several shards share each pass over those.
        while batch := [shard.arrays for shard in islice(shards, OPEN_SHARDS)]:
            for window, shard in product(row_blocks(shape[0], self.shard_rows), batch):
                part = slice(*np.searchsorted(shard["members"], [window.start, window.stop]))
                merge_into(
                    best,
                    shard["members"][part],
                    Neighbors(shard["indices"][part], shard["distances"][part]),
                )
        sample = recall_sample(shape[0])
        truth = stream_search(
            self.space.embed(self.rows[sample]), self.rows, self.space, self.k + 1, self.n_threads
        )
        writer.info["recall"] = recall_of(best, truth, sample)
        writer.save(pieces=self.clusters[:, 0])

    def neighbors(self) -> Entry:
        return self.cache.get_in_parts(
            "neighbors", self.key, self.n_clusters, self._search_cluster, self._merge
        )
