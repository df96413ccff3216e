"""Solving from disk and from checkpoints."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop.graph.csr import Csr
from measureprop.graph.partition import split_by_work
from measureprop.propagation import measure_propagation
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.linear import solve_squared_loss
from measureprop.propagation.measure import solve_measures
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, SquaredLossSettings
from measureprop.runtime.threads import Team
from tests.helpers import random_problem

COMMON = {"mu": 0.1, "nu": 1e-4, "tol": 1e-5, "max_iter": 1000, "dtype": "float32"}
MEASURE = MeasureSettings(alpha=1, momentum=True, stop="nodes", **COMMON)
SOLVERS = pytest.mark.parametrize(
    ("solve", "settings"),
    [
        (solve_measures, MEASURE),
        *((solve_squared_loss, SquaredLossSettings(solver=s, **COMMON)) for s in ("cg", "jacobi")),
    ],
)


@SOLVERS
@pytest.mark.parametrize("n_pieces", [1, 4, 500])
def test_mapped_rows_give_the_same_bits_and_leave_no_files(
    solve, settings, n_pieces, tmp_path, monkeypatch
):
    monkeypatch.setattr("measureprop.propagation.cpu.workspace.COPY_WINDOW", 17)
    problem = Problem.from_matrices(*random_problem(0), None)
    on_disk = Workspace(folder=tmp_path, n_pieces=n_pieces)
    assert_array_equal(solve(problem, settings, on_disk).p, solve(problem, settings, Workspace()).p)
    assert not list(tmp_path.iterdir())


def test_passes_in_alternating_directions_give_the_same_sums(tmp_path):
    problem = Problem.from_matrices(*random_problem(0, n=9000, density=0.001), None)
    settings = replace(MEASURE, max_iter=9)
    in_memory, on_disk = [], []
    solve_measures(problem, settings, Workspace(), callback=in_memory.append)
    solve_measures(
        problem, settings, Workspace(folder=tmp_path, n_pieces=2), callback=on_disk.append
    )
    assert on_disk == in_memory


def test_a_piece_reads_only_its_own_rows_and_its_own_halo(tmp_path):
    edges = Problem.from_matrices(*random_problem(0), None).edges
    workspace = Workspace(folder=tmp_path, n_pieces=3)
    local, last_copy = workspace.partition(edges), edges.n_rows - 1
    for piece in split_by_work(edges, 3):
        targets = np.unique(local.indices[local.indptr[piece.start] : local.indptr[piece.stop]])
        copies = targets[(targets < piece.start) | (targets >= piece.stop)]
        assert_array_equal(copies, last_copy + 1 + np.arange(len(copies)))
        last_copy = copies[-1]
    assert last_copy == workspace.n_stored - 1


def test_a_solve_without_checkpoints_does_not_hash_the_graph(tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.propagation.checkpoints.digest", None)
    assert solve_measures(
        Problem.from_matrices(*random_problem(0), None), MEASURE, Workspace(checkpoints=tmp_path)
    ).converged


@SOLVERS
@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_solve_resumes_to_the_same_bits(solve, settings, damaged, tmp_path):
    problem = Problem.from_matrices(*random_problem(0), None)
    workspace = Workspace(checkpoints=tmp_path, checkpoint_seconds=0)

    def interrupt(progress):
        if progress.iteration == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(problem, settings, workspace, callback=interrupt)
    if damaged:
        path = next(tmp_path.rglob("*.npy"))
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    steps = []
    workspace = replace(workspace, folder=tmp_path, n_pieces=2)  # Storage may differ on resuming.
    resumed = solve(problem, settings, workspace, callback=steps.append)
    straight = solve(problem, settings, Workspace())
    assert steps[0].iteration == (1 if damaged else 8)
    assert resumed.n_iter == straight.n_iter
    assert_array_equal(resumed.p, straight.p)
    assert not list(tmp_path.iterdir())


def test_edge_offsets_may_exceed_32_bits(tmp_path):
    W, R = random_problem(0)
    problem, skipped = Problem.from_matrices(W, R, None), 2**31 + 5
    arrays = []
    for name, values in (("indices", problem.edges.indices), ("data", problem.edges.data)):
        # The file is sparse, so it takes no room.
        arrays.append(np.memmap(tmp_path / name, values.dtype, "w+", shape=skipped + len(values)))
        arrays[-1][skipped:] = values
    problem.graph = replace(
        problem.graph, edges=Csr.from_arrays(problem.edges.indptr + skipped, *arrays)
    )
    assert_array_equal(
        solve_measures(problem, MEASURE, Workspace()).p, measure_propagation(W, R, mu=0.1).p
    )


def test_an_error_in_a_task_reaches_the_caller():
    with Team(3) as team, pytest.raises(ZeroDivisionError):
        team.map(lambda n: 1 / n, range(-50, 50))
