"""Turning neighbour lists into a symmetric weighted graph."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from measureprop.graph.copies import Copies
from measureprop.graph.csr import Allocate, Csr
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.space import is_inlier
from measureprop.runtime.threads import row_blocks

BANDWIDTH_RULES = ("local", "rms", "mean")
MIN_WEIGHT = 1e-12  # keeps an outlier connected to the graph
BLOCK_ROWS = 1 << 18


def _mean_power(distances: np.ndarray, power: int) -> float:
    """Return the mean of distance ** power, without missing neighbours and outliers."""
    total = 0.0
    count = 0
    for block in row_blocks(len(distances), BLOCK_ROWS):
        values = distances[block].astype(float)
        values = values[np.isfinite(values)]
        values = values[is_inlier(values)]
        total += np.sum(values**power)
        count += len(values)
    return total / max(count, 1)


@dataclass
class Similarity:
    """The Gaussian kernel exp(-(distance / bandwidth)^2)."""

    bandwidth: float | None  # None: for each point, half the distance to its farthest neighbour
    n_neighbors: int
    given: bool  # whether the user chose the bandwidth; MIN_WEIGHT then doesn't apply

    @classmethod
    def fit(cls, distances: np.ndarray, rule: float | str) -> Self:
        k = distances.shape[1]
        if not isinstance(rule, str):
            return cls(float(rule), k, given=True)
        if rule == "local":
            return cls(None, k, given=False)
        if rule == "rms":
            bandwidth = _mean_power(distances, 2) ** 0.5
        else:
            bandwidth = _mean_power(distances, 1) * 2**0.5
        return cls(float(bandwidth) or 1.0, k, given=False)

    def exponents(self, distances: np.ndarray) -> np.ndarray:
        """Return the logarithms of the weights, for lists of distances to neighbours."""
        if self.bandwidth is not None:
            return -((distances.astype(float) / self.bandwidth) ** 2)
        nearest = distances[:, : self.n_neighbors].astype(float)
        radius = np.where(np.isfinite(nearest), nearest, 0).max(axis=1, keepdims=True)
        return -(np.minimum(2 * distances / np.maximum(radius, 1e-150), 1e6) ** 2)

    def weights(self, distances: np.ndarray) -> np.ndarray:
        weights = np.exp(self.exponents(distances))
        if self.given:
            return weights
        return np.maximum(weights, MIN_WEIGHT).astype(np.float32)


class TemporalEdges(NamedTuple):
    """Extra edges of this `weight` between the rows i - 1 and i, wherever `follows[i]`."""

    follows: np.ndarray
    weight: float

    def build_piece(self, rows: slice, copies: Copies) -> sp.csr_array:
        edges = _EdgeList(rows, len(copies.first))
        for block in row_blocks(len(self.follows), BLOCK_ROWS):
            followers = block.start + np.flatnonzero(self.follows[block])
            later = copies.of_row[followers]
            earlier = copies.of_row[followers - 1]
            differ = later != earlier
            weights = np.full(differ.sum(), self.weight, np.float32)
            edges.add(later[differ], earlier[differ], weights)
            edges.add(earlier[differ], later[differ], weights)
        return edges.pop_matrix()


class _EdgeList:
    """Collects the edges whose source is within `rows`, in coordinate format."""

    def __init__(self, rows: slice, n_nodes: int) -> None:
        self.rows = rows
        self.n_nodes = n_nodes
        self.parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        inside = (sources >= self.rows.start) & (sources < self.rows.stop) & (targets >= 0)
        self.parts.append((weights[inside], sources[inside] - self.rows.start, targets[inside]))

    def pop_matrix(self) -> sp.csr_array:
        weights, sources, targets = map(np.concatenate, zip(*self.parts, strict=True))
        self.parts.clear()
        shape = (self.rows.stop - self.rows.start, self.n_nodes)
        return sp.csr_array((weights, (sources, targets)), shape=shape)


def _symmetrise_piece(
    indices: np.ndarray,
    weights: np.ndarray,
    is_local: bool,
    rows: slice,
    n_points: int,
    one_sided: float,
) -> sp.csr_array:
    """Build some rows of the symmetrised graph, in one pass over all the lists."""
    outgoing = _EdgeList(rows, n_points)
    incoming = _EdgeList(rows, n_points)
    for block in row_blocks(len(indices), BLOCK_ROWS):
        targets = indices[block]
        sources = np.arange(block.start, block.stop, dtype=np.int32)[:, None]
        sources = np.broadcast_to(sources, targets.shape)
        outgoing.add(sources, targets, weights[block])
        incoming.add(targets, sources, weights[block])
    forward, backward = outgoing.pop_matrix(), incoming.pop_matrix()
    joined = (forward + backward) * np.float32(0.5) if is_local else forward.maximum(backward)
    if one_sided == 1:
        return joined
    mutual = joined.multiply((forward != 0).multiply(backward != 0))
    return (joined * joined.dtype.type(one_sided)).maximum(mutual)


def symmetrise(
    neighbors: Neighbors,
    similarity: Similarity,
    copies: Copies,
    allocate: Allocate,
    piece_rows: int | None,
    temporal: TemporalEdges | None,
    one_sided: float,
) -> Csr:
    """Join two points if either is a neighbour of the other, `piece_rows` points at a time.

    The last points may have no neighbour lists, because they were not searched.
    """
    n = len(copies.first)
    capacity = 2 * neighbors.indices.size
    if temporal is not None:
        capacity += 2 * len(temporal.follows)
    indptr = allocate("indptr", (n + 1,), np.int64)
    indices = allocate("indices", (capacity,), np.int32)
    data = allocate("data", (capacity,), np.float64 if similarity.given else np.float32)
    weights = allocate("weights", neighbors.indices.shape, data.dtype)
    for block in row_blocks(len(weights), BLOCK_ROWS):
        weights[block] = similarity.weights(neighbors.distances[block])
    is_local = similarity.bandwidth is None
    for rows in row_blocks(n, piece_rows or n):
        piece = _symmetrise_piece(neighbors.indices, weights, is_local, rows, n, one_sided)
        if temporal is not None:
            piece = piece + temporal.build_piece(rows, copies)
        piece.eliminate_zeros()
        start = indptr[rows.start]
        indptr[rows.start : rows.stop + 1] = start + piece.indptr.astype(np.int64)
        indices[start : start + piece.nnz] = piece.indices
        data[start : start + piece.nnz] = piece.data
    return Csr.from_arrays(indptr, indices[: indptr[-1]], data[: indptr[-1]])
