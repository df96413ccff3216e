"""BNSM and S3PCM with default settings. MNIST has 10 labels a class, and accuracy is in percent
over its other images, as a mean over ten draws, or three on all of MNIST. The thesis's stages, for
its Gaussian basis, are neighbours / Laplacian / Riemann and Galerkin matrices / controls and
spectral basis."""

from __future__ import annotations

from collections.abc import Callable, Iterator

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
from benchmarks.mnist import hidden_accuracy, labels_drawn, task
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


def mean_accuracy(
    fit: Callable[[np.ndarray], np.ndarray], truth: np.ndarray, n_draws: int
) -> float:
    draws = [labels_drawn(truth, 10, seed) for seed in range(n_draws)]
    return 100 * float(np.mean([hidden_accuracy(fit(y), y, truth) for y in draws]))


def svm_accuracy(X: np.ndarray, truth: np.ndarray, n_draws: int) -> float:
    return mean_accuracy(lambda y: SVC(C=100).fit(X[y >= 0], y[y >= 0]).predict(X), truth, n_draws)


def on_few_images(n: int) -> Iterator[Row]:
    X, y, truth = task(n)
    yield seconds(f"stages on {n:,} MNIST images", *stage_times(X))
    exact, local, gaussian = BNSM(), S3PCM(), S3PCM(basis="gaussian")
    times = [least(4, model.fit, X, y) for model in (exact, local, gaussian)]
    yield seconds("whole fit there: BNSM / S3PCM / S3PCM with the Gaussian basis", *times)
    yield at_least("BNSM's time over S3PCM's with the Gaussian basis", times[0] / times[2], 5)
    scores = [
        mean_accuracy(lambda y: exact.fit(X, y, graph=exact.graph_).transduction_, truth, 10),
        mean_accuracy(lambda y: local.relabel(y).transduction_, truth, 10),
        mean_accuracy(lambda y: gaussian.relabel(y).transduction_, truth, 10),
        svm_accuracy(X, truth, 10),
    ]
    yield Row(
        "accuracy there: the same three / supervised SVM",
        " / ".join(f"{score:.1f}" for score in scores),
    )
    yield at_most("points by which S3PCM trails BNSM", scores[0] - scores[1], 3)


def on_all_images(n: int) -> list[Row]:
    X, y, truth = task(n)
    with MemoryMeter() as memory:
        fitting, model = timed(S3PCM(random_state=0).fit, X, y)
    relabelling, _ = timed(model.relabel, y)
    accuracy = mean_accuracy(lambda y: model.relabel(y).transduction_, truth, 3)
    return [
        seconds(f"S3PCM on {n:,} images: `fit` / `relabel`", fitting, relabelling),
        at_most("its peak memory, GB", memory.resident / 1e9, 3),
        at_least("its accuracy", accuracy, 92, digits=1),
        Row("that of a supervised SVM", f"{svm_accuracy(X, truth, 3):.1f}"),
    ]


def growth_of_time(bench: Bench) -> Iterator[Row]:
    times: dict[str, list[float]] = {"gaussian": [], "local": []}
    for n in (bench.size(100_000), bench.size(1_000_000)):
        X, truth = make_moons(n, noise=0.1, random_state=0)
        graph = Graph.build(X, n_neighbors=6, bandwidth="mean")
        y = np.where(np.arange(n) < 20, truth, -1)
        for basis, own in times.items():
            own.append(least(2, S3PCM(n_controls=100, basis=basis).fit, X, y, graph=graph))
    for basis, (small, large) in times.items():
        sizes = f"{n // 10:,} / {n:,} generated two-moons points"
        yield seconds(f"{basis} basis, after the graph, 100 controls, {sizes}", small, large)
        yield at_most("growth of that time over growth of the size", large / small / 10, 1.3)


def measure(bench: Bench) -> Iterator[Row]:
    yield seconds("stages on breast cancer", *stage_times(scale(load_breast_cancer().data)))
    yield from on_few_images(500 if bench.quick else 3000)
    yield from in_fresh_process(on_all_images, bench.size(70_000))
    yield from growth_of_time(bench)
