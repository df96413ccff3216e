"""Preparing a solver's problem and workspace, from a graph and labels in the caller's order."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import iter_sorted_windows
from measureprop.graph.stored import StoredGraph
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.mpi import MpiWorkspace
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import SolverSettings
from measureprop.runtime import Runtime
from measureprop.runtime.plan import Footprint, Plan
from measureprop.runtime.threads import row_blocks

PRIOR_WINDOW = 1 << 22  # Priors are computed for this many consecutive input rows at a time.


def estimate_footprint(
    settings: SolverSettings, n_classes: int, *, node_priors: bool = False, warm_start: bool = False
) -> Footprint:
    """Return the bytes that a solver with these settings needs for each node."""
    layout = Layout(max(n_classes, 2), settings.dtype)
    other_row_bytes = 0
    if node_priors:
        other_row_bytes += (
            2 * layout.n_classes * layout.arithmetic.itemsize
        )  # as given, and in tiles
    if warm_start:
        other_row_bytes += 2 * layout.row_bytes
    return Footprint(
        n_arrays=settings.n_arrays,
        array_row_bytes=layout.row_bytes,
        other_row_bytes=other_row_bytes,
        float64_row_bytes=Layout(layout.n_classes, "float64").row_bytes,
    )


def make_workspace(runtime: Runtime, plan: Plan, schedule: str = "blocked") -> Workspace:
    """Make the workspace in which a solver follows this plan."""
    make: Callable[..., Workspace] = Workspace
    if runtime.comm is not None:
        make = partial(MpiWorkspace, comm=runtime.comm, common=runtime.scratch_path)
    return make(
        n_threads=runtime.threads,
        schedule=schedule,
        folder=runtime.scratch_path if plan.solves_on_disk else None,
        graph_folder=runtime.scratch_path if plan.coarsens_on_disk else None,
        has_room_for_float64=plan.has_room_for_float64,
        n_pieces=plan.n_pieces,
        window_rows=plan.window_rows if plan.n_pieces > 1 else None,
        checkpoints=runtime.checkpoint_path,
        checkpoint_seconds=runtime.checkpoint_seconds or 0.0,
    )


def _compute_node_priors(
    compute_priors: Callable[[np.ndarray], np.ndarray],
    graph: StoredGraph,
    layout: Layout,
    workspace: Workspace,
) -> np.ndarray:
    """Compute the priors of this process's own nodes in row order, and assemble them."""
    own = workspace.find_own_nodes(graph.edges)
    nodes = graph.order.to_nodes(np.arange(own.start, own.stop, dtype=np.int32))
    prior = workspace.allocate((len(nodes), layout.n_classes), layout.arithmetic)
    for window in iter_sorted_windows(nodes, PRIOR_WINDOW):
        for block in row_blocks(len(window), layout.block_rows):
            prior[window[block]] = compute_priors(nodes[window[block]])
    return workspace.assemble(prior)


def make_problem(
    graph: StoredGraph,
    labels: sp.csr_array,
    prior: np.ndarray | Callable[[np.ndarray], np.ndarray],
    settings: SolverSettings,
    workspace: Workspace,
) -> Problem:
    """Put a problem in stored order. `prior` may be a function from nodes to their priors."""
    if isinstance(prior, np.ndarray):
        stored = prior if prior.ndim == 1 else graph.order.to_stored(prior)
    else:
        stored = _compute_node_priors(
            prior, graph, Layout(labels.shape[1], settings.dtype), workspace
        )
    return Problem(graph, graph.order.to_stored(labels), stored)
