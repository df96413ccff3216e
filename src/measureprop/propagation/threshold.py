"""Threshold dynamics (the MBO scheme): diffuse the classes, threshold them by size, and repeat.

That lowers the cut between the classes, but stops in the nearest local minimum. So each further
start perturbs the best partition so far: it diffuses only a few random seed nodes of each class,
and more in each round. Later starts also split the two worst separated classes again at random.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse as sp
import sklearn
from numpy.typing import ArrayLike

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.core.proportions import MAX_STEPS, SAMPLE_ROWS, fit_offsets
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.poisson import LabelledComponents
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.progress import report_progress
from measureprop.runtime.threads import Team, row_blocks

# The share of the nodes that are seeds grows geometrically between these, over a start's rounds.
FIRST_SEED_SHARE = 0.002
LAST_SEED_SHARE = 0.05
MIN_SEEDS = 10  # A class of the mean size gets at least this many seeds, on average.
UNSEEDED_WEIGHT = 0.05  # Every node keeps this value, so one far from all seeds keeps its class.
FINAL_ROUNDS = 3  # Each start ends with this many rounds in which every node is diffused.
# These bound the work of finding the class offsets in a round, where sizes need not be exact.
ROUND_SAMPLE_ROWS = 5000
ROUND_OFFSET_STEPS = 12
MATCHING_STEPS = 8  # The labels are diffused for this many steps to match parts to classes.
MIN_LABEL_SHARE = 1e-3  # This floor keeps one misplaced label from ruling out a part's class.
MAX_SIZE_RATIO = 1.5  # Two classes may swap parts only if their sizes are within this factor.
FIRST_RESPLIT_START = 2  # the first start, counted from 0, that splits two classes again
RELATIVE_SLACK = 0.15  # A class's size may be missed by this share of itself,
MAX_SLACK = 0.015  # but by no more than this share of all nodes.
N_CLIPPINGS = 5  # Shares are clipped this many times, as normalising moves them off their bounds.
LABEL_WEIGHT = 1e9  # A label outweighs its node's edges by this factor, which fixes its value.
SHARPNESS = 4  # The values, between 0 and 1, are multiplied by this for the softmax.


class Schedule(NamedTuple):
    """The numbers of starts, rounds and steps, as in `PoissonMBO`."""

    n_starts: int
    n_rounds: int
    n_steps: int


class Dynamics:
    """The rounds, on one process's nodes. A partition is an array of their classes."""

    def __init__(self, steps: LinearSteps, proportions: np.ndarray) -> None:
        problem, own = steps.problem, steps.workspace.own
        self.steps = steps
        self.n_classes = problem.n_classes
        self.positions = np.arange(own.start, own.stop, dtype=np.int32)
        self.cut_off = problem.cut_off[own]
        self.values = steps.allocate_rows()
        self.spare = steps.allocate_rows()

        labels, labelled = problem.labels[own], problem.labelled[own]
        label_weight = np.where(
            labelled, LABEL_WEIGHT * np.where(steps.degree > 0, steps.degree, 1), 0
        )
        steps.set_system(
            diagonal_term=label_weight,
            mu=1,
            has_rhs=labelled,
            compute_rhs=lambda nodes: labels[nodes].toarray() * label_weight[nodes, None],
        )

        # A component whose labels agree has no boundary to move, and so keeps their class.
        components = LabelledComponents(problem)
        is_fixed = components.is_unanimous[components.index] & ~problem.cut_off
        fixed_class = components.mean_label.argmax(axis=1)[components.index]
        self.is_fixed = is_fixed[own]
        self.fixed_class = fixed_class[own][self.is_fixed]
        self.is_free = ~self.is_fixed & ~self.cut_off
        self.n_free = int(np.sum(~is_fixed & ~problem.cut_off))
        # These classes occur in a component whose labels disagree, and so compete for its nodes.
        self.contested = np.flatnonzero(components.mean_label[~components.is_unanimous].any(axis=0))
        n_fixed = np.bincount(fixed_class[is_fixed], minlength=self.n_classes)
        free_sizes = np.maximum(proportions * np.sum(~problem.cut_off) - n_fixed, 1)[self.contested]
        self.target_shares = free_sizes / free_sizes.sum()
        self.slack = np.minimum(RELATIVE_SLACK * self.target_shares, MAX_SLACK)

    def _clip_shares(self, sample: np.ndarray) -> np.ndarray:
        """Return the class shares that the values would give, clipped to within the slack."""
        counts = np.bincount(sample.argmax(axis=1), minlength=len(self.target_shares))
        shares = counts / len(sample)
        for _ in range(N_CLIPPINGS):
            shares = np.clip(
                shares, self.target_shares - self.slack, self.target_shares + self.slack
            )
            shares /= shares.sum()
        return shares

    def find_offsets(self, n_sampled: int = SAMPLE_ROWS, max_steps: int = MAX_STEPS) -> np.ndarray:
        """Find the offsets that give the present values the allowed class shares."""
        is_sampled = self.is_free & (self.positions % (self.n_free // n_sampled + 1) == 0)
        own = self.steps.read(self.values, np.flatnonzero(is_sampled))[:, self.contested]
        sample = np.concatenate(self.steps.workspace.allgather(own))
        offsets = np.zeros(self.n_classes, sample.dtype)
        offsets[self.contested] = fit_offsets(sample, self._clip_shares(sample), max_steps)
        offsets[self.contested] -= offsets[self.contested].min()
        return offsets

    def threshold(self, offsets: np.ndarray) -> np.ndarray:
        """Give each node the class whose value plus offset is largest."""
        partition = np.empty(len(self.positions), np.int32)
        for block in row_blocks(len(partition), BLOCK_ROWS):
            partition[block] = (self.steps.read(self.values, block) + offsets).argmax(axis=1)
        partition[self.is_fixed] = self.fixed_class
        return partition

    def diffuse(self, partition: np.ndarray, n_steps: int, weights: ArrayLike = 1.0) -> None:
        """Give each node its weight in its own class, and take `n_steps` random-walk steps."""
        values = np.where(self.cut_off, 0, weights)

        def indicators(nodes: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(nodes), self.n_classes), np.float32)
            rows[np.arange(len(nodes)), partition[nodes]] = values[nodes]
            return rows

        self.steps.write(self.values, np.arange(len(partition)), indicators)
        for _ in range(n_steps):
            self.steps.take_jacobi_step(self.values, self.spare)
            self.values, self.spare = self.spare, self.values

    def _sum_by_class(self, partition: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        own = np.bincount(partition, amounts * ~self.cut_off, minlength=self.n_classes)
        return self.steps.workspace.allreduce_sum(own)

    def _draw_uniform(self, rng: np.random.Generator) -> np.ndarray:
        """Draw for all nodes on each rank, so that the number of ranks has no effect."""
        return rng.random(self.steps.problem.edges.n_rows, np.float32)[self.steps.workspace.own]

    def draw_seeds(
        self, partition: np.ndarray, share: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Choose about this share of the nodes as seeds, weighted to keep each class's volume."""
        share = max(share, MIN_SEEDS * len(self.contested) / self.n_free)
        is_seed = self._draw_uniform(rng) < share
        volume = self._sum_by_class(partition, self.steps.degree)
        seeded = self._sum_by_class(partition, self.steps.degree * is_seed)
        seed_weight = volume / np.where(seeded > 0, seeded, np.inf)
        return is_seed * seed_weight[partition] + UNSEEDED_WEIGHT

    def _sum_over_parts(self, partition: np.ndarray) -> np.ndarray:
        """Sum each class's present values (columns) over each part of the partition (rows)."""
        sums = np.zeros((self.n_classes, self.n_classes))
        weights = self.steps.degree * self.is_free
        for block in row_blocks(len(partition), BLOCK_ROWS):
            positions = (partition[block], np.arange(len(partition[block])))
            members = sp.csr_array((weights[block], positions), (self.n_classes, len(positions[1])))
            sums += members @ self.steps.read(self.values, block)
        return self.steps.workspace.allreduce_sum(sums)[np.ix_(self.contested, self.contested)]

    def compute_cuts(self, partition: np.ndarray) -> np.ndarray:
        """Return the share of each class's edges that ends in each other class."""
        self.diffuse(partition, 1)
        shares = sklearn.preprocessing.normalize(self._sum_over_parts(partition), "l1")
        np.fill_diagonal(shares, 0)
        return shares

    def resplit_worst_pair(
        self, partition: np.ndarray, cuts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Reassign the nodes of the two worst separated classes at random between them."""
        pair = np.array(np.unravel_index((cuts + cuts.T).argmax(), cuts.shape))
        is_second = (
            self._draw_uniform(rng) > self.target_shares[pair[0]] / self.target_shares[pair].sum()
        )
        classes = self.contested[pair].astype(np.int32)
        is_in_pair = self.is_free & np.isin(partition, classes)
        return np.where(is_in_pair, classes[is_second.astype(int)], partition)

    def match_to_labels(self, partition: np.ndarray) -> np.ndarray:
        """Give each part the class of the labels nearest to it, since parts can drift and swap."""
        self.diffuse(partition, MATCHING_STEPS, weights=0.0)
        evidence = np.log(
            sklearn.preprocessing.normalize(self._sum_over_parts(partition), "l1", axis=0)
            + MIN_LABEL_SHARE
        )
        differ_in_size = np.abs(np.log(self.target_shares / self.target_shares[:, None])) > np.log(
            MAX_SIZE_RATIO
        )
        _, matches = scipy.optimize.linear_sum_assignment(
            np.where(differ_in_size, np.inf, -evidence)
        )
        new_class = np.arange(self.n_classes, dtype=np.int32)
        new_class[self.contested] = self.contested[matches]
        return np.where(self.is_free, new_class[partition], partition)


def _search_partitions(dynamics: Dynamics, schedule: Schedule, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    best = dynamics.threshold(dynamics.find_offsets())
    n_seeded_rounds = max(schedule.n_rounds - FINAL_ROUNDS, 0)
    shares = np.geomspace(FIRST_SEED_SHARE, LAST_SEED_SHARE, n_seeded_rounds)
    best_cuts = np.array(np.inf)
    for start in range(schedule.n_starts):
        resplits = start >= FIRST_RESPLIT_START
        partition = dynamics.resplit_worst_pair(best, best_cuts, rng) if resplits else best
        for round_ in range(schedule.n_rounds):
            weights: ArrayLike = 1.0
            if start > 0 and round_ < n_seeded_rounds:
                weights = dynamics.draw_seeds(partition, shares[round_], rng)
            dynamics.diffuse(partition, schedule.n_steps, weights)
            partition = dynamics.threshold(
                dynamics.find_offsets(ROUND_SAMPLE_ROWS, ROUND_OFFSET_STEPS)
            )
        cuts = dynamics.compute_cuts(partition)
        if cuts.sum() < best_cuts.sum():
            best = dynamics.match_to_labels(partition)
            best_cuts = dynamics.compute_cuts(best)
        report_progress("starts", start + 1, schedule.n_starts)
    return best


def solve_mbo(
    problem: Problem,
    poisson: Solution,
    *,
    proportions: np.ndarray,
    are_known: bool,
    schedule: Schedule,
    seed: int,
    settings: PoissonSettings,
    workspace: Workspace,
) -> Solution:
    """Go from Poisson learning's solution to the best partition, and diffuse that once more.

    The search always has some slack in the sizes, or no part could grow before another shrinks.
    If `are_known` is true, the `proportions` are then imposed exactly.
    """
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        dynamics = Dynamics(steps, proportions)
        if not dynamics.n_free:
            return poisson
        nodes = np.arange(workspace.n_own)
        start = poisson.values
        steps.write(dynamics.values, nodes, lambda nodes: start.at(dynamics.positions[nodes]))
        partition = _search_partitions(dynamics, schedule, seed)
        if are_known:
            dynamics.slack[:] = 0
            for _ in range(FINAL_ROUNDS):
                dynamics.diffuse(partition, schedule.n_steps)
                partition = dynamics.threshold(dynamics.find_offsets())
        dynamics.diffuse(partition, schedule.n_steps)
        offsets = dynamics.find_offsets().astype(float)
    gain = np.full(problem.n_classes, float(SHARPNESS))
    readout = Readout(base=gain * offsets, gain=gain, exponential=True)
    return replace(poisson, values=steps.assemble(dynamics.values), readout=readout, unit=1.0)
