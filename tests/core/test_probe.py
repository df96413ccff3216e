"""The linear probe, against scikit-learn's discriminant analysis and dense algebra."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from measureprop.core.probe import Probe, ProbeStatistics
from measureprop.core.sequences import split_into_states


def make_rows(n_rows=6000, n_classes=4):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, 6)) @ rng.normal(size=(6, 6)) + rng.normal(size=(n_classes, 6))[y]
    return X + 100, y


def test_without_shrinkage_the_probe_is_discriminant_analysis():
    X, y = make_rows()
    probe = Probe.fit(ProbeStatistics.accumulate(X, y, 4), n_states=1, shrinkage=0)
    peer = LinearDiscriminantAnalysis().fit(X, y)
    ours = np.exp(log_softmax(probe.log_likelihoods(X), axis=1))
    assert_allclose(ours, peer.predict_proba(X), atol=0.01)
    coordinates = probe.project(X, 5)
    assert_allclose(np.abs(coordinates[:, :3]), np.abs(peer.transform(X)), atol=0.03)
    assert not coordinates[:, 3:].any()
    gap = probe.means[0] - probe.means[1]
    precision = np.linalg.inv(np.cov((X - probe.means[y]).T))
    first, second = probe.project(probe.means[:2], 3)
    assert_allclose(np.linalg.norm(first - second), np.sqrt(gap @ precision @ gap), rtol=1e-3)


def test_subtracting_a_fold_equals_leaving_it_out_and_a_weight_equals_copies():
    X, y = make_rows(200)
    whole = ProbeStatistics.accumulate(X, y, 4, weights=2.0)
    fold = ProbeStatistics.accumulate(X[:50], y[:50], 4, weights=np.full(50, 2))
    rest = ProbeStatistics.accumulate(X, np.where(np.arange(200) < 50, -1, y), 4)
    first, second = Probe.fit(whole - fold, 2), Probe.fit(rest + rest, 2)
    assert_allclose(first.log_likelihoods(X), second.log_likelihoods(X), atol=1e-4)


def test_a_class_without_rows_never_wins_unless_it_has_a_group():
    X, y = make_rows(600, 3)
    statistics = ProbeStatistics.accumulate(X, y, 4)
    assert Probe.fit(statistics, 1).log_likelihoods(X)[:, 3].max() < -40
    grouped = Probe.fit(statistics, 1, groups=np.array([0, 1, 2, 2]))
    assert np.linalg.norm(grouped.means[:3] - grouped.means[3], axis=1).argmin() == 2
    assert grouped.log_likelihoods(X)[:, 3].max() == 0


def test_segments_are_divided_into_thirds():
    labels = np.array([1, 1, 1, 1, 1, 1, -1, 0, 2, 2, 2, 2, 2])
    follows = np.arange(13) != 11
    states = split_into_states(labels, follows, 3)
    assert states.tolist() == [3, 3, 4, 4, 5, 5, -1, 1, 6, 7, 8, 6, 8]
