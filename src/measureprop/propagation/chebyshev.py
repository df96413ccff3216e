"""Chebyshev's weights for the heavy ball, adjusted to the progress that they bring."""

import math
from dataclasses import dataclass
from typing import Self

# A rate is the share of an error that one step removes, with its coarse correction. The weights
# suit the rates between `slowest` and `fastest`.
FASTEST = 1.1
MARGIN = 0.2  # Even without a coarse correction, a step that is not linear needs this much more.
USUAL_SLOWEST = 0.02  # The usual slowest rate on neighbour graphs.
AGGREGATE_PULL = 0.6  # It grows by this, over the number of nodes in an aggregate.
DENSE_PRIOR = 0.6  # In dense regions, the prior has about this share of its mean weight.
LABEL_PULL = 0.15  # The slowest rate grows by this, times the share of labelled nodes.
MIN_SLOWEST = 1e-4
MAX_SLOWEST = 0.7
COARSE_SHARE = 0.3  # the weight of the coarse correction, beside the plain step
FINE_AGGREGATE = 16  # Aggregates of no more nodes than this are worth twice that.
REVIEW_DECAY = 2.0  # Progress is reviewed when the step's log should have fallen by this.
MIN_REVIEW_PASSES = 6
GOOD_PROGRESS = 0.7  # The weights are kept if this share of the expected decay is achieved.
POOR_PROGRESS = 0.3
MAX_GROWTH = 4.0


@dataclass(kw_only=True)
class Pace:
    """The state of the weights, which checkpoints hold."""

    slowest: float
    least_slowest: float
    coarse_share: float
    caution: float = 1.0  # Steps are shortened by this factor, after they have overshot.
    weight: float = 0.0  # Chebyshev's omega; 0 before the first step
    # Since the last review:
    first_length: float = 0.0
    n_passes: int = 0
    agreement: float = 0.0

    @classmethod
    def first(cls, prior_share: float, labelled_share: float, aggregate_size: float) -> Self:
        """Guess the rates. Without a hierarchy, `aggregate_size` is infinite."""
        pulls = DENSE_PRIOR * prior_share + LABEL_PULL * labelled_share
        coarse_share = COARSE_SHARE * (2 if aggregate_size <= FINE_AGGREGATE else 1)
        return cls(
            slowest=min(USUAL_SLOWEST + AGGREGATE_PULL / aggregate_size + pulls, MAX_SLOWEST),
            least_slowest=max(prior_share / 2, MIN_SLOWEST),
            coarse_share=coarse_share if aggregate_size < math.inf else 0.0,
        )

    @property
    def fastest(self) -> float:
        return self.caution * (FASTEST + max(self.coarse_share, MARGIN))

    @property
    def decay(self) -> float:
        """The expected decrease of the error's logarithm in one pass."""
        return 2 * math.atanh(math.sqrt(self.slowest / self.fastest))

    def next_weights(self) -> tuple[float, float]:
        """Advance, and return the factors of the plain step and of the last move."""
        width = (self.fastest - self.slowest) / (self.fastest + self.slowest)
        self.weight = 1 / (1 - self.weight * width**2 / (2 if self.weight == 1 else 4))
        return 2 * self.weight / (self.fastest + self.slowest), self.weight - 1

    def observe(self, length: float, agreement: float) -> None:
        """Record a step's length, and its inner product with the last move."""
        if self.first_length == 0:
            self._start_watching(length)
            return
        self.n_passes += 1
        self.agreement += agreement / max(length * length, 1e-300)
        if not 0 < length < MAX_GROWTH * self.first_length:
            self.back_off()
        elif self.n_passes >= max(REVIEW_DECAY / self.decay, MIN_REVIEW_PASSES):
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
            self.back_off()

    def back_off(self) -> None:
        """Start again with shorter steps, and above all a weaker coarse correction."""
        self.caution *= 1.25
        self.coarse_share /= 2
        self.weight = 0.0
        self._start_watching(0.0)
