"""Measure propagation's coarse-grid correction, which shifts log q on whole aggregates at once."""

from dataclasses import replace

import numpy as np

from measureprop.graph.csr import degrees
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.measure_model import (
    UNDERFLOW_MARGIN,
    ZERO_PADDED,
    CoarseSums,
    StepOptions,
)
from measureprop.propagation.cpu.momentum_kernels import prolong_correction
from measureprop.propagation.cpu.multilevel import CoarseSolver, build_shared_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import (
    Hierarchy,
    Level,
    build_double_cover,
    combine_in_series,
)
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings
from measureprop.propagation.settling import stops_on_mean

# If alpha is under this share of the largest degree, a node's p and q are coupled so weakly that
# they need separate coarse unknowns.
MIN_LOOP_SHARE = 0.01
# A class's density is its q / prior, averaged over an aggregate. The Newton step divides by it, so
# this floor bounds how far rounding errors in a vanishing class are amplified.
MIN_DENSITY = 1e-4
MAX_CORRECTION = 0.5  # This bounds the change of log q, as the linearisation fails beyond it.
# All classes share one coarse matrix, but a label constrains only its own class. The label's
# diagonal term is therefore scaled down by this factor.
LABEL_WEIGHT = 0.7
# Where nu / mu is at least this share of the mean degree, the prior damps the smooth errors of the
# average node. A hierarchy would speed up only the slowest nodes, so `mean_tol` goes without one.
MIN_PRIOR_TO_DEGREE = 0.1


def build_measure_hierarchy(
    problem: Problem, settings: MeasureSettings, workspace: Workspace
) -> Hierarchy | None:
    """Build the hierarchy for the objective's Hessian, leaving out the densities of the classes."""
    mu, nu, alpha = settings.mu, settings.nu, settings.alpha
    if stops_on_mean(problem, settings):
        mean_degree = workspace.compute_on_root(lambda: problem.graph.mean_degree)
        if nu / mu >= MIN_PRIOR_TO_DEGREE * mean_degree:
            return None

    def make_fine_level() -> Level:
        edges, degree = problem.edges, degrees(problem.edges)
        volume = degree + alpha
        prior_term = combine_in_series(2 * degree, np.array(nu / mu))
        label_term = LABEL_WEIGHT * problem.labelled * combine_in_series(volume, np.array(1 / mu))
        if alpha >= MIN_LOOP_SHARE * degree.max():
            # Each edge joins p to q in both directions and so counts twice. The rest is halved.
            return Level(edges, degree, (prior_term + label_term) / 2, volume / 2)
        # Each node's q and p become nodes of their own, in that order.
        edges = build_double_cover(edges, alpha, workspace.allocate_graph)
        diagonal_term = np.column_stack([label_term, prior_term]).ravel()
        return Level(edges, volume.repeat(2), diagonal_term, (volume / 2).repeat(2))

    hierarchy = build_shared_hierarchy(problem, make_fine_level, workspace)
    if hierarchy is None:
        return None
    if len(hierarchy.aggregate) > problem.edges.n_rows:  # Of a double cover, only q is corrected.
        return replace(hierarchy, aggregate=hierarchy.aggregate[::2])
    return replace(hierarchy, unit=2 * hierarchy.unit)


class CoarseCorrection:
    """A Newton step whose unknowns are one shift of log q for each class in each aggregate."""

    def __init__(self, hierarchy: Hierarchy, steps: HalfSteps) -> None:
        self.steps = steps
        self.solver = solver = CoarseSolver(hierarchy, steps, steps.model.mu)
        residuals, masses = (steps.allocate_tiles(solver.n_slots) for _ in range(2))
        signals = np.zeros(solver.n_slots)
        self.sums = CoarseSums(solver.slot, residuals, masses, signals, solver.scale)
        self.volume = hierarchy.volume[:, None].astype(steps.layout.arithmetic)
        # The coarse solve amplifies rounding errors by up to the condition number.
        self.min_tol = float(np.finfo(steps.layout.arithmetic).eps) / hierarchy.eigenvalue_lower

    def apply(self, log_q: np.ndarray, weight: float, options: StepOptions) -> tuple[bool, float]:
        """Solve for the sums that the last q-step collected, and add `weight` times the result.

        Returns whether the correction exceeds the tolerance anywhere, and its squared energy norm.
        """
        steps, solver, sums = self.steps, self.solver, self.sums
        residuals, masses = solver.restrict(sums.residuals), solver.restrict(sums.masses)
        signals = solver.restrict(sums.signals)
        # The residual is only noise where the rows underflow, or are excluded from acceleration.
        underflow = UNDERFLOW_MARGIN * steps.layout.tiny * self.volume
        residuals *= (signals > underflow) & (signals / self.volume <= options.max_signal)
        corrections = solver.solve(residuals, np.maximum(masses / self.volume, MIN_DENSITY))
        allowed = max(options.tol, self.min_tol) * signals + underflow
        exceeds_tol = not (np.abs(corrections * masses) <= allowed).all()
        by_class = np.einsum("ij,ij->j", residuals, corrections, dtype=float)
        squared_norm = float((by_class * steps.model.prior[ZERO_PADDED].ravel()).sum()) / sums.scale
        tiles = solver.to_tiles(np.clip(weight * corrections, -MAX_CORRECTION, MAX_CORRECTION))
        steps.sweep(prolong_correction, steps.model, log_q, solver.aggregate, tiles)
        return exceeds_tol, squared_norm
