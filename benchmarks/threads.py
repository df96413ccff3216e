"""The speed-up of one pass of measure propagation with the number of threads, on the generated
graph of `solver`: the least of 12 passes, in two turns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.graphs import problem_on, reordered, uniform_graph
from benchmarks.harness import Bench, Row, at_least, iteration_times, seconds
from measureprop._threads import thread_count
from measureprop.graph.ordering import ORDERS
from measureprop.propagation.cpu.workspace import Workspace

COUNTS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
# The order, the schedule, and whether the pass is accelerated.
VARIANTS = {
    "the paper's iteration, shuffled": (None, "interleaved", False),
    "the paper's iteration, Algorithm 1": ("overlap", "interleaved", False),
    "our default": ("multilevel", "blocked", True),
}


def measure(bench: Bench) -> Iterator[Row]:
    shuffled = problem_on(*uniform_graph(bench.size(1_400_000), bench.cache), 48)
    counts = [count for count in COUNTS if count <= max(thread_count(None), 2)]
    yield Row("threads", " / ".join(map(str, counts)))
    for name, (order, schedule, momentum) in VARIANTS.items():
        problem = reordered(shuffled, ORDERS[order](shuffled.edges)) if order else shuffled
        turns = [
            [
                min(iteration_times(problem, Workspace(count, schedule), 6, momentum=momentum))
                for count in counts
            ]
            for _ in range(2)
        ]
        times = np.min(turns, axis=0)
        yield seconds(name, *times)
        yield Row("its speed-up", " / ".join(f"{gain:.2f}" for gain in times[0] / times))
    yield at_least("one thread over two, with our default", times[0] / times[1], 1.8)
