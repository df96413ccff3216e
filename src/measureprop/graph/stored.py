"""A graph as it is stored: in an order that keeps each node's neighbours close."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from measureprop._rows import Index, Matrix, Rows
from measureprop._storage import Entry
from measureprop.graph.copies import Copies
from measureprop.graph.csr import Csr, components, inverse
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity


@dataclass(eq=False)
class NodeOrder:
    """Translates between the caller's rows and their places in storage. Copies share a place."""

    nodes: np.ndarray | None = None  # the first row at each place; None if that is the place itself
    shared_places: np.ndarray | None = None  # each row's place, if there are copies

    @cached_property
    def places(self) -> np.ndarray | None:
        if self.shared_places is not None:
            return self.shared_places
        return None if self.nodes is None else inverse(self.nodes)

    def over(self, copies: Copies) -> NodeOrder:
        """This order of the points, as one of the rows."""
        nodes = self.to_stored(copies.first)
        if len(nodes) < len(copies.of_row):
            return NodeOrder(nodes, np.asarray(self.places_of(copies.of_row)))
        return NodeOrder(None if (np.diff(nodes) == 1).all() else nodes)

    def places_of(self, nodes: Index) -> Index:
        return nodes if self.places is None else self.places[nodes]

    def nodes_at(self, places: np.ndarray) -> np.ndarray:
        return places if self.nodes is None else self.nodes[places]

    def to_stored(self, values: Matrix) -> Matrix:
        """With copies, only a mask or distributions; see `Copies.merged`."""
        if self.nodes is None:
            return values
        if self.shared_places is None:
            return values[self.nodes]
        return Copies(self.nodes, self.shared_places).merged(values)

    def from_stored(self, values: np.ndarray) -> np.ndarray:
        return values if self.places is None else values[self.places]

    def same_as(self, other: NodeOrder) -> bool:
        if self.places is None or other.places is None:
            return self.places is other.places
        return np.array_equal(self.places, other.places)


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
    searched: np.ndarray | None = None  # the rows that can be a neighbour, if not all can
    cache_key: str | None = None  # of its neighbour lists, if they are cached
