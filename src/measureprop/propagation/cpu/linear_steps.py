"""The passes of the linear solvers, on one process's part of a problem."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from measureprop.core.rows import Index
from measureprop.graph.csr import degrees, frozen
from measureprop.propagation.cpu import linear_kernels as kernels
from measureprop.propagation.cpu.layout import BLOCK_ROWS, Layout
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import Limits
from measureprop.runtime.threads import Team, row_blocks


class Descent(NamedTuple):
    """The state of the residual after a step along a direction."""

    moving: bool
    residual_norm: float


class LinearSteps:
    """Passes over (diagonal - mu W) x = source. Call `set_system` before any."""

    def __init__(self, problem: Problem, limits: Limits, workspace: Workspace, team: Team) -> None:
        self.problem = problem
        self.workspace = workspace
        self.team = team
        self.tol = limits.node_tol
        self.layout = Layout(problem.n_classes, limits.dtype)
        self.edges = workspace.take_part(problem.edges)
        self.degree = degrees(self.edges)

    @property
    def resolution(self) -> float:
        return self.layout.resolution

    def set_system(
        self,
        *,
        diagonal: np.ndarray,
        mu: float,
        driven: np.ndarray,
        source: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Define the system. `source(nodes)` is the right-hand side at the `driven` nodes."""
        layout = self.layout
        nodes = np.flatnonzero(driven & (diagonal > kernels.LEAST_DIAGONAL))
        source_row = np.full(len(diagonal), -1, np.int32)
        source_row[nodes] = np.arange(len(nodes))
        rows = self.workspace.allocate((len(nodes), layout.tiles, layout.width), layout.arithmetic)
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            rows[block] = layout.padded(source(nodes[block]) / diagonal[nodes[block], None])
        diagonal = frozen(diagonal)
        self.system = kernels.System(self.edges, diagonal, source_row, rows, float(mu), layout.tiny)

    def _sweep(self, kernel: Callable[..., tuple[float, ...]], *arguments: object) -> np.ndarray:
        return self.workspace.sweep(self.team, self.layout, kernel, *arguments)

    def zeros(self) -> np.ndarray:
        return self.workspace.zeros(self.layout)

    def jacobi(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Take a Jacobi step, and return whether any row still changes by more than `tol`."""
        self.workspace.exchange(old)
        (moving,) = self._sweep(kernels.jacobi_step, self.system, old, new, self.tol)
        return bool(moving)

    def apply(self, direction: np.ndarray, image: np.ndarray) -> float:
        """Apply the matrix to a direction, and return the curvature along it."""
        self.workspace.exchange(direction)
        (curvature,) = self._sweep(kernels.apply_system, self.system, direction, image)
        return float(curvature)

    def descend(self, arrays: Sequence[np.ndarray], length: float) -> Descent:
        """Step along the direction. `arrays` are the values, residual, direction and its image."""
        moving, norm = self._sweep(kernels.descend, self.system, tuple(arrays), length, self.tol)
        return Descent(bool(moving), float(norm))

    def redirect(self, residual: np.ndarray, direction: np.ndarray, keep: float) -> None:
        self._sweep(kernels.redirect, residual, direction, keep)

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
