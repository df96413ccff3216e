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
from measureprop._plan import Footprint
from measureprop._rows import Matrix, MatrixLike, Rows, some_rows
from measureprop._threads import limit_threads
from measureprop.deformed.basis import control_points, feature_map, galerkin_matrix, spectral_basis
from measureprop.deformed.kernel import DeformedKernel, laplacian, penalty_trace, total_spread
from measureprop.deformed.machine import Loss, fit_features, fit_gram
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.predictors import KernelExpansion, both_sides
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.posterior import TablePosterior
from measureprop.propagation.problem import is_labelled
from measureprop.runtime import Runtime, runtime_or_default

MOST_DEFAULT_CONTROLS = 2000
TWO_FLOATS = 16  # bytes
LAPLACIAN_BYTES_PER_ROW = 1000  # with its copies
_SHARED_PARAMETERS = """sigma : float, optional
        The width of the Gaussian kernel. By default `sigma_factor` times the root of the summed
        variances.
    sigma_factor : float
    gamma : float, optional
        The weight of the graph penalty M. By default `deformation / trace(M K)`. 0 is a supervised
        machine.
    deformation : float
    laplacian : {"unnormalized", "normalized"}
    laplacian_power : int
    loss : {"hinge", "squared"}
        A support vector machine (LapSVM) or least squares (LapRLS); one against the rest for
        several classes.
    C, ridge : float
        The regularisation of each loss, on a kernel centred and scaled to a mean diagonal of 1.
    n_neighbors, metric, covariance, bandwidth, unlabeled, n_jobs, random_state
        As in `MeasurePropagation`. The kernel uses the same coordinates as the graph.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
    posterior_ : Posterior
        Of the training rows. Its probabilities rank rows, but aren't calibrated.
    labelled_ : bool ndarray of shape (n_samples,)
    unreached_ : bool ndarray of shape (n_samples,)
        Rows with no path to a label. Only the Gaussian kernel speaks for them.
    sigma_, gamma_ : float
    graph_ : Graph"""


class KernelMachine(GraphClassifier):
    """A new machine implements `_kernel_bytes` and `_fit_kernel`, on the distinct rows."""

    sigma: float | None
    sigma_factor: float
    gamma: float | None
    deformation: float
    laplacian: str
    laplacian_power: int
    loss: str
    C: float
    ridge: float

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{shared}", _SHARED_PARAMETERS)

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("sigma", "sigma_factor", "C", "ridge"):
            check_number(name, getattr(self, name), above=0, optional=name == "sigma")
        check_number("gamma", self.gamma, at_least=0, optional=True)
        check_number("deformation", self.deformation, at_least=0)
        check_number("laplacian_power", self.laplacian_power, at_least=1, whole=True)
        check_choice("laplacian", self.laplacian, ("unnormalized", "normalized"))
        check_choice("loss", self.loss, ("hinge", "squared"))

    def _kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        raise NotImplementedError

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: sp.csr_array
    ) -> None:
        raise NotImplementedError

    def footprint(
        self, *, n_rows: int, n_columns: int, n_classes: int, n_labelled: int
    ) -> Footprint:
        per_row = TWO_FLOATS * n_columns + LAPLACIAN_BYTES_PER_ROW
        return Footprint(fixed=n_rows * per_row + self._kernel_bytes(n_rows, n_labelled))

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        soft_labels: MatrixLike | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Deform the kernel with all rows of X and train on the labelled ones.

        The parameters are those of `MeasurePropagation.fit`. The hinge loss takes a soft label as
        the class that holds more than half of it. Only the graph can work from disk.
        """
        self.check_settings()
        runtime = runtime_or_default(runtime, self.n_jobs)
        rows = self._checked_rows(X, reset=True)
        labels = self._encode(y, rows.shape[0], soft_labels)
        self._check_graph(rows, graph)
        self._plan(rows, runtime, given_weights=False)  # refuses what would not fit
        with limit_threads(runtime.threads):
            self.graph_ = graph or self._build_graph(rows, runtime)
            geometry = self.graph_.geometry
            space = geometry.space if geometry else Space.fit(rows, self.metric, self.covariance)
            self._distinct_graph, self._copies = self.graph_.without_copies()
            rows = some_rows(rows, self._copies.first)
            points = space.embed(rows)
            self.sigma_ = float(self.sigma or self.sigma_factor * total_spread(points))
            penalty = laplacian(
                self._distinct_graph.weights,
                normalized=self.laplacian == "normalized",
                power=self.laplacian_power,
            )
            self.gamma_ = self._gamma_for(penalty, points)
            self._fit_kernel(
                rows, space, points, self.gamma_ * penalty, self._copies.merged(labels)
            )
        return self

    def _gamma_for(self, penalty: sp.csr_array, points: Matrix) -> float:
        if self.gamma is not None:
            return float(self.gamma)
        trace = penalty_trace(penalty, points, self.sigma_)
        is_noise = trace <= 1e-12 * penalty.diagonal().sum()
        return 0.0 if is_noise else self.deformation / trace

    def _loss(self) -> Loss:
        return Loss(self.loss, self.C, self.ridge)

    def _targets(self, labels: sp.csr_array) -> np.ndarray:
        """In [-1, 1] for the labelled rows; two classes share one column."""
        targets = 2 * labels[np.flatnonzero(is_labelled(labels))].toarray() - 1
        return targets[:, 1:] if len(self.classes_) == 2 else targets

    def _set_decisions(self, predictor: KernelExpansion, decisions: np.ndarray) -> None:
        posterior = TablePosterior(
            self.classes_,
            both_sides(decisions)[self._copies.of_row],
            predictor.probabilities,
            self.graph_.reached_from(self.labelled_),
        )
        self._set_answers(posterior, predictor)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A column for each class; for two classes one number a row, positive for the second."""
        scores = self.predict_posterior(X).scores()
        return scores[:, 1] if len(self.classes_) == 2 else scores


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
        sigma_factor: float = 0.35,
        gamma: float | None = None,
        deformation: float = 1e6,
        laplacian: str = "unnormalized",
        laplacian_power: int = 1,
        loss: str = "hinge",
        C: float = 100.0,
        ridge: float = 1e-3,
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
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: sp.csr_array
    ) -> None:
        kernel = DeformedKernel(points, penalty, self.sigma_)
        labelled = np.flatnonzero(is_labelled(labels))
        gram = kernel.training_gram(labelled)
        coefficients, intercepts = fit_gram(gram, self._targets(labels), self._loss())
        weights = kernel.expansion(labelled, coefficients)
        predictor = KernelExpansion(space, points, self.sigma_, weights, intercepts)
        self._set_decisions(predictor, kernel.gram @ weights + intercepts)


class S3PCM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """The point cloud machine of Malone, Zhang and Nehama (2019): BNSM on a few control points.

    For a fixed number of controls, time after the graph and memory are linear in the rows.

    Parameters
    ----------
    n_controls : int, optional
        By default 4 sqrt(n_samples), and at most 2,000. With every row as a control it is BNSM.
    {shared}
    control_indices_ : ndarray of shape (n_controls,)
        The training rows chosen as controls.
    """

    def __init__(
        self,
        *,
        n_controls: int | None = None,
        sigma: float | None = None,
        sigma_factor: float = 0.35,
        gamma: float | None = None,
        deformation: float = 1e6,
        laplacian: str = "unnormalized",
        laplacian_power: int = 1,
        loss: str = "hinge",
        C: float = 100.0,
        ridge: float = 1e-3,
        n_neighbors: int = 6,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "mean",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_controls = n_controls
        self.sigma = sigma
        self.sigma_factor = sigma_factor
        self.gamma = gamma
        self.deformation = deformation
        self.laplacian = laplacian
        self.laplacian_power = laplacian_power
        self.loss = loss
        self.C = C
        self.ridge = ridge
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

    def _n_controls_for(self, n_rows: int) -> int:
        default = min(MOST_DEFAULT_CONTROLS, int(np.ceil(4 * np.sqrt(n_rows))))
        return min(self.n_controls or default, n_rows)

    def _kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        return TWO_FLOATS * n_labelled * self._n_controls_for(n_rows)

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: sp.csr_array
    ) -> None:
        chosen = control_points(points, self._n_controls_for(points.shape[0]))
        self.control_indices_ = self._copies.first[chosen]
        controls = points[chosen]
        basis = spectral_basis(controls, self.sigma_)
        galerkin = galerkin_matrix(
            points, penalty, controls, self.sigma_, basis, self._distinct_graph.compact_blocks
        )
        mapping = feature_map(basis, galerkin)
        self._n_features_out = mapping.shape[1]
        no_offsets = np.zeros(self._n_features_out)
        self._features = KernelExpansion(space, controls, self.sigma_, mapping, no_offsets)
        self._rows = X
        self._train(labels)

    def _train(self, labels: sp.csr_array) -> None:
        features = self._features.values(self._rows[np.flatnonzero(is_labelled(labels))])
        weights, intercepts = fit_features(features, self._targets(labels), self._loss())
        predictor = replace(
            self._features, weights=self._features.weights @ weights, intercepts=intercepts
        )
        self._set_decisions(predictor, predictor.values(self._rows))

    def relabel(self, y: ArrayLike, *, soft_labels: MatrixLike | None = None) -> Self:
        """Train on new labels for the same rows, keeping the graph, the controls and the basis."""
        check_is_fitted(self)
        self.check_settings()
        labels = self._encode(y, self.graph_.n_nodes, soft_labels)
        with limit_threads(self.n_jobs):
            self._train(self._copies.merged(labels))
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Features whose inner products are the deformed kernel: at most `n_controls` a row."""
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return self._features.values(self._checked_rows(X, reset=False))
