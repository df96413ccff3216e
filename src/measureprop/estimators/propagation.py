"""Estimators that spread labels over a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop.core.proportions import count_proportions
from measureprop.estimators.labels import interpolate_logs
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.graph.graph import Graph
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.linear import solve_squared_loss
from measureprop.propagation.measure import MeasureSolution, solve_measures
from measureprop.propagation.poisson import Balance, solve_poisson
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, PoissonSettings, SquaredLossSettings
from measureprop.propagation.solution import Solution, normalise_class_mass
from measureprop.propagation.threshold import Schedule, solve_mbo
from measureprop.utils.checks import InputError, check_flag, check_number


@dataclass(kw_only=True, eq=False, repr=False)
class MeasurePropagation(PropagationClassifier):
    """Measure propagation: neighbours get distributions that are close in KL divergence.

    Parameters
    ----------
    mu : float
        The weight of the graph term, relative to the label term.
    nu : float or "auto"
        The weight of the prior term. With a uniform prior, this is the paper's entropy term. "auto"
        is `mu` times the mean degree, so that a node's prior counts as much as its neighbours.
    alpha : float
        The weight that keeps each node's two distributions, p and q, close to one another.
    prior : array of shape (n_classes,) or (n_samples, n_classes), or a classifier, default uniform
        Class probabilities, or a classifier that gives each row its own. A classifier is copied and
        fitted on the labelled rows, as `prior_`. The prior matters only if `nu` is comparable to
        `mu` times a node's degree.
    momentum : bool
        Accelerate by momentum and a multilevel correction. A large graph may then stop at up to 100
        times `tol`, once its labels have settled. False gives the paper's plain iteration.
    schedule : {"blocked", "even", "interleaved"}
        How threads share the rows: each takes the next free block, one even part, or single rows
        in turn. The last two are the paper's. Only "blocked" gives identical results at every
        thread count.
    warm_start : bool
        Start from the last solution when the rows and classes are the same.
    class_weight : "balanced" or mapping from class to weight, optional
        Multiplies the votes of each class's labels. "balanced" weighs a class of n labels by
        1 / (n + 5), which finds rare classes at some cost in plain accuracy.
    class_proportions : mapping, array of shape (n_classes,) or "labels", optional
        Each class's known share of all rows, or its count. "labels" takes the labels' shares.
        Scores are shifted until the predictions have these shares, and new rows get that shift.
    n_neighbors, metric, covariance, bandwidth, one_sided, search, ordering, temporal_weight
        As in `Graph.build`. "auto" is the default of `Graph.build` or, in a `Labeller`, the default
        for the kind of data. They are unused when `fit` is given a graph. `temporal_weight` needs
        a `Labeller` on speech.
    discriminant_axes : int or "auto"
        As in `Graph.build`. The axes are learnt from the labels of each fit.
    affinity : {"knn", "precomputed"}
        With "precomputed", `fit` takes a symmetric (n_samples, n_samples) matrix of weights, and
        `predict` a (n_queries, n_samples) one.
    induction_neighbors : int
        The number of training rows that vote on a new row.
    tol : float
        The solver stops when no node changes by more than this share of its deviation from the
        prior.
    mean_tol : float or "auto"
        The solver also stops when the estimated remaining change of the unlabelled nodes, relative
        to each node's range of values, is at most this on average. With 0.02, under 1% of them
        would still change class. 0 turns this test off. "auto" is 0.02 on a graph from an
        approximate search, and otherwise 0. It has no effect if `tol` is below its default, on the
        paper's plain iterations, or on a graph of at most 2,000 nodes.
    max_iter : int
        The maximum number of iterations.
    dtype : {"float32", "float64", "int16"}
        The type of the solver's arrays. "int16" halves the memory and stops at a coarser tolerance.
    unlabeled : object
        The value of y that marks an unlabelled row. None and NaN always do.
    n_jobs : int, default all cores
    random_state : int, RandomState or None
        Seeds the method's random choices: the approximate neighbour search of a graph that it
        builds itself, and a classifier used as prior.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
        The class of each training row. A given label can be overruled.
    posterior_ : Posterior
        The distributions of any training rows, without forming the whole table.
    labelled_, unreached_ : bool ndarray of shape (n_samples,)
        The rows that were given a label, and those that have no path to one.
    graph_ : Graph
    n_iter_ : int
    converged_ : bool

    References
    ----------
    Subramanya and Bilmes (2009). Entropic graph regularization in non-parametric semi-supervised
    classification. Advances in Neural Information Processing Systems 22.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, truth = load_digits(return_X_y=True)
    >>> y = truth.copy()
    >>> y[30:] = -1
    >>> bool((MeasurePropagation().fit(X, y).transduction_ == truth).mean() > 0.85)
    True
    """

    _interpolate = staticmethod(interpolate_logs)

    mu: float = 0.01
    nu: float | str = 1e-4
    alpha: float = 1.0
    prior: Any = None
    momentum: bool = True
    schedule: str = "blocked"
    warm_start: bool = False
    class_weight: Any = None
    class_proportions: Any = None

    def _make_settings(self, graph: Graph | None = None) -> MeasureSettings:
        # The solver stops on each node's change, and not on the objective's gap.
        given = self._resolve_parameters() | {"stop": "nodes"}
        if isinstance(self.nu, str) and self.nu == "auto":
            mu = MeasureSettings.from_parameters(given | {"nu": 0}).mu
            given["nu"] = mu * ((graph and graph.stored.mean_degree) or 1)
        return MeasureSettings.from_parameters(given)

    def _solve(self, problem: Problem, workspace: Workspace, callback: Callback | None) -> Solution:
        settings = self._make_settings(self.graph_)
        return solve_measures(
            problem, settings, workspace, self._take_warm_start(problem), callback
        )

    def _compute_prior_share(self) -> float:
        settings = self._make_settings(self.graph_)
        return settings.nu / (settings.nu + settings.mu * self.graph_.stored.mean_degree)

    @property
    def objective_(self) -> float:
        """The objective at the solution. It is computed in float64 when first read."""
        check_is_fitted(self)
        return cast(MeasureSolution, self.solution_).objective

    @property
    def gap_(self) -> float:
        """A bound on how far `objective_` lies above the minimum."""
        check_is_fitted(self)
        return cast(MeasureSolution, self.solution_).gap


@dataclass(kw_only=True, eq=False, repr=False)
class SquaredLossPropagation(PropagationClassifier):
    """SQ-Loss: neighbours get distributions that are close in squared distance.

    It has the parameters and attributes of `MeasurePropagation`, except for `alpha` and `momentum`.

    Parameters
    ----------
    solver : {"cg", "jacobi"}
        Preconditioned conjugate gradients, or the paper's iteration.
    class_mass_normalization : bool
        Rescale the classes so that their masses over the unlabelled rows follow the labels'.

    References
    ----------
    Bengio, Delalleau and Le Roux (2006). Label propagation and quadratic criterion. In
    Semi-Supervised Learning, MIT Press.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> y[10:] = -1  # The first twenty images show 0 to 9 twice.
    >>> SquaredLossPropagation().fit(X, y).transduction_[10:15]
    array([0, 1, 2, 3, 4])
    """

    mu: float = 0.01
    nu: float = 1e-4
    prior: Any = None
    solver: str = "cg"
    class_mass_normalization: bool = False
    schedule: str = "blocked"
    warm_start: bool = False
    class_weight: Any = None
    class_proportions: Any = None

    def _make_settings(self) -> SquaredLossSettings:
        check_flag("class_mass_normalization", self.class_mass_normalization)
        return SquaredLossSettings.from_parameters(self._resolve_parameters())

    def _solve(self, problem: Problem, workspace: Workspace, callback: Callback | None) -> Solution:
        start = self._take_warm_start(problem)
        return solve_squared_loss(problem, self._make_settings(), workspace, start, callback)

    def _adjust_class_sizes(self, solution: Solution, labels: sp.csr_array) -> Solution:
        if self.class_mass_normalization:
            solution = normalise_class_mass(solution, labels)
        return super()._adjust_class_sizes(solution, labels)

    def _compute_prior_share(self) -> float:
        return self.nu / (self.nu + self.mu * self.graph_.stored.mean_degree)


@dataclass(kw_only=True, eq=False, repr=False)
class PoissonLearning(PropagationClassifier):
    """Poisson learning, in which labels are sources of a potential. It suits very few labels.

    Its probabilities are a softmax of the potentials: they rank rows, but aren't calibrated. It has
    the attributes of `MeasurePropagation`, and also its parameters, except for `mu`, `nu`, `alpha`,
    `prior`, `momentum`, `schedule` and `warm_start`.

    Each class's potential is divided by its number of labels if more labels then agree with their
    neighbours, or if a large class would otherwise get far fewer rows. With
    `class_weight="balanced"` it is always divided.

    References
    ----------
    Calder, Cook, Thorpe and Slepcev (2020). Poisson learning: graph based semi-supervised learning
    at very low label rates. International Conference on Machine Learning 37.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> y[10:] = -1  # The first twenty images show 0 to 9 twice.
    >>> PoissonLearning().fit(X, y).transduction_[10:15]
    array([0, 1, 2, 3, 4])
    """

    _has_prior = False

    class_weight: Any = None
    class_proportions: Any = None

    def _make_settings(self) -> PoissonSettings:
        return PoissonSettings.from_parameters(self._resolve_parameters())

    def _solve(self, problem: Problem, workspace: Workspace, callback: Callback | None) -> Solution:
        balance: Balance = "always" if self.class_weight == "balanced" else "if_better"
        return solve_poisson(problem, self._make_settings(), workspace, callback, balance=balance)

    def _get_label_class_weight(self) -> Any:
        if isinstance(self.class_weight, Mapping) and len(self.classes_) == 2:
            first, second = (self.class_weight.get(name, 1) for name in self.classes_.tolist())
            if first != second:
                raise InputError(
                    "On two classes, class_weight would have no effect on Poisson learning, whose "
                    "sources always balance. Use class_proportions, or measure propagation."
                )
        # "balanced" is left to the solver, which weighs the potentials instead of the labels.
        return None if self.class_weight == "balanced" else self.class_weight

    @property
    def potentials_(self) -> np.ndarray:
        """The solution u of the Poisson equation, of shape (n_samples, n_classes).

        Where classes were balanced, one with k times the labels of the rarest is divided by k.
        """
        check_is_fitted(self)
        return self.solution_.values[:] * np.float64(self.solution_.unit)


@dataclass(kw_only=True, eq=False, repr=False)
class PoissonMBO(PropagationClassifier):
    """Threshold dynamics (the MBO scheme) under class sizes, starting from Poisson learning.

    It looks for the partition of these sizes that cuts the fewest edges, and so suits very few
    labels on classes that form clusters. A class that is given too many rows takes them from its
    neighbours. For the graph, the solver and the attributes, see `MeasurePropagation`.

    Parameters
    ----------
    class_proportions : mapping from class to share, or array of shape (n_classes,), optional
        Each class's share of all rows, or its count. The default is its share of the labels. As
        that is only an estimate, a class's size may then differ from it by 15%, but by no more
        than 1.5% of all rows.
    n_starts : int
        The number of starts. Each one after the first perturbs the best partition so far, and
        replaces it if it ends in a lower normalised cut.
    n_rounds : int
        The number of rounds in each start. A round diffuses the classes and assigns them anew.
    n_steps : int
        The number of diffusion steps in a round.

    References
    ----------
    Calder, Cook, Thorpe and Slepcev (2020). Poisson learning: graph based semi-supervised learning
    at very low label rates. International Conference on Machine Learning 37.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> y[10:] = -1  # The first twenty images show 0 to 9 twice.
    >>> PoissonMBO(random_state=0).fit(X, y).transduction_[10:15]
    array([0, 1, 2, 3, 4])
    """

    _has_prior = False

    class_proportions: Any = None
    n_starts: int = 8
    n_rounds: int = 20
    n_steps: int = 8

    def _make_settings(self) -> PoissonSettings:
        for name in ("n_starts", "n_rounds", "n_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        return PoissonSettings.from_parameters(self._resolve_parameters())

    def _resolve_proportions(self, labels: sp.csr_array) -> np.ndarray:
        given = super()._resolve_proportions(labels)
        return count_proportions(labels) if given is None else given

    def _solve(self, problem: Problem, workspace: Workspace, callback: Callback | None) -> Solution:
        assert self.class_proportions_ is not None
        seed = check_random_state(self.random_state).randint(2**31)
        return solve_mbo(
            problem,
            # The class sizes take the place of balancing.
            solve_poisson(problem, self._make_settings(), workspace, callback, balance="never"),
            proportions=self.class_proportions_,
            are_known=self.class_proportions is not None,
            schedule=Schedule(self.n_starts, self.n_rounds, self.n_steps),
            seed=workspace.allgather(seed)[0],
            settings=self._make_settings(),
            workspace=workspace,
        )

    def _adjust_class_sizes(self, solution: Solution, labels: sp.csr_array) -> Solution:
        return solution  # The threshold dynamics have already imposed the sizes.
