"""One label a class, ten draws, on one cosine graph of 10 neighbours for each data set. Accuracy
is in percent, over the other rows. Unless a column says otherwise, both implementations
have their defaults, and start from equal class sizes, as the labels suggest. Our settings were
chosen on other draws of MNIST."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits

from benchmarks.harness import Bench, Row, numbers_row, times_row
from benchmarks.mnist import draw_labels, unlabelled_accuracy
from experiments.timing import time_fastest
from measureprop import PoissonLearning, PoissonMBO
from measureprop.datasets.mnist import read_mnist
from measureprop.graph import Graph
from measureprop.utils.checks import import_extra

Fit = Callable[[np.ndarray], np.ndarray]


class Comparison:
    """A data set and its graph, on which our Poisson MBO is compared with GraphLearning's."""

    def __init__(self, name: str, X: np.ndarray, truth: np.ndarray) -> None:
        self.name = name
        self.X = X
        self.truth = truth
        self.graph = Graph.build(X, metric="cosine", random_state=0)
        self.weights = sp.csr_matrix(self.graph.weights, dtype=float)
        self.sizes = np.bincount(truth)

    def ours(self, model: Any) -> Fit:
        return lambda y: model.fit(self.X, y, graph=self.graph).transduction_

    def mbo(self, sizes: Any = None) -> Fit:
        return self.ours(PoissonMBO(class_proportions=sizes, random_state=0))

    def peer(self, y: np.ndarray) -> np.ndarray:
        graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This benchmark")
        rows, n_classes = np.flatnonzero(y >= 0), len(self.sizes)
        model = graphlearning.ssl.poisson_mbo(self.weights, np.full(n_classes, 1 / n_classes))
        return model.fit_predict(rows, y[rows])

    def times(self, repeats: int) -> Row:
        y = draw_labels(self.truth, 1, 0)
        times = (time_fastest(repeats, fit, y) for fit in (self.mbo(), self.peer))
        return times_row(f"{self.name}, the first draw", ("mbo", "GraphLearning's"), times)

    def accuracies(self, n_draws: int) -> Row:
        draws = [draw_labels(self.truth, 1, seed) for seed in range(n_draws)]

        def mean(fit: Fit) -> float:
            return 100 * float(np.mean([unlabelled_accuracy(fit(y), y, self.truth) for y in draws]))

        fits = {
            "mbo": self.mbo(),
            "GraphLearning's": self.peer,
            "Poisson learning, its start": self.ours(PoissonLearning()),
            "mbo with the true sizes": self.mbo(self.sizes),
            "with the first class's size doubled": self.mbo([2 * self.sizes[0], *self.sizes[1:]]),
        }
        return numbers_row(self.name, fits, map(mean, fits.values()))


def measure(bench: Bench) -> Iterator[Row]:
    digits = Comparison("scikit-learn's digits", *load_digits(return_X_y=True))
    X, truth = (array[: bench.size(70_000)] for array in read_mnist(None))
    mnist = Comparison("MNIST", X.astype(np.float32) / 255, truth)
    yield digits.times(repeats=2)  # the first also compiles
    yield mnist.times(repeats=1)
    for comparison in mnist, digits:
        yield comparison.accuracies(1 if bench.quick else 10)
