"""Measure propagation (Subramanya and Bilmes, 2009): alternating minimisation with momentum."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from measureprop._checks import InputError, check_choice, check_flag, check_number
from measureprop._threads import Team, row_blocks
from measureprop.graph.csr import Csr, degrees, frozen
from measureprop.propagation.cpu.layout import Layout, storage_name
from measureprop.propagation.cpu.measure_kernels import Model, Step, p_step, q_step
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback, iterate
from measureprop.propagation.problem import Problem
from measureprop.propagation.solution import BLOCK, Readout, Solution
from measureprop.propagation.stopping import Limits, solve_without_underflow


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(Limits):
    mu: float
    nu: float
    alpha: float
    momentum: bool
    stop: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("mu", self.mu, above=0)
        check_number("nu", self.nu, at_least=0)
        check_number("alpha", self.alpha, at_least=0)
        check_flag("momentum", self.momentum)
        check_choice("stop", self.stop, ("nodes", "gap"))
        if self.stop == "gap" and self.dtype != "float64":
            raise InputError(
                "stop='gap' needs dtype='float64': in less precision the gap is rounding noise."
            )


def _label_ratios(labels: sp.csr_array, centre: np.ndarray, layout: Layout) -> Csr:
    lanes = np.arange(layout.tiles * layout.width)
    classes = np.where(lanes < layout.n_classes, lanes, 0)
    spread = sp.csr_array(
        (1 / centre[classes], (classes, lanes)), shape=(layout.n_classes, len(lanes))
    )
    return Csr.from_scipy(labels @ spread)


class HalfSteps:
    """The two half-steps on one process's part of a problem."""

    def __init__(
        self, problem: Problem, settings: MeasureSettings, workspace: Workspace, team: Team
    ) -> None:
        self.workspace, self.team = workspace, team
        self.layout = layout = Layout(problem.n_classes, settings.dtype)
        edges = workspace.take_part(problem.edges)
        node_prior = np.zeros(layout.shape(0), layout.storage)
        if problem.prior.ndim == 2:
            node_prior = workspace.allocate(layout.shape(edges.n_rows), layout.storage)
            for block in row_blocks(edges.n_rows, BLOCK):
                node_prior[block] = layout.packed(
                    np.log(problem.n_classes * problem.prior[workspace.own][block])
                )
        labels = problem.labels
        self.label_entropy = float(
            labels.data @ np.log(labels.data / problem.centre[labels.indices])
        )
        self.model = Model(
            edges=edges,
            degree=frozen(degrees(edges)),
            labels=_label_ratios(labels[workspace.own], problem.centre, layout),
            prior=layout.padded(problem.centre[None], spare=0),
            node_prior=node_prior,
            mu=float(settings.mu),
            nu=float(settings.nu),
            alpha=float(settings.alpha),
            resolution=layout.resolution,
            tiny=layout.tiny,
            log_limit=600.0 if layout.storage == "float64" else 60.0,
        )

    def p(self, logs: np.ndarray, excess: np.ndarray, measure: bool = False) -> float:
        self.workspace.exchange(logs)
        return self.workspace.sweep(
            self.team, self.layout, p_step, self.model, logs, excess, measure
        )[0]

    def both(
        self, logs: Any, excess: Any, previous: Any, step: Step
    ) -> tuple[bool, bool, float, float]:
        """Returns (some row moves, the step opposes the momentum, objective, gap)."""
        objective = self.label_entropy + self.p(logs, excess, step.measure)
        self.workspace.exchange(excess)
        sums = self.workspace.sweep(
            self.team, self.layout, q_step, self.model, (logs, excess, previous), step
        )
        return bool(sums[0]), bool(sums[1] < 0), float(objective + sums[2]), float(sums[3])


class Alternation:
    def __init__(self, steps: HalfSteps, settings: MeasureSettings, measure: bool) -> None:
        self.steps, self.settings, self.measure = steps, settings, measure or settings.stop == "gap"
        names = ("logs", "previous") if settings.momentum else ("logs",)
        self.arrays = {name: steps.workspace.zeros(steps.layout) for name in names}
        self.scalars: dict[str, Any] = {"streak": 0}
        self.excess = steps.workspace.zeros(steps.layout)

    def advance(self) -> tuple[bool, float | None, float | None]:
        logs, streak, tol = self.arrays["logs"], self.scalars["streak"], self.settings.tol
        previous = self.arrays.get("previous", logs[:0])
        step = Step(streak / (streak + 3), self.settings.node_tol, self.measure, True)
        moving, opposed, objective, gap = self.steps.both(logs, self.excess, previous, step)
        if opposed and streak > 1:
            # The kernel has already applied the momentum, which saves a pass in all other iterations.
            own = slice(self.steps.workspace.n_own)
            logs[own] = previous[own]
            streak = 0
        self.scalars["streak"] = streak + 1
        settled = tol > 0 and (
            gap <= tol * objective if self.settings.stop == "gap" else not moving
        )
        return (settled, objective, gap) if self.measure else (settled, None, None)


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

    _logs: np.ndarray
    _settings: MeasureSettings
    _n_threads: int | None

    def _rows(self) -> np.ndarray:
        if self._stored is None:
            with Team(self._n_threads) as team:
                steps = HalfSteps(self._problem, self._settings, Workspace(), team)
                self._stored = steps.workspace.zeros(self._layout)
                steps.p(self._logs, self._stored)
        return self._stored

    @cached_property
    def q(self) -> np.ndarray:
        q = np.empty(self._problem.labels.shape, self._precision)
        for block in self._blocks():
            q[block] = softmax(
                self._layout.unpacked(self._logs[block]) + np.log(self._problem.centre), axis=1
            )
        return q

    @cached_property
    def _certificate(self) -> tuple[float, float]:
        self._stored = None  # one step rebuilds it; meanwhile its room goes to the float64 rows
        logs = np.require(self._logs, requirements="W")
        with Team(self._n_threads) as team:
            steps = HalfSteps(
                self._problem, replace(self._settings, dtype="float64"), Workspace(), team
            )
            excess = steps.workspace.zeros(steps.layout)
            _, _, objective, gap = steps.both(logs, excess, logs[:0], Step(0.0, 0.0, True, False))
        objective = max(objective, 0.0)
        return objective, min(gap, objective)  # the minimum is never negative

    @property
    def objective(self) -> float:
        return self._certificate[0]

    @property
    def gap(self) -> float:
        return self._certificate[1]


def solve_measures(
    problem: Problem,
    settings: MeasureSettings,
    workspace: Workspace,
    init: Solution | None = None,
    callback: Callback | None = None,
) -> MeasureSolution:
    if init is not None and not (
        isinstance(init, MeasureSolution) and init._problem.labels.shape == problem.labels.shape
    ):
        raise InputError(
            "init must be a measure propagation solution with the same nodes and classes."
        )

    def solve(settings: MeasureSettings) -> MeasureSolution:
        with Team(workspace.n_threads) as team:
            steps = HalfSteps(problem, settings, workspace, team)
            state = Alternation(steps, settings, measure=callback is not None)
            if init is not None:
                init._copy_into(
                    state.arrays["logs"], steps.layout, init._logs, workspace.own, problem
                )
            n_iter, settled = iterate(
                state,
                workspace,
                max_iter=settings.max_iter,
                callback=callback,
                problem=lambda: problem.key(asdict(settings)),
            )
            logs = state.arrays.get("previous", state.arrays["logs"])
            state.arrays.clear()
            steps.p(logs, state.excess)
        excess, logs = (
            workspace.assemble(rows[: workspace.n_own]) for rows in (state.excess, logs)
        )
        readout = Readout(problem.centre, problem.centre)
        solution = MeasureSolution(problem, steps.layout, excess, readout, n_iter, settled)
        solution._logs, solution._settings = logs, settings
        solution._n_threads = workspace.n_threads
        return solution

    return solve_without_underflow(solve, settings, workspace)


def measure_propagation(
    W: Any,
    R: Any,
    *,
    mu: float = 0.01,
    nu: float = 1e-4,
    alpha: float = 1.0,
    prior: Any = None,
    tol: float = 1e-5,
    max_iter: int = 1000,
    dtype: Any = "float32",
    n_threads: int | None = None,
    momentum: bool = True,
    stop: str = "nodes",
    schedule: str = "blocked",
    init: MeasureSolution | None = None,
    callback: Callback | None = None,
) -> MeasureSolution:
    """Minimise sum KL(r_i||q_i) + mu sum (W + alpha I)_ij KL(p_i||q_j) + nu sum KL(p_i||prior).

    Parameters
    ----------
    W : symmetric sparse matrix of shape (n_nodes, n_nodes)
        Non-negative weights, used as given and in the given order; see `order_nodes`.
    R : array or sparse matrix of shape (n_nodes, n_classes)
        Label distributions. A zero row is unlabelled.
    mu, nu, alpha : float
        The weights of the graph, of the prior, and of each node's edge to itself.
    prior : array of shape (n_classes,) or (n_nodes, n_classes), default uniform
    tol : float
        Stop when every node changes by less than this share of its signal. 0 runs `max_iter` iterations.
    max_iter : int
    dtype : {"float32", "float64", "int16"}
        How the measures are stored. A solve whose signal underflows is repeated in float64.
    n_threads : int, default all cores
    momentum : bool
        False gives the paper's plain iteration.
    stop : {"nodes", "gap"}
        "gap" is the paper's test, gap <= tol * objective. It needs float64, and doesn't certify labels.
    schedule : {"blocked", "interleaved"}
        Threads take blocks of rows, or single rows in turn as in the paper. Only "blocked" promises the
        same bits at every thread count.
    init : MeasureSolution, optional
        A solution on the same nodes to start from.
    callback : callable, optional
        Called with a `Progress` after each iteration.
    """
    settings = MeasureSettings(
        mu=mu,
        nu=nu,
        alpha=alpha,
        tol=tol,
        max_iter=max_iter,
        dtype=storage_name(dtype),
        momentum=momentum,
        stop=stop,
    )
    return solve_measures(
        Problem.checked(W, R, prior), settings, Workspace(n_threads, schedule), init, callback
    )
