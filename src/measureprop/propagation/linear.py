"""SQ-Loss and Poisson learning: Laplacian systems, by Jacobi steps or conjugate gradients."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.propagation import driver
from measureprop.propagation.cpu.gradients import ConjugateGradients, linear_hierarchy
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback, Outcome
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import Limits, PoissonSettings, SquaredLossSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import InputError

POISSON_SHARPNESS = 4  # A typical row's largest potential is scaled to this for the softmax.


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
    if init is not None and not (type(init) is Solution and init.values.can_start(problem)):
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

    def former() -> list[Limits]:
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


class LabelledComponents:
    """The components that hold a label: the mean label of each, and whether its labels agree."""

    def __init__(self, problem: Problem) -> None:
        nodes = np.flatnonzero(problem.labelled)
        names, homes = np.unique(problem.graph.component[nodes], return_inverse=True)
        shares = 1 / np.bincount(homes)[homes]
        averaging = sp.csr_array((shares, (homes, nodes)), (len(names), problem.edges.n_rows))
        self.mean_label = (averaging @ problem.labels).toarray()
        # Meaningless for a node that is cut off.
        self.of_node = np.minimum(np.searchsorted(names, problem.graph.component), len(names) - 1)

        disagreement = np.zeros(len(names))
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            differences = problem.labels[nodes[block]].toarray() - self.mean_label[homes[block]]
            np.add.at(disagreement, homes[block], np.abs(differences).max(axis=1))
        self.unanimous = disagreement < 1e-12


def solve_poisson(
    problem: Problem,
    settings: PoissonSettings,
    workspace: Workspace,
    callback: Callback | None = None,
) -> Solution:
    """Solve L u = r - mean(r) in each component, with the degree-weighted mean of u at zero."""
    components = LabelledComponents(problem)
    former: list[Limits] = [settings, replace(settings, tol=min(settings.tol, driver.TIGHTEST_TOL))]
    if hierarchy := linear_hierarchy(problem, workspace):
        settings = driver.resolving(settings, hierarchy.rates.most, workspace)
    # Potentials are inverse to the weights, and must stay within float32's range.
    heaviest = float(problem.edges.data.max(initial=0))
    unit = 1.0 if heaviest == 0 or 1e-6 < heaviest < 1e6 else 1 / heaviest
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        own = workspace.own
        labels = problem.labels[own]
        component = components.of_node[own]
        steps.set_system(
            ground=np.zeros(workspace.n_own),
            mu=1,
            driven=problem.labelled[own] & ~components.unanimous[component],
            source=lambda nodes: (
                (labels[nodes].toarray() - components.mean_label[component[nodes]]) / unit
            ),
        )
        state = ConjugateGradients(steps, hierarchy)
        ending = driver.iterate(state, problem, settings, workspace, callback, lambda: former)

    # Where a component's labels all agree there is no source and u is zero, so it takes that label.
    potentials = state.arrays["values"]
    scale = steps.mean_peak(potentials) or 1.0
    steps.overwrite(
        potentials,
        np.flatnonzero(components.unanimous[component] & ~problem.cut_off[own]),
        lambda nodes: scale * (components.mean_label[component[nodes]] - 1 / problem.n_classes),
    )
    gain = np.full(problem.n_classes, POISSON_SHARPNESS / scale)
    readout = Readout(base=np.zeros(problem.n_classes), gain=gain, exponential=True)
    ending = ending.unless_hidden(hierarchy, settings)
    solution = driver.finished(
        Solution, steps.assembled(potentials), readout, ending, problem, workspace
    )
    return replace(solution, unit=unit)
