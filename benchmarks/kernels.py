"""BNSM and S3PCM with default settings. MNIST has 10 labels a class, and accuracy is over its
other images. The thesis's stages are neighbours / Laplacian / Riemann and Galerkin matrices /
controls and spectral basis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from benchmarks.harness import (
    Bench,
    Row,
    at_least,
    at_most,
    in_fresh_process,
    least,
    seconds,
    timed,
)
from benchmarks.mnist import hidden_accuracy, task
from measureprop import BNSM, S3PCM
from measureprop.app.meters import MemoryMeter
from measureprop.deformed.basis import control_points, galerkin_matrix, spectral_basis
from measureprop.deformed.kernel import laplacian, total_spread
from measureprop.graph import Graph

STAGES = ("neighbours", "Laplacian", "Riemann matrix", "spectral basis")


def stage_times(X: np.ndarray) -> np.ndarray:
    """The least of three, in the order of STAGES."""
    points = X - X.mean(axis=0, dtype=float)
    sigma, count = 0.35 * total_spread(points), int(np.ceil(4 * np.sqrt(len(X))))

    def once() -> list[float]:
        searching, graph = timed(Graph.build, X, n_neighbors=6, bandwidth="mean")
        summing, penalty = timed(laplacian, graph.weights)
        choosing, chosen = timed(control_points, points, count)
        decomposing, basis = timed(spectral_basis, points[chosen], sigma)
        return [
            searching,
            summing,
            timed(
                galerkin_matrix, points, penalty, points[chosen], sigma, basis, graph.compact_blocks
            )[0],
            choosing + decomposing,
        ]

    return np.min([once() for _ in range(3)], axis=0)


def fit_all_of_mnist(n: int) -> tuple[float, float, float, float]:
    X, y, truth = task(n)
    with MemoryMeter() as memory:
        fitting, model = timed(S3PCM(random_state=0).fit, X, y)
    return (
        fitting,
        timed(model.relabel, y)[0],
        memory.resident / 1e9,
        hidden_accuracy(model.transduction_, y, truth),
    )


def svm_accuracy(X: Any, y: np.ndarray, truth: np.ndarray) -> float:
    return hidden_accuracy(SVC(C=100).fit(X[y >= 0], y[y >= 0]).predict(X), y, truth)


def measure(bench: Bench) -> Iterator[Row]:
    X, y, truth = task(500 if bench.quick else 3000)
    yield seconds("stages on breast cancer", *stage_times(scale(load_breast_cancer().data)))
    yield seconds(f"stages on {len(X):,} MNIST images", *stage_times(X))
    exact, reduced = BNSM(), S3PCM()
    slow, fast = least(4, exact.fit, X, y), least(4, reduced.fit, X, y)
    yield seconds("whole fit there: BNSM / S3PCM", slow, fast)
    yield at_least("BNSM's time over S3PCM's", slow / fast, 5)
    yield seconds(
        "after the graph: BNSM / S3PCM",
        *(least(3, m.fit, X, y, graph=exact.graph_) for m in (exact, reduced)),
    )
    scores = [hidden_accuracy(model.transduction_, y, truth) for model in (exact, reduced)] + [
        svm_accuracy(X, y, truth)
    ]
    yield Row(
        "accuracy there: BNSM / S3PCM / supervised SVM",
        " / ".join(f"{score:.3f}" for score in scores),
    )

    n = bench.size(70_000)
    fitting, relabelling, gigabytes, accuracy = in_fresh_process(fit_all_of_mnist, n)
    yield seconds(f"S3PCM on {n:,} images: `fit` / `relabel`", fitting, relabelling)
    yield at_most("its peak memory, GB", gigabytes, 3)
    yield Row(
        "accuracy there: S3PCM / supervised SVM", f"{accuracy:.3f} / {svm_accuracy(*task(n)):.3f}"
    )

    times = []
    for n in (bench.size(100_000), bench.size(1_000_000)):
        X, truth = make_moons(n, noise=0.1, random_state=0)
        graph, y = (
            Graph.build(X, n_neighbors=6, bandwidth="mean"),
            np.where(np.arange(n) < 20, truth, -1),
        )
        times.append(least(2, S3PCM(n_controls=100).fit, X, y, graph=graph))
    yield seconds(
        f"after the graph, 100 controls, {n // 10:,} / {n:,} generated two-moons points", *times
    )
    yield at_most("growth of that time over growth of the size", times[1] / times[0] / 10, 1.3)
