"""The loop that every solver runs in, with its checkpoints and its fallback to float64."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from measureprop.propagation import precision
from measureprop.propagation.checkpoints import Checkpoints
from measureprop.propagation.cpu.passes import Passes
from measureprop.propagation.cpu.unreached import find_unreached
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.precision import Regularised
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings
from measureprop.propagation.settling import Settling, stops_on_mean
from measureprop.propagation.solution import Readout, Solution
from measureprop.propagation.state import Iteration
from measureprop.runtime.progress import report_progress

AnySolution = TypeVar("AnySolution", bound=Solution)


class Progress(NamedTuple):
    """What a callback receives after each iteration.

    `objective` and `gap` belong to the iterate that the iteration started from, in working
    precision. They are None for the linear solvers.

    Examples
    --------
    >>> from measureprop.propagation import measure_propagation
    >>> W, R, history = [[0, 1], [1, 0]], [[1, 0], [0, 0]], []
    >>> _ = measure_propagation(W, R, tol=0, max_iter=3, callback=history.append)
    >>> [progress.iteration for progress in history]
    [1, 2, 3]
    >>> history[-1].objective < history[0].objective
    True
    """

    iteration: int
    objective: float | None = None
    gap: float | None = None


Callback = Callable[[Progress], object]


def iterate(
    state: Iteration,
    passes: Passes,
    hierarchy: Hierarchy | None,
    requested: SolverSettings,
    callback: Callback | None,
) -> tuple[int, bool]:
    """Iterate, from any checkpoint. Returns the number of iterations, and whether they converged.

    They have converged if `tol` or `mean_tol` is met.
    `requested` holds the user's settings, of which `passes.settings` is the adjusted form.
    """
    problem, settings, workspace = passes.problem, passes.settings, passes.workspace
    checkpoints, n_iter = None, 0
    if workspace.checkpoints:
        former = partial(precision.list_former_settings, problem, requested, workspace)
        checkpoints = Checkpoints(workspace, workspace.checkpoints, problem, settings, former)
        n_iter = checkpoints.restore(state)
    may_give_up = settings.dtype == "float32" and settings.tol > 0 and workspace.may_use_float64
    settling = Settling(state, passes) if stops_on_mean(problem, settings) else None
    met_tol = has_stalled = False
    while n_iter < settings.max_iter and not met_tol and not (has_stalled and may_give_up):
        start = time.perf_counter()
        met_tol, objective, gap, has_stalled = state.advance()
        workspace.seconds_iterating += time.perf_counter() - start
        n_iter += 1
        met_tol = met_tol and settings.tol > 0
        workspace.stopped_on_mean = bool(settling and not met_tol and settling.has_settled(n_iter))
        met_tol = met_tol or workspace.stopped_on_mean
        if checkpoints and not met_tol:
            checkpoints.save_if_due(state, n_iter)
        report_progress("iterations", n_iter, 0)
        if callback:
            callback(Progress(n_iter, objective, gap))
    report_progress("iterations", n_iter, n_iter)
    if checkpoints:
        checkpoints.discard()
    return n_iter, met_tol and precision.is_resolvable(hierarchy, settings)


def make_solution(
    kind: type[AnySolution],
    passes: Passes,
    values: NodeValues,
    readout: Readout,
    n_iter: int,
    met_tol: bool,
) -> AnySolution:
    unreached, lacks_signal = find_unreached(passes.problem, values, met_tol)
    return kind(
        values=values,
        readout=readout,
        unreached=unreached,
        n_iter=n_iter,
        met_tol=met_tol,
        lacks_signal=lacks_signal,
        precision=values.precision,
        bytes_exchanged=sum(passes.workspace.allgather(passes.workspace.bytes_sent)),
        seconds_iterating=passes.workspace.seconds_iterating,
        stopped_on_mean=passes.workspace.stopped_on_mean,
    )


def solve_in_enough_precision(
    solve: Callable[[Regularised, Hierarchy | None], AnySolution],
    build_hierarchy: Callable[[Problem, Regularised, Workspace], Hierarchy | None] | None,
    problem: Problem,
    requested: Regularised,
    workspace: Workspace,
) -> AnySolution:
    """Adjust the settings and solve. After an underflow or a stall, repeat in float64 if it fits.

    `build_hierarchy` is None for the paper's plain iterations.
    """
    hierarchy = None
    if build_hierarchy is None:
        settings = precision.tighten_for_plain_steps(problem, requested, workspace)
    else:
        settings = precision.cap_mu(problem, requested)
        if hierarchy := build_hierarchy(problem, settings, workspace):
            settings = precision.choose_precision(settings, hierarchy.eigenvalue_lower, workspace)
    solution = solve(settings, hierarchy)
    gave_up = not solution.met_tol and solution.n_iter < settings.max_iter
    may_retry = settings.dtype != "float64" and workspace.may_use_float64
    if (solution.underflowed or gave_up) and may_retry:
        del solution  # This frees its memory for the second solve.
        solution = solve(settings.in_float64(), hierarchy)
    # The distributions have the requested precision, whichever the solve ended in.
    output = "float64" if requested.dtype == "float64" else "float32"
    return replace(solution, precision=np.dtype(output))
