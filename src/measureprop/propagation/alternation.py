"""Measure propagation's alternating minimisation: the choice of step, and the stopping rule."""

import math
from typing import ClassVar

import numpy as np

from measureprop.propagation.chebyshev import Chebyshev
from measureprop.propagation.cpu.half_steps import HalfSteps, StepStatistics
from measureprop.propagation.cpu.measure_correction import CoarseCorrection
from measureprop.propagation.cpu.measure_model import ACCELERATED, PLAIN, StepOptions
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.state import Iteration, Outcome

INITIAL_PLAIN_PASSES = 2  # The first steps are too far from linear to be extrapolated.
# If the prior has more than this share of a node's weight, plain steps converge in about a dozen
# passes, and acceleration is not used.
MAX_PRIOR_SHARE = 0.75

# The worst of many nodes overstates the error of the rest. So `tol` is multiplied by
# (nodes / STRICT_NODES)^2, within two bounds: MAX_TOL_FACTOR, and TOL_FACTOR_PER_EIGENVALUE times
# the smallest eigenvalue, as the error is about the step divided by that eigenvalue.
STRICT_NODES = 3000
MAX_TOL_FACTOR = 100.0
TOL_FACTOR_PER_EIGENVALUE = 1e4
# That looser tolerance ends a solve only if at most MAX_UNDECIDED_SHARE of the nodes would change
# class under REMAINING_MOVES_FACTOR times the movement that is predicted to remain.
MAX_UNDECIDED_SHARE = 3e-4
REMAINING_MOVES_FACTOR = 1.5

# A row's change is noise if, relative to its signal, it is within MOMENTUM_ROUNDING times the
# resolution, or within NOISE_SHARE of `tol`. The second bound is lowered where a step of that size
# could hide an error of more than MAX_HIDDEN_ERROR.
MOMENTUM_ROUNDING = 8
NOISE_SHARE = 0.1
MAX_HIDDEN_ERROR = 1e-3

# The solve has stalled after PATIENCE times the number of passes at which the step last halved,
# plus MIN_PATIENCE. By then even the weakest signal that float32 can hold would have converged.
PATIENCE = 5
MIN_PATIENCE = 100

# The rounding error of int16 is close to its tolerance, so with momentum some of millions of rows
# always exceed that. Once only noise is left, accelerated and plain passes alternate in these runs.
INT16_ACCELERATED_PASSES = 15
INT16_PLAIN_PASSES = 5

# Rows oscillate if their largest change hasn't halved within the passes that should have lowered
# its log by OSCILLATION_DECAY, and within MIN_OSCILLATION_PASSES. A persistent change of less than
# MIN_OSCILLATION is slow convergence instead, which damping would make slower still.
OSCILLATION_DECAY = 5.0
MIN_OSCILLATION_PASSES = 10
MIN_OSCILLATION = 0.01


class Alternation(Iteration):
    """Plain p- and q-steps, or steps with Chebyshev acceleration and a coarse-grid correction."""

    CHECKPOINT_KEYS: ClassVar = {
        "passes": "n_passes",
        "rest_until": "plain_until",
        "worst_change": "max_change",
        "least_energy": "halved_squared_step",
        "last_progress": "step_halved_at",
        "least_change": "halved_change",
        "change_fell": "change_halved_at",
        "slack": "tol_factor",
        "pace": "chebyshev",
    }

    def __init__(self, steps: HalfSteps, hierarchy: Hierarchy | None, with_objective: bool) -> None:
        problem, settings = steps.problem, steps.settings
        self.steps = steps
        self.settings = settings
        self.with_objective = with_objective or settings.stop == "gap"
        harmless = MAX_HIDDEN_ERROR * (hierarchy.eigenvalue_lower if hierarchy else 1)
        rounding = MOMENTUM_ROUNDING * steps.layout.resolution
        self.noise_level = max(rounding, min(NOISE_SHARE * settings.tol, harmless))
        self.harmless_noise_level = min(self.noise_level, harmless)
        self.correction = CoarseCorrection(hierarchy, steps) if hierarchy else None
        self.arrays = {"logs": steps.allocate_rows()}  # log q
        if settings.momentum:
            self.arrays["previous"] = steps.allocate_rows()
        self.p_offset = steps.allocate_rows()
        prior_dominates = (
            steps.prior_share > MAX_PRIOR_SHARE and settings.nu > settings.mu * settings.alpha
        )
        self.is_plain = not settings.momentum or (prior_dominates and not hierarchy)
        aggregate_size = hierarchy.mean_aggregate_size if hierarchy else math.inf
        self.chebyshev = Chebyshev(
            steps.prior_share, float(problem.labelled.mean()), aggregate_size
        )
        self.tol_factor = min((problem.edges.n_rows / STRICT_NODES) ** 2, MAX_TOL_FACTOR)
        self.n_passes = 0
        self.plain_until = 0  # the pass with which an int16 solve resumes acceleration
        self.max_change = 0.0  # the latest non-zero `StepStatistics.max_change`
        # The pass in which the step's norm, or `max_change`, last halved, and the value it reached.
        self.step_halved_at, self.halved_squared_step = 0, 0.0
        self.change_halved_at, self.halved_change = 0, 0.0
        self.was_accelerated = False

    def advance(self) -> Outcome:
        is_plain = self.is_plain or self.n_passes < self.plain_until
        self.was_accelerated = not is_plain and self.n_passes >= INITIAL_PLAIN_PASSES
        if self.was_accelerated:
            statistics, met_tol = self._take_accelerated_step()
        else:
            log_q = self.arrays["logs"]
            options = StepOptions(PLAIN, self.settings.node_tol, self.with_objective)
            # A plain step needs no previous iterate, so an empty array stands in for it.
            statistics = self.steps.update_both((log_q, self.p_offset, log_q[:0]), options)
            # A small initial step doesn't show that the coarse correction would be small too.
            met_tol = not statistics.max_change and (is_plain or self.correction is None)
        self.n_passes += 1
        if self.settings.stop == "gap":
            met_tol = statistics.gap <= self.settings.tol * statistics.objective
        is_overdue = self.n_passes > PATIENCE * self.step_halved_at + MIN_PATIENCE
        has_stalled = is_overdue and not self.is_plain
        if self.with_objective:
            return Outcome(met_tol, statistics.objective, statistics.gap, has_stalled)
        return Outcome(met_tol, has_stalled=has_stalled)

    def _take_accelerated_step(self) -> tuple[StepStatistics, bool]:
        """Return the step's statistics, and whether it met the tolerance."""
        chebyshev, settings, correction = self.chebyshev, self.settings, self.correction
        tol_factor = min(self.tol_factor, TOL_FACTOR_PER_EIGENVALUE * chebyshev.min_eigenvalue)
        chebyshev.advance()
        options = StepOptions(
            kind=ACCELERATED,
            tol=max(tol_factor * settings.tol, settings.node_tol),
            with_objective=self.with_objective,
            step_size=chebyshev.step_size,
            momentum=chebyshev.momentum,
            noise_level=self.noise_level,
            # The noise of a stronger row would exceed the change of every unconverged row.
            max_signal=self.max_change / self.harmless_noise_level or math.inf,
        )
        # The new iterate overwrites the one before the current.
        old, new = self.arrays["logs"], self.arrays["previous"]
        sums = correction.sums if correction else None
        statistics = self.steps.update_both((old, self.p_offset, new), options, sums)
        self.arrays.update(logs=new, previous=old)
        self.max_change = statistics.max_change or self.max_change

        is_correcting, squared_step = False, statistics.squared_step
        if correction:
            weight = options.step_size * chebyshev.coarse_weight
            is_correcting, squared_correction = correction.apply(new, weight, options)
            squared_step += chebyshev.coarse_weight * squared_correction
        met_tol = not statistics.max_change and not is_correcting
        if met_tol and options.tol > settings.node_tol:
            n_undecided = self.steps.count_undecided(
                old, new, REMAINING_MOVES_FACTOR / chebyshev.decay
            )
            if n_undecided / self.steps.problem.edges.n_rows > MAX_UNDECIDED_SHARE:
                met_tol, self.tol_factor = False, tol_factor / math.sqrt(2)
        self._adapt(statistics, squared_step, is_correcting)
        return statistics, met_tol

    def _adapt(self, statistics: StepStatistics, squared_step: float, is_correcting: bool) -> None:
        """Tune the acceleration from the step's norm.

        Once that norm is within the noise level, damp any rows that oscillate and, in int16,
        schedule plain passes.
        """
        if statistics.squared_step > self.noise_level**2 * statistics.squared_signal:
            self.chebyshev.observe(math.sqrt(max(squared_step, 0.0)), statistics.alignment)
            if not 0 < self.halved_squared_step < 4 * squared_step:
                self.step_halved_at, self.halved_squared_step = self.n_passes, squared_step
            return
        if statistics.max_change > MIN_OSCILLATION:
            self._damp_if_oscillating(statistics.max_change)
        if self.settings.dtype == "int16" and statistics.max_change and not is_correcting:
            n_accelerated = self.n_passes - max(self.plain_until, self.step_halved_at)
            if n_accelerated >= INT16_ACCELERATED_PASSES:
                self.plain_until = self.n_passes + 1 + INT16_PLAIN_PASSES
                self.chebyshev.restart()

    def _damp_if_oscillating(self, max_change: float) -> None:
        """Damp an oscillation of a few rows, in classes too rare to show in the step's norm."""
        if 0 < self.halved_change < 2 * max_change:
            allowed = max(OSCILLATION_DECAY / self.chebyshev.decay, MIN_OSCILLATION_PASSES)
            if self.n_passes - self.change_halved_at < allowed:
                return
            self.chebyshev.damp()
        self.change_halved_at, self.halved_change = self.n_passes, max_change

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `p_offset` and `log_q`, and free the other arrays."""
        log_q = self.arrays["logs"]
        if self.was_accelerated:  # Redo the last q-step as a plain one, whose gap is often smaller.
            log_q = self.arrays["previous"]
            self.steps.update_q((log_q, self.p_offset, log_q[:0]), StepOptions(PLAIN))
        self.arrays.clear()
        self.steps.update_p(log_q, self.p_offset)
        return self.p_offset, log_q
