"""These tables time the kernel machines BNSM and S3PCM at their defaults, which use a Euclidean
graph. MNIST has 10 labels a class. The first table times the four stages of S3PCM that its authors
report (Malone, Zhang and Nehama, 2019), with their Gaussian basis."""

from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.preprocessing import scale

from benchmarks.harness import Bench, Row, result_row, run_in_fresh_process, time_row, times_row
from benchmarks.mnist import load_mnist
from experiments.thesis import STAGES, time_stages
from experiments.timing import time_fastest, timed
from measureprop import BNSM, S3PCM
from measureprop.graph import Graph
from measureprop.runtime.resources import MemoryMeter


def measure_few_images(n: int) -> Iterator[Row]:
    X, y, _ = load_mnist(n)
    yield times_row(f"{n:,} MNIST images", STAGES, time_stages(X))
    models = {"BNSM": BNSM(), "S3PCM": S3PCM(), "S3PCM, Gaussian basis": S3PCM(basis="gaussian")}
    for name, model in models.items():
        yield time_row(f"{name}, {n:,} images: `fit`", time_fastest(4, model.fit, X, y))


def measure_all_images(n: int) -> list[Row]:
    X, y, _ = load_mnist(n)
    with MemoryMeter() as memory:
        fitting, model = timed(S3PCM(random_state=0).fit, X, y)
    relabelling, _ = timed(model.relabel, y)
    return [
        time_row(f"S3PCM on {n:,} images: `fit`", fitting),
        time_row(f"S3PCM on {n:,} images: `relabel`, which refits on the same basis", relabelling),
        result_row(f"S3PCM on {n:,} images: peak memory", f"{memory.resident / 1e9:.2f} GB"),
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
        what = f"S3PCM on generated two moons, {basis} basis, 100 control points, given the graph"
        yield times_row(what, (f"{n // 10:,} points", f"{n:,} points"), own)


def measure(bench: Bench) -> Iterator[Row]:
    yield times_row("breast cancer", STAGES, time_stages(scale(load_breast_cancer().data)))
    yield from measure_few_images(500 if bench.quick else 3000)
    yield from run_in_fresh_process(measure_all_images, bench.size(70_000))
    yield from measure_scaling(bench)
