"""Timing functions, and the iterations of the solver."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from measureprop.propagation.alternation import INITIAL_PLAIN_PASSES, Alternation
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.measure_correction import build_measure_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings
from measureprop.runtime.threads import Team

DEFAULTS = MeasureSettings(
    mu=0.01, nu=1e-4, alpha=1, tol=1e-5, max_iter=1000, dtype="float32", momentum=True, stop="nodes"
)
N_WARM_UP = INITIAL_PLAIN_PASSES + 1  # iterations that are not timed


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def time_fastest(
    repeats: int, function: Callable[..., Any], *arguments: Any, **options: Any
) -> float:
    return min(timed(function, *arguments, **options)[0] for _ in range(repeats))


def time_iterations(
    problem: Problem, workspace: Workspace, n_iter: int, **changes: Any
) -> list[float]:
    """Return the seconds of each solver iteration, after warm-up iterations that compile it."""
    settings = replace(DEFAULTS, **changes)
    with Team(workspace.n_threads) as team:
        hierarchy = (
            build_measure_hierarchy(problem, settings, workspace) if settings.momentum else None
        )
        steps = HalfSteps(problem, settings, workspace, team)
        state = Alternation(steps, hierarchy, with_objective=False)
        return [timed(state.advance)[0] for _ in range(n_iter + N_WARM_UP)][N_WARM_UP:]
