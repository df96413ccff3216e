"""The segments that a run would export, as means of seeds 0 to 2 on the same test utterances. The
alignments of librispeech-mini are forced alignments, not human labels. Settings were chosen on the
dev utterances of seed 0."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.harness import Bench, Row, numbers_row, run_command

SELF_TRAINED = "method=self_trained"
FEW = "draw=utterances fraction=0.087"  # 10 of librispeech-mini's 115
CLASSIFIER_ALONE = f"{SELF_TRAINED} method.n_rounds=0 method.graph_weight=0 method.adapt=false"


def mean_metrics(bench: Bench, *overrides: str) -> pd.Series:
    """Average the metrics over seeds, which run in parallel with one thread each."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        shared = [*overrides, "export=false", "threads=1", f"cache_dir={bench.cache.root}"]
        runs = Parallel(-1, prefer="threads")(
            delayed(run_command)(Path(folder, str(seed)), *shared, f"seed={seed}")
            for seed in range(1 if bench.quick else 3)
        )
    return pd.DataFrame([result["metrics"] for result, _ in runs]).mean()


def scores(what: str, metrics: pd.Series) -> Row:
    percentages = 100 * metrics[["decoded_accuracy", "segment_error_rate"]]  # with pauses
    return numbers_row(what, ("frames right, %", "phone error rate, %"), percentages)


def measure(bench: Bench) -> Iterator[Row]:
    name = bench.speech().name

    def metrics_of(overrides: str) -> pd.Series:
        data = ["dataset=speech", f"dataset.root={bench.speech()}", "dataset.test_seed=0"]
        return mean_metrics(bench, *data, "dataset.transcripts=none", *overrides.split())

    yield scores(f"{name}, mp", metrics_of("method=mp"))
    yield scores(f"{name}, self_trained", metrics_of(SELF_TRAINED))
    few = metrics_of(f"{SELF_TRAINED} {FEW}")
    yield scores(f"{name}, self_trained, `{FEW}`", few)
    alone = metrics_of(f"{CLASSIFIER_ALONE} {FEW}")
    yield scores("the same for its classifier alone", alone)
