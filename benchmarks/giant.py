"""The ordinary command at the paper's size, on a generated band graph and not on speech: 53
classes, 5% labelled, the default `memory_limit`, `method.dtype=int16`, plain iteration, no
checkpoints. mu = 1e-4 and nu = 0.1 is a corner of the paper's grid that settles in few
iterations; the default mu and nu need many more."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Row, run_command, seconds, stage_seconds


def measure(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        result, disk = run_command(
            Path(folder),
            "dataset=band",
            f"dataset.n_nodes={bench.size(120_000_000)}",
            *(
                f"method.{setting}"
                for setting in ("mu=1e-4", "nu=0.1", "dtype=int16", "momentum=false")
            ),
            "checkpoint_seconds=null",
        )
    graph, metrics = result["graph"], result["metrics"]
    yield Row(
        "nodes, mean degree, classes",
        f"{graph['nodes']:,}, {graph['degree_mean']:.1f}, {result['data']['classes']}",
    )
    yield Row(
        "iterations", f"{metrics['iterations']}, {'' if metrics['converged'] else 'not '}converged"
    )
    yield seconds("one iteration, median", metrics["seconds_per_iteration"])
    yield stage_seconds(result)
    yield Row("unlabelled nodes given their stretch's class", f"{metrics['test_accuracy']:.4f}")
    yield Row("peak anonymous memory", f"{metrics['peak_anonymous_mb'] / 1000:.1f} GB")
    yield Row("peak disk", f"{disk / 1e9:.1f} GB")
