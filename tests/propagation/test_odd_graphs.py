"""On long, weakly joined and badly scaled graphs, every solver finds the optimum's labels."""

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
    dense_poisson,
    dense_squared_loss,
    newton_measures,
)

pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")
WEIGHTS = [(0.01, 1e-4), (0.01, 1e-6), (0.1, 1e-8), (1, 0), (1e-4, 1e-4), (1000, 1e-4)]


def on_odd_graphs(n_examples, **more):
    def decorate(test):
        test = given(seed=st.integers(0, 10**6), n_labels=st.sampled_from([3, 6, 30]), **more)(test)
        seeded = settings(
            max_examples=n_examples, deadline=None, derandomize=True, phases=[Phase.generate]
        )
        return pytest.mark.parametrize("graph", ODD_GRAPHS)(seeded(test))

    return decorate


def problem(graph, seed, n_labels):
    rng = np.random.default_rng(seed)
    y = np.full(N, -1)
    y[rng.choice(N, n_labels, replace=False)] = np.arange(n_labels) % 3
    return graph(rng).toarray(), y


def fitted(model, W, y):
    assert model.set_params(affinity="precomputed", n_jobs=1).fit(W, y).converged_
    return model


def assert_labels(model, scores, least_lead=1e-13):
    """Rows whose two best classes are all but tied may go either way."""
    ranked = np.sort(scores, axis=1)
    clear = ranked[:, -1] - ranked[:, -2] > 0.01 * np.ptp(scores, axis=1) + least_lead
    clear &= ~model.unreached_
    assert_array_equal(model.transduction_[clear], scores.argmax(axis=1)[clear])


@on_odd_graphs(6)
def test_poisson(graph, seed, n_labels):
    W, y = problem(graph, seed, n_labels)
    assert_labels(fitted(PoissonLearning(), W, y), dense_poisson(W, y), 1e-12)


@on_odd_graphs(8, weights=st.sampled_from(WEIGHTS))
def test_squared_loss(graph, seed, n_labels, weights):
    (W, y), (mu, nu) = problem(graph, seed, n_labels), weights
    model = fitted(SquaredLossPropagation(mu=mu, nu=nu), W, y)
    assert_labels(model, dense_squared_loss(W, y, mu, nu))


@on_odd_graphs(4, weights=st.sampled_from(WEIGHTS))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_jacobi_claims_convergence_only_at_the_optimum(graph, seed, n_labels, weights):
    (W, y), (mu, nu) = problem(graph, seed, n_labels), weights
    model = SquaredLossPropagation(mu=mu, nu=nu, solver="jacobi", affinity="precomputed", n_jobs=1)
    if model.fit(W, y).converged_:
        assert_labels(model, dense_squared_loss(W, y, mu, nu))
    else:
        assert nu < mu  # Under a strong prior it must get there.


@on_odd_graphs(6, weights=st.sampled_from(WEIGHTS), alpha=st.sampled_from([1, 0.01, 0]))
def test_measure_propagation(graph, seed, n_labels, weights, alpha):
    (W, y), (mu, nu) = problem(graph, seed, n_labels), weights
    model = fitted(MeasurePropagation(mu=mu, nu=nu, alpha=alpha), W, y)
    p = newton_measures(W, y, mu, nu, alpha, model.solution_.q.astype(float))
    assert_labels(model, p, 1e-6)
    reached = ~model.unreached_
    assert_allclose(model.label_distributions_[reached], p[reached], atol=0.01)


def test_poisson_with_a_labelled_outlier():
    truth = np.repeat([0, 1], 100)
    X = np.random.default_rng(0).normal(size=(200, 2)) + 4 * truth[:, None]
    X[0] = -30
    y = few_labels(truth, 2)
    y[0] = 0
    W = knn_graph(X, bandwidth="rms").toarray().astype(float)
    assert_labels(fitted(PoissonLearning(), W, y), dense_poisson(W, y))


@pytest.mark.parametrize("mu", [10, 1000, 1e5])
def test_a_graph_that_outweighs_its_labels(mu):
    X, truth = load_digits(return_X_y=True)
    W, y = knn_graph(X[truth < 3][:N]).toarray().astype(float), few_labels(truth[truth < 3][:N], 3)
    model = fitted(MeasurePropagation(mu=mu), W, y)
    assert_labels(model, newton_measures(W, y, mu, 1e-4, 1, model.solution_.q.astype(float)), 1e-9)


@pytest.mark.parametrize("weight", [1e6, 1e12, 1e25])
def test_a_chain_whose_weights_are_amounts(weight):
    W, y = path_graph(30).toarray() * weight, np.r_[0, np.full(28, -1), 1]
    halves = np.repeat([0, 1], 15)
    assert_array_equal(fitted(SquaredLossPropagation(), W, y).transduction_, halves)
    assert_array_equal(fitted(MeasurePropagation(alpha=weight), W, y).transduction_, halves)
    # With alpha = 1, a node's p hears only its neighbours' q, so that the optimum alternates.
    model = fitted(MeasurePropagation(), W, y)
    assert_labels(model, newton_measures(W * 1e6 / weight, y, 0.01, 1e-4, 1, np.full((30, 2), 0.5)))


def test_a_cut_that_rounding_hides_does_not_count_as_converged():
    W, y = problem(bridged_islands, 0, 6)
    W[(W > 0) & (W < 1)] = 1e-20
    with pytest.warns(ConvergenceWarning, match="weakest edges"):
        model = SquaredLossPropagation(nu=0, affinity="precomputed").fit(W, y)
    assert not model.converged_


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_rescaling_the_weights(scale):
    W, y = path_graph(50), np.r_[0, np.full(48, -1), 1]
    models = [
        PoissonLearning(),
        SquaredLossPropagation(mu=0.01 / scale),
        MeasurePropagation(mu=0.01 / scale, alpha=scale),
    ]
    for model in models:
        assert_array_equal(fitted(model, W * scale, y).transduction_, np.repeat([0, 1], 25))
    plain = fitted(PoissonLearning(), W, y)
    assert_allclose(models[0].potentials_ * scale, plain.potentials_, atol=1e-3)


def test_a_slow_drift_across_bridges_is_not_damped_as_a_swing():
    assert fitted(MeasurePropagation(), *problem(bridged_islands, 429, 6)).n_iter_ < 200
