import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop._threads import Team
from measureprop.graph.csr import Csr
from measureprop.propagation import measure_propagation
from measureprop.propagation.driver import Workspace
from measureprop.propagation.linear import SquaredLossSettings, solve_squared_loss
from measureprop.propagation.measure import MeasureSettings, solve_measures
from measureprop.propagation.problem import Problem
from tests.helpers import random_problem

LIMITS = {"mu": 0.1, "nu": 1e-4, "tol": 1e-5, "max_iter": 1000, "dtype": "float32"}
MEASURE = MeasureSettings(alpha=1, momentum=True, stop="nodes", **LIMITS)
SOLVERS = pytest.mark.parametrize(
    ("solve", "settings"),
    [
        (solve_measures, MEASURE),
        *((solve_squared_loss, SquaredLossSettings(solver=s, **LIMITS)) for s in ("cg", "jacobi")),
    ],
)


@SOLVERS
def test_mapped_rows_give_the_same_bits_and_leave_no_files(solve, settings, tmp_path):
    problem = Problem.checked(*random_problem(0), None)
    assert_array_equal(solve(problem, settings, Workspace(folder=tmp_path)).p, solve(problem, settings, Workspace()).p)
    assert not list(tmp_path.iterdir())


@SOLVERS
@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_solve_resumes_to_the_same_bits(solve, settings, damaged, tmp_path):
    problem, workspace = (
        Problem.checked(*random_problem(0), None),
        Workspace(checkpoints=tmp_path, checkpoint_seconds=0),
    )

    def interrupt(progress):
        if progress.iteration == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(problem, settings, workspace, callback=interrupt)
    if damaged:
        path = next(tmp_path.rglob("*.npy"))
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    steps = []
    resumed, straight = (
        solve(problem, settings, workspace, callback=steps.append),
        solve(problem, settings, Workspace()),
    )
    assert steps[0].iteration == (1 if damaged else 8)
    assert resumed.n_iter == straight.n_iter
    assert_array_equal(resumed.p, straight.p)
    assert not list(tmp_path.iterdir())


def test_edge_offsets_beyond_32_bits(tmp_path):
    W, R = random_problem(0)
    problem, skipped = Problem.checked(W, R, None), 2**31 + 5
    arrays = []
    for name, values in (("indices", problem.edges.indices), ("data", problem.edges.data)):
        arrays.append(np.memmap(tmp_path / name, values.dtype, "w+", shape=skipped + len(values)))  # a sparse file
        arrays[-1][skipped:] = values
    problem.edges = Csr.of(problem.edges.indptr + skipped, *arrays)
    assert_array_equal(solve_measures(problem, MEASURE, Workspace()).p, measure_propagation(W, R, mu=0.1).p)


def test_a_failing_task_is_raised():
    with Team(3) as team, pytest.raises(ZeroDivisionError):
        team.map(lambda n: 1 / n, range(-50, 50))
