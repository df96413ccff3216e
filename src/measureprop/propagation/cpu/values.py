"""Reading a solver's tiled and reordered rows as a plain array."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from measureprop.core.rows import Index, ReadAhead, to_row_numbers
from measureprop.graph.stored import NodeOrder
from measureprop.propagation.cpu.layout import BLOCK_ROWS, Layout
from measureprop.propagation.problem import Problem
from measureprop.runtime.threads import row_blocks


class NodeValues:
    """`values[nodes]` is a plain (nodes, classes) array, indexed by the caller's row numbers.

    `window` is given if the rows exceed memory. Slices then read that number of rows ahead.
    """

    def __init__(
        self, tiles: np.ndarray, layout: Layout, order: NodeOrder, window: int | None = None
    ) -> None:
        self._tiles = tiles
        self.n_nodes = len(tiles)
        self.layout = layout
        self.order = order
        self._ahead = None
        if window and order.positions is not None:
            self._ahead = ReadAhead(order.positions, window)

    @classmethod
    def from_saved(cls, tiles: np.ndarray, n_classes: int, storage: str, order: NodeOrder) -> Self:
        return cls(tiles, Layout(n_classes, storage), order)

    @classmethod
    def from_distributions(cls, distributions: np.ndarray, order: NodeOrder) -> Self:
        """Store a distribution for each of the caller's rows. Copies of a row get their mean."""
        layout = Layout(distributions.shape[1], "float32")
        return cls(layout.pack(order.to_stored(distributions)), layout, order)

    @property
    def tiles(self) -> np.ndarray:
        return self._tiles

    @property
    def shape(self) -> tuple[int, int]:
        """The shape that the caller sees, in which duplicate input rows have a row each."""
        positions = self.order.positions
        return self.n_nodes if positions is None else len(positions), self.layout.n_classes

    @property
    def storage(self) -> str:
        return self.layout.storage

    @property
    def precision(self) -> np.dtype:
        return self.layout.arithmetic

    def at(self, positions: Index) -> np.ndarray:
        """Read rows by their positions in storage."""
        return self.layout.unpack(self.tiles[positions])

    def _read(self, nodes: Index) -> np.ndarray:
        return self.at(self.order.to_positions(nodes))

    def __getitem__(self, nodes: Index) -> np.ndarray:
        if self._ahead and isinstance(nodes, slice) and nodes.step is None:
            return self._ahead.get(nodes, self._read)
        return self._read(nodes)

    def map_rows(self, function: Callable[[np.ndarray], np.ndarray], dtype: type) -> np.ndarray:
        """Compute one number for each node, by calling `function` on blocks of rows."""
        numbers: np.ndarray = np.empty(self.n_nodes, dtype)
        for block in row_blocks(self.n_nodes, BLOCK_ROWS):
            numbers[block] = function(self.at(block))
        return self.order.from_stored(numbers)

    def argsort_by_storage(self, nodes: np.ndarray) -> np.ndarray:
        """Return the order in which `nodes` are quickest to read."""
        return np.argsort(to_row_numbers(self.order.to_positions(nodes), self.n_nodes))

    def iter_blocks(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """Yield indices into `nodes` in the order of storage, a block at a time."""
        order = self.argsort_by_storage(nodes)
        return (order[block] for block in row_blocks(len(order), BLOCK_ROWS))

    def has_same_nodes(self, problem: Problem) -> bool:
        """Return whether the problem has the same nodes and classes, as a warm start requires."""
        stored_shape = (self.n_nodes, self.layout.n_classes)
        return stored_shape == problem.labels.shape and self.order.equals(problem.graph.order)

    def copy_into(self, target: np.ndarray, problem: Problem, layout: Layout, own: slice) -> None:
        """Copy the `own` rows as a warm start, but reset the components that now have no label."""
        for block in row_blocks(own.stop - own.start, BLOCK_ROWS):
            positions = slice(own.start + block.start, own.start + block.stop)
            target[block] = layout.pack(self.at(positions) * ~problem.cut_off[positions, None])
