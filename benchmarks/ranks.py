"""One-thread MPI ranks on one machine, on the graph of `solver` (1.4 million generated points, 48 classes), ordered
and divided as the command does it. An iteration's time is the least of ten."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.graphs import problem_on, reordered, uniform_graph
from benchmarks.harness import Bench, Row, at_least, iteration_times, seconds
from measureprop import InputError
from measureprop._cache import Cache
from measureprop.graph.ordering import ORDERS
from measureprop.graph.partition import partitioned
from measureprop.propagation.mpi import MpiWorkspace

N_ITER = 10


def measure(bench: Bench) -> Iterator[Row]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        raise InputError("It needs mpiexec and the 'mpi' extra.")
    program = [sys.executable, "-m", "benchmarks.ranks", str(bench.cache.root), str(bench.size(1_400_000))]
    (one, _), (two, sent) = (json.loads(subprocess.check_output([mpiexec, "-n", n, *program])) for n in "12")
    yield seconds("one iteration on one rank / two", one, two)
    yield Row("exchanged in each iteration", f"{sent / 1e6:.1f} MB")
    yield at_least("one rank over two", one / two, 1.6)


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD

    problem = problem_on(*uniform_graph(int(sys.argv[2]), Cache(Path(sys.argv[1]))), 48)
    workspace = MpiWorkspace(1, comm=COMM_WORLD, common=Path(sys.argv[1]))
    order = partitioned(problem.edges, ORDERS["multilevel"](problem.edges), COMM_WORLD.size, 1)
    fastest = min(iteration_times(reordered(problem, order), workspace, N_ITER))
    sent = sum(workspace.from_all(workspace.bytes_sent)) / (N_ITER + 2)
    if COMM_WORLD.rank == 0:
        print(json.dumps([fastest, sent]))
