"""Speed on all 70,000 MNIST images, with 10 labels a class, 10 neighbours, the estimators'
defaults, and all cores on both sides. `fit` starts from pixels in a fresh process, with numba's
cache on disk already filled. Accuracy is of this one draw on a Euclidean graph, and only shows that
the times are for comparable answers. The figures to quote are the
[report's](report.md#beyond-the-papers-accuracy-against-the-number-of-labels), which are means of
five draws on the cosine graph that the command gives MNIST."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

from benchmarks.harness import Bench, Row, format_duration, run_in_fresh_process
from experiments.timing import time_fastest, timed
from measureprop import MeasurePropagation, SquaredLossPropagation
from measureprop.core.dataset import draw_per_class
from measureprop.datasets.mnist import read_mnist
from measureprop.utils.checks import import_extra


def load_mnist(n: int, per_class: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first n images, a draw of their labels, and their true classes."""
    X, truth = (array[:n] for array in read_mnist(None))
    y = np.full(len(truth), -1)
    rows = draw_per_class(np.random.default_rng(0).permutation(len(truth)), truth, per_class)
    y[rows] = truth[rows]
    return X.astype(np.float32) / 255, y, truth


def unlabelled_accuracy(guess: np.ndarray, y: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(guess[y < 0] == truth[y < 0]))


def fit_from_pixels(ours: bool, n: int) -> tuple[float, float]:
    X, y, truth = load_mnist(n)
    model = (
        MeasurePropagation(random_state=0)
        if ours
        else LabelSpreading(kernel="knn", n_neighbors=10, n_jobs=-1)
    )
    return timed(model.fit, X, y)[0], unlabelled_accuracy(model.transduction_, y, truth)


def score_row(what: str, time: float, accuracy: float) -> Row:
    return Row(what, {"time": format_duration(time), "accuracy, %": f"{100 * accuracy:.1f}"})


def measure(bench: Bench) -> Iterator[Row]:
    graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="This benchmark")
    n = bench.size(70_000)
    X, y, truth = load_mnist(n)
    W = MeasurePropagation(random_state=0).fit(X, y).graph_.weights
    for name, is_ours in ("MeasurePropagation", True), ("scikit-learn's LabelSpreading", False):
        yield score_row(f"{name}, from pixels", *run_in_fresh_process(fit_from_pixels, is_ours, n))
    model = SquaredLossPropagation(affinity="precomputed")
    rows, peer_weights = np.flatnonzero(y >= 0), sp.csr_matrix(W, dtype=float)
    ours = time_fastest(3, model.fit, W, y)
    runs = [
        timed(lambda: graphlearning.ssl.laplace(peer_weights).fit_predict(rows, y[rows]))
        for _ in range(2)
    ]
    theirs, guess = min(runs, key=lambda run: run[0])
    yield score_row(
        "SQ-Loss, on a given graph", ours, unlabelled_accuracy(model.transduction_, y, truth)
    )
    peer = "GraphLearning's Laplace learning, on the same graph"
    yield score_row(peer, theirs, unlabelled_accuracy(guess, y, truth))
