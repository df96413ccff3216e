"""Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020)."""

from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.propagation import driver, precision
from measureprop.propagation.cpu.conjugate_gradients import (
    ConjugateGradients,
    build_linear_hierarchy,
)
from measureprop.propagation.cpu.linear_steps import LinearSteps, RowFunction
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks

SHARPNESS = 4  # Before the softmax, a typical row's largest potential is scaled to this.
LABEL_TOLERANCE = 1e-12  # Labels that are this close differ only by rounding.
# Potentials are inversely proportional to the weights. They are rescaled if the heaviest weight is
# outside this range, so that they fit in float32.
UNSCALED_WEIGHTS = (1e-6, 1e6)
# Balancing "restores" a class if it gives the class over LARGE_CLASS_SHARE of its component's
# nodes, and the class had under LOST_CLASS_RATIO times as many nodes without balancing.
LARGE_CLASS_SHARE = 0.15
LOST_CLASS_RATIO = 0.25
MAX_Z_SCORE = 2.0  # Balancing is rejected if a sign test against it exceeds this z-score.
Balance = Literal["always", "if_better", "never"]


class LabelledComponents:
    """The connected components that have a label: each one's mean label, and whether all agree.

    `n_sources` counts each component's labels that give a class more than its mean label does.
    """

    def __init__(self, problem: Problem) -> None:
        nodes = np.flatnonzero(problem.labelled)
        unique_ids, ids = np.unique(problem.graph.component[nodes], return_inverse=True)
        shares = 1 / np.bincount(ids)[ids]
        averaging = sp.csr_array((shares, (ids, nodes)), (len(unique_ids), problem.edges.n_rows))
        self.mean_label = (averaging @ problem.labels).toarray()
        # Each node's row in these arrays. It is arbitrary if the node's component has no label.
        self.index = np.minimum(
            np.searchsorted(unique_ids, problem.graph.component), len(unique_ids) - 1
        )

        disagreement = np.zeros(len(unique_ids))
        self.n_sources = np.zeros(self.mean_label.shape, int)
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            differences = problem.labels[nodes[block]].toarray() - self.mean_label[ids[block]]
            np.add.at(disagreement, ids[block], np.abs(differences).max(axis=1))
            labels, classes = np.nonzero(differences > LABEL_TOLERANCE)
            np.add.at(self.n_sources, (ids[block][labels], classes), 1)
        self.is_unanimous = disagreement < LABEL_TOLERANCE

    def compute_balancing_factors(self) -> np.ndarray:
        """Return, for each component and class, the rarest class's sources divided by its own."""
        fewest = np.where(self.n_sources, self.n_sources, np.inf).min(axis=1, keepdims=True)
        return np.where(self.n_sources, fewest / self.n_sources.clip(1), 1)


def _count_changed_labels(
    steps: LinearSteps,
    potentials: np.ndarray,
    compute_rhs: RowFunction,
    component: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """Count each component's labels that are won and lost by scaling with `factors`.

    A label is won if it agrees with its neighbours only after the scaling, and lost if it agrees
    only before. The result has the shape (2, n_components).
    """
    labelled = np.flatnonzero(steps.problem.labelled[steps.workspace.own] & (steps.degree > 0))
    counts = np.zeros((2, len(factors)))
    for block in row_blocks(len(labelled), BLOCK_ROWS):
        nodes = labelled[block]
        ids, sources = component[nodes], compute_rhs(nodes)
        # As L u = sources, this is the neighbours' weighted mean. The node's own value can't
        # serve as the test, because its source biases it towards its label.
        nearby = steps.read(potentials, nodes) - sources / steps.degree[nodes, None]
        before, after = (
            u.argmax(axis=1) == sources.argmax(axis=1) for u in (nearby, nearby * factors[ids])
        )
        np.add.at(counts[0], ids, after & ~before)
        np.add.at(counts[1], ids, before & ~after)
    return steps.workspace.allreduce_sum(counts)


def _restores_a_class(
    steps: LinearSteps, potentials: np.ndarray, component: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Return, for each component, whether scaling with `factors` restores a large class."""
    changed = np.flatnonzero(factors.min(axis=1)[component] < 1)
    sizes = np.zeros((2, *factors.shape))
    for block in row_blocks(len(changed), BLOCK_ROWS):
        ids, plain = component[changed[block]], steps.read(potentials, changed[block])
        np.add.at(sizes[0], (ids, plain.argmax(axis=1)), 1)
        np.add.at(sizes[1], (ids, (plain * factors[ids]).argmax(axis=1)), 1)
    before, after = steps.workspace.allreduce_sum(sizes)
    is_large = after > LARGE_CLASS_SHARE * after.sum(axis=1, keepdims=True)
    return np.asarray((is_large & (before < LOST_CLASS_RATIO * after)).any(axis=1))


def solve_poisson(
    problem: Problem,
    requested: PoissonSettings,
    workspace: Workspace,
    callback: Callback | None = None,
    *,
    balance: Balance,
) -> Solution:
    """Solve L u = r - mean(r) in each component, with the degree-weighted mean of u at zero.

    `balance` divides each class's potential by its number of labels. Otherwise the flow through a
    narrow passage lifts the class with the most labels above all the others on its side. With
    "if_better", a component is balanced if more of its labels then agree with their neighbours.
    That count is unreliable with few labels, so a component is also balanced if a large class would
    otherwise get far fewer nodes, unless significantly fewer labels agree.
    """
    components = LabelledComponents(problem)
    settings = requested
    if hierarchy := build_linear_hierarchy(problem, workspace):
        settings = precision.choose_precision(settings, hierarchy.eigenvalue_upper, workspace)
    heaviest, (low, high) = float(problem.edges.data.max(initial=0)), UNSCALED_WEIGHTS
    unit = 1.0 if heaviest == 0 or low < heaviest < high else 1 / heaviest
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        own = workspace.own
        labels = problem.labels[own]
        component = components.index[own]

        def compute_rhs(nodes: np.ndarray) -> np.ndarray:
            return (labels[nodes].toarray() - components.mean_label[component[nodes]]) / unit

        steps.set_system(
            diagonal_term=np.zeros(workspace.n_own),
            mu=1,
            has_rhs=problem.labelled[own] & ~components.is_unanimous[component],
            compute_rhs=compute_rhs,
        )
        state = ConjugateGradients(steps, hierarchy)
        n_iter, met_tol = driver.iterate(state, steps, hierarchy, requested, callback)

    potentials = state.arrays["values"]
    if balance != "never":
        factors = components.compute_balancing_factors()
        if balance == "if_better":
            won, lost = _count_changed_labels(steps, potentials, compute_rhs, component, factors)
            factors[lost - won > MAX_Z_SCORE * np.sqrt(lost + won)] = 1  # a sign test
            factors[(won <= lost) & ~_restores_a_class(steps, potentials, component, factors)] = 1
        steps.write(
            potentials,
            np.flatnonzero(factors.min(axis=1)[component] < 1),
            lambda nodes: steps.read(potentials, nodes) * factors[component[nodes]],
        )

    # Where a component's labels all agree there is no source and u is zero, so it takes that label.
    scale = steps.compute_mean_signal(potentials) or 1.0
    steps.write(
        potentials,
        np.flatnonzero(components.is_unanimous[component] & ~problem.cut_off[own]),
        lambda nodes: scale * (components.mean_label[component[nodes]] - 1 / problem.n_classes),
    )
    gain = np.full(problem.n_classes, SHARPNESS / scale)
    readout = Readout(base=np.zeros(problem.n_classes), gain=gain, exponential=True)
    values = steps.assemble(potentials)
    solution = driver.make_solution(Solution, steps, values, readout, n_iter, met_tol)
    return replace(solution, unit=unit)
