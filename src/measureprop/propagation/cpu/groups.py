"""Groups of consecutive nodes in stored order, which are the nodes of the coarse levels."""

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.graph.ordering import ORDER_FROM
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.threads import Team, compiled, row_blocks

MOST_GROUPS = 128
LEAST_GROUP_BITS = 10


@compiled
def _coupling_from(edges: Csr, start: int, stop: int, bits: int, n_groups: int) -> np.ndarray:
    """Sum the weight of the edges from these nodes to each group."""
    coupling = np.zeros(n_groups)
    for edge in range(edges.indptr[start], edges.indptr[stop]):
        coupling[edges.indices[edge] >> bits] += edges.data[edge]
    return coupling


class Groups:
    """The groups, of 2^`bits` nodes each. `coupling` is the total edge weight between two."""

    def __init__(self, edges: Csr, workspace: Workspace, team: Team) -> None:
        n_nodes = edges.n_rows
        self.bits = max(LEAST_GROUP_BITS, ((n_nodes - 1) // MOST_GROUPS).bit_length())
        if n_nodes < ORDER_FROM:  # one group, so that no order changes the answer
            self.bits = n_nodes.bit_length()
        groups = row_blocks(n_nodes, 1 << self.bits)
        self.sizes = np.array([group.stop - group.start for group in groups])

        def own_coupling(group: slice) -> np.ndarray:
            own = workspace.own
            start, stop = np.clip([group.start, group.stop], own.start, own.stop)
            return _coupling_from(edges, start, stop, self.bits, len(groups))

        self.coupling = workspace.add_up(np.array(team.map(own_coupling, groups)))
        np.fill_diagonal(self.coupling, 0)


@compiled
def cholesky_solve(matrix: np.ndarray, values: np.ndarray) -> None:
    """Solve in place for each column of `values`. LAPACK's bits depend on its thread count."""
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
