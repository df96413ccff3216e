"""Each test here fails if one of the deformed kernels' safeguards is removed."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from measureprop.deformed import basis, kernel, local, machine

POINTS = np.random.default_rng(0).normal(size=(100, 20))
WITH_OUTLIER = np.vstack([POINTS, np.full(20, 1e30)])
LOSSES = pytest.mark.parametrize("loss", ["hinge", "squared"])


@pytest.fixture(params=["dual", "primal"])
def either_solver(request, monkeypatch):
    if request.param == "primal":
        monkeypatch.setattr(machine, "MAX_DUAL_ROWS", 0)


def test_an_extreme_outlier_does_not_change_the_control_points():
    chosen = basis.choose_control_points(WITH_OUTLIER, 10)
    assert_array_equal(chosen, basis.choose_control_points(POINTS, 10))


def test_an_extreme_outlier_does_not_change_the_cluster_centres():
    assert_allclose(
        local.find_cluster_centres(WITH_OUTLIER, 5), local.find_cluster_centres(POINTS, 5)
    )


def test_an_extreme_outlier_does_not_change_the_kernels_width():
    assert kernel.compute_total_std(WITH_OUTLIER) == kernel.compute_total_std(POINTS)


@pytest.mark.parametrize("value", [0, 0.1, 0.3, 0.7, 1.1])
def test_identical_points_give_a_positive_width(value):
    assert kernel.compute_total_std(np.full((7, 3), value)) > 0


def test_no_duplicate_becomes_a_control_point():
    assert len(basis.choose_control_points(np.tile(POINTS[:5], (4, 1)), 10)) == 5


def test_nearly_dependent_gaussians_still_give_an_orthonormal_basis():
    controls = np.linspace(0, 1, 50)[:, None]
    S = basis.compute_spectral_basis(controls, 1.0)
    assert_allclose(
        S.T @ kernel.gaussian(controls, controls, 1.0) @ S, np.eye(S.shape[1]), atol=1e-4
    )


def test_kernel_values_are_at_most_one_and_their_products_are_not_subnormal():
    values = kernel.gaussian(POINTS, POINTS, 1e-8)
    assert values.max() <= 1 and values.min() ** 3 > np.finfo(float).tiny


def test_a_galerkin_matrix_that_rounding_made_indefinite_gives_finite_features():
    assert np.isfinite(basis.compute_feature_map(np.eye(2), np.diag([-2.0, 1e17]))).all()


def test_points_at_the_origin_give_finite_centres_and_equal_memberships():
    zeros = np.zeros((10, 3))
    assert_allclose(
        local.compute_memberships(zeros, local.find_cluster_centres(zeros, 4)).data, 0.25
    )


def test_a_graph_without_edges_leaves_the_local_basis_orthonormal():
    bumps = local.compute_memberships(POINTS, POINTS[:8])
    features = bumps @ local.compute_smooth_modes(
        bumps, sp.csr_array((100, 100)), 1e6, [np.arange(100)]
    )
    assert_allclose(features.T @ features, np.eye(8), atol=1e-9)


@LOSSES
@pytest.mark.parametrize("value", [0, 0.1])
def test_identical_features_are_fitted_by_the_intercept(loss, value, either_solver):
    features, targets = np.full((3, 2), value), np.array([[1.0], [1], [-1]])
    slopes, intercepts = machine.fit_features(features, targets, machine.Loss(loss, 100, 1e-3))
    assert (features @ slopes + intercepts > 0).all()


@LOSSES
def test_a_gram_matrix_that_is_constant_up_to_rounding_gives_bounded_scores(loss):
    gram, targets = np.full((5, 5), 0.3), np.array([[1.0]] * 4 + [[-1]])
    coefficients, intercepts = machine.fit_gram(gram, targets, machine.Loss(loss, 100, 1e-3))
    assert np.abs(gram @ coefficients + intercepts).max() < 1000


def test_a_class_without_examples_gets_a_negative_score(either_solver):
    targets = np.column_stack([np.sign(POINTS[:, 0]), np.full(100, -1)])
    slopes, intercepts = machine.fit_features(POINTS, targets, machine.Loss("hinge", 1, 0))
    assert_allclose((POINTS @ slopes + intercepts)[:, 1], -1)
