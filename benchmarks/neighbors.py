"""10 neighbours of every row, with compiled code loaded on both sides. Recall is over 2,000 rows,
against exact search. The frames are those of `dataset=speech` (MFCCs, 182 numbers at unit length).
MNIST's images have no order in time; there this checkout and an earlier release (`--baseline`) take
turns, and the least of three counts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baseline import quickest_turns, release_row
from benchmarks.harness import Bench, Row, at_least, at_most, timed
from benchmarks.mnist import task as mnist_task
from measureprop._threads import thread_count
from measureprop.app.schema import compose_settings
from measureprop.app.task import Task
from measureprop.graph import nearest_neighbors
from measureprop.graph.search.exact import Neighbors, exact_search
from measureprop.graph.search.neighbors import recall_of
from measureprop.graph.space import Space

SEARCH = """
import json, time
import numpy as np
from measureprop.graph import nearest_neighbors

X, sample, farthest = np.load("X.npy"), np.load("sample.npy"), np.load("farthest.npy")
nearest_neighbors(X[:5000], search="approximate")
start = time.perf_counter()
_, distances = nearest_neighbors(X, search="approximate")
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "recall": np.mean(distances[sample] <= 1.0001 * farthest)}))
"""


def sample_and_truth(X: np.ndarray) -> tuple[np.ndarray, Neighbors]:
    sample = np.random.default_rng(1).choice(len(X), min(2000, len(X)), replace=False)
    return sample, exact_search(X[sample], X, 11, thread_count(None))


def on_speech(bench: Bench) -> Iterator[Row]:
    from pynndescent import NNDescent

    job = ["dataset=speech", f"dataset.root={bench.speech()}", f"results_dir={bench.folder}"]
    rows = Task.of(compose_settings(job)).dataset.rows
    X = Space.fit(rows, "cosine", "diagonal").embed(rows, np.float32)[: bench.size(rows.shape[0])]
    sample, truth = sample_and_truth(X)
    nearest_neighbors(X[:60_000], search="approximate")
    NNDescent(X[:5000], n_jobs=-1)
    ours, found = timed(nearest_neighbors, X, search="approximate")
    what = f"our recall on {len(X):,} frames of {bench.speech().name} ({ours:.1f} s)"
    yield at_least(what, recall_of(found, truth, sample), 0.95, digits=3)
    for asked in range(15, 31):
        theirs, index = timed(NNDescent, X, n_neighbors=asked, n_jobs=-1, random_state=0)
        lists = Neighbors(*(array[:, 1:11] for array in index.neighbor_graph))
        recall = recall_of(lists, truth, sample)
        yield Row(f"pynndescent alone, asked for {asked}", f"{theirs:.1f} s, recall {recall:.3f}")
        if recall >= 0.95:
            break
    what = "our time over that of pynndescent's first setting with a recall of 0.95"
    yield at_most(what, ours / theirs, 0.5)


def on_mnist(bench: Bench) -> Iterator[Row]:
    yield release_row(bench)
    X, _, _ = mnist_task(bench.size(70_000))
    sample, truth = sample_and_truth(X)
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        for stem, array in ("X", X), ("sample", sample), ("farthest", truth.distances[:, -1:]):
            np.save(Path(name, stem), array)
        now, then = quickest_turns(bench, Path(name), SEARCH, 3)
    yield Row(
        "MNIST, now / then",
        f"{now['seconds']:.2f} / {then['seconds']:.2f} s, "
        f"recall {now['recall']:.4f} / {then['recall']:.4f}",
        "no slower, at no lower recall",
        now["seconds"] <= then["seconds"] and now["recall"] >= then["recall"],
    )


def measure(bench: Bench) -> Iterator[Row]:
    yield from on_speech(bench)
    if bench.baseline:
        yield from on_mnist(bench)
