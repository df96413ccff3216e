"""Finding each recording's transcript: in a tier, in subtitles or in a text file."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from measureprop.speech.corpus.matching import Matches, RecordingIndex
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.elan import read_elan_tiers
from measureprop.speech.formats.label_files import is_audacity_export
from measureprop.speech.formats.text_tiers import holds_text, is_named, split_name
from measureprop.speech.formats.textgrid import Tier
from measureprop.speech.formats.transcripts import (
    SUBTITLE_SUFFIXES,
    Passage,
    extract_passages,
    has_cues,
    is_kaldi_text,
    parse_plain_transcript,
    read_audio_paths,
    read_kaldi_text,
    read_subtitles,
    read_transcript,
    separate_overlaps,
)
from measureprop.speech.formats.words import decode_trigraphs
from measureprop.speech.recording import Recording, Transcript
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import join_names

UNREAD_TRANSCRIPTS = frozenset(
    ".ass .cha .doc .docx .exb .flextext .odt .rtf .sbv .ssa .stm .trs .ttml".split()  # noqa: SIM905
)
logger = logging.getLogger(__name__)


def _rank_file(path: Path) -> tuple[int, int, bool, int]:
    """Return a sort key that puts files with times first, except that a.txt precedes a.fr.srt."""
    suffix = path.suffix.lower()
    if is_kaldi_text(path):  # A data folder's own text precedes those of its split* folders.
        return 1 if path.with_name("segments").is_file() else 3, len(path.parts), False, 0
    kind = 0 if suffix == ".eaf" else 2
    return kind, len(path.suffixes), suffix not in SUBTITLE_SUFFIXES, len(path.name)


def _may_be_transcript(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return not is_audacity_export(path)
    return suffix in (".eaf", *SUBTITLE_SUFFIXES) or is_kaldi_text(path)


def _find_owner(path: Path, index: RecordingIndex) -> str | None:
    with suppress(InputError):  # A file that fits two recordings equally is ignored.
        return index.find(path)
    return None


@dataclass
class TranscriptFinder:
    """Sets the `transcript` of each recording of a corpus that has one."""

    root: Path
    recordings: dict[str, Recording]
    matches: Matches
    label_tier: str | None
    transcript_tiers: Sequence[str]
    encoding: str | None
    _faults: dict[str, str] = field(default_factory=dict)
    _tiers_seen: dict[str, Tier] = field(default_factory=dict)

    def _list_speakers_without_text(self, name: str) -> set[str]:
        """Return the speakers who have a tier of phones, but no part in the transcript so far."""
        grid, transcript = self.recordings[name].textgrid, self.recordings[name].transcript
        named = {passage.speaker for passage in transcript.passages} if transcript else {""}
        return set(grid.speakers) - named - {""} if grid and "" not in named else set()

    def _add(
        self, name: str, passages: list[Passage], path: Path, *, in_textgrid: bool = False
    ) -> None:
        if not passages:
            return
        self.matches.unused.pop(path, None)
        recording, speakers = self.recordings[name], {p.speaker for p in passages if in_textgrid}
        if earlier := recording.transcript:
            # If one speaker's words were corrected in an export, the others keep this file's text.
            missing = self._list_speakers_without_text(name)
            if not (added := [passage for passage in passages if passage.speaker in missing]):
                return
            passages = [*earlier.passages, *earlier.overlapped, *added]
            speakers = earlier.textgrid_speakers
        recording.transcript = Transcript(*separate_overlaps(passages), speakers)
        self._faults.pop(name, None)

    def _read_tiers(self, tiers: list[Tier], path: Path) -> list[Passage]:
        self._tiers_seen |= {tier.name: tier for tier in tiers}
        wanted = self.transcript_tiers
        if self.label_tier and not wanted:  # Use the text of the label tier's speaker only.
            speaker = split_name(self.label_tier)[0]
            tiers = [tier for tier in tiers if not is_named(tier, [self.label_tier])]
            tiers = [t for t in tiers if not speaker or speaker in (t.name, split_name(t.name)[0])]
        if wanted and any(map(holds_text, tiers)) and not any(is_named(t, wanted) for t in tiers):
            raise InputError(
                f"{path} has no tier {join_names(wanted)}, only {[t.name for t in tiers]}."
            )
        try:
            return extract_passages(tiers, wanted)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _add_textgrid(self, name: str, alignment: Alignment) -> None:
        if not alignment.grid or self.recordings[name].transcript:
            return
        tiers = [tier for tier in alignment.grid.tiers if tier.name not in alignment.tier_names]
        passages = self._read_tiers(tiers, alignment.path)
        decoded = [passage._replace(text=decode_trigraphs(passage.text)) for passage in passages]
        self._add(name, decoded, alignment.path, in_textgrid=True)

    def _read_own_file(self, name: str, path: Path) -> list[Passage]:
        """Read a file that belongs to one recording."""
        if path.suffix.lower() == ".eaf":
            return self._read_tiers(read_elan_tiers(path), path)
        content = read_transcript(path, self.encoding)
        if path.suffix.lower() in SUBTITLE_SUFFIXES or has_cues(content):
            return read_subtitles(content, path)
        return [parse_plain_transcript(content, self.recordings[name].path)]

    def _add_own_file(self, name: str, path: Path, files_of_name: list[Path]) -> None:
        if self.recordings[name].transcript and not self._list_speakers_without_text(name):
            return
        if path.suffix.lower() in SUBTITLE_SUFFIXES:  # such as a.en.srt and a.fr.srt
            versions = [p for p in files_of_name if _rank_file(p)[:3] == _rank_file(path)[:3]]
            if len({version.stem for version in versions}) > 1:
                raise InputError(
                    f"{join_names(list(map(str, versions)))} may be in different languages. "
                    f"Rename the spoken one to {PurePosixPath(name).name}{path.suffix}."
                )
        self._add(name, self._read_own_file(name, path), path)

    def _add_kaldi_text(self, path: Path, index: RecordingIndex) -> None:
        passages = read_kaldi_text(path, self.encoding)
        audio_paths = read_audio_paths(path, self.encoding)
        ids_by_name = defaultdict(list)
        for own_id in passages:
            name = index.find(path, audio_paths.get(own_id, own_id))
            ids_by_name[name or index.find(path, own_id) or ""].append(own_id)
        unmatched = ids_by_name.pop("", [])
        if 2 * len(unmatched) > len(passages):
            message = "%d of the %d recordings in %s match no audio, such as %s."
            logger.warning(message, len(unmatched), len(passages), path, unmatched[0])
        for name, ids in ids_by_name.items():
            if len(ids) == 1:
                self._add(name, passages[ids[0]], path)
            elif not self.recordings[name].transcript:
                audio = self.recordings[name].path
                self._faults[name] = f"{path}: {join_names(ids)} all stand for {audio}. Keep one."

    def _warn_of_unread(self, files: list[Path], index: RecordingIndex) -> None:
        paths = (path for path in files if path.suffix.lower() in UNREAD_TRANSCRIPTS)
        owners = {path: _find_owner(path, index) for path in paths}
        unread = [p for p, name in owners.items() if name and not self.recordings[name].transcript]
        if unread:
            logger.warning(
                "%d transcript(s) are in formats that aren't read, such as %s. "
                "Save them as plain text, subtitles, TextGrids or ELAN files.",
                len(unread),
                unread[0],
            )

    def find(self, files: list[Path]) -> dict[str, str]:
        """Read the transcripts among the files. One with times is preferred to one without.

        Returns the error of each transcript that could not be read, by its recording or file.
        """
        for name, alignment in (*self.matches.alignments.items(), *self.matches.templates.items()):
            try:
                self._add_textgrid(name, alignment)
            except InputError as error:
                self._faults[name] = str(error)

        paths = sorted([*self.matches.untimed, *filter(_may_be_transcript, files)], key=_rank_file)
        index = RecordingIndex(self.root, self.recordings, paths)
        owners = {path: _find_owner(path, index) for path in paths}
        files_by_name = defaultdict(list)
        for path, owner in owners.items():
            files_by_name[owner].append(path)
        for path, owner in owners.items():
            try:
                if is_kaldi_text(path) and (not owner or len(path.suffixes) > 1):
                    self._add_kaldi_text(path, index)
                elif owner:
                    self._add_own_file(owner, path, files_by_name[owner])
                elif path.suffix.lower() in SUBTITLE_SUFFIXES:
                    self.matches.unused[path].append(("match no audio", index.relative(path)))
            except InputError as error:
                self._faults.setdefault(owner or index.relative(path), str(error))

        self._warn_of_unread(files, index)
        wanted = self.transcript_tiers
        if wanted and not any(is_named(tier, wanted) for tier in self._tiers_seen.values()):
            raise InputError(
                f"No TextGrid or ELAN file under {self.root} has the tier {join_names(wanted)} "
                f"that {setting('dataset.transcript_tier')} names. "
                f"They have: {join_names(list(self._tiers_seen)) or 'none'}."
            )
        return self._faults
