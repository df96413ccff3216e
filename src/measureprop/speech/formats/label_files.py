"""Reading a label file of any format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from measureprop.speech.formats import label_lines, textgrid
from measureprop.speech.formats.alignments import HTK_RATE, Alignment
from measureprop.speech.formats.label_lines import Line
from measureprop.speech.formats.label_tiers import read_elan_labels, read_textgrid_labels
from measureprop.speech.formats.segments import OUR_CTM_LINE, Segment, merge_speakers
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import Text, read_text

# Where a recording has several label files, the first of these suffixes wins.
ALIGNMENT_SUFFIXES: tuple[str, ...] = (".textgrid", ".eaf", ".phn", ".lab", ".xlabel", ".rec")
ALIGNMENT_SUFFIXES += (".ctm", ".mlf", ".phones", ".txt")
# If a file's only line starts with two integers that differ by less, they are words and not times.
MIN_SOLE_LABEL_STEPS = 1000


class UntimedTranscript(InputError):
    """A transcript without times, as forced aligners take them."""


def _of_channel(
    channels: dict[str, list[Segment]], wanted: int | str | None, where: str
) -> list[Segment]:
    """Select a CTM's channel. They are A, B, ... or count from 1, or from 0 if there is a 0."""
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


def _refuse_binary(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise InputError(f"{path} is a binary TextGrid. In Praat, save it as a text file.")


def is_audacity_export(path: Path) -> bool:
    """Tell Audacity's labels from the transcripts and notes that most .txt files are."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200).replace(b"\0", b"")
        return bool(re.match(rb"\W*\d+[.,]\d+\t\d+[.,]\d+(\t|\s*$)", start))
    return False


def _is_transcript(lines: list[Line]) -> bool:
    """Tell a .lab file of words, which may start with two numbers, from one of labels."""
    if len(lines) == 1 and (
        numbers := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})(\s.*)?", lines[0].text)
    ):
        start, end, rest = int(numbers[1]), int(numbers[2]), (numbers[3] or "").split()
        n_words = len(list(takewhile(lambda word: not re.match(r"[\d-]", word), rest)))
        is_one_label = start == 0 and n_words == len(rest) == 1
        return n_words > 1 or not (is_one_label or end - start >= MIN_SOLE_LABEL_STEPS)
    n_timed = sum(bool(re.match(r"-?\d\S*\s+-?\d", line.text)) for line in lines)
    is_ctm = all(
        label_lines.looks_like_ctm(line) and re.search(r"\d\.\d", line.text) for line in lines
    )
    return not (2 * n_timed >= len(lines) or is_ctm)


def _of_text(
    text: Text,
    path: Path,
    tier: str | None,
    transcript_tiers: Sequence[str],
    channel: int | str | None,
) -> list[Alignment]:
    numbered = enumerate(text.content.split("\n"), start=1)
    lines = [Line(number, line.strip()) for number, line in numbered]
    lines = [line for line in lines if line.text and not line.text.startswith(";;")]
    texts = [line.text for line in lines]
    suffix = path.suffix.lower()
    if not lines:
        return [Alignment(path, [], 1)]
    if textgrid.is_textgrid(texts[0]):
        return [read_textgrid_labels(text, path, tier, transcript_tiers)]
    if texts[0] == "#!MLF!#":
        entries = label_lines.mlf_entries(path, lines[1:])
        return [Alignment(path, segments, HTK_RATE, name) for name, segments in entries.items()]
    if suffix == ".lab" and "#" not in texts and _is_transcript(lines):
        raise UntimedTranscript(
            f"{path} has no times: expected 'start end label' on line {lines[0].number}."
        )
    if "#" in texts:
        return [Alignment(path, label_lines.xlabel_segments(path, lines[texts.index("#") :]), 1)]
    # A CTM's id and channel can be numbers, and so can an HTK label and its score.
    could_be_htk = suffix != ".ctm" and all(map(label_lines.starts_with_times, lines))
    if label_lines.looks_like_ctm(lines[0]) and not could_be_htk:
        is_ours = path.name == "phones.ctm" and all(map(OUR_CTM_LINE.fullmatch, texts))
        entries = {
            name: _of_channel(channels, channel, f"{path} ({name})")
            for name, channels in label_lines.ctm_entries(path, lines).items()
        }
        return [
            Alignment(path, s, 1, name, is_unmarked_export=is_ours) for name, s in entries.items()
        ]
    rate = 1 if label_lines.has_decimal_times(lines) else None
    return [Alignment(path, label_lines.start_end_segments(path, lines), rate)]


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
    if path.suffix.lower() == ".eaf":
        return [read_elan_labels(path, tier, transcript_tiers)]
    _refuse_binary(path)
    text = read_text(path, encoding)
    alignments = _of_text(text, path, tier, transcript_tiers, channel)
    for alignment in alignments:
        alignment.encoding = text.encoding
    return alignments
