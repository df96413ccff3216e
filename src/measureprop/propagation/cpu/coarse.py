"""A coarse correction, which shifts whole groups of nodes at once. docs/methods.md derives it."""

import numpy as np

from measureprop.propagation.cpu.gather import RowRange, TileType, row_kernel, row_size
from measureprop.propagation.cpu.groups import Groups, cholesky_solve
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.lanes import load, store
from measureprop.propagation.cpu.measure_model import (
    ANCHOR,
    GRADIENT,
    MASS,
    Model,
    bounded,
    freedom,
    group_of,
    is_labelled,
    spread_label,
)
from measureprop.propagation.problem import Problem
from measureprop.runtime.threads import compiled, row_blocks

LABEL_HOLD = 3.0  # A label resists a shift with about this multiple of its edges' weight.
LEAST_HOLD = 1e-5  # This ridge keeps a class still in a group where it has next to no mass.
LONGEST_SHIFT = 0.5
FAINT = 1e-4  # A row under this share of the mean magnitude is at risk from rounding.
TASK_WORK = 1 << 22  # the size of a thread's task, in classes x groups^3


@compiled
def _solve_classes(
    coupling: np.ndarray, density: np.ndarray, hold: np.ndarray, shifts: np.ndarray
) -> None:
    """Turn each class's gradient into its shift. The last three are (classes, groups)."""
    n = len(coupling)
    matrix = np.empty((n, n))
    for y in range(len(shifts)):
        for i in range(n):
            # The larger density errs towards a stiffer system, and so a shorter step.
            for j in range(n):
                matrix[i, j] = -coupling[i, j] * max(density[y, i], density[y, j])
            matrix[i, i] = hold[y, i] - matrix[i].sum()
        cholesky_solve(matrix, shifts[y].reshape(n, 1))


@row_kernel
def _shift_rows(
    tile_type: TileType,
    model: Model,
    logs: np.ndarray,
    left_out: np.ndarray,
    shifts: np.ndarray,
    group_bits: int,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float]:
    for i in range(*rows):
        if left_out[i]:
            continue
        labelled = is_labelled(model, i)
        if labelled:
            spread_label(tile_type, model.labels, i, scratch)
        for tile in range(logs.shape[1]):
            own = load(tile_type, shifts, group_of(model, i, group_bits), tile)
            if labelled:
                own = own * freedom(tile_type, model, i, scratch, tile)
            store(bounded(model, load(tile_type, logs, i, tile) + own), logs, i, tile)
    return (0.0,)


@row_kernel
def _faint_rows(
    tile_type: TileType,
    logs: np.ndarray,
    left_out: np.ndarray,
    least_size: float,
    scratch: np.ndarray,
    rows: RowRange,
) -> tuple[float, float]:
    """Return the sum of the rows' magnitudes, and how many are under `least_size`."""
    sizes = n_faint = 0.0
    for i in range(*rows):
        size = row_size(tile_type, logs, i)
        sizes += size
        n_faint += size < least_size and not left_out[i]
    return sizes, n_faint


class CoarseLevel:
    """Measure propagation's objective, as a function of one shift for each group and class."""

    def __init__(self, problem: Problem, steps: HalfSteps) -> None:
        self.steps = steps
        groups = Groups(problem.edges, steps.workspace, steps.team)
        self.group_bits = groups.bits
        self.sizes = groups.sizes
        # An edge joins p to q in both directions.
        self.coupling = 2 * steps.model.mu * steps.model.per_unit * groups.coupling
        # These follow the prior rather than their group.
        self.left_out = steps.model.degree < steps.model.nu / steps.model.mu
        self.left_out |= problem.cut_off[steps.workspace.own]

    def correct(self, logs: np.ndarray, by_group: np.ndarray, share: float) -> None:
        """Add `share` of the Newton step that shifts each group's classes as one."""
        steps = self.steps
        layout, model = steps.layout, steps.model
        sums = (by_group[:, row] for row in (GRADIENT, MASS, ANCHOR))
        shifts, mass, anchor = (layout.as_classes(rows).T.copy() for rows in sums)
        usual_mass = layout.as_classes(model.prior).T * self.sizes
        hold = LABEL_HOLD * anchor + model.nu * model.per_unit * mass + LEAST_HOLD * usual_mass
        density = mass / self.sizes
        steps.team.map(
            lambda some: _solve_classes(self.coupling, density[some], hold[some], shifts[some]),
            row_blocks(len(shifts), max(1, TASK_WORK // len(self.coupling) ** 3)),
        )
        tiles = layout.padded(np.clip(share * shifts.T, -LONGEST_SHIFT, LONGEST_SHIFT))
        arguments = model, logs, self.left_out, tiles, self.group_bits
        steps.workspace.sweep(steps.team, layout, _shift_rows, *arguments)

    def moves_faint_rows(self, logs: np.ndarray) -> bool:
        steps = self.steps
        arguments = steps.team, steps.layout, _faint_rows, logs, self.left_out
        sizes, _ = steps.workspace.sweep(*arguments, 0.0)
        _, n_faint = steps.workspace.sweep(*arguments, FAINT * sizes / self.sizes.sum())
        return n_faint > 0
