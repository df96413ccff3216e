"""A graph as it is stored: in an order that keeps each node's neighbours close."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import scipy.sparse as sp

from measureprop._rows import Index, Rows
from measureprop._storage import Entry
from measureprop.graph.csr import Csr, components, inverse
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity

PerNode = TypeVar("PerNode", np.ndarray, sp.csr_array)


@dataclass(eq=False)
class NodeOrder:
    """Translates between the caller's numbers for the nodes and their places in storage."""

    nodes: np.ndarray | None = None  # the node at each place; None if that is the place itself

    @cached_property
    def places(self) -> np.ndarray | None:
        return None if self.nodes is None else inverse(self.nodes)

    def places_of(self, nodes: Index) -> Index:
        return nodes if self.places is None else self.places[nodes]

    def nodes_at(self, places: np.ndarray) -> np.ndarray:
        return places if self.nodes is None else self.nodes[places]

    def to_stored(self, values: PerNode) -> PerNode:
        return values if self.nodes is None else values[self.nodes]

    def from_stored(self, values: np.ndarray) -> np.ndarray:
        return values if self.places is None else values[self.places]

    def same_as(self, other: NodeOrder) -> bool:
        if self.nodes is None or other.nodes is None:
            return self.nodes is other.nodes
        return np.array_equal(self.nodes, other.nodes)


@dataclass(frozen=True, eq=False)
class StoredGraph:
    """`edges` and `component` go by place, not by the caller's numbers."""

    edges: Csr
    order: NodeOrder
    component: np.ndarray

    @classmethod
    def as_given(cls, edges: Csr) -> Self:
        return cls(edges, NodeOrder(), components(edges))

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        arrays = entry.arrays
        edges = Csr.of(arrays["indptr"], arrays["indices"], arrays["data"])
        return cls(edges, NodeOrder(arrays.get("order")), arrays["component"])


@dataclass(frozen=True, eq=False)
class Geometry:
    """What a graph was built from, which places new rows in it."""

    rows: Rows
    space: Space
    similarity: Similarity
    cache_key: str | None = None  # of its neighbour lists, if they are cached
