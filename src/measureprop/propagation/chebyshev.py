"""Adaptive Chebyshev acceleration: each iteration's step size and momentum.

The weights are optimal if the eigenvalues of the preconditioned Hessian lie between two estimates.
An eigenvalue is the share of one error mode that a plain step with its coarse correction removes.
The estimates are revised whenever the steps shrink more slowly than they predict.
"""

import math
from typing import ClassVar

from measureprop.propagation.state import Checkpointed

# The largest eigenvalue is taken as this plus the weight of the coarse correction.
MAX_PLAIN_EIGENVALUE = 1.1
NONLINEARITY_MARGIN = 0.2  # At least this is added, as the step is not linear in log q.
# The first estimate of the smallest eigenvalue has four terms, fitted on nearest-neighbour graphs.
BASE_EIGENVALUE = 0.02
AGGREGATE_COEFFICIENT = 0.6  # divided by the mean number of nodes in an aggregate
PRIOR_COEFFICIENT = 0.6  # times the prior's share of a typical node's weight
LABEL_COEFFICIENT = 0.15  # times the share of the nodes that are labelled
MAX_FIRST_ESTIMATE = 0.7  # This keeps that estimate well below the largest eigenvalue.
MAX_ESTIMATE_DROP = 8  # One review lowers the estimate by at most this factor.
COARSE_WEIGHT = 0.3  # the weight of the coarse correction, where the plain step has the weight 1
# COARSE_WEIGHT is doubled if the mean aggregate has at most this many nodes.
SMALL_AGGREGATE = 16
# Progress is reviewed when the log of the step's norm should have fallen by REVIEW_DECAY, but no
# sooner than after MIN_REVIEW_PASSES, because the norm doesn't fall monotonically.
REVIEW_DECAY = 2.0
MIN_REVIEW_PASSES = 6
GOOD_PROGRESS = 0.7  # A review changes nothing if this share of the predicted decay was achieved.
POOR_PROGRESS = 0.3  # Steps that oscillate, and achieve less than this share, are damped.
MAX_GROWTH = 4.0  # Steps are damped at once if their norm grows by this factor between reviews.
# Each damping raises the estimate of the largest eigenvalue by this factor.
DAMPING_INCREASE = 1.25


class Chebyshev(Checkpointed):
    """The estimated spectrum, and the recurrence for the weights."""

    CHECKPOINT_KEYS: ClassVar = {
        "slowest": "min_eigenvalue",
        "least_slowest": "eigenvalue_floor",
        "coarse_share": "coarse_weight",
        "caution": "damping",
        "weight": "omega",
        "first_length": "reference_norm",
        "n_passes": "n_passes",
        "agreement": "alignment",
    }

    def __init__(self, prior_share: float, labelled_share: float, aggregate_size: float) -> None:
        """Estimate the spectrum. Without a hierarchy, `aggregate_size` is infinite."""
        from_graph = BASE_EIGENVALUE + AGGREGATE_COEFFICIENT / aggregate_size
        from_diagonal = PRIOR_COEFFICIENT * prior_share + LABEL_COEFFICIENT * labelled_share
        self.min_eigenvalue = min(from_graph + from_diagonal, MAX_FIRST_ESTIMATE)
        # The prior alone removes about `prior_share` of any error. Halving it leaves a margin.
        self.eigenvalue_floor = prior_share / 2
        self.coarse_weight = 0.0
        if aggregate_size < math.inf:
            self.coarse_weight = COARSE_WEIGHT * (2 if aggregate_size <= SMALL_AGGREGATE else 1)
        self.damping = 1.0  # the factor by which steps are shortened
        self.restart()
        self._start_review_period(0.0)

    @property
    def max_eigenvalue(self) -> float:
        return self.damping * (MAX_PLAIN_EIGENVALUE + max(self.coarse_weight, NONLINEARITY_MARGIN))

    @property
    def decay(self) -> float:
        """The predicted decrease of the error's logarithm in one pass."""
        return 2 * math.atanh(math.sqrt(self.min_eigenvalue / self.max_eigenvalue))

    @property
    def step_size(self) -> float:
        return 2 * self.omega / (self.max_eigenvalue + self.min_eigenvalue)

    @property
    def momentum(self) -> float:
        return self.omega - 1

    def restart(self) -> None:
        """Restart the recurrence, so that the next step has no momentum."""
        self.omega = 0.0

    def advance(self) -> None:
        """Move on to the weights of the next step."""
        low, high = self.min_eigenvalue, self.max_eigenvalue
        radius = (high - low) / (high + low)
        self.omega = 1 / (1 - self.omega * radius**2 / (2 if self.omega == 1 else 4))

    def damp(self) -> None:
        """Restart with shorter steps, and with half the coarse correction."""
        self.damping *= DAMPING_INCREASE
        self.coarse_weight /= 2
        self.restart()
        self._start_review_period(0.0)

    def observe(self, norm: float, alignment: float) -> None:
        """Record a plain step's norm, and its inner product with the last move."""
        if self.reference_norm == 0:
            self._start_review_period(norm)
            return
        self.n_passes += 1
        self.alignment += alignment / max(norm * norm, 1e-300)
        if not 0 < norm < MAX_GROWTH * self.reference_norm:
            self.damp()
        elif self.n_passes >= max(REVIEW_DECAY / self.decay, MIN_REVIEW_PASSES):
            self._review(norm)

    def _start_review_period(self, norm: float) -> None:
        self.reference_norm = norm  # If this is 0, the period starts with the next step.
        self.n_passes = 0
        self.alignment = 0.0

    def _review(self, norm: float) -> None:
        decay = math.log(self.reference_norm / norm) / self.n_passes
        is_monotone = self.alignment > 0 and decay > 0
        self._start_review_period(norm)
        if decay >= GOOD_PROGRESS * self.decay:
            return
        if is_monotone:
            # Solve for the eigenvalue whose mode decays at the observed rate under these weights.
            factor, old = math.exp(-decay), self.min_eigenvalue
            new = (1 - factor) * (factor - self.momentum) / (factor * self.step_size)
            self.min_eigenvalue = max(min(new, old), old / MAX_ESTIMATE_DROP, self.eigenvalue_floor)
        elif decay < POOR_PROGRESS * self.decay:
            self.damp()
