"""Estimators that spread labels over a graph."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, check_choice, check_flag, check_number, warn
from measureprop._rows import Rows, Subset, blocks_of, in_source_order
from measureprop._threads import limit_threads, row_blocks
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import labelled_rows
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.predictors import ClassifierPrior, NeighborVote
from measureprop.graph.csr import degrees
from measureprop.graph.graph import Graph
from measureprop.propagation.balance import balance_classes, normalise_class_mass
from measureprop.propagation.cpu.layout import Layout, storage_name
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.linear import SquaredLossSettings, solve_poisson, solve_squared_loss
from measureprop.propagation.measure import MeasureSettings, solve_measures
from measureprop.propagation.problem import Problem, checked_prior
from measureprop.propagation.solution import BLOCK, Solution
from measureprop.propagation.stopping import Limits

PRIOR_WINDOW = 1 << 22  # rows
_SHARED_PARAMETERS = """n_neighbors, metric, covariance, bandwidth
        How the graph is built; see `Graph.build`. Unused when `fit` is given a graph.
    affinity : {"knn", "precomputed"}
        With "precomputed", `fit` takes a symmetric (n_samples, n_samples) matrix of weights and `predict` a
        (n_queries, n_samples) one.
    induction_neighbors : int
        How many training points vote on a new point.
    tol : float
        Stop when every node changes by less than this share of its signal.
    max_iter : int
    dtype : {"float32", "float64", "int16"}
        How the solution is stored.
    unlabeled : object
        The value of y that marks an unlabelled row. None and NaN always do.
    n_jobs : int, default all cores
    random_state : int, RandomState or None
        Seeds the approximate neighbour search of large inputs, and a prior that has no seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
        The class of each training row. A given label can be overruled.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
    unreached_ : bool ndarray of shape (n_samples,)
        Rows that no label reached; they hold the prior.
    graph_ : Graph
    n_iter_ : int
    converged_ : bool"""


class PropagationClassifier(GraphClassifier):
    """A new method implements `_settings` and `_solve`."""

    affinity: str
    induction_neighbors: int
    tol: float
    max_iter: int
    dtype: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{shared}", _SHARED_PARAMETERS)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags

    def _limits(self) -> dict[str, Any]:
        return {"tol": self.tol, "max_iter": self.max_iter, "dtype": storage_name(self.dtype)}

    def _settings(self) -> Any:
        raise NotImplementedError

    def _solve(
        self, problem: Problem, workspace: Workspace, init: Any, callback: Callback | None
    ) -> Solution:
        raise NotImplementedError

    def _n_arrays(self) -> int:
        """How many arrays of rows the solver keeps, for estimates of memory and disk."""
        return 4 if getattr(self, "solver", "cg") == "cg" else 2

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        prior = getattr(self, "prior", None)
        return (
            SupervisedMLP()._memory_needed(n_rows, n_columns, n_labelled)
            if hasattr(prior, "fit")
            else 0
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("affinity", self.affinity, ("knn", "precomputed"))
        check_number("induction_neighbors", self.induction_neighbors, at_least=1, whole=True)
        check_flag("warm_start", getattr(self, "warm_start", False))
        self._settings()
        prior = getattr(self, "prior", None)
        if hasattr(prior, "fit") and not hasattr(prior, "predict_proba"):
            raise InputError(
                f"A classifier used as prior needs predict_proba, which {prior!r} lacks."
            )
        if hasattr(prior, "fit") and self.affinity == "precomputed":
            raise InputError(
                "A classifier as prior needs features: use fit(X, y, graph=Graph.from_weights(W))."
            )
        if hasattr(prior, "_check_settings"):
            prior._check_settings()  # type: ignore[union-attr]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        graph: Graph | None = None,
        soft_labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Spread the labels of y over the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Classes, with `unlabeled`, None or NaN for the rest.
        graph : Graph, optional
            A graph already built over these rows.
        soft_labels : array or sparse matrix of shape (n_samples, n_classes), optional
            Distributions over the sorted classes of y. A non-zero row replaces that row's y.
        callback : callable, optional
            Called with a `measureprop.propagation.Progress` after each iteration.
        """
        return self._fit(X, y, graph, soft_labels, callback, Workspace(self.n_jobs))

    def _fit(
        self, X: Any, y: Any, graph: Any, soft_labels: Any, callback: Any, workspace: Workspace
    ) -> Self:
        self._check_settings()
        X = self._checked_rows(X, reset=True)
        labels = self._encode(y, X.shape[0], soft_labels)
        precomputed = self.affinity == "precomputed"
        with limit_threads(self.n_jobs):
            graph = (
                Graph.from_weights(X, n_jobs=self.n_jobs)
                if precomputed and not graph
                else self._graph_for(X, graph)
            )
            classifier = self._fitted_prior(X, labels)
            prior = self._stored_prior(X, labels, graph, classifier, workspace)
        problem = Problem(graph._edges, graph._to_stored(labels), prior, graph._component)
        init = self._take_last_solution(graph, problem)
        self._solution = solution = self._solve(problem, workspace, init, callback)
        self.graph_, self._formed = graph, dict[str, np.ndarray]()
        self.transduction_ = self.classes_[graph._from_stored(solution.labels)]
        self.unreached_ = graph._from_stored(solution.unreached)
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        self._predictor = NeighborVote(
            graph,
            solution._rows(),
            solution._layout,
            solution._readout,
            self.induction_neighbors,
            precomputed,
        )
        if classifier:
            settings = self._settings()
            self._predictor.prior = classifier
            self._predictor.prior_share = settings.nu / (
                settings.nu + settings.mu * degrees(graph._edges).mean()
            )
        self._warn_of_unreached()
        if not self.converged_ and self.tol > 0:
            cause = (
                "the signal underflowed before it reached every point; lower nu or use float64"
                if solution._underflowed
                else f"raise max_iter from {self.max_iter}"
            )
            warn(f"{type(self).__name__} did not converge: {cause}.", ConvergenceWarning)
        return self

    def _fitted_prior(self, X: Rows, labels: sp.csr_array) -> ClassifierPrior | None:
        prior: Any = getattr(self, "prior", None)
        if not hasattr(prior, "fit"):
            return None
        rows, self.prior_ = labelled_rows(labels), clone(prior)
        unseeded = [
            k
            for k, value in self.prior_.get_params().items()
            if k.endswith("random_state") and value is None
        ]
        self.prior_.set_params(**dict.fromkeys(unseeded, self.random_state))
        if isinstance(self.prior_, SupervisedMLP):
            self.prior_.set_params(n_jobs=self.n_jobs)
        self.prior_.fit(X[rows], labels[rows].argmax(axis=1))
        fitted = self.prior_._predictor if isinstance(self.prior_, SupervisedMLP) else self.prior_
        return ClassifierPrior(fitted, np.asarray(self.prior_.classes_), labels.shape[1])

    def _stored_prior(
        self,
        X: Rows,
        labels: sp.csr_array,
        graph: Graph,
        classifier: ClassifierPrior | None,
        workspace: Workspace,
    ) -> np.ndarray:
        if classifier is None:
            prior = checked_prior(getattr(self, "prior", None), *labels.shape)
            return prior if prior.ndim == 1 else graph._to_stored(prior)
        own = workspace.own_nodes(graph._edges)
        nodes = graph._numbers_of(np.arange(own.start, own.stop, dtype=np.int32))
        precision = Layout(labels.shape[1], storage_name(self.dtype)).arithmetic
        prior = workspace.allocate((len(nodes), labels.shape[1]), precision)
        for places in in_source_order(nodes, PRIOR_WINDOW):
            for where, block in blocks_of(Subset(X, nodes[places])):
                prior[places[where]] = classifier(block)
        return workspace.assemble(prior)

    def _take_last_solution(self, graph: Graph, problem: Problem) -> Solution | None:
        """A start for the next solve, if it is wanted and fits; otherwise its rows are freed."""
        last = self.__dict__.pop("_solution", None)
        if (
            last is None
            or not getattr(self, "warm_start", False)
            or last._problem.labels.shape != problem.labels.shape
        ):
            return None
        return last if np.array_equal(graph._position, self.graph_._position) else None

    def _training_probabilities(self, X: Rows, rows: Any) -> np.ndarray:
        readout = self._solution._readout
        return readout.probabilities(
            readout.scores(self._solution._values(self.graph_._position[rows]))
        )

    @property
    def label_distributions_(self) -> np.ndarray:
        check_is_fitted(self)
        if "p" not in self._formed:
            p = np.empty((self.graph_.n_nodes, len(self.classes_)))
            for block in row_blocks(len(p), BLOCK):
                p[block] = self._training_probabilities(None, block)
            self._formed["p"] = p
        return self._formed["p"]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each new row's distribution, of shape (n_queries, n_classes)."""
        scores = self._scores(X)
        return self._predictor.probabilities(scores)


class MeasurePropagation(PropagationClassifier):
    """Measure propagation (Subramanya and Bilmes, 2009): neighbours agree in Kullback-Leibler divergence.

    Parameters
    ----------
    mu : float
        The weight of the graph against the labels.
    nu : float
        The pull towards the prior; with a uniform prior, the paper's entropy term.
    alpha : float
        The weight that ties each node's two distributions together.
    prior : array of shape (n_classes,) or (n_samples, n_classes), or a classifier, default uniform
        A classifier is cloned, fitted on the labelled rows (as `prior_`), and gives each row its own prior.
        It has a say only if `nu` is comparable to `mu` times a node's degree.
    momentum : bool
        False gives the paper's plain iteration.
    warm_start : bool
        Start from the last solution when the rows and classes are the same.
    {shared}
    objective_, gap_ : float
        The objective, and a bound on its distance from the minimum; computed in float64 when first read.
    """

    def __init__(
        self,
        *,
        mu: float = 0.01,
        nu: float = 1e-4,
        alpha: float = 1.0,
        prior: Any = None,
        momentum: bool = True,
        warm_start: bool = False,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: Any = "float32",
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.mu, self.nu, self.alpha, self.prior = mu, nu, alpha, prior
        self.momentum, self.warm_start = momentum, warm_start
        self.n_neighbors, self.metric, self.covariance, self.bandwidth = (
            n_neighbors,
            metric,
            covariance,
            bandwidth,
        )
        self.affinity, self.induction_neighbors = affinity, induction_neighbors
        self.tol, self.max_iter, self.dtype = tol, max_iter, dtype
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _settings(self) -> MeasureSettings:
        return MeasureSettings(
            mu=self.mu,
            nu=self.nu,
            alpha=self.alpha,
            momentum=self.momentum,
            stop="nodes",
            **self._limits(),
        )

    def _solve(
        self, problem: Problem, workspace: Workspace, init: Any, callback: Callback | None
    ) -> Solution:
        return solve_measures(problem, self._settings(), workspace, init, callback)

    def _n_arrays(self) -> int:
        return 2 + self.momentum

    @property
    def objective_(self) -> float:
        check_is_fitted(self)
        return self._solution.objective  # type: ignore[attr-defined]

    @property
    def gap_(self) -> float:
        check_is_fitted(self)
        return self._solution.gap  # type: ignore[attr-defined]


class SquaredLossPropagation(PropagationClassifier):
    """SQ-Loss, the quadratic criterion of Bengio, Delalleau and Le Roux: neighbours agree in squared distance.

    Parameters
    ----------
    mu, nu, prior, warm_start
        As in `MeasurePropagation`.
    solver : {"cg", "jacobi"}
        Preconditioned conjugate gradients, or the paper's iteration.
    class_mass_normalization : bool
        Rescale the classes so that their masses over the unlabelled rows follow the labels' proportions.
    {shared}
    """

    def __init__(
        self,
        *,
        mu: float = 0.01,
        nu: float = 1e-4,
        prior: Any = None,
        solver: str = "cg",
        class_mass_normalization: bool = False,
        warm_start: bool = False,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: Any = "float32",
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.mu, self.nu, self.prior, self.solver = mu, nu, prior, solver
        self.class_mass_normalization, self.warm_start = class_mass_normalization, warm_start
        self.n_neighbors, self.metric, self.covariance, self.bandwidth = (
            n_neighbors,
            metric,
            covariance,
            bandwidth,
        )
        self.affinity, self.induction_neighbors = affinity, induction_neighbors
        self.tol, self.max_iter, self.dtype = tol, max_iter, dtype
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _settings(self) -> SquaredLossSettings:
        check_flag("class_mass_normalization", self.class_mass_normalization)
        return SquaredLossSettings(mu=self.mu, nu=self.nu, solver=self.solver, **self._limits())

    def _solve(
        self, problem: Problem, workspace: Workspace, init: Any, callback: Callback | None
    ) -> Solution:
        solution = solve_squared_loss(problem, self._settings(), workspace, init, callback)
        if self.class_mass_normalization:
            normalise_class_mass(solution)
        return solution


class PoissonLearning(PropagationClassifier):
    """Poisson learning (Calder, Cook, Thorpe and Slepcev, 2020): labels are sources, not boundary values.

    It suits very few labels. Its probabilities are a softmax of the potentials: they rank, but aren't calibrated.

    Parameters
    ----------
    balance_classes : bool
        Shift the potentials so that the predicted classes follow the labels' proportions.
    {shared}
    potentials_ : ndarray of shape (n_samples, n_classes)
        The solution u. In a component whose labels all agree, a multiple of that label, centred.
    """

    def __init__(
        self,
        *,
        balance_classes: bool = False,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        covariance: str = "none",
        bandwidth: float | str = "local",
        affinity: str = "knn",
        induction_neighbors: int = 10,
        tol: float = 1e-5,
        max_iter: int = 1000,
        dtype: Any = "float32",
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.balance_classes = balance_classes
        self.n_neighbors, self.metric, self.covariance, self.bandwidth = (
            n_neighbors,
            metric,
            covariance,
            bandwidth,
        )
        self.affinity, self.induction_neighbors = affinity, induction_neighbors
        self.tol, self.max_iter, self.dtype = tol, max_iter, dtype
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _settings(self) -> Limits:
        check_flag("balance_classes", self.balance_classes)
        check_choice("dtype", storage_name(self.dtype), ("float32", "float64"))
        return Limits(**self._limits())

    def _solve(
        self, problem: Problem, workspace: Workspace, init: Any, callback: Callback | None
    ) -> Solution:
        solution = solve_poisson(problem, self._settings(), workspace, callback)
        if self.balance_classes:
            balance_classes(solution)
        return solution

    @property
    def potentials_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._solution._values(self.graph_._position)
