"""Every solver gives a dense reference's labels, or says that it has not converged."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation
from measureprop.graph import knn_graph
from tests.helpers import few_labels, path_graph, textbook_iteration

N = 40


def blob(rng, n):
    upper = np.triu(rng.random((n, n)) * (rng.random((n, n)) < 0.4), 1) + np.eye(n, k=1)
    return upper + upper.T


def chain(rng):
    upper = np.diag(rng.uniform(0.1, 1, N - 1), 1)
    return upper + upper.T


def barbell(rng, bridge):
    W = sp.block_diag([blob(rng, N // 2), blob(rng, N // 2)]).toarray()
    W[0, -1] = W[-1, 0] = bridge
    return W


def hub(rng):
    W = np.zeros((N, N))
    W[0, 1:] = 10.0 ** rng.uniform(-3, 3, N - 1)
    W += 0.01 * np.eye(N, k=1)
    return W + W.T


def outlier(rng):
    W = blob(rng, N)
    W[1] *= 1e-12
    W[:, 1] *= 1e-12
    return W


GRAPHS = {
    "chain": chain,
    "barbell": lambda rng: barbell(rng, 1e-3),
    "thin barbell": lambda rng: barbell(rng, 1e-8),
    "hub": hub,
    "outlier": outlier,
    "components": lambda rng: sp.block_diag([blob(rng, 5) for _ in range(N // 5)]).toarray(),
}
cases = pytest.mark.parametrize("name", GRAPHS)


def problems(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        y = np.full(N, -1)
        y[[1, *rng.choice(np.arange(2, N), 5, replace=False)]] = [0, 1, 2, 0, 1, 2]
        if seed == 0:  # no flow between the halves
            y[:] = -1
            y[[1, 5, 9, 21, 25, 29]] = [0, 1, 2, 0, 1, 2]
        yield GRAPHS[name](rng), y, np.eye(3)[y] * (y >= 0)[:, None]


def check(model, W, y, scores):
    """Rows whose two best classes are all but tied may go either way."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.set_params(affinity="precomputed").fit(W, y)
    assert model.converged_ != any(w.category is ConvergenceWarning for w in caught)
    ranked = np.sort(scores, axis=1)
    clear = ranked[:, -1] - ranked[:, -2] > 0.01 * np.ptp(scores, axis=1) + 1e-12
    clear &= ~model.unreached_
    if model.converged_:
        assert_array_equal(model.transduction_[clear], scores.argmax(axis=1)[clear])
    return model.converged_


def dense_poisson(W, y):
    R = np.eye(y.max() + 1)[y] * (y >= 0)[:, None]
    degree, u = W.sum(axis=1), np.zeros(R.shape)
    _, component = sp.csgraph.connected_components(sp.csr_array(W))
    for nodes in (np.flatnonzero(component == c) for c in np.unique(component[y >= 0])):
        source = R[nodes] - (y[nodes, None] >= 0) * R[nodes].sum(axis=0) / R[nodes].sum()
        L = (np.diag(degree) - W)[np.ix_(nodes, nodes)]
        u[nodes[:-1]] = np.linalg.solve(L[:-1, :-1], source[:-1])
        u[nodes] -= degree[nodes] @ u[nodes] / degree[nodes].sum()
    return u


@cases
def test_poisson(name):
    assert (
        sum(check(PoissonLearning(), W, y, dense_poisson(W, y)) for W, y, _ in problems(name)) >= 3
    )


def test_poisson_with_a_labelled_outlier():
    truth = np.repeat([0, 1], 100)
    X = np.random.default_rng(0).normal(size=(200, 2)) + 4 * truth[:, None]
    X[0] = -30
    y = few_labels(truth, 2)
    y[0] = 0
    W = knn_graph(X, bandwidth="rms").toarray().astype(float)
    assert check(PoissonLearning(), W, y, dense_poisson(W, y))


@cases
@pytest.mark.parametrize("solver", ["cg", "jacobi"])
@pytest.mark.parametrize(("mu", "nu"), [(0.01, 1e-4), (1, 1e-8), (1e4, 1e-4)])
def test_squared_loss(name, solver, mu, nu):
    n_converged = 0
    for W, y, R in problems(name):
        system = np.diag((y >= 0) + nu + mu * W.sum(axis=1)) - mu * W
        scores = np.linalg.solve(system, R - (y >= 0)[:, None] / 3)
        n_converged += check(SquaredLossPropagation(mu=mu, nu=nu, solver=solver), W, y, scores)
    assert n_converged or solver == "jacobi" or mu >= 1


@cases
@pytest.mark.parametrize(("mu", "nu"), [(0.01, 1e-3), (1, 0.01)])
def test_measure_propagation(name, mu, nu):
    W, y, R = next(problems(name))
    p, _ = textbook_iteration(sp.csr_array(W), R, mu, nu, np.full(3, 1 / 3), 3000)
    assert check(MeasurePropagation(mu=mu, nu=nu), W, y, p) or name == "hub"


@pytest.mark.parametrize("mu", [10, 100, 1000, 1e5])
def test_a_graph_that_outweighs_its_labels(mu):
    X, truth = load_digits(return_X_y=True)
    W, y = knn_graph(X[:600]), few_labels(truth[:600], 3)
    tight = MeasurePropagation(mu=mu, affinity="precomputed", dtype="float64", tol=0, max_iter=4000)
    check(MeasurePropagation(mu=mu), W, y, tight.fit(W, y).posterior_.scores())


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_rescaling_the_weights(scale):
    W, y = path_graph(50), np.r_[0, np.full(48, -1), 1]
    models = [
        PoissonLearning(),
        SquaredLossPropagation(mu=0.01 / scale),
        MeasurePropagation(mu=0.01 / scale, alpha=scale),
    ]
    for model in models:
        assert model.set_params(affinity="precomputed").fit(W * scale, y).converged_
        assert_array_equal(model.transduction_, np.repeat([0, 1], 25))
    plain = PoissonLearning(affinity="precomputed").fit(W, y)
    assert_allclose(models[0].potentials_ * scale, plain.potentials_, atol=1e-3)
