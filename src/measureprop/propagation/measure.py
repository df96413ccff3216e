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
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, SolverSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeasureSolution(Solution):
    """A `Solution` with these further attributes, each formed when first asked for.

    Attributes
    ----------
    q : ndarray of shape (n_nodes, n_classes)
    objective : float
        J(p, q) in float64. With a uniform prior the paper's C2 is J - nu n_nodes log(n_classes).
    gap : float
        A bound on how far `objective` lies above the minimum.
    """

    values: Measures

    @cached_property
    def q(self) -> np.ndarray:
        q = np.empty(self.values.shape, self.precision)
        for block in row_blocks(len(q), BLOCK_ROWS):
            q[block] = softmax(self.values.logs[block] + np.log(self.readout.base), axis=1)
        return q

    @cached_property
    def _objective_and_gap(self) -> tuple[float, float]:
        return self.values.objective_and_gap()

    @property
    def objective(self) -> float:
        return self._objective_and_gap[0]

    @property
    def gap(self) -> float:
        return self._objective_and_gap[1]


def solve_measures(
    problem: Problem,
    settings: MeasureSettings,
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

    def solve(settings: MeasureSettings) -> MeasureSolution:
        with Team(workspace.n_threads) as team:
            steps = HalfSteps(problem, settings, workspace, team)
            state = Alternation(problem, steps, settings, hierarchy, callback is not None)
            if isinstance(init, MeasureSolution):
                start = init.values.logs
                start.copy_into(state.arrays["logs"], problem, settings.dtype, workspace.own)
            ending = driver.iterate(state, problem, settings, workspace, callback, former)
            excess, logs = state.finish()
        ending = ending.unless_hidden(hierarchy, settings)
        excess = workspace.assemble(excess[: workspace.n_own])
        logs = workspace.assemble(logs[: workspace.n_own])
        values = Measures(excess, logs, problem, settings, workspace)
        readout = Readout(base=problem.baseline, gain=problem.baseline)
        return driver.finished(MeasureSolution, values, readout, ending, problem, workspace)

    def for_plain_steps() -> MeasureSettings:
        if settings.stop == "gap":
            return settings
        alpha = settings.alpha
        return driver.for_weak_labels(problem, settings, own_weight=alpha, workspace=workspace)

    def former() -> list[SolverSettings]:
        return [for_plain_steps()]

    hierarchy = None
    if settings.momentum:
        suited = driver.saturated(problem, settings)
        if hierarchy := build_measure_hierarchy(problem, suited, workspace):
            suited = driver.resolving(suited, hierarchy.rates.least, workspace)
    else:
        suited = for_plain_steps()
    return driver.solve_in_enough_precision(solve, suited, settings.dtype, workspace)
