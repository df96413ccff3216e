"""Threshold dynamics (the MBO scheme): diffuse the classes, assign them under their sizes, repeat.

That lowers the cut between the classes, but stops in the nearest minimum. So further starts diffuse
only a few random seeds of each class, more in each round, and the start with the least cut wins.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from measureprop._progress import report_progress
from measureprop._proportions import MOST_STEPS, SAMPLE_ROWS, offsets_for
from measureprop._threads import Team, row_blocks
from measureprop.posterior import BLOCK_ROWS
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.linear import LabelledComponents
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.propagation.solution import Readout, Solution

FIRST_SEED_SHARE = 0.002  # of the nodes
LAST_SEED_SHARE = 0.05
LEAST_SEEDS = 10  # for a class of the mean size
UNSEEDED_SAY = 0.05  # of the mean signal: a node that no seed reaches keeps its class
SETTLING_ROUNDS = 3  # without noise, at the end of each start
ROUND_SAMPLE_ROWS = 5000  # within the rounds, sizes need only be roughly right
ROUND_OFFSET_STEPS = 12
CLAMP = 1e9  # a label's weight against its neighbours'
SHARPNESS = 4  # a row's values lie between 0 and 1; so much of them enters the softmax


class Schedule(NamedTuple):
    """`PoissonMBO` explains each."""

    n_starts: int
    n_rounds: int
    n_steps: int


class _Dynamics:
    """The rounds, on one process's nodes. A partition is an array of their classes."""

    def __init__(self, steps: LinearSteps, proportions: np.ndarray) -> None:
        problem, own = steps.problem, steps.workspace.own
        self.steps = steps
        self.n_classes = problem.n_classes
        self.places = np.arange(own.start, own.stop, dtype=np.int32)
        self.cut_off = problem.cut_off[own]
        self.values = steps.zeros()
        self.spare = steps.zeros()

        labels, labelled = problem.labels[own], problem.labelled[own]
        diagonal = np.where(labelled, CLAMP * np.where(steps.degree > 0, steps.degree, 1), 0)
        diagonal += steps.degree
        steps.set_system(
            diagonal=diagonal,
            mu=1,
            driven=labelled,
            source=lambda nodes: labels[nodes].toarray() * diagonal[nodes, None],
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

    def offsets(self, n_sampled: int = SAMPLE_ROWS, most_steps: int = MOST_STEPS) -> np.ndarray:
        """For the present values. A class without a label among the free nodes gets the least."""
        is_sampled = self.is_free & (self.places % (self.n_free // n_sampled + 1) == 0)
        own = self.steps.read(self.values, np.flatnonzero(is_sampled))[:, self.contested]
        sample = np.concatenate(self.steps.workspace.from_all(own))
        offsets = np.zeros(self.n_classes, sample.dtype)
        offsets[self.contested] = offsets_for(sample, self.wanted, most_steps)
        offsets[self.contested] -= offsets[self.contested].min()
        return offsets

    def assigned(self, offsets: np.ndarray) -> np.ndarray:
        partition = np.empty(len(self.places), np.int32)
        for block in row_blocks(len(partition), BLOCK_ROWS):
            partition[block] = (self.steps.read(self.values, block) + offsets).argmax(axis=1)
        partition[self.is_fixed] = self.fixed_class
        return partition

    def diffuse(self, partition: np.ndarray, heights: np.ndarray, n_steps: int) -> None:
        """Start each node at its height in its own class, and walk."""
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

    def seeds(self, partition: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        """Heights for about this share of the nodes, which give each class its due weight."""
        share = max(share, LEAST_SEEDS * len(self.contested) / self.n_free)
        # Every process draws for all nodes, so that the seeds don't depend on the ranks.
        draws = rng.random(self.steps.problem.edges.n_rows, np.float32)
        is_seed = draws[self.steps.workspace.own] < share
        volume = self._by_class(partition, self.steps.degree)
        seeded = self._by_class(partition, self.steps.degree * is_seed)
        height = volume / np.where(seeded > 0, seeded, np.inf)
        return is_seed * height[partition] + UNSEEDED_SAY

    def normalised_cut(self, partition: np.ndarray) -> float:
        """The sum over the classes of the share of their edges' weight that leaves them."""
        self.diffuse(partition, np.ones(len(partition)), 1)
        staying = np.empty(len(partition))
        for block in row_blocks(len(partition), BLOCK_ROWS):
            rows = self.steps.read(self.values, block)
            staying[block] = rows[np.arange(len(rows)), partition[block]]
        volume = self._by_class(partition, self.steps.degree)
        inner = self._by_class(partition, self.steps.degree * staying)
        return float(np.sum(1 - inner / np.where(volume > 0, volume, np.inf)))


def _best_partition(dynamics: _Dynamics, schedule: Schedule, seed: int) -> np.ndarray:
    first = dynamics.assigned(dynamics.offsets())
    rng = np.random.default_rng(seed)
    everywhere = np.ones(len(first))
    n_noisy = max(schedule.n_rounds - SETTLING_ROUNDS, 0)
    shares = np.geomspace(FIRST_SEED_SHARE, LAST_SEED_SHARE, n_noisy)
    best, least_cut = first, np.inf
    for start in range(schedule.n_starts):
        partition = first
        for round_ in range(schedule.n_rounds):
            heights = everywhere
            if start > 0 and round_ < n_noisy:
                heights = dynamics.seeds(partition, shares[round_], rng)
            dynamics.diffuse(partition, heights, schedule.n_steps)
            partition = dynamics.assigned(dynamics.offsets(ROUND_SAMPLE_ROWS, ROUND_OFFSET_STEPS))
        cut = dynamics.normalised_cut(partition)
        if cut < least_cut:
            best, least_cut = partition, cut
        report_progress("starts", start + 1, schedule.n_starts)
    return best


def solve_thresholds(
    problem: Problem,
    poisson: Solution,
    *,
    proportions: np.ndarray,
    schedule: Schedule,
    seed: int,
    settings: PoissonSettings,
    workspace: Workspace,
) -> Solution:
    """From Poisson learning's solution to the best partition, diffused once more."""
    with Team(workspace.n_threads) as team:
        steps = LinearSteps(problem, settings, workspace, team)
        dynamics = _Dynamics(steps, proportions)
        if not dynamics.n_free:
            return poisson
        nodes = np.arange(workspace.n_own)
        steps.overwrite(
            dynamics.values, nodes, lambda nodes: poisson.values.at(dynamics.places[nodes])
        )
        partition = _best_partition(dynamics, schedule, seed)
        dynamics.diffuse(partition, np.ones(len(partition)), schedule.n_steps)
        offsets = dynamics.offsets().astype(float)
    gain = np.full(problem.n_classes, float(SHARPNESS))
    return replace(
        poisson,
        values=steps.assembled(dynamics.values),
        readout=Readout(base=gain * offsets, gain=gain, exponential=True),
        unit=1.0,
    )
