"""The accelerated solvers reach the optimum in few passes, whatever the graph's size."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons

from benchmarks.graphs import band_graph
from measureprop import MeasurePropagation, PoissonLearning, Runtime, SquaredLossPropagation
from measureprop.graph import Graph, knn_graph, order_nodes
from measureprop.propagation import alternation, chebyshev, measure_propagation
from measureprop.propagation.cpu import measure_correction
from measureprop.propagation.cpu.conjugate_gradients import build_linear_hierarchy
from measureprop.propagation.cpu.half_steps import HalfSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.measure import solve_measures
from measureprop.propagation.problem import Problem
from tests.helpers import path_graph
from tests.propagation.optima import connect
from tests.propagation.test_driver import MEASURE


def make_labels(rows, classes, n):
    return sp.csr_array((np.ones(len(rows)), (rows, classes)), (n, classes.max() + 1))


@pytest.fixture(scope="module")
def cloud():
    """An ordered neighbour graph of 20,000 points in four dimensions, and their classes."""
    X = np.random.default_rng(0).random((20_000, 4))
    W = knn_graph(X)
    order = order_nodes(W)
    return W[order][:, order], (X[order, :2] > 0.5) @ [1, 2]


def label_cloud(cloud, n_labels):
    W, classes = cloud
    rows = np.random.default_rng(0).choice(len(classes), n_labels, replace=False)
    return W, make_labels(rows, classes[rows], len(classes))


@pytest.mark.parametrize(("n_labels", "nu"), [(1000, 1e-3), (100, 1e-4), (12, 1e-6)])
def test_passes_do_not_grow_as_labels_get_fewer(cloud, n_labels, nu):
    W, R = label_cloud(cloud, n_labels)
    solution = measure_propagation(W, R, nu=nu)
    tight = measure_propagation(W, R, nu=nu, dtype="float64", tol=1e-8)
    assert solution.converged and tight.converged
    assert solution.n_iter < 60
    assert np.mean(solution.labels != tight.labels) <= 0.001


@pytest.mark.parametrize("method", [MeasurePropagation, SquaredLossPropagation, PoissonLearning])
def test_two_large_moons_take_few_passes(method):
    X, truth = make_moons(30_000, noise=0.05, random_state=0)
    y, graph = np.where(np.arange(len(X)) < 10, truth, -1), Graph.build(X)
    model = method().fit(X, y, graph=graph)
    assert model.converged_ and model.n_iter_ <= 130
    assert np.mean(model.transduction_ == truth) > 0.99


def test_a_shuffled_graph_takes_as_few_passes(cloud):
    W, R = label_cloud(cloud, 12)
    order = np.random.default_rng(0).permutation(W.shape[0])
    shuffled = measure_propagation(W[order][:, order], R[order], nu=1e-6)
    assert shuffled.converged and shuffled.n_iter < 60


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(chebyshev, "MAX_PLAIN_EIGENVALUE", 0.3), (measure_correction, "LABEL_WEIGHT", 0.0)],
)
def test_a_solve_that_diverges_recovers(cloud, monkeypatch, module, name, value):
    W, R = label_cloud(cloud, 1000)
    usual = measure_propagation(W, R, nu=1e-6)
    monkeypatch.setattr(module, name, value)
    solution = measure_propagation(W, R, nu=1e-6)
    assert solution.converged and solution.n_iter < 200
    assert solution.objective == pytest.approx(usual.objective, rel=1e-4)


def test_an_oscillation_too_small_to_show_in_the_steps_norm_is_damped(cloud, monkeypatch):
    """The zero norm imitates a vanishing class that oscillates in a few of a million nodes."""
    W, R = label_cloud(cloud, 1000)
    usual = measure_propagation(W, R, nu=1e-6)
    update = HalfSteps.update_both
    monkeypatch.setattr(
        HalfSteps, "update_both", lambda *given: update(*given)._replace(squared_step=0)
    )
    monkeypatch.setattr(chebyshev, "MAX_PLAIN_EIGENVALUE", 0.3)
    solution = measure_propagation(W, R, nu=1e-6, max_iter=200)
    assert solution.converged
    assert solution.objective == pytest.approx(usual.objective, rel=1e-4)


def test_nodes_that_no_label_leads_to_keep_the_prior(cloud):
    W, R = label_cloud(cloud, 100)
    order = np.random.default_rng(0).permutation(20_100)
    W = sp.block_diag([W, path_graph(100)], format="csr")[order][:, order]
    solution = measure_propagation(W, sp.vstack([R, sp.csr_array((100, 4))], format="csr")[order])
    assert solution.converged
    assert_array_equal(solution.unreached, order >= 20_000)
    assert (solution.p[solution.unreached] == 0.25).all()


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_threads_disk_and_resuming_do_not_change_the_result(cloud, dtype, tmp_path):
    problem = Problem.from_matrices(*label_cloud(cloud, 100), None)
    settings = replace(MEASURE, mu=0.01, dtype=dtype)
    straight = solve_measures(problem, settings, Workspace(n_threads=1))
    workspace = Workspace(
        n_threads=3, folder=tmp_path, n_pieces=3, checkpoints=tmp_path, checkpoint_seconds=0
    )

    def interrupt(progress):
        if progress.iteration == 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_measures(problem, settings, workspace, callback=interrupt)
    steps = []
    workspace = replace(workspace, checkpoint_seconds=600)
    resumed = solve_measures(problem, settings, workspace, callback=steps.append)
    assert steps[0].iteration == 18 and resumed.converged
    assert_array_equal(resumed.p, straight.p)


@pytest.mark.parametrize(("alpha", "n_in_use", "max_passes"), [(1, 1, 40), (0, 2, 70)])
def test_rounding_to_16_bits_does_not_keep_a_solve_going(monkeypatch, alpha, n_in_use, max_passes):
    # A stricter stop stands in for the worst row among a hundred million.
    monkeypatch.setattr("measureprop.propagation.settings.MIN_INT16_TOL", 2.5e-4)
    monkeypatch.setattr(alternation, "MAX_TOL_FACTOR", 1)
    n = 20_000
    edges, classes = band_graph(n, n_in_use)
    rows = np.arange(0, n, 20)
    W, R = edges.to_scipy(), sp.csr_array((np.ones(len(rows)), (rows, classes[rows])), (n, 53))
    narrow = measure_propagation(W, R, alpha=alpha, dtype="int16", max_iter=max_passes)
    tight = measure_propagation(W, R, alpha=alpha, dtype="float64", tol=1e-8)
    assert narrow.converged
    assert np.mean(narrow.labels != tight.labels) <= 0.001


def make_ring_of_clusters(n_clusters, size, bridge):
    rng = np.random.default_rng(0)
    n = n_clusters * size
    first = np.repeat(np.arange(n), 5)
    second = first // size * size + rng.integers(size, size=len(first))
    ends = np.arange(0, n, size)
    bridges = connect(ends, (ends + size + 1) % n, bridge * rng.uniform(0.3, 3, n_clusters), n)
    return connect(first, second, np.ones(len(first)), n) + bridges


def test_no_aggregate_spans_a_weak_bridge():
    W = make_ring_of_clusters(12, 500, 0.01)
    problem = Problem.from_matrices(W, make_labels([0, 3000], np.arange(2), 6000), None)
    aggregate = build_linear_hierarchy(problem, Workspace()).aggregate
    assert len({*zip(aggregate, np.arange(6000) // 500, strict=True)}) == aggregate.max() + 1 < 600


@pytest.mark.parametrize("scale", [1, 1e-30])
def test_poisson_learning_converges_across_weak_bridges(scale):
    n = 9000
    parts = [make_ring_of_clusters(6, 1500, 0.01), path_graph(5), path_graph(5)]
    W = scale * sp.block_diag(parts, format="csr")
    y = np.full(n + 10, -1)
    y[[0, 1, 3003, n - 2, n, n + 4]] = [0, 0, 2, 1, 0, 1]
    model = PoissonLearning(affinity="precomputed").fit(W, y)
    assert model.converged_ and model.n_iter_ < 40
    # Across a bridge the potentials differ by the flow over its weight; within a cluster, hardly.
    cluster = sp.csr_array((np.ones(n), (np.arange(n) // 1500, np.arange(n))))
    laplacian = sp.csgraph.laplacian((cluster @ W[:n, :n] @ cluster.T).toarray())
    sources = (np.eye(3)[y[:n]] - [0.5, 0.25, 0.25]) * (y[:n, None] >= 0)
    expected = np.linalg.pinv(laplacian, rcond=1e-9) @ (cluster @ sources)
    means = cluster @ model.potentials_[:n] / 1500
    assert_allclose(means, expected, atol=0.02 * np.abs(expected).max())
    assert_array_equal(model.unreached_, np.arange(n + 10) >= n + 5)


def test_scattered_aggregates_take_fewer_tasks_instead_of_more_memory(monkeypatch):
    monkeypatch.setattr("measureprop.propagation.cpu.workspace.MIN_TASK_ROWS", 16)
    monkeypatch.setattr("measureprop.propagation.cpu.multilevel.MIN_MEMORY", 0)
    order = np.random.default_rng(0).permutation(6000)
    W = make_ring_of_clusters(12, 500, 0.01)[order][:, order]
    problem = Problem.from_matrices(W, make_labels(np.arange(40), np.arange(40), 6000), None)
    workspace = Workspace()
    assert solve_measures(problem, MEASURE, workspace).converged
    assert 8 <= len(workspace.tasks(1)) <= 16


def test_a_solve_switches_to_float64_only_within_the_memory_limit():
    W, R = make_ring_of_clusters(12, 500, 1e-3), make_labels([0, 3000], np.arange(2) * 49, 6000)
    assert measure_propagation(W, R, nu=0).values.storage == "float64"
    tight = measure_propagation(W, R, nu=0, max_iter=5, runtime=Runtime(memory_limit="6MB"))
    assert tight.values.storage == "float32"
