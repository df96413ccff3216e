"""The ordinary command, from audio to TextGrids, with `memory_limit=8GB`: all of Mini LibriSpeech,
with the 32 labelled minutes of librispeech-mini, plus unlabelled, perturbed copies of it (speed and
noise) up to 20 million frames. Copies are not new speech, so this shows cost and not accuracy.
**The last column is a projection, not a measurement:** it scales each time by the number of frames,
up to the paper's job. It is a lower bound for these cores, as a larger job needs more probes and
iterations, and more memory to keep the same share of its files in the system's page cache."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from benchmarks.harness import Bench, Row, format_duration, list_stages, result_row, run_command
from benchmarks.projection import N_FRAMES
from experiments.timing import timed
from measureprop.speech.corpus.files import find_audio, list_files
from measureprop.speech.formats.audio import read_audio, read_duration


def add_copies(root: Path, seconds_wanted: float) -> None:
    originals, rng = find_audio(list_files(root), root), np.random.default_rng(0)
    total, copy = sum(map(read_duration, originals.values())), 0
    while total < seconds_wanted:
        name = list(originals)[copy % len(originals)]
        samples, rate = read_audio(originals[name], "mix")
        samples = resample_poly(samples, rng.integers(18, 23), 20)
        samples += rng.normal(scale=samples.std() * rng.uniform(0.01, 0.1), size=len(samples))
        path = (
            root
            / f"copy{copy // len(originals)}"
            / f"{Path(name).parent.name}-{copy // len(originals)}"
            / f"{copy}.wav"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples.clip(-1, 1), rate)
        total, copy = total + len(samples) / rate, copy + 1


def measure(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        originals, root = bench.speech(whole=not bench.quick), Path(folder, "speech")
        shutil.copytree(originals, root, copy_function=shutil.copyfile)
        root.chmod(0o755)
        add_copies(root, bench.size(201_000))
        whole, (outcome, disk) = timed(
            run_command,
            Path(folder, "results"),
            "dataset=speech",
            "dataset.transcripts=none",
            f"dataset.root={root}",
            "memory_limit=8GB",
            "dataset.holdout=0",
            "dataset.posteriors=none",
        )
    n_frames = outcome["data"]["graph_rows"]
    for what, seconds in {"the whole command": whole, **list_stages(outcome)}.items():
        hours = seconds * N_FRAMES / n_frames / 3600
        projected = {f"projected to {N_FRAMES:,} frames": f"{hours:.2f} h"}
        yield Row(what, {"measured": format_duration(seconds)} | projected)
    yield result_row(f"frames, from {originals.name}", f"{n_frames:,}")
    yield result_row("passes of the final fit", f"{outcome['metrics']['iterations']:.0f}")
    yield result_row("neighbour recall", outcome["graph"]["recall"], 3)
    yield result_row("peak disk", f"{disk / 1e9:.1f} GB")
    yield result_row(
        "peak anonymous memory", f"{outcome['metrics']['peak_anonymous_mb'] / 1000:.2f} GB"
    )
