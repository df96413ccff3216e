"""SQ-Loss, solved by Jacobi iteration or by conjugate gradients."""

from typing import Any

import numpy as np

from measureprop.propagation import driver
from measureprop.propagation.cpu.conjugate_gradients import ConjugateGradients, linear_hierarchy
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback, Outcome
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings, SquaredLossSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team
from measureprop.utils.checks import InputError


class _Jacobi:
    """The paper's iteration."""

    def __init__(self, steps: LinearSteps) -> None:
        self.steps = steps
        self.arrays = {"values": steps.zeros()}
        self.spare = steps.zeros()
        self.scalars: dict[str, Any] = {}

    def advance(self) -> Outcome:
        moving = self.steps.jacobi(self.arrays["values"], self.spare)
        self.arrays["values"], self.spare = self.spare, self.arrays["values"]
        return Outcome(not moving and self.steps.tol > 0)


def _set_squared_loss(steps: LinearSteps, problem: Problem, settings: SquaredLossSettings) -> None:
    own = steps.workspace.own
    labels = problem.labels[own]
    labelled = problem.labelled[own]

    def source(nodes: np.ndarray) -> np.ndarray:
        pull = labels[nodes].toarray() - labelled[nodes, None] * problem.baseline
        if problem.has_node_priors:
            pull += settings.nu * (problem.prior[own][nodes] - problem.baseline)
        return pull

    steps.set_system(
        ground=labelled + float(settings.nu),
        mu=settings.mu,
        driven=labelled | problem.has_node_priors,
        source=source,
    )


def solve_squared_loss(
    problem: Problem,
    settings: SquaredLossSettings,
    workspace: Workspace,
    init: Solution | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Run `squared_loss` on a checked problem."""
    if init is not None and not (type(init) is Solution and init.values.has_same_nodes(problem)):
        raise InputError("init must be an SQ-Loss solution with the same nodes and classes.")

    def solve(settings: SquaredLossSettings) -> Solution:
        with Team(workspace.n_threads) as team:
            steps = LinearSteps(problem, settings, workspace, team)
            _set_squared_loss(steps, problem, settings)
            state = ConjugateGradients(steps, hierarchy) if is_accelerated else _Jacobi(steps)
            if init is not None:
                start = init.values
                start.copy_into(state.arrays["values"], problem, settings.dtype, workspace.own)
            ending = driver.iterate(state, problem, settings, workspace, callback, former)
        ending = ending.unless_hidden(hierarchy, settings)
        values = steps.assembled(state.arrays["values"])
        readout = Readout(base=problem.baseline, gain=np.ones(problem.n_classes))
        return driver.finished(Solution, values, readout, ending, problem, workspace)

    def for_plain_steps() -> SquaredLossSettings:
        return driver.for_weak_labels(problem, settings, own_weight=0, workspace=workspace)

    def former() -> list[SolverSettings]:
        return [for_plain_steps()]

    hierarchy = None
    if is_accelerated := settings.solver == "cg":
        suited = driver.saturated(problem, settings)
        weights = {"of_label": 1 / suited.mu, "of_prior": suited.nu / suited.mu}
        if hierarchy := linear_hierarchy(problem, workspace, **weights):
            suited = driver.resolving(suited, hierarchy.rates.least, workspace)
    else:
        suited = for_plain_steps()
    return driver.solve_in_enough_precision(solve, suited, settings.dtype, workspace)
