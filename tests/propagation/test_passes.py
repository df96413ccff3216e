"""The accelerated iteration: fewer passes than Nesterov's momentum alone, to the same optimum."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.graphs import band_graph
from measureprop import PoissonLearning
from measureprop.graph import knn_graph, order_nodes
from measureprop.propagation import alternation, linear, measure_propagation, pace
from measureprop.propagation.cpu import coarse, groups
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.measure import solve_measures
from measureprop.propagation.problem import Problem
from tests.helpers import path_graph
from tests.propagation.test_driver import MEASURE
from tests.propagation.test_measure import PAPER_GRID

N = 600


def joined(first, second, weights, n=N):
    upper = sp.csr_array((weights * (first != second), (first, second)), (n, n))
    return upper + upper.T


def chain(rng):
    return joined(np.arange(N - 1), np.arange(1, N), rng.uniform(0.2, 1, N - 1))


def tree_with_hubs(rng):
    parents = (np.arange(1, N) * rng.random(N - 1) ** 3).astype(int)
    return joined(np.arange(1, N), parents, 10 ** rng.uniform(-2, 1, N - 1))


def islands(rng):
    first = np.repeat(np.arange(N), 3)
    return joined(first, first // 50 * 50 + rng.integers(50, size=len(first)), np.ones(len(first)))


def bridged_islands(rng):
    return islands(rng) + joined(*rng.integers(N, size=(2, 30)), np.full(30, 0.1))


def shuffled_grid(rng):
    order = rng.permutation(N)
    return sp.csr_array(sp.kronsum(path_graph(20), path_graph(30)))[order][:, order]


def with_outliers(rng):
    scale = sp.diags_array(np.where(rng.random(N) < 0.02, 1e-9, 1))
    return scale @ shuffled_grid(rng) @ scale


ODD_GRAPHS = [chain, tree_with_hubs, islands, bridged_islands, shuffled_grid, with_outliers]


def labels_at(rows, classes, n):
    return sp.csr_array((np.ones(len(rows)), (rows, classes)), (n, classes.max() + 1))


def nesterov_alone(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alternation, "LEAST_NODES", np.inf)
        return measure_propagation(*arguments, **options)


@pytest.fixture(scope="module")
def cloud():
    """An ordered neighbour graph of 20,000 points in four dimensions, and their classes."""
    X = np.random.default_rng(0).random((20_000, 4))
    W = knn_graph(X)
    order = order_nodes(W)
    return W[order][:, order], (X[order, :2] > 0.5) @ [1, 2]


def cloud_problem(cloud, n_labels):
    W, classes = cloud
    rows = np.random.default_rng(0).choice(len(classes), n_labels, replace=False)
    return W, labels_at(rows, classes[rows], len(classes))


@pytest.mark.parametrize("graph", ODD_GRAPHS)
@settings(max_examples=20, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    cell=st.sampled_from([*PAPER_GRID, (1.0, 0.0)]),
    n_labels=st.sampled_from([3, 30, 300]),
    prior_shape=st.sampled_from([None, (), (N,)]),
    alpha=st.sampled_from([0.0, 0.01, 1.0]),
)
def test_odd_graphs_reach_the_optimum_and_never_take_much_longer(
    graph, seed, cell, n_labels, prior_shape, alpha
):
    rng = np.random.default_rng(seed)
    W = graph(rng)
    R = labels_at(rng.choice(N, n_labels, replace=False), np.arange(n_labels) % 3, N)
    prior = None if prior_shape is None else rng.dirichlet(np.ones(3), prior_shape)
    options = {"mu": cell[0], "nu": cell[1], "alpha": alpha, "prior": prior, "n_threads": 1}
    alone = nesterov_alone(W, R, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alternation, "LEAST_NODES", 0)
        patch.setattr(groups, "LEAST_GROUP_BITS", 7)
        patch.setattr(groups, "ORDER_FROM", N + seed % 2)  # five groups, or one
        solution = measure_propagation(W, R, max_iter=2 * alone.n_iter + 50, **options)
    assert np.isfinite(solution.p).all()
    if alone.converged:
        assert solution.converged
        assert solution.objective <= alone.objective * (1 + 1e-3) + 1e-9
        assert solution.objective - solution.gap <= alone.objective * (1 + 1e-9)


@pytest.mark.parametrize(("n_labels", "nu"), [(1000, 1e-3), (100, 1e-4), (12, 1e-6)])
def test_passes_do_not_grow_as_labels_get_fewer(cloud, n_labels, nu):
    W, R = cloud_problem(cloud, n_labels)
    solution = measure_propagation(W, R, nu=nu)
    tight = nesterov_alone(W, R, nu=nu, dtype="float64", tol=1e-8, max_iter=5000)
    assert solution.converged and tight.converged
    assert solution.n_iter < min(90, nesterov_alone(W, R, nu=nu).n_iter / 2)
    assert np.mean(solution.labels != tight.labels) <= 0.001


@pytest.mark.parametrize(
    ("module", "name", "value"), [(pace, "FASTEST", 0.3), (coarse, "LABEL_HOLD", 0.0)]
)
def test_a_solve_that_diverges_falls_back(cloud, monkeypatch, module, name, value):
    W, R = cloud_problem(cloud, 1000)
    alone = nesterov_alone(W, R, nu=1e-6)
    monkeypatch.setattr(module, name, value)
    solution = measure_propagation(W, R, nu=1e-6)
    assert solution.converged and solution.n_iter < 1.5 * alone.n_iter
    assert solution.objective == pytest.approx(alone.objective, rel=1e-5)


def test_nodes_that_no_label_leads_to_keep_the_prior(cloud):
    W, R = cloud_problem(cloud, 100)
    order = np.random.default_rng(0).permutation(20_100)
    W = sp.block_diag([W, path_graph(100)], format="csr")[order][:, order]
    solution = measure_propagation(W, sp.vstack([R, sp.csr_array((100, 4))], format="csr")[order])
    assert solution.converged
    assert_array_equal(solution.unreached, order >= 20_000)
    assert (solution.p[solution.unreached] == 0.25).all()


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_same_bits_on_any_threads_from_disk_and_after_resuming(cloud, dtype, tmp_path):
    problem = Problem.checked(*cloud_problem(cloud, 100), None)
    limits = replace(MEASURE, mu=0.01, dtype=dtype)
    straight = solve_measures(problem, limits, Workspace(n_threads=1))
    workspace = Workspace(
        n_threads=3, folder=tmp_path, n_pieces=3, checkpoints=tmp_path, checkpoint_seconds=0
    )

    def interrupt(progress):
        if progress.iteration == 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_measures(problem, limits, workspace, callback=interrupt)
    steps = []
    workspace = replace(workspace, checkpoint_seconds=600)
    resumed = solve_measures(problem, limits, workspace, callback=steps.append)
    assert steps[0].iteration == 18 and resumed.converged
    assert_array_equal(resumed.p, straight.p)


@pytest.mark.parametrize(("alpha", "n_in_use", "most_passes"), [(1, 1, 40), (0, 2, 70)])
def test_rounding_to_16_bits_does_not_keep_a_solve_going(monkeypatch, alpha, n_in_use, most_passes):
    # A stricter stop stands in for the worst row among a hundred million.
    monkeypatch.setattr("measureprop.propagation.settings.INT16_TOL", 2.5e-4)
    monkeypatch.setattr(alternation, "MOST_SLACK", 1)
    n = 20_000
    edges, classes = band_graph(n, n_in_use)
    rows = np.arange(0, n, 20)
    W, R = edges.to_scipy(), sp.csr_array((np.ones(len(rows)), (rows, classes[rows])), (n, 53))
    narrow = measure_propagation(W, R, alpha=alpha, dtype="int16", max_iter=most_passes)
    tight = measure_propagation(W, R, alpha=alpha, dtype="float64", tol=1e-8)
    assert narrow.converged
    assert np.mean(narrow.labels != tight.labels) <= 0.001


@pytest.mark.parametrize("scale", [1, 1e-30])
def test_poisson_learning_takes_fewer_passes_to_the_same_potentials(monkeypatch, scale):
    rng = np.random.default_rng(0)
    n, size = 20_480, 1024
    first = np.repeat(np.arange(n), 4)
    second = first // size * size + rng.integers(size, size=len(first))
    second[:: size * 2] = (first[:: size * 2] + size) % n  # a ring of clusters
    clusters = joined(first, second, np.ones(len(first)), n)
    W = scale * sp.block_diag([clusters, path_graph(5), path_graph(5)], format="csr")
    y = np.full(n + 10, -1)
    y[[0, 5000, 15_000, n, n + 4]] = [0, 1, 2, 0, 1]
    with_coarse = PoissonLearning(affinity="precomputed").fit(W, y)
    monkeypatch.setattr(linear, "ORDER_FROM", np.inf)
    without = PoissonLearning(affinity="precomputed").fit(W, y)
    assert with_coarse.converged_ and with_coarse.n_iter_ < 0.8 * without.n_iter_
    tight = (
        PoissonLearning(affinity="precomputed", dtype="float64", tol=1e-12).fit(W, y).potentials_
    )
    assert_allclose(with_coarse.potentials_, tight, atol=1e-3 * np.abs(tight).max())
    assert_array_equal(with_coarse.unreached_, np.arange(n + 10) >= n + 5)
