"""Deciding, before the work, what stays in memory and how much disk the rest takes."""

from __future__ import annotations

from dataclasses import dataclass

from measureprop._checks import InputError
from measureprop.graph.stored import LEAST_SHARD_ROWS, MOST_SHARD_ROWS
from measureprop.propagation.cpu.layout import Layout

RESIDENT_BYTES_PER_ROW = (
    80  # labels, splits, degrees, the order and the like, which never go to disk
)


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a run asks for."""

    n_rows: int
    n_columns: int
    n_neighbors: int  # 0 if no graph has to be searched for
    n_given_edges: int = 0  # both directions, of a graph that the data set brings
    stores_graph: bool = True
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
    window_rows: int  # how many rows of probabilities may be held at once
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
        return (
            f"on disk{f' in {self.n_pieces} pieces' * (self.n_pieces > 1)}"
            if self.solves_on_disk
            else "in memory"
        )

    def describe(self) -> str:
        graph = (
            f"Graph in shards of {self.shard_rows:,} rows, solver"
            if self.building_disk
            else "Solver"
        )
        return f"{graph} {self.solver_place}: about {size_text(self.memory)} of memory and {size_text(self.disk)} of disk."


def make_plan(demand: Demand, limit: int) -> Plan:
    """`limit` holds for each rank."""
    n, k, n_ranks = demand.n_rows, demand.n_neighbors, demand.n_ranks
    resident = n * RESIDENT_BYTES_PER_ROW
    search_row = 12 * demand.n_columns * bool(k) + 70 * (
        k + 9
    )  # the points in both precisions, and NN-descent's heaps
    least = resident + max(LEAST_SHARD_ROWS * search_row, demand.method_memory)
    if least > limit:
        hint = " method=mp, sq_loss and poisson need less." * (
            demand.method_memory > limit - resident > 0
        )
        raise InputError(
            f"{n:,} rows need at least {size_text(least)} of memory even when working from disk, but memory_limit is "
            f"{size_text(limit)}. Raise it, or use less data.{hint}"
        )
    free = limit - resident
    shard_rows = (
        min(1 << (free // search_row).bit_length() - 1, MOST_SHARD_ROWS)
        if n * search_row > free
        else None
    )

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
    n_edges = (
        demand.n_given_edges or n * k * 3 // 2
    )  # a symmetrised graph has a mean degree of about 1.5 k
    renumbered_edges = 4 * n_edges * ((n_ranks > 1) + (n_pieces > 1))
    solver_disk = (
        demand.n_arrays * held + n * demand.other_row_bytes + renumbered_edges if on_disk else 0
    )
    if n_ranks > 1:
        solver_disk += (
            4 * array
        )  # two arrays put together for all to read, of this solve and the last
    return Plan(
        shard_rows=shard_rows,
        solves_on_disk=on_disk,
        n_pieces=n_pieces,
        window_rows=max(free // (8 * demand.layout.n_classes + 64), 1),
        certifies=2 * array + n * Layout(demand.layout.n_classes, "float64").row_bytes <= free
        and not on_disk,
        memory=resident
        + max(
            (shard_rows or n) * search_row * bool(k), demand.method_memory + solver * (not on_disk)
        ),
        graph_disk=n * (12 * k + 16) + 8 * n_edges
        if demand.stores_graph
        else 0,  # the neighbour lists too
        building_disk=n * (16 * k + 24)
        if k and shard_rows
        else 0,  # the shards, and then the unordered graph
        solver_disk=solver_disk,
        checkpoint_disk=2
        * max(demand.n_arrays - 1, 0)
        * array
        * demand.checkpoints,  # the old one and the new
    )
