"""Node orders that keep a node's neighbours in the CPU cache."""

import numpy as np

from measureprop.core.rows import MatrixLike
from measureprop.graph.aggregation import contract_graph, counting_sort, group_nodes
from measureprop.graph.csr import (
    Csr,
    check_graph,
    find_components,
    invert_permutation,
    permute_graph,
)
from measureprop.graph.partition import partition_graph
from measureprop.runtime.storage import Writer
from measureprop.runtime.threads import compiled
from measureprop.utils.checks import check_choice

MIN_NODES_TO_ORDER = 20_000  # A smaller graph's arrays fit in the CPU cache in any order.


@compiled
def _order_by_overlap(edges: Csr) -> np.ndarray:
    """Run the paper's Algorithm 1: visit next the node that shares the most neighbours."""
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
        max_shared = 0
        for other in touched[:n_touched]:
            if shared[other] > max_shared or (shared[other] == max_shared and other < node):
                node = other
                max_shared = shared[other]
            shared[other] = 0
    return order


def _order_by_coarsening(edges: Csr) -> np.ndarray:
    """Coarsen the graph level by level, then list the leaves of the merge tree depth first.

    Every range of the result is a compact region of the graph, which suits a cache of any size.
    """
    edges = Csr.from_arrays(edges.indptr, edges.indices, np.ones(len(edges.indices), np.float32))
    size: np.ndarray = np.ones(edges.n_rows)
    levels: list[np.ndarray] = []
    while len(edges.indices):
        group = np.full(edges.n_rows, -1, np.int32)
        n_groups = group_nodes(edges, size, np.zeros(edges.n_rows), not levels, group)
        edges = contract_graph(edges, group, n_groups)
        size = np.bincount(group, size).astype(float)
        levels.append(group)
    order = np.arange(edges.n_rows, dtype=np.int32)
    for group in reversed(levels):
        order, _ = counting_sort(np.argsort(order).astype(np.int32)[group], len(order))
    return order


def _shuffle(edges: Csr) -> np.ndarray:
    return np.random.default_rng(0).permutation(edges.n_rows).astype(np.int32)


ORDERS = {"multilevel": _order_by_coarsening, "overlap": _order_by_overlap, "shuffled": _shuffle}


def resolve_ordering(method: str, n_nodes: int, n_parts: int) -> str:
    """Replace "auto" by "none" or by a key of `ORDERS`."""
    if method != "auto":
        return method
    return "multilevel" if n_nodes >= MIN_NODES_TO_ORDER or n_parts > 1 else "none"


def order_nodes(W: MatrixLike, *, method: str = "multilevel") -> np.ndarray:
    """Find a permutation such that `W[order][:, order]` is quick to iterate over.

    Parameters
    ----------
    W : symmetric sparse matrix of shape (n_nodes, n_nodes)
    method : {"multilevel", "overlap", "shuffled"}
        "multilevel" is the faster end to end. "overlap" is Algorithm 1 of Subramanya and Bilmes
        (2009). "shuffled" is a fixed random order, as a baseline for timings.

    Returns
    -------
    order : ndarray of shape (n_nodes,)

    Examples
    --------
    >>> order_nodes([[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]).tolist()
    [0, 2, 1, 3]
    """
    check_choice("method", method, ORDERS)
    return ORDERS[method](check_graph(W))


@compiled
def _extract_subgraph(
    edges: Csr, members: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Extract the subgraph of `members`. `local` is each one's new number, and -1 elsewhere."""
    indptr = np.zeros(len(members) + 1, np.int64)
    indices = np.empty((edges.indptr[members + 1] - edges.indptr[members]).sum(), np.int32)
    n_edges = 0
    for index, i in enumerate(members):
        for j in edges.indices[edges.indptr[i] : edges.indptr[i + 1]]:
            if local[j] >= 0:
                indices[n_edges] = local[j]
                n_edges += 1
        indptr[index + 1] = n_edges
    return indptr, indices[:n_edges], np.ones(n_edges, np.float32)


def _order_in_pieces(
    edges: Csr, method: str, piece_rows: int, clusters: np.ndarray | None
) -> np.ndarray:
    """Order `piece_rows` nodes at a time, so that only their edges are in memory."""
    rank = np.arange(edges.n_rows, dtype=np.int32)
    if clusters is not None:  # Keep nearby nodes in the same piece.
        rank = invert_permutation(np.argsort(clusters, kind="stable"))
    order, starts = counting_sort(rank // piece_rows, -(-edges.n_rows // piece_rows))
    local = np.full(edges.n_rows, -1, np.int32)
    for members in np.split(order, starts[1:-1]):
        local[members] = np.arange(len(members))
        within = ORDERS[method](Csr.from_arrays(*_extract_subgraph(edges, members, local)))
        local[members] = -1
        members[:] = members[within]
    return order


def write_ordered_graph(
    edges: Csr,
    writer: Writer,
    method: str,
    n_parts: int,
    piece_rows: int | None = None,
    n_threads: int | None = None,
    clusters: np.ndarray | None = None,
) -> None:
    """Order the nodes, partition them into `n_parts`, and write the arrays of a `StoredGraph`.

    For a graph on disk, `piece_rows` is the number of rows whose edges fit in memory, and
    `clusters` may label groups of nearby nodes.
    """
    method = resolve_ordering(method, edges.n_rows, n_parts)
    if method == "none":
        writer.save(**edges._asdict(), component=find_components(edges))
        return
    if piece_rows is None:
        order = ORDERS[method](edges)
    else:
        order = _order_in_pieces(edges, method, piece_rows, clusters)
    if n_parts > 1:
        order = partition_graph(edges, order, n_parts, n_threads)
    edges = permute_graph(edges, order, writer.allocate, n_threads, piece_rows)
    writer.save(order=order, component=find_components(edges))
