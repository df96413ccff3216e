"""Cache, disk and checkpoints through the library's public arguments."""

import mmap
import sys
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from measureprop import S3PCM, InputError, MeasurePropagation, PoissonLearning, Runtime
from measureprop.graph import Graph
from measureprop.propagation import measure_propagation, squared_loss
from measureprop.runtime.threads import _checksum_source
from tests.helpers import few_labels, random_problem

X, TRUTH = load_digits(return_X_y=True)
Y = few_labels(TRUTH, 3)


@pytest.mark.parametrize("kind", [MeasurePropagation, S3PCM])
def test_a_cached_graph_is_built_once_and_changes_nothing(kind, tmp_path, monkeypatch):
    runtime = Runtime(cache_dir=tmp_path)
    plain = kind(n_neighbors=10).fit(X, Y)
    kind(n_neighbors=10).fit(X, Y, runtime=runtime).predict_posterior(X[:9], runtime=runtime)
    expected = plain.predict(X[:9])
    other = Graph.build(X[::-1], runtime=runtime)
    assert (other.weights != plain.graph_.weights).nnz

    for search in ("pipeline.search_rows", "search.queries.stream_search"):
        monkeypatch.setattr(f"measureprop.graph.{search}", None)
    cached = kind(n_neighbors=10).fit(X, Y, runtime=runtime)
    assert_array_equal(cached.posterior_.scores(), plain.posterior_.scores())
    assert_array_equal(cached.predict_posterior(X[:9], runtime=runtime).labels, expected)


@pytest.mark.parametrize("kind", [MeasurePropagation, PoissonLearning])
def test_a_memory_limit_moves_the_work_to_disk_and_leaves_nothing(kind, tmp_path):
    runtime = Runtime(memory_limit="700kB", scratch_dir=tmp_path)
    rows = np.tile(X, (2, 1)) + np.random.default_rng(0).normal(size=(2 * len(X), 64))
    y = np.append(Y, np.full(len(X), -1))
    with pytest.raises(InputError, match=r"memory_limit is 0\.7 MB"):
        kind().fit(rows, y, runtime=runtime)
    model = kind().fit(rows, y, runtime=Runtime(memory_limit="0.9MB", scratch_dir=tmp_path))
    assert model.graph_.health()["recall"] > 0.95
    assert isinstance(model.solution_.values.tiles.base.base.obj, mmap.mmap)
    assert_array_equal(model.transduction_, kind().fit(rows, y, graph=model.graph_).transduction_)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("solver", [measure_propagation, squared_loss])
def test_the_solver_functions_give_the_same_result_from_disk(solver, tmp_path):
    W, R = random_problem(0, n=9000, n_classes=10, density=0.001)
    runtime = Runtime(memory_limit=900_000, scratch_dir=tmp_path / "scratch")
    assert_array_equal(solver(W, R, runtime=runtime, max_iter=9).p, solver(W, R, max_iter=9).p)
    assert (tmp_path / "scratch").exists()


@pytest.mark.parametrize("limit", [1.5e6, np.int64(1_500_000)])
def test_a_memory_limit_may_be_any_kind_of_number(limit, tmp_path):
    found, expected = (
        Graph.build(X, runtime=Runtime(memory_limit=each, scratch_dir=tmp_path)).weights
        for each in (limit, "1.5MB")
    )
    assert (found != expected).nnz == 0


def test_an_interrupted_fit_resumes(tmp_path):
    def interrupt(progress):
        if progress.iteration == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runtime = Runtime(cache_dir=tmp_path, checkpoint_seconds=0)
        MeasurePropagation().fit(X, Y, callback=interrupt, runtime=runtime)
    steps = []
    runtime = Runtime(cache_dir=tmp_path, checkpoint_seconds=600)
    resumed = MeasurePropagation().fit(X, Y, callback=steps.append, runtime=runtime)
    assert steps[0].iteration == 6
    uninterrupted = MeasurePropagation().fit(X, Y)
    assert_array_equal(resumed.label_distributions_, uninterrupted.label_distributions_)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threads": 0}, "threads"),
        ({"memory_limit": "lots"}, "such as '8GB'"),
        ({"memory_limit": -1}, "above 0"),
        ({"checkpoint_seconds": 5}, "needs a cache_dir"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Runtime(**options)


def test_a_cached_kernel_survives_the_renaming_of_its_argument_type(tmp_path, monkeypatch):
    source = """
from typing import NamedTuple
from measureprop.runtime.threads import compiled
class {name}(NamedTuple):
    value: int
@compiled
def double(pair):
    return 2 * pair.value
result = double({name}(21))
"""
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("Old", "Renamed"):
        (tmp_path / "edited_kernel.py").write_text(source.format(name=name))
        assert import_module("edited_kernel").result == 42
        del sys.modules["edited_kernel"]
        _checksum_source.cache_clear()  # An upgrade is followed by a new process.
