"""What all solvers need in order to run kernels over one process's part of a problem."""

from collections import defaultdict
from collections.abc import Callable
from threading import get_ident

import numpy as np

from measureprop.graph.csr import degrees, read_only
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings
from measureprop.runtime.threads import Team


class Passes:
    """A process's own edges, the layout of its rows, and the threads that pass over them."""

    def __init__(
        self, problem: Problem, settings: SolverSettings, workspace: Workspace, team: Team
    ) -> None:
        self.problem = problem
        self.settings = settings
        self.workspace = workspace
        self.team = team
        self.layout = Layout(problem.n_classes, settings.dtype)
        self.edges = workspace.partition(problem.edges)
        self.degree = read_only(degrees(self.edges))
        self._scratch_by_thread: dict[int, np.ndarray] = defaultdict(self.layout.allocate_scratch)

    def allocate_rows(self) -> np.ndarray:
        """Return zeros in the storage type, with a row for each own node and each halo node."""
        return self.workspace.allocate(
            self.layout.shape(self.workspace.n_stored), self.layout.storage
        )

    def allocate_tiles(self, n_rows: int) -> np.ndarray:
        """Return `n_rows` rows of zeros in the type of the arithmetic."""
        layout = self.layout
        return self.workspace.allocate((n_rows, layout.tiles, layout.width), layout.arithmetic)

    def sweep(
        self,
        kernel: Callable[..., tuple[float, ...]],
        *arguments: object,
        combine: Callable[..., np.ndarray] = np.sum,
    ) -> list[float]:
        """Run a row kernel over the own rows, and combine its results over tasks and processes."""

        def run(rows: range) -> tuple[float, ...]:
            row_range = rows.start, rows.stop, rows.step
            scratch = self._scratch_by_thread[get_ident()]
            return kernel(self.layout.tile_type, *arguments, scratch, row_range)

        own_results = combine(self.workspace.run_tasks(self.team, run), axis=0)
        return combine(self.workspace.allgather(own_results), axis=0).tolist()
