"""One label a class, ten draws, on one cosine graph of 10 neighbours for each data set. Accuracy
is in percent, over the other rows. Unless a row says otherwise, both implementations
have their defaults, and start from equal class sizes, as the labels suggest. Our settings were
chosen on other draws of MNIST."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits

from benchmarks.harness import Bench, Row, at_least, seconds, timed
from benchmarks.mnist import hidden_accuracy, labels_drawn
from measureprop import PoissonLearning, PoissonMBO
from measureprop._checks import import_extra
from measureprop.datasets.mnist import read_mnist
from measureprop.graph import Graph


def compare(name: str, X: np.ndarray, truth: np.ndarray, n_draws: int) -> Iterator[Row]:
    graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This benchmark")
    graph = Graph.build(X, metric="cosine", random_state=0)
    weights, sizes = sp.csr_matrix(graph.weights, dtype=float), np.bincount(truth)

    def ours(model: Any) -> Callable[[np.ndarray], np.ndarray]:
        return lambda y: model.fit(X, y, graph=graph).transduction_

    def peer(y: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(y >= 0)
        model = graphlearning.ssl.poisson_mbo(weights, np.full(len(sizes), 1 / len(sizes)))
        return model.fit_predict(rows, y[rows])

    def means(fit: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """Accuracy and seconds."""
        draws = []
        for seed in range(n_draws):
            y = labels_drawn(truth, 1, seed)
            time, guess = timed(fit, y)
            draws.append((100 * hidden_accuracy(guess, y, truth), time))
        return tuple(np.mean(draws, axis=0))

    with_true_sizes, _ = means(ours(PoissonMBO(class_proportions=sizes, random_state=0)))
    accuracy, time = means(ours(PoissonMBO(random_state=0)))
    peer_accuracy, peer_time = means(peer)
    if name == "MNIST":
        yield at_least(f"{name}: mbo", accuracy, 91, digits=1)
    yield Row(
        f"{name}: mbo / GraphLearning's",
        f"{accuracy:.1f} / {peer_accuracy:.1f}",
        "ours ahead",
        bool(accuracy > peer_accuracy),
    )
    yield seconds(f"{name}: their times", time, peer_time)._replace(
        target="ours ahead", met=bool(time < peer_time)
    )
    yield Row(f"{name}: Poisson learning, its start", f"{means(ours(PoissonLearning()))[0]:.1f}")
    doubled = PoissonMBO(class_proportions=[2 * sizes[0], *sizes[1:]], random_state=0)
    yield Row(
        f"{name}: mbo with the true sizes / with the first class's doubled",
        f"{with_true_sizes:.1f} / {means(ours(doubled))[0]:.1f}",
    )


def measure(bench: Bench) -> Iterator[Row]:
    n_draws = 1 if bench.quick else 10
    X, truth = load_digits(return_X_y=True)
    yield from compare("scikit-learn's digits", X, truth, n_draws)
    X, truth = (array[: bench.size(70_000)] for array in read_mnist(None))
    yield from compare("MNIST", X.astype(np.float32) / 255, truth, n_draws)
