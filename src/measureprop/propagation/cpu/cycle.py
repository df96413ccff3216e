"""One multigrid W-cycle over the coarse levels, with Gauss-Seidel as the smoother.

Each class has its own system, in which edge weights and diagonal terms are scaled by the class's
density in the aggregate. The linear solvers pass densities of 1.
"""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import TileType, add_to, row_kernel
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.runtime.simd import broadcast, load, maximum, minimum, multiply_add, store
from measureprop.runtime.threads import inlined

# A piecewise constant correction underestimates a smooth error, so it is multiplied by this. The
# factor must stay below 2, or two visits of a level could amplify the error.
OVERCORRECTION = 1.7
# Aggregation overestimates the Laplacian's part of the matrix. The diagonal terms are multiplied by
# this to match, or corrections would decay more slowly with distance than the solution does.
DIAGONAL_FACTOR = 6.0
# A level is visited twice only if it takes this many times less work than the finer one. A ratio
# above 2 keeps the cost of a cycle linear in the size of the first level.
MIN_WORK_RATIO = 3
DOWN, UP = range(2)
CycleArrays = tuple[np.ndarray, ...]  # the right-hand side, the densities and the solution


class Cycle(NamedTuple):
    """The coarse levels, and the order in which a cycle visits them."""

    edges: Csr
    parent: np.ndarray
    diagonal_term: np.ndarray
    starts: np.ndarray
    overcorrection: np.ndarray  # for each level, the factor of the correction that it receives
    visits: np.ndarray  # Each row holds a level, and DOWN or UP.


def plan_cycle(hierarchy: Hierarchy) -> Cycle:
    """Plan a W-cycle, in which a level that has hardly shrunk is visited only once."""
    work = np.diff(hierarchy.edges.indptr[hierarchy.starts] + hierarchy.starts)
    is_repeated = np.append(False, work[:-1] >= MIN_WORK_RATIO * work[1:])
    visits: list[tuple[int, int]] = []
    for level in reversed(range(len(work))):
        visits = [(level, DOWN), *visits, (level, UP)] * (2 if is_repeated[level] else 1)
    return Cycle(
        edges=hierarchy.edges,
        parent=hierarchy.parent,
        diagonal_term=DIAGONAL_FACTOR * hierarchy.diagonal_term,
        starts=np.array([*hierarchy.starts, hierarchy.starts[-1]]),  # An empty level comes last.
        overcorrection=np.where(is_repeated, OVERCORRECTION, 1.0),
        visits=np.array(visits),
    )


@inlined
def _compute_residual(
    tile_type: TileType, cycle: Cycle, arrays: CycleArrays, i: int
) -> tuple[Any, Any]:
    """Return a node's residual and its diagonal entry.

    The sum is over differences between neighbours, so that a weak edge's term isn't rounded away.
    """
    rhs, densities, solution = arrays
    indptr, indices, weights = cycle.edges
    density, own = load(tile_type, densities, i, 0), load(tile_type, solution, i, 0)
    diagonal = density * cycle.diagonal_term[i]
    residual = load(tile_type, rhs, i, 0) - diagonal * own
    for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
        j = indices[edge]
        weight = (density + load(tile_type, densities, j, 0)) * (np.float32(0.5) * weights[edge])
        residual = multiply_add(weight, load(tile_type, solution, j, 0) - own, residual)
        diagonal = diagonal + weight
    return residual, diagonal


@inlined
def _relax(tile_type: TileType, cycle: Cycle, arrays: CycleArrays, i: int, tiny: float) -> None:
    residual, diagonal = _compute_residual(tile_type, cycle, arrays, i)
    diagonal = maximum(diagonal, tiny)
    # A node that stands for a whole component may have a zero diagonal. It is then not updated.
    has_diagonal = minimum(diagonal - tiny, tiny) / tiny
    add_to(tile_type, residual * has_diagonal / diagonal, arrays[2], i, 0)


@inlined
def _restrict(tile_type: TileType, cycle: Cycle, arrays: CycleArrays, level: int) -> None:
    rhs, _, solution = arrays
    for node in range(cycle.starts[level + 1], cycle.starts[level + 2]):
        store(broadcast(tile_type, 0), rhs, node, 0)
        store(broadcast(tile_type, 0), solution, node, 0)
    for i in range(cycle.starts[level], cycle.starts[level + 1]):
        parent = cycle.parent[i]
        if parent >= 0:
            residual, _ = _compute_residual(tile_type, cycle, arrays, i)
            add_to(tile_type, residual, rhs, parent, 0)


@inlined
def _prolong(tile_type: TileType, cycle: Cycle, solution: np.ndarray, level: int) -> None:
    for i in range(cycle.starts[level], cycle.starts[level + 1]):
        if cycle.parent[i] >= 0:
            correction = load(tile_type, solution, cycle.parent[i], 0) * cycle.overcorrection[level]
            add_to(tile_type, correction, solution, i, 0)


@row_kernel
def run_cycle(tile_type: TileType, cycle: Cycle, arrays: CycleArrays, tiny: float) -> None:
    """Solve the first level's system approximately, given its right-hand side and densities.

    The arrays have one tile and a row for each node of every level. All other entries must be zero.
    """
    _, densities, solution = arrays
    # A coarser node takes the largest density of its members, which errs towards a shorter step.
    for node in range(len(cycle.parent)):
        parent = cycle.parent[node]
        if parent >= 0:
            so_far = load(tile_type, densities, parent, 0)
            store(maximum(load(tile_type, densities, node, 0), so_far), densities, parent, 0)
    for visit in range(len(cycle.visits)):
        level, is_up = cycle.visits[visit, 0], cycle.visits[visit, 1] == UP
        start, stop = cycle.starts[level], cycle.starts[level + 1]
        if is_up:
            _prolong(tile_type, cycle, solution, level)
        # Post-smoothing runs backwards, so the cycle is symmetric, as conjugate gradients require.
        for step in range(stop - start):
            _relax(tile_type, cycle, arrays, stop - 1 - step if is_up else start + step, tiny)
        if not is_up:
            _restrict(tile_type, cycle, arrays, level)
