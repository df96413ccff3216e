"""10 neighbours of every row, with compiled code loaded on both sides. Recall is over 2,000 rows,
against exact search. The frames are those of `dataset=speech` (MFCCs, 182 numbers at unit length).
pynndescent is asked for more neighbours until it reaches a recall of 0.95. MNIST's images have no
order in time to exploit; there the least of three runs counts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baseline import quickest_turns
from benchmarks.harness import Bench, Row, duration
from benchmarks.mnist import task as mnist_task
from experiments.job import Job, compose_settings
from experiments.timing import timed
from measureprop.graph import nearest_neighbors
from measureprop.graph.search.exact import Neighbors, exact_search
from measureprop.graph.search.neighbors import recall_of
from measureprop.graph.space import Space
from measureprop.runtime.threads import thread_count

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


def searched(what: str, time: float, recall: float) -> Row:
    return Row(what, {"time": duration(time), "recall": f"{recall:.3f}"})


def on_speech(bench: Bench) -> Iterator[Row]:
    from pynndescent import NNDescent

    job = [
        "dataset=speech",
        "dataset.transcripts=none",
        f"dataset.root={bench.speech()}",
        f"results_dir={bench.folder}",
    ]
    rows = Job.of(compose_settings(job)).dataset.rows
    X = Space.fit(rows, "cosine", "diagonal").embed(rows, np.float32)[: bench.size(rows.shape[0])]
    sample, truth = sample_and_truth(X)
    nearest_neighbors(X[:60_000], search="approximate")
    NNDescent(X[:5000], n_jobs=-1)
    ours, found = timed(nearest_neighbors, X, search="approximate")
    what = f"ours, on {len(X):,} frames of {bench.speech().name}"
    yield searched(what, ours, recall_of(found, truth, sample))
    for asked in range(15, 31):
        theirs, index = timed(NNDescent, X, n_neighbors=asked, n_jobs=-1, random_state=0)
        lists = Neighbors(*(array[:, 1:11] for array in index.neighbor_graph))
        recall = recall_of(lists, truth, sample)
        yield searched(f"pynndescent alone, asked for {asked}", theirs, recall)
        if recall >= 0.95:
            break


def on_mnist(bench: Bench) -> Iterator[Row]:
    X, _, _ = mnist_task(bench.size(70_000))
    sample, truth = sample_and_truth(X)
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        for stem, array in ("X", X), ("sample", sample), ("farthest", truth.distances[:, -1:]):
            np.save(Path(name, stem), array)
        turns = quickest_turns(bench, Path(name), SEARCH, 3)
    for suffix, turn in turns.items():
        yield searched(f"ours, on {len(X):,} MNIST images{suffix}", turn["seconds"], turn["recall"])


def measure(bench: Bench) -> Iterator[Row]:
    yield from on_speech(bench)
    yield from on_mnist(bench)
