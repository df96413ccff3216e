"""Measure propagation's coarse correction, which shifts the classes of whole aggregates at once."""

from dataclasses import replace

import numpy as np

from measureprop.graph.csr import degrees
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.measure_model import FLICKER, WEIGHTS, Step, Sums
from measureprop.propagation.cpu.momentum_kernels import shift_rows
from measureprop.propagation.cpu.multilevel import CoarseLevels, shared_hierarchy
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.hierarchy import Hierarchy, Level, double_cover, in_series
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings

WEAK_LOOP = 0.01  # If alpha is under this share of a degree, p and q may drift apart there.
MIN_DENSITY = 1e-4  # A class that is rarer than this, against the prior, is mostly rounding.
LONGEST_SHIFT = 0.5
LABEL_HOLD = 0.7  # A label holds only its own class outright, so it counts for this share.


def build_measure_hierarchy(
    problem: Problem, settings: MeasureSettings, workspace: Workspace
) -> Hierarchy | None:
    """Build the hierarchy of the objective's Hessian, without the densities of the classes."""
    mu, nu, alpha = settings.mu, settings.nu, settings.alpha

    def graph() -> Level:
        edges, degree = problem.edges, degrees(problem.edges)
        volume = degree + alpha
        of_prior = in_series(2 * degree, np.array(nu / mu))
        of_labels = LABEL_HOLD * problem.labelled * in_series(volume, np.array(1 / mu))
        if alpha >= WEAK_LOOP * degree.max():
            # Each edge joins p to q in both directions, so it counts twice against the holds.
            return Level(edges, degree, (of_prior + of_labels) / 2, volume / 2)
        # Each node's q and p become nodes of their own, in that order.
        edges = double_cover(edges, alpha, workspace.allocate_graph)
        hold = np.column_stack([of_labels, of_prior]).ravel()
        return Level(edges, volume.repeat(2), hold, (volume / 2).repeat(2))

    hierarchy = shared_hierarchy(problem, graph, workspace)
    if hierarchy is None:
        return None
    if len(hierarchy.aggregate) > problem.edges.n_rows:
        return replace(hierarchy, aggregate=hierarchy.aggregate[::2])
    return replace(hierarchy, unit=2 * hierarchy.unit)


class CoarseCorrection:
    """A Newton step for one shift of each class in each aggregate."""

    def __init__(self, hierarchy: Hierarchy, steps: HalfSteps) -> None:
        self.steps = steps
        self.levels = levels = CoarseLevels(hierarchy, steps.layout, steps.workspace, steps.team)
        per_unit = 1 / (steps.model.mu * hierarchy.unit)
        sizes = np.zeros(levels.n_slots)
        self.sums = Sums(levels.slot, levels.slots(), levels.slots(), sizes, per_unit)
        self.volume = hierarchy.volume[:, None].astype(steps.layout.arithmetic)
        rounding = float(np.finfo(steps.layout.arithmetic).eps)
        self.least_tol = rounding / hierarchy.rates.least

    def correct(self, logs: np.ndarray, share: float, step: Step) -> tuple[bool, float]:
        """Add `share` of the step that the sums ask for, and empty them.

        Returns whether it moves some aggregate by more than the tolerance, and its squared length.
        """
        steps, levels, sums = self.steps, self.levels, self.sums
        gradients, masses, sizes = map(levels.collect, (sums.gradients, sums.masses, sums.sizes))
        # Aggregates that rest, or whose values underflow, have only noise to report.
        flicker = FLICKER * steps.layout.tiny * self.volume
        gradients *= (sizes > flicker) & (sizes / self.volume <= step.ceiling)
        densities = np.maximum(masses / self.volume, MIN_DENSITY)
        shifts = levels.solve(gradients, densities)
        allowed = max(step.tol, self.least_tol) * sizes + flicker
        moving = not (np.abs(shifts * masses) <= allowed).all()
        by_class = np.einsum("ij,ij->j", gradients, shifts, dtype=float)
        energy = float((by_class * steps.model.prior[WEIGHTS].ravel()).sum()) / sums.per_unit
        rows = levels.as_rows(np.clip(share * shifts, -LONGEST_SHIFT, LONGEST_SHIFT))
        arguments = steps.model, logs, levels.aggregate, rows
        steps.workspace.sweep(steps.team, steps.layout, shift_rows, *arguments)
        return moving, energy
