"""Plain iteration from disk where not even one array of measures fits in memory: the 10-NN graph
of 5.6 million generated uniform points in six dimensions, 64 classes, with all the machine's
memory occupied but for the room shown. The graph is ordered and divided the same way
throughout."""

import multiprocessing
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Bench, Row, result_row, time_row
from benchmarks.problems import make_problem, time_iterations, uniform_graph
from measureprop.graph.csr import Csr
from measureprop.graph.ordering import write_ordered_graph
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Entry, Writer

N_CLASSES, N_PIECES = 64, 8
TIMEOUT_SECONDS = 240  # the seconds after which a case is given up


def build_partitioned_graph(n: int, cache: Cache) -> Entry:
    def build(writer: Writer) -> None:
        edges, classes = uniform_graph(n, cache)
        write_ordered_graph(edges, writer, "multilevel", N_PIECES)
        writer.save(classes=classes)

    return cache.get("arranged_graph", [n, N_PIECES], build)


def iterate(bench: Bench, n: int, n_pieces: int, room: int | None, report: Connection) -> None:
    with suppress(OSError):
        # If memory does run out, the OOM killer should choose this process.
        Path("/proc/self/oom_score_adj").write_text("1000")
    arrays = build_partitioned_graph(n, bench.cache).arrays
    problem = make_problem(
        Csr.from_arrays(*(arrays[name] for name in Csr._fields)),
        arrays["classes"][arrays["order"]],
        N_CLASSES,
    )
    ballast = []
    while room and psutil.virtual_memory().available > room:
        ballast.append(np.ones(1 << 24, np.uint8))
    report.send(None)
    workspace = Workspace(folder=bench.folder / "scratch", n_pieces=n_pieces)
    report.send(
        (float(np.mean(time_iterations(problem, workspace, 2, momentum=False))), workspace.n_stored)
    )


def run_with_timeout(*arguments: object) -> tuple[float, int] | None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=iterate, args=(*arguments, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(TIMEOUT_SECONDS) else None
    finally:
        process.kill()
        process.join()


def measure(bench: Bench) -> Iterator[Row]:
    n = bench.size(5_600_000)
    build_partitioned_graph(n, bench.cache)
    array = n * Layout(N_CLASSES, "float32").row_bytes
    room = None if bench.quick else int(0.75 * array)
    yield result_row("one array", f"{array / 1e9:.2f} GB")
    yield result_row("room in memory", f"{(room or 0) / 1e9:.2f} GB")
    cases = (
        ("with all memory free", 1, None),
        ("in that room, as one piece", 1, room),
        ("in pieces", N_PIECES, room),
    )
    for what, n_pieces, granted in cases:
        if outcome := run_with_timeout(bench, n, n_pieces, granted):
            yield time_row(f"one iteration {what}", outcome[0])
        else:
            yield result_row(
                f"one iteration {what}", f"given up: four take over {TIMEOUT_SECONDS} s"
            )
    if outcome:
        yield result_row(f"rows held in {N_PIECES} pieces, over nodes", f"{outcome[1] / n:.2f}")
