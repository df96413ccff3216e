"""The corpus under the paper's two protocols: TIMIT's, by speaker, and Switchboard's."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, TEST, Dataset
from measureprop.datasets.librispeech.download import URL, downloaded
from measureprop.features.loading import Context, Source, existing_folder
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.by_speaker import dataset_by_speaker, frames_by_role
from measureprop.speech.corpus.partly_labelled import PartlyLabelledSpeech
from measureprop.speech.corpus.recordings import audio_by_name, files_under
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.phones import PHONES_39
from measureprop.speech.formats.segments import Segment, frame_labels
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, check_flag, check_number

ALIGNMENTS = Path(__file__).with_name("train-clean-5.tsv.gz")
SAMPLE_RATE = 16_000
N_UTTERANCES = 1519
PHONES = sorted({*PHONES_39, "ao", "zh"} - {"dx"})  # ARPAbet's, and silence
HELD_OUT_SPEAKERS = dict.fromkeys(("19", "1867", "4680", "7312"), TEST) | dict.fromkeys(
    ("32", "669", "2136", "3664"), DEV
)
CAVEAT = "Scored against forced alignments, not human labels; not the paper's corpus."
EXPECTED = "the unpacked train-clean-5 of Mini LibriSpeech, with files like 19/198/19-198-0000.flac"


def _alignments() -> dict[str, Alignment]:
    table = pd.read_csv(ALIGNMENTS, sep="\t")
    return {
        str(name): Alignment(
            ALIGNMENTS,
            list(map(Segment, rows.start_sample, rows.end_sample, rows.phone)),
            rate=SAMPLE_RATE,
            name=str(name),
        )
        for name, rows in table.groupby("utterance")
    }


def find_recordings(root: str | None, url: str) -> list[Recording]:
    """List the recordings, without those of other parts of LibriSpeech such as dev-clean-2."""
    if given := root or os.environ.get("LIBRISPEECH_ROOT"):
        folder = existing_folder(given, "dataset.root" if root else "LIBRISPEECH_ROOT", EXPECTED)
    else:
        folder = downloaded(url)
    alignments = _alignments()
    speakers = {name.split("-")[0] for name in alignments}
    recordings = {}
    for path in audio_by_name(files_under(folder), folder).values():
        name = re.fullmatch(r"(\d+)-\d+-\d+", path.stem)
        if name and name[1] in speakers:
            alignment = alignments.get(name[0])
            recordings[name[0]] = Recording(name[0], path, name[1], alignment=alignment)
    if not recordings.keys() & alignments.keys():
        raise InputError(f"{folder} holds none of the aligned utterances. Expected {EXPECTED}.")
    return [recordings[name] for name in sorted(recordings)]


def _title_and_caveat(n_found: int) -> tuple[str, str]:
    if n_found == N_UTTERANCES:
        return "Mini LibriSpeech", CAVEAT
    return "Part of LibriSpeech", f"{n_found:,} utterances in place of {N_UTTERANCES:,}. {CAVEAT}"


def _role(recording: Recording) -> int:
    return HELD_OUT_SPEAKERS.get(recording.speaker, POOL)


@dataclass(frozen=True)
class LibriSpeech(Source):
    """`dataset=librispeech`: the test speakers stay out of the graph."""

    kind = "speech"

    root: str | None = None
    url: str = URL
    include_unaligned: bool = True

    def __post_init__(self) -> None:
        check_flag("include_unaligned", self.include_unaligned)

    def load(self, context: Context) -> Dataset:
        context.frame_features()
        found = find_recordings(self.root, self.url)
        aligned_roles = {_role(recording) for recording in found if recording.alignment}
        if not {POOL, TEST} <= aligned_roles:
            raise InputError(f"The training or the test speakers are missing. Expected {EXPECTED}.")
        used = [recording for recording in found if recording.alignment or _role(recording) != TEST]
        store = frames_by_role(used, _role, context, len(PHONES))
        codes = {phone: code for code, phone in enumerate(PHONES)}
        labels = [
            frame_labels(store.segments(index), store.centres(index), codes)
            for index in range(len(used))
        ]
        joined = np.concatenate(labels)
        dataset = dataset_by_speaker(
            store, joined, PHONES, _role, keeps_unlabelled=self.include_unaligned
        )
        title, caveat = _title_and_caveat(len(found))
        return dataset.with_origin(title=title, caveat=caveat)


@dataclass(frozen=True, kw_only=True)
class LibriSpeechUtterances(PartlyLabelledSpeech):
    """`dataset=librispeech_utterances`: some minutes are labelled, and all is in the graph."""

    url: str = URL
    labelled_minutes: float = 75

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("labelled_minutes", self.labelled_minutes, above=0)

    def _with_few_alignments(self, recordings: list[Recording]) -> list[Recording]:
        """Keep `labelled_minutes` of alignments: the same for all seeds, which share the graph."""
        minutes, kept = 0.0, set()
        for recording in sorted(recordings, key=lambda recording: digest(recording.name)):
            if recording.alignment and minutes < self.labelled_minutes:
                kept.add(recording.name)
                minutes += recording.alignment.segments[-1].end / SAMPLE_RATE / 60
        return [r if r.name in kept else replace(r, alignment=None) for r in recordings]

    def load(self, context: Context) -> Dataset:
        context.frame_features()
        found = find_recordings(self.root, self.url)
        title, caveat = _title_and_caveat(len(found))
        recordings = self._with_few_alignments(found)
        dataset = self._dataset(recordings, context, title=title, rename=str, faults=[])
        return dataset.with_origin(caveat=caveat)
