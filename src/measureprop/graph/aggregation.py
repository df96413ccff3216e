"""Graph coarsening by aggregation, for the node order and for the solvers' multigrid hierarchy."""

import numpy as np

from measureprop.graph.csr import Allocate, Csr, allocate_in_memory
from measureprop.runtime.threads import compiled

# Scales the score of a neighbour that is already in a group, so that no group absorbs the rest.
GROUPED_PENALTY = 0.3


def group_nodes(
    edges: Csr, size: np.ndarray, min_weight: np.ndarray, whole_stars: bool, group: np.ndarray
) -> int:
    """Aggregate the nodes greedily, write each one's group to `group`, and count the groups.

    A neighbour is strong if the edge to it reaches its `min_weight`, or the highest in its group.
    With `whole_stars`, a node takes all its strong ungrouped neighbours, if at least half of its
    strong neighbours are ungrouped. Otherwise it joins the neighbour with the highest edge weight
    per `size`. An edge lighter than `min_weight` at both ends joins nothing, and a node of infinite
    `size` and `min_weight` stays alone. On entry `group` is -1, or -2 for components to skip.
    """
    return _group_nodes(edges, size, (min_weight, np.zeros(len(size))), whole_stars, group)


@compiled
def _group_nodes(
    edges: Csr,
    size: np.ndarray,
    min_weights: tuple[np.ndarray, ...],
    whole_stars: bool,
    group: np.ndarray,
) -> int:
    indptr, indices, weights = edges
    min_weight, group_min_weight = min_weights
    n_groups = 0
    for i in range(len(size)):
        if group[i] != -1:
            continue
        if size[i] == np.inf:
            group[i], group_min_weight[n_groups] = n_groups, np.inf
            n_groups += 1
            continue
        best = -1
        best_density = 0.0
        n_strong = n_free = 0
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            is_free = group[j] < 0
            is_strong = weights[edge] >= (min_weight[j] if is_free else group_min_weight[group[j]])
            n_strong += is_strong
            n_free += is_strong and is_free
            density = weights[edge] / size[j] * (1.0 if is_free else GROUPED_PENALTY)
            if density > best_density and j != i and (is_strong or weights[edge] >= min_weight[i]):
                best = j
                best_density = density
        group[i] = n_groups
        if whole_stars and 0 < n_strong <= 2 * n_free:
            for edge in range(indptr[i], indptr[i + 1]):
                j = indices[edge]
                if group[j] < 0 and weights[edge] >= min_weight[j]:
                    group[j] = n_groups
                    group_min_weight[n_groups] = max(group_min_weight[n_groups], min_weight[j])
        elif best >= 0 and group[best] >= 0:
            group[i] = group[best]
        elif best >= 0:
            group[best] = n_groups
            group_min_weight[n_groups] = min_weight[best]
        group_min_weight[group[i]] = max(group_min_weight[group[i]], min_weight[i])
        n_groups += group[i] == n_groups
    return n_groups


def counting_sort(key: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort stably, dropping negative keys. Returns the order, and where each key starts in it."""
    starts = np.append(0, np.cumsum(np.bincount(key[key >= 0], minlength=n_keys)))
    order = np.empty(starts[-1], np.int32)
    _scatter(np.asarray(key, np.int32), starts.copy(), order)
    return order, starts


@compiled
def _scatter(key: np.ndarray, next_slot: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(key)):
        if key[i] >= 0:
            order[next_slot[key[i]]] = i
            next_slot[key[i]] += 1


@compiled
def _contract(
    edges: Csr,
    group: np.ndarray,
    members: tuple[np.ndarray, np.ndarray],
    scale: float,
    sums: np.ndarray,
    target: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    indptr, indices, weights = edges
    order, starts = members
    new_indptr, new_indices, new_weights = target
    n_edges = 0
    for g in range(len(sums)):
        sums[g] = 1.0  # marks the group as seen, so that it gets no self-loop
        for member in range(starts[g], starts[g + 1]):
            i = order[member]
            for edge in range(indptr[i], indptr[i + 1]):
                other = group[indices[edge]]
                if other >= 0 and weights[edge] > 0:
                    # Branchless append: always write, but advance only for a new neighbour.
                    new_indices[n_edges] = other
                    n_edges += sums[other] == 0
                    sums[other] += weights[edge]
        sums[g] = 0.0
        for edge in range(new_indptr[g], n_edges):
            new_weights[edge] = sums[new_indices[edge]] * scale
            sums[new_indices[edge]] = 0.0
        new_indptr[g + 1] = n_edges


def contract_graph(
    edges: Csr,
    group: np.ndarray,
    n_groups: int,
    scale: float = 1.0,
    allocate: Allocate = allocate_in_memory,
) -> Csr:
    """Contract each group to one node. Parallel edges are summed, and multiplied by `scale`."""
    capacity = (edges.n_edges + 1,)
    indptr = np.zeros(n_groups + 1, np.int64)
    indices = allocate("indices", capacity, np.int32)
    weights = allocate("data", capacity, np.float32)
    members = counting_sort(group, n_groups)
    _contract(edges, group, members, scale, np.zeros(n_groups), (indptr, indices, weights))
    return Csr.from_arrays(indptr, indices[: indptr[-1]], weights[: indptr[-1]])
