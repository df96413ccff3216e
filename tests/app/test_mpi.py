"""The solvers and the command on several MPI ranks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import fresh_command
from tests.helpers import FAULTS, ROOT, speech_tree

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytest.importorskip("mpi4py")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")]

SOLVE = """
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from measureprop import MeasurePropagation, PoissonLearning, PoissonMBO
from measureprop import Runtime, SquaredLossPropagation
from measureprop.estimators import propagation_base
from measureprop.graph import Graph
from measureprop.propagation import settling
from measureprop.propagation.cpu import mpi
from measureprop.propagation.cpu.preparing import make_workspace
from tests.helpers import few_labels

X, truth = load_digits(return_X_y=True)
y, comm = few_labels(truth, 3), MPI.COMM_WORLD
graph = Graph.build(X, ordering="multilevel", n_jobs=1)
ranks = Runtime(threads=1, comm=comm, cache_dir=sys.argv[1])
jacobi = SquaredLossPropagation(solver="jacobi", nu=0.01, prior=GaussianNB(var_smoothing=0.1))
with_prior = MeasurePropagation(nu=0.01, prior=jacobi.prior)
mpi.MESSAGE_BYTES = 1000
workspaces = []

def fit(model, runtime, callback=None, **placement):
    def placed(runtime, plan, schedule):
        workspaces.append(make_workspace(runtime, replace(plan, **placement), schedule))
        return workspaces[-1]

    propagation_base.make_workspace = placed
    return model.fit(X, y, graph=graph, runtime=runtime, callback=callback).label_distributions_

for model in MeasurePropagation(), with_prior, SquaredLossPropagation(), jacobi, PoissonLearning():
    alone = fit(model, Runtime(threads=1))
    atol = 1e-3 if isinstance(model, PoissonLearning) else 2e-5
    for placement in {"solves_on_disk": True, "n_pieces": 3}, {}:
        np.testing.assert_allclose(fit(model, ranks, **placement), alone, atol=atol)
    if comm.size > 1:
        assert workspaces[-1].n_stored < 0.8 * len(X) and model.solution_.bytes_exchanged > 0

settling.MAX_SAMPLE_NODES = 500
for model in MeasurePropagation(mean_tol=0.03), MeasurePropagation(mean_tol=0.03, nu=0.005):
    alone, n_iter = fit(model, Runtime(threads=1)), model.n_iter_
    np.testing.assert_allclose(fit(model, ranks), alone, atol=2e-5)
    assert model.n_iter_ == n_iter < model.set_params(mean_tol=0).fit(X, y, graph=graph).n_iter_

model = PoissonMBO(n_starts=3, n_rounds=6, random_state=0)
alone, shared = (fit(model, where).argmax(axis=1) for where in (Runtime(threads=1), ranks))
assert np.mean(alone == shared) > 0.99

def interrupt(progress):
    if progress.iteration == 7:
        raise KeyboardInterrupt

model, steps = MeasurePropagation(), []
straight = fit(model, ranks)
with suppress(KeyboardInterrupt):
    fit(model, replace(ranks, checkpoint_seconds=0), interrupt)
resumed = fit(model, replace(ranks, checkpoint_seconds=600), steps.append)
np.testing.assert_array_equal(resumed, straight)
assert steps[0].iteration == 8
comm.barrier()
assert not list(Path(sys.argv[1]).rglob("*.npy"))
"""


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_solve_on_mpi_ranks_matches_a_single_process(tmp_path, ranks):
    line = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", "-c", SOLVE, str(tmp_path)]
    run = subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=300, check=False)
    assert run.returncode == 0, run.stderr


def test_the_command_on_two_ranks_writes_one_result_with_the_same_accuracy(tmp_path, run):
    overrides = [
        "dataset=speech",
        f"dataset.root={speech_tree(tmp_path / 'speech')}",
        "memory_limit=2MB",
        "graph.search=exact",
    ]
    outcome = fresh_command(*overrides, prefix=[MPIEXEC, "-n", "2"], cwd=tmp_path)
    assert outcome.returncode == 0 and outcome.stdout.count("test accuracy") == 1, outcome
    (folder,) = (tmp_path / "results/runs").iterdir()
    metrics = json.loads((folder / "result.json").read_text())["metrics"]
    assert (
        metrics["ranks"] == 2
        and metrics["test_accuracy"] == run(*overrides)[0]["metrics"]["test_accuracy"]
    )
    assert len(list(folder.rglob("*.TextGrid"))) == 6 and not list(
        tmp_path.glob("results/scratch/*")
    )


def test_a_failing_rank_ends_the_job(tmp_path):
    program = [sys.executable, str(ROOT / "run.py")]
    line = [MPIEXEC, "-n", "1", *program, ":", "-n", "1", *program, "method.mu=-1"]
    run = subprocess.run(
        line, capture_output=True, text=True, cwd=tmp_path, timeout=120, check=False
    )
    assert run.returncode and "mu must be" in run.stderr


def test_auto_chooses_among_the_methods_that_run_on_ranks(tmp_path):
    table = [f"dataset.path={FAULTS}/defaults/noise_cat1.csv", "dataset.label_column=kind"]
    outcome = fresh_command("dataset=table", *table, prefix=[MPIEXEC, "-n", "2"], cwd=tmp_path)
    assert outcome.returncode == 0, outcome
    result = json.loads(next(tmp_path.glob("results/runs/*/result.json")).read_text())
    tried = {row["method"] for row in result["candidates"] if "seconds" in row}
    assert {"mp", "poisson"} <= tried and "forest" not in tried
    assert result["metrics"]["test_accuracy"] > 0.9
