"""The approximate search, a shard of rows at a time, for out-of-core and MPI runs."""

from collections.abc import Iterator
from functools import cache as computed_once

import numpy as np

from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.exact import Neighbors
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import row_blocks


def search_in_shards(search: ApproximateSearch, shard_rows: int, cache: Cache, key: str) -> Entry:
    """Search all rows. Shards are cached, so ranks share them and an interruption loses one."""
    n_rows = search.rows.shape[0]
    # A shard's cache key has only its number and `n_shards`, so those must determine its rows.
    n_shards = -(-n_rows // shard_rows)
    shards = row_blocks(n_rows, -(-n_rows // n_shards))
    prepared = computed_once(lambda: cache.get("index", key, search.prepare))

    def search_shard(number: int, writer: Writer) -> None:
        writer.save(**search.find_neighbors(prepared(), shards[number])._asdict())

    def merge(parts: Iterator[Entry], writer: Writer) -> None:
        indices = writer.allocate("indices", (n_rows, search.k), np.int32)
        found = Neighbors(indices, writer.allocate("distances", indices.shape, np.float64))
        for shard, part in zip(shards, parts, strict=True):
            found.indices[shard], found.distances[shard] = Neighbors.from_entry(part)
        writer.info["recall"] = search.estimate_recall(prepared(), found)
        writer.save(pieces=prepared().arrays["homes"])

    entry = cache.get_in_parts("neighbors", key, len(shards), search_shard, merge)
    prepared.cache_clear()  # This unmaps the index, which Windows could not delete otherwise.
    cache.discard("index", key)
    return entry
