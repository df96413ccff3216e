"""A hierarchy of aggregates that follow the strong edges. docs/methods.md describes it.

It stands for the matrix L + diag(hold), where L is the graph's Laplacian, and a node's hold is how
firmly its label and the prior keep it in place.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from measureprop.graph.csr import Allocate, Csr, degrees
from measureprop.graph.merging import contracted, group_nodes
from measureprop.runtime.threads import compiled

STRONG = 0.4  # An edge is strong if it weighs this share of the heaviest at one of its ends.
# A group is tight if less than this share of its weight leads out of it. Its errors fade slowly,
# and would hide in a larger aggregate, so it is merged no further within that level.
TIGHT = 0.15
MIN_TIGHT = 1e-4  # To save memory, the share may be lowered as far as this.
FEW_EDGES = 2000  # A first level of so many edges is cheap enough on any graph.
SHRINKAGE = 4  # Each further level has this many times fewer edges.
FAR = 4  # Whole stars of nodes are merged while there are this many times too many edges.
STALLED = 0.9  # Merging has stalled if it leaves this share of the nodes.
WELL_HELD = 0.08  # If every node's hold is this share of its cut, no further level is needed.
LEFT_OUT = -2


@compiled
def _heaviest_edges(edges: Csr, heaviest: np.ndarray) -> None:
    for i in range(len(heaviest)):
        weight = 0.0
        for edge in range(np.uint64(edges.indptr[i]), np.uint64(edges.indptr[i + 1])):
            weight = max(weight, edges.data[edge] * (edges.indices[edge] != i))
        heaviest[i] = weight


def sums_by(group: np.ndarray, values: np.ndarray, n_groups: int) -> np.ndarray:
    """Add up each group's values. A negative group is none."""
    return np.bincount(group - LEFT_OUT, values, n_groups - LEFT_OUT)[-LEFT_OUT:]


class Level(NamedTuple):
    """A graph, with the weight of each node's edges in it and the sums over the node's members."""

    edges: Csr
    cut: np.ndarray
    hold: np.ndarray
    volume: np.ndarray

    @property
    def is_well_held(self) -> np.ndarray:
        return self.hold >= WELL_HELD * self.cut

    def merged(self, group: np.ndarray, n_groups: int, scale: float, allocate: Allocate) -> Level:
        edges = contracted(self.edges, group, n_groups, scale, allocate)
        hold, volume = (scale * sums_by(group, part, n_groups) for part in (self.hold, self.volume))
        return Level(edges, degrees(edges), hold, volume)


class Budget(NamedTuple):
    """The most that a level should have."""

    edges: float
    nodes: float


class Rates(NamedTuple):
    """Cheeger's bounds on the share of the slowest error that a plain step removes."""

    least: float = 1.0
    most: float = 1.0

    def lowered(self, level: Level, counted: np.ndarray) -> Rates:
        counted = counted & (level.cut + level.hold > 0)
        cut, hold = (part[counted] / level.volume[counted] for part in (level.cut, level.hold))
        least, most = (hold + cut**2).min(initial=1), (hold + cut).min(initial=1)
        return Rates(min(self.least, float(least)), min(self.most, float(most)))


@dataclass(frozen=True)
class Hierarchy:
    """The levels above the graph, with all their nodes numbered in one run, finest first."""

    aggregate: np.ndarray  # each graph node's node in the first level, or a negative number
    edges: Csr
    parent: np.ndarray  # each node's node in the next level, or a negative number
    starts: list[int]  # where each level begins, and the last ends
    hold: np.ndarray
    volume: np.ndarray
    unit: float  # The weights, holds and volumes are the graph's, divided by this.
    rates: Rates

    @property
    def n_aggregates(self) -> int:
        return self.starts[1]

    @property
    def mean_size(self) -> float:
        return int(np.count_nonzero(self.aggregate >= 0)) / self.n_aggregates


def _group(
    level: Level, size: np.ndarray, tight: float, whole_stars: bool, group: np.ndarray
) -> int:
    """Group a level's nodes along strong edges, but leave the tight ones alone."""
    is_tight = level.cut + level.hold < tight * size
    least = np.empty(len(size))
    _heaviest_edges(level.edges, least)
    least *= STRONG
    least[is_tight] = np.inf
    return group_nodes(level.edges, np.where(is_tight, np.inf, size), least, whole_stars, group)


def _next_level(
    level: Level,
    is_kept: np.ndarray,
    budget: Budget,
    scale: float,
    allocate: Allocate,
) -> tuple[np.ndarray, Level]:
    """Merge nodes until the level is within the budget, or only tight groups are left.

    Returns each node's aggregate, and their level.
    """
    size = np.maximum(level.cut + level.hold, np.finfo(float).tiny)
    group = np.where(is_kept, np.int32(-1), np.int32(LEFT_OUT))
    aggregate, tight = None, TIGHT
    while True:
        whole_stars = level.edges.n_edges > FAR * budget.edges
        n_groups = _group(level, size, tight, whole_stars, group)
        has_stalled = n_groups >= STALLED * np.count_nonzero(group >= 0)
        level = level.merged(group, n_groups, scale, allocate)
        size = scale * sums_by(group, size, n_groups)
        aggregate = group if aggregate is None else np.append(group, [-1, -1])[aggregate]
        if n_groups > budget.nodes and tight > MIN_TIGHT:
            tight /= 4 if has_stalled else 1
        elif has_stalled or level.edges.n_edges <= budget.edges:
            return aggregate.astype(np.int32), level
        group, scale = np.full(n_groups, -1, np.int32), 1.0


def _joined(levels: list[Level], starts: list[int]) -> Csr:
    counts = np.concatenate([np.diff(level.edges.indptr) for level in levels])
    indices = [level.edges.indices + start for level, start in zip(levels, starts, strict=False)]
    weights = np.concatenate([level.edges.data for level in levels])
    return Csr.of(np.append(0, np.cumsum(counts)), np.concatenate(indices), weights)


def build_hierarchy(
    graph: Level, is_kept: np.ndarray, budget: Budget, allocate: Allocate
) -> Hierarchy | None:
    """Build the levels above the `is_kept` components, or return None if they would not help."""
    is_kept = is_kept & (graph.cut > 0)
    if graph.is_well_held[is_kept].all():
        return None
    unit = float(graph.cut[is_kept].mean())
    budget = budget._replace(edges=max(budget.edges, FEW_EDGES))
    aggregate, level = _next_level(graph, is_kept, budget, 1 / unit, allocate)
    # A single node's cut needs no squaring, as a step solves for that node exactly.
    rates = Rates(*[Rates().lowered(graph, is_kept).most] * 2)
    levels, parents = [level], []
    while not level.is_well_held.all():
        budget = Budget(level.edges.n_edges / SHRINKAGE, level.edges.n_rows)
        parent, level = _next_level(level, level.cut > 0, budget, 1.0, allocate)
        levels.append(level)
        parents.append(parent)
    starts = list(accumulate((level.edges.n_rows for level in levels), initial=0))
    parents = [
        np.where(p < 0, -1, p + start) for p, start in zip(parents, starts[1:], strict=False)
    ]
    for level in levels:
        rates = rates.lowered(level, level.volume > 0)
    return Hierarchy(
        aggregate=aggregate,
        edges=_joined(levels, starts),
        parent=np.concatenate([*parents, np.full(level.edges.n_rows, -1)]).astype(np.int32),
        starts=starts,
        hold=np.concatenate([level.hold for level in levels]),
        volume=levels[0].volume,
        unit=unit,
        rates=rates,
    )


def in_series(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Combine two weights as springs in series. A label can hold no harder than its edges pull."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 / first + 1 / second)


@compiled
def _double(edges: Csr, own_weight: float, target: tuple[np.ndarray, ...]) -> None:
    indptr, indices, weights = target
    used = 0
    for node in range(len(indptr) - 1):
        i, other_side = node // 2, 1 - node % 2
        for edge in range(edges.indptr[i], edges.indptr[i + 1]):
            indices[used], weights[used] = 2 * edges.indices[edge] + other_side, edges.data[edge]
            used += 1
        if own_weight > 0:
            indices[used], weights[used] = 2 * i + other_side, own_weight
            used += 1
        indptr[node + 1] = used


def double_cover(edges: Csr, own_weight: float, allocate: Allocate) -> Csr:
    """Return the bipartite graph of W + `own_weight` I. Node i becomes nodes 2 i and 2 i + 1."""
    n_edges = 2 * (edges.n_edges + (own_weight > 0) * edges.n_rows)
    indptr = allocate("indptr", (2 * edges.n_rows + 1,), np.int64)
    indices = allocate("indices", (n_edges,), np.int32)
    weights = allocate("data", (n_edges,), edges.data.dtype)
    _double(edges, float(own_weight), (indptr, indices, weights))
    return Csr.of(indptr, indices, weights)
