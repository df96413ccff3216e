"""Deciding, before the work, what stays in memory and whether the rest fits on the disk."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from measureprop._checks import InputError
from measureprop.graph.stored import LEAST_SHARD_ROWS, MOST_SHARD_ROWS
from measureprop.propagation.rows import Layout

RESIDENT_BYTES_PER_ROW = 80  # labels, splits, degrees, the order and the like, which never go to disk


def _granted(memberships: Path, root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and their parents, in either version of the layout."""
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):
            for folder in (Path(group[1:]), *Path(group[1:]).parents):
                with suppress(OSError, ValueError):
                    name = "memory.limit_in_bytes" if controller else "memory.max"
                    yield int((root / controller / folder / name).read_text())


def default_limit(memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """Three quarters of the machine's memory, or of what a container or a scheduler grants."""
    return min([psutil.virtual_memory().total, *_granted(memberships, root)]) * 3 // 4


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a run asks for."""

    n_rows: int
    n_columns: int
    n_neighbors: int  # 0 if no graph has to be searched for
    layout: Layout
    n_arrays: int  # of (rows, classes), kept by the solver
    other_row_bytes: int = 0  # priors and warm starts, which go wherever the solver's arrays do
    method_memory: int = 0  # what the method can't move to disk
    n_ranks: int = 1
    checkpoints: bool = True


@dataclass(frozen=True, kw_only=True)
class Plan:
    shard_rows: int | None  # None: the graph is built in memory
    solves_on_disk: bool
    n_pieces: int  # in which each rank goes over its rows
    certifies: bool  # there is room for the float64 step behind the objective and the gap
    memory: int
    graph_disk: int
    building_disk: int  # given back once the graph stands
    solver_disk: int
    checkpoint_disk: int

    @property
    def disk(self) -> int:
        return self.graph_disk + max(self.building_disk, self.solver_disk + self.checkpoint_disk)

    @property
    def solver_place(self) -> str:
        return f"on disk{f' in {self.n_pieces} pieces' * (self.n_pieces > 1)}" if self.solves_on_disk else "in memory"

    def describe(self) -> str:
        graph = f"Graph in shards of {self.shard_rows:,} rows, solver" if self.building_disk else "Solver"
        return f"{graph} {self.solver_place}: about {_size(self.memory)} of memory and {_size(self.disk)} of disk."


def make_plan(demand: Demand, limit: int) -> Plan:
    """`limit` holds for each rank."""
    n, k, n_ranks = demand.n_rows, demand.n_neighbors, demand.n_ranks
    resident = n * RESIDENT_BYTES_PER_ROW
    search_row = 12 * demand.n_columns * bool(k) + 70 * (k + 9)  # the points in both precisions, and NN-descent's heaps
    least = resident + max(LEAST_SHARD_ROWS * search_row, demand.method_memory)
    if least > limit:
        hint = " method=mp, sq_loss and poisson need less." * (demand.method_memory > limit - resident > 0)
        raise InputError(
            f"{n:,} rows need at least {_size(least)} of memory even when working from disk, but memory_limit is "
            f"{_size(limit)}. Raise it, or use less data.{hint}"
        )
    free = limit - resident
    shard_rows = min(1 << (free // search_row).bit_length() - 1, MOST_SHARD_ROWS) if n * search_row > free else None

    array = n * demand.layout.row_bytes
    # The stretches of a neighbour graph border on about as many rows as they own. Of a given graph nothing is known.
    bordered = 2 * array if k else array
    held = bordered if n_ranks > 1 else array
    solver = (demand.n_arrays * held + n * demand.other_row_bytes) // n_ranks
    on_disk = demand.n_arrays > 0 and solver + demand.method_memory > free
    n_pieces = 1
    if on_disk and held // n_ranks > free:
        n_pieces = 1 << (2 * array // (n_ranks * free)).bit_length()
        held += bordered - array
    renumbered_edges = n * 6 * k * ((n_ranks > 1) + (n_pieces > 1))
    solver_disk = demand.n_arrays * held + n * demand.other_row_bytes + renumbered_edges if on_disk else 0
    if n_ranks > 1:
        solver_disk += 4 * array  # two arrays put together for all to read, of this solve and the last
    return Plan(
        shard_rows=shard_rows,
        solves_on_disk=on_disk,
        n_pieces=n_pieces,
        certifies=2 * array + n * Layout(demand.layout.n_classes, "float64").row_bytes <= free and not on_disk,
        memory=resident + max((shard_rows or n) * search_row * bool(k), demand.method_memory + solver * (not on_disk)),
        graph_disk=n * (24 * k + 16) if k else 0,  # the neighbour lists, and a mean degree of 1.5 k
        building_disk=n * (16 * k + 24) if k and shard_rows else 0,  # the shards, and then the unordered graph
        solver_disk=solver_disk,
        checkpoint_disk=2 * max(demand.n_arrays - 1, 0) * array * demand.checkpoints,  # the old one and the new
    )


def bytes_under(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*.npy"):
        with suppress(OSError):  # another process may be replacing it
            total += path.stat().st_size
    return total


def check_disk(*needs: tuple[Path, int], advice: str = "") -> None:
    """Folders on one file system share its room."""
    by_device: dict[int, int] = defaultdict(int)
    for folder, n_bytes in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device[folder.stat().st_dev] += max(n_bytes, 0)
    for folder, _ in needs:
        if (needed := by_device[folder.stat().st_dev]) > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"This run needs about {_size(needed)} of disk, but {folder} has {_size(free)} free. "
                f"Free some, or move results_dir. {advice}".strip()
            )
