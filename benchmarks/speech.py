"""`dataset=speech` with default settings, from an empty cache to TextGrids. Accuracy is over the
frames of held-out utterances before decoding, against the tree's own alignments; those of
librispeech-mini are forced alignments, not human labels."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from praatio import textgrid

from benchmarks.harness import Bench, Row, at_most, run_command

JOBS = (("mfcc", "mp"), ("plp", "mp"), ("mfcc", "self_trained"))


def measure(bench: Bench) -> Iterator[Row]:
    totals = {}
    decoding = {}
    for job in JOBS:
        features, method = job
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            result, _ = run_command(
                Path(folder),
                "dataset=speech",
                f"dataset.root={bench.speech()}",
                f"features={features}",
                f"method={method}",
            )
            grids = [
                textgrid.openTextgrid(str(path), includeEmptyIntervals=True)
                for path in Path(folder).rglob("*.TextGrid")
            ]
        metrics, data = result["metrics"], result["data"]
        totals[job] = sum(result["seconds"].values())
        decoding[job] = result["seconds"]["decode"] + result["seconds"]["export"]
        yield Row(
            f"{method} on {features}, {data['graph_rows']:,} frames of {data['title']}",
            f"accuracy {metrics['test_accuracy']:.3f}, {totals[job]:.0f} s, "
            f"{metrics['peak_memory_mb'] / 1000:.1f} GB, "
            f"{len(grids)} TextGrids read back by praatio",
        )
    mp, _, self_trained = JOBS
    yield at_most("self_trained's time over mp's", totals[self_trained] / totals[mp], 4)
    rest = totals[mp] - decoding[mp]
    yield at_most("decoding and writing, over the rest of mp's time", decoding[mp] / rest, 0.1)
