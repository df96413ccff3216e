"""Kernel machines whose kernel is deformed by the graph."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, check_choice, check_number
from measureprop._rows import Rows
from measureprop._threads import limit_threads
from measureprop.deformed.basis import control_points, feature_map, galerkin_matrix, spectral_basis
from measureprop.deformed.kernel import DeformedKernel, laplacian, penalty_trace, total_spread
from measureprop.deformed.machine import fit_features, fit_gram
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import labelled_rows
from measureprop.estimators.predictors import KernelExpansion, both_sides
from measureprop.graph.csr import reached
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space

_SHARED_PARAMETERS = """sigma : float, optional
        The width of the Gaussian kernel. By default `sigma_factor` times the root of the summed variances.
    sigma_factor : float
    gamma : float, optional
        The weight of the graph penalty M. By default `deformation / trace(M K)`. 0 is a supervised machine.
    deformation : float
    laplacian : {"unnormalized", "normalized"}
    laplacian_power : int
    loss : {"hinge", "squared"}
        A support vector machine (LapSVM) or least squares (LapRLS); one against the rest for several classes.
    C, ridge : float
        The regularisation of each loss, on a kernel centred and scaled to a mean diagonal of 1.
    n_neighbors, metric, covariance, bandwidth, unlabeled, n_jobs, random_state
        As in `MeasurePropagation`. The kernel uses the same coordinates as the graph.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
    unreached_ : bool ndarray of shape (n_samples,)
        Rows with no path to a label. Only the Gaussian kernel speaks for them.
    sigma_, gamma_ : float
    graph_ : Graph"""


class KernelMachine(GraphClassifier):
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

    def _check_settings(self) -> None:
        super()._check_settings()
        for name in ("sigma", "sigma_factor", "C", "ridge"):
            check_number(name, getattr(self, name), above=0, optional=name == "sigma")
        check_number("gamma", self.gamma, at_least=0, optional=True)
        check_number("deformation", self.deformation, at_least=0)
        check_number("laplacian_power", self.laplacian_power, at_least=1, whole=True)
        check_choice("laplacian", self.laplacian, ("unnormalized", "normalized"))
        check_choice("loss", self.loss, ("hinge", "squared"))

    def _check_size(self, n_rows: int) -> None:
        """Refuse, before any work, what would not fit."""

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        return n_rows * (
            16 * n_columns + 1000
        )  # the points before and after ordering, and copies of the Laplacian

    def _fit_kernel(
        self, X: Rows, space: Space, points: Any, penalty: Any, labels: sp.csr_array
    ) -> None:
        """`points` and `penalty` are in the graph's stored order."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, *, graph: Graph | None = None, soft_labels: Any = None) -> Self:
        """Deform the kernel with all rows of X and train on the labelled ones.

        The parameters are those of `MeasurePropagation.fit`. The hinge loss takes a soft label as the class
        that holds more than half of it.
        """
        self._check_settings()
        X = self._checked_rows(X, reset=True)
        self._check_size(X.shape[0])
        labels = self._encode(y, X.shape[0], soft_labels)
        with limit_threads(self.n_jobs):
            self.graph_ = graph = self._graph_for(X, graph)
            space = (
                graph._geometry.space
                if graph._geometry
                else Space.fit(X, self.metric, self.covariance)
            )
            points = graph._to_stored(space.embed(X))
            self.sigma_ = (
                self.sigma_factor * total_spread(points)
                if self.sigma is None
                else float(self.sigma)
            )
            normalized = self.laplacian == "normalized"
            penalty = laplacian(
                graph._edges.to_scipy(), normalized=normalized, power=self.laplacian_power
            )
            if self.gamma is None:
                trace = penalty_trace(penalty, points, self.sigma_)
                self.gamma_ = (
                    self.deformation / trace if trace > 1e-12 * penalty.diagonal().sum() else 0.0
                )
            else:
                self.gamma_ = float(self.gamma)
            self._fit_kernel(X, space, points, self.gamma_ * penalty, labels)
        return self

    def _training_set(self, labels: sp.csr_array) -> tuple[np.ndarray, tuple[Any, ...]]:
        rows = labelled_rows(labels)
        targets = 2 * labels[rows].toarray() - 1
        return rows, (
            targets[:, 1:] if len(self.classes_) == 2 else targets,
            self.loss,
            self.C,
            self.ridge,
        )

    def _conclude(
        self, predictor: KernelExpansion, decisions: np.ndarray, rows: np.ndarray
    ) -> None:
        self._predictor, self._decisions = predictor, decisions
        self.transduction_ = self.classes_[both_sides(decisions).argmax(axis=1)]
        self.unreached_ = ~self.graph_._from_stored(
            reached(self.graph_._component, self.graph_._position[rows])
        )
        self._warn_of_unreached()

    def _training_probabilities(self, X: Rows, rows: Any) -> np.ndarray:
        return self._predictor.probabilities(both_sides(self._decisions[rows]))

    def decision_function(self, X: Any) -> np.ndarray:
        """Of shape (n_queries,) for two classes, positive for `classes_[1]`; else (n_queries, n_classes)."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores


class BNSM(KernelMachine):
    """The exact deformed kernel of Sindhwani, Niyogi and Belkin (2005). Time is cubic and memory quadratic.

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
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.max_samples = max_samples
        self.sigma, self.sigma_factor, self.gamma, self.deformation = (
            sigma,
            sigma_factor,
            gamma,
            deformation,
        )
        self.laplacian, self.laplacian_power, self.loss, self.C, self.ridge = (
            laplacian,
            laplacian_power,
            loss,
            C,
            ridge,
        )
        self.n_neighbors, self.metric, self.covariance, self.bandwidth = (
            n_neighbors,
            metric,
            covariance,
            bandwidth,
        )
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("max_samples", self.max_samples, at_least=2, whole=True)

    def _check_size(self, n_rows: int) -> None:
        if n_rows > self.max_samples:
            raise InputError(
                f"BNSM needs two dense {n_rows:,} x {n_rows:,} matrices ({16 * n_rows**2 / 1e9:,.1f} GB), and its "
                f"limit is max_samples={self.max_samples:,} rows. Use S3PCM (method=s3pcm), whose memory is linear."
            )

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        return super()._memory_needed(n_rows, n_columns, n_labelled) + 16 * n_rows**2

    def _fit_kernel(
        self, X: Rows, space: Space, points: Any, penalty: Any, labels: sp.csr_array
    ) -> None:
        kernel = DeformedKernel(points, penalty, self.sigma_)
        rows, training = self._training_set(labels)
        stored = self.graph_._position[rows]
        coefficients, intercepts = fit_gram(kernel.training_gram(stored), *training)
        weights = kernel.expansion(stored, coefficients)
        decisions = self.graph_._from_stored(kernel.gram @ weights + intercepts)
        self._conclude(
            KernelExpansion(space, points, self.sigma_, weights, intercepts), decisions, rows
        )


class S3PCM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """The point cloud machine of Malone, Zhang and Nehama (2019): BNSM on a few control points.

    For a fixed number of controls, time after the graph and memory are linear in the number of rows.

    Parameters
    ----------
    n_controls : int, optional
        By default 4 sqrt(n_samples), and at most 2,000. With every row as a control the result is BNSM's.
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
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_controls = n_controls
        self.sigma, self.sigma_factor, self.gamma, self.deformation = (
            sigma,
            sigma_factor,
            gamma,
            deformation,
        )
        self.laplacian, self.laplacian_power, self.loss, self.C, self.ridge = (
            laplacian,
            laplacian_power,
            loss,
            C,
            ridge,
        )
        self.n_neighbors, self.metric, self.covariance, self.bandwidth = (
            n_neighbors,
            metric,
            covariance,
            bandwidth,
        )
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("n_controls", self.n_controls, at_least=1, whole=True, optional=True)

    def _controls_for(self, n_rows: int) -> int:
        return min(self.n_controls or min(2000, int(np.ceil(4 * np.sqrt(n_rows)))), n_rows)

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        return super()._memory_needed(
            n_rows, n_columns, n_labelled
        ) + 16 * n_labelled * self._controls_for(n_rows)

    def _fit_kernel(
        self, X: Rows, space: Space, points: Any, penalty: Any, labels: sp.csr_array
    ) -> None:
        n = points.shape[0]
        chosen = control_points(points, self._controls_for(n))
        controls = points[chosen]
        basis = spectral_basis(controls, self.sigma_)
        mapping = feature_map(basis, galerkin_matrix(points, penalty, controls, self.sigma_, basis))
        self.control_indices_ = self.graph_._to_stored(np.arange(n))[chosen]
        self._features = KernelExpansion(
            space, controls, self.sigma_, mapping, np.zeros(mapping.shape[1])
        )
        self._n_features_out, self._rows = mapping.shape[1], X
        self._train(labels)

    def _train(self, labels: sp.csr_array) -> None:
        rows, training = self._training_set(labels)
        features = self._features
        weights, intercepts = fit_features(features.values(self._rows[rows]), *training)
        predictor = KernelExpansion(
            features.space, features.centres, self.sigma_, features.weights @ weights, intercepts
        )
        self._conclude(predictor, predictor.values(self._rows), rows)

    def relabel(self, y: Any, *, soft_labels: Any = None) -> Self:
        """Train on new labels for the same rows, keeping the graph, the controls and the basis."""
        check_is_fitted(self)
        self._check_settings()
        labels = self._encode(y, self.graph_.n_nodes, soft_labels)
        with limit_threads(self.n_jobs):
            self._train(labels)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Features, of shape (n_queries, at most n_controls), whose inner products are the deformed kernel."""
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return self._features.values(self._checked_rows(X, reset=False))
