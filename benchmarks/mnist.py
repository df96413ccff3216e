"""All 70,000 MNIST images, 10 labels a class, 10 neighbours, default settings, all cores on both
sides. `fit` starts from pixels in a fresh process, with numba's cache on disk already filled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

from benchmarks.harness import Bench, Row, at_least, in_fresh_process, least, seconds, timed
from measureprop import MeasurePropagation, SquaredLossPropagation
from measureprop._checks import import_extra
from measureprop.datasets.draws import draw_per_class
from measureprop.datasets.mnist import read_mnist


def labels_drawn(truth: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    y = np.full(len(truth), -1)
    rows = draw_per_class(np.random.default_rng(seed).permutation(len(truth)), truth, per_class)
    y[rows] = truth[rows]
    return y


def task(n: int, per_class: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    X, truth = (array[:n] for array in read_mnist(None))
    return X.astype(np.float32) / 255, labels_drawn(truth, per_class, 0), truth


def hidden_accuracy(guess: np.ndarray, y: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(guess[y < 0] == truth[y < 0]))


def fit_from_pixels(ours: bool, n: int) -> tuple[float, float]:
    X, y, truth = task(n)
    model = (
        MeasurePropagation(random_state=0)
        if ours
        else LabelSpreading(kernel="knn", n_neighbors=10, n_jobs=-1)
    )
    return timed(model.fit, X, y)[0], hidden_accuracy(model.transduction_, y, truth)


def measure(bench: Bench) -> Iterator[Row]:
    graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This benchmark")
    n = bench.size(70_000)
    X, y, truth = task(n)
    W = MeasurePropagation(random_state=0).fit(X, y).graph_.weights
    (ours, our_accuracy), (theirs, their_accuracy) = (
        in_fresh_process(fit_from_pixels, side, n) for side in (True, False)
    )
    yield seconds("`fit`: MeasurePropagation / scikit-learn's LabelSpreading", ours, theirs)
    yield at_least("LabelSpreading's time over ours", theirs / ours, 4)
    yield at_least(
        "our accuracy, against LabelSpreading's", our_accuracy, round(their_accuracy, 4), digits=4
    )
    model, rows, peer_weights = (
        SquaredLossPropagation(affinity="precomputed"),
        np.flatnonzero(y >= 0),
        sp.csr_matrix(W, dtype=float),
    )
    ours = least(3, model.fit, W, y)
    runs = [
        timed(lambda: graphlearning.ssl.laplace(peer_weights).fit_predict(rows, y[rows]))
        for _ in range(2)
    ]
    theirs, guess = min(runs, key=lambda run: run[0])
    yield seconds("on one graph: SQ-Loss / GraphLearning's Laplace learning", ours, theirs)
    yield Row(
        "their accuracies",
        f"{hidden_accuracy(model.transduction_, y, truth):.4f} / "
        f"{hidden_accuracy(guess, y, truth):.4f}",
    )
    yield at_least("Laplace learning's time over SQ-Loss's", theirs / ours, 3)
