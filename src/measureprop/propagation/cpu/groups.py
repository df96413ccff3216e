"""Equal stretches of the stored order, which are the nodes of the solvers' coarse levels."""

from __future__ import annotations

import numpy as np

from measureprop._threads import Team, compiled, row_blocks
from measureprop.graph.csr import Csr
from measureprop.graph.ordering import ORDER_FROM
from measureprop.propagation.cpu.workspace import Workspace

MOST_GROUPS = 128
LEAST_GROUP_BITS = 10


@compiled
def _ties_from(edges: Csr, start: int, stop: int, bits: int, n_groups: int) -> np.ndarray:
    """The weight from these nodes to each group."""
    ties = np.zeros(n_groups)
    for edge in range(edges.indptr[start], edges.indptr[stop]):
        ties[edges.indices[edge] >> bits] += edges.data[edge]
    return ties


class Groups:
    """Each has 2^`bits` nodes. `ties` is the weight between two of them."""

    def __init__(self, edges: Csr, workspace: Workspace, team: Team) -> None:
        n_nodes = edges.n_rows
        self.bits = max(LEAST_GROUP_BITS, ((n_nodes - 1) // MOST_GROUPS).bit_length())
        if n_nodes < ORDER_FROM:  # one group, so that no order changes the answer
            self.bits = n_nodes.bit_length()
        stretches = row_blocks(n_nodes, 1 << self.bits)
        self.sizes = np.array([stretch.stop - stretch.start for stretch in stretches])

        def own_ties(stretch: slice) -> np.ndarray:
            own = workspace.own
            start, stop = np.clip([stretch.start, stretch.stop], own.start, own.stop)
            return _ties_from(edges, start, stop, self.bits, len(stretches))

        self.ties = workspace.add_up(np.array(team.map(own_ties, stretches)))
        np.fill_diagonal(self.ties, 0)


@compiled
def cholesky_solve(matrix: np.ndarray, values: np.ndarray) -> None:
    """In place, for each column of `values`. LAPACK's bits can depend on its thread count."""
    n, n_columns = values.shape
    for i in range(n):
        row = matrix[i, i:]
        for k in range(i):
            above, weight = matrix[k, i:], matrix[k, i]
            for j in range(n - i):
                row[j] -= weight * above[j]
            for column in range(n_columns):
                values[i, column] -= weight * values[k, column]
        scale = 1 / np.sqrt(row[0])
        row *= scale
        values[i] *= scale
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            for column in range(n_columns):
                values[i, column] -= matrix[i, j] * values[j, column]
        values[i] /= matrix[i, i]
