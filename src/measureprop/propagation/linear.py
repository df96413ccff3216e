"""SQ-Loss, solved by Jacobi iteration or by conjugate gradients."""

import numpy as np

from measureprop.propagation import driver
from measureprop.propagation.cpu.conjugate_gradients import (
    ConjugateGradients,
    build_linear_hierarchy,
)
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SquaredLossSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.propagation.state import Iteration, Outcome
from measureprop.runtime.threads import Team
from measureprop.utils.checks import InputError


class _Jacobi(Iteration):
    """The paper's iteration."""

    def __init__(self, steps: LinearSteps) -> None:
        self.steps = steps
        self.arrays = {"values": steps.allocate_rows()}
        self.spare = steps.allocate_rows()

    def advance(self) -> Outcome:
        old, new = self.arrays["values"], self.spare
        exceeds_tol = self.steps.take_jacobi_step(old, new, self.steps.settings.node_tol)
        self.arrays["values"], self.spare = new, old
        return Outcome(not exceeds_tol)


def _set_system(steps: LinearSteps, settings: SquaredLossSettings) -> None:
    """Define the system for p minus the baseline, so that tiny deviations survive rounding."""
    problem, own = steps.problem, steps.workspace.own
    labels, labelled = problem.labels[own], problem.labelled[own]

    def compute_rhs(nodes: np.ndarray) -> np.ndarray:
        rhs = labels[nodes].toarray() - labelled[nodes, None] * problem.baseline
        if problem.has_node_priors:
            rhs += settings.nu * (problem.prior[own][nodes] - problem.baseline)
        return rhs

    steps.set_system(
        diagonal_term=labelled + float(settings.nu),
        mu=settings.mu,
        has_rhs=labelled | problem.has_node_priors,
        compute_rhs=compute_rhs,
    )


def _build_hierarchy(
    problem: Problem, settings: SquaredLossSettings, workspace: Workspace
) -> Hierarchy | None:
    return build_linear_hierarchy(problem, workspace, 1 / settings.mu, settings.nu / settings.mu)


def solve_squared_loss(
    problem: Problem,
    requested: SquaredLossSettings,
    workspace: Workspace,
    init: Solution | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Run `squared_loss` on a checked problem."""
    if init is not None and not (type(init) is Solution and init.values.has_same_nodes(problem)):
        raise InputError("init must be an SQ-Loss solution with the same nodes and classes.")
    uses_cg = requested.solver == "cg"

    def solve(settings: SquaredLossSettings, hierarchy: Hierarchy | None) -> Solution:
        with Team(workspace.n_threads) as team:
            steps = LinearSteps(problem, settings, workspace, team)
            _set_system(steps, settings)
            state = ConjugateGradients(steps, hierarchy) if uses_cg else _Jacobi(steps)
            if init is not None:
                init.values.copy_into(state.arrays["values"], problem, steps.layout, workspace.own)
            n_iter, met_tol = driver.iterate(state, steps, hierarchy, requested, callback)
        values = steps.assemble(state.arrays["values"])
        readout = Readout(base=problem.baseline, gain=np.ones(problem.n_classes))
        return driver.make_solution(Solution, steps, values, readout, n_iter, met_tol)

    build_hierarchy = _build_hierarchy if uses_cg else None
    return driver.solve_in_enough_precision(solve, build_hierarchy, problem, requested, workspace)
