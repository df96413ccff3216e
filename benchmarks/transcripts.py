"""These tables use librispeech-mini and CMUdict. The reference phones are forced alignments from
the same dictionary, not human labels. The first table shows how transcripts help to label the
recordings that have none: two minutes have phone labels, and every fifth of the other recordings
with a reference loses its transcript and is scored. The other two tables use no phone labels. In
the second, every ninth recording gets the transcript of another of similar length. The third aligns
the corpus's first hour as one file. The aligner moves each boundary towards a nearby spectral
change, which lowers its agreement with this reference, but raises that with the human labels in the
section `alignment`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from benchmarks import aligned_speech
from benchmarks.aligned_speech import COLUMNS, Utterance, cmudict, write_tree
from benchmarks.harness import Bench, Row, format_duration, numbers_row, result_row, run_command
from measureprop.speech.alignment.doubts import REJECTIONS
from measureprop.speech.formats.audio import read_duration
from measureprop.speech.formats.segments import Segment

HOUR = 3600


def run_on_tree(folder: Path, *overrides: str) -> tuple[dict, Path]:
    """Run on the folder's tree. Returns result.json and the folder of the predictions."""
    data = ["dataset=speech", f"dataset.root={folder / 'tree'}"]
    if "dataset.transcripts=none" not in overrides:
        data.append(f"dataset.dictionary={cmudict()}")
    return run_command(folder / "results", *data, *overrides)[0], folder / "results/run/predictions"


def measure_untranscribed(folder: Path, corpus: list[Utterance]) -> Iterator[Row]:
    with_reference = [utterance for utterance in corpus if utterance.phones]
    labelled = aligned_speech.draw_two_minutes(with_reference, 0)
    bare = [utterance for utterance in with_reference if utterance not in labelled][::5]
    write_tree(folder / "tree", [u._replace(text="") if u in bare else u for u in corpus], labelled)
    for method in ("mp", "self_trained"):
        for transcripts, others in (("none", "ignored"), ("words", "aligned")):
            overrides = [f"method={method}", f"dataset.transcripts={transcripts}"]
            _, exports = run_on_tree(folder, *overrides, "dataset.label_map={ao:aa,zh:sh}")
            scores = aligned_speech.score_exports(bare, exports)
            what = f"{method}, with the other recordings' transcripts {others}"
            yield numbers_row(what, COLUMNS[:2], scores[:2])


def measure_wrong_transcripts(folder: Path, corpus: list[Utterance]) -> Iterator[Row]:
    by_length = sorted(corpus, key=lambda utterance: read_duration(utterance.audio))
    texts = {u.name: v.text for u, v in zip(by_length[::9], by_length[1::9], strict=False)}
    write_tree(folder / "tree", [u._replace(text=texts.get(u.name, u.text)) for u in corpus], [])
    doubts = pd.read_csv(run_on_tree(folder)[1] / "transcripts.csv")
    rejected, wrong = set(doubts.recording[doubts.problem.isin(REJECTIONS)]), set(texts)
    n_right = len(corpus) - len(wrong)
    yield result_row("wrong transcripts rejected", f"{len(rejected & wrong)} of {len(wrong)}")
    yield result_row("correct transcripts rejected", f"{len(rejected - wrong)} of {n_right}")


def measure_long_recording(folder: Path, corpus: list[Utterance], *, has_faults: bool) -> Row:
    (folder / "tree").mkdir(parents=True)
    texts, references, now, read = [], [], 0.0, 0.0
    with soundfile.SoundFile(folder / "tree/long.flac", "w", 16000, 1) as file:
        for utterance in corpus:
            seconds = read_duration(utterance.audio)
            is_written = not (has_faults and 600 <= read < 660)
            is_spoken = not (has_faults and 1200 <= read < 1260)
            read += seconds
            texts += [utterance.text] * is_written
            if is_spoken:
                file.write(soundfile.read(utterance.audio)[0])
                references += [(now, utterance.phones)] * (is_written and bool(utterance.phones))
                now += seconds
            if now >= HOUR:
                break
    (folder / "tree/long.txt").write_text("\n".join(texts), "utf-8")
    outcome, exports = run_on_tree(folder)
    found = aligned_speech.exported_phones(exports / "long.TextGrid")
    ends = np.array([segment.end for segment in found])

    def within(start: float, seconds: float) -> list[Segment]:
        first, last = ends.searchsorted((start, start + seconds))
        return [Segment(s.start - start, s.end - start, s.label) for s in found[first : last + 1]]

    pairs = ((truth, within(start, truth[-1].end)) for start, truth in references)
    cells = {
        "frames that agree, %": f"{aligned_speech.score_alignments(pairs)[0]:.1f}",
        "time": format_duration(sum(outcome["seconds"].values())),
        "of which aligning": format_duration(outcome["seconds"]["align"]),
        "peak memory": f"{outcome['metrics']['peak_memory_mb'] / 1000:.2f} GB",
    }
    faults = ", with a minute of text and a minute of audio missing" if has_faults else ""
    return Row(f"{now / 60:.0f} minutes in one file{faults}", cells)


def measure(bench: Bench) -> Iterator[Row]:
    corpus = aligned_speech.read_utterances(bench.speech())[:: 10 if bench.quick else 1]
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        yield from measure_untranscribed(Path(name, "bare"), corpus)
        yield from measure_wrong_transcripts(Path(name, "wrong"), corpus)
        for has_faults in (False, True):
            yield measure_long_recording(Path(name, str(has_faults)), corpus, has_faults=has_faults)
