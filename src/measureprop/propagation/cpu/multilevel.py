"""The coarse correction of all solvers: sums over aggregates go up, and shifts come back down."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import frozen
from measureprop.graph.partition import ROW_COST
from measureprop.propagation.cpu.cycle import cycle_of, run_cycle
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Budget, Hierarchy, Level, build_hierarchy
from measureprop.propagation.problem import Problem
from measureprop.runtime.lanes import VECTOR_WIDTH, aligned_zeros
from measureprop.runtime.threads import Team

# The first level has so many times fewer edges than a pass has work. With few classes, a row's
# fixed costs weigh more, so that a finer level pays.
MIN_SHRINKAGE = 16
SHRINKAGE_PER_CLASS = 2
MAX_SHRINKAGE = 100
ROWS_PER_AGGREGATE = 12  # An aggregate takes about as much memory as so many rows of an array.
MEMORY_SHARE = 0.1  # The aggregates, and their slots, may each take this share of one array,
BYTES_PER_NODE = 12  # or these bytes for each node,
MIN_MEMORY = 1 << 24  # or these in all.
FEW_TASKS = 16  # To save slots, a pass is divided into no fewer than half as many tasks.
THREADED_WORK = 20_000  # A cycle over fewer edges is over before another thread has woken.


def _memory(n_nodes: int, row_bytes: int) -> float:
    return max(MEMORY_SHARE * n_nodes * row_bytes, BYTES_PER_NODE * n_nodes, MIN_MEMORY)


def _budget(problem: Problem) -> Budget:
    """Limit the first level, so that it takes a small part of a pass's time and memory."""
    n_nodes, row_bytes = problem.edges.n_rows, Layout(problem.n_classes, "float32").row_bytes
    work = problem.edges.n_edges + ROW_COST * n_nodes
    shrinkage = min(MIN_SHRINKAGE + SHRINKAGE_PER_CLASS * problem.n_classes, MAX_SHRINKAGE)
    return Budget(work / shrinkage, _memory(n_nodes, row_bytes) / (ROWS_PER_AGGREGATE * row_bytes))


def shared_hierarchy(
    problem: Problem, graph: Callable[[], Level], workspace: Workspace
) -> Hierarchy | None:
    """Build the hierarchy above `graph` on one process, and give it to all."""

    def build() -> Hierarchy | None:
        level = graph()
        is_kept = ~problem.cut_off | problem.has_node_priors  # The others stay at the prior.
        is_kept = is_kept.repeat(level.edges.n_rows // len(is_kept))
        return build_hierarchy(level, is_kept, _budget(problem), workspace.allocate_graph)

    return workspace.from_first(build)


class CoarseLevels:
    """A hierarchy, as one process uses it.

    Each task of a pass adds its rows into slots of its own, one for each aggregate that it touches.
    So no two threads share a sum, and the bits don't depend on their number. Rows without an
    aggregate have the last one, whose shift is always zero.
    """

    def __init__(
        self, hierarchy: Hierarchy, layout: Layout, workspace: Workspace, team: Team
    ) -> None:
        self.hierarchy = hierarchy
        self.layout = layout
        self.workspace = workspace
        self.team = team
        self.cycle = cycle_of(hierarchy)
        n_aggregates = hierarchy.n_aggregates
        own = hierarchy.aggregate[workspace.own]
        own = np.where(own < 0, np.int32(n_aggregates), own)
        touched = self._touched(own)
        slot = np.empty(len(own), np.int32)
        slot_of, n_slots = np.empty(n_aggregates + 1, np.int32), 0
        for task, aggregates in zip(workspace.tasks(team.size), touched, strict=True):
            rows = slice(task.start, task.stop, task.step)
            slot_of[aggregates] = n_slots + np.arange(len(aggregates))
            slot[rows] = slot_of[own[rows]]
            n_slots += len(aggregates)
        self.aggregate, self.slot, self.n_slots = frozen(own), frozen(slot), n_slots
        of_slot = np.concatenate(workspace.allgather(np.concatenate(touched)))
        ones = np.ones(len(of_slot), layout.arithmetic)
        shape = (n_aggregates + 1, len(of_slot))
        self._adding = sp.csr_array((ones, (of_slot, np.arange(len(of_slot)))), shape)[:-1]

    def _touched(self, own: np.ndarray) -> list[np.ndarray]:
        """List each task's aggregates. Where those are scattered, tasks grow to share slots."""
        workspace, row_bytes = self.workspace, self.layout.row_bytes
        most_slots = _memory(len(own), row_bytes) / (2 * row_bytes)
        while True:
            tasks = workspace.tasks(self.team.size)
            touched = self.team.map(lambda t: np.unique(own[t.start : t.stop : t.step]), tasks)
            if sum(map(len, touched)) <= most_slots or workspace.block_rows * FEW_TASKS > len(own):
                return touched
            workspace.block_rows *= 2

    def slots(self) -> np.ndarray:
        """Allocate a row of sums for each slot."""
        layout = self.layout
        return self.workspace.allocate(
            (self.n_slots, layout.tiles, layout.width), layout.arithmetic
        )

    def collect(self, slots: np.ndarray) -> np.ndarray:
        """Return the sums of each aggregate as (aggregates, lanes), and empty the slots."""
        parts = self.workspace.allgather(slots.reshape(len(slots), int(np.prod(slots.shape[1:]))))
        sums = self._adding @ (np.concatenate(parts) if len(parts) > 1 else parts[0])
        slots[:] = 0
        return sums

    def solve(self, gradients: np.ndarray, densities: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the aggregates' shifts, in the shape of the gradients."""
        layout, cycle = self.layout, self.cycle
        n, n_lanes = gradients.shape
        width = min(layout.width, VECTOR_WIDTH)
        densities = np.broadcast_to(densities, gradients.shape)
        shifts = np.empty(gradients.shape, layout.arithmetic)

        def solve_lanes(first: int) -> None:
            lanes = slice(first, first + width)
            arrays = aligned_zeros((3, len(cycle.parent), 1, width), layout.arithmetic)
            arrays[0, :n, 0], arrays[1, :n, 0] = gradients[:, lanes], densities[:, lanes]
            run_cycle(layout.tile_type[:width], cycle, tuple(arrays), layout.tiny)
            shifts[:, lanes] = arrays[2, :n, 0]

        firsts = range(0, n_lanes, width)
        if cycle.edges.n_edges >= THREADED_WORK:
            self.team.map(solve_lanes, firsts)
        else:
            for first in firsts:
                solve_lanes(first)
        return shifts

    def as_rows(self, shifts: np.ndarray) -> np.ndarray:
        """Lay out the aggregates' shifts as the kernels read them."""
        layout = self.layout
        rows = aligned_zeros((len(shifts) + 1, layout.tiles, layout.width), layout.arithmetic)
        rows[:-1] = shifts.reshape(rows[:-1].shape)
        return rows
