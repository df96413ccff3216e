"""Threads and ordering (2009, Figure 1).

Wall time of three plain iterations, the least of ten runs, for every thread count up to the
machine's physical cores. The paper's threads take rows in turn; our default gives them blocks.
The TIMIT sample's graph fits in the processor's cache, so beside it stands a generated graph of
the paper's size.
"""

from __future__ import annotations

from collections.abc import Iterator

import joblib
import pandas as pd

from benchmarks.graphs import problem_on, reordered, uniform_graph
from benchmarks.harness import iteration_times, timed
from experiments.findings import Findings, Verdict, panels, published
from experiments.lab import Lab, Record
from measureprop._cache import Cache
from measureprop.app.task import Task
from measureprop.graph.ordering import ORDERS
from measureprop.propagation.cpu.workspace import Workspace

VARIANTS = {
    "unordered": (None, "interleaved"),
    "Algorithm 1": ("overlap", "interleaved"),
    "our default": ("multilevel", "blocked"),
}


def speed_ups(task: Task, generated_nodes: int, cores: int, repeats: int) -> Iterator[Record]:
    if generated_nodes:
        name, (edges, classes) = (
            "generated, shuffled",
            uniform_graph(generated_nodes, Cache.of(task.runtime)),
        )
    else:
        graph_of_task = task.graph()
        assert graph_of_task is not None
        name = task.dataset.title
        edges = graph_of_task.stored.edges
        classes = task.dataset.labels
    problem = problem_on(edges, classes, 48, 0.05)
    for variant, (method, schedule) in VARIANTS.items():
        ordering, ordered = 0.0, problem
        if method:
            # Compiles.
            reordered(
                small := problem_on(*uniform_graph(2000, Cache.of(task.runtime)), 48),
                ORDERS[method](small.edges),
            )
            ordering, ordered = timed(
                lambda method: reordered(problem, ORDERS[method](edges)), method
            )
        one = 0.0
        for threads in range(1, cores + 1):
            times = iteration_times(
                ordered, Workspace(threads, schedule), 3 * repeats, momentum=False
            )
            seconds = min(sum(times[run : run + 3]) for run in range(0, len(times), 3))
            one = one or seconds
            graph = f"{name} ({edges.n_rows:,} nodes)"
            yield {
                "graph": graph,
                "order": variant,
                "threads": threads,
                "seconds": seconds,
                "speed_up": one / seconds,
                "charged": seconds + ordering,
            }


def run(lab: Lab) -> Iterator[Record]:
    task = lab.task("dataset=timit", "graph.ordering=none")
    cores = min(lab.n_threads, joblib.cpu_count(only_physical_cores=True))

    def curves(row: Record) -> list[tuple[str, float, int]]:
        return [
            (f"{name}.{row['order']}", row[name], row["threads"])
            for name in ("speed_up", "seconds", "charged")
        ]

    for generated in (0, 50_000 if lab.quick else 1_400_000) if task.dataset.caveat else (0,):
        if generated:
            lab.uses("Generated 10-NN graph of uniform points in six dimensions")
        yield from lab.measure(
            speed_ups, generated, cores, 2 if lab.quick else 10, on=task, curves=curves
        )


def findings(frame: pd.DataFrame) -> Findings:
    figure, axes = panels(2, 3.6, rows=frame.graph.nunique())
    for row, (graph, runs) in enumerate(frame.groupby("graph", sort=False)):
        left, right = axes[2 * row : 2 * row + 2]
        counts = sorted(set(runs.threads))
        left.plot(counts, counts, "k:", label="ideal")
        for number, (order, curve) in enumerate(runs.groupby("order", sort=False)):
            left.plot(curve.threads, curve.speed_up, f"C{number}o-", label=order)
            right.semilogy(curve.threads, curve.seconds, f"C{number}o-")
            right.semilogy(curve.threads, curve.charged, f"C{number}x--")
        left.set(title=graph, xlabel="threads", ylabel="speed-up", xticks=counts)
        right.set(
            title="dashed: with the ordering charged",
            xlabel="threads",
            ylabel="seconds",
            xticks=counts,
        )
    axes[0].legend()
    most = frame[
        (frame.graph == frame.graph.iloc[-1]) & (frame.threads == frame.threads.max())
    ].set_index("order")
    ordered, plain = most.loc["Algorithm 1"], most.loc["unordered"]
    where = f"{plain.threads} thread(s), {plain.graph}"
    verdicts = [
        Verdict(
            "Algorithm 1 makes iterations faster",
            ordered.seconds < plain.seconds,
            f"{ordered.seconds:.3g} s against {plain.seconds:.3g} s; {where}",
        ),
        Verdict(
            "It pays for itself within three iterations",
            ordered.charged < plain.seconds,
            f"{ordered.charged:.3g} s against {plain.seconds:.3g} s; {where}",
        ),
        Verdict(
            "It keeps the speed-up near linear up to 16 threads",
            ordered.speed_up > max(0.85 * plain.threads, plain.speed_up)
            if plain.threads >= 16
            else None,
            f"{ordered.speed_up:.2f} against {plain.speed_up:.2f} unordered; {where}",
        ),
    ]
    tables = {
        "Measured": frame,
        "Published, on 16 cores and the full TIMIT graph": published("threads"),
    }
    return Findings(
        {"threads": (figure, "Three iterations against threads", frame)}, tables, verdicts
    )
