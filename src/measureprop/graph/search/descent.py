"""Approximate neighbour search by NN-descent."""

from __future__ import annotations

import logging
import sys
import warnings

import numba
import numpy as np

from measureprop._checks import Seed
from measureprop.graph.search.exact import Neighbors, exact_search, narrowed, narrowing_unit

SPARE_NEIGHBORS = 6  # descent finds its nearest few far more reliably when it is asked for more
FARTHEST = 1e12
logger = logging.getLogger(__name__)


def descent_search(points: np.ndarray, k: int, n_threads: int, random_state: Seed) -> Neighbors:
    """Each point's `k` nearest, itself included."""
    if "pynndescent" not in sys.modules:
        logger.info(
            "Searching with pynndescent; its first use on a machine compiles for a minute or two."
        )
    from pynndescent import NNDescent

    # By a typical row, and with wild values drawn in, so that all squares fit into float32.
    sample = points[:: len(points) // 1000 + 1]
    unit = narrowing_unit(np.median(np.abs(sample).max(axis=1), keepdims=True))
    narrow = narrowed(points, unit, np.float32)
    if narrowing_unit(narrow) > FARTHEST:
        narrow = np.clip(narrow, -FARTHEST, FARTHEST)
    threads_before = numba.get_num_threads()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find")  # mended below
        index = NNDescent(
            narrow,
            n_neighbors=min(k + SPARE_NEIGHBORS, len(points) - 1),
            n_jobs=min(n_threads, numba.config.NUMBA_NUM_THREADS),
            random_state=random_state,
        )
    numba.set_num_threads(threads_before)
    indices, distances = index.neighbor_graph
    found = Neighbors(np.ascontiguousarray(indices[:, :k]), distances[:, :k].astype(float) * unit)
    short = (found.indices < 0).any(axis=1)
    if short.any():
        mended = exact_search(points[short], points, k, n_threads)
        found.indices[short], found.distances[short] = mended
    return found
