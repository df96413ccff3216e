"""`dataset=speech` without transcripts, from an empty cache to TextGrids. Accuracy is over the
frames of held-out utterances before decoding, against the tree's own alignments; those of
librispeech-mini are forced alignments, not human labels."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from praatio import textgrid

from benchmarks.harness import Bench, Row, format_duration, run_command

JOBS = (("mfcc", "mp"), ("plp", "mp"), ("mfcc", "self_trained"))


def measure(bench: Bench) -> Iterator[Row]:
    for features, method in JOBS:
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            result, _ = run_command(
                Path(folder),
                "dataset=speech",
                "dataset.transcripts=none",
                f"dataset.root={bench.speech()}",
                f"features={features}",
                f"method={method}",
            )
            grids = [
                textgrid.openTextgrid(str(path), includeEmptyIntervals=True)
                for path in Path(folder).rglob("*.TextGrid")
            ]
        metrics, data, seconds = result["metrics"], result["data"], result["seconds"]
        cells = {
            "accuracy, %": f"{100 * metrics['test_accuracy']:.1f}",
            "time": format_duration(sum(seconds.values())),
            "of which decoding and writing": format_duration(seconds["decode"] + seconds["export"]),
            "peak memory": f"{metrics['peak_memory_mb'] / 1000:.1f} GB",
            "TextGrids that praatio reads": str(len(grids)),
        }
        yield Row(
            f"{method} on {features}, {data['graph_rows']:,} frames of {data['title']}", cells
        )
