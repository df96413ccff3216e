"""A linear probe: linear discriminant analysis, fitted from sufficient statistics.

Each class has `n_states` states, such as the start, middle and end of a phone. State s of class c
has the number `c * n_states + s`. The linear algebra runs on one thread, so that its results don't
depend on the number of threads.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import BLOCK_VALUES, Rows, iter_blocks, to_dense
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError

MAX_FEATURES = 4096  # The time of a fit grows with the cube of the features.
SHRINKAGE = 0.3  # The covariance is shrunk by 30% towards a multiple of the identity.
STATE_PSEUDO_COUNT = 3.0  # A state's mean is smoothed with 3 rows at the mean of its class.
GROUP_PSEUDO_COUNT = 10.0  # A class's mean is smoothed with 10 rows at the mean of its group.
UNSEEN_PENALTY = 50.0  # This is subtracted from the scores of a class that had no rows.
MIN_COUNT = 1e-6  # A smaller count is the rounding error of a subtraction.


@dataclass(frozen=True)
class ProbeStatistics:
    """Weighted sums over labelled rows. Those of disjoint rows can be added and subtracted."""

    counts: np.ndarray  # each state's total weight
    sums: np.ndarray  # (states, features)
    products: np.ndarray  # (features, features): the sum of all rows' outer products

    @classmethod
    def zeros(cls, total_states: int, n_features: int) -> Self:
        if n_features > MAX_FEATURES:
            raise InputError(
                f"Discriminant analysis takes at most {MAX_FEATURES:,} columns, but there are "
                f"{n_features:,}. Reduce them first, such as to principal components."
            )
        sums = np.zeros((total_states, n_features))
        return cls(np.zeros(total_states), sums, np.zeros((n_features, n_features)))

    @classmethod
    def accumulate(
        cls, rows: Rows, states: np.ndarray, total_states: int, weights: np.ndarray | float = 1.0
    ) -> Self:
        """Sum the rows a block at a time. A row whose state is out of range is not read."""
        total = cls.zeros(total_states, rows.shape[1])
        used = np.flatnonzero((states >= 0) & (states < total_states))
        weights = np.broadcast_to(weights, states.shape)
        with limit_threads(1):
            for block in row_blocks(len(used), max(1, BLOCK_VALUES // rows.shape[1])):
                chosen = used[block]
                roots = np.sqrt(weights[chosen], dtype=float)
                scaled = to_dense(rows[chosen]) * roots[:, None]
                entries = roots, (states[chosen], np.arange(len(chosen)))
                members = sp.csr_array(entries, (total_states, len(chosen)))
                total += cls(members @ roots, members @ scaled, scaled.T @ scaled)
        return total

    def __add__(self, other: Self) -> Self:
        counts, sums = self.counts + other.counts, self.sums + other.sums
        return type(self)(counts, sums, self.products + other.products)

    def __sub__(self, other: Self) -> Self:
        counts, sums = self.counts - other.counts, self.sums - other.sums
        return type(self)(counts, sums, self.products - other.products)


def _smooth_means(
    statistics: ProbeStatistics, parents: np.ndarray, prior: np.ndarray, pseudo_count: float
) -> np.ndarray:
    """Pool the states that have the same number in `parents`, and shrink towards `prior`.

    Returns a row for each state, which is the mean of its pool.
    """
    members = sp.csr_array((np.ones(len(parents)), (parents, np.arange(len(parents)))))
    sums, counts = members @ statistics.sums, members @ statistics.counts
    return (sums[parents] + pseudo_count * prior) / (counts[parents, None] + pseudo_count)


@dataclass(frozen=True)
class Probe:
    """A Gaussian for each state, all with the same covariance."""

    means: np.ndarray  # (states, features)
    whitening: np.ndarray  # Rows times this matrix have the identity as their covariance.
    is_seen: np.ndarray  # whether each state's class, or its group if there are groups, had rows

    @classmethod
    def fit(
        cls,
        statistics: ProbeStatistics,
        n_states: int,
        groups: np.ndarray | None = None,
        shrinkage: float = SHRINKAGE,
    ) -> Self:
        """Estimate the means and the covariance.

        `groups` numbers a broad group for each class, such as vowels or nasals. A class with few
        rows or none then borrows its group's mean.
        """
        counts, sums = statistics.counts, statistics.sums
        states = np.arange(len(counts))
        classes = states // n_states
        total = max(counts.sum(), MIN_COUNT)
        means, pseudo_count, relatives = sums.sum(axis=0) / total, 1.0, classes
        if groups is not None:
            relatives = np.unique(groups, return_inverse=True)[1][classes]
            means = _smooth_means(statistics, relatives, means, pseudo_count)
            pseudo_count = GROUP_PSEUDO_COUNT
        means = _smooth_means(statistics, classes, means, pseudo_count)
        if n_states > 1:
            means = _smooth_means(statistics, states, means, STATE_PSEUDO_COUNT)

        with limit_threads(1):
            cross = means.T @ (sums - counts[:, None] * means / 2)
            variances, axes = np.linalg.eigh((statistics.products - cross - cross.T) / total)
        variances = np.maximum(variances, 0)
        variances = (1 - shrinkage) * variances + shrinkage * (variances.mean() or 1.0)
        is_seen = np.bincount(relatives, counts)[relatives] > MIN_COUNT
        return cls(means, axes / np.sqrt(variances), is_seen)

    @cached_property
    def centre(self) -> np.ndarray:
        """The mean of the states' means."""
        return self.means.mean(axis=0)

    @cached_property
    def _whitened_means(self) -> np.ndarray:
        with limit_threads(1):
            return (self.means - self.centre) @ self.whitening

    @cached_property
    def _weights_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        with limit_threads(1):
            weights = self.whitening @ self._whitened_means.T
        bias = -0.5 * np.square(self._whitened_means).sum(axis=1) - UNSEEN_PENALTY * ~self.is_seen
        return weights.astype(np.float32), bias.astype(np.float32)

    def _multiply(self, rows: Rows, matrix: np.ndarray) -> np.ndarray:
        """Return the centred rows times a float32 matrix."""
        product = np.empty((rows.shape[0], matrix.shape[1]), np.float32)
        with limit_threads(1):
            for span, block in iter_blocks(rows):
                product[span] = (to_dense(block) - self.centre).astype(np.float32) @ matrix
        return product

    def log_likelihoods(self, rows: Rows) -> np.ndarray:
        """Return each row's log likelihood in each state, minus that in its best state."""
        weights, bias = self._weights_and_bias
        scores = self._multiply(rows, weights)
        scores += bias
        scores -= scores.max(axis=1, keepdims=True)
        return scores

    @cached_property
    def axes(self) -> np.ndarray:
        """The discriminant axes as columns, starting with the one that separates the states best.

        The variance within a state is 1 along each axis. With n states there are at most n - 1.
        """
        means = self._whitened_means[self.is_seen] if self.is_seen.any() else self._whitened_means
        with limit_threads(1):
            directions = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2]
            return self.whitening @ directions[: max(len(means) - 1, 1)].T

    def project(self, rows: Rows, n_axes: int) -> np.ndarray:
        """Return the rows' first `n_axes` discriminant coordinates. Missing axes give zeros."""
        axes = self.axes[:, :n_axes].astype(np.float32)
        return self._multiply(rows, np.pad(axes, ((0, 0), (0, n_axes - axes.shape[1]))))
