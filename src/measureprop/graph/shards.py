"""Neighbour search over more rows than memory holds: overlapping clusters, searched one at a time."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from measureprop._progress import tracked
from measureprop._rows import Rows, blocks_of
from measureprop._storage import Cache, Entry, EntryWriter
from measureprop.graph.exact import Neighbors, exact_search, merge_into
from measureprop.graph.neighbors import recall_of, recall_sample, search_rows, stream_search
from measureprop.graph.space import Space

OVERLAP = 3  # each row joins its nearest clusters, so that most neighbours across a border still meet
SAMPLE_PER_CLUSTER = 256


class _Subset:
    def __init__(self, rows: Rows, members: np.ndarray) -> None:
        self.rows, self.members, self.shape = rows, members, (len(members), rows.shape[1])

    def __getitem__(self, block: Any) -> Any:
        return self.rows[self.members[block]]


class ShardedSearch:
    """Every shard is a cache entry: a killed search keeps its progress, and ranks can share the work."""

    def __init__(
        self, rows: Rows, space: Space, k: int, search: str, shard_rows: int, n_threads: int, cache: Cache, key: Any
    ) -> None:
        self.rows, self.space, self.k, self.search = rows, space, k, search
        self.shard_rows, self.n_threads, self.cache, self.key = shard_rows, n_threads, cache, key
        self.n_clusters = max(OVERLAP + 1, -(-2 * OVERLAP * rows.shape[0] // shard_rows))
        self.clusters = cache.get("clusters", key, self._cluster).arrays["clusters"]

    def _cluster(self, writer: EntryWriter) -> None:
        n = self.rows.shape[0]
        size = min(n, max(SAMPLE_PER_CLUSTER * self.n_clusters, 20_000), max(self.shard_rows, 4 * self.n_clusters))
        sample = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
        kmeans = KMeans(self.n_clusters, n_init=1, max_iter=30, random_state=0)
        centres = kmeans.fit(self.space.embed(self.rows[sample], np.float32)).cluster_centers_.astype(float)
        clusters = writer.allocate("clusters", (n, OVERLAP), np.int32)
        for where, block in blocks_of(self.rows):
            clusters[where] = exact_search(self.space.embed(block), centres, OVERLAP, self.n_threads).indices

    def _search_cluster(self, cluster: int, writer: EntryWriter) -> None:
        members = np.flatnonzero(self.clusters.ravel() == cluster) // OVERLAP
        found = Neighbors.none_yet(len(members), self.k, np.float32)
        # A cluster too large for memory is cut in stretches of consecutive rows, at some cost in recall.
        for part in np.array_split(np.arange(len(members)), max(1, -(-len(members) // self.shard_rows))):
            if len(part) > 1:
                local, _ = search_rows(
                    _Subset(self.rows, members[part]), self.space, self.k, self.search, self.n_threads, 0
                )
                width = local.indices.shape[1]
                found.indices[part, :width], found.distances[part, :width] = (
                    members[part][local.indices],
                    local.distances,
                )
        writer.save(members=members, **found._asdict())

    def _shard(self, cluster: int) -> Entry:
        return self.cache.get("shard", [self.key, cluster], partial(self._search_cluster, cluster))

    def search_own_share(self) -> None:
        share = self.cache.share(range(self.n_clusters))
        for cluster in tracked(share, "neighbour shards", len(share)):
            self._shard(cluster)

    def merge(self, writer: EntryWriter) -> float:
        """Write everyone's neighbours; returns their recall."""
        shape = (self.rows.shape[0], self.k)
        best = Neighbors(writer.allocate("indices", shape, np.int32), writer.allocate("distances", shape, np.float32))
        best.indices[:], best.distances[:] = -1, np.inf
        for cluster in range(self.n_clusters):
            shard = self._shard(cluster).arrays
            merge_into(best, shard["members"], Neighbors(shard["indices"], shard["distances"]))
        sample = recall_sample(shape[0])
        truth = stream_search(self.space.embed(self.rows[sample]), self.rows, self.space, self.k + 1, self.n_threads)
        return recall_of(best, truth, sample)
