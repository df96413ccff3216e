"""One multigrid cycle over a hierarchy's levels, with Gauss-Seidel as the smoother.

Each class has a density at each node, which multiplies the holds and the weights.
"""

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import TileType, row_kernel
from measureprop.propagation.hierarchy import Hierarchy
from measureprop.runtime.lanes import filled, load, maximum, minimum, store, times_plus
from measureprop.runtime.threads import inlined

# A correction that is constant on aggregates falls short of a smooth error, so it is stretched.
# Below 2, two visits of a level still never overshoot.
STRETCH = 1.7
# Aggregates make the edges stiffer than they are, so that a correction would reach further than the
# signal does, and swamp it. Firmer holds make up for that.
HOLD_FACTOR = 6.0
CHEAP_LEVEL = 3  # A level is visited twice if it has this many times fewer edges than the last.
DOWN, UP = range(2)
Arrays = tuple[np.ndarray, ...]  # the gradients, the densities and the shifts


class Cycle(NamedTuple):
    """The levels, and the order in which they are visited."""

    edges: Csr
    parent: np.ndarray
    hold: np.ndarray
    starts: np.ndarray
    stretches: np.ndarray  # for each level, the factor of the correction from above
    visits: np.ndarray  # rows of a level, and DOWN or UP


def cycle_of(hierarchy: Hierarchy) -> Cycle:
    """Plan a W-cycle, in which a level that has hardly shrunk is visited only once."""
    starts = np.array([*hierarchy.starts, hierarchy.starts[-1]])
    work = np.diff(hierarchy.edges.indptr[hierarchy.starts] + hierarchy.starts)
    is_twice = np.append(False, work[:-1] >= CHEAP_LEVEL * work[1:])
    visits: list[tuple[int, int]] = []
    for level in reversed(range(len(work))):
        visits = [(level, DOWN), *visits, (level, UP)] * (2 if is_twice[level] else 1)
    stretches = np.where(is_twice, STRETCH, 1.0)
    edges, parent, hold = hierarchy.edges, hierarchy.parent, HOLD_FACTOR * hierarchy.hold
    return Cycle(edges, parent, hold, starts, stretches, np.array(visits))


@inlined
def _imbalance(tile_type: TileType, cycle: Cycle, arrays: Arrays, i: int) -> tuple[Any, Any]:
    """Return a node's residual and its diagonal. Differences keep a weak edge's flow exact."""
    gradients, densities, shifts = arrays
    indptr, indices, weights = cycle.edges
    density, shift = load(tile_type, densities, i, 0), load(tile_type, shifts, i, 0)
    diagonal = density * cycle.hold[i]
    residual = load(tile_type, gradients, i, 0) - diagonal * shift
    for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
        j = indices[edge]
        weight = (density + load(tile_type, densities, j, 0)) * (np.float32(0.5) * weights[edge])
        residual = times_plus(weight, load(tile_type, shifts, j, 0) - shift, residual)
        diagonal = diagonal + weight
    return residual, diagonal


@inlined
def _relax(tile_type: TileType, cycle: Cycle, arrays: Arrays, i: int, tiny: float) -> None:
    shifts = arrays[2]
    residual, diagonal = _imbalance(tile_type, cycle, arrays, i)
    diagonal = maximum(diagonal, tiny)
    # A whole component without a hold has no diagonal, and stays where it is.
    moves = minimum(diagonal - tiny, tiny) / tiny
    store(load(tile_type, shifts, i, 0) + residual * moves / diagonal, shifts, i, 0)


@inlined
def _restrict(tile_type: TileType, cycle: Cycle, arrays: Arrays, level: int) -> None:
    gradients, _, shifts = arrays
    for node in range(cycle.starts[level + 1], cycle.starts[level + 2]):
        store(filled(tile_type, 0), gradients, node, 0)
        store(filled(tile_type, 0), shifts, node, 0)
    for i in range(cycle.starts[level], cycle.starts[level + 1]):
        above = cycle.parent[i]
        if above >= 0:
            residual, _ = _imbalance(tile_type, cycle, arrays, i)
            store(load(tile_type, gradients, above, 0) + residual, gradients, above, 0)


@inlined
def _prolong(tile_type: TileType, cycle: Cycle, shifts: np.ndarray, level: int) -> None:
    for i in range(cycle.starts[level], cycle.starts[level + 1]):
        if cycle.parent[i] >= 0:
            added = load(tile_type, shifts, cycle.parent[i], 0) * cycle.stretches[level]
            store(load(tile_type, shifts, i, 0) + added, shifts, i, 0)


@row_kernel
def run_cycle(tile_type: TileType, cycle: Cycle, arrays: Arrays, tiny: float) -> None:
    """Solve roughly for the first level's shifts, given its gradients and densities.

    The arrays have one tile. All else in them comes in as zero.
    """
    _, densities, shifts = arrays
    # The largest density errs towards a stiffer level, and so a shorter step.
    for node in range(len(cycle.parent)):
        above = cycle.parent[node]
        if above >= 0:
            so_far = load(tile_type, densities, above, 0)
            store(maximum(load(tile_type, densities, node, 0), so_far), densities, above, 0)
    for visit in range(len(cycle.visits)):
        level, is_up = cycle.visits[visit, 0], cycle.visits[visit, 1] == UP
        start, stop = cycle.starts[level], cycle.starts[level + 1]
        if is_up:
            _prolong(tile_type, cycle, shifts, level)
        for step in range(stop - start):
            _relax(tile_type, cycle, arrays, stop - 1 - step if is_up else start + step, tiny)
        if not is_up:
            _restrict(tile_type, cycle, arrays, level)
