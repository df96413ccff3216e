"""Threshold dynamics (the MBO scheme): diffuse the classes, assign them under their sizes, repeat.

That lowers the cut between the classes, but stops in the nearest minimum. So further starts go on
from the best partition so far, but diffuse only a few random seeds of each class, more in each
round. Later ones also deal out the worst pair of classes anew.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize

from measureprop.core.posterior import BLOCK_ROWS
from measureprop.core.proportions import MAX_STEPS, SAMPLE_ROWS, offsets_for
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.poisson import LabelledComponents
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.propagation.solution import Readout, Solution
from measureprop.runtime.progress import report_progress
from measureprop.runtime.threads import Team, row_blocks

FIRST_SEED_SHARE = 0.002  # This share of the nodes is seeded in a start's first round.
LAST_SEED_SHARE = 0.05
MIN_SEEDS = 10  # A class of the mean size gets at least so many seeds.
UNSEEDED_WEIGHT = 0.05  # Every node keeps this value, so one far from all seeds keeps its class.
SETTLING_ROUNDS = 3  # Each start ends with so many rounds without random seeds.
ROUND_SAMPLE_ROWS = 5000  # within the rounds, sizes need only be roughly right
ROUND_OFFSET_STEPS = 12
NAMING_STEPS = 8
MIN_REACH = 1e-3  # This floor keeps one misplaced label from ruling out a part's class.
LIKE_SIZES = 1.5  # Two classes may swap parts if their sizes differ by at most this factor.
FIRST_SCRAMBLED_START = 2
RELATIVE_SLACK = 0.15  # A class's size may be missed by this share of itself,
MAX_SLACK = 0.015  # but by no more than this share of all nodes.
CLIPPINGS = 5  # Shares are clipped repeatedly, as normalising moves them off their bounds.
CLAMP = 1e9  # a label's weight against its neighbours'
SHARPNESS = 4  # The values, between 0 and 1, are multiplied by this for the softmax.


class Schedule(NamedTuple):
    """The numbers of starts, rounds and steps, as in `PoissonMBO`."""

    n_starts: int
    n_rounds: int
    n_steps: int


class _Dynamics:
    """The rounds, on one process's nodes. A partition is an array of their classes."""

    def __init__(self, steps: LinearSteps, proportions: np.ndarray) -> None:
        problem, own = steps.problem, steps.workspace.own
        self.steps = steps
        self.n_classes = problem.n_classes
        self.positions = np.arange(own.start, own.stop, dtype=np.int32)
        self.cut_off = problem.cut_off[own]
        self.values = steps.zeros()
        self.spare = steps.zeros()

        labels, labelled = problem.labels[own], problem.labelled[own]
        ground = np.where(labelled, CLAMP * np.where(steps.degree > 0, steps.degree, 1), 0)
        steps.set_system(
            ground=ground,
            mu=1,
            driven=labelled,
            source=lambda nodes: labels[nodes].toarray() * ground[nodes, None],
        )

        # A component whose labels agree has no boundary to move, and so keeps their class.
        components = LabelledComponents(problem)
        is_fixed = components.unanimous[components.of_node] & ~problem.cut_off
        fixed_class = components.mean_label.argmax(axis=1)[components.of_node]
        self.is_fixed = is_fixed[own]
        self.fixed_class = fixed_class[own][self.is_fixed]
        self.is_free = ~self.is_fixed & ~self.cut_off
        self.n_free = int(np.sum(~is_fixed & ~problem.cut_off))
        self.contested = np.flatnonzero(components.mean_label[~components.unanimous].any(axis=0))
        n_fixed = np.bincount(fixed_class[is_fixed], minlength=self.n_classes)
        room = np.maximum(proportions * np.sum(~problem.cut_off) - n_fixed, 1)[self.contested]
        self.wanted = room / room.sum()
        self.slack = np.minimum(RELATIVE_SLACK * self.wanted, MAX_SLACK)

    def _allowed(self, sample: np.ndarray) -> np.ndarray:
        """Return the class shares that the values would give, clipped to within the slack."""
        counts = np.bincount(sample.argmax(axis=1), minlength=len(self.wanted))
        shares = counts / max(len(sample), 1)
        for _ in range(CLIPPINGS):
            shares = np.clip(shares, self.wanted - self.slack, self.wanted + self.slack)
            shares /= shares.sum()
        return shares

    def offsets(self, n_sampled: int = SAMPLE_ROWS, most_steps: int = MAX_STEPS) -> np.ndarray:
        """Find the offsets that give the present values the allowed class shares."""
        is_sampled = self.is_free & (self.positions % (self.n_free // n_sampled + 1) == 0)
        own = self.steps.read(self.values, np.flatnonzero(is_sampled))[:, self.contested]
        sample = np.concatenate(self.steps.workspace.allgather(own))
        offsets = np.zeros(self.n_classes, sample.dtype)
        offsets[self.contested] = offsets_for(sample, self._allowed(sample), most_steps)
        offsets[self.contested] -= offsets[self.contested].min()
        return offsets

    def assigned(self, offsets: np.ndarray) -> np.ndarray:
        partition = np.empty(len(self.positions), np.int32)
        for block in row_blocks(len(partition), BLOCK_ROWS):
            partition[block] = (self.steps.read(self.values, block) + offsets).argmax(axis=1)
        partition[self.is_fixed] = self.fixed_class
        return partition

    def diffuse(self, partition: np.ndarray, heights: np.ndarray, n_steps: int) -> None:
        """Give each node its value from `heights` in its own class, and take random-walk steps."""
        heights = np.where(self.cut_off, 0, heights)

        def indicators(nodes: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(nodes), self.n_classes), np.float32)
            rows[np.arange(len(nodes)), partition[nodes]] = heights[nodes]
            return rows

        self.steps.overwrite(self.values, np.arange(len(partition)), indicators)
        for _ in range(n_steps):
            self.steps.jacobi(self.values, self.spare)
            self.values, self.spare = self.spare, self.values

    def _by_class(self, partition: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        own = np.bincount(partition, amounts * ~self.cut_off, minlength=self.n_classes)
        return self.steps.workspace.add_up(own)

    def _draws(self, rng: np.random.Generator) -> np.ndarray:
        """Draw for all nodes on every process, so that the draws don't depend on the ranks."""
        return rng.random(self.steps.problem.edges.n_rows, np.float32)[self.steps.workspace.own]

    def seeds(self, partition: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        """Choose about this share of the nodes as seeds, weighted to keep each class's volume."""
        share = max(share, MIN_SEEDS * len(self.contested) / self.n_free)
        is_seed = self._draws(rng) < share
        volume = self._by_class(partition, self.steps.degree)
        seeded = self._by_class(partition, self.steps.degree * is_seed)
        height = volume / np.where(seeded > 0, seeded, np.inf)
        return is_seed * height[partition] + UNSEEDED_WEIGHT

    def _received(self, partition: np.ndarray) -> np.ndarray:
        """Sum each class's present values (columns) over each part of the partition (rows)."""
        sums = np.zeros((self.n_classes, self.n_classes))
        weights = self.steps.degree * self.is_free
        for block in row_blocks(len(partition), BLOCK_ROWS):
            positions = (partition[block], np.arange(len(partition[block])))
            members = sp.csr_array((weights[block], positions), (self.n_classes, len(positions[1])))
            sums += members @ self.steps.read(self.values, block)
        return self.steps.workspace.add_up(sums)[np.ix_(self.contested, self.contested)]

    def leaks(self, partition: np.ndarray) -> np.ndarray:
        """Return the share of each class's edges that ends in each other: the normalised cut."""
        self.diffuse(partition, np.ones(len(partition)), 1)
        shares = normalize(self._received(partition), "l1")
        np.fill_diagonal(shares, 0)
        return shares

    def scrambled(
        self, partition: np.ndarray, leaks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Reassign the nodes of the two worst separated classes at random between them."""
        pair = np.array(np.unravel_index((leaks + leaks.T).argmax(), leaks.shape))
        is_second = self._draws(rng) > self.wanted[pair[0]] / self.wanted[pair].sum()
        classes = self.contested[pair].astype(np.int32)
        is_dealt = self.is_free & np.isin(partition, classes)
        return np.where(is_dealt, classes[is_second.astype(int)], partition)

    def renamed(self, partition: np.ndarray) -> np.ndarray:
        """Give each part the class of the labels nearest to it, as parts can swap as they move."""
        self.diffuse(partition, np.zeros(len(partition)), NAMING_STEPS)
        evidence = np.log(normalize(self._received(partition), "l1", axis=0) + MIN_REACH)
        differ_in_size = np.abs(np.log(self.wanted / self.wanted[:, None])) > np.log(LIKE_SIZES)
        _, names = linear_sum_assignment(np.where(differ_in_size, np.inf, -evidence))
        new_name = np.arange(self.n_classes, dtype=np.int32)
        new_name[self.contested] = self.contested[names]
        return np.where(self.is_free, new_name[partition], partition)


def _best_partition(dynamics: _Dynamics, schedule: Schedule, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    best = dynamics.assigned(dynamics.offsets())
    everywhere = np.ones(len(best))
    n_noisy = max(schedule.n_rounds - SETTLING_ROUNDS, 0)
    shares = np.geomspace(FIRST_SEED_SHARE, LAST_SEED_SHARE, n_noisy)
    best_leaks = np.array(np.inf)
    for start in range(schedule.n_starts):
        is_scrambled = start >= FIRST_SCRAMBLED_START
        partition = dynamics.scrambled(best, best_leaks, rng) if is_scrambled else best
        for round_ in range(schedule.n_rounds):
            heights = everywhere
            if start > 0 and round_ < n_noisy:
                heights = dynamics.seeds(partition, shares[round_], rng)
            dynamics.diffuse(partition, heights, schedule.n_steps)
            partition = dynamics.assigned(dynamics.offsets(ROUND_SAMPLE_ROWS, ROUND_OFFSET_STEPS))
        leaks = dynamics.leaks(partition)
        if leaks.sum() < best_leaks.sum():
            best = dynamics.renamed(partition)
            best_leaks = dynamics.leaks(best)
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
    Only `proportions` that `are_known` are then imposed exactly.
    """
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        dynamics = _Dynamics(steps, proportions)
        if not dynamics.n_free:
            return poisson
        nodes = np.arange(workspace.n_own)
        start = poisson.values
        steps.overwrite(dynamics.values, nodes, lambda nodes: start.at(dynamics.positions[nodes]))
        partition = _best_partition(dynamics, schedule, seed)
        if are_known:
            dynamics.slack[:] = 0
            for _ in range(SETTLING_ROUNDS):
                dynamics.diffuse(partition, np.ones(len(partition)), schedule.n_steps)
                partition = dynamics.assigned(dynamics.offsets())
        dynamics.diffuse(partition, np.ones(len(partition)), schedule.n_steps)
        offsets = dynamics.offsets().astype(float)
    gain = np.full(problem.n_classes, float(SHARPNESS))
    readout = Readout(base=gain * offsets, gain=gain, exponential=True)
    return replace(poisson, values=steps.assembled(dynamics.values), readout=readout, unit=1.0)
