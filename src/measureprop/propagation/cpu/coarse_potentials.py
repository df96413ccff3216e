"""A coarse level for Poisson learning, in which whole clusters converge slowly without one."""

from typing import NamedTuple

import numpy as np

from measureprop.propagation.cpu.gather import RowRange, TileType, row_kernel
from measureprop.propagation.cpu.groups import Groups, cholesky_solve
from measureprop.propagation.cpu.lanes import load, store, times_plus
from measureprop.propagation.cpu.layout import SCRATCH_ROWS
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Grouping

SHARE = 0.5  # the weight of the coarse solution, beside the Jacobi step
LEAST_HOLD = 1e-6  # This share of a group's volume makes the coarse Laplacian regular.


class Members(NamedTuple):
    """This process's nodes, as the coarse level sees them."""

    weights: np.ndarray  # degrees over their mean; 0 for a node that it doesn't move
    first_node: int
    group_bits: int


@row_kernel
def _sum_groups(
    tile_type: TileType, members: Members, residual: np.ndarray, scratch: np.ndarray, rows: RowRange
) -> tuple[float]:
    weights, first_node, bits = members
    for i in range(*rows):
        row = SCRATCH_ROWS + ((first_node + i) >> bits) - ((first_node + rows[0]) >> bits)
        for tile in range(residual.shape[1]):
            so_far = load(tile_type, scratch, row, tile)
            added = times_plus(load(tile_type, residual, i, tile), weights[i], so_far)
            store(added, scratch, row, tile)
    return (0.0,)


@row_kernel
def _redirect(
    tile_type: TileType,
    members: Members,
    arrays: tuple[np.ndarray, ...],
    keep: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    weights, first_node, bits = members
    residual, direction, shifts = arrays
    for i in range(*rows):
        for tile in range(direction.shape[1]):
            value = load(tile_type, residual, i, tile)
            if weights[i] > 0:
                value = value + load(tile_type, shifts, (first_node + i) >> bits, tile)
            store(times_plus(load(tile_type, direction, i, tile), keep, value), direction, i, tile)
    return (0.0,)


class CoarsePotentials:
    """The coarse level of the largest labelled component, whose weighted mean it keeps at zero."""

    def __init__(self, steps: LinearSteps) -> None:
        self.steps = steps
        problem, workspace = steps.problem, steps.workspace
        groups = Groups(problem.edges, workspace, steps.team)
        self.grouping = Grouping(len(groups.sizes), groups.bits, n_sums=1)
        component = problem.graph.component
        largest = np.bincount(component, ~problem.cut_off).argmax()
        degree = steps.degree * (component[workspace.own] == largest)
        of_node = np.arange(workspace.own.start, workspace.own.stop) >> groups.bits
        volumes = workspace.add_up(np.bincount(of_node, degree, len(groups.sizes)))
        self.shares = volumes[:, None] / volumes.sum()
        self.unit = volumes.sum() / len(component)
        self.members = Members(degree / self.unit, int(workspace.own.start), groups.bits)
        cuts = groups.coupling.sum(axis=1)
        self.laplacian = np.diag(cuts + LEAST_HOLD * (cuts + volumes.mean())) - groups.coupling

    def redirect(
        self, residual: np.ndarray, direction: np.ndarray, fine_norm: float, last_norm: float
    ) -> float:
        """Add the coarse solution to the next direction, and return the new norm."""
        steps = self.steps
        where = steps.team, steps.layout
        sweep = *where, _sum_groups, self.members, residual
        _, sums = steps.workspace.sweep_by_group(*sweep, grouping=self.grouping)
        flows = self.unit * sums.reshape(len(sums), -1)
        flows -= self.shares * flows.sum(axis=0)
        shifts = SHARE * flows
        cholesky_solve(self.laplacian.copy(), shifts)
        shifts -= (self.shares * shifts).sum(axis=0)
        norm = fine_norm + float((flows * shifts).sum())
        arrays = residual, direction, shifts.astype(direction.dtype).reshape(sums[:, 0].shape)
        steps.workspace.sweep(*where, _redirect, self.members, arrays, norm / last_norm)
        return norm
