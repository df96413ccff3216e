"""What the estimators that spread labels over a graph share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, check_choice, check_flag, check_number, warn
from measureprop._plan import Footprint
from measureprop._rows import MatrixLike, Rows, Subset
from measureprop._threads import limit_threads
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.mlp import training_bytes
from measureprop.estimators.prior import (
    ClassifierPrior,
    check_classifier,
    fit_prior,
    is_classifier,
)
from measureprop.estimators.vote import NeighborVote
from measureprop.estimators.weights import mixed, weakened
from measureprop.graph.csr import degrees
from measureprop.graph.graph import Graph
from measureprop.propagation.balance import with_proportions
from measureprop.propagation.cpu.preparing import solver_footprint, stored_problem, workspace_for
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.problem import Problem, checked_prior
from measureprop.propagation.settings import Limits
from measureprop.propagation.solution import Solution, SolutionPosterior
from measureprop.runtime import Runtime, runtime_or_default

Prior = np.ndarray | Callable[[np.ndarray], np.ndarray]  # the function takes row numbers
_CLASS_PARAMETERS = """class_weight : "balanced" or mapping from class to weight, optional
        Multiplies the votes of each class's labels. "balanced" weighs a class of n labels by
        1 / (n + 5), which finds rare classes at some cost in plain accuracy.
    class_proportions : mapping from class to share, or array of shape (n_classes,), optional
        Each class's known share of all rows, or its count. Scores are shifted until the
        predictions have these shares. New rows get the same shift."""
_SHARED_PARAMETERS = """n_neighbors, metric, covariance, bandwidth
        How the graph is built; see `Graph.build`. Unused when `fit` is given a graph.
    affinity : {"knn", "precomputed"}
        With "precomputed", `fit` takes a symmetric (n_samples, n_samples) matrix of weights and
        `predict` a (n_queries, n_samples) one.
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
        Seeds the approximate neighbour search of large inputs, and whatever else is random.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
        The class of each training row. A given label can be overruled.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
    posterior_ : Posterior
        The same for any training rows asked for, without forming the whole table.
    class_proportions_ : ndarray of shape (n_classes,), or None
        The shares that the classes were held to.
    labelled_ : bool ndarray of shape (n_samples,)
    unreached_ : bool ndarray of shape (n_samples,)
        Rows that no label reached; they hold the prior.
    graph_ : Graph
    solution_ : measureprop.propagation.Solution
    n_iter_ : int
    converged_ : bool"""


class PropagationClassifier(GraphClassifier):
    """A new method implements `_settings` and `_solve`."""

    supports_warm_start: ClassVar[bool] = False  # a fit after `set_params` may start from the last
    _mix = staticmethod(mixed)

    affinity: str
    induction_neighbors: int
    tol: float
    max_iter: int
    dtype: DTypeLike
    # For a method that has no such parameters:
    prior: Any = None
    warm_start: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{classes}", _CLASS_PARAMETERS)
            cls.__doc__ = cls.__doc__.replace("{shared}", _SHARED_PARAMETERS)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity == "precomputed"
        tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags

    def _settings(self) -> Limits:
        raise NotImplementedError

    def _solve(
        self,
        problem: Problem,
        workspace: Workspace,
        init: Solution | None,
        callback: Callback | None,
    ) -> Solution:
        raise NotImplementedError

    def _adjusted(self, solution: Solution, labels: sp.csr_array) -> Solution:
        if self.class_proportions_ is None:
            return solution
        return with_proportions(solution, self.class_proportions_)

    def _neutral_label(
        self, labels: sp.csr_array, weights: np.ndarray, graph: Graph, prior: Prior
    ) -> np.ndarray:
        """What a label would say that had no vote: one row, or one for each label."""
        rows = np.flatnonzero(self.labelled_)
        if isinstance(prior, np.ndarray):
            return prior if prior.ndim == 1 else prior[rows]
        return prior(rows)

    def _prior_share(self, mean_degree: float) -> float:
        """The say of a new row's own prior, against its neighbours'."""
        return 0.0

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("affinity", self.affinity, ("knn", "precomputed"))
        check_number("induction_neighbors", self.induction_neighbors, at_least=1, whole=True)
        check_flag("warm_start", self.warm_start)
        self._settings()
        if is_classifier(self.prior):
            check_classifier(self.prior)
            if self.affinity == "precomputed":
                raise InputError(
                    "A classifier as prior needs features: "
                    "use fit(X, y, graph=Graph.from_weights(W))."
                )

    def footprint(
        self, *, n_rows: int, n_columns: int, n_classes: int, n_labelled: int
    ) -> Footprint:
        has_classifier = is_classifier(self.prior)
        footprint = solver_footprint(
            self._settings(), n_classes, node_priors=has_classifier, warm_start=self.warm_start
        )
        if has_classifier:
            return replace(footprint, fixed=training_bytes(n_labelled, n_columns))
        return footprint

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        soft_labels: MatrixLike | None = None,
        callback: Callback | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Spread the labels of y over the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Classes, with `unlabeled`, None or NaN for the rest.
        sample_weight : array of shape (n_samples,), optional
            The strength of each label's vote, against the heaviest. 0 makes a row unlabelled. The
            graph is over all rows alike, so the weights of unlabelled rows play no part.
        graph : Graph, optional
            A graph already built over these rows.
        soft_labels : array or sparse matrix of shape (n_samples, n_classes), optional
            Distributions over the sorted classes of y. A non-zero row replaces that row's y.
        callback : callable, optional
            Called with a `measureprop.propagation.Progress` after each iteration.
        runtime : Runtime, optional
            A cache, a memory limit, checkpoints or MPI ranks.
        """
        self.check_settings()
        runtime = runtime_or_default(runtime, self.n_jobs)
        rows = self._checked_rows(X, reset=True)
        labels, weights = self._weigh(self._encode(y, rows.shape[0], soft_labels), sample_weight)
        self._check_graph(rows, graph)
        precomputed = self.affinity == "precomputed"
        given_weights = precomputed if graph is None else graph.geometry is None
        plan = self._plan(rows, runtime, given_weights=given_weights)
        workspace = workspace_for(runtime, plan)

        with limit_threads(runtime.threads):
            if graph is None and precomputed:
                graph = Graph.from_weights(rows, runtime=runtime, n_parts=plan.n_parts)
            elif graph is None:
                graph = self._build_graph(rows, runtime, plan.n_parts)
            classifier = self._fit_classifier(rows, labels, weights, runtime)
            prior = self._prior_of(rows, classifier)
            votes = labels
            if weights is not None:
                neutral = self._neutral_label(labels, weights, graph, prior)
                votes = weakened(labels, weights, neutral, self._mix)
            problem = stored_problem(graph.stored, votes, prior, self._settings(), workspace)
        solution = self._solve(problem, workspace, self._pop_warm_start(problem), callback)

        self.graph_ = graph
        self.solution_ = self._adjusted(solution, labels)
        self.n_iter_ = solution.n_iter
        self.converged_ = solution.converged
        self._distributions: list[np.ndarray] = []  # filled when first read
        self._set_answers(SolutionPosterior(self.solution_, self.classes_), self._vote(classifier))
        self._warn_unless_converged()
        return self

    def _fit_classifier(
        self, X: Rows, labels: sp.csr_array, weights: np.ndarray | None, runtime: Runtime
    ) -> ClassifierPrior | None:
        if not is_classifier(self.prior):
            return None
        self.prior_, prior = fit_prior(
            self.prior,
            X,
            labels,
            weights=weights,
            random_state=self.random_state,
            threads=runtime.threads,
        )
        return prior

    def _prior_of(self, X: Rows, classifier: ClassifierPrior | None) -> Prior:
        if classifier is None:
            return checked_prior(self.prior, X.shape[0], len(self.classes_))
        return lambda nodes: classifier(Subset(X, nodes))

    def _pop_warm_start(self, problem: Problem) -> Solution | None:
        """The last solution, if it is wanted as a start and fits; otherwise its rows are freed."""
        last: Solution | None = self.__dict__.pop("solution_", None)
        self.__dict__.pop("_distributions", None)
        if last is not None and self.warm_start and last.values.can_start(problem):
            return last
        return None

    def _vote(self, classifier: ClassifierPrior | None) -> NeighborVote:
        prior_share = 0.0
        if classifier is not None:
            prior_share = self._prior_share(degrees(self.graph_.stored.edges).mean())
        return NeighborVote(
            graph=self.graph_,
            values=self.solution_.values,
            readout=self.solution_.readout,
            reached=~self.solution_.unreached,
            n_neighbors=self.induction_neighbors,
            precomputed=self.affinity == "precomputed",
            prior=classifier,
            prior_share=prior_share,
        )

    def _warn_unless_converged(self) -> None:
        if self.converged_ or self.tol == 0:
            return
        cause = f"raise max_iter from {self.max_iter}"
        if self.solution_.underflowed:
            cause = "the signal underflowed before it reached every point; lower nu or use float64"
        warn(f"{type(self).__name__} did not converge: {cause}.", ConvergenceWarning)

    @property
    def label_distributions_(self) -> np.ndarray:
        """Each training row's distribution, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        if not self._distributions:
            self._distributions.append(self.solution_.distributions(np.float64))
        return self._distributions[0]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Each new row's distribution, of shape (n_queries, n_classes)."""
        return self.predict_posterior(X).probabilities()
