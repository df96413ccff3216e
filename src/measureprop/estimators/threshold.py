"""The estimator for very few labels and known class sizes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from measureprop.core.proportions import count_proportions
from measureprop.estimators.labels import average_labels_by_group
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.graph.graph import Graph
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.poisson import solve_poisson
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.propagation.solution import Solution
from measureprop.propagation.threshold import Schedule, solve_mbo
from measureprop.utils.checks import check_number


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
    >>> PoissonMBO().fit(X, y).transduction_[10:15]
    array([0, 1, 2, 3, 4])
    """

    class_proportions: Any = None
    n_starts: int = 8
    n_rounds: int = 20
    n_steps: int = 8

    def _make_settings(self) -> PoissonSettings:
        for name in ("n_starts", "n_rounds", "n_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        return PoissonSettings.from_parameters(vars(self))

    def _resolve_proportions(self, labels: sp.csr_array) -> np.ndarray:
        given = super()._resolve_proportions(labels)
        return count_proportions(labels) if given is None else given

    def _find_neutral_label(
        self, labels: sp.csr_array, weights: np.ndarray, graph: Graph, prior: object
    ) -> np.ndarray:
        return average_labels_by_group(labels, weights, graph.components)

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
