"""BNSM and S3PCM against dense formulas, and against each other."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_moons
from sklearn.svm import SVC

from measureprop import BNSM, S3PCM, InputError
from measureprop.deformed import basis, machine
from measureprop.deformed.kernel import DeformedKernel, compute_penalty_trace, gaussian, laplacian
from tests.helpers import few_labels, weights_of


@pytest.mark.parametrize("number", range(2))
def test_kernels_and_machines_match_the_oracle(oracle, number):
    problem = oracle["kernel_problems"][number]
    X, Z, sigma = np.array(problem["X"]), np.array(problem["Z"]), problem["sigma"]
    normalized, everyone = problem["laplacian_kind"] == "normalised", np.arange(len(X))
    M = problem["gamma"] * laplacian(
        weights_of(problem["edges"], len(X)),
        normalized=normalized,
        power=problem["laplacian_power"],
    )
    close = {"rtol": 0, "atol": problem["accuracy"]["atol_gram"]}
    kernel = DeformedKernel(X, M, sigma)
    gram, across = (
        kernel.training_gram(everyone),
        gaussian(Z, X, sigma) @ kernel.expansion(everyone, np.eye(len(X))),
    )
    assert_allclose(gram, problem["gram_XX"], **close)
    assert_allclose(across, problem["gram_ZX"], **close)
    assert_allclose(
        gaussian(Z, Z, sigma) - across @ M @ gaussian(X, Z, sigma), problem["gram_ZZ"], **close
    )
    assert compute_penalty_trace(M, X, sigma) == pytest.approx(np.trace(M @ kernel.gram))

    rows, y = problem["labelled"], np.array(problem["y"])
    gram, ridge = gram[np.ix_(rows, rows)], problem["gamma_A"] * len(rows)
    assert_allclose(
        across[:, rows] @ np.linalg.solve(gram + ridge * np.eye(len(rows)), y),
        problem["laprls_Z"],
        **close,
    )
    scale = gram.diagonal().mean() - gram.mean()  # our C applies to the rescaled kernel
    coefficients, intercept = machine.fit_gram(
        gram, y[:, None], machine.Loss("hinge", scale / (2 * ridge), 0)
    )
    assert_allclose(
        across[:, rows] @ coefficients[:, 0] + intercept,
        problem["lapsvm_Z"],
        atol=problem["accuracy"]["atol_svm"],
    )

    controls = X[problem["s3pcm"]["controls"]]
    S = basis.compute_spectral_basis(controls, sigma)
    mapping = basis.compute_feature_map(
        S, basis.compute_galerkin_matrix(X, M, controls, sigma, S, lambda _: [everyone])
    )
    on_X, on_Z = (gaussian(points, controls, sigma) @ mapping for points in (X, Z))
    assert_allclose(on_X @ on_X.T, problem["s3pcm"]["gram_XX"], **close)
    assert_allclose(on_Z @ on_X.T, problem["s3pcm"]["gram_ZX"], **close)


@pytest.mark.parametrize(
    "options", [{}, {"loss": "squared"}, {"laplacian": "normalized", "laplacian_power": 2}]
)
def test_every_point_as_a_control_gives_bnsm(options):
    X, truth = load_digits(return_X_y=True)
    y = few_labels(truth[:200], 2)
    exact, reduced = (
        BNSM(**options).fit(X[:200], y),
        S3PCM(n_controls=200, **options).fit(X[:200], y),
    )
    assert_allclose(
        reduced.decision_function(X[150:300]), exact.decision_function(X[150:300]), atol=1e-4
    )


@pytest.mark.parametrize("kind", [BNSM, S3PCM])
@pytest.mark.parametrize(("n", "seed"), [(100, 0), (100, 1), (100, 2), (2000, 0)])
def test_one_label_per_class_separates_two_moons(kind, n, seed):
    X, truth = make_moons(n, noise=0.05, random_state=seed)
    assert_array_equal(kind().fit(X, few_labels(truth, 1, seed)).transduction_, truth)


def test_summing_over_blocks_changes_nothing(monkeypatch):
    X, truth = make_moons(900, noise=0.1, random_state=0)
    whole = S3PCM(n_controls=30).fit(X, few_labels(truth, 3)).decision_function(X)
    monkeypatch.setattr(basis, "BLOCK_VALUES", 1)
    assert_allclose(
        S3PCM(n_controls=30).fit(X, few_labels(truth, 3)).decision_function(X), whole, atol=1e-4
    )


def test_relabelling_reuses_the_basis_and_equals_a_new_fit(monkeypatch):
    X, truth = load_digits(return_X_y=True)
    model, fresh = S3PCM().fit(X, few_labels(truth % 2, 5)), S3PCM().fit(X, few_labels(truth, 5))
    for work in ("compute_galerkin_matrix", "compute_smooth_modes"):
        monkeypatch.setattr(f"measureprop.estimators.kernel_machines.{work}", None)
    assert_allclose(
        model.relabel(few_labels(truth, 5)).decision_function(X), fresh.decision_function(X)
    )


@pytest.mark.parametrize("loss", ["hinge", "squared"])
def test_many_labels_take_the_linear_solver(monkeypatch, loss):
    X, truth = load_digits(return_X_y=True)
    model = S3PCM(loss=loss).fit(X, few_labels(truth, 60))
    dual = model.transduction_
    monkeypatch.setattr(machine, "MAX_DUAL_ROWS", 0)
    assert np.mean(model.relabel(few_labels(truth, 60)).transduction_ == dual) > 0.985


def test_transform_feeds_a_linear_model():
    X, truth = make_moons(300, noise=0.05, random_state=0)
    y = few_labels(truth, 1)
    features = S3PCM().fit_transform(X, y)
    assert SVC(kernel="linear", C=1e12).fit(features[y >= 0], y[y >= 0]).score(features, truth) == 1


def test_bnsm_refuses_a_large_input_at_once():
    with pytest.raises(InputError, match=r"700,000 x 700,000.*S3PCM"):
        BNSM().fit(sp.csr_array((700_000, 2)), np.arange(700_000) % 2)


def test_the_local_basis_follows_the_graph_in_many_dimensions():
    X, truth = load_digits(return_X_y=True)
    models = S3PCM(basis="gaussian"), S3PCM(), BNSM()
    gaussian, local, exact = (
        np.mean([m.fit(X, few_labels(truth, 2, seed)).transduction_ == truth for seed in range(3)])
        for m in models
    )
    assert models[1].basis_ == "local"
    assert local > gaussian + 0.03 and local > exact - 0.03
    assert_array_equal(models[1].predict(X), models[1].transduction_)
    assert S3PCM(sigma_factor=0.35).fit(X, few_labels(truth, 2)).basis_ == "gaussian"
