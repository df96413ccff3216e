"""A score that is a ratio of counts, and its confidence interval."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

TAIL = 0.025  # on each side of a 95% interval


class Ratio(NamedTuple):
    """A score's numerator and denominator for each independent unit: a row, group or recording."""

    counts: np.ndarray
    totals: np.ndarray

    @classmethod
    def of_rows(cls, is_counted: np.ndarray, groups: np.ndarray | None) -> Self:
        """Return the share of the rows that are in a mask. Without groups, each row is a unit."""
        if groups is None:
            return cls(is_counted, np.ones(len(is_counted), np.int8))
        units = np.unique(groups, return_inverse=True)[1]
        return cls(np.bincount(units, is_counted), np.bincount(units))

    def merge(self, other: Self) -> Self:
        return type(self)(*map(np.append, self, other))

    def with_misses(self, share: float) -> Self:
        """Add units whose numerator is 0, until they make up this share of the denominator."""
        extra = float(self.totals.sum()) * share / (1 - share)
        n_extra = max(1, round(self.n_units * share / (1 - share)))
        totals = np.append(self.totals, np.full(n_extra, extra / n_extra))
        return type(self)(np.append(self.counts, np.zeros(n_extra)), totals)

    @property
    def n_units(self) -> int:
        return len(self.totals)

    @property
    def value(self) -> float:
        return float(self.counts.sum() / self.totals.sum())

    def _effective_size(self) -> float:
        """Return the number of independent rows that would give the score the same precision."""
        n_units, n_rows, share = self.n_units, float(self.totals.sum()), self.value
        if n_rows < n_units + 1 or n_units == 1 or share in (0, 1):
            return n_units
        residuals = self.counts - share * self.totals
        variance = (residuals @ residuals) / n_rows**2 * n_units / (n_units - 1)
        size = min(share * (1 - share) / variance, n_rows) if variance else n_rows
        # A variance from few units is uncertain, so the size is scaled by (z / t) squared.
        return max(size * (ndtri(TAIL) / stdtrit(n_units - 1, TAIL)) ** 2, n_units)

    def interval(self, variance_factor: float = 1.0) -> tuple[float, float] | None:
        """Return the 95% interval of a share, or None for a ratio above 1.

        It is the Clopper-Pearson interval at the effective sample size, which is the Korn-Graubard
        interval for clustered samples. `variance_factor` allows for further sources of error.
        """
        if self.value > 1:
            return None
        size = self._effective_size() / variance_factor
        hits, misses = size * self.value, size * (1 - self.value)
        low = betaincinv(hits, misses + 1, TAIL) if hits else 0.0
        high = betaincinv(hits + 1, misses, 1 - TAIL) if misses else 1.0
        return float(low), float(high)
