"""The ordinary command to convergence at the default mu and nu, on a generated band graph: 53
classes, 5% labelled, the default `memory_limit`, `method.dtype=int16`, no checkpoints. A band graph
is easier than speech: its degree is lower, its edges stay within 20,000 positions, and it has no
clusters that labels are slow to enter. `--giant-nodes` sets the size; the paper's is 120
million."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Row, list_stages, result_row, run_command, time_row


def measure(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        outcome, disk = run_command(
            Path(folder),
            "dataset=band",
            f"dataset.n_nodes={bench.size(bench.giant_nodes)}",
            "method.dtype=int16",
            "checkpoint_seconds=null",
        )
    graph, metrics = outcome["graph"], outcome["metrics"]
    yield result_row("nodes", f"{graph['nodes']:,}")
    yield result_row("mean degree", graph["degree_mean"], 1)
    ending = "converged" if metrics["converged"] else "not converged"
    yield result_row("iterations", f"{metrics['iterations']}, {ending}")
    yield time_row("one iteration, median", metrics["seconds_per_iteration"])
    for stage, seconds in list_stages(outcome).items():
        yield time_row(stage, seconds)
    yield result_row("accuracy on the unlabelled nodes, %", 100 * metrics["test_accuracy"])
    yield result_row("peak anonymous memory", f"{metrics['peak_anonymous_mb'] / 1000:.1f} GB")
    yield result_row("peak disk", f"{disk / 1e9:.1f} GB")
