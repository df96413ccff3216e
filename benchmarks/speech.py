"""`dataset=speech` with default settings, from an empty cache to TextGrids. Accuracy is over the
frames of held-out utterances, against the tree's own alignments; those of librispeech-mini are
forced alignments, not human labels."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from praatio import textgrid

from benchmarks.harness import Bench, Row, run_command


def measure(bench: Bench) -> Iterator[Row]:
    for features in ("mfcc", "plp"):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            result, _ = run_command(
                Path(folder),
                "dataset=speech",
                f"dataset.root={bench.speech()}",
                f"features={features}",
            )
            grids = [
                textgrid.openTextgrid(str(path), includeEmptyIntervals=True)
                for path in Path(folder).rglob("*.TextGrid")
            ]
        metrics, data = result["metrics"], result["data"]
        yield Row(
            f"{features}, {data['graph_rows']:,} frames of {data['title']}",
            f"accuracy {metrics['test_accuracy']:.3f}, {sum(result['seconds'].values()):.0f} s, "
            f"{metrics['peak_memory_mb'] / 1000:.1f} GB, "
            f"{len(grids)} TextGrids read back by praatio",
        )
