"""The corpus under the paper's two protocols: TIMIT's, by speaker, and Switchboard's."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from measureprop.core.dataset import DEV, POOL, TEST
from measureprop.datasets.librispeech.download import URL, download_corpus
from measureprop.features.loading import existing_folder
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.files import find_audio, list_files
from measureprop.speech.corpus.parsed import (
    ParsedCorpus,
    PartlyLabelledSpeech,
    SpeakerSplit,
    SpeechSource,
)
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.phones import PHONES_39
from measureprop.speech.formats.segments import Segment
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, check_flag, check_number

ALIGNMENTS = Path(__file__).with_name("train-clean-5.tsv.gz")
SAMPLE_RATE = 16_000
N_UTTERANCES = 1519
PHONES = sorted({*PHONES_39, "ao", "zh"} - {"dx"})  # the phones of ARPAbet, and silence
HELD_OUT_SPEAKERS = dict.fromkeys(("19", "1867", "4680", "7312"), TEST)
HELD_OUT_SPEAKERS |= dict.fromkeys(("32", "669", "2136", "3664"), DEV)
CAVEAT = "Scored against forced alignments, not human labels; not the paper's corpus."
EXPECTED = "the unpacked train-clean-5 of Mini LibriSpeech, with files like 19/198/19-198-0000.flac"


def _read_alignments() -> dict[str, Alignment]:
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
        folder = download_corpus(url)
    alignments = _read_alignments()
    speakers = {name.split("-")[0] for name in alignments}
    recordings = {}
    for path in find_audio(list_files(folder), folder).values():
        name = re.fullmatch(r"(\d+)-\d+-\d+", path.stem)
        if name and name[1] in speakers:
            alignment = alignments.get(name[0])
            recordings[name[0]] = Recording(name[0], path, name[1], alignment=alignment)
    if not recordings.keys() & alignments.keys():
        raise InputError(f"{folder} holds none of the aligned utterances. Expected {EXPECTED}.")
    return [recordings[name] for name in sorted(recordings)]


def _choose_title_and_caveat(n_found: int) -> tuple[str, str]:
    if n_found == N_UTTERANCES:
        return "Mini LibriSpeech", CAVEAT
    return "Part of LibriSpeech", f"{n_found:,} utterances in place of {N_UTTERANCES:,}. {CAVEAT}"


@dataclass(frozen=True)
class LibriSpeech(SpeechSource):
    """`dataset=librispeech`: the test speakers stay out of the graph."""

    root: str | None = None
    url: str = URL
    include_unaligned: bool = True

    def __post_init__(self) -> None:
        check_flag("include_unaligned", self.include_unaligned)

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        found = find_recordings(self.root, self.url)
        roles = {r.speaker: HELD_OUT_SPEAKERS.get(r.speaker, POOL) for r in found}
        if not {POOL, TEST} <= {roles[r.speaker] for r in found if r.alignment}:
            raise InputError(f"The training or the test speakers are missing. Expected {EXPECTED}.")
        used = [r for r in found if r.alignment or roles[r.speaker] != TEST]
        split = SpeakerSplit(roles=roles, classes=PHONES, keeps_unlabelled=self.include_unaligned)
        title, caveat = _choose_title_and_caveat(len(found))
        return ParsedCorpus(recordings=used, protocol=split, title=title, caveat=caveat)


@dataclass(frozen=True, kw_only=True)
class LibriSpeechUtterances(PartlyLabelledSpeech):
    """`dataset=librispeech_utterances`: few labels, and every recording is in the graph."""

    url: str = URL
    labelled_minutes: float = 75

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("labelled_minutes", self.labelled_minutes, above=0)

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        found = find_recordings(self.root, self.url)
        minutes = 0.0
        # The recordings that keep their labels don't depend on the seed, so seeds share a graph.
        for recording in sorted(found, key=lambda recording: digest(recording.name)):
            if recording.alignment and minutes < self.labelled_minutes:
                minutes += recording.alignment.segments[-1].end / SAMPLE_RATE / 60
            else:
                recording.alignment = None
        title, caveat = _choose_title_and_caveat(len(found))
        return ParsedCorpus(recordings=found, protocol=self, title=title, caveat=caveat)
