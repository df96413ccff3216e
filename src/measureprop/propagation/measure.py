"""Measure propagation (Subramanya and Bilmes, 2009), from a problem to its solution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.propagation import driver
from measureprop.propagation.alternation import Alternation
from measureprop.propagation.cpu.half_steps import HalfSteps, Measures
from measureprop.propagation.cpu.measure_correction import build_measure_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeasureSolution(Solution):
    """A `Solution` with further attributes, each computed when it is first read.

    Attributes
    ----------
    q : ndarray of shape (n_nodes, n_classes)
        Each node's second distribution, which is the one that is fitted to its label.
    objective : float
        J(p, q) in float64. With a uniform prior the paper's C2 is J - nu n_nodes log(n_classes).
    gap : float
        A bound on how far `objective` lies above the minimum.

    Examples
    --------
    >>> from measureprop.propagation import measure_propagation
    >>> path, labels = [[0, 1, 0], [1, 0, 1], [0, 1, 0]], [[1, 0], [0, 0], [0, 1]]
    >>> solution = measure_propagation(path, labels, mu=1, nu=0)
    >>> print(f"{solution.p[0, 0]:.3f} {solution.q[0, 0]:.3f} {solution.objective:.3f}")
    0.605 0.702 0.973
    >>> solution.gap < 1e-4
    True
    """

    values: Measures

    @cached_property
    def q(self) -> np.ndarray:
        q = np.empty(self.values.shape, self.precision)
        for block in row_blocks(len(q), BLOCK_ROWS):
            q[block] = softmax(self.values.log_q[block] + np.log(self.readout.base), axis=1)
        return q

    @cached_property
    def _objective_and_gap(self) -> tuple[float, float]:
        return self.values.compute_objective_and_gap()

    @property
    def objective(self) -> float:
        return self._objective_and_gap[0]

    @property
    def gap(self) -> float:
        return self._objective_and_gap[1]


def solve_measures(
    problem: Problem,
    requested: MeasureSettings,
    workspace: Workspace,
    init: Solution | None = None,
    callback: Callback | None = None,
) -> MeasureSolution:
    """Run `measure_propagation` on a checked problem."""
    can_start = isinstance(init, MeasureSolution) and init.values.has_same_nodes(problem)
    if init is not None and not can_start:
        raise InputError(
            "init must be a measure propagation solution with the same nodes and classes."
        )

    def solve(settings: MeasureSettings, hierarchy: Hierarchy | None) -> MeasureSolution:
        with Team(workspace.n_threads) as team:
            steps = HalfSteps(problem, settings, workspace, team)
            state = Alternation(steps, hierarchy, with_objective=callback is not None)
            if isinstance(init, MeasureSolution):
                start = init.values.log_q
                start.copy_into(state.arrays["logs"], problem, steps.layout, workspace.own)
            n_iter, met_tol = driver.iterate(state, steps, hierarchy, requested, callback)
            p_offset, log_q = state.finish()
        p_offset = workspace.assemble(p_offset[: workspace.n_own])
        log_q = workspace.assemble(log_q[: workspace.n_own])
        values = Measures(p_offset, log_q, problem, settings, workspace)
        readout = Readout(base=problem.baseline, gain=problem.baseline)
        return driver.make_solution(MeasureSolution, steps, values, readout, n_iter, met_tol)

    build_hierarchy = build_measure_hierarchy if requested.momentum else None
    return driver.solve_in_enough_precision(solve, build_hierarchy, problem, requested, workspace)
