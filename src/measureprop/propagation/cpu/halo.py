"""Border rows, which lie outside a part of the graph but have edges into it, and are copied."""

import numpy as np

from measureprop.graph.csr import MAX_NODES, Csr
from measureprop.runtime.threads import compiled
from measureprop.utils.checks import InputError


@compiled
def _mark(targets: np.ndarray, marked: np.ndarray) -> None:
    for target in targets:
        marked[target] = True


@compiled
def _renumber(targets: np.ndarray, slot: np.ndarray, renumbered: np.ndarray) -> None:
    for edge, target in enumerate(targets):
        renumbered[edge] = slot[target]


def edge_range(edges: Csr, rows: slice) -> slice:
    return slice(int(edges.indptr[rows.start]), int(edges.indptr[rows.stop]))


def localise(
    edges: Csr, rows: slice, *, first_own: int, first_copy: int, renumbered: np.ndarray
) -> np.ndarray:
    """Return the ascending border of `rows`, and write their edges' targets to `renumbered`.

    The targets are numbered as if `rows` were stored from `first_own` on, and the copies of the
    border from `first_copy` on.
    """
    targets = edges.indices[edge_range(edges, rows)]
    outside = np.zeros(max(int(targets.max(initial=0)) + 1, rows.stop), bool)
    _mark(targets, outside)
    outside[rows] = False
    border = np.flatnonzero(outside)
    slot = np.empty(len(outside), np.int32)
    if first_copy + len(border) > MAX_NODES:
        raise InputError(
            f"One process would hold more than {MAX_NODES:,} rows. Use more ranks or more memory."
        )
    slot[rows] = np.arange(first_own, first_own + rows.stop - rows.start, dtype=np.int32)
    slot[border] = np.arange(first_copy, first_copy + len(border), dtype=np.int32)
    _renumber(targets, slot, renumbered)
    return border.astype(np.int32)


def copy_rows(source: np.ndarray, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    return source.take(rows, axis=0, out=target, mode="clip")  # "raise" would copy twice
