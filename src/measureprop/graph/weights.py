"""From neighbour lists to a symmetric weighted graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measureprop._threads import row_blocks
from measureprop.graph.csr import Allocate, Csr
from measureprop.graph.search.exact import Neighbors

BANDWIDTH_RULES = ("local", "rms", "mean")
LEAST_WEIGHT = 1e-12  # keeps an outlier attached
BLOCK = 1 << 18


@dataclass
class Similarity:
    """exp(-(distance / bandwidth)^2). With no bandwidth, each point's is half the distance to its k-th neighbour."""

    bandwidth: float | None
    n_neighbors: int
    given: bool  # a given bandwidth is applied as it is, even where the weights vanish

    @classmethod
    def fit(cls, distances: np.ndarray, rule: float | str) -> Similarity:
        k = distances.shape[1]
        if not isinstance(rule, str):
            return cls(float(rule), k, given=True)
        if rule == "local":
            return cls(None, k, given=False)
        power = 2 if rule == "rms" else 1
        blocks = (distances[block].astype(float) for block in row_blocks(len(distances), BLOCK))
        total, count = np.sum(
            [(np.sum(d[np.isfinite(d)] ** power), np.isfinite(d).sum()) for d in blocks], axis=0
        )
        bandwidth = (total / count) ** (1 / power) * (1 if rule == "rms" else 2**0.5)
        return cls(float(bandwidth) or 1.0, k, given=False)

    def exponents(self, distances: np.ndarray) -> np.ndarray:
        if self.bandwidth is not None:
            return -((distances.astype(float) / self.bandwidth) ** 2)
        nearest = distances[:, : self.n_neighbors].astype(float)
        reach = np.where(np.isfinite(nearest), nearest, 0).max(axis=1, keepdims=True)
        return -(np.minimum(2 * distances / np.maximum(reach, 1e-150), 1e6) ** 2)

    def weights(self, distances: np.ndarray) -> np.ndarray:
        weights = np.exp(self.exponents(distances))
        return weights if self.given else np.maximum(weights, LEAST_WEIGHT).astype(np.float32)


def _piece(neighbors: Neighbors, similarity: Similarity, rows: slice) -> sp.csr_array:
    """Rows of the symmetrised graph, from one pass over all the lists."""
    n = len(neighbors.indices)
    outgoing: list[tuple[np.ndarray, ...]] = []
    incoming: list[tuple[np.ndarray, ...]] = []
    for block in row_blocks(n, BLOCK):
        targets, weights = neighbors.indices[block], similarity.weights(neighbors.distances[block])
        sources = np.broadcast_to(
            np.arange(block.start, block.stop, dtype=np.int32)[:, None], targets.shape
        )
        for edges, near, far in ((outgoing, sources, targets), (incoming, targets, sources)):
            inside = (near >= rows.start) & (near < rows.stop) & (far >= 0)
            edges.append((weights[inside], near[inside] - rows.start, far[inside]))

    def matrix(edges: list[tuple[np.ndarray, ...]]) -> sp.csr_array:
        weights, near, far = map(np.concatenate, zip(*edges, strict=True))
        edges.clear()
        return sp.csr_array((weights, (near, far)), shape=(rows.stop - rows.start, n))

    if similarity.bandwidth is None:
        return (matrix(outgoing) + matrix(incoming)) * np.float32(0.5)
    return matrix(outgoing).maximum(matrix(incoming))


def _chain_piece(follows: np.ndarray, weight: float, rows: slice) -> sp.csr_array:
    nodes = np.arange(rows.start, rows.stop)
    earlier = nodes[follows[rows]]
    later = nodes[np.append(follows[rows.start + 1 : rows.stop + 1], False)[: len(nodes)]]
    near, far = (
        np.concatenate([earlier, later]) - rows.start,
        np.concatenate([earlier - 1, later + 1]),
    )
    return sp.csr_array(
        (np.full(len(near), weight, np.float32), (near, far)), shape=(len(nodes), len(follows))
    )


def symmetrised(
    neighbors: Neighbors,
    similarity: Similarity,
    allocate: Allocate,
    piece_rows: int,
    chain: tuple[np.ndarray, float] | None = None,
) -> Csr:
    """Join two points if either lists the other.

    `chain` is (follows, weight): where `follows[i]`, points i - 1 and i gain that much weight.
    """
    n, k = neighbors.indices.shape
    capacity = (2 * n * (k + (chain is not None)),)
    indptr, indices = (
        allocate("indptr", (n + 1,), np.int64),
        allocate("indices", capacity, np.int32),
    )
    data = allocate("data", capacity, np.float64 if similarity.given else np.float32)
    for rows in row_blocks(n, piece_rows):
        piece = _piece(neighbors, similarity, rows)
        if chain is not None:
            piece = piece + _chain_piece(*chain, rows)
        piece.eliminate_zeros()
        start = indptr[rows.start]
        indptr[rows.start : rows.stop + 1] = start + piece.indptr.astype(np.int64)
        indices[start : start + piece.nnz], data[start : start + piece.nnz] = (
            piece.indices,
            piece.data,
        )
    return Csr.of(indptr, indices[: indptr[-1]], data[: indptr[-1]])
