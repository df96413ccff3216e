import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, command, speech_tree

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytest.importorskip("mpi4py")
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")

SOLVE = """
import sys
from contextlib import suppress
from pathlib import Path
import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation
from measureprop.graph import Graph
from measureprop.propagation.cpu import mpi
from tests.helpers import few_labels

X, truth = load_digits(return_X_y=True)
y, graph, comm = few_labels(truth, 3), Graph.build(X, ordering="multilevel", n_jobs=1), MPI.COMM_WORLD
jacobi = SquaredLossPropagation(solver="jacobi", nu=0.01, prior=GaussianNB(var_smoothing=0.1))
with_prior = MeasurePropagation(nu=0.01, prior=jacobi.prior)
mpi.MESSAGE_BYTES = 1000
for model in MeasurePropagation(), with_prior, SquaredLossPropagation(), jacobi, PoissonLearning():
    alone = model.set_params(n_jobs=1).fit(X, y, graph=graph).label_distributions_
    for storage in {"folder": Path(sys.argv[1]), "n_pieces": 3}, {}:
        workspace = mpi.MpiWorkspace(1, comm=comm, common=Path(sys.argv[1]), **storage)
        together = model._fit(X, y, graph, None, None, workspace).label_distributions_
        np.testing.assert_allclose(together, alone, atol=1e-3 if isinstance(model, PoissonLearning) else 2e-5)
    assert comm.size == 1 or (workspace.n_held < 0.8 * len(X) and workspace.bytes_sent > 0)

def interrupt(progress):
    if progress.iteration == 7:
        raise KeyboardInterrupt

model, steps = MeasurePropagation(n_jobs=1), []
straight = model._fit(X, y, graph, None, None, workspace).label_distributions_
workspace.checkpoints, workspace.checkpoint_seconds = Path(sys.argv[1], "checkpoints"), 0
with suppress(KeyboardInterrupt):
    model._fit(X, y, graph, None, interrupt, workspace)
workspace.checkpoint_seconds = 600
np.testing.assert_array_equal(model._fit(X, y, graph, None, steps.append, workspace).label_distributions_, straight)
assert steps[0].iteration == 8
"""


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_match_the_answer_in_memory(tmp_path, ranks):
    line = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", "-c", SOLVE, str(tmp_path)]
    run = subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=300, check=False)
    assert run.returncode == 0, run.stderr


def test_the_ordinary_command_on_two_ranks(tmp_path, run):
    overrides = [
        "dataset=speech",
        f"dataset.root={speech_tree(tmp_path / 'speech')}",
        "memory_limit=2MB",
        "graph.search=exact",
    ]
    outcome = command(*overrides, prefix=[MPIEXEC, "-n", "2"], cwd=tmp_path)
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
