"""The speed-up of one pass of measure propagation with the number of threads, on the generated
graph of `solver`: the least of 12 passes, in two turns."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row, numbers_row, times_row
from benchmarks.problems import make_problem, reorder_problem, time_iterations, uniform_graph
from measureprop.graph.ordering import ORDERS
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.threads import thread_count

COUNTS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
# The order, the schedule, and whether the pass is accelerated.
VARIANTS = {
    "the paper's iteration, shuffled": (None, "even", False),
    "the paper's iteration, Algorithm 1": ("overlap", "interleaved", False),
    "our default": ("multilevel", "blocked", True),
}


def measure(bench: Bench) -> Iterator[Row]:
    shuffled = make_problem(*uniform_graph(bench.size(1_400_000), bench.cache), 48)
    counts = [count for count in COUNTS if count <= max(thread_count(None), 2)]
    columns = [f"{count} thread(s)" for count in counts]
    for name, (order, schedule, momentum) in VARIANTS.items():
        problem = reorder_problem(shuffled, ORDERS[order](shuffled.edges)) if order else shuffled
        turns = [
            [
                min(time_iterations(problem, Workspace(count, schedule), 6, momentum=momentum))
                for count in counts
            ]
            for _ in range(2)
        ]
        times = np.min(turns, axis=0)
        yield times_row(name, columns, times)
        yield numbers_row("its speed-up", columns, times[0] / times, 2)
