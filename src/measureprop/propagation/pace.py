"""Chebyshev's weights for the heavy ball, adjusted to the progress that they bring."""

import math
from dataclasses import dataclass
from typing import Self

# A rate is the share of an error that one plain step removes. The weights suit the rates between
# `slowest` and `fastest`.
FASTEST = 1.05
USUAL_SLOWEST = 0.012  # The usual slowest rate on neighbour graphs, given the coarse level.
DENSE_PRIOR = 0.6  # In dense regions, the prior has about this share of its mean weight.
LABEL_PULL = 0.15  # The slowest rate grows by this, times the share of labelled nodes.
LEAST_SLOWEST = 1e-6
COARSE_SHARE = 0.25
MOST_COARSE_PRIOR = 0.03  # a stronger prior removes smooth errors as fast as the coarse level
MOST_PRIOR = 0.5  # beyond this, Nesterov's momentum ends in a dozen passes
REVIEW_DECAY = 2.0  # Progress is reviewed when the step's log should have fallen by this.
LEAST_REVIEW_PASSES = 6
GOOD_PROGRESS = 0.7  # The weights are kept if this share of the expected decay is achieved.
POOR_PROGRESS = 0.3
STREAK_FACTOR = 3.0  # Restarts are best about every STREAK_FACTOR / sqrt(slowest) passes.
LATE = 1e-3  # Once steps have shrunk by this factor, a stall is due to rounding.
MOST_GROWTH = 4.0


@dataclass(kw_only=True)
class Pace:
    """The state of the weights, which checkpoints hold. Unless `working`, Nesterov takes over."""

    working: bool
    slowest: float
    least_slowest: float
    coarse_share: float
    weight: float = 0.0  # Chebyshev's omega; 0 before the first step
    least_streak: float = 1.0  # Nesterov's momentum takes at least so many steps between restarts.
    longest: float = 0.0  # the length of the longest plain step so far
    # Since the last review:
    first_length: float = 0.0
    n_passes: int = 0
    agreement: float = 0.0

    @classmethod
    def first(cls, prior_share: float, labelled_share: float) -> Self:
        return cls(
            working=prior_share < MOST_PRIOR,
            slowest=USUAL_SLOWEST + DENSE_PRIOR * prior_share + LABEL_PULL * labelled_share,
            least_slowest=max(prior_share / 2, LEAST_SLOWEST),
            coarse_share=COARSE_SHARE if prior_share < MOST_COARSE_PRIOR else 0.0,
        )

    @property
    def fastest(self) -> float:
        return FASTEST + self.coarse_share

    @property
    def decay(self) -> float:
        """The expected decrease of the error's logarithm in one pass."""
        return 2 * math.atanh(math.sqrt(self.slowest / self.fastest))

    @property
    def has_backed_off(self) -> bool:
        """Whether the last observed step made the weights restart."""
        return self.weight == 0

    def next_weights(self) -> tuple[float, float]:
        """Advance, and return the factors of the plain step and of the last move."""
        width = (self.fastest - self.slowest) / (self.fastest + self.slowest)
        self.weight = 1 / (1 - self.weight * width**2 / (2 if self.weight == 1 else 4))
        return 2 * self.weight / (self.fastest + self.slowest), self.weight - 1

    def observe(self, length: float, agreement: float) -> None:
        """Record a plain step's length, and its inner product with the last move."""
        self.longest = max(self.longest, length)
        if self.first_length == 0:
            self._start_watching(length)
            self.working = length > 0
            return
        self.n_passes += 1
        self.agreement += agreement / max(length * length, 1e-300)
        if not 0 < length < MOST_GROWTH * self.first_length:
            self._back_off(length)
        elif self.n_passes >= max(REVIEW_DECAY / self.decay, LEAST_REVIEW_PASSES):
            self._review(length)

    def _start_watching(self, length: float) -> None:
        self.first_length = length
        self.n_passes = 0
        self.agreement = 0.0

    def _review(self, length: float) -> None:
        decay = math.log(self.first_length / length) / self.n_passes
        creeps = self.agreement > 0 and decay > 0  # The error decays slowly, without oscillating.
        self._start_watching(length)
        if decay >= GOOD_PROGRESS * self.decay:
            return
        if creeps:
            # The share of an error that decays at this rate under the present weights.
            kept = math.exp(-decay)
            push = 2 * self.weight / (self.fastest + self.slowest)
            share = (1 - kept) * (kept - (self.weight - 1)) / (kept * push)
            self.slowest = max(min(share, self.slowest), self.slowest / 8, self.least_slowest)
        elif decay < POOR_PROGRESS * self.decay:
            self._back_off(length)

    def _back_off(self, length: float) -> None:
        """Give up, unless a weaker coarse correction is still worth trying."""
        self.working = self.coarse_share == COARSE_SHARE and length > LATE * self.longest
        self.coarse_share /= 4
        # Rounding in large values would restart the momentum that tiny ones still need.
        self.least_streak = STREAK_FACTOR / math.sqrt(self.slowest)
        self.weight = 0.0
        self._start_watching(0.0)
