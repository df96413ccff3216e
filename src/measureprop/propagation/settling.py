"""The stopping rule of `mean_tol`, which tests the nodes' mean change and not the largest one."""

import numpy as np

from measureprop.propagation.cpu.passes import Passes
from measureprop.propagation.cpu.unreached import find_zero_rows
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import DEFAULT_TOL, SolverSettings
from measureprop.propagation.state import Iteration

# The mean is taken over evenly spaced nodes. There are fewer of them with many classes, so that the
# sample has about SAMPLE_VALUES numbers.
MIN_SAMPLE_NODES = 500
MAX_SAMPLE_NODES = 2000
SAMPLE_VALUES = 100_000
# The first steps from a warm start are small even far from the solution, so they never end a solve.
MIN_ITERATIONS = 4
# A solve that has needed more iterations converges more slowly. So the change that remains is
# estimated as the last change times max(1, n_iter / 10). The divisor was fitted on
# nearest-neighbour graphs.
ITERATIONS_PER_REMAINING_STEP = 10


def stops_on_mean(problem: Problem, settings: SolverSettings) -> bool:
    """Return whether `mean_tol` applies.

    A user who lowers `tol` wants that precision at every node. On a small graph, the test would
    cost as much as an iteration.
    """
    is_wanted = settings.mean_tol > 0 and settings.tol >= DEFAULT_TOL
    return is_wanted and settings.is_accelerated and problem.edges.n_rows > MAX_SAMPLE_NODES


class Settling:
    """Tests `mean_tol` on a sample of the nodes. It keeps one step, and so needs no checkpoint."""

    def __init__(self, state: Iteration, passes: Passes) -> None:
        self.state = state
        self.passes = passes
        problem, own = passes.problem, passes.workspace.own
        self.needs_signal = ~(problem.cut_off | problem.labelled)[own]
        size = np.clip(SAMPLE_VALUES // problem.n_classes, MIN_SAMPLE_NODES, MAX_SAMPLE_NODES)
        stride = problem.edges.n_rows // size
        # All ranks together take the nodes that one process would. Labelled nodes converge first
        # and would lower the mean, so they are left out.
        nodes = np.arange(-own.start % stride, len(self.needs_signal), stride)
        self.nodes = nodes[self.needs_signal[nodes]]
        self.sample = self._read_sample()

    def _read_sample(self) -> np.ndarray:
        """Return each value minus its row's largest, as a shift of a whole row changes nothing."""
        rows = self.passes.layout.unpack(self.state.iterate[self.nodes])
        return rows - rows.max(axis=1, keepdims=True)

    def _measure_change(self) -> float:
        """Return the mean change relative to a row's range. A change of class counts as 1."""
        old, new = self.sample, self._read_sample()
        self.sample = new
        change, signal = np.abs(new - old).max(axis=1), -new.min(axis=1)
        is_partial = (change < signal) & (new.argmax(axis=1) == old.argmax(axis=1))
        shares = np.divide(change, signal, out=np.ones(len(new)), where=is_partial)
        shares = np.concatenate(self.passes.workspace.allgather(shares))
        return float(shares.mean()) if len(shares) else 1.0

    def _has_reached_all_nodes(self) -> bool:
        is_zero = find_zero_rows(self.state.iterate[: len(self.needs_signal)], self.passes.layout)
        return not any(self.passes.workspace.allgather((is_zero & self.needs_signal).any()))

    def has_settled(self, n_iter: int) -> bool:
        """Test the iterate. It must be called after every iteration, on all ranks."""
        remaining = self._measure_change() * max(n_iter / ITERATIONS_PER_REMAINING_STEP, 1)
        # A restart of conjugate gradients changes nothing, which is no sign of convergence.
        is_small = 0 < remaining <= self.passes.settings.mean_tol
        return is_small and n_iter >= MIN_ITERATIONS and self._has_reached_all_nodes()
