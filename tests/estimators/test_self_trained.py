import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn.datasets import load_digits

from measureprop import InputError, Labeller, SelfTrained
from measureprop.estimators import network as networks
from measureprop.tables.source import Arrays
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


@pytest.fixture
def new_networks(monkeypatch):
    """A list that gains an entry for each network that starts from random weights."""
    made, initialize = [], networks.Network.initialize
    monkeypatch.setattr(
        networks.Network, "initialize", lambda *given: made.append(given) or initialize(*given)
    )
    return made


def test_a_refit_continues_from_the_scored_fit_and_leaves_its_scores(new_networks):
    X, truth = load_digits(return_X_y=True)
    y, method = few_labels(truth, 15), SelfTrained(hidden_units=64, n_rounds=2)
    options = {"labels_per_class": 10, "supervised_baseline": False}
    labeller = Labeller(method, calibrate=False)
    scores = labeller.fit(Arrays(X, y, holdout=0.2), refit=False, **options).score()
    assert labeller.fit(Arrays(X, y, holdout=0.2), **options).score() == scores
    assert len(new_networks) == 2
    assert labeller.estimator_.labelled_.sum() == 150
    assert np.mean(labeller.estimator_.transduction_ == truth) > 0.9


@pytest.mark.parametrize(("n_earlier", "continues"), [(8, True), (3, False)])
def test_a_refit_learns_a_new_class_and_starts_anew_after_few_labels(
    new_networks, n_earlier, continues
):
    X, truth = load_digits(return_X_y=True)
    y, small = few_labels(truth, 10), {"hidden_units": 64, "random_state": 0}
    earlier = y.copy()
    for digit in range(10):
        earlier[np.flatnonzero(y == digit)[0 if digit == 4 else n_earlier :]] = -1
    start = SelfTrained(**small).fit(X, earlier).keep_for_refit()
    model = SelfTrained(**small).start_from(start).fit(X, y)
    assert len(new_networks) == (1 if continues else 2)
    assert np.mean(model.transduction_ == truth) > 0.9
    assert np.mean(model.transduction_[truth == 4] == 4) > 0.85


def test_follows_must_have_an_entry_for_each_row():
    X, y = load_digits(return_X_y=True)
    with pytest.raises(InputError, match="follows must be"):
        SelfTrained().fit(X, y, follows=[True])
