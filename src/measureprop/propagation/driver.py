"""The loop that every solver runs in, and the tolerance and precision that a problem needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from measureprop.graph.csr import degrees
from measureprop.propagation.checkpoints import Checkpoints, State
from measureprop.propagation.cpu.unreached import find_unreached
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import (
    MeasureSettings,
    SolverSettings,
    SquaredLossSettings,
)
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.progress import report_progress

AnyLimits = TypeVar("AnyLimits", bound=SolverSettings)
AnySolution = TypeVar("AnySolution", bound=Solution)
Weighted = TypeVar("Weighted", MeasureSettings, SquaredLossSettings)
USUAL_RATE = 1e-3  # `tol` is meant for at least this
FLOAT32_TOL = 1e-6  # below this, rows stop moving only because their steps round to nothing
TIGHTEST_TOL = 1e-13
FLOAT32_RATE = 3e-5  # A slower error is worth float64, if there is memory for that.
MIN_FLOAT32_RATE = 1e-6  # A slower error can't be told from rounding at all.
MIN_FLOAT64_RATE = 2e-15
SATURATED = 1e8  # the most by which the lightest edge is allowed to outweigh a label


def for_weak_labels(
    problem: Problem, settings: Weighted, *, own_weight: float, workspace: Workspace
) -> Weighted:
    """Tighten `tol` where the graph far outweighs labels and prior, as plain steps are tiny."""
    component = problem.graph.component
    n_labels = np.bincount(component, problem.labelled)
    sizes = np.bincount(component)
    volume = np.bincount(component, degrees(problem.edges)) + own_weight * sizes
    pull = (n_labels + settings.nu * sizes)[n_labels > 0]
    rate = np.min(pull / (pull + settings.mu * volume[n_labels > 0]))
    if rate >= USUAL_RATE or settings.tol <= TIGHTEST_TOL:
        return settings
    tol = max(float(settings.tol * (rate / USUAL_RATE) ** 2), TIGHTEST_TOL)
    if tol < FLOAT32_TOL and not workspace.folder:
        settings = settings.in_float64()
    return replace(settings, tol=tol)


def resolving(settings: AnyLimits, rate: float, workspace: Workspace) -> AnyLimits:
    """Widen the arithmetic if its rounding could hide an error that shrinks at this rate."""
    return settings.in_float64() if rate < FLOAT32_RATE and workspace.may_widen else settings


def saturated(problem: Problem, settings: Weighted) -> Weighted:
    """Lower mu where even the lightest edge outweighs a label so far that more changes nothing."""
    weights = problem.edges.data
    if not len(weights) or settings.mu * float(weights[0]) <= SATURATED:
        return settings
    mu = min(settings.mu, SATURATED / float(weights.min(initial=np.inf, where=weights > 0)))
    changes: dict[str, Any] = {"mu": mu}
    if isinstance(settings, MeasureSettings):
        changes["alpha"] = min(settings.mu * settings.alpha, SATURATED) / mu
    return replace(settings, **changes)


class Progress(NamedTuple):
    """What a callback is told after each iteration.

    `objective` and `gap` belong to the iterate that the iteration started from, in working
    precision. They are None for the linear solvers.
    """

    iteration: int
    objective: float | None = None
    gap: float | None = None


Callback = Callable[[Progress], object]


class Outcome(NamedTuple):
    """The result of one iteration."""

    settled: bool
    objective: float | None = None
    gap: float | None = None
    is_stuck: bool = False  # Only rounding errors keep the iteration from settling.


class Ending(NamedTuple):
    """The number of iterations, and whether they stopped by themselves."""

    n_iter: int
    settled: bool

    def unless_hidden(self, hierarchy: Hierarchy | None, settings: SolverSettings) -> Self:
        """Withdraw `settled` if the rounding could hide an error across some weak cut."""
        least = MIN_FLOAT64_RATE if settings.dtype == "float64" else MIN_FLOAT32_RATE
        is_hidden = hierarchy is not None and hierarchy.rates.most < least
        return self._replace(settled=self.settled and not is_hidden)


class Iteration(State, Protocol):
    """One solver's state, and its step."""

    def advance(self) -> Outcome: ...


def iterate(
    state: Iteration,
    problem: Problem,
    settings: SolverSettings,
    workspace: Workspace,
    callback: Callback | None,
    former: Callable[[], list[SolverSettings]],
) -> Ending:
    """Advance until settled, from a checkpoint if there is one.

    `former` gives the settings that a checkpoint of version 1 or 2 may have been saved under.
    """
    checkpoints = None
    done = 0
    if workspace.checkpoints:
        checkpoints = Checkpoints(workspace, workspace.checkpoints, problem, settings, former)
        done = checkpoints.restore(state)
    may_give_up = settings.dtype == "float32" and settings.tol > 0 and workspace.may_widen
    settled = is_stuck = False
    while done < settings.max_iter and not settled and not (is_stuck and may_give_up):
        settled, objective, gap, is_stuck = state.advance()
        done += 1
        if checkpoints and not settled:
            checkpoints.save_if_due(state, done)
        report_progress("iterations", done, 0)
        if callback:
            callback(Progress(done, objective, gap))
    report_progress("iterations", done, done)
    if checkpoints:
        checkpoints.discard()
    return Ending(done, settled)


def finished(
    kind: type[AnySolution],
    values: NodeValues,
    readout: Readout,
    ending: Ending,
    problem: Problem,
    workspace: Workspace,
) -> AnySolution:
    """Make the solution that an iteration ended in."""
    unreached, faded = find_unreached(problem, values, ending.settled)
    return kind(
        values=values,
        readout=readout,
        unreached=unreached,
        n_iter=ending.n_iter,
        settled=ending.settled,
        faded=faded,
        precision=values.precision,
        bytes_exchanged=sum(workspace.allgather(workspace.bytes_sent)),
    )


def solve_in_enough_precision(
    solve: Callable[[AnyLimits], AnySolution], settings: AnyLimits, asked: str, workspace: Workspace
) -> AnySolution:
    """Solve, and repeat in float64 after an underflow or a stall, if that fits in memory.

    The distributions come out in the precision of the dtype that was `asked` for.
    """
    solution = solve(settings)
    gave_up = not solution.settled and solution.n_iter < settings.max_iter
    if (solution.underflowed or gave_up) and settings.dtype != "float64" and workspace.may_widen:
        del solution  # makes room
        solution = solve(settings.in_float64())
    return replace(solution, precision=np.dtype("float64" if asked == "float64" else "float32"))
