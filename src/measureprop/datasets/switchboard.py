"""Switchboard-1, labelled by the ICSI Switchboard Transcription Project (STP)."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from measureprop.features.loading import existing_folder
from measureprop.speech.corpus.files import find_audio, list_files, report_faults
from measureprop.speech.corpus.parsed import ParsedCorpus, PartlyLabelledSpeech
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.phones import PHONES_61
from measureprop.speech.formats.segments import Segment
from measureprop.speech.recording import Recording
from measureprop.tables.files import read_cells
from measureprop.tables.numbers import parse_numbers
from measureprop.utils.checks import InputError, check_choice, setting
from measureprop.utils.text import escape_name

CONVERSATION = re.compile(r"(?:sw)?0*(\d{4})", re.IGNORECASE)
STP_SEGMENT = re.compile(r"sw0?(\d{4})([ab])-.+", re.IGNORECASE)
SILENCES = ("h#", "sil", "sp", "pau")
STP_PHONES = ("lg",)  # STP's phones that TIMIT lacks
EXPECTED = "Switchboard's two-channel files, such as sw02001.sph"
EXPECTED_STP = "STP label files, such as sw2073B-ws96-i-0025.phn"
Location = tuple[str, int, float, float]  # conversation, channel, start, end
logger = logging.getLogger(__name__)


def _name_side(conversation: str, channel: int) -> str:
    return f"sw0{conversation}-{'AB'[channel]}"


def _read_locations(path: Path) -> dict[str, Location]:
    """Read the table of where each STP segment lies in its conversation."""
    table = read_cells(path, ["segment", "conversation", "side", "start", "end"])
    times = parse_numbers(table, [table.find("start"), table.find("end")], "auto")
    columns = (table.text(table.find(name)) for name in ("segment", "conversation", "side"))
    locations = {}
    rows = zip(table.cells.index, *columns, times.tolist(), strict=True)
    for row, segment, conversation, side, (start, end) in rows:
        number = CONVERSATION.fullmatch(conversation)
        if not number or side.upper() not in ("A", "B") or not 0 <= start < end:
            raise InputError(
                f"{path}, row {row}: expected a conversation like sw02001, side A or B, "
                "and start < end."
            )
        locations[segment.casefold()] = (number[1], "AB".index(side.upper()), start, end)
    return locations


@dataclass(frozen=True, kw_only=True)
class Switchboard(PartlyLabelledSpeech):
    """The source of `dataset=switchboard`."""

    stp_root: str | None = None
    segments: str | None = None
    diacritics: str | None = "_.*$"
    unknown_labels: str = "drop"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("unknown_labels", self.unknown_labels, ("drop", "keep"))
        try:
            re.compile(self.diacritics or "")
        except re.error as error:
            raise InputError(f"diacritics must be a regular expression: {error}.") from error

    def _to_phone(self, label: str) -> str:
        phone = re.sub(self.diacritics or "", "", label.lower())
        return "sil" if phone in SILENCES else phone

    def _is_known(self, label: str) -> bool:
        phone = self._to_phone(label)
        return phone in ("", "sil", *STP_PHONES) or phone.split("_")[0] in PHONES_61

    def _read_stp(
        self, stp: Path, conversations: dict[str, Path], locations: dict[str, Location]
    ) -> tuple[list[Recording], list[str]]:
        """Return a recording for each STP segment, and the errors of those that were skipped."""
        files = list_files(stp)
        audio = {Path(n).name.casefold(): path for n, path in find_audio(files, stp).items()}
        label_files = (path for path in files if path.suffix.lower() in (".phn", ".lab"))
        labels = {path.stem: path for path in label_files if STP_SEGMENT.fullmatch(path.stem)}
        recordings = []
        faults = []
        for name, path in sorted(labels.items()):
            number, side = STP_SEGMENT.findall(name)[0]
            speaker = _name_side(number, "AB".index(side.upper()))
            location = locations.get(name.casefold())
            try:
                alignment = read_alignments(path, encoding=self.encoding)[0]
            except InputError as error:
                faults.append(str(error))
                continue
            if name.casefold() in audio:
                path = audio[name.casefold()]
                recordings.append(Recording(name, path, speaker, alignment=alignment))
            elif location and location[0] in conversations:
                path, channel = conversations[location[0]], location[1]
                recordings.append(Recording(name, path, speaker, channel, location[2:], alignment))
            else:
                key = setting("dataset.segments")
                faults.append(f"{path} has no audio of its own, and {key} doesn't locate it.")
        report_faults(faults, self.skip_unreadable)
        return recordings, faults

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        root = existing_folder(self.root, "dataset.root", f"the folder of {EXPECTED}")
        stp_root = self.stp_root or self.root
        stp = existing_folder(stp_root, "dataset.stp_root", f"the folder of {EXPECTED_STP}")
        audio = find_audio(list_files(root), root)
        matches = {path: CONVERSATION.fullmatch(Path(name).name) for name, path in audio.items()}
        conversations = {match[1]: path for path, match in matches.items() if match}
        if not conversations and self.unlabeled_fraction:
            raise InputError(
                f"{root} holds none of {EXPECTED}. "
                f"{setting('dataset.unlabeled_fraction', 0)} uses STP alone."
            )
        locations = _read_locations(Path(self.segments).expanduser()) if self.segments else {}
        labelled, faults = self._read_stp(stp, conversations, locations)
        sides = {
            (name := _name_side(number, channel)): Recording(name, path, name, channel)
            for number, path in sorted(conversations.items())
            for channel in (0, 1)
        }
        # The frames of an STP segment are left out of its conversation, which would repeat them.
        located = [where for r in labelled if (where := locations.get(r.name.casefold()))]
        for number, channel, start, end in located:
            if side := sides.get(_name_side(number, channel)):
                side.excluded.append(Segment(start, end, ""))
        if self.unlabeled_fraction and len(located) < len(labelled):
            message = "%d STP segment(s) are missing from %s, so they may be in the graph twice."
            logger.warning(message, len(labelled) - len(located), setting("dataset.segments"))
        labels = Counter(s.label for r in labelled if r.alignment for s in r.alignment.segments)
        unknown = Counter({label: n for label, n in labels.items() if not self._is_known(label)})
        if unknown:
            key = setting("dataset.unknown_labels", self.unknown_labels)
            logger.warning("Unknown labels (%s): %s", key, dict(unknown.most_common(20)))
        dropped = dict.fromkeys(unknown if self.unknown_labels == "drop" else (), "")
        no_labels = f"{stp} holds no {EXPECTED_STP}. Set {setting('dataset.stp_root')}."
        return ParsedCorpus(
            recordings=[*labelled, *sides.values()],
            protocol=self,
            title=f"Switchboard layout at {escape_name(root.name)}",
            details={"unknown_labels": dict(unknown.most_common())},
            label_map={label: self._to_phone(label) for label in labels} | dropped,
            skipped=faults,
            training_error="" if labelled or faults else no_labels,
        )
