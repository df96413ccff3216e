"""One-thread MPI ranks on one machine, on the graph of `solver` (1.4 million generated points, 48
classes), ordered and divided as the command does it. The cases take turns within one job, so that
they meet the same load; the times are those of one iteration, among 96. Ranks wait for the slower
core, where threads share out their work as they go: leaving out the exchange, which gives wrong
answers, shows how much of the loss is the machine's."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Row, result_row, times_row
from benchmarks.problems import (
    N_WARM_UP,
    make_problem,
    reorder_problem,
    time_iterations,
    uniform_graph,
)
from measureprop import InputError
from measureprop.graph.ordering import ORDERS
from measureprop.graph.partition import partition_graph
from measureprop.propagation.cpu.mpi import MpiWorkspace
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.cache import Cache
from measureprop.runtime.cluster import Cluster

N_TURNS, N_ITER = 12, 8
CASES = ("one rank", "two ranks", "two ranks without the exchange", "one rank of two threads")


def measure(bench: Bench) -> Iterator[Row]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        raise InputError("It needs mpiexec and the 'mpi' extra.")
    program = [sys.executable, "-m", "mpi4py", "-m", "benchmarks.ranks", str(bench.folder)]
    times, sent = json.loads(
        subprocess.check_output([mpiexec, "-n", "2", *program, str(bench.size(1_400_000))])
    )
    for case, own in zip(CASES, times, strict=True):
        yield times_row(case, ("least", "median"), (min(own), float(np.median(own))))
    yield result_row("exchanged in each iteration", f"{sent / 1e6:.1f} MB")


class WithoutExchange(MpiWorkspace):
    def exchange(self, rows: np.ndarray) -> None:
        pass


def time_cases(folder: Path, n: int) -> None:
    cache = Cache(folder / "cache")
    cluster, shuffled = Cluster.join(), make_problem(*uniform_graph(n, cache), 48)
    order = ORDERS["multilevel"](shuffled.edges)
    whole, divided = (
        reorder_problem(shuffled, partition_graph(shuffled.edges, order, n_parts, 1))
        for n_parts in (1, 2)
    )
    together = MpiWorkspace(1, comm=cluster.comm, common=folder)
    times: list[list[float]] = [[], [], [], []]
    for _ in range(N_TURNS):
        times[1] += time_iterations(divided, together, N_ITER)
        times[2] += time_iterations(
            divided, WithoutExchange(1, comm=cluster.comm, common=folder), N_ITER
        )
        if cluster.rank == 0:
            times[0] += time_iterations(whole, Workspace(1), N_ITER)
            times[3] += time_iterations(whole, Workspace(2), N_ITER)
        cluster.wait_for_all()
    sent = sum(together.allgather(together.bytes_sent)) / (N_TURNS * (N_ITER + N_WARM_UP))
    if cluster.rank == 0:
        print(json.dumps([times, sent]))


if __name__ == "__main__":
    time_cases(Path(sys.argv[1]), int(sys.argv[2]))
