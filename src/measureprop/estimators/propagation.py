"""Estimators that spread labels over a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, Seed, check_flag
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.estimators.weights import mean_label_by_group, mixed_in_logs
from measureprop.graph.graph import Graph
from measureprop.propagation.balance import with_balanced_classes, with_class_mass_normalised
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.linear import solve_poisson, solve_squared_loss
from measureprop.propagation.measure import MeasureSolution, solve_measures
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import (
    MeasureSettings,
    PoissonSettings,
    SquaredLossSettings,
    storage_name,
)
from measureprop.propagation.solution import Solution


class MeasurePropagation(PropagationClassifier):
    """Measure propagation (Subramanya and Bilmes, 2009): neighbours agree in KL divergence.

    Parameters
    ----------
    mu : float
        The weight of the graph against the labels.
    nu : float
        The pull towards the prior; with a uniform prior, the paper's entropy term.
    alpha : float
        The weight that ties each node's two distributions together.
    prior : array of shape (n_classes,) or (n_samples, n_classes), or a classifier, default uniform
        A classifier is copied, fitted on the labelled rows (as `prior_`), and gives each row its
        own prior. It has a say only if `nu` is comparable to `mu` times a node's degree.
    momentum : bool
        Accelerate by momentum and a coarse correction. A large graph may then stop at up to 100
        times `tol`, once its labels have settled. False gives the paper's plain iteration.
    warm_start : bool
        Start from the last solution when the rows and classes are the same.
    {classes}
    {shared}
    objective_, gap_ : float
        The objective, and a bound on its distance from the minimum; computed when first read.
    """

    supports_warm_start = True
    _mix = staticmethod(mixed_in_logs)
    solution_: MeasureSolution

    def __init__(
        self,
        *,
        mu: float = 0.01,
        nu: float = 1e-4,
        alpha: float = 1.0,
        prior: Any = None,
        momentum: bool = True,
        warm_start: bool = False,
        class_weight: Any = None,
        class_proportions: Any = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: DTypeLike = "float32",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.mu = mu
        self.nu = nu
        self.alpha = alpha
        self.prior = prior
        self.momentum = momentum
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.covariance = covariance
        self.bandwidth = bandwidth
        self.affinity = affinity
        self.induction_neighbors = induction_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self) -> MeasureSettings:
        return MeasureSettings(
            mu=self.mu,
            nu=self.nu,
            alpha=self.alpha,
            momentum=self.momentum,
            stop="nodes",
            tol=self.tol,
            max_iter=self.max_iter,
            dtype=storage_name(self.dtype),
        )

    def _solve(
        self,
        problem: Problem,
        workspace: Workspace,
        init: Solution | None,
        callback: Callback | None,
    ) -> Solution:
        return solve_measures(problem, self._settings(), workspace, init, callback)

    def _prior_share(self, mean_degree: float) -> float:
        return self.nu / (self.nu + self.mu * mean_degree)

    @property
    def objective_(self) -> float:
        """The objective at the solution, in float64."""
        check_is_fitted(self)
        return self.solution_.objective

    @property
    def gap_(self) -> float:
        """A bound on how far `objective_` lies above the minimum."""
        check_is_fitted(self)
        return self.solution_.gap


class SquaredLossPropagation(PropagationClassifier):
    """SQ-Loss (Bengio, Delalleau and Le Roux): neighbours agree in squared distance.

    Parameters
    ----------
    mu, nu, prior, warm_start
        As in `MeasurePropagation`.
    solver : {"cg", "jacobi"}
        Preconditioned conjugate gradients, or the paper's iteration.
    class_mass_normalization : bool
        Rescale the classes so that their masses over the unlabelled rows follow the labels'.
    {classes}
    {shared}
    """

    supports_warm_start = True

    def __init__(
        self,
        *,
        mu: float = 0.01,
        nu: float = 1e-4,
        prior: Any = None,
        solver: str = "cg",
        class_mass_normalization: bool = False,
        warm_start: bool = False,
        class_weight: Any = None,
        class_proportions: Any = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: DTypeLike = "float32",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.mu = mu
        self.nu = nu
        self.prior = prior
        self.solver = solver
        self.class_mass_normalization = class_mass_normalization
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.covariance = covariance
        self.bandwidth = bandwidth
        self.affinity = affinity
        self.induction_neighbors = induction_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self) -> SquaredLossSettings:
        check_flag("class_mass_normalization", self.class_mass_normalization)
        return SquaredLossSettings(
            mu=self.mu,
            nu=self.nu,
            solver=self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            dtype=storage_name(self.dtype),
        )

    def _solve(
        self,
        problem: Problem,
        workspace: Workspace,
        init: Solution | None,
        callback: Callback | None,
    ) -> Solution:
        return solve_squared_loss(problem, self._settings(), workspace, init, callback)

    def _adjusted(self, solution: Solution, labels: sp.csr_array) -> Solution:
        if self.class_mass_normalization:
            solution = with_class_mass_normalised(solution, labels)
        return super()._adjusted(solution, labels)

    def _prior_share(self, mean_degree: float) -> float:
        return self.nu / (self.nu + self.mu * mean_degree)


class PoissonLearning(PropagationClassifier):
    """Poisson learning (Calder, Cook, Thorpe and Slepcev, 2020): labels are sources.

    It suits very few labels. Its probabilities are a softmax of the potentials: they rank rows,
    but aren't calibrated.

    Parameters
    ----------
    balance_classes : bool
        Shift the potentials so that the predicted classes follow the labels' proportions.
    {classes}
    {shared}
    potentials_ : ndarray of shape (n_samples, n_classes)
        The solution u. In a component whose labels all agree, a multiple of that label, centred.
    """

    def __init__(
        self,
        *,
        balance_classes: bool = False,
        class_weight: Any = None,
        class_proportions: Any = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: DTypeLike = "float32",
        unlabeled: object = -1,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.balance_classes = balance_classes
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.covariance = covariance
        self.bandwidth = bandwidth
        self.affinity = affinity
        self.induction_neighbors = induction_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self) -> PoissonSettings:
        check_flag("balance_classes", self.balance_classes)
        return PoissonSettings(tol=self.tol, max_iter=self.max_iter, dtype=storage_name(self.dtype))

    def _solve(
        self,
        problem: Problem,
        workspace: Workspace,
        init: Solution | None,
        callback: Callback | None,
    ) -> Solution:
        return solve_poisson(problem, self._settings(), workspace, callback)

    def _adjusted(self, solution: Solution, labels: sp.csr_array) -> Solution:
        if self.balance_classes:
            solution = with_balanced_classes(solution, labels)
        return super()._adjusted(solution, labels)

    def _neutral_label(
        self, labels: sp.csr_array, weights: np.ndarray, graph: Graph, prior: object
    ) -> np.ndarray:
        if labels.shape[1] == 2 and isinstance(self.class_weight, Mapping):
            by_class = {self.class_weight.get(name, 1) for name in self.classes_.tolist()}
            if len(by_class) > 1:
                raise InputError(
                    "On two classes, class_weight would have no effect on Poisson learning, whose "
                    "sources always balance. Use class_proportions, or measure propagation."
                )
        return mean_label_by_group(labels, weights, graph.components)

    @property
    def potentials_(self) -> np.ndarray:
        """The solution u, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        return self.solution_.values[:] * np.float64(self.solution_.unit)
