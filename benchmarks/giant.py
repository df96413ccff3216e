"""The paper's size on a generated band graph, not on speech: 120 million nodes, 53 classes, 5% labelled, graph and
measures in mapped files (`dtype=int16`). Two plain iterations and the final p-step are run at mu = 0.01, nu = 1e-4:
this measures cost, and is not a converged solve."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.graphs import band_problem
from benchmarks.harness import DEFAULTS, Bench, Row, seconds, timed
from measureprop._storage import scratch_zeros
from measureprop.app.meters import MemoryMeter
from measureprop.app.plan import check_disk
from measureprop.propagation.driver import Workspace
from measureprop.propagation.measure import solve_measures
from measureprop.propagation.rows import Layout

N_CLASSES = 53


def measure(bench: Bench) -> Iterator[Row]:
    n, scratch = bench.size(120_000_000), bench.folder / "scratch"  # its files have no names, so none is left
    measures = 2 * n * Layout(N_CLASSES, "int16").row_bytes
    check_disk(scratch, measures + 96 * n)
    with MemoryMeter() as memory:
        making, (problem, truth) = timed(
            band_problem, n, N_CLASSES, lambda _, *array: scratch_zeros(scratch, *array), 0.05
        )
        yield Row("nodes, mean degree, classes", f"{n:,}, {len(problem.edges.indices) / n:.1f}, {N_CLASSES}")
        yield seconds("generating the graph", making)
        settings = replace(DEFAULTS, dtype="int16", momentum=False, max_iter=2)
        times = [time.perf_counter()]
        solution = solve_measures(
            problem, settings, Workspace(folder=scratch), callback=lambda _: times.append(time.perf_counter())
        )
        yield seconds("each iteration (the first includes set-up)", *np.diff(times))
        sample = slice(n // 2, n // 2 + n // 20)
        right = np.mean(solution._values(sample).argmax(axis=1) == truth[sample])
        yield Row("nodes already given their stretch's class, in a twentieth of the graph", f"{right:.3f}")
    yield Row("peak anonymous memory", f"{memory.anonymous / 1e9:.1f} GB")
    yield Row(
        "disk: graph, measures", f"{sum(array.nbytes for array in problem.edges) / 1e9:.1f} GB, {measures / 1e9:.1f} GB"
    )
