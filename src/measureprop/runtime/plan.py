"""Deciding, before the work, what stays in memory and how much disk the rest takes.

Work that doesn't fit is divided. The search goes over *shards* of rows. For the solver, the graph
is cut into *parts*: each MPI rank has one, or several *pieces* if even its share doesn't fit. A
part's *halo* holds copies of the rows of its neighbours in other parts.
"""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from measureprop.utils.checks import InputError

MIN_SHARD_ROWS = 256
MAX_SHARD_ROWS = 1 << 22  # an interruption loses at most one shard

# Memory, as measured on the benchmarks.
RESIDENT_BYTES_PER_ROW = 80  # labels, splits, degrees and the node order, which never go to disk
SEARCH_BYTES_PER_VALUE = 12  # the points, in both precisions or with their IVF index
SEARCH_BYTES_PER_NEIGHBOR = 70  # candidates and neighbours, and later the edges being symmetrised
OVERHEAD_NEIGHBORS = 9  # The search's fixed memory for each row equals that of 9 more neighbours.
WINDOW_BYTES_PER_ROW = 64  # the indices that sort a window of rows
SHARD_LIST_BYTES = 32  # the part of SEARCH_BYTES_PER_NEIGHBOR that is in use while points are read
# Disk space.
POINT_BYTES_PER_VALUE = 4.2  # a float32, plus 5% for the frames repeated at the ends of utterances
POINT_BYTES_PER_ROW = 12  # where a row's values start, and their scale
IVF_BYTES_PER_VALUE = 4.5  # a float32, plus the empty slots in the last panel of each cell
IVF_BYTES_PER_ROW = 16  # a point's squared norm, its row number and the number of its cell
MAX_INDEXED_FRAMES = 3  # PCA for the IVF index keeps at most as many axes as 3 frames have values.
LIST_BYTES_PER_NEIGHBOR = 12  # an index and a distance
GRAPH_BYTES_PER_NODE = 16  # an offset, a position in the order and a component
GRAPH_BYTES_PER_EDGE = 8  # a target and a weight
SHARD_BYTES_PER_NEIGHBOR = 16  # the shards' neighbour lists, and later the unordered graph
SHARD_BYTES_PER_ROW = 24
LOCAL_INDEX_BYTES_PER_EDGE = 4  # an edge's target, renumbered within a rank or a piece


def format_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


class Sizes(NamedTuple):
    """The dimensions of a fit, which decide how much memory it takes."""

    n_rows: int
    n_columns: int
    n_classes: int
    n_labelled: int
    frame_width: int = 0  # the values in a frame, if each row stacks several


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The memory that a method needs in addition to its graph, in bytes."""

    fixed: int = 0  # the bytes that can't move to disk
    n_arrays: int = 0  # the number of arrays of rows x classes that the solver keeps
    array_row_bytes: int = 0  # the bytes in a row of such an array
    # the bytes in a row of priors and warm starts, which move with the arrays
    other_row_bytes: int = 0
    float64_row_bytes: int = 0  # `array_row_bytes`, if the solver turns out to need float64


@dataclass(frozen=True, kw_only=True)
class Demand:
    """The sizes of a job, from which its plan is made."""

    n_rows: int
    n_columns: int = 0
    frame_width: int = 0  # the values in a frame, if the search reads frames in place of rows
    n_classes: int = 2
    n_neighbors: int = 0  # 0 if the graph is given, or there is none
    n_given_edges: int = 0  # both directions
    stores_graph: bool = True
    footprint: Footprint = Footprint()
    n_ranks: int = 1
    checkpoints: bool = True

    @property
    def array_bytes(self) -> int:
        return self.n_rows * self.footprint.array_row_bytes

    @property
    def array_bytes_with_halo(self) -> int:
        """The bytes of an array with its halos, which at most double it in a neighbour graph."""
        return 2 * self.array_bytes if self.n_neighbors else self.array_bytes

    @property
    def max_edges(self) -> int:
        """The number of stored edges if no two rows are mutual neighbours."""
        return self.n_given_edges or 2 * self.n_rows * self.n_neighbors

    @property
    def coarsening_bytes(self) -> int:
        """The bytes of two successive coarse graphs, which about equal those of the graph."""
        return GRAPH_BYTES_PER_EDGE * self.max_edges

    @property
    def search_row_bytes(self) -> int:
        """The bytes for each row of a shard while its neighbours are found and symmetrised."""
        lists = SEARCH_BYTES_PER_NEIGHBOR * (self.n_neighbors + OVERHEAD_NEIGHBORS)
        if self.frame_width:
            return lists + self.point_row_bytes + self.ivf_row_bytes
        return lists + SEARCH_BYTES_PER_VALUE * self.n_columns if self.n_neighbors else lists

    @property
    def point_row_bytes(self) -> int:
        """The bytes of a row's coordinates in the approximate search."""
        n_values = self.frame_width or self.n_columns
        return int(POINT_BYTES_PER_VALUE * n_values) + POINT_BYTES_PER_ROW

    @property
    def ivf_row_bytes(self) -> int:
        """The bytes of a row in the IVF index."""
        n_values = MAX_INDEXED_FRAMES * self.frame_width or self.n_columns
        return int(IVF_BYTES_PER_VALUE * n_values) + IVF_BYTES_PER_ROW

    def solver_bytes(self, n_pieces: int) -> int:
        """Return the solver's bytes over all ranks, including the halos."""
        held = self.array_bytes_with_halo if self.n_ranks > 1 else self.array_bytes
        if n_pieces > 1:
            held += self.array_bytes_with_halo - self.array_bytes
        return self.footprint.n_arrays * held + self.n_rows * self.footprint.other_row_bytes


@dataclass(frozen=True)
class Plan:
    """Where each stage works, and the bytes that this takes."""

    demand: Demand
    free: int  # the bytes of each rank's limit that are left for data that could go to disk
    shard_rows: int | None  # None: the graph is built in memory
    solves_on_disk: bool
    n_pieces: int  # the number of pieces in which each rank goes over its rows

    @property
    def n_parts(self) -> int:
        """The number of parts to cut the graph into."""
        return self.demand.n_ranks * self.n_pieces

    @property
    def coarsens_on_disk(self) -> bool:
        """Whether the intermediate graphs of the solver's hierarchy must go to disk."""
        return self.solves_on_disk or self.demand.coarsening_bytes > self.free

    @property
    def has_room_for_float64(self) -> bool:
        """Whether the solver's arrays would also fit in memory in float64."""
        demand, footprint = self.demand, self.demand.footprint
        wider = (
            demand.solver_bytes(1)
            * footprint.float64_row_bytes
            // max(footprint.array_row_bytes, 1)
        )
        return not self.solves_on_disk and wider // demand.n_ranks + footprint.fixed <= self.free

    @property
    def window_rows(self) -> int:
        """The number of rows of probabilities that may be held at once."""
        return max(self.free // (8 * self.demand.n_classes + WINDOW_BYTES_PER_ROW), 1)

    @property
    def search_window_rows(self) -> int:
        """The number of rows whose coordinates the search may read at random at once."""
        demand = self.demand
        if not self.shard_rows:
            return demand.n_rows
        lists = SHARD_LIST_BYTES * (demand.n_neighbors + OVERHEAD_NEIGHBORS) * self.shard_rows
        return (self.free - lists) // demand.point_row_bytes

    @property
    def can_certify(self) -> bool:
        """Whether there is room to compute the objective and its optimality gap, in float64."""
        footprint = self.demand.footprint
        needed = self.demand.n_rows * (2 * footprint.array_row_bytes + footprint.float64_row_bytes)
        return needed <= self.free and not self.solves_on_disk

    @property
    def memory(self) -> int:
        """The peak number of bytes on each rank."""
        demand = self.demand
        searching = 0
        if demand.n_neighbors:
            searching = (self.shard_rows or demand.n_rows) * demand.search_row_bytes
        solving = demand.footprint.fixed
        if not self.solves_on_disk:
            solving += demand.solver_bytes(1) // demand.n_ranks
        return demand.n_rows * RESIDENT_BYTES_PER_ROW + max(searching, solving)

    @property
    def graph_disk(self) -> int:
        demand = self.demand
        if not demand.stores_graph:
            return 0
        per_row = LIST_BYTES_PER_NEIGHBOR * demand.n_neighbors + GRAPH_BYTES_PER_NODE
        return demand.n_rows * per_row + GRAPH_BYTES_PER_EDGE * demand.max_edges

    @property
    def building_disk(self) -> int:
        """The bytes of disk that are needed only while the graph is being built."""
        demand = self.demand
        if not (demand.n_neighbors and self.shard_rows):
            return 0
        lists = SHARD_BYTES_PER_NEIGHBOR * demand.n_neighbors + SHARD_BYTES_PER_ROW
        return demand.n_rows * (lists + demand.point_row_bytes + demand.ivf_row_bytes)

    @property
    def solver_disk(self) -> int:
        demand = self.demand
        total = 0
        if self.solves_on_disk:
            n_renumberings = sum(count > 1 for count in (demand.n_ranks, self.n_pieces))
            total += demand.solver_bytes(self.n_pieces)
            total += n_renumberings * LOCAL_INDEX_BYTES_PER_EDGE * demand.max_edges
        if self.coarsens_on_disk and demand.footprint.n_arrays:
            # A file is allocated at its maximum size, unlike pages of memory.
            total = max(total, 2 * demand.coarsening_bytes)
        if demand.n_ranks > 1:
            # The ranks assemble two arrays on the shared disk, for this solve and the previous one.
            total += 4 * demand.array_bytes
        return total

    @property
    def checkpoint_disk(self) -> int:
        """The bytes of an old and a new checkpoint, which hold all the arrays but one each."""
        if not self.demand.checkpoints:
            return 0
        return 2 * max(self.demand.footprint.n_arrays - 1, 0) * self.demand.array_bytes

    @property
    def disk(self) -> int:
        return self.graph_disk + max(self.building_disk, self.solver_disk + self.checkpoint_disk)

    @property
    def solver_location(self) -> str:
        if self.n_pieces > 1:
            return f"on disk in {self.n_pieces} pieces"
        return "on disk" if self.solves_on_disk else "in memory"

    def describe(self, other_disk: int = 0) -> str:
        """Summarise the plan. `other_disk` is the space that the data and the exports take."""
        subject = "Solver"
        if self.building_disk:
            subject = f"Graph in shards of {self.shard_rows:,} rows, solver"
        return (
            f"{subject} {self.solver_location}: about {format_size(self.memory)} of memory "
            f"and at most {format_size(self.disk + other_disk)} of disk."
        )


def make_plan(demand: Demand, limit: int | None) -> Plan:
    """Plan a job within `limit` bytes for each rank. Without one, all stays in memory."""
    limit = limit or sys.maxsize
    resident = demand.n_rows * RESIDENT_BYTES_PER_ROW
    free = limit - resident
    min_bytes = resident + max(MIN_SHARD_ROWS * demand.search_row_bytes, demand.footprint.fixed)
    if min_bytes > limit:
        advice = "Raise it, or use less data."
        if demand.footprint.fixed > free > 0:
            advice += " Measure propagation, SQ-Loss and Poisson learning need less."
        raise InputError(
            f"{demand.n_rows:,} rows need at least {format_size(min_bytes)} of memory even when "
            f"working from disk, but memory_limit is {format_size(limit)}. {advice}"
        )

    shard_rows = None
    if demand.n_rows * demand.search_row_bytes > free:
        power_of_two = 1 << ((free // demand.search_row_bytes).bit_length() - 1)
        shard_rows = min(power_of_two, MAX_SHARD_ROWS)

    solving = demand.solver_bytes(1) // demand.n_ranks + demand.footprint.fixed
    on_disk = demand.footprint.n_arrays > 0 and solving > free
    one_array = demand.array_bytes
    if demand.n_ranks > 1:
        one_array = demand.array_bytes_with_halo // demand.n_ranks
    n_pieces = 1
    if on_disk and one_array > free:  # Use a power of two with which a piece and its halo fit.
        n_pieces = 1 << (2 * demand.array_bytes // (demand.n_ranks * free)).bit_length()
    return Plan(demand, free, shard_rows, on_disk, n_pieces)
