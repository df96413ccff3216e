"""Building a graph through the cache, in pieces where it is larger than memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._rows import Rows
from measureprop._storage import Cache, Entry, EntryWriter, digest, scratch_zeros
from measureprop.graph.csr import Csr, components, in_memory
from measureprop.graph.exact import Neighbors
from measureprop.graph.graph import Geometry, Graph, GraphSettings, SearchedRows, ordered, warn_of_vanishing_weights
from measureprop.graph.neighbors import search_rows
from measureprop.graph.shards import ShardedSearch
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity, symmetrised


@dataclass
class GraphStore:
    """`shard_rows` bounds how many rows are searched or joined at once; None does all of them in memory."""

    rows: Rows
    fingerprint: str
    settings: GraphSettings
    cache: Cache
    n_threads: int
    shard_rows: int | None = None
    scratch: Path | None = None

    @property
    def _neighbors_key(self) -> str:
        settings = {k: v for k, v in asdict(self.settings).items() if k not in ("bandwidth", "ordering")}
        return digest(self.fingerprint, settings, self.shard_rows)

    def _space(self) -> Space:
        def build(writer: EntryWriter) -> None:
            space = Space.fit(self.rows, self.settings.metric, self.settings.covariance)
            writer.save(**{name: value for name, value in vars(space).items() if isinstance(value, np.ndarray)})
            writer.info.update(unit_length=space.unit_length, sparse=bool(space.sparse))

        entry = self.cache.get("space", [self.fingerprint, self.settings.metric, self.settings.covariance], build)
        return Space(entry.arrays.get("centre"), entry.arrays.get("transform"), **entry.info)

    def has_neighbors(self) -> bool:
        return self.cache.has("neighbors", self._neighbors_key)

    def neighbors(self) -> Entry:
        space, key, search = self._space(), self._neighbors_key, self.settings.search
        k = min(self.settings.n_neighbors, self.rows.shape[0] - 1)
        shards = None
        if self.shard_rows and not self.has_neighbors():
            shards = ShardedSearch(self.rows, space, k, search, self.shard_rows, self.n_threads, self.cache, key)
            shards.search_own_share()

        def build(writer: EntryWriter) -> None:
            if self.shard_rows:
                sharded = shards or ShardedSearch(
                    self.rows, space, k, search, self.shard_rows, self.n_threads, self.cache, key
                )
                writer.info["recall"] = sharded.merge(writer)
                writer.save(pieces=sharded.clusters[:, 0])
            else:
                found, writer.info["recall"] = search_rows(self.rows, space, k, search, self.n_threads, 0)
                writer.save(**found._asdict())

        return self.cache.get("neighbors", key, build)

    def graph(self, found: Entry, chain: tuple[np.ndarray, float] | None = None) -> Graph:
        neighbors = Neighbors(found.arrays["indices"], found.arrays["distances"])

        def on_disk(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            return scratch_zeros(self.scratch or self.cache.root, shape, dtype)

        def build(writer: EntryWriter) -> None:
            similarity = Similarity.fit(neighbors.distances, self.settings.bandwidth)
            piece_rows = 4 * self.shard_rows if self.shard_rows else self.rows.shape[0]
            edges = symmetrised(neighbors, similarity, on_disk if self.shard_rows else in_memory, piece_rows, chain)
            pieces = found.arrays.get("pieces")
            edges, order = ordered(edges, self.settings.ordering, self.n_threads, writer.allocate, pieces)
            writer.save(component=components(edges), **(edges._asdict() if order is None else {"order": order}))
            notes = {"recall": found.info["recall"], "duplicates": int((neighbors.distances[:, 0] == 0).sum())}
            writer.info.update(similarity=asdict(similarity), notes=notes)

        key = [self._neighbors_key, asdict(self.settings), chain and digest(*chain)]
        entry = self.cache.get("graph", key, build)
        geometry = Geometry(self.rows, self._space(), Similarity(**entry.info["similarity"]))
        warn_of_vanishing_weights(neighbors, geometry.similarity)
        edges = Csr.of(*(entry.arrays[name] for name in Csr._fields))
        return Graph(edges, entry.arrays.get("order"), entry.arrays["component"], geometry, entry.info["notes"])

    def searched(self, graph: Graph, new_rows: Rows, k: int) -> SearchedRows:
        """The data set's rows outside the graph, with their neighbours in it."""

        def build(writer: EntryWriter) -> None:
            writer.save(**graph._attach(new_rows, k, self.n_threads, in_memory=not self.shard_rows)._asdict())

        return SearchedRows(new_rows, Neighbors(**self.cache.get("queries", [self._neighbors_key, k], build).arrays))
