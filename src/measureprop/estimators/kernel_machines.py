"""Kernel machines whose kernel is deformed by the graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from measureprop.core.rows import Matrix, MatrixLike, Rows
from measureprop.deformed.basis import (
    choose_control_points,
    compute_feature_map,
    compute_galerkin_matrix,
    compute_spectral_basis,
)
from measureprop.deformed.kernel import DeformedKernel
from measureprop.deformed.local import (
    BLOCK_POINTS,
    compute_memberships,
    compute_smooth_modes,
    find_cluster_centres,
)
from measureprop.deformed.machine import fit_features, fit_gram
from measureprop.estimators.kernel_base import (
    BYTES_PER_VALUE,
    KernelExpansion,
    KernelMachine,
    PointLabels,
)
from measureprop.graph.space import Space
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, check_choice, check_number

MAX_DEFAULT_CONTROLS = 2000
MAX_GAUSSIAN_COLUMNS = 10  # On dense rows with more columns, basis="auto" is the local basis.
BUMP_BYTES_PER_ROW = 1000  # the values of the local basis, and their product with the Laplacian


@dataclass(kw_only=True, eq=False, repr=False)
class BNSM(KernelMachine):
    """A kernel machine whose Gaussian kernel is deformed by the graph (LapSVM or LapRLS).

    Time is cubic and memory quadratic in the number of rows. Its attributes are `sigma_`, `gamma_`
    and those of `MeasurePropagation`, except for `n_iter_` and `converged_`.

    Parameters
    ----------
    max_samples : int
        Larger inputs are refused; `S3PCM` takes them. The default needs about 2.3 GB.
    sigma : float, optional
        The kernel's width. By default it is `sigma_factor` times the root of the summed variances.
    sigma_factor : float, optional
        The kernel's width relative to the spread of the rows, unless `sigma` is given. By default
        it is 0.35.
    gamma : float, optional
        The weight of the graph penalty M. By default it is `deformation / trace(M K)`, and 0 gives
        a supervised machine.
    deformation : float
        The weight of the graph penalty relative to the kernel K, unless `gamma` is given.
    laplacian : {"unnormalized", "normalized"}
        The kind of graph Laplacian in the penalty.
    laplacian_power : int
        The penalty is this power of the Laplacian.
    loss : {"hinge", "squared"}
        Several classes are learnt one against the rest.
    C : float
        The inverse regularisation of the hinge loss, on a kernel that is centred and scaled to a
        mean diagonal of 1.
    ridge : float
        The regularisation of the squared loss, on the same kernel.
    class_weight : "balanced" or mapping from class to weight, optional
        Multiplies the loss of each class's labels.
    class_proportions, unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`, but the defaults are the thesis's `n_neighbors=6`,
        `bandwidth="mean"` and `one_sided=1`. The kernel uses the same coordinates as the graph.

    References
    ----------
    Sindhwani, Niyogi and Belkin (2005). Beyond the point cloud: from transductive to
    semi-supervised learning. International Conference on Machine Learning 22.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, truth = make_moons(300, noise=0.05, random_state=0)
    >>> y = truth.copy()
    >>> y[6:] = -1
    >>> BNSM().fit(X, y).score(X, truth)
    1.0
    """

    max_samples: int = 12_000

    def check_settings(self) -> None:
        super().check_settings()
        check_number("max_samples", self.max_samples, at_least=2, whole=True)

    def _estimate_kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        n_bytes = BYTES_PER_VALUE * n_rows**2
        if n_rows > self.max_samples:
            raise InputError(
                f"BNSM needs two dense {n_rows:,} x {n_rows:,} matrices ({n_bytes / 1e9:,.1f} GB), "
                f"and its limit is max_samples={self.max_samples:,} rows. "
                "Use S3PCM, whose memory is linear."
            )
        return n_bytes

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: PointLabels
    ) -> None:
        kernel = DeformedKernel(points, penalty, self.sigma_)
        gram = kernel.training_gram(labels.points)
        coefficients, intercepts = fit_gram(gram, labels.targets, self._make_loss(), labels.weights)
        weights = kernel.expansion(labels.points, coefficients)
        predictor = KernelExpansion(space, points, self.sigma_, weights, intercepts)
        self._set_decisions(predictor, kernel.gram @ weights + intercepts)


@dataclass(kw_only=True, eq=False, repr=False)
class S3PCM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """The point cloud machine of Malone, Zhang and Nehama (2019): BNSM on a few control points.

    For a fixed number of controls, time after the graph and memory are linear in the rows. It
    also has the parameters of `BNSM`, except for `max_samples`, and its attributes.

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

    Attributes
    ----------
    basis_ : str
    control_indices_ : ndarray of shape (n_controls,)
        The training rows chosen as controls or, for the local basis, the row at which each bump
        is highest.

    References
    ----------
    Malone, Zhang and Nehama (2019). A new, general purpose, semi-supervised machine learning
    algorithm attempted to be implemented at scale in Python. Thesis, Colorado College.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, truth = make_moons(300, noise=0.05, random_state=0)
    >>> y = truth.copy()
    >>> y[6:] = -1
    >>> S3PCM().fit(X, y).score(X, truth)
    1.0
    """

    n_controls: int | None = None
    basis: str = "auto"

    def check_settings(self) -> None:
        super().check_settings()
        check_number("n_controls", self.n_controls, at_least=1, whole=True, optional=True)
        check_choice("basis", self.basis, ("auto", "gaussian", "local"))

    def _count_controls(self, n_rows: int, basis: str) -> int:
        default = 4 * np.sqrt(n_rows)
        if basis != "gaussian":
            default = max(default, min(2 * default, n_rows / 2))
        return min(self.n_controls or min(MAX_DEFAULT_CONTROLS, int(np.ceil(default))), n_rows)

    def _estimate_kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        bumps = 0 if self.basis == "gaussian" else BUMP_BYTES_PER_ROW * n_rows
        return BYTES_PER_VALUE * n_labelled * self._count_controls(n_rows, self.basis) + bumps

    def _choose_basis(self, points: Matrix) -> str:
        if self.basis != "auto":
            return self.basis
        n_points, n_columns = points.shape
        sets_gaussians = any(v is not None for v in (self.sigma, self.sigma_factor, self.gamma))
        is_exact = self._count_controls(n_points, "gaussian") == n_points
        if sets_gaussians or is_exact or sp.issparse(points):
            return "gaussian"
        return "local" if n_columns > MAX_GAUSSIAN_COLUMNS else "gaussian"

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: PointLabels
    ) -> None:
        self.basis_ = self._choose_basis(points)
        self._bumps: sp.csr_array | None = None  # the local basis's values at the training rows
        n_controls = self._count_controls(points.shape[0], self.basis_)
        split_nodes = self._distinct_graph.split_into_compact_blocks
        if self.basis_ == "local":
            centres, sigma = find_cluster_centres(points, n_controls), None
            self._bumps = compute_memberships(points, centres)
            chosen, blocks = self._bumps.argmax(axis=0), split_nodes(BLOCK_POINTS)
            mapping = compute_smooth_modes(self._bumps, penalty, self.deformation, blocks)
        else:
            chosen = choose_control_points(points, n_controls)
            centres, sigma = points[chosen], self.sigma_
            basis = compute_spectral_basis(centres, sigma)
            galerkin = compute_galerkin_matrix(points, penalty, centres, sigma, basis, split_nodes)
            mapping = compute_feature_map(basis, galerkin)
        self.control_indices_ = self._copies.first[chosen]
        self._n_features_out = mapping.shape[1]
        self._features = KernelExpansion(space, centres, sigma, mapping, np.zeros(mapping.shape[1]))
        self._rows = X
        self._train(labels)

    def _train(self, labels: PointLabels) -> None:
        """Fit a linear machine on the basis's features. No other step depends on the labels."""
        features = self._features.evaluate(self._rows[labels.points])
        slopes, intercepts = fit_features(
            features, labels.targets, self._make_loss(), labels.weights
        )
        weights = self._features.weights @ slopes
        predictor = replace(self._features, weights=weights, intercepts=intercepts)
        if self._bumps is None:
            self._set_decisions(predictor, predictor.evaluate(self._rows))
        else:
            self._set_decisions(predictor, self._bumps @ predictor.weights + intercepts)

    def has_basis_for(self, other: object) -> bool:
        """Return whether `relabel` can stand in for a fit of `other` on the same rows and graph."""
        if type(other) is not type(self):
            return False
        unused_by_basis = dict.fromkeys(("class_weight", "class_proportions", "random_state"))
        own, others = (one.get_params(deep=False) | unused_by_basis for one in (self, other))
        return repr(own) == repr(others)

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
        labels = self._encode_labels(y, self.graph_.n_nodes, soft_labels)
        with limit_threads(self.n_jobs):
            self._train(self._merge_labels(*self._apply_weights(labels, sample_weight)))
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return up to `n_controls` features, whose inner products are the deformed kernel."""
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return self._features.evaluate(self._validate_rows(X, reset=False))
