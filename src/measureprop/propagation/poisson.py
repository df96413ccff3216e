"""Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.propagation import driver
from measureprop.propagation.cpu.conjugate_gradients import ConjugateGradients, linear_hierarchy
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings, SolverSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.threads import Team, row_blocks

POISSON_SHARPNESS = 4  # A typical row's largest potential is scaled to this for the softmax.
AGREEMENT = 1e-12  # Labels that are this close differ only by rounding.
# Balancing "restores" a class if it gives the class over LARGE_CLASS_SHARE of its component's
# nodes, and the class had under LOST_CLASS_RATIO times as many nodes without balancing.
LARGE_CLASS_SHARE = 0.15
LOST_CLASS_RATIO = 0.25
MAX_Z_SCORE = 2.0  # Balancing is rejected if a sign test against it exceeds this z-score.
Balance = Literal["always", "if_better", "never"]


class LabelledComponents:
    """The components that hold a label: the mean label of each, and whether its labels agree.

    `n_sources` counts each component's labels that give a class more than its mean label does.
    """

    def __init__(self, problem: Problem) -> None:
        nodes = np.flatnonzero(problem.labelled)
        names, homes = np.unique(problem.graph.component[nodes], return_inverse=True)
        shares = 1 / np.bincount(homes)[homes]
        averaging = sp.csr_array((shares, (homes, nodes)), (len(names), problem.edges.n_rows))
        self.mean_label = (averaging @ problem.labels).toarray()
        # Meaningless for a node that is cut off.
        self.of_node = np.minimum(np.searchsorted(names, problem.graph.component), len(names) - 1)

        disagreement = np.zeros(len(names))
        self.n_sources = np.zeros(self.mean_label.shape, int)
        for block in row_blocks(len(nodes), BLOCK_ROWS):
            differences = problem.labels[nodes[block]].toarray() - self.mean_label[homes[block]]
            np.add.at(disagreement, homes[block], np.abs(differences).max(axis=1))
            labels, classes = np.nonzero(differences > AGREEMENT)
            np.add.at(self.n_sources, (homes[block][labels], classes), 1)
        self.unanimous = disagreement < AGREEMENT

    def balancing_factors(self) -> np.ndarray:
        """Return what brings each class, in each component, down to the sources of the rarest."""
        fewest = np.where(self.n_sources, self.n_sources, np.inf).min(axis=1, keepdims=True)
        return np.where(self.n_sources, fewest / self.n_sources.clip(1), 1)


def _count_changed_labels(
    steps: LinearSteps,
    potentials: np.ndarray,
    source: Callable[[np.ndarray], np.ndarray],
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
        homes, sources = component[nodes], source(nodes)
        # By the equation, this is the neighbours' mean. A label's own peak would hide a flood.
        around = steps.read(potentials, nodes) - sources / steps.degree[nodes, None]
        before, after = (
            u.argmax(axis=1) == sources.argmax(axis=1) for u in (around, around * factors[homes])
        )
        np.add.at(counts[0], homes, after & ~before)
        np.add.at(counts[1], homes, before & ~after)
    return steps.workspace.add_up(counts)


def _restores_a_class(
    steps: LinearSteps, potentials: np.ndarray, component: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Return, for each component, whether scaling with `factors` restores a large class."""
    changed = np.flatnonzero(factors.min(axis=1)[component] < 1)
    sizes = np.zeros((2, *factors.shape))
    for block in row_blocks(len(changed), BLOCK_ROWS):
        homes, plain = component[changed[block]], steps.read(potentials, changed[block])
        np.add.at(sizes[0], (homes, plain.argmax(axis=1)), 1)
        np.add.at(sizes[1], (homes, (plain * factors[homes]).argmax(axis=1)), 1)
    before, after = steps.workspace.add_up(sizes)
    is_large = after > LARGE_CLASS_SHARE * after.sum(axis=1, keepdims=True)
    return np.asarray((is_large & (before < LOST_CLASS_RATIO * after)).any(axis=1))


def solve_poisson(
    problem: Problem,
    settings: PoissonSettings,
    workspace: Workspace,
    callback: Callback | None = None,
    *,
    balance: Balance,
) -> Solution:
    """Solve L u = r - mean(r) in each component, with the degree-weighted mean of u at zero.

    `balance` divides each class's potential by its number of labels. Otherwise the flow through a
    narrow passage lifts the class with the most labels above all the others on its side. It counts
    as better in a component where more of the labels then agree with their neighbours. With few
    labels that count is unreliable, so it also counts as better if a large class would otherwise
    get far fewer nodes, unless significantly fewer labels agree.
    """
    components = LabelledComponents(problem)
    former: list[SolverSettings] = [
        settings,
        replace(settings, tol=min(settings.tol, driver.TIGHTEST_TOL)),
    ]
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

        def source(nodes: np.ndarray) -> np.ndarray:
            return (labels[nodes].toarray() - components.mean_label[component[nodes]]) / unit

        steps.set_system(
            ground=np.zeros(workspace.n_own),
            mu=1,
            driven=problem.labelled[own] & ~components.unanimous[component],
            source=source,
        )
        state = ConjugateGradients(steps, hierarchy)
        ending = driver.iterate(state, problem, settings, workspace, callback, lambda: former)

    potentials = state.arrays["values"]
    if balance != "never":
        factors = components.balancing_factors()
        if balance == "if_better":
            won, lost = _count_changed_labels(steps, potentials, source, component, factors)
            factors[lost - won > MAX_Z_SCORE * np.sqrt(lost + won)] = 1  # a sign test
            factors[(won <= lost) & ~_restores_a_class(steps, potentials, component, factors)] = 1
        steps.overwrite(
            potentials,
            np.flatnonzero(factors.min(axis=1)[component] < 1),
            lambda nodes: steps.read(potentials, nodes) * factors[component[nodes]],
        )

    # Where a component's labels all agree there is no source and u is zero, so it takes that label.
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
