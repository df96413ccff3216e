"""The propagation estimators, against dense algebra and on small examples."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation, suggest_labels
from measureprop.estimators import SupervisedMLP
from measureprop.graph import Graph
from measureprop.propagation import measure_propagation, squared_loss
from measureprop.propagation.cpu.workspace import Workspace
from tests.helpers import few_labels, random_problem

X, TRUTH = load_digits(return_X_y=True)
Y = few_labels(TRUTH, 3)
ONE_HOT = np.eye(10)[Y] * (Y >= 0)[:, None]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [MeasurePropagation, SquaredLossPropagation])
@pytest.mark.parametrize(("n", "scale"), [(200, 1), (500, 1e-3), (2000, 1e3)])
@pytest.mark.parametrize("seed", range(3))
def test_defaults_solve_two_moons_from_three_labels(kind, n, scale, seed):
    points, truth = make_moons(n, noise=0.05, random_state=seed)
    assert_array_equal(kind().fit(points * scale, few_labels(truth, 3, seed)).transduction_, truth)


def test_soft_labels_replace_a_rows_y():
    soft, R = np.zeros_like(ONE_HOT), ONE_HOT.copy()
    rows = [np.flatnonzero(Y >= 0)[0], np.flatnonzero(Y < 0)[0]]
    soft[rows] = R[rows] = np.random.default_rng(0).dirichlet(np.ones(10), 2)
    model = MeasurePropagation().fit(X, Y, soft_labels=soft)
    solution = measure_propagation(model.graph_.weights, R)
    assert_allclose(model.label_distributions_, solution.p, atol=1e-6)
    assert model.objective_ == pytest.approx(solution.objective) and model.gap_ >= 0


def test_induction_is_nadaraya_watson():
    rng = np.random.default_rng(0)
    points, queries = X + rng.normal(size=X.shape), X[:20] + rng.normal(size=(20, 64))
    model = MeasurePropagation(bandwidth=20.0, induction_neighbors=50).fit(points, Y)
    distances = cdist(queries, points)
    weights = np.exp(-((distances / 20) ** 2)) * (distances <= np.sort(distances, axis=1)[:, 49:50])
    assert_allclose(
        model.predict_proba(queries),
        weights @ model.label_distributions_ / weights.sum(axis=1)[:, None],
        atol=1e-6,
    )


def test_predict_breaks_ties_that_rounding_made():
    model = MeasurePropagation(mu=1e-8, nu=0.1).fit(X, few_labels(TRUTH, 1))
    probabilities, predicted = model.predict_proba(X), model.predict(X)
    tied = np.ptp(probabilities, axis=1) == 0
    assert tied.sum() > 100 and np.mean(predicted[tied] == TRUTH[tied]) > 0.4
    assert_array_equal(probabilities[np.arange(len(X)), predicted], probabilities.max(axis=1))


def test_a_classifier_can_be_the_prior():
    classifier = LogisticRegression(max_iter=1000)
    model = MeasurePropagation(prior=classifier, nu=0.05).fit(X, Y)
    assert not hasattr(classifier, "coef_")
    prior = np.maximum(classifier.fit(X[Y >= 0], Y[Y >= 0]).predict_proba(X), 1e-4)
    assert_allclose(
        model.label_distributions_,
        measure_propagation(model.graph_.weights, ONE_HOT, nu=0.05, prior=prior).p,
        atol=1e-5,
    )
    assert np.mean(model.predict(X) == model.transduction_) > 0.95


def test_the_mlp_ignores_unlabelled_rows():
    fit = SupervisedMLP(n_updates=50, random_state=0).fit
    assert_array_equal(fit(X, Y).predict_proba(X), fit(X[Y >= 0], Y[Y >= 0]).predict_proba(X))


def test_sq_loss_takes_a_prior_for_each_node():
    W, R = random_problem(0)
    prior = np.random.default_rng(0).dirichlet(np.ones(3), 40)
    system = np.diag(R.sum(axis=1) + 0.2 + 0.1 * W.sum(axis=1)) - 0.1 * W.toarray()
    assert_allclose(
        squared_loss(W, R, mu=0.1, nu=0.2, prior=prior).p,
        np.linalg.solve(system, R + 0.2 * prior),
        atol=1e-5,
    )


def test_class_mass_normalisation_rescales_the_classes():
    plain = SquaredLossPropagation().fit(X, Y).label_distributions_
    expected = plain / plain[Y < 0].sum(axis=0)
    model = SquaredLossPropagation(class_mass_normalization=True).fit(X, Y)
    assert_allclose(
        model.label_distributions_, expected / expected.sum(axis=1, keepdims=True), atol=1e-6
    )


@pytest.mark.parametrize(
    ("dtype", "tol", "atol"), [("float64", 1e-12, 1e-9), ("float32", 1e-5, 1e-3)]
)
@pytest.mark.parametrize("weight", [None, "balanced"])
def test_poisson_agrees_with_a_dense_solve_in_each_component(dtype, tol, atol, weight):
    parts = [random_problem(seed, density=0.4)[0] for seed in (0, 1)]
    y = np.full((2, 40), -1)
    y[0, :4], y[1, :2] = [0, 1, 2, 2], [0, 2]
    expected = []
    for W, labels in zip(parts, y, strict=True):
        source, degree = np.zeros((40, 3)), W.sum(axis=1)
        source[labels >= 0] = np.eye(3)[labels[labels >= 0]] - np.eye(3)[labels[labels >= 0]].mean(
            axis=0
        )
        u = np.linalg.pinv(np.diag(degree) - W.toarray()) @ source
        n_labels = np.bincount(labels[labels >= 0]).clip(1)
        expected.append((u - degree @ u / degree.sum()) / n_labels)
    model = PoissonLearning(affinity="precomputed", class_weight=weight, dtype=dtype, tol=tol)
    model.fit(sp.block_diag(parts), y.ravel())
    assert_allclose(model.potentials_, np.vstack(expected), atol=atol)


def test_poisson_agrees_with_graphlearning():
    graphlearning = pytest.importorskip("graphlearning")
    model = PoissonLearning().fit(X, Y)
    peer = graphlearning.ssl.poisson(
        sp.csr_matrix(model.graph_.weights, dtype=float), solver="conjugate_gradient", tol=1e-8
    )
    assert (
        np.mean(peer.fit_predict(np.flatnonzero(Y >= 0), Y[Y >= 0]) == model.transduction_) > 0.998
    )


def test_balancing_evens_out_the_classes():
    counts = np.bincount(
        PoissonLearning(class_proportions="labels").fit(X, few_labels(TRUTH, 1)).transduction_
    )
    assert_allclose(counts, len(X) / 10, rtol=0.15)


@pytest.mark.parametrize("kind", [MeasurePropagation, SquaredLossPropagation])
def test_a_warm_start_takes_fewer_iterations(kind):
    model = kind(warm_start=True).fit(X, Y)
    cold = model.n_iter_
    assert model.fit(X, Y, graph=model.graph_).n_iter_ < cold / 2
    assert len(model.fit(X[:500], Y[:500]).transduction_) == 500


def test_suggestions_are_new_distinct_rows_that_beat_random_ones():
    graph, gains = Graph.build(X), []
    for seed in range(5):
        y = few_labels(TRUTH, 2, seed)
        suggested = suggest_labels(MeasurePropagation().fit(X, y, graph=graph), X, 20)
        assert len(set(suggested)) == 20 and (y[suggested] < 0).all()
        scores = []
        for rows in (
            suggested,
            np.random.default_rng(seed).choice(np.flatnonzero(y < 0), 20, replace=False),
        ):
            more = np.where(np.isin(np.arange(len(y)), rows), TRUTH, y)
            scores.append(
                np.mean(
                    (MeasurePropagation().fit(X, more, graph=graph).transduction_ == TRUTH)[
                        more < 0
                    ]
                )
            )
        gains.append(scores[0] - scores[1])
    assert np.mean(gains) > 0.01


@pytest.mark.parametrize("kind", [MeasurePropagation, SquaredLossPropagation])
@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("blocked", [range(1797)]),
        ("even", [range(898), range(898, 1797)]),
        ("interleaved", [range(0, 1797, 2), range(1, 1797, 2)]),
    ],
)
def test_the_schedule_divides_the_rows_and_keeps_the_answer(kind, schedule, shares, monkeypatch):
    expected, seen, divide = kind().fit(X, Y).transduction_, [], Workspace.tasks

    def record(workspace, n_threads):
        seen.append(divide(workspace, n_threads))
        return seen[-1]

    monkeypatch.setattr(Workspace, "tasks", record)
    assert_array_equal(kind(schedule=schedule, n_jobs=2).fit(X, Y).transduction_, expected)
    assert seen[-1] == shares
    with pytest.raises(ValueError, match="schedule must be"):
        kind(schedule="rows").check_settings()
