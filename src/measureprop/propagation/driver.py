"""The loop that every solver runs in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from measureprop._progress import report_progress
from measureprop.propagation.checkpoints import Checkpoints, State
from measureprop.propagation.cpu.fading import find_unreached
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import Limits
from measureprop.propagation.solution import Readout, Solution

AnyLimits = TypeVar("AnyLimits", bound=Limits)
AnySolution = TypeVar("AnySolution", bound=Solution)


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
    """Of one iteration."""

    settled: bool
    objective: float | None = None
    gap: float | None = None


class Ending(NamedTuple):
    """Of all iterations."""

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
    """The solution that an iteration ended in."""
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
    """Repeat in float64 if the signal faded on its way; on disk there may be no room to.

    Its distributions come out in the precision of the dtype that was `asked` for.
    """
    solution = solve(settings)
    if solution.underflowed and settings.dtype != "float64" and not workspace.folder:
        del solution  # makes room
        solution = solve(settings.in_float64())
    return replace(solution, precision=np.dtype("float64" if asked == "float64" else "float32"))
