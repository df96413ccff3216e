"""The passes of the linear solvers, on one process's part of a problem."""

from collections.abc import Callable
from typing import Any

import numpy as np

from measureprop.core.rows import Index
from measureprop.graph.csr import degrees, frozen
from measureprop.propagation.cpu import linear_kernels as kernels
from measureprop.propagation.cpu.layout import BLOCK_ROWS, Layout
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings
from measureprop.runtime.threads import Team, row_blocks


class LinearSteps:
    """Passes over (ground + mu L) x = source. Call `set_system` before any."""

    def __init__(
        self, problem: Problem, limits: SolverSettings, workspace: Workspace, team: Team
    ) -> None:
        self.problem = problem
        self.workspace = workspace
        self.team = team
        self.tol = limits.node_tol
        self.layout = Layout(problem.n_classes, limits.dtype)
        self.edges = workspace.take_part(problem.edges)
        self.degree = degrees(self.edges)

    def set_system(
        self,
        *,
        ground: np.ndarray,
        mu: float,
        driven: np.ndarray,
        source: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Define the system. `source(nodes)` is the right-hand side at the `driven` nodes."""
        layout = self.layout
        diagonal = ground + mu * self.degree
        nodes = np.flatnonzero(driven & (diagonal > kernels.MIN_DIAGONAL))
        source_row = np.full(len(diagonal), -1, np.int32)
        source_row[nodes] = np.arange(len(nodes))
        rows = self.workspace.allocate((len(nodes), layout.tiles, layout.width), layout.arithmetic)
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            rows[block] = layout.padded(source(nodes[block]) / diagonal[nodes[block], None])
        parts = frozen(ground, float), frozen(diagonal), source_row, rows
        self.system = kernels.System(self.edges, *parts, float(mu), layout.tiny)

    def sweep(self, kernel: Callable[..., tuple[float]], *arguments: object, **how: Any) -> float:
        """Run a kernel on the system, and return its result for all rows."""
        where = self.team, self.layout
        return float(self.workspace.sweep(*where, kernel, self.system, *arguments, **how)[0])

    def zeros(self) -> np.ndarray:
        return self.workspace.zeros(self.layout)

    def jacobi(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Take a Jacobi step, and return whether any row still changes by more than `tol`."""
        self.workspace.exchange(old)
        return bool(self.sweep(kernels.jacobi_step, old, new, self.tol))

    def mean_peak(self, values: np.ndarray) -> float:
        """Return the degree-weighted mean, over all ranks, of each row's largest magnitude."""
        peak = 0.0
        for block in row_blocks(self.workspace.n_own, BLOCK_ROWS):
            peak += np.abs(self.layout.unpacked(values[block])).max(axis=1) @ self.degree[block]
        peak, volume = self.workspace.add_up(np.array([peak, self.degree.sum()]))
        return peak / volume if peak > 0 else 0.0

    def read(self, values: np.ndarray, nodes: Index) -> np.ndarray:
        return self.layout.unpacked(values[: self.workspace.n_own][nodes])

    def overwrite(
        self, values: np.ndarray, nodes: np.ndarray, rows: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            values[nodes[block]] = self.layout.packed(rows(nodes[block]))

    def assembled(self, values: np.ndarray) -> NodeValues:
        workspace = self.workspace
        tiles = workspace.assemble(values[: workspace.n_own])
        return NodeValues(tiles, self.layout, self.problem.graph.order, workspace.window_rows)
