"""One iteration of measure propagation: which kind of step it takes, and when it has settled."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from measureprop.propagation.cpu.coarse import CoarseLevel
from measureprop.propagation.cpu.half_steps import HalfSteps, StepSums
from measureprop.propagation.cpu.measure_model import HEAVY_BALL, NESTEROV, PLAIN, Step
from measureprop.propagation.driver import Outcome
from measureprop.propagation.pace import Pace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings

LEAST_NODES = 2000  # on fewer, the bookkeeping costs about as much as the passes that it saves
FADING_PRIOR = 1e-3  # Under a prior of less weight than this, the coarse level is always needed.
OPENING_PASSES = 2  # the first steps are too long to extrapolate
# The worst of many nodes says little about the rest. So on a large graph the heavy ball may stop at
# a multiple of `tol`, if hardly any label would change in the steps that are still to come.
MOST_SLACK = 100.0
STRICT_NODES = 3000
SLACK_PER_SHARE = 1e4  # The slack is at most this times the slowest rate of convergence.
MOST_UNDECIDED = 3e-4
STRIDES_TO_COME = 1.5  # a safety factor on the number of moves that the error is expected to last
# Momentum magnifies the rounding to 16 bits, so that among millions of rows some always move. A
# rest of a few plain steps lets that die away, and shows whether anything else is left.
RESTING_PASSES = 5
LEAST_STREAK_TO_REST = 24


class Alternation:
    """The iteration: heavy-ball momentum with a coarse correction, or else Nesterov's momentum."""

    def __init__(
        self, problem: Problem, steps: HalfSteps, settings: MeasureSettings, with_objective: bool
    ) -> None:
        self.problem = problem
        self.steps = steps
        self.settings = settings
        self.with_objective = with_objective or settings.stop == "gap"
        self.arrays = {"logs": steps.zeros()}
        if settings.momentum:
            self.arrays["previous"] = steps.zeros()
        n_nodes = problem.edges.n_rows
        pace = self._first_pace()
        self.scalars: dict[str, Any] = {
            "streak": 0,
            "passes": 0,
            "plain_until": OPENING_PASSES if pace.working else 0,
            "slack": min((n_nodes / STRICT_NODES) ** 2, MOST_SLACK),
            "pace": asdict(pace),
        }
        self.excess = steps.zeros()
        self.holds_plain_step = True  # False after a heavy-ball step, which stores no plain step.

    def _first_pace(self) -> Pace:
        labelled = self.problem.labelled
        pace = Pace.first(self.steps.prior_share, float(labelled.mean()))
        # Without alpha, p and q can drift apart in ways that the coarse level only makes worse.
        pace.working &= len(labelled) >= LEAST_NODES and bool(self.settings.alpha > 0)
        return pace

    @cached_property
    def coarse(self) -> CoarseLevel:
        return CoarseLevel(self.problem, self.steps)

    def _update(self, step: Step) -> StepSums:
        logs = self.arrays["logs"]
        previous = self.arrays.get("previous", logs[:0])
        self.holds_plain_step = step.kind != HEAVY_BALL
        step = step._replace(with_objective=self.with_objective)
        return self.steps.update_both(logs, self.excess, previous, step)

    def _rest_if_rounding(self) -> None:
        if self.settings.dtype == "int16":
            self.scalars.update(streak=0, plain_until=self.scalars["passes"] + 1 + RESTING_PASSES)

    def _nesterov(self, pace: Pace) -> StepSums:
        """Take a step of Nesterov's momentum, which restarts whenever a step opposes it."""
        streak = self.scalars["streak"]
        sums = self._update(Step(NESTEROV, self.settings.node_tol, momentum=streak / (streak + 3)))
        if sums.agreement < 0 and streak > pace.least_streak:
            # The kernel has already applied the momentum, which saves a pass in other iterations.
            own = slice(self.steps.workspace.n_own)
            self.arrays["logs"][own] = self.arrays["previous"][own]
            streak = 0
        self.scalars["streak"] = streak + 1
        # Rests grow rarer, as slow errors need long streaks.
        if streak >= max(LEAST_STREAK_TO_REST, self.scalars["passes"] / 2):
            self._rest_if_rounding()
        return sums

    def _should_start_again(self, pace: Pace) -> bool:
        """Return whether the coarse shifts' rounding errors may exceed some nodes' tiny values.

        A new start without the coarse level then converges sooner than going on would.
        """
        may_be = pace.coarse_share > 0 and self.steps.prior_share > FADING_PRIOR
        has_time = self.scalars["passes"] < self.settings.max_iter / 3
        return may_be and has_time and self.coarse.moves_faint_rows(self.arrays["logs"])

    def _heavy_ball(self, pace: Pace) -> StepSums:
        slack = min(self.scalars["slack"], SLACK_PER_SHARE * pace.slowest)
        tol = max(slack * self.settings.tol, self.settings.node_tol)
        push, momentum = pace.next_weights()
        bits = self.coarse.group_bits if pace.coarse_share else 0
        sums = self._update(Step(HEAVY_BALL, tol, push=push, momentum=momentum, group_bits=bits))
        logs, previous = self.arrays["previous"], self.arrays["logs"]
        self.arrays.update(logs=logs, previous=previous)
        if sums.by_group is not None:
            self.coarse.correct(logs, sums.by_group, push * pace.coarse_share)
        if not sums.moving and tol > self.settings.node_tol:
            undecided = self.steps.undecided_share(previous, logs, STRIDES_TO_COME / pace.decay)
            if undecided > MOST_UNDECIDED:
                sums = sums._replace(moving=True)
                self.scalars["slack"] = slack / math.sqrt(2)
        pace.observe(math.sqrt(max(sums.energy, 0.0)), sums.agreement)
        if pace.has_backed_off:
            self._rest_if_rounding()
        if not pace.working and sums.moving and self._should_start_again(pace):
            logs[:] = 0
            pace = self._first_pace()
            pace.coarse_share = 0.0
        self.scalars.update(streak=0, pace=asdict(pace))
        return sums

    def advance(self) -> Outcome:
        pace = Pace(**self.scalars["pace"])
        if not self.settings.momentum:
            sums = self._update(Step(PLAIN, self.settings.node_tol))
        elif self.scalars["passes"] < self.scalars["plain_until"]:
            sums = self._update(Step(NESTEROV, self.settings.node_tol))
        elif pace.working:
            sums = self._heavy_ball(pace)
        else:
            sums = self._nesterov(pace)
        self.scalars["passes"] += 1

        if self.settings.tol == 0:
            settled = False
        elif self.settings.stop == "gap":
            settled = sums.gap <= self.settings.tol * sums.objective
        else:
            settled = not sums.moving
        if self.with_objective:
            return Outcome(settled, sums.objective, sums.gap)
        return Outcome(settled)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return p and q after a last plain step, and free the other arrays."""
        logs = self.arrays.get("previous", self.arrays["logs"])
        self.arrays.clear()
        if not self.holds_plain_step:  # A plain step ends with a far smaller gap.
            self.steps.update_q(logs, self.excess, logs[:0], Step(PLAIN))
        self.steps.update_p(logs, self.excess)
        return self.excess, logs
