"""A user's own tree of audio files, some with alignments."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from measureprop._checks import InputError, check_choice
from measureprop.datasets.dataset import Context, Dataset, existing_folder
from measureprop.datasets.speech.partly_labelled import PartlyLabelledSpeech
from measureprop.datasets.speech.recordings import (
    Recording,
    audio_by_name,
    files_under,
    match_alignments,
)
from measureprop.speech.alignments import ALIGNMENT_SUFFIXES
from measureprop.speech.audio import AUDIO_SUFFIXES

EXPECTED = "a folder of WAV, FLAC or SPHERE files, some of them with alignments of the same name"
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Speech(PartlyLabelledSpeech):
    channel: int | str | None = None
    tier: str | None = None
    speakers: str = "folder"
    label_map: dict[str, str] = field(default_factory=lambda: {"h#": "sil"})
    caveat: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("speakers", self.speakers, ("folder", "file"))
        if isinstance(self.channel, str):
            check_choice("channel, unless a number,", self.channel, ("mix",))

    def load(self, context: Context) -> Dataset:
        context.frame_features()
        root = existing_folder(self.root, "dataset.root", EXPECTED)
        files = files_under(root, context.ignored)
        audio = audio_by_name(files, root)
        if not audio:
            raise InputError(f"{root} holds no audio. Expected {EXPECTED}.")
        if twins := sum(path.suffix.lower() in AUDIO_SUFFIXES for path in files) - len(audio):
            logger.warning(
                "%d audio file(s) differ from another only in their suffix, "
                "and are taken for copies.",
                twins,
            )
        alignments, faults = match_alignments(files, root, audio, self.tier, self.skip_unreadable)
        if not alignments and context.preprocessing is None:
            raise InputError(
                f"None of the {len(audio)} recordings under {root} has an alignment "
                f"({', '.join(ALIGNMENT_SUFFIXES)}). "
                "Label a few, or apply a saved model with load_model=."
            )
        recordings = [
            Recording(name, path, self._speaker(name), self.channel, alignment=alignments.get(name))
            for name, path in audio.items()
        ]
        dataset = self._dataset(
            recordings,
            context,
            title=root.name,
            rename=lambda label: self.label_map.get(label, label),
            faults=faults,
        )
        dataset.caveat = self.caveat
        return dataset

    def _speaker(self, name: str) -> str:
        return PurePosixPath(name).parent.name if self.speakers == "folder" else name
