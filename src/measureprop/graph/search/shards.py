"""The approximate search, a shard of rows at a time, for the disk and for MPI ranks."""

from collections.abc import Iterator
from functools import cache as computed_once

import numpy as np

from measureprop.graph.search.approximate import ApproximateSearch
from measureprop.graph.search.exact import Neighbors
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import row_blocks


def neighbors_in_shards(
    search: ApproximateSearch, shard_rows: int, cache: Cache, key: str
) -> Entry:
    """Search all rows. Each shard is cached, so ranks share them and a kill loses only one."""
    n_rows = search.rows.shape[0]
    # Shards are cached by their number and their count, which must therefore fix their bounds.
    shards = row_blocks(n_rows, -(-n_rows // -(-n_rows // shard_rows)))
    prepared = computed_once(lambda: cache.get("index", key, search.prepare))

    def search_shard(number: int, writer: Writer) -> None:
        writer.save(**search.lists(prepared(), shards[number])._asdict())

    def merge(parts: Iterator[Entry], writer: Writer) -> None:
        indices = writer.allocate("indices", (n_rows, search.k), np.int32)
        found = Neighbors(indices, writer.allocate("distances", indices.shape, np.float64))
        for shard, part in zip(shards, parts, strict=True):
            found.indices[shard], found.distances[shard] = Neighbors.from_entry(part)
        writer.info["recall"] = search.recall(prepared(), found)
        writer.save(pieces=prepared().arrays["homes"])

    entry = cache.get_in_parts("neighbors", key, len(shards), search_shard, merge)
    prepared.cache_clear()  # This unmaps the index, which Windows could not delete otherwise.
    cache.discard("index", key)
    return entry
