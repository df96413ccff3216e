"""The segments that a run would export, on test utterances: frames right / phone error rate, in
percent, as means of seeds 0 to 2. On the tree of `--speech-root` a seed also chooses the split; the
alignments of librispeech-mini are forced alignments, not human labels. The TIMIT sample is not the
corpus, and its labels are drawn as scattered frames, which flatters every method. Settings were
chosen on the dev utterances of seed 0."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.harness import Bench, Row, at_least, at_most, run_command

SELF_TRAINED = "method=self_trained"
FEW = "draw=utterances fraction=0.087"  # 10 of librispeech-mini's 115
CLASSIFIER_ALONE = f"{SELF_TRAINED} method.n_rounds=0 method.graph_weight=0"
LAYERS = "features=wav2vec2_layers"


def mean_metrics(bench: Bench, *overrides: str) -> pd.Series:
    """The seeds run side by side, a thread each."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        shared = [*overrides, "export=false", "threads=1", f"cache_dir={bench.cache.root}"]
        runs = Parallel(-1, prefer="threads")(
            delayed(run_command)(Path(folder, str(seed)), *shared, f"seed={seed}")
            for seed in range(1 if bench.quick else 3)
        )
    return pd.DataFrame([result["metrics"] for result, _ in runs]).mean()


def scores(what: str, metrics: pd.Series, accuracy: int = 0, errors: int | None = None) -> Row:
    right, wrong = 100 * metrics.decoded_accuracy, 100 * metrics.phone_error_rate
    value = f"{right:.1f} / {wrong:.1f}"
    if not accuracy:
        return Row(what, value)
    if errors is None:
        return Row(what, value, f"at least {accuracy}", bool(right >= accuracy))
    return Row(what, value, f"{accuracy} / {errors}", bool(right >= accuracy and wrong <= errors))


def measure(bench: Bench) -> Iterator[Row]:
    name = bench.speech().name
    calibration_errors = []

    def on_speech(overrides: str) -> pd.Series:
        root = f"dataset.root={bench.speech()}"
        return mean_metrics(bench, "dataset=speech", root, *overrides.split())

    def on_timit(overrides: str) -> pd.Series:
        return mean_metrics(bench, "dataset=timit", SELF_TRAINED, *overrides.split())

    def row(what: str, metrics: pd.Series, accuracy: int, errors: int | None = None) -> Row:
        calibration_errors.append(metrics.calibration_error)
        return scores(what, metrics, accuracy, errors)

    yield row(f"{name}, mp", on_speech("method=mp"), 65, 46)
    yield row(f"{name}, self_trained", on_speech(SELF_TRAINED), 70, 38)
    few, alone = on_speech(f"{SELF_TRAINED} {FEW}"), on_speech(f"{CLASSIFIER_ALONE} {FEW}")
    yield row(f"{name}, self_trained, `{FEW}`", few, 56, 55)
    yield scores("the same for its classifier alone", alone)
    yield at_least("points gained over that", 100 * (few - alone).decoded_accuracy, 4, digits=1)
    yield row("TIMIT sample, mfcc, self_trained, 5%", on_timit("fraction=0.05"), 52)
    if find_spec("transformers"):
        for fraction, target in (0.005, 61), (0.05, 77):
            what = f"TIMIT sample, wav2vec2_layers, self_trained, {100 * fraction:g}%"
            yield row(what, on_timit(f"{LAYERS} fraction={fraction}"), target)
    yield at_most("the largest calibration error of those", max(calibration_errors), 0.08)
