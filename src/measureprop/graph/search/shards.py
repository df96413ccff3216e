"""Neighbour search over more rows than memory holds: overlapping clusters, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
from sklearn.cluster import KMeans

from measureprop.core.rows import Rows, Subset, blocks_of
from measureprop.graph.search.exact import Neighbors, exact_search, merge_into
from measureprop.graph.search.neighbors import recall_of, recall_sample, search_rows, stream_search
from measureprop.graph.space import Space
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import row_blocks

FEW_CLUSTERS = 16
OPEN_SHARDS = 48  # each holds three files open
SAMPLE_PER_CLUSTER = 256


@dataclass(kw_only=True)
class ShardedSearch:
    """A search by clusters. Each is cached, so ranks share them and a kill loses only one."""

    rows: Rows
    space: Space
    k: int
    search: str
    shard_rows: int
    n_threads: int
    cache: Cache
    key: str

    def _clusters_for(self, overlap: int) -> int:
        """Choose so many that the mean cluster fills half a shard, leaving room for large ones."""
        return max(4, -(-2 * overlap * self.rows.shape[0] // self.shard_rows))

    @property
    def overlap(self) -> int:
        """The number of clusters that each row joins, so that neighbours across a border meet."""
        return 2 if self._clusters_for(2) <= FEW_CLUSTERS else 3

    @property
    def n_clusters(self) -> int:
        return self._clusters_for(self.overlap)

    def _find_centres(self, writer: Writer) -> None:
        n = self.rows.shape[0]
        wanted = max(SAMPLE_PER_CLUSTER * self.n_clusters, 20_000)
        size = min(n, wanted, max(self.shard_rows, 4 * self.n_clusters))
        sample = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
        points = self.space.embed(Subset(self.rows, sample), np.float32)
        k_means = KMeans(self.n_clusters, n_init=1, max_iter=30, random_state=0)
        writer.save(centres=k_means.fit(points).cluster_centers_)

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

        entry = self.cache.get_by_rows("membership", key, self.rows.shape[0], 1 << 22, assign)
        return entry.arrays["clusters"]

    def _search_cluster(self, cluster: int, writer: Writer) -> None:
        members = np.flatnonzero(self.clusters.ravel() == cluster) // self.overlap
        found = Neighbors.none_yet(len(members), self.k, np.float32)
        # A cluster too large for memory is cut into runs of rows, at some cost in recall.
        n_parts = max(1, -(-len(members) // self.shard_rows))
        for part in np.array_split(np.arange(len(members)), n_parts):
            if len(part) > 1:
                nodes = members[part]
                rows = Subset(self.rows, nodes)
                local, _ = search_rows(rows, self.space, self.k, self.search, self.n_threads, 0)
                width = local.indices.shape[1]
                found.indices[part, :width] = nodes[local.indices]
                found.distances[part, :width] = local.distances
        writer.save(members=members, **found._asdict())

    def _merge(self, shards: Iterator[Entry], writer: Writer) -> None:
        shape = (self.rows.shape[0], self.k)
        indices = writer.allocate("indices", shape, np.int32)
        best = Neighbors(indices, writer.allocate("distances", shape, np.float32))
        best.indices[:] = -1
        best.distances[:] = np.inf
        # A shard's members lie all over the lists, so several shards share each pass over those.
        while batch := [shard.arrays for shard in islice(shards, OPEN_SHARDS)]:
            for window, shard in product(row_blocks(shape[0], self.shard_rows), batch):
                part = slice(*np.searchsorted(shard["members"], [window.start, window.stop]))
                found = Neighbors(shard["indices"][part], shard["distances"][part])
                merge_into(best, shard["members"][part], found)
        sample = recall_sample(shape[0])
        queries = self.space.embed(self.rows[sample])
        truth = stream_search(queries, self.rows, self.space, self.k + 1, self.n_threads)
        writer.info["recall"] = recall_of(best, truth, sample)
        writer.save(pieces=self.clusters[:, 0])

    def neighbors(self) -> Entry:
        return self.cache.get_in_parts(
            "neighbors", self.key, self.n_clusters, self._search_cluster, self._merge
        )
