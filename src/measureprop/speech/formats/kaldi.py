"""Transcripts of many recordings in one file: Kaldi's `text`, and LibriSpeech's `.trans.txt`."""

import math
import re
from collections import defaultdict
from pathlib import Path

from measureprop.speech.formats.audio import AUDIO_SUFFIXES
from measureprop.speech.formats.segments import OPEN_END
from measureprop.speech.formats.transcripts import Passage, read_transcript
from measureprop.utils.checks import InputError

_FILE_NAME = re.compile(r"text(\.txt)?|.*\.trans\.txt|transcript(ion)?s?\.txt", re.IGNORECASE)
_AUDIO = f"(?i:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})"


def is_kaldi_text(path: Path) -> bool:
    return bool(_FILE_NAME.fullmatch(path.name))


def read_table(path: Path, encoding: str | None) -> dict[str, str]:
    """Read a Kaldi table, which has an id and its value on each line."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_transcript(path, encoding).split("\n"), start=1):
        if fields := line.split(None, 1):
            value = "".join(fields[1:]).strip()
            if table.setdefault(fields[0], value) != value:
                raise InputError(f"{path}, line {number}: the id {fields[0]!r} is listed twice.")
    return table


def read_audio_paths(text_path: Path, encoding: str | None) -> dict[str, str]:
    """Return the audio file of each recording in the `wav.scp` beside a text, if there is one.

    An entry may be a command that writes the audio. It is never run, only searched for a file.
    """
    path = text_path.with_name("wav.scp")
    paths = {}
    for recording, source in (read_table(path, encoding) if path.is_file() else {}).items():
        pattern = rf""""(.+?{_AUDIO})"|'(.+?{_AUDIO})'|(\S+{_AUDIO})(?!\S)"""
        match = re.search(pattern, source) if source.endswith("|") else None
        paths[recording] = (match[match.lastindex or 0] if match else source).replace("\\", "/")
    return paths


def _parse_segment(path: Path, utterance: str, value: str) -> tuple[str, tuple[float, float]]:
    try:
        recording, *times = value.split()[:3]
        start, end = map(float, times)
    except ValueError:
        start = end = math.nan
    end = OPEN_END if end == -1 else end  # Kaldi's mark for the end of the recording
    if not 0 <= start < end:
        raise InputError(
            f"{path}: expected 'utterance recording start end' with times in order; "
            f"got {f'{utterance} {value}'[:60]!r}."
        )
    return recording, (start, end)


def read_kaldi_text(path: Path, encoding: str | None) -> dict[str, list[Passage]]:
    """Read each recording's passages. A file `segments` beside the text gives their times."""
    segments_path = path.with_name("segments")
    segments = read_table(segments_path, encoding) if segments_path.is_file() else {}
    passages = defaultdict(list)
    for utterance, text in read_table(path, encoding).items():
        recording, span = utterance, None
        if utterance in segments:
            recording, span = _parse_segment(segments_path, utterance, segments[utterance])
        passages[recording].append(Passage(text, span))
    if not passages:
        raise InputError(f"{path} is empty.")
    return passages
