"""One iteration of measure propagation: which kind of step it takes, and when it has settled."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from measureprop.propagation.chebyshev import Pace
from measureprop.propagation.cpu.half_steps import HalfSteps, StepSums
from measureprop.propagation.cpu.measure_correction import CoarseCorrection
from measureprop.propagation.cpu.measure_model import HEAVY_BALL, PLAIN, Step
from measureprop.propagation.driver import Outcome
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings

INITIAL_PLAIN_PASSES = 2  # the first steps are too long to extrapolate
MAX_PRIOR = 0.75  # Under a prior of more weight than this, plain steps end in a dozen passes.
# The worst of many nodes says little about the rest. So a large graph may stop at a multiple of
# `tol`, if hardly any label would change in the steps that are still to come.
MAX_SLACK = 100.0
STRICT_NODES = 3000
SLACK_PER_SHARE = 1e4  # The slack is at most this times the slowest rate of convergence.
MAX_UNDECIDED = 3e-4
STRIDES_TO_COME = 1.5  # a safety factor on the number of moves that the error is expected to last
ROUNDING = 8  # With momentum, a row that has converged still moves by so many rounding errors.
NEGLIGIBLE = 0.1  # A move under this share of `tol` is as good as none,
HIDDEN_ERROR = 1e-3  # unless it could hide an error of this share of the signal.
# Once the steps no longer shrink, faint nodes still take passes. But the range of float32 ends
# before so many times the passes that it took to get there, so after those only noise is left.
PATIENCE = 5
MIN_PATIENCE = 100
# Rounding to 16 bits is close to the tolerance, so with momentum some of millions of rows always
# move. Once the steps are down to rounding, all rows rest now and then, to show what else is left.
RESTING_PASSES = 5
PASSES_BETWEEN_RESTS = 15
# Rows cycle if their worst change has not halved in the passes that should cut its log by this.
CYCLE_DECAY = 5.0
MIN_CYCLE_PASSES = 10
MIN_SWING = 0.01  # A smaller change that persists is a slow drift, which damping would stall.


class Alternation:
    """The iteration: plain steps, or the heavy ball with a coarse correction."""

    def __init__(
        self,
        problem: Problem,
        steps: HalfSteps,
        settings: MeasureSettings,
        hierarchy: Hierarchy | None,
        with_objective: bool,
    ) -> None:
        self.steps = steps
        self.settings = settings
        self.with_objective = with_objective or settings.stop == "gap"
        harmless = HIDDEN_ERROR * (hierarchy.rates.least if hierarchy else 1)
        rounding = ROUNDING * steps.layout.resolution
        self.noise = max(rounding, min(NEGLIGIBLE * settings.tol, harmless))
        self.harmless_noise = min(self.noise, harmless)
        self.coarse = CoarseCorrection(hierarchy, steps) if hierarchy else None
        self.arrays = {"logs": steps.zeros()}
        if settings.momentum:
            self.arrays["previous"] = steps.zeros()
        is_held = steps.prior_share > MAX_PRIOR and settings.nu > settings.mu * settings.alpha
        self.is_plain = not settings.momentum or (is_held and not hierarchy)
        aggregate_size = hierarchy.mean_size if hierarchy else math.inf
        pace = Pace.first(steps.prior_share, float(problem.labelled.mean()), aggregate_size)
        self.scalars: dict[str, Any] = {
            "passes": 0,
            "rest_until": 0,
            # Rows whose noise exceeds this rest, or it would swamp the faint ones that still move.
            "worst_change": 0.0,
            "least_energy": 0.0,
            "last_progress": 0,  # the pass in which the steps last halved
            "least_change": 0.0,  # of `worst_change`,
            "change_fell": 0,  # and the pass in which that last halved
            "slack": min((problem.edges.n_rows / STRICT_NODES) ** 2, MAX_SLACK),
            "pace": asdict(pace),
        }
        self.excess = steps.zeros()
        self.last_start: np.ndarray | None = None  # of a heavy-ball step, which keeps no plain step

    def _plain(self, tol: float) -> StepSums:
        logs, self.last_start = self.arrays["logs"], None
        step = Step(PLAIN, tol, self.with_objective)
        return self.steps.update_both((logs, self.excess, logs[:0]), step)

    def _rest_if_due(self, pace: Pace) -> None:
        since = max(self.scalars["rest_until"], self.scalars["last_progress"])
        if self.scalars["passes"] >= since + PASSES_BETWEEN_RESTS:
            self.scalars["rest_until"] = self.scalars["passes"] + 1 + RESTING_PASSES
            pace.weight = 0.0

    def _damp_if_cycling(self, pace: Pace, worst_change: float) -> None:
        """Shorten the steps if a few rows keep swinging, in classes too rare for `Pace` to see."""
        scalars = self.scalars
        if 0 < scalars["least_change"] < 2 * worst_change:
            waited = scalars["passes"] - scalars["change_fell"]
            if waited < max(CYCLE_DECAY / pace.decay, MIN_CYCLE_PASSES):
                return
            pace.back_off()
        scalars.update(least_change=worst_change, change_fell=scalars["passes"])

    def _heavy_ball(self) -> StepSums:
        pace, settings = Pace(**self.scalars["pace"]), self.settings
        slack = min(self.scalars["slack"], SLACK_PER_SHARE * pace.slowest)
        tol = max(slack * settings.tol, settings.node_tol)
        push, momentum = pace.next_weights()
        ceiling = self.scalars["worst_change"] / self.harmless_noise or math.inf
        step = Step(HEAVY_BALL, tol, self.with_objective, push, momentum, self.noise, ceiling)
        before, logs = self.arrays["logs"], self.arrays["previous"]
        sums = self.steps.update_both(
            (before, self.excess, logs), step, self.coarse.sums if self.coarse else None
        )
        self.arrays.update(logs=logs, previous=before)
        self.last_start = before
        self.scalars["worst_change"] = sums.moving or self.scalars["worst_change"]
        moving, energy = bool(sums.moving), sums.energy
        is_shifting = False
        if self.coarse:
            is_shifting, more = self.coarse.correct(logs, push * pace.coarse_share, step)
            moving, energy = moving or is_shifting, energy + pace.coarse_share * more
        if not moving and tol > settings.node_tol:
            undecided = self.steps.undecided_share(before, logs, STRIDES_TO_COME / pace.decay)
            if undecided > MAX_UNDECIDED:
                moving = True
                self.scalars["slack"] = slack / math.sqrt(2)
        if sums.energy > self.noise**2 * sums.signal:
            pace.observe(math.sqrt(max(energy, 0.0)), sums.agreement)
            if not 0 < self.scalars["least_energy"] < 4 * energy:
                self.scalars.update(least_energy=energy, last_progress=self.scalars["passes"])
        elif settings.dtype == "int16" and sums.moving and not is_shifting:
            self._rest_if_due(pace)
        elif settings.dtype != "int16" and sums.moving > MIN_SWING:
            self._damp_if_cycling(pace, sums.moving)
        self.scalars["pace"] = asdict(pace)
        return sums._replace(moving=moving)

    def advance(self) -> Outcome:
        if self.is_plain or self.scalars["passes"] < self.scalars["rest_until"]:
            sums = self._plain(self.settings.node_tol)
        elif self.scalars["passes"] < INITIAL_PLAIN_PASSES:
            # A small plain step doesn't show that the coarse levels have nothing to correct.
            sums = self._plain(self.settings.node_tol)
            sums = sums._replace(moving=sums.moving or self.coarse is not None)
        else:
            sums = self._heavy_ball()
        self.scalars["passes"] += 1

        if self.settings.tol == 0:
            settled = False
        elif self.settings.stop == "gap":
            settled = sums.gap <= self.settings.tol * sums.objective
        else:
            settled = not sums.moving
        patience = PATIENCE * self.scalars["last_progress"] + MIN_PATIENCE
        is_stuck = self.scalars["passes"] > patience and not self.is_plain
        if self.with_objective:
            return Outcome(settled, sums.objective, sums.gap, is_stuck)
        return Outcome(settled, is_stuck=is_stuck)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return p and q after a last plain step, and free the other arrays."""
        logs = self.arrays["logs"]
        if self.last_start is not None:  # A plain step ends with a far smaller gap.
            logs = self.last_start
            self.steps.update_q((logs, self.excess, logs[:0]), Step(PLAIN))
        self.arrays.clear()
        self.steps.update_p(logs, self.excess)
        return self.excess, logs
