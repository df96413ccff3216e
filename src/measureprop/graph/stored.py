"""Building a graph through the cache, in pieces where it is larger than memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._cache import Cache
from measureprop._rows import Rows
from measureprop._storage import Entry, EntryWriter, digest, scratch_zeros
from measureprop.graph.csr import Csr, checked_graph, components, in_memory, inverse
from measureprop.graph.graph import (
    Geometry,
    Graph,
    GraphSettings,
    SearchedRows,
    ordered,
    search_notes,
    warn_of_vanishing_weights,
)
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.search.neighbors import search_rows, searches_exactly, stream_search
from measureprop.graph.search.shards import ShardedSearch
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity, symmetrised

LEAST_SHARD_ROWS = 256
MOST_SHARD_ROWS = 1 << 20  # NN-descent slows down beyond this
QUERY_BLOCK = 1 << 16


@dataclass
class GraphStore:
    """`shard_rows` bounds how many rows are searched or joined at once; None does all of them in memory.

    `n_parts` is how many stretches the solver will work in. The cache's processes share the searches.
    """

    rows: Rows
    fingerprint: str
    settings: GraphSettings
    cache: Cache
    n_threads: int
    shard_rows: int | None = None
    scratch: Path | None = None
    n_parts: int = 1

    @property
    def _k(self) -> int:
        return min(self.settings.n_neighbors, self.rows.shape[0] - 1)

    @cached_property
    def _search_shard_rows(self) -> int | None:
        """None if the search needs no shards: it is exact, or one process does it in memory."""
        if self.settings.search == "exact" or not (self.shard_rows or self.cache.size > 1):
            return None
        if not self.shard_rows and searches_exactly(
            self.rows, self._space, self._k, self.settings.search
        ):
            return None
        share = max(-(-self.rows.shape[0] // self.cache.size), LEAST_SHARD_ROWS)
        return min(self.shard_rows or MOST_SHARD_ROWS, share)

    @property
    def _neighbors_key(self) -> str:
        settings = {
            k: v for k, v in asdict(self.settings).items() if k not in ("bandwidth", "ordering")
        }
        # Not the shards' size: hours of search should outlast a change of memory_limit or of ranks.
        return digest(self.fingerprint, settings, self._search_shard_rows and "in shards")

    @cached_property
    def _space(self) -> Space:
        def build(writer: EntryWriter) -> None:
            space = Space.fit(self.rows, self.settings.metric, self.settings.covariance)
            writer.save(
                **{
                    name: value
                    for name, value in vars(space).items()
                    if isinstance(value, np.ndarray)
                }
            )
            writer.info.update(unit_length=space.unit_length, sparse=bool(space.sparse))

        entry = self.cache.get(
            "space", [self.fingerprint, self.settings.metric, self.settings.covariance], build
        )
        return Space(entry.arrays.get("centre"), entry.arrays.get("transform"), **entry.info)

    def has_neighbors(self) -> bool:
        return self.cache.has("neighbors", self._neighbors_key)

    def neighbors(self) -> Entry:
        rows, space, k, key, search = (
            self.rows,
            self._space,
            self._k,
            self._neighbors_key,
            self.settings.search,
        )
        if shard_rows := self._search_shard_rows:
            return ShardedSearch(
                rows, space, k, search, shard_rows, self.n_threads, self.cache, key
            ).neighbors()

        def search_block(block: slice) -> dict[str, np.ndarray]:
            found = stream_search(space.embed(rows[block]), rows, space, k + 1, self.n_threads)
            return found.without(np.arange(block.start, block.stop))._asdict()

        def search_all(writer: EntryWriter) -> None:
            found, writer.info["recall"] = search_rows(rows, space, k, search, self.n_threads, 0)
            writer.save(**found._asdict())

        if self.shard_rows or self.cache.size > 1:
            return self.cache.get_by_rows(
                "neighbors", key, rows.shape[0], QUERY_BLOCK, search_block
            )
        return self.cache.get("neighbors", key, search_all)

    @property
    def _piece_rows(self) -> int:
        """How many rows' edges are in memory at once."""
        return 4 * self.shard_rows if self.shard_rows else self.rows.shape[0]

    def _save_ordered(self, edges: Csr, clusters: np.ndarray | None, writer: EntryWriter) -> None:
        pieces = None
        if (
            self.shard_rows
        ):  # each piece costs a pass over the edges, so it takes as many clusters as fit
            rank = np.arange(edges.n_rows, dtype=np.int32)
            pieces = (
                rank if clusters is None else inverse(np.argsort(clusters, kind="stable"))
            ) // self._piece_rows
        edges, order = ordered(
            edges, self.settings.ordering, self.n_threads, writer.allocate, pieces, self.n_parts
        )
        writer.save(
            component=components(edges), **(edges._asdict() if order is None else {"order": order})
        )

    def graph(self, found: Entry, chain: tuple[np.ndarray, float] | None = None) -> Graph:
        neighbors = Neighbors(found.arrays["indices"], found.arrays["distances"])

        def on_disk(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            return scratch_zeros(self.scratch or self.cache.root, shape, dtype)

        def build(writer: EntryWriter) -> None:
            similarity = Similarity.fit(neighbors.distances, self.settings.bandwidth)
            edges = symmetrised(
                neighbors,
                similarity,
                on_disk if self.shard_rows else in_memory,
                self._piece_rows,
                chain,
            )
            self._save_ordered(edges, found.arrays.get("pieces"), writer)
            recall = found.info.get("recall", 1.0)  # an exact search by blocks notes none
            writer.info.update(similarity=asdict(similarity), notes=search_notes(neighbors, recall))

        key = [self._neighbors_key, asdict(self.settings), chain and digest(*chain), self.n_parts]
        entry = self.cache.get("graph", key, build)
        geometry = Geometry(self.rows, self._space, Similarity(**entry.info["similarity"]))
        warn_of_vanishing_weights(neighbors, geometry.similarity)
        return Graph(*_graph_arrays(entry), geometry, entry.info["notes"])

    def given(self, weights: Any) -> Graph:
        """The data set's own graph, which its fingerprint covers."""
        if self.settings.ordering == "none":
            return Graph.from_weights(weights, ordering="none")
        key = [self.fingerprint, self.settings.ordering, self.shard_rows, self.n_parts]
        entry = self.cache.get(
            "graph", key, lambda writer: self._save_ordered(checked_graph(weights), None, writer)
        )
        return Graph(*_graph_arrays(entry))

    def searched(self, graph: Graph, new_rows: Rows, k: int) -> SearchedRows:
        """The data set's rows outside the graph, with their neighbours in it."""

        def search_block(block: slice) -> dict[str, np.ndarray]:
            return graph._attach(
                new_rows[block], k, self.n_threads, in_memory=not self.shard_rows
            )._asdict()

        key, n_rows = [self._neighbors_key, k], new_rows.shape[0]
        found = self.cache.get_by_rows("queries", key, n_rows, QUERY_BLOCK, search_block)
        return SearchedRows(new_rows, Neighbors(**found.arrays))


def _graph_arrays(entry: Entry) -> tuple[Csr, np.ndarray | None, np.ndarray]:
    return (
        Csr.of(*(entry.arrays[name] for name in Csr._fields)),
        entry.arrays.get("order"),
        entry.arrays["component"],
    )
