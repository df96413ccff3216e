"""Other libraries' methods, as plug-ins for the studies in study/."""

import numpy as np
import scipy.sparse as sp

from measureprop.graph import Graph
from measureprop.utils.checks import import_extra


class GraphLearningMBO:
    """GraphLearning's PoissonMBO on the run's graph, with equal class sizes."""

    def fit(self, X: np.ndarray, y: np.ndarray, graph: Graph) -> None:
        graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This method")
        rows, n_classes = np.flatnonzero(y >= 0), y.max() + 1
        weights = sp.csr_matrix(graph.weights, dtype=float)
        model = graphlearning.ssl.poisson_mbo(weights, np.full(n_classes, 1 / n_classes))
        self.transduction_ = model.fit_predict(rows, y[rows])
