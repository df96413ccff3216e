"""The table of label formats, and the detection of a text file's format from its content.

To add a format, write a parser that returns `Segment`s, wrap them in an `Alignment`, and add that
reader to `LABEL_READERS` under the format's suffix.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats import label_lines, textgrid
from measureprop.speech.formats.alignments import HTK_RATE, Alignment
from measureprop.speech.formats.label_lines import Line
from measureprop.speech.formats.label_tiers import read_elan_labels, read_textgrid_labels
from measureprop.speech.formats.segments import OUR_CTM_LINE, Segment, merge_speakers
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import Text, read_text

# If a file's only line starts with two integers that differ by under 1,000, they are spoken numbers
# and not times.
MIN_SINGLE_LABEL_TICKS = 1000


class UntimedTranscript(InputError):
    """A .lab file holds a transcript without times, such as forced aligners take as input."""


class ReadOptions(NamedTuple):
    """The user's settings that say which part of a label file to read, and how."""

    tier: str | None
    transcript_tiers: Sequence[str]
    channel: int | str | None
    encoding: str | None


def _select_channel(
    channels: dict[str, list[Segment]], wanted: int | str | None, where: str
) -> list[Segment]:
    """Select a CTM's channel. Channels are named A, B, ... or 1, 2, ... or 0, 1, ..."""
    names = sorted(channels)
    is_lettered = all(re.fullmatch("[A-Ha-h]", name) for name in names)
    if wanted == "mix" or (len(names) == 1 and (wanted is None or not is_lettered)):
        return merge_speakers(list(channels.values()))
    if not isinstance(wanted, int) or not (is_lettered or all(map(str.isdecimal, names))):
        raise InputError(
            f"{where} has the channels {', '.join(names)}. Choose one with "
            f"{setting('dataset.channel')}: 0 for A or 1, 1 for B or 2, or mix."
        )
    name = chr(ord("a") + wanted) if is_lettered else str(wanted if "0" in names else wanted + 1)
    return [segment for own in names if own.lower() == name for segment in channels[own]]


def _reject_binary_textgrid(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise InputError(f"{path} is a binary TextGrid. In Praat, save it as a text file.")


def is_audacity_export(path: Path) -> bool:
    """Return whether a .txt file holds Audacity's labels, and not a transcript or notes."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200).replace(b"\0", b"")
        return bool(re.match(rb"\W*\d+[.,]\d+\t\d+[.,]\d+(\t|\s*$)", start))
    return False


def _is_transcript(lines: list[Line]) -> bool:
    """Return whether a .lab file holds words and not labels. Words may start with two numbers."""
    if len(lines) == 1 and (
        numbers := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})(\s.*)?", lines[0].text)
    ):
        start, end, rest = int(numbers[1]), int(numbers[2]), (numbers[3] or "").split()
        n_words = len(list(takewhile(lambda word: not re.match(r"[\d-]", word), rest)))
        is_one_label = start == 0 and n_words == len(rest) == 1
        return n_words > 1 or not (is_one_label or end - start >= MIN_SINGLE_LABEL_TICKS)
    n_timed = sum(bool(re.match(r"-?\d\S*\s+-?\d", line.text)) for line in lines)
    is_ctm = all(
        label_lines.looks_like_ctm(line) and re.search(r"\d\.\d", line.text) for line in lines
    )
    return not (2 * n_timed >= len(lines) or is_ctm)


def _parse_text(text: Text, path: Path, options: ReadOptions) -> list[Alignment]:
    numbered = enumerate(text.content.split("\n"), start=1)
    lines = [Line(number, line.strip()) for number, line in numbered]
    lines = [line for line in lines if line.text and not line.text.startswith(";;")]
    texts = [line.text for line in lines]
    suffix = path.suffix.lower()
    if not lines:
        return [Alignment(path, [], 1)]
    if textgrid.is_textgrid(texts[0]):
        return [read_textgrid_labels(text, path, options.tier, options.transcript_tiers)]
    if texts[0] == "#!MLF!#":
        entries = label_lines.parse_mlf(path, lines[1:])
        return [Alignment(path, segments, HTK_RATE, name) for name, segments in entries.items()]
    if suffix == ".lab" and "#" not in texts and _is_transcript(lines):
        raise UntimedTranscript(
            f"{path} has no times: expected 'start end label' on line {lines[0].number}."
        )
    if "#" in texts:
        return [Alignment(path, label_lines.parse_xlabel(path, lines[texts.index("#") :]), 1)]
    # A CTM's id and channel can be numbers, and so can an HTK label and its score.
    could_be_htk = suffix != ".ctm" and all(map(label_lines.starts_with_times, lines))
    if label_lines.looks_like_ctm(lines[0]) and not could_be_htk:
        is_ours = path.name == "phones.ctm" and all(map(OUR_CTM_LINE.fullmatch, texts))
        entries = {
            name: _select_channel(channels, options.channel, f"{path} ({name})")
            for name, channels in label_lines.parse_ctm(path, lines).items()
        }
        return [
            Alignment(path, s, 1, name, is_unmarked_export=is_ours) for name, s in entries.items()
        ]
    rate = 1 if label_lines.has_decimal_times(lines) else None
    return [Alignment(path, label_lines.parse_start_end_label(path, lines), rate)]


def _read_by_content(path: Path, options: ReadOptions) -> list[Alignment]:
    """Read any plain-text format. Tools use these suffixes so loosely that the content decides."""
    _reject_binary_textgrid(path)
    text = read_text(path, options.encoding)
    alignments = _parse_text(text, path, options)
    for alignment in alignments:
        alignment.encoding = text.encoding
    return alignments


def _read_elan(path: Path, options: ReadOptions) -> list[Alignment]:
    return [read_elan_labels(path, options.tier, options.transcript_tiers)]


# If a recording has several label files, the one whose suffix comes first here is used.
LABEL_READERS: dict[str, Callable[[Path, ReadOptions], list[Alignment]]] = {
    ".textgrid": _read_by_content,  # Praat
    ".eaf": _read_elan,  # ELAN
    ".phn": _read_by_content,  # TIMIT
    ".lab": _read_by_content,  # HTK, HTS and Festival
    ".xlabel": _read_by_content,  # ESPS
    ".rec": _read_by_content,  # HTK's recogniser
    ".ctm": _read_by_content,  # NIST and Kaldi
    ".mlf": _read_by_content,  # HTK's master label file
    ".phones": _read_by_content,  # Buckeye
    ".txt": _read_by_content,  # Audacity
}
ALIGNMENT_SUFFIXES = tuple(LABEL_READERS)


def read_alignments(
    path: Path,
    tier: str | None = None,
    *,
    channel: int | str | None = None,
    encoding: str | None = None,
    transcript_tiers: Sequence[str] = (),
) -> list[Alignment]:
    """Read a label file's alignment or, from an MLF or a CTM, one for each recording.

    The `transcript_tiers` are never taken for the labels.
    """
    read = LABEL_READERS.get(path.suffix.lower(), _read_by_content)
    return read(path, ReadOptions(tier, transcript_tiers, channel, encoding))
