"""Measure propagation in memory on generated band graphs (mean degree 10.8, 48 classes), each
size in a fresh process. Memory includes the graph."""

from collections.abc import Iterator

from benchmarks.graphs import band_problem
from benchmarks.harness import Bench, Row, format_duration, run_in_fresh_process
from benchmarks.problems import time_iterations
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.resources import MemoryMeter


def time_and_memory(n: int) -> tuple[float, float]:
    time_iterations(band_problem(2000, 48), Workspace(), 1)
    with MemoryMeter() as memory:
        before = memory.resident
        fastest = min(time_iterations(band_problem(n, 48), Workspace(), 4))
    return fastest, (memory.resident - before) / 1e9


def measure(bench: Bench) -> Iterator[Row]:
    for n in map(bench.size, (140_000, 1_400_000, 14_000_000)):
        time, memory = run_in_fresh_process(time_and_memory, n)
        cells = {"one iteration": format_duration(time), "peak memory": f"{memory:.3g} GB"}
        yield Row(f"{n:,} nodes", cells)
