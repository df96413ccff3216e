"""The two half-steps of measure propagation, on one process's part of a problem."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import Csr, degrees, frozen
from measureprop.propagation.cpu.layout import BLOCK_ROWS, Layout
from measureprop.propagation.cpu.measure_kernels import p_step, q_step
from measureprop.propagation.cpu.measure_model import MEASURING, Arrays, Model, Step, Sums
from measureprop.propagation.cpu.momentum_kernels import EDGE_RATE, undecided_rows
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings
from measureprop.runtime.threads import Team, row_blocks


class StepSums(NamedTuple):
    """The sums of a step. The objective and the gap are those of the q that it started from."""

    moving: float  # roughly the largest change among the rows that still move, or 0 if none does
    agreement: float  # the inner product of the plain step with the last move
    energy: float  # the squared length of the plain step
    signal: float  # the squared length of the rows, to which their rounding errors are proportional
    objective: float
    gap: float


def _label_ratios(labels: sp.csr_array, baseline: np.ndarray, layout: Layout) -> Csr:
    lanes = np.arange(layout.tiles * layout.width)
    classes = np.where(lanes < layout.n_classes, lanes, 0)
    shape = (layout.n_classes, len(lanes))
    to_lanes = sp.csr_array((1 / baseline[classes], (classes, lanes)), shape=shape)
    return Csr.from_scipy(labels @ to_lanes)


def _node_prior(problem: Problem, layout: Layout, workspace: Workspace) -> np.ndarray:
    if not problem.has_node_priors:
        return np.zeros(layout.shape(0), layout.storage)
    prior = problem.prior[workspace.own]
    logs = workspace.allocate(layout.shape(len(prior)), layout.storage)
    for block in row_blocks(len(prior), BLOCK_ROWS):
        logs[block] = layout.packed(np.log(problem.n_classes * prior[block]))
    return logs


class HalfSteps:
    """The two updates, in which `logs` is log(q / baseline) and `excess` is p / baseline - 1."""

    def __init__(
        self, problem: Problem, settings: MeasureSettings, workspace: Workspace, team: Team
    ) -> None:
        self.workspace = workspace
        self.team = team
        self.layout = layout = Layout(problem.n_classes, settings.dtype)
        edges = workspace.take_part(problem.edges)
        labels = problem.labels
        ratios = labels.data / problem.baseline[labels.indices]
        self.label_entropy = float(labels.data @ np.log(ratios))
        degree = frozen(degrees(edges))
        mean_degree = float(workspace.add_up(degree.sum())) / problem.edges.n_rows
        # The volume of a node that mostly hears itself is made up for, as in `boost`.
        volume = min(mean_degree + settings.alpha, EDGE_RATE * mean_degree)
        # About the least share of any error that a step removes, with the prior's help alone.
        self.prior_share = float(settings.nu / (settings.nu + settings.mu * volume or 1.0))
        self.model = Model(
            edges=edges,
            degree=degree,
            labels=_label_ratios(labels[workspace.own], problem.baseline, layout),
            prior=np.vstack([layout.padded(problem.baseline[None], spare) for spare in (0, None)]),
            node_prior=_node_prior(problem, layout, workspace),
            mu=float(settings.mu),
            nu=float(settings.nu),
            alpha=float(settings.alpha),
            resolution=layout.resolution,
            tiny=layout.tiny,
            log_limit=layout.log_limit,
        )
        no_rows = np.zeros((0, layout.tiles, layout.width), layout.arithmetic)
        self.no_sums = Sums(frozen(np.zeros(0, np.int32)), no_rows, no_rows, np.zeros(0), 0.0)

    def zeros(self) -> np.ndarray:
        return self.workspace.zeros(self.layout)

    def update_p(self, logs: np.ndarray, excess: np.ndarray, with_objective: bool = False) -> float:
        """Update p, and return this half's part of the objective."""
        self.workspace.exchange(logs)
        arguments = self.model, logs, excess, with_objective
        (objective,) = self.workspace.sweep(self.team, self.layout, p_step, *arguments)
        return objective

    def update_both(self, arrays: Arrays, step: Step, coarse: Sums | None = None) -> StepSums:
        logs, excess, _ = arrays
        objective = self.label_entropy + self.update_p(logs, excess, step.with_objective)
        sums = self.update_q(arrays, step, coarse)
        return sums._replace(objective=float(objective + sums.objective))

    def update_q(self, arrays: Arrays, step: Step, coarse: Sums | None = None) -> StepSums:
        """Update q, and add to the `coarse` sums. The objective is only this half's part."""
        self.workspace.exchange(arrays[1])
        sums = None if step.kind == MEASURING else coarse or self.no_sums
        arguments = self.model, arrays, step, sums
        return StepSums(*self.workspace.sweep(self.team, self.layout, q_step, *arguments).tolist())

    def undecided_share(self, before: np.ndarray, logs: np.ndarray, n_strides: float) -> float:
        """Return the share of nodes whose class would change in `n_strides` more such steps."""
        arguments = undecided_rows, before, logs, n_strides
        undecided, n_nodes = self.workspace.sweep(self.team, self.layout, *arguments)
        return undecided / n_nodes


class Measures(NodeValues):
    """The solution's `excess`, which can be freed and recomputed from `logs` in one step."""

    def __init__(
        self,
        excess: np.ndarray,
        logs: np.ndarray,
        problem: Problem,
        settings: MeasureSettings,
        workspace: Workspace,
    ) -> None:
        layout = Layout(problem.n_classes, settings.dtype)
        super().__init__(excess, layout, problem.graph.order, workspace.window_rows)
        self.logs = NodeValues(logs, layout, problem.graph.order)
        self._problem = problem
        self._settings = settings
        self._n_threads = workspace.n_threads

    @property
    def tiles(self) -> np.ndarray:
        if len(self._tiles) == 0:
            with Team(self._n_threads) as team:
                steps = HalfSteps(self._problem, self._settings, Workspace(), team)
                excess = steps.zeros()
                steps.update_p(self.logs.tiles, excess)
            self._tiles = excess
        return self._tiles

    def objective_and_gap(self) -> tuple[float, float]:
        """Compute both by one more step in float64, after freeing p to make room for it."""
        self._tiles = np.zeros(0)
        logs = np.require(self.logs.tiles, requirements="W")
        step = Step(MEASURING, with_objective=True)
        with Team(self._n_threads) as team:
            steps = HalfSteps(self._problem, self._settings.in_float64(), Workspace(), team)
            sums = steps.update_both((logs, steps.zeros(), logs[:0]), step)
        objective = max(sums.objective, 0.0)
        return objective, min(sums.gap, objective)  # the minimum is never negative
