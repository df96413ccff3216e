"""Merging nodes into groups, which the node order and the solvers' coarse levels both rest on."""

import numpy as np

from measureprop.graph.csr import Allocate, Csr, in_memory
from measureprop.runtime.threads import compiled

GROUPED_SHARE = 0.3  # A grouped neighbour must be much better, or a few groups absorb the rest.


def group_nodes(
    edges: Csr, size: np.ndarray, least: np.ndarray, whole_stars: bool, group: np.ndarray
) -> int:
    """Group each node with all its ungrouped neighbours, or else with the most densely joined.

    An edge that is lighter than `least` at both of its ends joins nothing. A node of infinite
    size and `least` stays alone. `group` comes in as -1, or as -2 for whole components to leave
    out. Returns the number of groups.
    """
    return _group_nodes(edges, size, (least, np.zeros(len(size))), whole_stars, group)


@compiled
def _group_nodes(
    edges: Csr,
    size: np.ndarray,
    bounds: tuple[np.ndarray, ...],
    whole_stars: bool,
    group: np.ndarray,
) -> int:
    indptr, indices, weights = edges
    least, least_of_group = bounds
    n_groups = 0
    for i in range(len(size)):
        if group[i] != -1:
            continue
        if size[i] == np.inf:
            group[i], least_of_group[n_groups] = n_groups, np.inf
            n_groups += 1
            continue
        best = -1
        best_density = 0.0
        n_strong = n_free = 0
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            is_free = group[j] < 0
            is_strong = weights[edge] >= (least[j] if is_free else least_of_group[group[j]])
            n_strong += is_strong
            n_free += is_strong and is_free
            density = weights[edge] / size[j] * (1.0 if is_free else GROUPED_SHARE)
            if density > best_density and j != i and (is_strong or weights[edge] >= least[i]):
                best = j
                best_density = density
        group[i] = n_groups
        if whole_stars and 0 < n_strong <= 2 * n_free:
            for edge in range(indptr[i], indptr[i + 1]):
                j = indices[edge]
                if group[j] < 0 and weights[edge] >= least[j]:
                    group[j] = n_groups
                    least_of_group[n_groups] = max(least_of_group[n_groups], least[j])
        elif best >= 0 and group[best] >= 0:
            group[i] = group[best]
        elif best >= 0:
            group[best] = n_groups
            least_of_group[n_groups] = least[best]
        least_of_group[group[i]] = max(least_of_group[group[i]], least[i])
        n_groups += group[i] == n_groups
    return n_groups


def sort_by(key: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort stably by counting, without negative keys. Returns the order, and each key's start."""
    starts = np.append(0, np.cumsum(np.bincount(key[key >= 0], minlength=n_keys)))
    order = np.empty(starts[-1], np.int32)
    _deal(np.asarray(key, np.int32), starts.copy(), order)
    return order, starts


@compiled
def _deal(key: np.ndarray, next_place: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(key)):
        if key[i] >= 0:
            order[next_place[key[i]]] = i
            next_place[key[i]] += 1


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
    used = 0
    for g in range(len(sums)):
        sums[g] = 1.0  # so that the group never lists itself
        for member in range(starts[g], starts[g + 1]):
            i = order[member]
            for edge in range(indptr[i], indptr[i + 1]):
                other = group[indices[edge]]
                if other >= 0 and weights[edge] > 0:
                    # Written either way and then kept or not, as a branch would be mispredicted.
                    new_indices[used] = other
                    used += sums[other] == 0
                    sums[other] += weights[edge]
        sums[g] = 0.0
        for edge in range(new_indptr[g], used):
            new_weights[edge] = sums[new_indices[edge]] * scale
            sums[new_indices[edge]] = 0.0
        new_indptr[g + 1] = used


def contracted(
    edges: Csr, group: np.ndarray, n_groups: int, scale: float = 1.0, allocate: Allocate = in_memory
) -> Csr:
    """Build the graph between groups. Each edge weighs `scale` times those that it stands for."""
    room = (edges.n_edges + 1,)
    indptr = np.zeros(n_groups + 1, np.int64)
    indices, weights = allocate("indices", room, np.int32), allocate("data", room, np.float32)
    members = sort_by(group, n_groups)
    _contract(edges, group, members, scale, np.zeros(n_groups), (indptr, indices, weights))
    return Csr.of(indptr, indices[: indptr[-1]], weights[: indptr[-1]])
