"""SQ-Loss and Poisson learning: Laplacian systems, by Jacobi steps or conjugate gradients."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.graph.ordering import ORDER_FROM
from measureprop.propagation import driver
from measureprop.propagation.cpu.coarse_potentials import CoarsePotentials
from measureprop.propagation.cpu.linear_steps import Descent, LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback, Outcome
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import Limits, PoissonSettings, SquaredLossSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks
from measureprop.utils.checks import InputError

POISSON_SHARPNESS = 4  # A typical row's largest potential is scaled to this for the softmax.


class _LinearIteration:
    """Jacobi steps, optionally after preconditioned conjugate gradients on all classes at once.

    Conjugate gradients weigh nodes by their signal and so neglect faint ones; the Jacobi steps that
    follow apply the per-node test to the true residual. A singular system gets none of those.
    """

    def __init__(self, steps: LinearSteps, limits: Limits, *, cg: bool, singular: bool) -> None:
        self.steps = steps
        self.limits = limits
        self.singular = singular
        names = ("values", "residual", "direction") if cg else ("values",)
        self.arrays = {name: steps.zeros() for name in names}
        self.spare = steps.zeros()
        self.scalars: dict[str, Any] = {"phase": "start" if cg else "jacobi"}

    @cached_property
    def coarse(self) -> CoarsePotentials:
        return CoarsePotentials(self.steps)

    def _descend(self, length: float) -> Descent:
        return self.steps.descend([*self.arrays.values(), self.spare], length)

    def _start(self) -> None:
        values, residual, direction = self.arrays.values()
        self.steps.jacobi(values, residual)
        residual -= values
        direction[:] = residual
        norm = self._descend(0.0).residual_norm
        # On SQ-Loss, whose labels and prior already hold every cluster, it doesn't pay.
        is_coarse = self.singular and self.steps.problem.edges.n_rows >= ORDER_FROM and norm > 0
        if is_coarse:
            norm = self.coarse.redirect(residual, direction, norm, last_norm=np.inf)
        self.scalars.update(phase="cg", norm=norm, first_norm=norm, is_coarse=is_coarse)

    def _conjugate(self) -> bool:
        """Take a step of conjugate gradients, and return True when more would not help."""
        _, residual, direction = self.arrays.values()
        last_norm = self.scalars["norm"]
        curvature = self.steps.apply(direction, self.spare)
        if not (curvature > 0 and last_norm > 0):
            return True
        moving, norm = self._descend(last_norm / curvature)
        if self.scalars.get("is_coarse"):  # never in a checkpoint of version 1
            norm = self.coarse.redirect(residual, direction, norm, last_norm)
        else:
            self.steps.redirect(residual, direction, norm / last_norm)
        self.scalars["norm"] = norm
        goal = self.steps.resolution**2
        if self.singular:  # iterating below the rounding error would diverge
            goal = max(self.limits.tol, 8 * self.steps.resolution)
        return not moving or norm <= goal**2 * self.scalars["first_norm"]

    def advance(self) -> Outcome:
        if self.scalars["phase"] == "start":
            self._start()
        if self.scalars["phase"] == "jacobi":
            settled = not self.steps.jacobi(self.arrays["values"], self.spare)
            self.arrays["values"], self.spare = self.spare, self.arrays["values"]
        else:
            settled = self._conjugate()
            if settled and not self.singular:
                self.scalars["phase"] = "jacobi"
                settled = False
        return Outcome(settled and self.limits.tol > 0)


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
        diagonal=labelled + settings.nu + settings.mu * steps.degree,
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
            state = _LinearIteration(steps, settings, cg=settings.solver == "cg", singular=False)
            if init is not None:
                start = init.values
                start.copy_into(state.arrays["values"], problem, settings.dtype, workspace.own)
            ending = driver.iterate(state, problem, settings, workspace, callback)
        values = steps.assembled(state.arrays["values"])
        readout = Readout(base=problem.baseline, gain=np.ones(problem.n_classes))
        return driver.finished(Solution, values, readout, ending, problem, workspace)

    suited = driver.for_weak_labels(
        problem, settings, own_weight=0, may_widen=workspace.folder is None
    )
    return driver.solve_without_underflow(solve, suited, settings.dtype, workspace)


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
    suited = driver.for_weak_edges(problem, settings, may_widen=workspace.folder is None)
    is_resolvable = suited is settings or suited.dtype == "float64"
    settings = suited
    # Potentials are inverse to the weights, and must stay within float32's range.
    heaviest = float(problem.edges.data.max(initial=0))
    unit = 1.0 if heaviest == 0 or 1e-6 < heaviest < 1e6 else 1 / heaviest
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        own = workspace.own
        labels = problem.labels[own]
        component = components.of_node[own]
        steps.set_system(
            diagonal=steps.degree,
            mu=1,
            driven=problem.labelled[own],
            source=lambda nodes: (
                (labels[nodes].toarray() - components.mean_label[component[nodes]]) / unit
            ),
        )
        state = _LinearIteration(steps, settings, cg=True, singular=True)
        ending = driver.iterate(state, problem, settings, workspace, callback)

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
    ending = ending._replace(settled=ending.settled and is_resolvable)
    solution = driver.finished(
        Solution, steps.assembled(potentials), readout, ending, problem, workspace
    )
    return replace(solution, unit=unit)
