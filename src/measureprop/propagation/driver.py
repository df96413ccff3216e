"""The loop that every solver runs in, and the tolerance and precision that a problem needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from measureprop.graph.csr import components, degrees
from measureprop.propagation.checkpoints import Checkpoints, State
from measureprop.propagation.cpu.fading import find_unreached
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import (
    Limits,
    MeasureSettings,
    PoissonSettings,
    SquaredLossSettings,
)
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.progress import report_progress

AnyLimits = TypeVar("AnyLimits", bound=Limits)
AnySolution = TypeVar("AnySolution", bound=Solution)
Weighted = TypeVar("Weighted", MeasureSettings, SquaredLossSettings)
USUAL_RATE = 1e-3  # `tol` is meant for at least this
FLOAT32_TOL = 1e-6  # below this, rows stop moving only because their steps round to nothing
TIGHTEST_TOL = 1e-13
WEAK_SHARE = 1e-4


def for_weak_labels(
    problem: Problem, settings: Weighted, *, own_weight: float, may_widen: bool
) -> Weighted:
    """Tighten `tol` where the graph far outweighs labels and prior, as steps are then tiny."""
    component = problem.graph.component
    n_labels = np.bincount(component, problem.labelled)
    sizes = np.bincount(component)
    volume = np.bincount(component, degrees(problem.edges)) + own_weight * sizes
    pull = (n_labels + settings.nu * sizes)[n_labels > 0]
    rate = np.min(pull / (pull + settings.mu * volume[n_labels > 0]))
    if rate >= USUAL_RATE or settings.tol <= TIGHTEST_TOL:
        return settings
    tol = max(float(settings.tol * (rate / USUAL_RATE) ** 2), TIGHTEST_TOL)
    if tol < FLOAT32_TOL and may_widen:
        settings = settings.in_float64()
    return replace(settings, tol=tol)


def for_weak_edges(
    problem: Problem, settings: PoissonSettings, *, may_widen: bool
) -> PoissonSettings:
    """Tighten `tol` if there are weak bridges, across which an error leaves almost no residual."""
    strongly_joined = components(problem.edges, degrees(problem.edges), WEAK_SHARE)
    if settings.tol == 0 or np.array_equal(strongly_joined, problem.graph.component):
        return settings
    dtype = "float64" if may_widen else settings.dtype
    return replace(settings, tol=min(settings.tol, TIGHTEST_TOL), dtype=dtype)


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


class Ending(NamedTuple):
    """The number of iterations, and whether they stopped by themselves."""

    n_iter: int
    settled: bool


class Iteration(State, Protocol):
    """One solver's state, and its step."""

    def advance(self) -> Outcome: ...


def iterate(
    state: Iteration,
    problem: Problem,
    settings: Limits,
    workspace: Workspace,
    callback: Callback | None,
) -> Ending:
    """Advance until settled, from a checkpoint if there is one."""
    checkpoints = None
    done = 0
    if workspace.checkpoints:
        checkpoints = Checkpoints(workspace, workspace.checkpoints, lambda: problem.key(settings))
        done = checkpoints.restore(state)
    settled = False
    while done < settings.max_iter and not settled:
        settled, objective, gap = state.advance()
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
        bytes_exchanged=sum(workspace.from_all(workspace.bytes_sent)),
    )


def solve_without_underflow(
    solve: Callable[[AnyLimits], AnySolution], settings: AnyLimits, asked: str, workspace: Workspace
) -> AnySolution:
    """Solve, and repeat in float64 if values underflowed, unless the solver works from disk.

    The distributions come out in the precision of the dtype that was `asked` for.
    """
    solution = solve(settings)
    if solution.underflowed and settings.dtype != "float64" and not workspace.folder:
        del solution  # makes room
        solution = solve(settings.in_float64())
    return replace(solution, precision=np.dtype("float64" if asked == "float64" else "float32"))
