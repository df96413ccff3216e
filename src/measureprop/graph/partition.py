"""Balanced graph partitioning with few cut edges, for MPI ranks and out-of-core solves."""

from itertools import pairwise

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.runtime.threads import Team, compiled, row_blocks

ROW_COST = 10  # updating a row costs about as much as reading this many edges
N_CHUNKS = 512  # the nodes of the coarse graph, whose dense eigenproblem is solved
SMOOTHING_STEPS = 12  # rounds of averaging the Fiedler vector over neighbours


def split_by_work(edges: Csr, count: int) -> list[slice]:
    """Divide the rows into `count` consecutive parts of equal work."""
    positions = np.unique(np.linspace(0, edges.n_rows, 100_001).astype(np.int64))
    work = edges.indptr[positions] - edges.indptr[0] + ROW_COST * positions
    cuts = positions[np.searchsorted(work, [work[-1] * k // count for k in range(count + 1)])]
    return [slice(*bounds) for bounds in pairwise(cuts.tolist())]


@compiled
def _count_edges_between(
    edges: Csr, nodes: np.ndarray, chunk: np.ndarray, n_chunks: int
) -> np.ndarray:
    counts = np.zeros((n_chunks, n_chunks))
    for i in nodes:
        for j in edges.indices[edges.indptr[i] : edges.indptr[i + 1]]:
            if chunk[j] >= 0:
                counts[chunk[i], chunk[j]] += 1
    return counts


@compiled
def _average_neighbors(
    edges: Csr, nodes: np.ndarray, values: np.ndarray, means: np.ndarray
) -> None:
    for position, i in enumerate(nodes):
        total = values[i]
        count = 1
        for j in edges.indices[edges.indptr[i] : edges.indptr[i + 1]]:
            if not np.isnan(values[j]):
                total += values[j]
                count += 1
        means[position] = total / count


def _estimate_fiedler_vector(edges: Csr, members: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return each member's value in the Fiedler vector of a coarsened graph, and NaN elsewhere."""
    chunks = np.array_split(members, min(N_CHUNKS, len(members)))
    chunk = np.full(edges.n_rows, -1, np.int16)
    for number, within in enumerate(chunks):
        chunk[within] = number
    counts = _count_edges_between(edges, nodes, chunk, len(chunks))
    # Connect all chunks weakly, or the Fiedler vector would only single out an isolated one.
    counts += 1e-3 * counts.mean() + 1e-9
    scale = 1 / np.sqrt(counts.sum(axis=1))
    fiedler = scale * np.linalg.eigh(counts * np.outer(scale, scale))[1][:, -2]
    return np.append(fiedler, np.nan).astype(np.float32)[chunk]


def _bisect(edges: Csr, members: np.ndarray, share: float, team: Team) -> int:
    """Stably move a region with `share` of the work to the front. Returns its size."""
    nodes = np.sort(members)  # so that a memory-mapped graph is read sequentially
    values = _estimate_fiedler_vector(edges, members, nodes)
    means = np.empty(len(nodes), np.float32)
    # The chunks have ragged borders. Smoothing removes about two thirds of the cut edges.
    for _ in range(SMOOTHING_STEPS):
        parts = row_blocks(len(nodes), 65536)
        team.map(lambda part: _average_neighbors(edges, nodes[part], values, means[part]), parts)
        values[nodes] = means
    ranked = nodes[np.argsort(means)]
    work = np.cumsum(np.diff(edges.indptr)[ranked] + ROW_COST)
    in_front = np.zeros(edges.n_rows, bool)
    in_front[ranked[: np.searchsorted(work, share * work[-1], side="right")]] = True
    in_front = in_front[members]
    members[:] = np.concatenate([members[in_front], members[~in_front]])
    return int(in_front.sum())


def partition_graph(
    edges: Csr, order: np.ndarray, n_parts: int, n_threads: int | None = None
) -> np.ndarray:
    """Rearrange a cache-aware `order` so that few edges join its `n_parts` parts.

    This is recursive spectral bisection. It streams the edges, which METIS would need in memory.
    """
    order = np.array(order, np.int32)
    stack = [(order, n_parts)]
    with Team(n_threads) as team:
        while stack:
            members, count = stack.pop()
            if count > 1 and len(members) > 1:
                size = _bisect(edges, members, (count // 2) / count, team)
                stack += [(members[:size], count // 2), (members[size:], count - count // 2)]
    return order
