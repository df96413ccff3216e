"""Deciding, before the work, what stays in memory and whether the rest fits on the disk."""

from __future__ import annotations

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from measureprop._checks import InputError
from measureprop.propagation.rows import Layout

RESIDENT_BYTES_PER_ROW = 80  # labels, splits, degrees, the order and the like, which never go to disk
LEAST_SHARD_ROWS = 256
MOST_SHARD_ROWS = 1 << 20  # NN-descent slows down beyond this


def default_limit() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total * 3 // 4


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True)
class Plan:
    shard_rows: int | None  # None: the graph is built in memory
    solves_on_disk: bool
    certifies: bool  # there is room for the float64 step behind the objective and the gap
    memory: int
    graph_disk: int
    solver_disk: int

    def describe(self) -> str:
        graph = f"in shards of {self.shard_rows:,} rows" if self.shard_rows else "in memory"
        solver = "on disk" if self.solves_on_disk else "in memory"
        disk = _size(self.graph_disk + self.solver_disk)
        return f"Graph {graph}, solver {solver}: about {_size(self.memory)} of memory and {disk} of disk."


def make_plan(n_rows: int, n_columns: int, k: int, layout: Layout, n_arrays: int, limit: int, n_ranks: int = 1) -> Plan:
    """`n_arrays` is how many (rows, classes) arrays the solver keeps. `limit` holds for each rank."""
    resident = n_rows * RESIDENT_BYTES_PER_ROW
    search_row = 12 * n_columns + 70 * (k + 9)  # the points in both precisions, and NN-descent's heaps
    if resident + LEAST_SHARD_ROWS * search_row > limit:
        raise InputError(
            f"{n_rows:,} rows need at least {_size(resident + LEAST_SHARD_ROWS * search_row)} of memory even when "
            f"working from disk, but memory_limit is {_size(limit)}. Raise it, or use less data."
        )
    free = limit - resident
    shard_rows = None
    if n_rows * search_row > free or (n_ranks > 1 and n_rows > MOST_SHARD_ROWS):
        shard_rows = min(1 << (free // search_row).bit_length() - 1, MOST_SHARD_ROWS)
    rows = n_rows * layout.row_bytes
    solver = n_arrays * rows // n_ranks
    on_disk = solver > free
    graph = n_rows * (12 * k + 16)
    # Lists, then for shards their three overlapping copies and the graph before it is ordered.
    graph_disk = graph + n_rows * k * (8 + 24 + 16 if shard_rows else 12)
    return Plan(
        shard_rows=shard_rows,
        solves_on_disk=on_disk,
        certifies=2 * rows + n_rows * Layout(layout.n_classes, "float64").row_bytes <= free and not on_disk,
        memory=resident + max((shard_rows or n_rows) * search_row, 0 if on_disk else solver),
        graph_disk=graph_disk,
        solver_disk=(n_arrays * rows if on_disk else 0) + (2 * rows if n_ranks > 1 else 0),
    )


def check_disk(folder: Path, needed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"This run needs about {_size(needed)} of disk, but {folder} has {_size(free)} free. "
            "Free some, move results_dir, or halve the solver's share with method.dtype=int16."
        )
