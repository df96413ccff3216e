"""The setup phase of algebraic multigrid with unsmoothed aggregation; see docs/methods.md.

The matrix is L + diag(diagonal_term), where L is the graph's Laplacian, and a node's diagonal term
is the weight of its label and of the prior. The prolongator P is constant on each aggregate. So
the Galerkin operator P' A P has the same form, with sums of edge weights and of diagonal terms.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from measureprop.graph.aggregation import contract_graph, group_nodes
from measureprop.graph.csr import Allocate, Csr, degrees
from measureprop.runtime.threads import compiled

# Strength of connection: a strong edge has at least this share of the weight of the heaviest edge
# at one of its ends. Aggregates grow only along strong edges.
STRENGTH_THRESHOLD = 0.4
# An aggregate's conductance is the share of its members' weight that leads out of it. Below this
# bound it stops growing, because its error decays slowly and needs a coarse unknown of its own.
MIN_CONDUCTANCE = 0.15
CONDUCTANCE_FLOOR = 1e-4  # That bound is lowered as far as this if a level has too many nodes.
MIN_EDGE_BUDGET = 2000  # The first level may have this many edges, however small the graph is.
COARSENING_RATIO = 4  # Each further level has this many times fewer edges than the one before.
# While a level exceeds its edge budget by this factor, aggregation takes whole neighbourhoods
# instead of pairs of nodes.
AGGRESSIVE_COARSENING_RATIO = 4
STAGNATION_RATIO = 0.9  # Aggregation has stagnated if a round leaves this share of the nodes.
# Coarsening ends when each diagonal term is at least this share of its node's degree. The smoother
# alone then converges quickly.
MIN_DOMINANCE = 0.08
UNASSIGNED, EXCLUDED = -1, -2  # the values that `group_nodes` takes in place of an aggregate


@compiled
def _find_max_weights(edges: Csr, max_weights: np.ndarray) -> None:
    for i in range(len(max_weights)):
        weight = 0.0
        for edge in range(np.uint64(edges.indptr[i]), np.uint64(edges.indptr[i + 1])):
            weight = max(weight, edges.data[edge] * (edges.indices[edge] != i))
        max_weights[i] = weight


def _restrict(values: np.ndarray, aggregate: np.ndarray, n_aggregates: int) -> np.ndarray:
    """Sum the values of each aggregate's members. Nodes with a negative aggregate are skipped."""
    return np.bincount(aggregate - EXCLUDED, values, n_aggregates - EXCLUDED)[-EXCLUDED:]


class Level(NamedTuple):
    """The matrix of one level, which may be the graph itself."""

    edges: Csr
    degree: np.ndarray  # the weight of each node's edges on this level
    diagonal_term: np.ndarray
    volume: np.ndarray  # the summed degrees of the graph's nodes that each node stands for

    @property
    def is_dominant(self) -> np.ndarray:
        return self.diagonal_term >= MIN_DOMINANCE * self.degree

    def coarsen(self, aggregate: np.ndarray, size: int, scale: float, allocate: Allocate) -> Level:
        """Return the Galerkin operator on `size` aggregates, multiplied by `scale`."""
        edges = contract_graph(self.edges, aggregate, size, scale, allocate)
        diagonal_term = scale * _restrict(self.diagonal_term, aggregate, size)
        volume = scale * _restrict(self.volume, aggregate, size)
        return Level(edges, degrees(edges), diagonal_term, volume)

    def bound_eigenvalue(self, nodes: np.ndarray) -> tuple[float, float]:
        """Return Cheeger's lower and upper bounds, from the cut around each of the masked nodes."""
        nodes = nodes & (self.degree + self.diagonal_term > 0)
        cut, term = (part[nodes] / self.volume[nodes] for part in (self.degree, self.diagonal_term))
        return float((term + cut**2).min(initial=1)), float((term + cut).min(initial=1))


class LevelBudget(NamedTuple):
    """The size that aggregation should bring a level down to."""

    max_edges: float
    max_nodes: float


@dataclass(frozen=True)
class Hierarchy:
    """The coarse levels. Their nodes are numbered consecutively, from the finest level on."""

    aggregate: np.ndarray  # each graph node's aggregate on the first level, or a negative number
    edges: Csr
    parent: np.ndarray  # each coarse node's aggregate on the next level, or a negative number
    starts: list[int]  # the first node of each level, followed by the total number of nodes
    diagonal_term: np.ndarray
    volume: np.ndarray  # of the first level's nodes
    unit: float  # Weights, diagonal terms and volumes are the graph's, divided by this.
    # Estimated bounds on the smallest eigenvalue of the diagonally scaled matrix. That eigenvalue
    # is the share of the slowest error that one plain step removes.
    eigenvalue_lower: float
    eigenvalue_upper: float

    @property
    def n_aggregates(self) -> int:
        return self.starts[1]

    @property
    def mean_aggregate_size(self) -> float:
        return int(np.count_nonzero(self.aggregate >= 0)) / self.n_aggregates


def _aggregate_once(
    level: Level, weight: np.ndarray, min_conductance: float, is_aggressive: bool, out: np.ndarray
) -> int:
    """Merge nodes along strong edges, write their aggregates to `out`, and return the count."""
    stays_alone = level.degree + level.diagonal_term < min_conductance * weight
    threshold = np.empty(len(weight))
    _find_max_weights(level.edges, threshold)
    threshold *= STRENGTH_THRESHOLD
    threshold[stays_alone] = np.inf
    weight = np.where(stays_alone, np.inf, weight)
    return group_nodes(level.edges, weight, threshold, is_aggressive, out)


def _build_next_level(
    level: Level, is_included: np.ndarray, budget: LevelBudget, scale: float, allocate: Allocate
) -> tuple[np.ndarray, Level]:
    """Aggregate in rounds, until the result is within the budget or aggregation stagnates.

    Returns each node's aggregate, and the level of the aggregates.
    """
    weight = level.degree + level.diagonal_term
    merged = np.where(is_included, np.int32(UNASSIGNED), np.int32(EXCLUDED))
    aggregate, min_conductance = None, MIN_CONDUCTANCE
    while True:
        is_aggressive = level.edges.n_edges > AGGRESSIVE_COARSENING_RATIO * budget.max_edges
        size = _aggregate_once(level, weight, min_conductance, is_aggressive, merged)
        has_stagnated = size >= STAGNATION_RATIO * np.count_nonzero(merged >= 0)
        level = level.coarsen(merged, size, scale, allocate)
        weight = scale * _restrict(weight, merged, size)
        # The two appended entries keep negative aggregates negative.
        aggregate = merged if aggregate is None else np.append(merged, [-1, -1])[aggregate]
        if size > budget.max_nodes and min_conductance > CONDUCTANCE_FLOOR:
            min_conductance /= 4 if has_stagnated else 1
        elif has_stagnated or level.edges.n_edges <= budget.max_edges:
            return aggregate.astype(np.int32), level
        merged, scale = np.full(size, UNASSIGNED, np.int32), 1.0


def _concatenate_edges(levels: list[Level], starts: list[int]) -> Csr:
    counts = np.concatenate([np.diff(level.edges.indptr) for level in levels])
    indices = [level.edges.indices + start for level, start in zip(levels, starts, strict=False)]
    weights = np.concatenate([level.edges.data for level in levels])
    return Csr.from_arrays(np.append(0, np.cumsum(counts)), np.concatenate(indices), weights)


def build_hierarchy(
    graph: Level, is_included: np.ndarray, budget: LevelBudget, allocate: Allocate
) -> Hierarchy | None:
    """Coarsen the included components, or return None if the graph needs no coarse level."""
    is_included = is_included & (graph.degree > 0)
    if graph.is_dominant[is_included].all():
        return None
    unit = float(graph.degree[is_included].mean())  # Coarse weights must fit in float32.
    budget = budget._replace(max_edges=max(budget.max_edges, MIN_EDGE_BUDGET))
    aggregate, level = _build_next_level(graph, is_included, budget, 1 / unit, allocate)
    levels, parents = [level], []
    while not level.is_dominant.all():
        budget = LevelBudget(level.edges.n_edges / COARSENING_RATIO, level.edges.n_rows)
        parent, level = _build_next_level(level, level.degree > 0, budget, 1.0, allocate)
        levels.append(level)
        parents.append(parent)
    starts = list(accumulate((level.edges.n_rows for level in levels), initial=0))
    parents = [
        np.where(p < 0, -1, p + start) for p, start in zip(parents, starts[1:], strict=False)
    ]
    lower, upper = zip(*(level.bound_eigenvalue(level.volume > 0) for level in levels), strict=True)
    # A plain step solves exactly for a single node, so there the upper bound is attained.
    _, of_single_nodes = graph.bound_eigenvalue(is_included)
    return Hierarchy(
        aggregate=aggregate,
        edges=_concatenate_edges(levels, starts),
        parent=np.concatenate([*parents, np.full(level.edges.n_rows, -1)]).astype(np.int32),
        starts=starts,
        diagonal_term=np.concatenate([level.diagonal_term for level in levels]),
        volume=levels[0].volume,
        unit=unit,
        eigenvalue_lower=min(of_single_nodes, *lower),
        eigenvalue_upper=min(of_single_nodes, *upper),
    )


def combine_in_series(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return ab / (a + b). A label's effective weight can't exceed its node's degree."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 / a + 1 / b)


@compiled
def _fill_double_cover(edges: Csr, loop_weight: float, out: tuple[np.ndarray, ...]) -> None:
    indptr, indices, weights = out
    used = 0
    for node in range(len(indptr) - 1):
        i, other_side = node // 2, 1 - node % 2
        for edge in range(edges.indptr[i], edges.indptr[i + 1]):
            indices[used], weights[used] = 2 * edges.indices[edge] + other_side, edges.data[edge]
            used += 1
        if loop_weight > 0:
            indices[used], weights[used] = 2 * i + other_side, loop_weight
            used += 1
        indptr[node + 1] = used


def build_double_cover(edges: Csr, loop_weight: float, allocate: Allocate) -> Csr:
    """Return the bipartite double cover of W + `loop_weight` I. Node i becomes 2 i and 2 i + 1."""
    n_edges = 2 * (edges.n_edges + (loop_weight > 0) * edges.n_rows)
    indptr = allocate("indptr", (2 * edges.n_rows + 1,), np.int64)
    indices = allocate("indices", (n_edges,), np.int32)
    weights = allocate("data", (n_edges,), edges.data.dtype)
    _fill_double_cover(edges, float(loop_weight), (indptr, indices, weights))
    return Csr.from_arrays(indptr, indices, weights)
