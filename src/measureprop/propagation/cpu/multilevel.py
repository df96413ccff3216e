"""The coarse-grid correction of all solvers: restriction to aggregates, and the coarse solve."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import read_only
from measureprop.graph.partition import ROW_COST
from measureprop.propagation.cpu.cycle import plan_cycle, run_cycle
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.passes import Passes
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy, Level, LevelBudget, build_hierarchy
from measureprop.propagation.problem import Problem
from measureprop.runtime.simd import VECTOR_WIDTH, aligned_zeros

# These bound the time of a cycle: the first level has 16 to 100 times fewer edges than a pass has
# units of work. With few classes a row's fixed cost dominates a pass, so a finer level pays off.
MIN_COARSENING = 16
COARSENING_PER_CLASS = 2
MAX_COARSENING = 100
# The aggregates and their partial sums each have a memory budget. It is the largest of
# MEMORY_SHARE of a nodes x classes array, BYTES_PER_NODE for each node, and MIN_MEMORY bytes.
MEMORY_SHARE = 0.1
BYTES_PER_NODE = 12
MIN_MEMORY = 1 << 24
ROWS_PER_AGGREGATE = 12  # An aggregate takes about as much memory as this many rows of an array.
MIN_TASKS = 8  # Tasks are merged to save partial sums only while a pass keeps this many.
MIN_THREADED_EDGES = 20_000  # A cycle over fewer edges ends before another thread has woken up.


def _compute_memory_budget(n_nodes: int, row_bytes: int) -> float:
    return max(MEMORY_SHARE * n_nodes * row_bytes, BYTES_PER_NODE * n_nodes, MIN_MEMORY)


def _compute_level_budget(problem: Problem) -> LevelBudget:
    """Limit the first level, so that it takes a small part of a pass's time and memory."""
    n_nodes, row_bytes = problem.edges.n_rows, Layout(problem.n_classes, "float32").row_bytes
    work = problem.edges.n_edges + ROW_COST * n_nodes
    coarsening = min(MIN_COARSENING + COARSENING_PER_CLASS * problem.n_classes, MAX_COARSENING)
    max_nodes = _compute_memory_budget(n_nodes, row_bytes) / (ROWS_PER_AGGREGATE * row_bytes)
    return LevelBudget(work / coarsening, max_nodes)


def build_shared_hierarchy(
    problem: Problem, make_fine_level: Callable[[], Level], workspace: Workspace
) -> Hierarchy | None:
    """Build the hierarchy on the first process, and broadcast it."""

    def build() -> Hierarchy | None:
        level = make_fine_level()
        # A component without labels stays at the prior, unless its nodes have priors of their own.
        is_included = ~problem.cut_off | problem.has_node_priors
        is_included = is_included.repeat(level.edges.n_rows // len(is_included))  # a double cover
        budget = _compute_level_budget(problem)
        return build_hierarchy(level, is_included, budget, workspace.allocate_graph)

    return workspace.compute_on_root(build)


class CoarseSolver:
    """One process's restriction operator, and the multigrid cycle that every process runs.

    Each task of a pass adds its rows into partial sums of its own, called slots: one for each
    aggregate that it touches. No two threads share a sum, so the result doesn't depend on their
    number. Nodes without an aggregate are given an extra one, whose correction is always zero.
    """

    def __init__(self, hierarchy: Hierarchy, passes: Passes, mu: float) -> None:
        self.hierarchy = hierarchy
        self.passes = passes
        self.cycle = plan_cycle(hierarchy)
        self.scale = 1 / (mu * hierarchy.unit)  # converts mu times a weight to the levels' unit
        workspace, n_aggregates = passes.workspace, hierarchy.n_aggregates
        aggregate = hierarchy.aggregate[workspace.own]
        self.aggregate = read_only(np.where(aggregate < 0, np.int32(n_aggregates), aggregate))
        touched = self._find_touched_aggregates()
        slot = np.empty(len(aggregate), np.int32)
        slot_by_aggregate, n_slots = np.empty(n_aggregates + 1, np.int32), 0
        for task, aggregates in zip(workspace.tasks(passes.team.size), touched, strict=True):
            rows = slice(task.start, task.stop, task.step)
            slot_by_aggregate[aggregates] = n_slots + np.arange(len(aggregates))
            slot[rows] = slot_by_aggregate[self.aggregate[rows]]
            n_slots += len(aggregates)
        self.slot, self.n_slots = read_only(slot), n_slots
        owners = np.concatenate(workspace.allgather(np.concatenate(touched)))
        ones = np.ones(len(owners), passes.layout.arithmetic)
        shape = (n_aggregates + 1, len(owners))
        self._restriction = sp.csr_array((ones, (owners, np.arange(len(owners)))), shape)[:-1]

    def _find_touched_aggregates(self) -> list[np.ndarray]:
        """List each task's aggregates, after merging tasks until their slots fit in the budget."""
        workspace, team, aggregate = self.passes.workspace, self.passes.team, self.aggregate
        row_bytes = self.passes.layout.row_bytes
        max_slots = _compute_memory_budget(len(aggregate), row_bytes) / (2 * row_bytes)
        while True:
            tasks = workspace.tasks(team.size)
            touched = team.map(lambda t: np.unique(aggregate[t.start : t.stop : t.step]), tasks)
            has_few_tasks = 2 * workspace.task_rows * MIN_TASKS > len(aggregate)
            if sum(map(len, touched)) <= max_slots or has_few_tasks:
                return touched
            workspace.task_rows *= 2

    def restrict(self, slots: np.ndarray) -> np.ndarray:
        """Return each aggregate's total as (aggregates, lanes), and reset the slots to zero."""
        rows = slots.reshape(len(slots), int(np.prod(slots.shape[1:])))
        parts = self.passes.workspace.allgather(rows)
        totals = self._restriction @ (np.concatenate(parts) if len(parts) > 1 else parts[0])
        slots[:] = 0
        return totals

    def solve(self, residuals: np.ndarray, densities: np.ndarray | float = 1.0) -> np.ndarray:
        """Run one cycle, and return the aggregates' corrections in the shape of `residuals`."""
        layout, cycle = self.passes.layout, self.cycle
        n, n_lanes = residuals.shape
        width = min(layout.width, VECTOR_WIDTH)
        densities = np.broadcast_to(densities, residuals.shape)
        corrections = np.empty(residuals.shape, layout.arithmetic)

        def solve_lanes(first: int) -> None:
            lanes = slice(first, first + width)
            arrays = aligned_zeros((3, len(cycle.parent), 1, width), layout.arithmetic)
            arrays[0, :n, 0], arrays[1, :n, 0] = residuals[:, lanes], densities[:, lanes]
            run_cycle(layout.tile_type[:width], cycle, tuple(arrays), layout.tiny)
            corrections[:, lanes] = arrays[2, :n, 0]

        first_lanes = range(0, n_lanes, width)
        if cycle.edges.n_edges >= MIN_THREADED_EDGES:
            self.passes.team.map(solve_lanes, first_lanes)
        else:
            for first in first_lanes:
                solve_lanes(first)
        return corrections

    def to_tiles(self, corrections: np.ndarray) -> np.ndarray:
        """Lay out the corrections for the kernels, and append the extra aggregate's zeros."""
        layout = self.passes.layout
        rows = aligned_zeros((len(corrections) + 1, layout.tiles, layout.width), layout.arithmetic)
        rows[:-1] = corrections.reshape(rows[:-1].shape)
        return rows
