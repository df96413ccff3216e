"""Pauses left blank, as Praat users leave them, against the same labels with their pauses named.
The alignments of a corpus are rewritten as TextGrids, and withheld from every fourth recording. In
the half-labelled form the others keep only the first half of theirs. "Exports" is the percentage
of the withheld frames that are right in the TextGrids of a run with default settings, and
"summary" is the `decoded_accuracy` that it reports. The alignments of librispeech-mini are forced
alignments, not human labels."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Row, numbers_row, run_command
from measureprop.features.framing import STEP_SECONDS
from measureprop.speech.corpus.files import find_audio, list_files
from measureprop.speech.formats.audio import read_audio
from measureprop.speech.formats.label_files import ALIGNMENT_SUFFIXES, read_alignments
from measureprop.speech.formats.segments import Segment, label_frames
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid

TIMIT_SAMPLE = Path(__file__).parents[1] / "data" / "timit-sample"
PAUSES = ("h#", "pau", "sil", "sp", "")
WITHHELD = 4  # The labels of every fourth recording are withheld.
Corpus = dict[Path, list[Segment]]


def read_labelled_recordings(root: Path) -> Corpus:
    """The recordings that have an alignment beside them, with all their pauses called sil."""
    files = list_files(root)
    labels = {p.with_suffix(""): p for p in files if p.suffix.lower() in ALIGNMENT_SUFFIXES[:-1]}
    corpus = {}
    for name, audio in find_audio(files, root).items():
        if root / name in labels:
            samples, rate = read_audio(audio)
            segments = read_alignments(labels[root / name])[0].to_seconds(len(samples) / rate, rate)
            corpus[audio] = [s._replace(label="sil") if s.label in PAUSES else s for s in segments]
    return corpus


def write_tree(corpus: Corpus, root: Path, pause: str, share: float) -> Corpus:
    """Returns the withheld segments of each recording, by the path of its export."""
    withheld = {}
    for number, (audio, segments) in enumerate(corpus.items()):
        grid = Path(audio.parent.name, f"{audio.stem}.TextGrid")
        (root / grid).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(audio, (root / grid).parent)
        n_given = round(share * len(segments)) if number % WITHHELD else 0
        if n_given:
            given = [s._replace(label=pause) if s.label == "sil" else s for s in segments[:n_given]]
            text = format_textgrid(TextGrid([Tier("phones", given)], (0, segments[-1].end)))
            (root / grid).write_text(text, "utf-8")
        if segments[n_given:]:
            withheld[grid] = segments[n_given:]
    return withheld


def score_withheld_frames(withheld: Corpus, predictions: Path) -> float:
    """A recording without an export has none right."""
    are_right = []
    for grid, truth in withheld.items():
        centres = np.arange(truth[0].start + STEP_SECONDS / 2, truth[-1].end, STEP_SECONDS)
        codes = {label: code for code, label in enumerate({segment.label for segment in truth})}
        exported = []
        if (predictions / grid).exists():
            tiers = read_textgrid((predictions / grid).read_text("utf-8"), grid).tiers
            exported = [s._replace(label=s.label or "sil") for s in tiers[0].segments]
        are_right.append(
            label_frames(exported, centres, codes) == label_frames(truth, centres, codes)
        )
    return 100 * float(np.concatenate(are_right).mean())


def scores(bench: Bench, corpus: Corpus, pause: str, share: float) -> list[float]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        withheld = write_tree(corpus, folder / "tree", pause, share)
        overrides = [f"dataset.root={folder / 'tree'}", f"cache_dir={bench.cache.root}"]
        result, _ = run_command(folder / "results", "dataset=speech", *overrides)
        exports = score_withheld_frames(withheld, Path(result["outputs"]["predictions"]))
    return [exports, 100 * result["metrics"]["decoded_accuracy"]]


def measure(bench: Bench) -> Iterator[Row]:
    for root in [TIMIT_SAMPLE, bench.speech()]:
        corpus = read_labelled_recordings(root)
        for form, share in (("whole", 1.0), ("half-labelled", 0.5)):
            for pauses, text in (("named", "sil"), ("blank", "")):
                what = f"{len(corpus)} recordings of {root.name}, {form}, pauses {pauses}"
                yield numbers_row(what, ("exports", "summary"), scores(bench, corpus, text, share))
