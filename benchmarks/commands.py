"""Each row gives the elapsed time and the peak memory of one run of the command, from an empty
cache. The faster of two runs counts, because the first may have to compile kernels. MNIST and
modeldata's table of computing jobs have 200 labels each, and Cora is a citation graph. The texts
are generated: each joins halves of two questions of one intent in BANKING77, and 1,000 are
labelled."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.generated import generate_texts
from benchmarks.harness import Bench, Row, format_duration, run_command
from experiments.timing import timed

JOBS = {
    "5,000 MNIST images": ("dataset=mnist dataset.n_samples=5000 fraction=0.04", "mp auto"),
    "modeldata's table": ("dataset=modeldata dataset.table=jobs fraction=0.0462", "mp auto"),
    "Cora": ("dataset=cora", "mp smoothed mp_smoothed auto gcn"),
}


def time_command(bench: Bench, what: str, *overrides: str) -> Row:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        runs = [timed(run_command, Path(folder, name), *overrides) for name in ("first", "second")]
    time, (result, _) = min(runs, key=lambda run: run[0])
    memory = f"{result['metrics']['peak_memory_mb'] / 1000:.2f} GB"
    return Row(what, {"time": format_duration(time), "peak memory": memory})


def measure(bench: Bench) -> Iterator[Row]:
    for name, (data, methods) in JOBS.items():
        for method in methods.split():
            yield time_command(bench, f"{name}, {method}", *data.split(), f"method={method}")
    for n_rows in (2000,) if bench.quick else (10_000, 100_000):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            generate_texts(n_rows).to_csv(path := Path(folder, "texts.csv"))
            table = ["dataset=table", f"dataset.path={path}", "dataset.label_column=label"]
            yield time_command(bench, f"{n_rows:,} generated texts, auto", *table)
