"""The halo of a part of the graph: the nodes outside it that its edges lead to."""

import numpy as np

from measureprop.graph.csr import MAX_NODES, Csr
from measureprop.runtime.threads import compiled
from measureprop.utils.checks import InputError


@compiled
def _mark(targets: np.ndarray, marked: np.ndarray) -> None:
    for target in targets:
        marked[target] = True


@compiled
def _renumber(targets: np.ndarray, local_number: np.ndarray, renumbered: np.ndarray) -> None:
    for edge, target in enumerate(targets):
        renumbered[edge] = local_number[target]


def find_edge_range(edges: Csr, rows: slice) -> slice:
    """Return the positions of these rows' edges in `indices` and `data`."""
    return slice(int(edges.indptr[rows.start]), int(edges.indptr[rows.stop]))


def renumber_locally(
    edges: Csr, rows: slice, *, first_own: int, first_copy: int, renumbered: np.ndarray
) -> np.ndarray:
    """Return the sorted halo of `rows`, and write their edges' targets to `renumbered`.

    The targets are numbered as if `rows` were stored from `first_own` on, and the copies of the
    halo from `first_copy` on.
    """
    targets = edges.indices[find_edge_range(edges, rows)]
    outside = np.zeros(max(int(targets.max(initial=0)) + 1, rows.stop), bool)
    _mark(targets, outside)
    outside[rows] = False
    halo = np.flatnonzero(outside)
    local_number = np.empty(len(outside), np.int32)
    if first_copy + len(halo) > MAX_NODES:
        raise InputError(
            f"One process would hold more than {MAX_NODES:,} rows. Use more ranks or more memory."
        )
    local_number[rows] = np.arange(first_own, first_own + rows.stop - rows.start, dtype=np.int32)
    local_number[halo] = np.arange(first_copy, first_copy + len(halo), dtype=np.int32)
    _renumber(targets, local_number, renumbered)
    return halo.astype(np.int32)


def copy_rows(source: np.ndarray, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    return source.take(rows, axis=0, out=target, mode="clip")  # "raise" would copy twice.
