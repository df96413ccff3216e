import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn.datasets import load_digits

from measureprop import InputError, SelfTrained
from measureprop.estimators import network as networks
from tests.helpers import few_labels


def test_the_gradient_is_that_of_the_cross_entropy(monkeypatch):
    monkeypatch.setattr(networks, "DROPOUT", 0)
    rng = np.random.default_rng(0)
    X, targets = rng.normal(size=(8, 3)), rng.dirichlet(np.ones(4), 8).astype(np.float32)
    network = networks.Network.initialize(X, [3, 5, 5, 4], True, rng)
    network.parameters += rng.normal(0, 0.1, network.parameters.shape)
    trainer = networks.Trainer(network, 0, rng)
    trainer.backpropagate(X, targets)

    def loss(step):
        start = network.parameters.copy()
        network.parameters += step
        value = -(targets * log_softmax(network.scores(X).astype(float), axis=1)).sum() / 8
        network.parameters[:] = start
        return value

    steps = 1e-3 * np.eye(len(network.parameters))
    assert_allclose(trainer.gradient, [(loss(s) - loss(-s)) / 2e-3 for s in steps], atol=2e-3)


def test_unlabelled_rows_improve_accuracy_and_a_seed_fixes_the_scores():
    X, truth = load_digits(return_X_y=True)
    y = few_labels(truth, 3)
    small = {"hidden_units": 64, "random_state": 0}
    alone = SelfTrained(n_rounds=0, graph_weight=0, **small).fit(X, y)
    model, again = (SelfTrained(**small).fit(X, y) for _ in range(2))
    assert np.mean(model.transduction_ == truth) > np.mean(alone.transduction_ == truth) + 0.05
    assert_array_equal(model.posterior_.scores(), again.posterior_.scores())


def test_follows_must_have_an_entry_for_each_row():
    X, y = load_digits(return_X_y=True)
    with pytest.raises(InputError, match="follows must be"):
        SelfTrained().fit(X, y, follows=[True])
