"""Choosing the tolerance and the floating-point precision that a problem's conditioning needs.

"The eigenvalue" is the smallest one of the diagonally scaled system. It is the share of the slowest
error that a plain step removes, so the error can be as large as the step divided by it.
"""

from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from measureprop.graph.csr import degrees
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, SolverSettings, SquaredLossSettings

AnySettings = TypeVar("AnySettings", bound=SolverSettings)
Regularised = TypeVar("Regularised", MeasureSettings, SquaredLossSettings)

NOMINAL_EIGENVALUE = 1e-3  # Plain iterations tighten `tol` if the eigenvalue is below this.
MIN_FLOAT32_TOL = 1e-6  # A tighter `tol` is met in float32 only because steps round to zero.
MIN_FLOAT64_TOL = 1e-13  # `tol` is tightened no further than this, which float64 can still meet.
FLOAT64_EIGENVALUE = 3e-5  # If the eigenvalue may be below this, a solve prefers float64.
# Below these eigenvalues, about ten times each type's epsilon, an error as large as the signal
# causes a step no larger than rounding does.
MIN_FLOAT32_EIGENVALUE = 1e-6
MIN_FLOAT64_EIGENVALUE = 2e-15
MAX_EDGE_TO_LABEL = 1e8  # This bounds mu times the lightest edge's weight. A label's weight is 1.


def tighten_for_plain_steps(
    problem: Problem, settings: Regularised, workspace: Workspace
) -> Regularised:
    """Tighten `tol` if the graph far outweighs labels and prior, which makes plain steps tiny."""
    loop_weight = 0.0
    if isinstance(settings, MeasureSettings):
        if settings.stop == "gap":
            return settings
        loop_weight = settings.alpha
    component = problem.graph.component
    n_labels = np.bincount(component, problem.labelled)
    sizes = np.bincount(component)
    volume = np.bincount(component, degrees(problem.edges)) + loop_weight * sizes
    diagonal_term = (n_labels + settings.nu * sizes)[n_labels > 0]
    # This is the Rayleigh quotient of an error that is constant on one component.
    eigenvalue = np.min(diagonal_term / (diagonal_term + settings.mu * volume[n_labels > 0]))
    if eigenvalue >= NOMINAL_EIGENVALUE or settings.tol <= MIN_FLOAT64_TOL:
        return settings
    tol = max(float(settings.tol * (eigenvalue / NOMINAL_EIGENVALUE) ** 2), MIN_FLOAT64_TOL)
    if tol < MIN_FLOAT32_TOL and not workspace.folder:
        settings = settings.in_float64()
    return replace(settings, tol=tol)


def cap_mu(problem: Problem, settings: Regularised) -> Regularised:
    """Lower mu if even the lightest edge outweighs a label so far that more changes no label."""
    weights = problem.edges.data
    # Checking one edge first usually saves a pass over them all.
    if not len(weights) or settings.mu * float(weights[0]) <= MAX_EDGE_TO_LABEL:
        return settings
    lightest = float(weights.min(initial=np.inf, where=weights > 0))
    changes: dict[str, Any] = {"mu": min(settings.mu, MAX_EDGE_TO_LABEL / lightest)}
    # alpha is raised so that the self-loops keep their weight mu alpha, up to the same bound.
    if isinstance(settings, MeasureSettings):
        changes["alpha"] = min(settings.mu * settings.alpha, MAX_EDGE_TO_LABEL) / changes["mu"]
    return replace(settings, **changes)


def choose_precision(settings: AnySettings, eigenvalue: float, workspace: Workspace) -> AnySettings:
    """Switch to float64 if float32's rounding could hide an error, and if memory allows."""
    needs_float64 = eigenvalue < FLOAT64_EIGENVALUE and workspace.may_use_float64
    return settings.in_float64() if needs_float64 else settings


def is_resolvable(hierarchy: Hierarchy | None, settings: SolverSettings) -> bool:
    """Return False if parts of the graph are joined by edges too weak for this precision."""
    bound = MIN_FLOAT64_EIGENVALUE if settings.dtype == "float64" else MIN_FLOAT32_EIGENVALUE
    return hierarchy is None or hierarchy.eigenvalue_upper >= bound


def list_former_settings(
    problem: Problem, requested: SolverSettings, workspace: Workspace
) -> list[SolverSettings]:
    """Return the adjusted settings that a checkpoint of version 1 or 2 may have in its key."""
    if isinstance(requested, MeasureSettings | SquaredLossSettings):
        return [tighten_for_plain_steps(problem, cast(Any, requested), workspace)]
    return [requested, replace(requested, tol=min(requested.tol, MIN_FLOAT64_TOL))]
