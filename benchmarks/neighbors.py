"""10 neighbours of every frame of the speech tree (MFCCs, 182 numbers, standardised), with
compiled code loaded on both sides. Recall is over 1,000 frames, against exact search."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row, at_least, at_most, timed
from measureprop._threads import thread_count
from measureprop.datasets.dataset import Context
from measureprop.datasets.speech import Speech
from measureprop.features.recipes import Mfcc
from measureprop.graph import nearest_neighbors
from measureprop.graph.search.exact import Neighbors, exact_search
from measureprop.graph.search.neighbors import recall_of
from measureprop.graph.space import Space


def measure(bench: Bench) -> Iterator[Row]:
    from pynndescent import NNDescent

    n_threads = thread_count(None)
    rows = (
        Speech(root=str(bench.speech()))
        .load(Context(bench.cache, Mfcc(deltas=1, context=3), n_threads=n_threads))
        .rows
    )
    X = Space.fit(rows, covariance="diagonal").embed(rows, np.float32)[: bench.size(rows.shape[0])]
    sample = np.random.default_rng(1).choice(len(X), min(1000, len(X)), replace=False)
    truth = exact_search(X[sample], X, 11, n_threads)
    nearest_neighbors(X[:60_000], search="approximate")
    ours, found = timed(nearest_neighbors, X, search="approximate")
    yield at_least(
        f"our recall on {len(X):,} frames of {bench.speech().name} ({ours:.1f} s)",
        recall_of(found, truth, sample),
        0.95,
        digits=3,
    )
    for asked in (14, 16, 18, 20, 30):
        theirs, index = timed(NNDescent, X, n_neighbors=asked, n_jobs=n_threads, random_state=0)
        recall = recall_of(
            Neighbors(*(array[:, 1:11] for array in index.neighbor_graph)), truth, sample
        )
        yield Row(f"pynndescent alone, asked for {asked}", f"{theirs:.1f} s, recall {recall:.3f}")
        if recall >= 0.95:
            break
    yield at_most(
        "our time over that of pynndescent's first setting with a recall of 0.95",
        ours / theirs,
        1.2,
    )
