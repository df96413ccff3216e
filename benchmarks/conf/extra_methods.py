"""The methods of the studies in study/ that the package doesn't have."""

import numpy as np
import scipy.sparse as sp

from measureprop import MeasurePropagation, suspect_labels
from measureprop.graph import Graph
from measureprop.utils.checks import import_extra

N_CHANGED = 10


class GraphLearningMBO:
    """GraphLearning's PoissonMBO on the run's graph, with equal class sizes."""

    def fit(self, X: np.ndarray, y: np.ndarray, graph: Graph) -> None:
        graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This method")
        rows, n_classes = np.flatnonzero(y >= 0), y.max() + 1
        weights = sp.csr_matrix(graph.weights, dtype=float)
        model = graphlearning.ssl.poisson_mbo(weights, np.full(n_classes, 1 / n_classes))
        self.transduction_ = model.fit_predict(rows, y[rows])


class Suspects:
    """Changes ten labels, and reports their share among measure propagation's ten suspects."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray, graph: Graph) -> None:
        rng, n_classes, y = np.random.default_rng(self.random_state), y.max() + 1, y.copy()
        changed = rng.choice(np.flatnonzero(y >= 0), N_CHANGED, replace=False)
        y[changed] = (y[changed] + rng.integers(1, n_classes, N_CHANGED)) % n_classes
        model = MeasurePropagation().fit(X, y, graph=graph)
        self.transduction_ = model.transduction_
        suspects = suspect_labels(model, X, y, N_CHANGED)
        self.metrics_ = {"suspect_precision": np.isin(suspects, changed).mean()}
