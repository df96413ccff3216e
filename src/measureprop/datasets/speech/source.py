"""A user's own tree of audio files, some with alignments."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from measureprop._checks import InputError, check_choice
from measureprop._text import printable
from measureprop.datasets.dataset import Context, Dataset, existing_folder
from measureprop.datasets.speech.label_map import DEFAULT_MAP, read_label_map
from measureprop.datasets.speech.matching import Matches, match_alignments
from measureprop.datasets.speech.partly_labelled import PartlyLabelledSpeech
from measureprop.datasets.speech.recordings import (
    Recording,
    audio_by_name,
    files_under,
    left_out_media,
    listed,
    report_faults,
)
from measureprop.speech.alignments import ALIGNMENT_SUFFIXES, read_alignments
from measureprop.speech.audio import count_channels
from measureprop.speech.textgrid import names_phones

EXPECTED = "a folder of audio files, some of them with alignments of the same name"
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Speech(PartlyLabelledSpeech):
    """`dataset=speech`."""

    channel: int | str | None = None
    tier: str | None = None
    speakers: str = "folder"
    label_map: dict[str, str] | str = field(default_factory=DEFAULT_MAP.copy)
    accept_exports: bool = False
    caveat: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("speakers", self.speakers, ("folder", "file"))
        if isinstance(self.channel, str):
            check_choice("channel, unless a number,", self.channel, ("mix",))

    def _speaker(self, name: str) -> str:
        return PurePosixPath(name).parent.name if self.speakers == "folder" else name

    def _refuse_unmarked_exports(self, matches: Matches) -> None:
        if matches.unmarked_exports and not self.accept_exports:
            raise InputError(
                f"{len(matches.unmarked_exports)} alignment(s) hold a model's labels, and don't "
                f"show which a person has checked:{listed(matches.unmarked_exports)}\n"
                "Move away those that nobody has checked. To accept a TextGrid as truth, delete "
                "its tier 'confidence'; dataset.accept_exports=true accepts all."
            )

    def _refuse_speakers_on_one_channel(self, matches: Matches, audio: dict[str, Path]) -> None:
        if not isinstance(self.channel, int):
            return
        for name, alignment in matches.alignments.items():
            speakers = [tier for tier in alignment.tier_names if tier != alignment.tier]
            if len(speakers) > 1 and count_channels(audio[name]) > 1:
                likely = speakers[min(self.channel, len(speakers) - 1)]
                raise InputError(
                    f"{alignment.path} has the tiers {speakers}, and its audio has several "
                    "channels. If each speaker has one, name the tier of channel "
                    f"{self.channel}, as in \"dataset.tier='{likely}'\". "
                    "To use all the speakers, set dataset.channel=mix."
                )

    def _tier_of_new_files(self, matches: Matches) -> str | None:
        """A new TextGrid must be read like the others once it is moved among them."""
        commonest = next((tier for tier, _ in matches.tiers.most_common(1)), None)
        return self.tier or (None if commonest is None or names_phones(commonest) else commonest)

    def load(self, context: Context) -> Dataset:
        context.frame_features()
        label_map = read_label_map(self.label_map, self.encoding)
        root = existing_folder(self.root, "dataset.root", EXPECTED)
        files = files_under(root)
        audio = audio_by_name(files, root)
        left_out = left_out_media(files, audio)
        if not audio:
            raise InputError(f"{root} holds no audio that can be read. Expected {EXPECTED}.")

        read = partial(
            read_alignments, tier=self.tier, channel=self.channel, encoding=self.encoding
        )
        saved = context.preprocessing
        matches = match_alignments(
            files,
            root,
            list(audio),
            read,
            tier_is_given=bool(self.tier),
            models_tiers=set() if saved is None else {saved.get("style", {}).get("tier")},
        )
        report_faults(matches.faults, self.skip_unreadable)
        self._refuse_unmarked_exports(matches)
        self._refuse_speakers_on_one_channel(matches, audio)
        matches.warn()
        if not matches.alignments and context.preprocessing is None:
            raise InputError(
                f"None of the {len(audio)} recordings under {root} has an alignment "
                f"({', '.join(ALIGNMENT_SUFFIXES)}). Label a few, or apply a saved model with "
                "load_model=."
            )
        labels = {s.label for one in matches.alignments.values() for s in one.segments}
        renamed = set(label_map) - set(DEFAULT_MAP)
        if labels and renamed and not renamed & labels:
            logger.warning(
                "dataset.label_map names no label of the alignments, so it has no effect."
            )
        recordings = [
            Recording(
                name,
                path,
                self._speaker(name),
                self.channel,
                alignment=matches.alignments.get(name),
                template=matches.templates.get(name),
            )
            for name, path in audio.items()
        ]
        dataset = self._dataset(
            recordings,
            context,
            title=printable(root.name),
            rename=lambda label: label_map.get(label, label),
            faults=matches.faults,
            tier=self._tier_of_new_files(matches),
        )
        dataset.caveat = self.caveat
        dataset.details.update(
            tiers=dict(matches.tiers),
            left_out_media=left_out,
            unused_alignments=dict(matches.unused),
        )
        return dataset
