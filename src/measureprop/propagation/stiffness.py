"""Problems on which a small step doesn't mean a small error, and how they are solved instead."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from measureprop.graph.csr import components, degrees
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, PoissonSettings, SquaredLossSettings

Weighted = TypeVar("Weighted", MeasureSettings, SquaredLossSettings)
USUAL_RATE = 1e-3  # `tol` is meant for at least this
FLOAT32_TOL = 1e-6  # below this, rows stop moving only because their steps round to nothing
TIGHTEST_TOL = 1e-13
WEAK_SHARE = 1e-4


def for_weak_labels(
    problem: Problem, settings: Weighted, *, own_weight: float, may_widen: bool
) -> Weighted:
    """Where the graph far outweighs labels and prior, a step mends only that share of the error."""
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
    """Across a weak bridge, a large error in the potential leaves almost no residual."""
    strongly_joined = components(problem.edges, degrees(problem.edges), WEAK_SHARE)
    if settings.tol == 0 or np.array_equal(strongly_joined, problem.graph.component):
        return settings
    dtype = "float64" if may_widen else settings.dtype
    return replace(settings, tol=min(settings.tol, TIGHTEST_TOL), dtype=dtype)
