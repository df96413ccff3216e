"""The CSR arrays that the numba kernels take, and operations that make one pass over a graph."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from measureprop.core.rows import MatrixLike, check_well_formed, iter_sorted_windows
from measureprop.runtime.storage import scratch_zeros
from measureprop.runtime.threads import Team, compiled, row_blocks
from measureprop.utils.checks import InputError

# From an array's name, shape and dtype to zeros, which may be in memory or in a mapped file.
Allocate = Callable[[str, tuple[int, ...], DTypeLike], np.ndarray]
MAX_NODES = 2**31 - 1


def allocate_in_memory(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return np.zeros(shape, dtype)


def make_allocator(folder: Path | None) -> Allocate:
    """Return a function that allocates temporary files in `folder`, or memory if that is None."""
    if folder is None:
        return allocate_in_memory
    return lambda name, shape, dtype: scratch_zeros(folder, shape, dtype)


def read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a read-only view, so that numba compiles one kernel for RAM and memory maps."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class Csr(NamedTuple):
    """A square matrix in compressed sparse row (CSR) format, as a tuple that numba accepts."""

    indptr: np.ndarray  # int64, because there may be more than 2**31 edges
    indices: np.ndarray  # int32
    data: np.ndarray  # float32 or float64

    @classmethod
    def from_arrays(cls, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> Self:
        precision = np.float32 if data.dtype == np.float32 else np.float64
        return cls(
            read_only(indptr, np.int64), read_only(indices, np.int32), read_only(data, precision)
        )

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array) -> Self:
        return cls.from_arrays(matrix.indptr, matrix.indices, matrix.data)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def n_edges(self) -> int:
        return int(self.indptr[-1] - self.indptr[0])

    def to_scipy(self) -> sp.csr_array:
        indptr = self.indptr.astype(np.int32 if len(self.data) <= MAX_NODES else np.int64)
        return sp.csr_array((self.data.copy(), self.indices.copy(), indptr), (self.n_rows,) * 2)


@compiled
def _sum_rows(edges: Csr, total: np.ndarray) -> None:
    for i in range(len(total)):
        for edge in range(edges.indptr[i], edges.indptr[i + 1]):
            total[i] += edges.data[edge]


def degrees(edges: Csr) -> np.ndarray:
    """Return each node's weighted degree, summed in float64."""
    total = np.zeros(edges.n_rows)
    _sum_rows(edges, total)
    return total


@compiled
def _union_find(edges: Csr, parent: np.ndarray) -> None:
    indptr, indices, data = edges
    for i in range(len(parent)):
        root = i
        for edge in range(indptr[i], indptr[i + 1]):
            other = indices[edge]
            if other < i and data[edge] > 0:
                while parent[other] != other:
                    parent[other] = parent[parent[other]]
                    other = parent[other]
                parent[max(root, other)] = min(root, other)
                root = min(root, other)
    for i in range(len(parent)):
        parent[i] = parent[parent[i]]


def find_components(edges: Csr) -> np.ndarray:
    """Label each node with the lowest node of its connected component, in one pass."""
    parent = np.arange(edges.n_rows, dtype=np.int32)
    _union_find(edges, parent)
    return parent


def find_reached(component: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return a mask of the nodes whose component contains a labelled node."""
    has_label = np.zeros(len(component), bool)
    has_label[component[labelled]] = True
    return has_label[component]


@compiled
def _find_asymmetric_node(edges: Csr, x: np.ndarray) -> int:
    """Return a node at which W x differs from W'x, or -1. Unlike a transpose, it needs no copy."""
    indptr, indices, data = edges
    difference = np.zeros(len(x))
    for i in range(len(x)):
        for edge in range(indptr[i], indptr[i + 1]):
            difference[i] += data[edge] * x[indices[edge]]
            difference[indices[edge]] -= data[edge] * x[i]
    for i in range(len(x)):
        if abs(difference[i]) > 1e-5 * data[indptr[i] : indptr[i + 1]].sum():
            return i
    return -1


def check_weights(given: MatrixLike, name: str) -> sp.csr_array:
    """Check a matrix for finite, non-negative numbers, and return it as CSR."""
    n_dimensions = np.ndim(given)  # type: ignore[arg-type]
    if n_dimensions != 2:
        raise InputError(f"{name} must be a matrix; got {n_dimensions} dimensions.")
    check_well_formed(given, name)
    matrix = sp.csr_array(given)
    if matrix.nnz and not np.isfinite([matrix.data.min(), matrix.data.max()]).all():
        raise InputError(f"{name} contains NaN or infinity.")
    if matrix.nnz and matrix.data.min() < 0:
        raise InputError(
            f"Negative values in data: {name} has a negative entry, {matrix.data.min():g}."
        )
    return matrix


def check_graph(matrix: MatrixLike) -> Csr:
    """Convert an affinity matrix to `Csr`, or raise unless it is symmetric and non-negative."""
    weights = check_weights(matrix, "The affinity matrix")
    if weights.shape[0] != weights.shape[1]:
        raise InputError(f"The affinity matrix must be square; its shape is {weights.shape}.")
    if not 0 < weights.shape[0] <= MAX_NODES:
        raise InputError(f"A graph must have 1 to {MAX_NODES:,} nodes; got {weights.shape[0]:,}.")
    edges = Csr.from_scipy(weights)
    node = _find_asymmetric_node(edges, np.random.default_rng(0).uniform(1, 2, edges.n_rows))
    if node >= 0:
        raise InputError(
            f"The affinity matrix must be symmetric, but row {node} differs from column {node}. "
            "Symmetrise it with W.maximum(W.T)."
        )
    return edges


def invert_permutation(order: np.ndarray) -> np.ndarray:
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return position


@compiled
def _copy_rows(
    source: Csr,
    order: np.ndarray,
    position: np.ndarray,
    target: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
) -> None:
    indptr, indices, data = target
    for i in rows:
        shift = source.indptr[order[i]] - indptr[i]
        for edge in range(indptr[i], indptr[i + 1]):
            indices[edge] = position[source.indices[edge + shift]]
            data[edge] = source.data[edge + shift]


def permute_graph(
    edges: Csr,
    order: np.ndarray,
    allocate: Allocate = allocate_in_memory,
    n_threads: int | None = None,
    window: int | None = None,
) -> Csr:
    """Return W[order][:, order]. Each row keeps its edges' order, so sums round as before.

    For a graph on disk, `window` is the number of rows to copy in each sequential pass over it.
    """
    indptr = allocate("indptr", (edges.n_rows + 1,), np.int64)
    np.cumsum(np.diff(edges.indptr)[order], out=indptr[1:])
    indices = allocate("indices", edges.indices.shape, np.int32)
    data = allocate("data", edges.data.shape, edges.data.dtype)
    target = (indptr, indices, data)
    copy = partial(_copy_rows, edges, read_only(order, np.int32), invert_permutation(order), target)
    with Team(n_threads) as team:
        for rows in iter_sorted_windows(order, window) if window else [np.arange(edges.n_rows)]:
            team.map(copy, [rows[block] for block in row_blocks(len(rows), 65536)])
    return Csr.from_arrays(indptr, indices, data)
