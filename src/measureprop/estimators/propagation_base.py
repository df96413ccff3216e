"""The base class of the estimators that spread labels over a graph."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from measureprop.core.rows import MatrixLike, Rows, Subset
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import find_likeliest_classes, interpolate, weaken_labels
from measureprop.estimators.mlp import SupervisedMLP, estimate_training_bytes
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.estimators.third_party import (
    allowing_many_classes,
    copy_rows,
    refusals_as_input_errors,
    seed_unseeded,
    use_class_codes,
)
from measureprop.estimators.vote import ClassifierPrior, NeighborVote
from measureprop.graph.graph import Graph
from measureprop.propagation.cpu.preparing import estimate_footprint, make_problem, make_workspace
from measureprop.propagation.cpu.workspace import SCHEDULES, Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.problem import Problem, check_prior, floor_probabilities
from measureprop.propagation.settings import DEFAULT_TOL, SolverSettings
from measureprop.propagation.solution import Solution, SolutionPosterior, impose_proportions
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, check_choice, check_flag, check_number, warn

# This is the value of `mean_tol="auto"` on a graph from an approximate search. Stopping there
# changes several times fewer predictions than another seed of that search would.
APPROXIMATE_GRAPH_MEAN_TOL = 0.02
Prior = np.ndarray | Callable[[np.ndarray], np.ndarray]  # The function takes row numbers.


def is_classifier(prior: object) -> bool:
    """Return whether a prior is a classifier, rather than an array of probabilities or None."""
    return hasattr(prior, "fit")


@dataclass(kw_only=True, eq=False, repr=False)
class PropagationClassifier(GraphClassifier):
    """The base of the propagation methods. A subclass implements `_make_settings` and `_solve`."""

    runs_on_ranks = True
    _has_prior = True  # whether the objective has a prior term
    _interpolate = staticmethod(interpolate)  # how a label of low weight is weakened

    affinity: str = "knn"
    induction_neighbors: int = 50
    tol: float = DEFAULT_TOL
    mean_tol: float | str = 0.0
    max_iter: int = 1000
    dtype: DTypeLike = "float32"
    prior: Any = field(default=None, init=False)  # Some subclasses make these parameters.
    warm_start: bool = field(default=False, init=False)
    schedule: str = field(default="blocked", init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity == "precomputed"
        tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags

    @property
    def needs_features(self) -> bool:
        return is_classifier(self.prior)

    @property
    def supports_warm_start(self) -> bool:
        return "warm_start" in self.get_params(deep=False)

    def _resolve_parameters(self) -> dict[str, Any]:
        """Return the parameters with a number for `mean_tol`, which may depend on the graph."""
        if not (isinstance(self.mean_tol, str) and self.mean_tol == "auto"):
            return dict(vars(self))
        is_approximate = hasattr(self, "graph_") and self.graph_.notes.get("recall", 1.0) < 1
        return vars(self) | {"mean_tol": APPROXIMATE_GRAPH_MEAN_TOL if is_approximate else 0.0}

    def _make_settings(self) -> SolverSettings:
        """Return the solver's settings. Raises `InputError` if a parameter is invalid."""
        raise NotImplementedError

    def _solve(self, problem: Problem, workspace: Workspace, callback: Callback | None) -> Solution:
        raise NotImplementedError

    def _adjust_class_sizes(self, solution: Solution, labels: sp.csr_array) -> Solution:
        if self.class_proportions_ is None:
            return solution
        return impose_proportions(solution, self.class_proportions_)

    def _find_neutral_label(
        self, labels: sp.csr_array, weights: np.ndarray, prior: Prior
    ) -> np.ndarray:
        """Return the distribution that a label of weight 0 becomes: one row, or one per label.

        It is the prior or, for a method that has none, the mean label of the connected component.
        """
        rows = np.flatnonzero(self.labelled_)
        if not self._has_prior:
            _, group = np.unique(self.graph_.components[rows], return_inverse=True)
            members = sp.csr_array((weights[rows], (group, np.arange(len(rows)))))
            sums = (members @ labels[rows]).toarray()
            return (sums / sums.sum(axis=1, keepdims=True))[group]
        if isinstance(prior, np.ndarray):
            return prior if prior.ndim == 1 else prior[rows]
        return prior(rows)

    def _compute_prior_share(self) -> float:
        """Return the weight of a new row's own prior, against its neighbours' vote."""
        return 0.0

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("affinity", self.affinity, ("knn", "precomputed"))
        check_number("induction_neighbors", self.induction_neighbors, at_least=1, whole=True)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_flag("warm_start", self.warm_start)
        self._make_settings()
        if not is_classifier(self.prior):
            return
        if not hasattr(self.prior, "predict_proba"):
            raise InputError(
                "A classifier used as prior must give probabilities, "
                f"but {type(self.prior).__name__} has no predict_proba."
            )
        if isinstance(self.prior, SupervisedMLP | SmoothedFeatures):
            self.prior.check_settings()
        if self.affinity == "precomputed":
            raise InputError(
                "A classifier as prior needs features: use fit(X, y, graph=Graph.from_weights(W))."
            )

    def footprint(self, sizes: Sizes) -> Footprint:
        has_classifier = is_classifier(self.prior)
        extras = {"node_priors": has_classifier, "warm_start": self.warm_start}
        footprint = estimate_footprint(self._make_settings(), sizes.n_classes, **extras)
        if isinstance(self.prior, SmoothedFeatures):
            return replace(footprint, fixed=self.prior.footprint(sizes).fixed)
        if has_classifier:
            training = estimate_training_bytes(sizes.n_labelled, sizes.n_columns)
            return replace(footprint, fixed=training)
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
            The strength of each label's vote, relative to the largest weight. 0 makes a row
            unlabelled. The weights of unlabelled rows are ignored.
        graph : Graph, optional
            A graph already built over these rows.
        soft_labels : array or sparse matrix of shape (n_samples, n_classes), optional
            Distributions over the sorted classes of y. A non-zero row replaces that row's y.
        callback : callable, optional
            Called with a `measureprop.propagation.Progress` after each iteration.
        runtime : Runtime, optional
            A cache, a memory limit, checkpoints or MPI ranks.
        """
        rows, labels, weights = self._validate_inputs(X, y, graph, sample_weight, soft_labels)
        runtime = resolve_runtime(runtime, self.n_jobs)
        precomputed = self.affinity == "precomputed"
        given_weights = precomputed if graph is None else graph.geometry is None
        plan = self._plan_memory(rows, runtime, given_weights=given_weights)
        workspace = make_workspace(runtime, plan, self.schedule)

        with limit_threads(runtime.threads):
            if graph is None and precomputed:
                graph = Graph.from_weights(
                    rows, ordering=self.ordering, runtime=runtime, n_parts=plan.n_parts
                )
            elif graph is None:
                graph = self._build_graph(rows, labels, runtime, plan.n_parts)
            self.graph_ = graph
            classifier = self._fit_prior_classifier(rows, labels, weights, runtime)
            prior = self._make_prior(rows, classifier)
            votes = labels
            if weights is not None:
                neutral = self._find_neutral_label(labels, weights, prior)
                votes = weaken_labels(labels, weights, neutral, self._interpolate)
            problem = make_problem(graph.stored, votes, prior, self._make_settings(), workspace)
        if not self.warm_start:
            self.__dict__.pop("solution_", None)  # This frees its memory for the new one.
        solution = self._solve(problem, workspace, callback)

        self.solution_ = self._adjust_class_sizes(solution, labels)
        self.n_iter_ = solution.n_iter
        self.converged_ = solution.converged
        predictor = NeighborVote(
            graph=self.graph_,
            values=self.solution_.values,
            readout=self.solution_.readout,
            reached=~self.solution_.unreached,
            n_neighbors=self.induction_neighbors,
            precomputed=precomputed,
            prior=classifier,
            prior_share=0.0 if classifier is None else self._compute_prior_share(),
        )
        self._set_results(SolutionPosterior(self.solution_, self.classes_), predictor)
        self._warn_unless_converged()
        return self

    def _fit_prior_classifier(
        self, X: Rows, labels: sp.csr_array, weights: np.ndarray | None, runtime: Runtime
    ) -> ClassifierPrior | None:
        """Fit a copy of the prior's classifier on the labelled rows, weighted if it allows."""
        if not is_classifier(self.prior):
            return None
        self.prior_ = model = clone(self.prior, safe=False)
        seed_unseeded(model, self.random_state)
        use_class_codes(model, self.classes_)
        rows = np.flatnonzero(self.labelled_)
        y, extras = labels[rows].argmax(axis=1), {}
        if weights is not None and has_fit_parameter(model, "sample_weight"):
            extras["sample_weight"] = weights[rows] / weights[rows].mean()
        if isinstance(model, SmoothedFeatures):
            codes = find_likeliest_classes(labels)
            model.fit(X, codes, sample_weight=weights, graph=self.graph_, runtime=runtime)
            model = model.classifier_
        elif isinstance(model, SupervisedMLP):
            model = model.set_params(n_jobs=runtime.threads).fit(X[rows], y).predictor_
        else:
            with refusals_as_input_errors(model), allowing_many_classes():
                model.fit(copy_rows(Subset(X, rows)), y, **extras)
        columns = np.asarray(getattr(self.prior_, "classes_", np.unique(y)))
        return ClassifierPrior(model, columns, labels.shape[1])

    def _make_prior(self, X: Rows, classifier: ClassifierPrior | None) -> Prior:
        if classifier is None:
            return check_prior(self.prior, X.shape[0], len(self.classes_))
        if not isinstance(self.prior_, SmoothedFeatures):
            return lambda nodes: classifier(Subset(X, nodes))
        node_posterior = self.prior_.posterior_

        def read_priors(nodes: np.ndarray) -> np.ndarray:
            probabilities = np.zeros((len(nodes), classifier.n_classes))
            probabilities[:, classifier.columns] = node_posterior.probabilities(nodes)
            return floor_probabilities(probabilities)

        return read_priors

    def _take_warm_start(self, problem: Problem) -> Solution | None:
        """Take the last solution as a warm start, if there is one of the right shape."""
        last = self.__dict__.pop("solution_", None)
        return last if last and last.values.has_same_nodes(problem) else None

    def _warn_unless_converged(self) -> None:
        if self.converged_ or self.tol == 0:
            return
        cause = f"raise max_iter from {self.max_iter}"
        if self.solution_.underflowed:
            cause = "values underflowed far from the labels; lower nu or use float64"
        elif self.n_iter_ < self.max_iter:
            cause = (
                "parts of the graph are joined by edges too weak for this precision; "
                "raise nu or use float64"
            )
        warn(f"{type(self).__name__} did not converge: {cause}.", ConvergenceWarning)

    @cached_property
    def label_distributions_(self) -> np.ndarray:
        """Each training row's distribution, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        return self.solution_.distributions(np.float64)
