"""The estimator for very few labels and known class sizes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.utils import check_random_state

from measureprop._checks import Seed, check_number
from measureprop._proportions import label_proportions
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.estimators.weights import mean_label_by_group
from measureprop.graph.graph import Graph
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.linear import solve_poisson
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings, storage_name
from measureprop.propagation.solution import Solution
from measureprop.propagation.threshold import Schedule, solve_thresholds


class PoissonMBO(PropagationClassifier):
    """Threshold dynamics under class sizes, from Poisson learning (after Calder et al., 2020).

    It looks for the partition of these sizes that cuts the fewest edges, and so suits very few
    labels on classes that form clusters. Wrong sizes are kept all the same: a class that is given
    too many rows takes them from its neighbours.

    Parameters
    ----------
    class_proportions : mapping from class to share, or array of shape (n_classes,), optional
        Each class's share of all rows, or its count. By default its share of the labels, which
        is only an estimate, and so may be missed by 15% of itself, and at most 1.5% of the rows.
    n_starts : int
        The first is without noise. Each further one shakes the best partition so far, and replaces
        it if it ends in a lower normalised cut.
    n_rounds : int
        How often each start diffuses the classes and assigns them anew.
    n_steps : int
        The steps of a random walk in each round.
    {shared}
    """

    def __init__(
        self,
        *,
        class_proportions: Any = None,
        n_starts: int = 8,
        n_rounds: int = 20,
        n_steps: int = 8,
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
        self.class_proportions = class_proportions
        self.n_starts = n_starts
        self.n_rounds = n_rounds
        self.n_steps = n_steps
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
        for name in ("n_starts", "n_rounds", "n_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        return PoissonSettings(tol=self.tol, max_iter=self.max_iter, dtype=storage_name(self.dtype))

    def _proportions_for(self, labels: sp.csr_array) -> np.ndarray:
        given = super()._proportions_for(labels)
        return label_proportions(labels) if given is None else given

    def _neutral_label(
        self, labels: sp.csr_array, weights: np.ndarray, graph: Graph, prior: object
    ) -> np.ndarray:
        return mean_label_by_group(labels, weights, graph.components)

    def _solve(
        self,
        problem: Problem,
        workspace: Workspace,
        init: Solution | None,
        callback: Callback | None,
    ) -> Solution:
        assert self.class_proportions_ is not None
        seed = check_random_state(self.random_state).randint(2**31)
        return solve_thresholds(
            problem,
            solve_poisson(problem, self._settings(), workspace, callback),
            proportions=self.class_proportions_,
            are_known=self.class_proportions is not None,
            schedule=Schedule(self.n_starts, self.n_rounds, self.n_steps),
            seed=workspace.from_all(seed)[0],
            settings=self._settings(),
            workspace=workspace,
        )

    def _adjusted(self, solution: Solution, labels: sp.csr_array) -> Solution:
        return solution  # it has its sizes already
