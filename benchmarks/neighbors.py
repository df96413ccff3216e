"""10 neighbours of every row. Recall is over 2,000 rows, against exact search. The frames are those
of `dataset=librispeech` (MFCCs, 182 numbers at unit length), and the time is that of the graph's
search alone. With the memory limit, the work goes through files, which the system may keep in its
cache. The rows of 384 numbers are 200,000 of those frames, drawn at random, each with more context.
For these, our time includes compiling the kernels. Each of FAISS's indexes gets the smallest nprobe
or efSearch, up to 512, that reaches our recall; its time is that of training and adding all rows,
plus ten times that of searching for a tenth of them."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.harness import Bench, Row, format_duration, run_in_fresh_process
from benchmarks.mnist import load_mnist
from experiments.settings import compose_settings, load_dataset
from experiments.timing import timed
from measureprop import Runtime
from measureprop.graph import nearest_neighbors
from measureprop.graph.pipeline import Pipeline
from measureprop.graph.search.exact import Neighbors, compute_recall, exact_search
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.runtime.cache import Cache
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import import_extra

FAISS_INDEXES = (
    "IVF1024,SQ8",
    "IVF1024,PQ96x4fs,RFlat",
    "IVF1024,PQ192x4fs,RFlat",
    "PCAR128,IVF1024,PQ128x4fs,RFlat",
    "HNSW32",
)
EFFORTS = [round(8 * 2 ** (step / 3)) for step in range(19)]


class Truth:
    """The exact neighbours of a sample of the rows."""

    def __init__(self, X: np.ndarray) -> None:
        self.sample = np.random.default_rng(1).choice(len(X), min(2000, len(X)), replace=False)
        self.farthest = exact_search(X[self.sample], X, 11, thread_count(None)).distances[:, -1:]

    def row(self, what: str, time: float, distances: np.ndarray) -> Row:
        recall = compute_recall(distances, self.farthest)
        return Row(what, {"time": format_duration(time), "recall": f"{recall:.3f}"})


def time_graph_search(
    X: np.ndarray, memory_limit: int | None, bench: Bench
) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        runtime = Runtime(memory_limit=memory_limit, scratch_dir=folder)
        pipeline = Pipeline(X, GraphSettings(search="approximate"), runtime)
        with Cache.open(runtime, on_disk=memory_limit is not None) as cache:
            time, entry = timed(pipeline.search, cache)
        distances = np.zeros((len(X), 10))
        distances[pipeline.points.searched] = Neighbors.from_entry(entry).distances
    return time, distances[pipeline.points.copies.first[pipeline.points.copies.of_row]]


def measure_speech(X: np.ndarray, bench: Bench) -> Iterator[Row]:
    tenth, whole = Truth(X[: len(X) // 10]), Truth(X)
    time_graph_search(X[:5000], None, bench)  # to load the compiled code
    time, distances = time_graph_search(X[: len(X) // 10], None, bench)
    yield tenth.row(f"{len(distances):,} frames", time, distances[tenth.sample])
    for limit, how in (None, ""), (X.nbytes // 3, ", limited to a third of their memory"):
        time, distances = time_graph_search(X, limit, bench)
        yield whole.row(f"{len(X):,} frames{how}", time, distances[whole.sample])


def time_search_of_file(path: Path) -> tuple[float, np.ndarray]:
    X = np.load(path)
    time, (_, distances) = timed(nearest_neighbors, X, search="approximate")
    return time, distances


def measure_faiss(X: np.ndarray, truth: Truth, description: str, recall: float) -> Row:
    faiss = import_extra("faiss", extra="benchmarks", purpose="This benchmark")
    index = faiss.index_factory(X.shape[1], description)
    training, _ = timed(index.train, X[: len(X) // 5])
    adding, _ = timed(index.add, X)
    tuning = "k_factor_rf=4," * description.endswith("RFlat")
    tuning += "efSearch" if description.startswith("HNSW") else "nprobe"
    for effort in EFFORTS:
        faiss.ParameterSpace().set_index_parameters(index, f"{tuning}={effort}")
        found = index.search(X[truth.sample], 11)[1][:, 1:]
        distances = np.linalg.norm(X[found] - X[truth.sample, None], axis=2)
        if compute_recall(distances, truth.farthest) >= recall:
            break
    time = training + adding + 10 * timed(index.search, X[: len(X) // 10], 11)[0]
    return truth.row(f"FAISS `{description}`, {tuning}={effort}", time, distances)


def measure_wide_rows(frames: np.ndarray, bench: Bench) -> Iterator[Row]:
    rows = np.random.default_rng(0).choice(len(frames) - 14, bench.size(200_000), replace=False)
    X = normalize(np.hstack([frames[rows], frames[rows + 7], frames[rows + 14, :20]]))
    truth = Truth(X)
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        patch.dict(os.environ, NUMBA_CACHE_DIR=folder),
    ):
        np.save(path := Path(folder, "X.npy"), X)
        time, distances = run_in_fresh_process(time_search_of_file, path)
    what = f"{len(X):,} rows of {X.shape[1]} numbers in no order, first use"
    yield truth.row(what, time, distances[truth.sample])
    recall = compute_recall(distances[truth.sample], truth.farthest)
    for description in FAISS_INDEXES[-1 if bench.quick else 0 :]:
        yield measure_faiss(X, truth, description, recall)


def measure(bench: Bench) -> Iterator[Row]:
    settings = compose_settings(["dataset=librispeech", f"results_dir={bench.folder}"])
    rows = load_dataset(settings).rows
    X = Space.fit(rows, "cosine", "diagonal").embed(rows, np.float32)[: bench.size(rows.shape[0])]
    yield from measure_speech(X, bench)
    yield from measure_wide_rows(X, bench)
    images, _, _ = load_mnist(bench.size(70_000))
    time, (_, distances) = timed(nearest_neighbors, images, search="approximate")
    truth = Truth(images)
    yield truth.row(f"{len(images):,} MNIST images", time, distances[truth.sample])
