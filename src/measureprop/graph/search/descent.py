"""Approximate neighbour search by NN-descent."""

import logging
import os
import sys
import warnings
from functools import cache

import numba
import numpy as np

from measureprop.graph.search.exact import Neighbors, exact_search, narrowed, narrowing_unit
from measureprop.runtime.threads import importing_compiled
from measureprop.utils.checks import InputError, Seed

SPARE_NEIGHBORS = 6  # descent finds its nearest few far more reliably when it is asked for more
FARTHEST = 1e12
logger = logging.getLogger(__name__)


@cache
def _first_searcher() -> int:
    return os.getpid()


def _refuse_after_fork() -> None:
    """Raise in a forked process, which GNU OpenMP would otherwise kill."""
    was_forked = _first_searcher() != os.getpid()
    if was_forked and sys.platform == "linux" and numba.threading_layer() == "omp":
        raise InputError(
            "An approximate search can't run in a process that was forked after another. Start "
            "workers with 'spawn' or joblib, or set NUMBA_THREADING_LAYER=workqueue."
        )


def in_range(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Scale and clip the points so that their squares fit in float32. Also returns the scale."""
    sample = points[:: len(points) // 1000 + 1]
    unit = narrowing_unit(np.median(np.abs(sample).max(axis=1), keepdims=True))
    narrow = narrowed(points, unit, np.float32)
    if narrowing_unit(narrow) > FARTHEST:
        narrow = np.clip(narrow, -FARTHEST, FARTHEST)
    return narrow, unit


def _nn_descent(points: np.ndarray, k: int, n_threads: int, random_state: Seed) -> Neighbors:
    """Run pynndescent on points from `in_range`. Some of its lists may be incomplete."""
    if "pynndescent" not in sys.modules:
        logger.info(
            "Searching with pynndescent; its first use on a machine compiles for a minute or two."
        )
    with importing_compiled("The approximate search"):
        from pynndescent import NNDescent
    _refuse_after_fork()

    threads_before = numba.get_num_threads()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find")  # see `completed`
        k, n_jobs = min(k, len(points) - 1), min(n_threads, numba.config.NUMBA_NUM_THREADS)
        index = NNDescent(points, n_neighbors=k, n_jobs=n_jobs, random_state=random_state)
    numba.set_num_threads(threads_before)
    return Neighbors(*index.neighbor_graph)


def completed(found: Neighbors, points: np.ndarray, n_threads: int) -> Neighbors:
    """Replace incomplete lists by exact ones, in place."""
    short = (found.indices < 0).any(axis=1)
    if short.any():
        mended = exact_search(points[short], points, found.indices.shape[1], n_threads)
        found.indices[short], found.distances[short] = mended
    return found


def descent_search(points: np.ndarray, k: int, n_threads: int, random_state: Seed) -> Neighbors:
    """Find each point's `k` nearest, itself included."""
    narrow, unit = in_range(points)
    indices, distances = _nn_descent(narrow, k + SPARE_NEIGHBORS, n_threads, random_state)
    found = Neighbors(np.ascontiguousarray(indices[:, :k]), distances[:, :k].astype(float) * unit)
    return completed(found, points, n_threads)
