"""SQ-Loss and Poisson learning: two Laplacian systems, solved by Jacobi steps or conjugate gradients."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop._checks import InputError, check_choice, check_number
from measureprop._threads import Team, row_blocks
from measureprop.graph.csr import degrees, frozen
from measureprop.propagation.cpu.layout import Layout, storage_name
from measureprop.propagation.cpu.linear_kernels import (
    System,
    apply_system,
    descend,
    jacobi_step,
    redirect,
)
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback, iterate
from measureprop.propagation.problem import Problem
from measureprop.propagation.solution import BLOCK, Readout, Solution
from measureprop.propagation.stopping import Limits, solve_without_underflow


@dataclass(frozen=True, kw_only=True)
class SquaredLossSettings(Limits):
    mu: float
    nu: float
    solver: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("mu", self.mu, above=0)
        check_number("nu", self.nu, at_least=0)
        check_choice("solver", self.solver, ("cg", "jacobi"))
        if self.solver == "cg" and self.dtype == "int16":
            raise InputError(
                "Conjugate gradients need more than 16 bits: use solver='jacobi' or float32."
            )


class _LinearIteration:
    """Jacobi steps, optionally after diagonally preconditioned conjugate gradients on all classes at once.

    Conjugate gradients weigh nodes by their signal and so neglect faint ones; the Jacobi steps that
    follow apply the per-node test to the true residual. A singular system gets none (`polish=False`).
    """

    def __init__(
        self,
        system: System,
        layout: Layout,
        workspace: Workspace,
        team: Team,
        limits: Limits,
        *,
        cg: bool,
        polish: bool,
    ) -> None:
        self.system, self.layout, self.workspace, self.team = system, layout, workspace, team
        self.limits, self.polish = limits, polish
        names = ("values", "residual", "direction") if cg else ("values",)
        self.arrays = {name: workspace.zeros(layout) for name in names}
        self.spare = workspace.zeros(layout)
        self.scalars: dict[str, Any] = {"phase": "start" if cg else "jacobi"}

    def _sweep(self, kernel: Any, *arguments: Any) -> np.ndarray:
        return self.workspace.sweep(self.team, self.layout, kernel, *arguments)

    def _jacobi(self, target: np.ndarray) -> bool:
        self.workspace.exchange(self.arrays["values"])
        return not self._sweep(
            jacobi_step, self.system, self.arrays["values"], target, self.limits.node_tol
        )[0]

    def _descend(self, length: float) -> tuple[bool, float]:
        arrays = (*self.arrays.values(), self.spare)
        moving, norm = self._sweep(descend, self.system, arrays, length, self.limits.node_tol)
        return bool(moving), float(norm)

    def _start(self) -> None:
        values, residual, direction = self.arrays.values()
        self._jacobi(residual)
        residual -= values
        direction[:] = residual
        norm = self._descend(0.0)[1]
        self.scalars.update(phase="cg", norm=norm, first_norm=norm)

    def _conjugate(self) -> bool:
        """One step; True when more of them would not help."""
        _, residual, direction = self.arrays.values()
        self.workspace.exchange(direction)
        curvature = self._sweep(apply_system, self.system, direction, self.spare)[0]
        if not (curvature > 0 and self.scalars["norm"] > 0):
            return True
        moving, norm = self._descend(self.scalars["norm"] / curvature)
        self._sweep(redirect, residual, direction, norm / self.scalars["norm"])
        self.scalars["norm"] = norm
        # On a singular system, iterating below the rounding error diverges.
        goal = (
            self.layout.resolution**2
            if self.polish
            else max(self.limits.tol, 8 * self.layout.resolution)
        )
        return not moving or norm <= goal**2 * self.scalars["first_norm"]

    def advance(self) -> tuple[bool, None, None]:
        if self.scalars["phase"] == "start":
            self._start()
        if self.scalars["phase"] == "cg":
            settled = self._conjugate()
            if settled and self.polish:
                self.scalars["phase"], settled = "jacobi", False
        else:
            settled = self._jacobi(self.spare)
            self.arrays["values"], self.spare = self.spare, self.arrays["values"]
        return settled and self.limits.tol > 0, None, None


def _system(
    edges: Any,
    diagonal: np.ndarray,
    driven: np.ndarray,
    source: Any,
    mu: float,
    layout: Layout,
    workspace: Workspace,
) -> System:
    """`source(nodes)` gives the right-hand side at those of this process's nodes that are `driven`."""
    nodes = np.flatnonzero(driven & (diagonal > 1e-300))
    source_row = np.full(len(diagonal), -1, np.int32)
    source_row[nodes] = np.arange(len(nodes))
    rows = workspace.allocate((len(nodes), layout.tiles, layout.width), layout.arithmetic)
    for block in row_blocks(len(nodes), BLOCK):
        rows[block] = layout.padded(source(nodes[block]) / diagonal[nodes[block], None])
    return System(edges, frozen(diagonal), source_row, rows, float(mu), layout.tiny)


def solve_squared_loss(
    problem: Problem,
    settings: SquaredLossSettings,
    workspace: Workspace,
    init: Solution | None = None,
    callback: Callback | None = None,
) -> Solution:
    if init is not None and (
        type(init) is not Solution or init._problem.labels.shape != problem.labels.shape
    ):
        raise InputError("init must be an SQ-Loss solution with the same nodes and classes.")
    edges = workspace.take_part(problem.edges)
    labels, labelled = problem.labels[workspace.own], problem.labelled[workspace.own]
    diagonal = labelled + settings.nu + settings.mu * degrees(edges)
    per_node = problem.prior.ndim == 2

    def source(nodes: np.ndarray) -> np.ndarray:
        pull = labels[nodes].toarray() - labelled[nodes, None] * problem.centre
        return (
            pull + settings.nu * (problem.prior[workspace.own][nodes] - problem.centre)
            if per_node
            else pull
        )

    def solve(settings: SquaredLossSettings) -> Solution:
        layout = Layout(problem.n_classes, settings.dtype)
        system = _system(
            edges, diagonal, labelled | per_node, source, settings.mu, layout, workspace
        )
        with Team(workspace.n_threads) as team:
            state = _LinearIteration(
                system, layout, workspace, team, settings, cg=settings.solver == "cg", polish=True
            )
            if init is not None:
                init._copy_into(
                    state.arrays["values"], layout, init._rows(), workspace.own, problem
                )
            n_iter, settled = iterate(
                state,
                workspace,
                max_iter=settings.max_iter,
                callback=callback,
                problem=lambda: problem.key(asdict(settings)),
            )
        readout = Readout(problem.centre, np.ones(problem.n_classes))
        values = workspace.assemble(state.arrays["values"][: workspace.n_own])
        return Solution(problem, layout, values, readout, n_iter, settled)

    return solve_without_underflow(solve, settings, workspace)


def solve_poisson(
    problem: Problem, limits: Limits, workspace: Workspace, callback: Callback | None = None
) -> Solution:
    """Solve L u = r - mean(r) in each component, with the degree-weighted mean of u at zero."""
    layout = Layout(problem.n_classes, limits.dtype)
    nodes = np.flatnonzero(problem.labelled)
    names, home = np.unique(problem.component[nodes], return_inverse=True)
    label_mean = sp.csr_array(
        (1 / np.bincount(home)[home], (home, nodes)), (len(names), len(problem.labelled))
    )
    label_mean = (label_mean @ problem.labels).toarray()
    part = np.minimum(np.searchsorted(names, problem.component), len(names) - 1)

    edges = workspace.take_part(problem.edges)
    own, degree = workspace.own, degrees(edges)
    labels, part, within = problem.labels[own], part[own], ~problem.cut_off[own]
    system = _system(
        edges,
        degree,
        problem.labelled[own],
        lambda i: labels[i].toarray() - label_mean[part[i]],
        1,
        layout,
        workspace,
    )
    with Team(workspace.n_threads) as team:
        state = _LinearIteration(system, layout, workspace, team, limits, cg=True, polish=False)
        n_iter, settled = iterate(
            state,
            workspace,
            max_iter=limits.max_iter,
            callback=callback,
            problem=lambda: problem.key(asdict(limits)),
        )

    # The iteration keeps each component's degree-weighted mean at zero. Where a component's labels all
    # agree there is no source and u is zero, so it takes those labels instead.
    values, blocks = state.arrays["values"][: workspace.n_own], row_blocks(workspace.n_own, BLOCK)
    peaks = [np.abs(layout.unpacked(values[block])).max(axis=1) @ degree[block] for block in blocks]
    peak, volume = np.sum(workspace.from_all([sum(peaks), degree.sum()]), axis=0)
    scale = peak / volume if peak > 0 else 1.0
    disagreement = np.zeros(len(names))
    for block in row_blocks(len(nodes), BLOCK):
        differences = np.abs(problem.labels[nodes[block]].toarray() - label_mean[home[block]])
        np.add.at(disagreement, home[block], differences.max(axis=1))
    for block in blocks:
        unanimous = block.start + np.flatnonzero(
            within[block] & (disagreement[part[block]] < 1e-12)
        )
        values[unanimous] = layout.packed(
            scale * (label_mean[part[unanimous]] - 1 / problem.n_classes)
        )
    readout = Readout(
        np.zeros(problem.n_classes), np.full(problem.n_classes, 4 / scale), exponential=True
    )
    return Solution(problem, layout, workspace.assemble(values), readout, n_iter, settled)


def squared_loss(
    W: Any,
    R: Any,
    *,
    mu: float = 0.01,
    nu: float = 1e-4,
    prior: Any = None,
    tol: float = 1e-5,
    max_iter: int = 1000,
    dtype: Any = "float32",
    n_threads: int | None = None,
    solver: str = "cg",
    schedule: str = "blocked",
    init: Solution | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Minimise sum |p_i - r_i|^2 + mu trace(p' L p) + nu sum |p_i - prior|^2.

    `solver` is "cg" (preconditioned conjugate gradients) or "jacobi" (the paper's iteration).
    The other parameters are those of `measure_propagation`.
    """
    settings = SquaredLossSettings(
        mu=mu, nu=nu, tol=tol, max_iter=max_iter, dtype=storage_name(dtype), solver=solver
    )
    return solve_squared_loss(
        Problem.checked(W, R, prior), settings, Workspace(n_threads, schedule), init, callback
    )
