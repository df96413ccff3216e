"""Threads and ordering (2009, Figure 1).

Wall time of three plain iterations on the graph of Figure 2a, with TIMIT's 48 classes, the least of
two runs, on 1, 2, 4, ... threads. As in the paper, each thread takes an even part of an unordered
graph, and after Algorithm 1 the threads take rows in turn. Our default has its own order, and deals
out blocks of rows. The paper charges the time to find the order to every run. `charged` does so,
and `seconds` leaves it out.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.corpora import PAPER_GRAPH, choose_timit_like_corpus
from experiments.findings import Findings, Verdict, read_published
from experiments.graphs import make_problem, reorder_problem
from experiments.job import Job
from experiments.lab import Lab, Record
from experiments.timing import time_iterations, timed
from measureprop.app.report.paper_style import add_legend, choose_styles, draw_curves, make_panels
from measureprop.graph.ordering import ORDERS
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.runtime.resources import count_physical_cores

N_CLASSES = 48
N_ITERATIONS = 3
N_RUNS = 2
PAPER_THREADS = 16
NEAR_LINEAR = 0.85  # the share of the ideal speed-up that counts as near linear
# Trials that the first release stored have only the curve "unordered".
UNORDERED = ("shuffled", "time order", "unordered")
ORDERED = "Algorithm 1"
OLD_TRIALS_TITLE = (
    "Ours, from an earlier form of this experiment that doesn't test the paper's speed-ups: "
    "the unordered rows were taken in turn too, and the prefetch slowed that schedule"
)
# A curve's name, its problem, the seconds that ordering took, and its schedule.
Variant = tuple[str, Problem, float, str]


def _time_ordering(problem: Problem, method: str) -> tuple[Problem, float]:
    """Return the problem in a new order, and the seconds to find that order and apply it."""

    def reorder() -> Problem:
        return reorder_problem(problem, ORDERS[method](problem.edges))

    reorder()  # This compiles the kernels.
    seconds, ordered = timed(reorder)
    return ordered, seconds


def _variants(problem: Problem) -> Iterator[Variant]:
    shuffle = np.random.default_rng(0).permutation(problem.edges.n_rows).astype(np.int32)
    yield "shuffled", reorder_problem(problem, shuffle), 0.0, "even"
    yield "time order", problem, 0.0, "even"
    by_overlap = _time_ordering(problem, "overlap")
    yield ORDERED, *by_overlap, "interleaved"
    # This curve separates the effect of the order from that of the schedule.
    yield f"{ORDERED} in even parts", *by_overlap, "even"
    yield "our default", *_time_ordering(problem, "multilevel"), "blocked"


def speed_ups(job: Job, max_threads: int, repeats: int) -> Iterator[Record]:
    edges = job.graph().stored.edges
    # Which class a label has makes no difference to the time.
    problem = make_problem(edges, np.arange(edges.n_rows), N_CLASSES, 0.05)
    for name, ordered, ordering_seconds, schedule in _variants(problem):
        on_one = 0.0
        for threads in sorted({max_threads, *(2**i for i in range(max_threads.bit_length()))}):
            workspace = Workspace(threads, schedule)
            times = time_iterations(ordered, workspace, N_ITERATIONS * repeats, momentum=False)
            seconds = float(np.reshape(times, (repeats, N_ITERATIONS)).sum(axis=1).min())
            on_one = on_one or seconds
            yield {
                "graph": f"{job.dataset.title} ({edges.n_rows:,} nodes)",
                "order": name,
                "threads": threads,
                "cores": count_physical_cores(threads),
                "seconds": seconds,
                "speed_up": on_one / seconds,
                "charged": seconds + ordering_seconds,
            }


def _curves(row: Record) -> list[tuple[str, float, int]]:
    names = ("speed_up", "seconds", "charged")
    return [(f"{name}.{row['order']}", row[name], row["threads"]) for name in names]


def run(lab: Lab) -> Iterator[Record]:
    job = lab.job(*choose_timit_like_corpus(lab), *PAPER_GRAPH, "graph.ordering=none")
    yield from lab.measure(speed_ups, lab.n_threads, N_RUNS, on=job, curves=_curves)


def _draw(runs: pd.DataFrame) -> Figure:
    """Draw speed-up and time: with the ordering time in the top row, and without it below."""
    figure, axes = make_panels(2, 2, height=2.3, sharex=True, sharey="col")
    counts, styles = sorted(set(runs.threads)), choose_styles(runs.order)
    theirs = read_published("threads").replace({"ordered": ORDERED})
    for (gains, times), title, speed_up, seconds in (
        (axes[:2], "Ordering charged, as in the paper", "charged_speed_up", "charged"),
        (axes[2:], "The iterations alone", "speed_up", "seconds"),
    ):
        draw_curves(gains, runs, "threads", "order", speed_up)
        gains.plot(counts, counts, color="0.85", linewidth=3, zorder=0)
        gains.set(title=f"{title}; the ideal is grey", ylabel="speed-up")
        draw_curves(times, runs, "threads", "order", seconds)
        times.set(title=title, ylabel="seconds, 3 iterations", yscale="log")
        times.yaxis.set_major_formatter("{x:g}")
    if counts[-1] >= PAPER_THREADS:
        for row in theirs[theirs.order.isin(styles)].itertuples():
            point, colour = (row.threads, row.speed_up), styles[row.order].colour
            axes[0].plot(*point, "*", color=colour, markersize=7)
            place = {
                "xytext": (-6, 0),
                "textcoords": "offset points",
                "ha": "right",
                "va": "center",
            }
            axes[0].annotate(f"published: {row.order}", point, fontsize=6, **place)
    for panel in axes[2:]:
        panel.set(xlabel="threads", xscale="linear", xticks=counts[::-1][:: -(-len(counts) // 8)])
    add_legend(figure)
    return figure


def _verdicts(runs: pd.DataFrame) -> list[Verdict]:
    n_threads, theirs = min(runs.threads.max(), PAPER_THREADS), read_published("threads")
    alone, parallel = (runs[runs.threads == n].set_index("order") for n in (1, n_threads))
    unordered = [name for name in parallel.index if name in UNORDERED]
    ordered, plain = parallel.loc[ORDERED], parallel.loc[unordered[-1]]
    cores = plain.get("cores", n_threads)  # Earlier releases never ran more threads than cores.
    where = f"on {n_threads} thread(s)" + (f" and {cores} core(s)" if cores < n_threads else "")

    def near_linear(claim: str, column: str, printed: str) -> Verdict:
        holds = ordered[column] > max(NEAR_LINEAR * n_threads, plain[column])
        evidence = f"{ordered[column]:.2f} against {plain[column]:.2f} in {plain.name}, {where}"
        return Verdict(claim, holds if cores >= PAPER_THREADS else None, evidence, printed)

    return [
        *(
            Verdict(
                f"Algorithm 1 makes iterations faster: against {name}",
                ordered.seconds < parallel.seconds[name],
                f"{ordered.seconds:.3g} s against {parallel.seconds[name]:.3g} s, {where}",
            )
            for name in unordered
        ),
        Verdict(
            "It pays for itself within three iterations",
            alone.charged[ORDERED] < alone.seconds[plain.name],
            f"{alone.charged[ORDERED]:.3g} s against {alone.seconds[plain.name]:.3g} s "
            f"in {plain.name}, on one thread",
            "539 s against 565 s on one thread",
        ),
        near_linear(
            "It keeps the speed-up near linear up to 16 threads",
            "charged_speed_up",
            f"{theirs.speed_up[0]} against {theirs.speed_up[1]} on 16",
        ),
        near_linear("The same, if the ordering is not charged", "speed_up", ""),
    ]


def findings(frame: pd.DataFrame) -> Findings:
    on_one = frame.groupby(["graph", "order"]).charged.transform("first")
    frame = frame.assign(charged_speed_up=on_one / frame.charged)
    runs = frame[frame.graph == frame.graph.iloc[-1]]
    figures = {"threads": (_draw(runs), "Three iterations against threads", frame)}
    is_listed = (frame.threads & (frame.threads - 1) == 0) | (frame.threads == frame.threads.max())
    title = "Ours" if "cores" in frame else OLD_TRIALS_TITLE
    return Findings(figures, {title: frame[is_listed]}, _verdicts(runs))
