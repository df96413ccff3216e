"""Processing recordings on several threads."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from measureprop.runtime.progress import track_progress
from measureprop.runtime.threads import Team, limit_threads, row_blocks

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Apply a function to each item, in batches that advance the progress bar."""
    results = []
    with limit_threads(1), Team(n_threads) as team:
        batches = row_blocks(len(items), 8 * n_threads)
        for batch in track_progress(batches, "recordings", len(batches)):
            results += team.map(function, items[batch])
    return results
