"""Kernel machines whose kernel is deformed by the graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, Seed, check_choice, check_number
from measureprop._rows import Matrix, MatrixLike, Rows
from measureprop._threads import limit_threads
from measureprop.deformed.basis import control_points, feature_map, galerkin_matrix, spectral_basis
from measureprop.deformed.kernel import DeformedKernel
from measureprop.deformed.local import BLOCK_POINTS, cluster_centres, memberships, smooth_features
from measureprop.deformed.machine import fit_features, fit_gram
from measureprop.estimators.kernel_base import TWO_FLOATS, KernelMachine, PointLabels
from measureprop.estimators.predictors import Expansion, KernelExpansion, LocalExpansion
from measureprop.graph.space import Space

MOST_DEFAULT_CONTROLS = 2000
DEFAULT_SIGMA_FACTOR = 0.35
FEW_COLUMNS = 10
BUMP_BYTES_PER_ROW = 1000  # with their product by the Laplacian


class BNSM(KernelMachine):
    """The exact deformed kernel of Sindhwani, Niyogi and Belkin (2005).

    Time is cubic and memory quadratic in the number of rows.

    Parameters
    ----------
    max_samples : int
        Larger inputs are refused; `S3PCM` takes them. The default needs about 2.3 GB.
    {shared}
    """

    def __init__(
        self,
        *,
        max_samples: int = 12_000,
        sigma: float | None = None,
        sigma_factor: float = DEFAULT_SIGMA_FACTOR,
        gamma: float | None = None,
        deformation: float = 1e6,
        laplacian: str = "unnormalized",
        laplacian_power: int = 1,
        loss: str = "hinge",
        C: float = 100.0,
        ridge: float = 1e-3,
        class_weight: Any = None,
        class_proportions: Any = None,
        n_neighbors: int = 6,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "mean",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.max_samples = max_samples
        self.sigma = sigma
        self.sigma_factor = sigma_factor
        self.gamma = gamma
        self.deformation = deformation
        self.laplacian = laplacian
        self.laplacian_power = laplacian_power
        self.loss = loss
        self.C = C
        self.ridge = ridge
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.covariance = covariance
        self.bandwidth = bandwidth
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_number("max_samples", self.max_samples, at_least=2, whole=True)

    def _kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        n_bytes = TWO_FLOATS * n_rows**2
        if n_rows > self.max_samples:
            raise InputError(
                f"BNSM needs two dense {n_rows:,} x {n_rows:,} matrices ({n_bytes / 1e9:,.1f} GB), "
                f"and its limit is max_samples={self.max_samples:,} rows. "
                "Use S3PCM (method=s3pcm), whose memory is linear."
            )
        return n_bytes

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: PointLabels
    ) -> None:
        kernel = DeformedKernel(points, penalty, self.sigma_)
        gram = kernel.training_gram(labels.points)
        coefficients, intercepts = fit_gram(gram, labels.targets, self._loss(), labels.weights)
        weights = kernel.expansion(labels.points, coefficients)
        predictor = KernelExpansion(
            space=space, centres=points, sigma=self.sigma_, weights=weights, intercepts=intercepts
        )
        self._set_decisions(predictor, kernel.gram @ weights + intercepts)


class S3PCM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """The point cloud machine of Malone, Zhang and Nehama (2019): BNSM on a few control points.

    For a fixed number of controls, time after the graph and memory are linear in the rows.

    Parameters
    ----------
    n_controls : int, optional
        By default 4 sqrt(n_samples), twice that for the local basis, and at most 2,000. With every
        row as a control, the Gaussian basis is BNSM.
    basis : {"auto", "gaussian", "local"}
        "gaussian" is the thesis's: Gaussians of one width, at controls that lie far apart. "local"
        has narrow bumps around k-means centres, which follow the graph in many dimensions, and
        makes no use of `sigma`, `sigma_factor` and `gamma`. "auto" is "local" for dense rows of
        more than ten columns, unless one of those three is set or every row is a control.
    {shared}
    basis_ : str
    control_indices_ : ndarray of shape (n_controls,)
        The training rows chosen as controls, or that belong most to each centre.
    """

    def __init__(
        self,
        *,
        n_controls: int | None = None,
        basis: str = "auto",
        sigma: float | None = None,
        sigma_factor: float = DEFAULT_SIGMA_FACTOR,
        gamma: float | None = None,
        deformation: float = 1e6,
        laplacian: str = "unnormalized",
        laplacian_power: int = 1,
        loss: str = "hinge",
        C: float = 100.0,
        ridge: float = 1e-3,
        class_weight: Any = None,
        class_proportions: Any = None,
        n_neighbors: int = 6,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "mean",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_controls = n_controls
        self.basis = basis
        self.sigma = sigma
        self.sigma_factor = sigma_factor
        self.gamma = gamma
        self.deformation = deformation
        self.laplacian = laplacian
        self.laplacian_power = laplacian_power
        self.loss = loss
        self.C = C
        self.ridge = ridge
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.covariance = covariance
        self.bandwidth = bandwidth
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_number("n_controls", self.n_controls, at_least=1, whole=True, optional=True)
        check_choice("basis", self.basis, ("auto", "gaussian", "local"))

    def _n_controls_for(self, n_rows: int, basis: str) -> int:
        default = 4 * np.sqrt(n_rows)
        if basis != "gaussian":
            default = max(default, min(2 * default, n_rows / 2))
        return min(self.n_controls or min(MOST_DEFAULT_CONTROLS, int(np.ceil(default))), n_rows)

    def _kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        bumps = 0 if self.basis == "gaussian" else BUMP_BYTES_PER_ROW * n_rows
        return TWO_FLOATS * n_labelled * self._n_controls_for(n_rows, self.basis) + bumps

    def _basis_for(self, points: Matrix) -> str:
        if self.basis != "auto":
            return self.basis
        n_points, n_columns = points.shape
        shapes_gaussians = (
            self.sigma is not None
            or self.gamma is not None
            or self.sigma_factor != DEFAULT_SIGMA_FACTOR
        )
        is_exact = self._n_controls_for(n_points, "gaussian") == n_points
        if shapes_gaussians or is_exact or sp.issparse(points):
            return "gaussian"
        return "local" if n_columns > FEW_COLUMNS else "gaussian"

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: PointLabels
    ) -> None:
        self.basis_ = self._basis_for(points)
        self._bumps: sp.csr_array | None = None  # at the training rows, for a local basis
        build = self._local_features if self.basis_ == "local" else self._gaussian_features
        self._features = build(space, points, penalty)
        self._n_features_out = self._features.weights.shape[1]
        self._rows = X
        self._train(labels)

    def _gaussian_features(self, space: Space, points: Matrix, penalty: sp.csr_array) -> Expansion:
        chosen = control_points(points, self._n_controls_for(points.shape[0], self.basis_))
        self.control_indices_ = self._copies.first[chosen]
        controls = points[chosen]
        basis = spectral_basis(controls, self.sigma_)
        galerkin = galerkin_matrix(
            points, penalty, controls, self.sigma_, basis, self._distinct_graph.compact_blocks
        )
        mapping = feature_map(basis, galerkin)
        return KernelExpansion(
            space=space,
            centres=controls,
            sigma=self.sigma_,
            weights=mapping,
            intercepts=np.zeros(mapping.shape[1]),
        )

    def _local_features(self, space: Space, points: Matrix, penalty: sp.csr_array) -> Expansion:
        centres = cluster_centres(points, self._n_controls_for(points.shape[0], self.basis_))
        self._bumps = memberships(points, centres)
        self.control_indices_ = self._copies.first[self._bumps.argmax(axis=0)]
        blocks = self._distinct_graph.compact_blocks(BLOCK_POINTS)
        mapping = smooth_features(self._bumps, penalty, self.deformation, blocks)
        return LocalExpansion(
            space=space, centres=centres, weights=mapping, intercepts=np.zeros(mapping.shape[1])
        )

    def _train(self, labels: PointLabels) -> None:
        features = self._features.values(self._rows[labels.points])
        slopes, intercepts = fit_features(features, labels.targets, self._loss(), labels.weights)
        predictor = replace(
            self._features, weights=self._features.weights @ slopes, intercepts=intercepts
        )
        if self._bumps is None:
            self._set_decisions(predictor, predictor.values(self._rows))
        else:
            self._set_decisions(predictor, self._bumps @ predictor.weights + intercepts)

    def relabel(
        self,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        soft_labels: MatrixLike | None = None,
    ) -> Self:
        """Train on new labels for the same rows, keeping the graph, the controls and the basis."""
        check_is_fitted(self)
        self.check_settings()
        labels = self._encode(y, self.graph_.n_nodes, soft_labels)
        with limit_threads(self.n_jobs):
            self._train(self._of_points(*self._weigh(labels, sample_weight)))
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Features whose inner products are the deformed kernel: at most `n_controls` a row."""
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return self._features.values(self._checked_rows(X, reset=False))
