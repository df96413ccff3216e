"""Measure propagation in memory on generated band graphs (mean degree 10.8, 48 classes), each
size in a fresh process. Memory includes the graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from benchmarks.graphs import band_problem
from benchmarks.harness import Bench, Row, at_most, in_fresh_process, iteration_times
from measureprop.app.meters import MemoryMeter
from measureprop.propagation.cpu.workspace import Workspace


def time_and_memory(n: int) -> tuple[float, float]:
    iteration_times(band_problem(2000, 48), Workspace(), 1)
    with MemoryMeter() as memory:
        before = memory.resident
        fastest = min(iteration_times(band_problem(n, 48), Workspace(), 4))
    return fastest, (memory.resident - before) / 1e9


def measure(bench: Bench) -> Iterator[Row]:
    results = {
        n: in_fresh_process(time_and_memory, n)
        for n in map(bench.size, (140_000, 1_400_000, 14_000_000))
    }
    for n, (time, memory) in results.items():
        yield Row(f"{n:,} nodes: one iteration, peak memory", f"{time:.3g} s, {memory:.3g} GB")
    for small, large in pairwise(results):
        for column, what in enumerate(("time", "memory")):
            growth = results[large][column] / max(results[small][column], 1e-9)
            yield at_most(f"growth of {what} over growth of size, to {large:,}", growth / 10, 1.3)
