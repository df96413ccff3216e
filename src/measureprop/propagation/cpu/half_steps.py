"""The two half-steps of measure propagation, on one process's part of a problem."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import Csr, read_only
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.measure_kernels import p_step, q_step
from measureprop.propagation.cpu.measure_model import (
    EVALUATE,
    CoarseSums,
    Iterates,
    KernelInputs,
    StepOptions,
)
from measureprop.propagation.cpu.momentum_kernels import DEGREE_FACTOR, count_undecided_rows
from measureprop.propagation.cpu.passes import Passes
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings
from measureprop.runtime.threads import Team, row_blocks


class StepStatistics(NamedTuple):
    """The sums of a q-step. The objective and the gap are those of the q that it started from."""

    # The largest change that exceeds the tolerance, summed over the tasks; 0 if no change does.
    max_change: float
    alignment: float  # the inner product of the plain step with the last move
    squared_step: float  # the squared norm of the plain step
    squared_signal: float  # the squared norm of the rows, to which rounding errors are proportional
    objective: float
    gap: float


def _compute_label_ratios(labels: sp.csr_array, baseline: np.ndarray, layout: Layout) -> Csr:
    """Return r / baseline, with a column for each lane."""
    lanes = np.arange(layout.tiles * layout.width)
    classes = np.where(lanes < layout.n_classes, lanes, 0)
    shape = (layout.n_classes, len(lanes))
    to_lanes = sp.csr_array((1 / baseline[classes], (classes, lanes)), shape=shape)
    return Csr.from_scipy(labels @ to_lanes)


def _pack_node_priors(problem: Problem, layout: Layout, workspace: Workspace) -> np.ndarray:
    if not problem.has_node_priors:
        return np.zeros(layout.shape(0), layout.storage)
    prior = problem.prior[workspace.own]
    logs = workspace.allocate(layout.shape(len(prior)), layout.storage)
    for block in row_blocks(len(prior), layout.block_rows):
        logs[block] = layout.pack(np.log(problem.n_classes * prior[block]))
    return logs


class HalfSteps(Passes):
    """The updates of `log_q`, which is log(q / baseline), and `p_offset`, p / baseline - 1."""

    settings: MeasureSettings

    def __init__(
        self, problem: Problem, settings: MeasureSettings, workspace: Workspace, team: Team
    ) -> None:
        super().__init__(problem, settings, workspace, team)
        layout, labels = self.layout, problem.labels
        ratios = labels.data / problem.baseline[labels.indices]
        self.objective_constant = float(labels.data @ np.log(ratios))
        mean_degree = float(workspace.allreduce_sum(self.degree.sum())) / problem.edges.n_rows
        # The nodes' step sizes cancel a dominant self-loop; see `compute_node_step_size`.
        volume = min(mean_degree + settings.alpha, DEGREE_FACTOR * mean_degree)
        # The prior's share of a typical node's weight. A step removes at least that of any error.
        self.prior_share = float(settings.nu / (settings.nu + settings.mu * volume or 1.0))
        self.model = KernelInputs(
            edges=self.edges,
            degree=self.degree,
            labels=_compute_label_ratios(labels[workspace.own], problem.baseline, layout),
            prior=np.vstack([layout.pad(problem.baseline[None], fill) for fill in (0, None)]),
            node_prior=_pack_node_priors(problem, layout, workspace),
            mu=float(settings.mu),
            nu=float(settings.nu),
            alpha=float(settings.alpha),
            resolution=layout.resolution,
            tiny=layout.tiny,
            max_log=layout.max_log,
        )
        no_rows = np.zeros((0, layout.tiles, layout.width), layout.arithmetic)
        self.no_sums = CoarseSums(
            read_only(np.zeros(0, np.int32)), no_rows, no_rows, np.zeros(0), 0.0
        )

    def update_p(
        self, log_q: np.ndarray, p_offset: np.ndarray, with_objective: bool = False
    ) -> float:
        """Update p, and return this half-step's part of the objective."""
        self.workspace.exchange_halo(log_q)
        return self.sweep(p_step, self.model, log_q, p_offset, with_objective)[0]

    def update_q(
        self, iterates: Iterates, options: StepOptions, sums: CoarseSums | None = None
    ) -> StepStatistics:
        """Update q, and add to the coarse `sums`. The objective is only this half-step's part."""
        self.workspace.exchange_halo(iterates[1])
        sums = None if options.kind == EVALUATE else sums or self.no_sums
        return StepStatistics(*self.sweep(q_step, self.model, iterates, options, sums))

    def update_both(
        self, iterates: Iterates, options: StepOptions, sums: CoarseSums | None = None
    ) -> StepStatistics:
        log_q, p_offset, _ = iterates
        objective = self.objective_constant + self.update_p(log_q, p_offset, options.with_objective)
        statistics = self.update_q(iterates, options, sums)
        return statistics._replace(objective=objective + statistics.objective)

    def count_undecided(self, previous: np.ndarray, log_q: np.ndarray, n_moves: float) -> float:
        """Count the nodes whose class would change in `n_moves` more moves like the last."""
        return self.sweep(count_undecided_rows, previous, log_q, n_moves)[0]


class Measures(NodeValues):
    """A solution's `p_offset`, which can be freed and then recomputed from `log_q` in one pass."""

    def __init__(
        self,
        p_offset: np.ndarray,
        log_q: np.ndarray,
        problem: Problem,
        settings: MeasureSettings,
        workspace: Workspace,
    ) -> None:
        layout = Layout(problem.n_classes, settings.dtype)
        super().__init__(p_offset, layout, problem.graph.order, workspace.window_rows)
        self.log_q = NodeValues(log_q, layout, problem.graph.order)
        self._problem = problem
        self._settings = settings
        self._n_threads = workspace.n_threads

    @property
    def tiles(self) -> np.ndarray:
        if len(self._tiles) == 0:
            with Team(self._n_threads) as team:
                steps = HalfSteps(self._problem, self._settings, Workspace(), team)
                p_offset = steps.allocate_rows()
                steps.update_p(self.log_q.tiles, p_offset)
            self._tiles = p_offset
        return self._tiles

    def compute_objective_and_gap(self) -> tuple[float, float]:
        """Evaluate one more step in float64, after freeing p to make room for it."""
        self._tiles = np.zeros(0)
        log_q = np.require(self.log_q.tiles, requirements="W")
        options = StepOptions(EVALUATE, with_objective=True)
        with Team(self._n_threads) as team:
            steps = HalfSteps(self._problem, self._settings.in_float64(), Workspace(), team)
            statistics = steps.update_both((log_q, steps.allocate_rows(), log_q[:0]), options)
        objective = max(statistics.objective, 0.0)
        return objective, min(statistics.gap, objective)  # The minimum is never negative.
