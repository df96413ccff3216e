"""A generated band graph, which can be made at any size in one pass."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.problems import make_problem
from measureprop.core.dataset import POOL, Dataset, Origin
from measureprop.graph.csr import Allocate, Csr, allocate_in_memory
from measureprop.propagation.problem import Problem
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Writer, digest
from measureprop.runtime.threads import compiled

BAND = 20_000
N_STRIDES = 12


@compiled
def _fill_band_edges(n: int, strides: np.ndarray, indptr: Any, indices: Any, data: Any) -> None:
    """Fill `indptr`, and also `indices` and `data` unless they are empty."""
    used = 0
    for i in range(n):
        for stride in strides:
            j = i + stride
            mixed = np.uint64(min(i, j) * 40_009 + abs(stride)) * np.uint64(0x9E3779B97F4A7C15)
            draw = (
                (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(40)
            ) / 2**24
            if 0 <= j < n and draw < 0.45:
                if len(indices):
                    indices[used], data[used] = j, 0.1 + draw
                used += 1
        indptr[i + 1] = used


def band_graph(
    n: int, n_classes: int, allocate: Allocate = allocate_in_memory
) -> tuple[Csr, np.ndarray]:
    """Generate a banded graph, whose locality is that of an ordered one, and its true classes.

    A node is joined to each of 24 others within 20,000 positions with probability 0.45. The classes
    are contiguous ranges of equal size.
    """
    strides = 1 + np.random.default_rng(0).choice(min(BAND, n // 100), N_STRIDES, replace=False)
    strides, indptr = np.sort(np.append(strides, -strides)), allocate("indptr", (n + 1,), np.int64)
    _fill_band_edges(n, strides, indptr, np.zeros(0, np.int32), np.zeros(0, np.float32))
    indices = allocate("indices", (indptr[-1],), np.int32)
    data = allocate("data", (indptr[-1],), np.float32)
    _fill_band_edges(n, strides, indptr, indices, data)
    classes = np.repeat(np.arange(n_classes, dtype=np.int32), -(-n // n_classes))[:n]
    return Csr.from_arrays(indptr, indices, data), classes


def band_problem(n: int, n_classes: int) -> Problem:
    return make_problem(*band_graph(n, n_classes), n_classes)


def band_dataset(n_nodes: int, n_classes: int, cache_dir: str) -> Dataset:
    """Make `dataset=band` for the ordinary command. Its graph is mapped from the cache."""

    def build(writer: Writer) -> None:
        writer.save(classes=band_graph(n_nodes, n_classes, writer.allocate)[1])

    arrays = Cache(Path(cache_dir)).get("band_graph", [n_nodes, n_classes], build).arrays
    # `indptr` must be int32 too, or SciPy would copy the indices into memory as int64.
    parts = arrays["data"], arrays["indices"], arrays["indptr"].astype(np.int32)
    return Dataset(
        rows=np.zeros((n_nodes, 1), np.float32),
        labels=arrays["classes"],
        classes=np.arange(n_classes),
        split=np.full(n_nodes, POOL, np.int8),
        fingerprint=digest("band", n_nodes, n_classes),
        origin=Origin(title="a generated band graph", details={"has_features": False}),
        holdout="hidden",
        weights=sp.csr_array(parts, (n_nodes, n_nodes)),
    )
