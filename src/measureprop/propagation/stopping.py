"""When a solve ends, and in what precision it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from measureprop._checks import check_number
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.solution import Solution

INT16_TOL = 5e-4  # below this, rounding to 16 bits keeps rows moving for ever


@dataclass(frozen=True, kw_only=True)
class Limits:
    tol: float
    max_iter: int
    dtype: str

    def __post_init__(self) -> None:
        check_number("tol", self.tol, at_least=0)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)

    @property
    def node_tol(self) -> float:
        return max(float(self.tol), INT16_TOL if self.dtype == "int16" else 0.0)


AnyLimits = TypeVar("AnyLimits", bound=Limits)
AnySolution = TypeVar("AnySolution", bound=Solution)


def solve_without_underflow(
    solve: Callable[[AnyLimits], AnySolution], settings: AnyLimits, workspace: Workspace
) -> AnySolution:
    """Repeat in float64 if the signal faded before it reached every node; on disk there may be no room to."""
    solution = solve(settings)
    if settings.dtype == "float64" or workspace.folder or not solution._underflowed:
        return solution
    precision = solution._precision
    del solution
    solution = solve(replace(settings, dtype="float64"))
    solution._precision = precision
    return solution
