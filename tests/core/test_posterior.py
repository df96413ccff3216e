from itertools import groupby, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from measureprop import BNSM, MeasurePropagation, PoissonLearning, suggest_labels
from measureprop.core.posterior import TablePosterior
from measureprop.estimators import SupervisedMLP
from measureprop.graph import Graph
from measureprop.hmm.decoder import enforce_min_duration
from tests.helpers import few_labels

X, TRUTH = (array[:400] for array in load_digits(return_X_y=True))
NAMES = np.array(list("abcdefghij"), object)
Y = np.where(few_labels(TRUTH, 3) < 0, None, NAMES[TRUTH])


@pytest.fixture(params=[MeasurePropagation, PoissonLearning, BNSM, SupervisedMLP])
def posteriors(request):
    if request.param is SupervisedMLP:
        return [SupervisedMLP(n_updates=50, random_state=0).fit(X, Y).predict_posterior(X)]
    model = request.param().fit(X, Y, graph=Graph.build(X, ordering="multilevel"))
    return [model.posterior_, model.predict_posterior(X)]


def test_the_methods_of_a_posterior_agree_for_any_selection_of_rows(posteriors):
    for posterior in posteriors:
        whole = posterior.probabilities()
        assert np.mean(posterior.labels == NAMES[TRUTH]) > 0.8 and posterior.reached.all()
        assert_allclose(whole.sum(axis=1), 1)
        assert_array_equal(posterior.classes[posterior.scores().argmax(axis=1)], posterior.labels)
        assert_allclose(np.exp(posterior.log_odds()), whole / whole.max(axis=1)[:, None], atol=1e-9)
        for rows in (slice(7, 90, 3), np.array([399, 2, 2]), [5, 1], TRUTH == 4, slice(0)):
            assert_allclose(posterior.probabilities(rows), whole[rows])
            assert_allclose(posterior.confidence(rows), whole[rows].max(axis=1))
            assert_array_equal(posterior.classes[posterior.best(rows)], posterior.labels[rows])


@pytest.mark.parametrize(("seed", "shortest"), list(product(range(4), (1, 2, 3, 20))))
def test_decoding_finds_the_best_labels_with_the_minimum_duration(seed, shortest):
    p = np.random.default_rng(seed).dirichlet(np.ones(2), 14)
    allowed = [
        path
        for path in product((0, 1), repeat=11)
        if min(len(list(run)) for _, run in groupby(path)) >= min(shortest, 11)
    ]
    best = max(allowed, key=lambda path: np.log(p[np.arange(11), path]).sum())
    posterior = TablePosterior(np.arange(2), p, np.asarray, np.ones(14, bool))
    decoded = enforce_min_duration(posterior, [slice(0, 11)], shortest)
    assert_array_equal(decoded.labels, [*best, *p[11:].argmax(axis=1)])
    assert_array_equal(decoded.probabilities(), p)


def test_decoding_and_suggestions_use_scores_where_probabilities_round_to_uniform():
    by_class = np.argsort(TRUTH, kind="stable")
    model = MeasurePropagation(mu=1e-8, nu=0.1).fit(X[by_class], few_labels(TRUTH, 1)[by_class])
    posterior = model.posterior_
    assert np.mean(np.ptp(posterior.probabilities(), axis=1) == 0) > 0.1
    assert_array_equal(enforce_min_duration(posterior, [slice(0, 400)], 1).labels, posterior.labels)
    ranked = np.sort(posterior.scores(), axis=1)
    margins = (ranked[:, -1] - ranked[:, -2])[suggest_labels(model, X[by_class], 390)]
    assert (margins[1:] >= margins[:-1] * (1 - 1e-9)).all()
