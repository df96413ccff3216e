"""Conjugate gradients on all classes at once, preconditioned by the diagonal and the hierarchy."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import degrees, frozen
from measureprop.propagation.cpu import linear_kernels as kernels
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.multilevel import CoarseLevels, shared_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Outcome
from measureprop.propagation.hierarchy import Hierarchy, Level, in_series
from measureprop.propagation.problem import Problem

ROUNDING = 8  # A residual carries up to so many rounding errors of its row.
# Within a round, a row that passes through zero seems off for ever. So a round also ends when only
# this share of the rows are, once it has shrunk the error by MIN_GAIN.
CROSSING_SHARE = 1e-3
MIN_GAIN = 1e-2
COARSE_SHARE = 0.7  # the weight of the coarse correction, beside the Jacobi step


def linear_hierarchy(
    problem: Problem, workspace: Workspace, *, of_label: float = 0.0, of_prior: float = 0.0
) -> Hierarchy | None:
    """Build the hierarchy of L plus a diagonal, to which labels and the prior add these weights."""

    def graph() -> Level:
        degree = degrees(problem.edges)
        hold = in_series(degree, np.where(problem.labelled, of_label, 0) + of_prior)
        return Level(problem.edges, degree, hold, degree)

    return shared_hierarchy(problem, graph, workspace)


class ComponentMeans:
    """Sums over the aggregates of each component, whose potentials are fixed up to a constant."""

    def __init__(self, hierarchy: Hierarchy, component: np.ndarray) -> None:
        is_kept = hierarchy.aggregate >= 0
        names = np.empty(hierarchy.n_aggregates, component.dtype)
        names[hierarchy.aggregate[is_kept]] = component[is_kept]
        _, self._of_aggregate = np.unique(names, return_inverse=True)
        shares = 1 / np.bincount(self._of_aggregate, hierarchy.volume)[self._of_aggregate]
        self._averaging = sp.csr_array((shares, (self._of_aggregate, np.arange(len(names)))))

    def __call__(self, sums: np.ndarray) -> np.ndarray:
        """Return, for each aggregate, its component's sum over its component's volume."""
        return (self._averaging @ sums)[self._of_aggregate]


class ConjugateGradients:
    """Rounds of conjugate gradients, each of which starts from the true residual.

    Within a round the nodes count by their signal. The next leaves out those that are right to the
    last digits, and so turns to the faint ones. It ends when a round starts with nothing to do.
    """

    def __init__(self, steps: LinearSteps, hierarchy: Hierarchy | None) -> None:
        self.steps = steps
        self.arrays = {name: steps.zeros() for name in ("values", "residual", "direction")}
        self.image = steps.zeros()
        self.scalars: dict[str, Any] = {"norm": 0.0, "first_norm": 0.0, "unit": 0.0}
        self.rounding = ROUNDING * steps.layout.resolution
        self.tol = max(steps.tol, self.rounding)
        self.levels = self.means = None
        no_nodes = frozen(np.zeros(0, np.int32))
        self.coarse = kernels.Coarse(no_nodes, no_nodes, self.image[:0], 0.0)
        if hierarchy:
            self.levels = levels = CoarseLevels(
                hierarchy, steps.layout, steps.workspace, steps.team
            )
            per_unit = 1 / (steps.system.mu * hierarchy.unit)
            self.coarse = kernels.Coarse(levels.slot, levels.aggregate, levels.slots(), per_unit)
            if not hierarchy.hold.any():
                self.means = ComponentMeans(hierarchy, steps.problem.graph.component)

    def _shifts(self) -> tuple[np.ndarray, float]:
        """Return the coarse part of the preconditioned residual, and its part of the norm."""
        if self.levels is None:
            return self.image[:0], 0.0
        gradients = self.levels.collect(self.coarse.gradients)
        if self.means is None:
            shifts = COARSE_SHARE * self.levels.solve(gradients)
        else:
            # No potentials can balance a net flow into a component, which rounding leaves.
            volume, net = self.levels.hierarchy.volume[:, None], self.means(gradients)
            shifts = COARSE_SHARE * self.levels.solve(gradients - volume * net)
            shifts = shifts - self.means(volume * shifts) - net
        norm = np.einsum("ij,ij->", gradients, shifts, dtype=float) / self.coarse.per_unit
        return self.levels.as_rows(shifts), float(norm)

    def _step(self, length: float, last_norm: float) -> float:
        """Move along the direction and choose the next. Returns how many rows are still off."""
        steps, unit = self.steps, self.scalars["unit"]
        arrays = tuple(self.arrays.values())
        norm = steps.sweep(kernels.descend, self.coarse, (*arrays, self.image), length, unit)
        shifts, coarse_norm = self._shifts()
        self.scalars["norm"] = norm = norm + coarse_norm
        factors = norm / last_norm, unit, self.tol
        return steps.sweep(kernels.redirect, self.coarse, (*arrays, shifts), factors, length == 0)

    def _start_round(self) -> bool:
        """Start from the true residual. Returns whether there is anything left to do."""
        steps = self.steps
        values, residual, _ = self.arrays.values()
        steps.workspace.exchange(values)
        sweep = partial(steps.sweep, kernels.find_residual, values, residual, combine=np.max)
        # A warm start may hide a smooth error behind small residuals, so the first round takes all.
        is_first = self.scalars["unit"] == 0
        unit = sweep(0.0 if is_first else self.tol, np.inf)
        if unit == 0:
            return False
        if not is_first:
            sweep(self.tol, unit / self.rounding)
        residual /= unit  # so that its squares stay within range
        self.scalars["unit"] = unit
        moving = self._step(0.0, np.inf) > 0
        self.scalars["first_norm"] = self.scalars["norm"]
        return moving

    def advance(self) -> Outcome:
        steps, scalars = self.steps, self.scalars
        if not scalars["norm"] > self.rounding**2 * scalars["first_norm"]:
            return Outcome(not self._start_round() and steps.tol > 0)
        direction = self.arrays["direction"]
        steps.workspace.exchange(direction)
        curvature = steps.sweep(kernels.apply_system, direction, self.image)
        n_off = self._step(scalars["norm"] / curvature, scalars["norm"]) if curvature > 0 else 0
        has_gained = scalars["norm"] < MIN_GAIN**2 * scalars["first_norm"]
        if n_off <= has_gained * CROSSING_SHARE * steps.problem.edges.n_rows:
            scalars["norm"] = 0.0
        return Outcome(False)
