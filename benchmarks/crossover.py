"""Exact against approximate search in a fresh process, with compiled code on disk:
generated points of 182 numbers near a 12-dimensional subspace, at the size where `search="auto"`
changes over."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row, run_in_fresh_process, times_row
from experiments.timing import timed
from measureprop.graph import nearest_neighbors
from measureprop.graph.search.neighbors import EXACT_BUDGET


def time_search(n: int, search: str) -> float:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 12)) @ rng.normal(size=(12, 182)) + rng.normal(size=(n, 182))
    return timed(nearest_neighbors, X, search=search)[0]


def measure(bench: Bench) -> Iterator[Row]:
    n, searches = bench.size(int((EXACT_BUDGET / (182 + 30)) ** 0.5)), ("exact", "approximate")
    times = (run_in_fresh_process(time_search, n, search) for search in searches)
    yield times_row(f"{n:,} points", searches, times)
