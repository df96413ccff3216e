"""On long, weakly connect and badly scaled graphs, every solver finds the optimum's labels."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation
from measureprop.graph import knn_graph
from tests.helpers import few_labels, path_graph
from tests.propagation.optima import (
    ODD_GRAPHS,
    N,
    bridged_islands,
    draw_problem,
    solve_dense_measures,
    solve_dense_poisson,
    solve_dense_squared_loss,
)

pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")
WEIGHTS = [(0.01, 1e-4), (0.01, 1e-6), (0.1, 1e-8), (1, 0), (1e-4, 1e-4), (1000, 1e-4)]


def for_odd_graphs(n_examples, **more):
    def decorate(test):
        test = given(seed=st.integers(0, 10**6), n_labels=st.sampled_from([3, 6, 30]), **more)(test)
        seeded = settings(
            max_examples=n_examples, deadline=None, derandomize=True, phases=[Phase.generate]
        )
        return pytest.mark.parametrize("graph", ODD_GRAPHS)(seeded(test))

    return decorate


def fit_converged(model, W, y):
    assert model.set_params(affinity="precomputed", n_jobs=1).fit(W, y).converged_
    return model


def assert_labels(model, scores, min_lead=1e-13):
    """Compare the labels with the scores' best classes, except where the best two nearly tie."""
    ranked = np.sort(scores, axis=1)
    clear = ranked[:, -1] - ranked[:, -2] > 0.01 * np.ptp(scores, axis=1) + min_lead
    clear &= ~model.unreached_
    assert_array_equal(model.transduction_[clear], scores.argmax(axis=1)[clear])


@for_odd_graphs(6)
def test_poisson_learning_finds_the_optimums_labels(graph, seed, n_labels):
    W, y = draw_problem(graph, seed, n_labels)
    # By default each component decides whether to balance, which the dense solve can't imitate.
    model = fit_converged(PoissonLearning(class_weight="balanced"), W, y)
    assert_labels(model, solve_dense_poisson(W, y, balance=True), 1e-12)


@for_odd_graphs(8, weights=st.sampled_from(WEIGHTS))
def test_squared_loss_finds_the_optimums_labels(graph, seed, n_labels, weights):
    (W, y), (mu, nu) = draw_problem(graph, seed, n_labels), weights
    model = fit_converged(SquaredLossPropagation(mu=mu, nu=nu), W, y)
    assert_labels(model, solve_dense_squared_loss(W, y, mu, nu))


@for_odd_graphs(4, weights=st.sampled_from(WEIGHTS))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_jacobi_claims_convergence_only_at_the_optimum(graph, seed, n_labels, weights):
    (W, y), (mu, nu) = draw_problem(graph, seed, n_labels), weights
    model = SquaredLossPropagation(mu=mu, nu=nu, solver="jacobi", affinity="precomputed", n_jobs=1)
    if model.fit(W, y).converged_:
        assert_labels(model, solve_dense_squared_loss(W, y, mu, nu))
    else:
        assert nu < 0.1 * mu * W.sum(axis=1).max()  # Under a strong prior it must converge.


@for_odd_graphs(6, weights=st.sampled_from(WEIGHTS), alpha=st.sampled_from([1, 0.01, 0]))
def test_measure_propagation_finds_the_optimum(graph, seed, n_labels, weights, alpha):
    (W, y), (mu, nu) = draw_problem(graph, seed, n_labels), weights
    model = fit_converged(MeasurePropagation(mu=mu, nu=nu, alpha=alpha), W, y)
    p = solve_dense_measures(W, y, mu, nu, alpha, model.solution_.q.astype(float))
    assert_labels(model, p, 1e-6)
    reached = ~model.unreached_
    assert_allclose(model.label_distributions_[reached], p[reached], atol=0.01)


def test_poisson_learning_is_exact_with_a_labelled_outlier():
    truth = np.repeat([0, 1], 100)
    X = np.random.default_rng(0).normal(size=(200, 2)) + 4 * truth[:, None]
    X[0] = -30
    y = few_labels(truth, 2)
    y[0] = 0
    W = knn_graph(X, bandwidth="rms").toarray().astype(float)
    assert_labels(fit_converged(PoissonLearning(), W, y), solve_dense_poisson(W, y))


@pytest.mark.parametrize("mu", [10, 1000, 1e5])
def test_the_optimum_is_found_where_the_graph_outweighs_the_labels(mu):
    X, truth = load_digits(return_X_y=True)
    W, y = knn_graph(X[truth < 3][:N]).toarray().astype(float), few_labels(truth[truth < 3][:N], 3)
    model = fit_converged(MeasurePropagation(mu=mu), W, y)
    assert_labels(
        model, solve_dense_measures(W, y, mu, 1e-4, 1, model.solution_.q.astype(float)), 1e-9
    )


@pytest.mark.parametrize("weight", [1e6, 1e12, 1e25])
def test_huge_weights_still_give_the_optimums_labels(weight):
    W, y = path_graph(30).toarray() * weight, np.r_[0, np.full(28, -1), 1]
    halves = np.repeat([0, 1], 15)
    assert_array_equal(fit_converged(SquaredLossPropagation(), W, y).transduction_, halves)
    assert_array_equal(fit_converged(MeasurePropagation(alpha=weight), W, y).transduction_, halves)
    # With alpha = 1, a node's p depends only on its neighbours' q, so that the optimum alternates.
    model = fit_converged(MeasurePropagation(), W, y)
    assert_labels(
        model, solve_dense_measures(W * 1e6 / weight, y, 0.01, 1e-4, 1, np.full((30, 2), 0.5))
    )


def test_a_cut_that_rounding_hides_does_not_count_as_converged():
    W, y = draw_problem(bridged_islands, 0, 6)
    W[(W > 0) & (W < 1)] = 1e-20
    with pytest.warns(ConvergenceWarning, match="edges"):
        model = SquaredLossPropagation(nu=0, affinity="precomputed").fit(W, y)
    assert not model.converged_


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_rescaling_the_weights_changes_no_label(scale):
    W, y = path_graph(50), np.r_[0, np.full(48, -1), 1]
    models = [
        PoissonLearning(),
        SquaredLossPropagation(mu=0.01 / scale),
        MeasurePropagation(mu=0.01 / scale, alpha=scale),
    ]
    for model in models:
        assert_array_equal(fit_converged(model, W * scale, y).transduction_, np.repeat([0, 1], 25))
    plain = fit_converged(PoissonLearning(), W, y)
    assert_allclose(models[0].potentials_ * scale, plain.potentials_, atol=1e-3)


def test_a_slow_drift_across_bridges_is_not_damped_as_an_oscillation():
    assert fit_converged(MeasurePropagation(), *draw_problem(bridged_islands, 429, 6)).n_iter_ < 200
