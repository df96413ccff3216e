"""The passes of the linear solvers, on one process's part of a problem."""

from collections.abc import Callable

import numpy as np

from measureprop.core.rows import Index
from measureprop.graph.csr import read_only
from measureprop.propagation.cpu.gather import MIN_DIVISOR
from measureprop.propagation.cpu.layout import BLOCK_ROWS
from measureprop.propagation.cpu.linear_kernels import System, jacobi_step
from measureprop.propagation.cpu.passes import Passes
from measureprop.propagation.cpu.values import NodeValues
from measureprop.runtime.threads import row_blocks

RowFunction = Callable[[np.ndarray], np.ndarray]  # maps own nodes to a (nodes, classes) array


class LinearSteps(Passes):
    """Passes over (diag(diagonal_term) + mu L) x = rhs. Call `set_system` before any of them."""

    def set_system(
        self, *, diagonal_term: np.ndarray, mu: float, has_rhs: np.ndarray, compute_rhs: RowFunction
    ) -> None:
        """Define the system. Its right-hand side is zero outside the mask `has_rhs`."""
        diagonal = diagonal_term + mu * self.degree
        nodes = np.flatnonzero(has_rhs & (diagonal > MIN_DIVISOR))
        rhs_row = np.full(len(diagonal), -1, np.int32)
        rhs_row[nodes] = np.arange(len(nodes))
        rhs = self.allocate_tiles(len(nodes))
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            rhs[block] = self.layout.pad(compute_rhs(nodes[block]) / diagonal[nodes[block], None])
        arrays = read_only(diagonal_term, float), read_only(diagonal), rhs_row, rhs
        self.system = System(self.edges, *arrays, float(mu), self.layout.tiny)

    def take_jacobi_step(self, old: np.ndarray, new: np.ndarray, tol: float = 0.0) -> bool:
        """Write the next iterate to `new`, and return whether any row changed by over `tol`."""
        self.workspace.exchange_halo(old)
        return bool(self.sweep(jacobi_step, self.system, old, new, tol)[0])

    def compute_mean_signal(self, values: np.ndarray) -> float:
        """Return the degree-weighted mean, over all ranks, of each row's largest magnitude."""
        total = 0.0
        for block in row_blocks(self.workspace.n_own, BLOCK_ROWS):
            total += np.abs(self.read(values, block)).max(axis=1) @ self.degree[block]
        total, volume = self.workspace.allreduce_sum(np.array([total, self.degree.sum()]))
        return total / volume if total > 0 else 0.0

    def read(self, values: np.ndarray, nodes: Index) -> np.ndarray:
        return self.layout.unpack(values[: self.workspace.n_own][nodes])

    def write(self, values: np.ndarray, nodes: np.ndarray, compute_rows: RowFunction) -> None:
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            values[nodes[block]] = self.layout.pack(compute_rows(nodes[block]))

    def assemble(self, values: np.ndarray) -> NodeValues:
        """Join the own rows of all processes."""
        workspace = self.workspace
        tiles = workspace.assemble(values[: workspace.n_own])
        return NodeValues(tiles, self.layout, self.problem.graph.order, workspace.window_rows)
