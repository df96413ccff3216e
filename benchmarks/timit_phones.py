"""The scores of `phones` for `method=self_trained` on the test speakers of the TIMIT sample, which
is not the corpus. Its labels are drawn as scattered frames, which flatters every method."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.harness import Bench, Row, result_row
from benchmarks.phones import SELF_TRAINED, mean_metrics, scores


def measure(bench: Bench) -> Iterator[Row]:
    jobs = [("mfcc", 0.05)]
    if find_spec("transformers"):
        jobs += [("wav2vec2_layers", 0.005), ("wav2vec2_layers", 0.05)]
    calibration_errors = []
    for features, fraction in jobs:
        overrides = [SELF_TRAINED, f"features={features}", f"fraction={fraction}"]
        metrics = mean_metrics(bench, "dataset=timit", *overrides)
        calibration_errors.append(metrics.calibration_error)
        yield scores(f"{features}, {100 * fraction:g}% of the frames", metrics)
    yield result_row("the largest calibration error of those", max(calibration_errors))
