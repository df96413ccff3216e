"""BNSM and S3PCM at the estimators' defaults, and so on a Euclidean graph. MNIST has 10 labels a
class, and accuracy is over its other images, as a mean over ten draws, or three on all of MNIST.
The report's figure for S3PCM is higher, as the command gives MNIST a cosine graph. The stages are
those of the thesis, with its Gaussian basis."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from benchmarks.harness import (
    Bench,
    Row,
    format_duration,
    result_row,
    run_in_fresh_process,
    time_row,
    times_row,
)
from benchmarks.mnist import draw_labels, load_task, unlabelled_accuracy
from experiments.thesis import STAGES, time_stages
from experiments.timing import time_fastest, timed
from measureprop import BNSM, S3PCM
from measureprop.graph import Graph
from measureprop.runtime.resources import MemoryMeter


def mean_accuracy(
    fit: Callable[[np.ndarray], np.ndarray], truth: np.ndarray, n_draws: int
) -> float:
    draws = [draw_labels(truth, 10, seed) for seed in range(n_draws)]
    return 100 * float(np.mean([unlabelled_accuracy(fit(y), y, truth) for y in draws]))


def svm_accuracy(X: np.ndarray, truth: np.ndarray, n_draws: int) -> float:
    return mean_accuracy(lambda y: SVC(C=100).fit(X[y >= 0], y[y >= 0]).predict(X), truth, n_draws)


def measure_few_images(n: int) -> Iterator[Row]:
    X, y, truth = load_task(n)
    yield times_row(f"{n:,} MNIST images", STAGES, time_stages(X))
    exact, local, gaussian = BNSM(), S3PCM(), S3PCM(basis="gaussian")
    times = [time_fastest(4, model.fit, X, y) for model in (exact, local, gaussian)]
    scores = [
        mean_accuracy(lambda y: exact.fit(X, y, graph=exact.graph_).transduction_, truth, 10),
        mean_accuracy(lambda y: local.relabel(y).transduction_, truth, 10),
        mean_accuracy(lambda y: gaussian.relabel(y).transduction_, truth, 10),
    ]
    for name, time, score in zip(
        ("BNSM", "S3PCM", "S3PCM, Gaussian basis"), times, scores, strict=True
    ):
        yield Row(
            f"{name}, {n:,} images", {"`fit`": format_duration(time), "accuracy, %": f"{score:.1f}"}
        )
    supervised = f"{svm_accuracy(X, truth, 10):.1f}"
    yield Row(f"a supervised SVM, {n:,} images", {"`fit`": "", "accuracy, %": supervised})


def measure_all_images(n: int) -> list[Row]:
    X, y, truth = load_task(n)
    with MemoryMeter() as memory:
        fitting, model = timed(S3PCM(random_state=0).fit, X, y)
    relabelling, _ = timed(model.relabel, y)
    accuracy = mean_accuracy(lambda y: model.relabel(y).transduction_, truth, 3)
    return [
        time_row(f"S3PCM on {n:,} images: `fit`", fitting),
        time_row("`relabel`", relabelling),
        result_row("peak memory", f"{memory.resident / 1e9:.2f} GB"),
        result_row("accuracy, %", accuracy, 1),
        result_row("accuracy of a supervised SVM, %", svm_accuracy(X, truth, 3), 1),
    ]


def measure_scaling(bench: Bench) -> Iterator[Row]:
    times: dict[str, list[float]] = {"gaussian": [], "local": []}
    for n in (bench.size(100_000), bench.size(1_000_000)):
        X, truth = make_moons(n, noise=0.1, random_state=0)
        graph = Graph.build(X, n_neighbors=6, bandwidth="mean")
        y = np.where(np.arange(n) < 20, truth, -1)
        for basis, own in times.items():
            own.append(time_fastest(2, S3PCM(n_controls=100, basis=basis).fit, X, y, graph=graph))
    for basis, own in times.items():
        what = f"{basis} basis, 100 controls, generated two moons, after the graph"
        yield times_row(what, (f"{n // 10:,} points", f"{n:,} points"), own)


def measure(bench: Bench) -> Iterator[Row]:
    yield times_row("breast cancer", STAGES, time_stages(scale(load_breast_cancer().data)))
    yield from measure_few_images(500 if bench.quick else 3000)
    yield from run_in_fresh_process(measure_all_images, bench.size(70_000))
    yield from measure_scaling(bench)
