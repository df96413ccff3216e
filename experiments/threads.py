"""Threads and ordering (2009, Figure 1).

Wall time of three plain iterations on the graph of Figure 2a, the least of ten runs, for every
thread count up to the machine's physical cores. The paper's threads take rows in turn; our
default gives them blocks. `charged` adds the time to find the order.
"""

from __future__ import annotations

from collections.abc import Iterator

import joblib
import numpy as np
import pandas as pd

from experiments.corpora import PAPER_GRAPH, by_speaker
from experiments.findings import Findings, Verdict, published
from experiments.graphs import problem_on, reordered, uniform_graph
from experiments.job import Job
from experiments.lab import Lab, Record
from experiments.timing import iteration_times, timed
from measureprop.app.report.paper_style import draw_curves, legend_above, panels
from measureprop.graph.ordering import ORDERS
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.runtime.cache import Cache

ORDERINGS = {"Algorithm 1": "overlap", "our default": "multilevel"}


def _in_each_order(problem: Problem, cache: Cache) -> Iterator[tuple[str, float, Problem]]:
    """With the seconds that it takes to get there from time order."""
    shuffled = np.random.default_rng(0).permutation(problem.edges.n_rows).astype(np.int32)
    yield "shuffled", 0, reordered(problem, shuffled)
    yield "time order", 0, problem

    def ordered(problem: Problem, method: str) -> Problem:
        return reordered(problem, ORDERS[method](problem.edges))

    small = problem_on(*uniform_graph(2000, cache), problem.n_classes)
    for name, method in ORDERINGS.items():
        ordered(small, method)  # compiles
        yield name, *timed(ordered, problem, method)


def speed_ups(job: Job, cores: int, repeats: int) -> Iterator[Record]:
    dataset, graph = job.dataset, job.graph()
    # Which class a label has makes no difference to the time.
    classes = np.maximum(dataset.labels, 0)
    problem = problem_on(graph.stored.edges, classes, len(dataset.classes), 0.05)
    for order, ordering, ordered in _in_each_order(problem, Cache.of(job.runtime)):
        schedule = "blocked" if order == "our default" else "interleaved"
        on_one = 0.0
        for threads in range(1, cores + 1):
            workspace = Workspace(threads, schedule)
            times = iteration_times(ordered, workspace, 3 * repeats, momentum=False)
            seconds = float(np.reshape(times, (repeats, 3)).sum(axis=1).min())
            on_one = on_one or seconds
            yield {
                "graph": f"{dataset.title} ({len(classes):,} nodes)",
                "order": order,
                "threads": threads,
                "seconds": seconds,
                "speed_up": on_one / seconds,
                "charged": seconds + ordering,
            }


def _curves(row: Record) -> list[tuple[str, float, int]]:
    names = ("speed_up", "seconds", "charged")
    return [(f"{name}.{row['order']}", row[name], row["threads"]) for name in names]


def run(lab: Lab) -> Iterator[Record]:
    job = lab.job(*by_speaker(lab), *PAPER_GRAPH, "graph.ordering=none")
    cores = min(lab.n_threads, joblib.cpu_count(only_physical_cores=True))
    yield from lab.measure(speed_ups, cores, 2 if lab.quick else 10, on=job, curves=_curves)


def findings(frame: pd.DataFrame) -> Findings:
    runs, theirs = frame[frame.graph == frame.graph.iloc[-1]], published("threads")
    figure, (times, gains, printed) = panels(3, height=2.2)
    counts = sorted(set(runs.threads))
    draw_curves(times, runs, "threads", "order", "seconds")
    draw_curves(gains, runs, "threads", "order", "speed_up")
    gains.plot(counts, counts, color="0.85", linewidth=3, zorder=0)
    times.set(title="Ours", ylabel="seconds, 3 iterations", ylim=0)
    gains.set(title="Ours; the ideal is the grey band", ylabel="speed-up")
    for axes in times, gains:
        axes.set(xlabel="threads", xscale="linear", xticks=counts[:: len(counts) // 8 + 1])
    legend_above(figure)
    printed.bar_label(printed.bar(theirs.order, theirs.speed_up, color="0.7"))
    printed.set(title="Published, on TIMIT", ylabel="speed-up on 16 threads", ylim=(0, 16))

    most = runs[runs.threads == counts[-1]].set_index("order")
    alone = runs[runs.threads == 1].set_index("order")
    ordered, plain = most.loc["Algorithm 1"], most.iloc[-3]
    where = f"in {plain.name}, on {plain.threads} thread(s)"
    is_near_linear = ordered.speed_up > max(0.85 * plain.threads, plain.speed_up)
    verdicts = [
        Verdict(
            f"Algorithm 1 makes iterations faster: against {order}",
            ordered.seconds < seconds,
            f"{ordered.seconds:.3g} s against {seconds:.3g} s, on {plain.threads} thread(s)",
        )
        for order, seconds in most.seconds.drop(list(ORDERINGS)).items()
    ]
    verdicts += [
        Verdict(
            "It pays for itself within three iterations",
            alone.charged["Algorithm 1"] < alone.seconds[plain.name],
            f"{alone.charged['Algorithm 1']:.3g} s against {alone.seconds[plain.name]:.3g} s "
            f"in {plain.name}, on one thread",
            "539 s against 565 s on one thread",
        ),
        Verdict(
            "It keeps the speed-up near linear up to 16 threads",
            is_near_linear if plain.threads >= 16 else None,
            f"{ordered.speed_up:.2f} against {plain.speed_up:.2f} {where}",
            f"{theirs.speed_up[0]} against {theirs.speed_up[1]} on 16",
        ),
    ]
    figures = {"threads": (figure, "Three iterations against threads", frame)}
    return Findings(figures, {"Ours": frame}, verdicts)
