"""Node orders that keep a node's neighbours in the processor's cache."""

import numpy as np

from measureprop.core.rows import MatrixLike
from measureprop.graph.csr import Csr, checked_graph
from measureprop.runtime.threads import compiled
from measureprop.utils.checks import check_choice

ORDER_FROM = 20_000  # the rows of fewer nodes stay in the processor's cache in any order


@compiled
def _overlap_order(edges: Csr) -> np.ndarray:
    """Run the paper's Algorithm 1: go on to the unvisited node with most shared neighbours."""
    indptr, indices, _ = edges
    n = len(indptr) - 1
    order = np.empty(n, np.int32)
    shared = np.zeros(n, np.int32)  # -1 once visited
    touched = np.empty(n, np.int32)
    node = lowest_unvisited = 0
    for position in range(n):
        order[position] = node
        shared[node] = -1
        n_touched = 0
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = indices[edge]
            for far_edge in range(indptr[neighbor], indptr[neighbor + 1]):
                other = indices[far_edge]
                if shared[other] >= 0 and neighbor != node and other != neighbor:
                    if shared[other] == 0:
                        touched[n_touched] = other
                        n_touched += 1
                    shared[other] += 1
        while lowest_unvisited < n and shared[lowest_unvisited] < 0:
            lowest_unvisited += 1
        node = lowest_unvisited
        most = 0
        for other in touched[:n_touched]:
            if shared[other] > most or (shared[other] == most and other < node):
                node = other
                most = shared[other]
            shared[other] = 0
    return order


@compiled
def _group_nodes(edges: Csr, size: np.ndarray, whole_stars: bool) -> np.ndarray:
    """Group each node with all its ungrouped neighbours, or else with the most densely joined."""
    indptr, indices, weights = edges
    group = np.full(len(size), -1, np.int32)
    n_groups = 0
    for i in range(len(size)):
        if group[i] >= 0:
            continue
        best = -1
        best_density = 0.0
        n_free = 0
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            n_free += group[j] < 0
            # A grouped neighbour must be much better, or a few groups would absorb the rest.
            density = weights[edge] / size[j] * (1.0 if group[j] < 0 else 0.3)
            if j != i and density > best_density:
                best = j
                best_density = density
        if whole_stars and 2 * n_free >= indptr[i + 1] - indptr[i]:
            for j in indices[indptr[i] : indptr[i + 1]]:
                if group[j] < 0:
                    group[j] = n_groups
        elif best >= 0 and group[best] >= 0:
            group[i] = group[best]
            continue
        elif best >= 0:
            group[best] = n_groups
        group[i] = n_groups
        n_groups += 1
    return group


@compiled
def _sort_by(key: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort stably by counting. Returns the order, and where each key starts in it."""
    starts = np.zeros(n_keys + 2, np.int64)
    for value in key:
        starts[value + 2] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(key), np.int32)
    for i, value in enumerate(key):
        order[starts[value + 1]] = i
        starts[value + 1] += 1
    return order, starts[:-1]


@compiled
def _contract(
    edges: Csr, group: np.ndarray, members: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the graph between groups. Each edge weighs as much as those that it stands for."""
    indptr, indices, weights = edges
    n_groups = len(starts) - 1
    new_indptr = np.zeros(n_groups + 1, np.int64)
    new_indices = np.empty(len(indices), np.int32)
    new_weights = np.empty(len(indices), np.float32)
    slot = np.full(n_groups, -1, np.int64)
    used = 0
    for g in range(n_groups):
        for i in members[starts[g] : starts[g + 1]]:
            for edge in range(indptr[i], indptr[i + 1]):
                other = group[indices[edge]]
                if slot[other] >= new_indptr[g]:
                    new_weights[slot[other]] += weights[edge]
                elif other != g:
                    slot[other] = used
                    new_indices[used] = other
                    new_weights[used] = weights[edge]
                    used += 1
        new_indptr[g + 1] = used
    return new_indptr, new_indices[:used], new_weights[:used]


def _multilevel_order(edges: Csr) -> np.ndarray:
    """Merge densely joined nodes level by level, then list the leaves of the merge tree.

    Every run of the result is a compact region, so it suits caches of any size, and MPI ranks.
    """
    edges = Csr.of(edges.indptr, edges.indices, np.ones(len(edges.indices), np.float32))
    size: np.ndarray = np.ones(edges.n_rows)
    levels: list[np.ndarray] = []
    while len(edges.indices):
        group = _group_nodes(edges, size, not levels)
        edges = Csr.of(*_contract(edges, group, *_sort_by(group, int(group.max()) + 1)))
        size = np.bincount(group, size).astype(float)
        levels.append(group)
    order = np.arange(edges.n_rows, dtype=np.int32)
    for group in reversed(levels):
        order, _ = _sort_by(np.argsort(order).astype(np.int32)[group], len(order))
    return order


ORDERS = {"multilevel": _multilevel_order, "overlap": _overlap_order}


def order_nodes(W: MatrixLike, *, method: str = "multilevel") -> np.ndarray:
    """Find a permutation such that `W[order][:, order]` is quick to iterate over.

    Parameters
    ----------
    W : symmetric sparse matrix of shape (n_nodes, n_nodes)
    method : {"multilevel", "overlap"}
        "multilevel" is the faster end to end. "overlap" is Algorithm 1 of Subramanya and Bilmes
        (2009).

    Returns
    -------
    order : ndarray of shape (n_nodes,)
    """
    check_choice("method", method, ORDERS)
    return ORDERS[method](checked_graph(W))


@compiled
def _induced(
    edges: Csr, members: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Extract the edges among `members`. `local` numbers those, and is -1 elsewhere."""
    indptr = np.zeros(len(members) + 1, np.int64)
    indices = np.empty((edges.indptr[members + 1] - edges.indptr[members]).sum(), np.int32)
    used = 0
    for index, i in enumerate(members):
        for j in edges.indices[edges.indptr[i] : edges.indptr[i + 1]]:
            if local[j] >= 0:
                indices[used] = local[j]
                used += 1
        indptr[index + 1] = used
    return indptr, indices[:used], np.ones(used, np.float32)


def order_in_pieces(edges: Csr, piece: np.ndarray, method: str) -> np.ndarray:
    """Order each piece on its own, so that only one piece's edges are in memory at a time."""
    order, starts = _sort_by(np.array(piece, np.int32), int(piece.max()) + 1)
    local = np.full(edges.n_rows, -1, np.int32)
    for members in np.split(order, starts[1:-1]):
        if len(members):
            local[members] = np.arange(len(members))
            within = ORDERS[method](Csr.of(*_induced(edges, members, local)))
            local[members] = -1
            members[:] = members[within]
    return order
