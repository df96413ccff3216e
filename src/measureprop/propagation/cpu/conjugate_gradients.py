"""Conjugate gradients on all classes at once, preconditioned by Jacobi plus multigrid."""

from functools import partial
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from measureprop.graph.csr import degrees, read_only
from measureprop.propagation.cpu import linear_kernels as kernels
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.multilevel import CoarseSolver, build_shared_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy, Level, combine_in_series
from measureprop.propagation.problem import Problem
from measureprop.propagation.state import Iteration, Outcome

RESIDUAL_ROUNDING = 8  # This bounds a residual's rounding error, in units of its row's resolution.
# Between restarts a row is tested against its own norm alone, so one near zero may never pass. The
# iteration therefore also restarts when at most MAX_UNCONVERGED_SHARE of the rows fail, provided
# that the residual has shrunk by the factor MIN_REDUCTION since the last restart.
MAX_UNCONVERGED_SHARE = 1e-3
MIN_REDUCTION = 1e-2
COARSE_WEIGHT = 0.7  # the weight of the coarse correction, where the Jacobi step has the weight 1


def build_linear_hierarchy(
    problem: Problem, workspace: Workspace, label_weight: float = 0.0, prior_weight: float = 0.0
) -> Hierarchy | None:
    """Build the hierarchy of L plus a diagonal, to which labels and the prior add these weights."""

    def make_fine_level() -> Level:
        degree = degrees(problem.edges)
        term = combine_in_series(degree, np.where(problem.labelled, label_weight, 0) + prior_weight)
        return Level(problem.edges, degree, term, degree)

    return build_shared_hierarchy(problem, make_fine_level, workspace)


class ComponentMeans:
    """Averaging over each component's aggregates: the projection onto the null space of L."""

    def __init__(self, hierarchy: Hierarchy, component: np.ndarray) -> None:
        has_aggregate = hierarchy.aggregate >= 0
        ids = np.empty(hierarchy.n_aggregates, component.dtype)
        ids[hierarchy.aggregate[has_aggregate]] = component[has_aggregate]
        _, self._component = np.unique(ids, return_inverse=True)
        shares = 1 / np.bincount(self._component, hierarchy.volume)[self._component]
        self._averaging = sp.csr_array((shares, (self._component, np.arange(len(ids)))))

    def __call__(self, sums: np.ndarray) -> np.ndarray:
        """Return, for each aggregate, its component's sum divided by its component's volume."""
        return (self._averaging @ sums)[self._component]


class ConjugateGradients(Iteration):
    """Restarted conjugate gradients, which converge at each node relative to its own signal.

    The residual's norm is dominated by the nodes with a strong signal. So each restart recomputes
    the residual, and zeroes it at the nodes whose rounding errors would hide the weaker nodes'
    residuals. The solve has converged when a restart finds every node within the tolerance.
    """

    CHECKPOINT_KEYS: ClassVar = {"norm": "rho", "first_norm": "rho_at_restart", "unit": "unit"}

    def __init__(self, steps: LinearSteps, hierarchy: Hierarchy | None) -> None:
        self.steps = steps
        self.arrays = {name: steps.allocate_rows() for name in ("values", "residual", "direction")}
        self.product = steps.allocate_rows()
        # rho is the residual's inner product with its preconditioned form. 0 asks for a restart.
        self.rho = self.rho_at_restart = 0.0
        self.unit = 0.0  # The residual is stored divided by this, so its squares stay in range.
        self.rounding = RESIDUAL_ROUNDING * steps.layout.resolution
        self.tol = max(steps.settings.node_tol, self.rounding)
        self.coarse = self.means = None
        no_nodes = read_only(np.zeros(0, np.int32))
        self.transfer = kernels.Transfer(no_nodes, no_nodes, self.product[:0], 0.0)
        if hierarchy:
            self.coarse = coarse = CoarseSolver(hierarchy, steps, steps.system.mu)
            slots = steps.allocate_tiles(coarse.n_slots)
            self.transfer = kernels.Transfer(coarse.slot, coarse.aggregate, slots, coarse.scale)
            if not hierarchy.diagonal_term.any():  # The matrix is singular.
                self.means = ComponentMeans(hierarchy, steps.problem.graph.component)

    def _solve_coarse(self) -> tuple[np.ndarray, float]:
        """Return the coarse part of the preconditioned residual, and its part of rho."""
        if self.coarse is None:
            return self.product[:0], 0.0
        residuals = self.coarse.restrict(self.transfer.residuals)
        if self.means is None:
            corrections = COARSE_WEIGHT * self.coarse.solve(residuals)
        else:
            # Rounding leaves a part of the residual in the null space, where no solution can
            # reduce it. That part is projected out, and its Jacobi step is cancelled.
            volume, mean = self.coarse.hierarchy.volume[:, None], self.means(residuals)
            corrections = COARSE_WEIGHT * self.coarse.solve(residuals - volume * mean)
            corrections = corrections - self.means(volume * corrections) - mean
        rho = np.einsum("ij,ij->", residuals, corrections, dtype=float) / self.coarse.scale
        return self.coarse.to_tiles(corrections), float(rho)

    def _step(self, step_size: float, last_rho: float) -> float:
        """Move along the direction and choose the next. Returns the number of unconverged rows."""
        sweep, shared = self.steps.sweep, (self.steps.system, self.transfer)
        arrays = tuple(self.arrays.values())
        (rho,) = sweep(
            kernels.update_solution, *shared, (*arrays, self.product), step_size, self.unit
        )
        corrections, coarse_rho = self._solve_coarse()
        self.rho = rho + coarse_rho
        factors = self.rho / last_rho, self.unit, self.tol
        is_halo_current = step_size == 0
        arguments = *shared, (*arrays, corrections), factors, is_halo_current
        return sweep(kernels.update_direction, *arguments)[0]

    def _restart(self) -> bool:
        """Restart from the true residual. Returns whether every row is within the tolerance."""
        steps = self.steps
        values, residual, _ = self.arrays.values()
        steps.workspace.exchange_halo(values)
        compute_residual = partial(
            steps.sweep, kernels.compute_residual, steps.system, values, residual, combine=np.max
        )
        # A warm start's small residuals may hide a smooth error, so at first none is ignored.
        is_first = self.unit == 0
        (max_residual,) = compute_residual(0.0 if is_first else self.tol, np.inf)
        if max_residual == 0:
            return True
        if not is_first:
            compute_residual(self.tol, max_residual / self.rounding)
        residual /= max_residual
        self.unit = max_residual
        n_unconverged = self._step(0.0, np.inf)
        self.rho_at_restart = self.rho
        return n_unconverged == 0

    def advance(self) -> Outcome:
        if not self.rho > self.rounding**2 * self.rho_at_restart:
            return Outcome(self._restart())
        steps, direction = self.steps, self.arrays["direction"]
        steps.workspace.exchange_halo(direction)
        (curvature,) = steps.sweep(kernels.multiply, steps.system, direction, self.product)
        # Rounding can make the curvature non-positive, which is a breakdown and forces a restart.
        n_unconverged = self._step(self.rho / curvature, self.rho) if curvature > 0 else 0
        has_shrunk = self.rho < MIN_REDUCTION**2 * self.rho_at_restart
        if n_unconverged <= has_shrunk * MAX_UNCONVERGED_SHARE * steps.problem.edges.n_rows:
            self.rho = 0.0
        return Outcome(False)
