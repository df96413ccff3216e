"""A graph as it is stored: in an order that keeps each node's neighbours close."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from measureprop.core.rows import Index, Matrix, Rows
from measureprop.graph.copies import Copies
from measureprop.graph.csr import Csr, degrees, find_components, invert_permutation
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity
from measureprop.runtime.storage import Entry


@dataclass(eq=False)
class NodeOrder:
    """The mapping between the caller's rows and positions in storage. Copies share a position."""

    nodes: np.ndarray | None = None  # the first row at each position; None if unpermuted
    shared_positions: np.ndarray | None = None  # each row's position, if there are copies

    @cached_property
    def positions(self) -> np.ndarray | None:
        """Each row's position, or None if every row is stored at its own number."""
        if self.shared_positions is not None:
            return self.shared_positions
        return None if self.nodes is None else invert_permutation(self.nodes)

    def expand_to_rows(self, copies: Copies) -> NodeOrder:
        """Extend this order of the distinct points to all rows."""
        nodes = self.to_stored(copies.first)
        if len(nodes) < len(copies.of_row):
            return NodeOrder(nodes, np.asarray(self.to_positions(copies.of_row)))
        return NodeOrder(None if (np.diff(nodes) == 1).all() else nodes)

    def to_positions(self, nodes: Index) -> Index:
        return nodes if self.positions is None else self.positions[nodes]

    def to_nodes(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.nodes is None else self.nodes[positions]

    def to_stored(self, values: Matrix) -> Matrix:
        """Put values in stored order. If rows have copies, `Copies.merge` combines theirs."""
        if self.nodes is None:
            return values
        if self.shared_positions is None:
            return values[self.nodes]
        return Copies(self.nodes, self.shared_positions).merge(values)

    def from_stored(self, values: np.ndarray) -> np.ndarray:
        return values if self.positions is None else values[self.positions]

    def equals(self, other: NodeOrder) -> bool:
        if self.positions is None or other.positions is None:
            return self.positions is other.positions
        return np.array_equal(self.positions, other.positions)


@dataclass(frozen=True, eq=False)
class StoredGraph:
    """A graph's edges and each node's connected component, both by position in storage."""

    edges: Csr
    order: NodeOrder
    component: np.ndarray

    @cached_property
    def mean_degree(self) -> float:
        return float(degrees(self.edges).mean())

    @classmethod
    def without_reordering(cls, edges: Csr) -> Self:
        return cls(edges, NodeOrder(), find_components(edges))

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        arrays = entry.arrays
        edges = Csr.from_arrays(arrays["indptr"], arrays["indices"], arrays["data"])
        return cls(edges, NodeOrder(arrays.get("order")), arrays["component"])


@dataclass(eq=False)
class Geometry:
    """The rows, coordinates and kernel that a graph was built from, for searching new rows."""

    rows: Rows
    space: Space
    similarity: Similarity
    searched: np.ndarray | None = None  # the rows that can be a neighbour, if not all can
    cache_key: str | None = None  # the key of the neighbour lists, if they are cached
    outline: Entry | None = None  # the search index without its points, once there is one
