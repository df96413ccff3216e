"""Corpora with transcripts for the benchmarks, and scoring alignments against their labels."""

import shutil
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from measureprop.speech.formats.audio import read_duration
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.phones import FOLD_48_TO_39, FOLD_61_TO_48, PAUSE_NAME
from measureprop.speech.formats.segments import Segment, label_frames
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from measureprop.speech.formats.transcripts import parse_plain_transcript
from measureprop.utils.checks import import_extra

LABELLED_SECONDS = 120
AFFRICATES = {("tcl", "ch"), ("dcl", "jh")}
COLUMNS = ("frames right, %", "phone error rate, %", "boundaries within 10 ms, %", "20 ms, %")


class Utterance(NamedTuple):
    audio: Path
    text: str
    phones: list[Segment]  # empty if the corpus has none

    @property
    def name(self) -> str:
        return f"{self.audio.parent.name}/{self.audio.stem}"


def cmudict() -> Path:
    """Return PocketSphinx's copy of CMUdict, which has a BSD licence."""
    sphinx = import_extra("pocketsphinx", extra="benchmarks", purpose="This benchmark")
    return Path(sphinx.get_model_path("en-us/cmudict-en-us.dict"))


def merge_repeats(segments: Iterable[Segment]) -> list[Segment]:
    """Join neighbours that have the same label. Blank ones are named `sil`."""
    runs = groupby(segments, key=lambda segment: segment.label.strip() or "sil")
    members = [(name, list(own)) for name, own in runs]
    return [Segment(own[0].start, own[-1].end, name) for name, own in members]


def fold_phones(segments: Iterable[Segment]) -> list[Segment]:
    """Fold to TIMIT's 39 phones. A closure joins its stop, and `q` and `epi` join a neighbour."""
    segments = list(segments)
    names = [segment.label.lower().rstrip("012") for segment in segments]
    for i in reversed(range(len(names))):
        name, following = names[i], "".join(names[i + 1 : i + 2])
        if name.endswith("cl"):
            names[i] = following if (name, following) in AFFRICATES else name[0]
        elif name in ("q", "epi"):
            names[i] = following
        elif not name or PAUSE_NAME.fullmatch(name):
            names[i] = "sil"
        else:
            of_48 = FOLD_61_TO_48.get(name, name)
            names[i] = FOLD_48_TO_39.get(of_48, of_48)
    return merge_repeats(s._replace(label=name) for s, name in zip(segments, names, strict=True))


def read_utterances(root: Path) -> list[Utterance]:
    """Read a tree of FLAC files with TIMIT's .txt files, and its .phn files where there are any."""
    found = []
    for audio in sorted(root.rglob("*.flac")):
        text, labels = audio.with_suffix(".txt").read_text("utf-8"), audio.with_suffix(".phn")
        segments = []
        if labels.exists():
            segments = read_alignments(labels)[0].to_seconds(read_duration(audio), 16000)
        found.append(
            Utterance(
                audio, parse_plain_transcript(text, audio).text.strip(), fold_phones(segments)
            )
        )
    return found


def draw_two_minutes(utterances: list[Utterance], seed: int) -> list[Utterance]:
    shuffled = [utterances[i] for i in np.random.default_rng(seed).permutation(len(utterances))]
    seconds = np.cumsum([utterance.phones[-1].end for utterance in shuffled])
    return shuffled[: int(np.searchsorted(seconds, LABELLED_SECONDS)) + 1]


def add_pink_noise(audio: Path, decibels: float, seed: int) -> None:
    """Add noise to a file, at this ratio of the whole recording's power to the noise's."""
    samples, rate = soundfile.read(audio)
    white = np.fft.rfft(np.random.default_rng(seed).normal(size=len(samples)))
    noise = np.fft.irfft(white / np.sqrt(np.arange(1, len(white) + 1)), len(samples))
    noise *= samples.std() / noise.std() * 10 ** (-decibels / 20)
    soundfile.write(audio, np.clip(samples + noise, -1, 1), rate)


def write_tree(root: Path, utterances: list[Utterance], labelled: list[Utterance]) -> Path:
    """Write the audio, the texts that aren't empty, and the phones of the `labelled`."""
    for utterance in utterances:
        (root / utterance.name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(utterance.audio, root / f"{utterance.name}.flac")
        if utterance.text:
            (root / f"{utterance.name}.txt").write_text(utterance.text, "utf-8")
    for utterance in labelled:
        grid = TextGrid([Tier("phones", utterance.phones)], (0, utterance.phones[-1].end))
        (root / f"{utterance.name}.TextGrid").write_text(format_textgrid(grid), "utf-8")
    return root


def exported_phones(path: Path) -> list[Segment]:
    tiers = read_textgrid(path.read_text("utf-8"), path).tiers if path.exists() else []
    return next((tier.segments for tier in tiers if tier.name == "phones"), [])


def score_alignments(
    pairs: Iterable[tuple[list[Segment], list[Segment]]],
    fold: Callable[[list[Segment]], list[Segment]] = fold_phones,
) -> list[float]:
    """Compute the `COLUMNS` from true and aligned phones. Onsets are paired by edit distance."""
    are_right, n_edits, n_phones, errors = [], 0, 0, []
    for truth, unfolded in pairs:
        found = fold(unfolded)
        centres = np.arange(0.0125, truth[-1].end - 0.0125, 0.01)
        codes = {label: code for code, label in enumerate({s.label for s in truth})}
        are_right.append(label_frames(found, centres, codes) == label_frames(truth, centres, codes))
        edits = Levenshtein.editops([s.label for s in truth], [s.label for s in found])
        n_edits, n_phones = n_edits + len(edits), n_phones + len(truth)
        for run in edits.as_opcodes():
            is_paired, shift = run.tag in ("equal", "replace"), run.dest_start - run.src_start
            paired = range(max(run.src_start, 1), run.src_end) if is_paired else []
            errors += [abs(truth[i].start - found[i + shift].start) for i in paired]
    within = [np.mean(np.array(errors) <= seconds + 1e-9) for seconds in (0.01, 0.02)]
    return [100 * float(x) for x in (np.concatenate(are_right).mean(), n_edits / n_phones, *within)]


def score_exports(utterances: list[Utterance], folder: Path) -> list[float]:
    return score_alignments(
        (u.phones, exported_phones(folder / f"{u.name}.TextGrid")) for u in utterances
    )
