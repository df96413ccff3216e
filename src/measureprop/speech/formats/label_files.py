"""Reading label files, whose format is detected from their content.

This module parses those with one segment per line: TIMIT, HTK, MLF, Audacity, xlabel and CTM. It
passes TextGrids and ELAN files on to `label_tiers`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.alignments import HTK_RATE, Alignment
from measureprop.speech.formats.label_tiers import read_elan_labels, read_textgrid_labels
from measureprop.speech.formats.segments import EXPORTED_CTM_LINE, Segment, merge_speakers
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import read_text

# If a recording has several label files, the one whose suffix comes first here is used.
ALIGNMENT_SUFFIXES = tuple(".textgrid .eaf .phn .lab .xlabel .rec .ctm .mlf .phones .txt".split())  # noqa: SIM905
_TIME = re.compile(r"(-0|\+?\d+(?:[.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECIMAL_TIMES = re.compile(r"(\S+\s+)?\S*[.,]")  # a point or a comma in the first two fields
_FULL_CONTEXT = re.compile(r"[^\^~]+[\^~][^-]+-([^+]+)\+[^=]+=.*")  # HTS: ll^l-c+r=rr@...
_TRIPHONE = re.compile(r"(?:(ax-h|[^-+]+)-)??(ax-h|[^-+]+)(?:\+(ax-h|[^-+]+))?")  # HTK: l-c+r
_OCTAL_BYTES = re.compile(r"(?:\\[0-3][0-7][0-7])+")
# If a file's only line starts with two integers that differ by under 1,000, they are spoken numbers
# and not times.
MIN_SINGLE_LABEL_TICKS = 1000


class UntimedTranscript(InputError):
    """A .lab file holds a transcript without times, such as forced aligners take as input."""


class _Line(NamedTuple):
    """A line without surrounding spaces. Its file and number are for error messages."""

    path: Path
    number: int
    text: str

    def fields(self, count: int) -> list[str]:
        """Split the line, and pad it with empty fields to at least `count`."""
        fields = self.text.split()
        return fields + [""] * (count - len(fields))

    def to_segment(self, start: float, end: float, label: str, form: str) -> Segment:
        """Check the times that were parsed from this line, which should have the given `form`."""
        if not 0 <= start <= end < math.inf:
            raise self.error(f"expected '{form}' with times in order; got {self.text[:60]!r}")
        return Segment(start, end, label)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {problem}.")


def _parse_time(field: str) -> float:
    """Parse a time, or return NaN."""
    return float(field.replace(",", ".")) if _TIME.fullmatch(field) else math.nan


def _looks_like_ctm(line: _Line) -> bool:
    fields = line.text.split()
    return len(fields) >= 5 and not math.isnan(_parse_time(fields[2]) + _parse_time(fields[3]))


def _has_decimal_times(lines: list[_Line]) -> bool:
    timed = (line.text for line in lines if not line.text.startswith("\\"))
    return any(map(_DECIMAL_TIMES.match, timed))


def _unescape(name: str) -> str:
    """Undo HTK's quoting of names, and its octal escapes for bytes beyond ASCII."""

    def decode(match: re.Match[str]) -> str:
        content = bytes(int(octal, 8) for octal in match[0].split("\\")[1:])
        return content.decode("utf-8", "backslashreplace")

    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1]
    return re.sub(r"^\\(?=['\"])", "", _OCTAL_BYTES.sub(decode, name))


def _label_states_by_phone(rows: list[list[str]]) -> list[str]:
    """Label each HMM state with its phone, which HVite names only on the first state's line."""
    labels, phone = [], ""
    for fields in rows:
        names = (field for field in fields[3:] if math.isnan(_parse_time(field.removeprefix("-"))))
        phone = next(names, phone)
        labels.append(phone or fields[2])
    return labels


def _strip_contexts(labels: list[str]) -> list[str]:
    """Reduce triphones to their centre phones, and biphones too if their neighbours agree."""
    if not any("-" in label or "+" in label for label in set(labels)):
        return labels
    matches = [_TRIPHONE.fullmatch(label) for label in labels]
    pairs = zip(matches, labels, strict=True)
    parts = [match.groups() if match else (None, label, None) for match, label in pairs]
    centres = [None, *(centre for _, centre, _ in parts), None]
    has_triphones = any(left and right for left, _, right in parts)
    phones = []
    for index, (left, centre, right) in enumerate(parts):
        agrees = (left and left == centres[index]) or (right and right == centres[index + 2])
        if full := _FULL_CONTEXT.fullmatch(labels[index]):
            phones.append(full[1])
        else:
            phones.append(str(centre) if has_triphones or agrees else labels[index])
    return phones


def _parse_start_end_label(lines: list[_Line]) -> list[Segment]:
    """Parse lines of `start end label`, with any extra columns from HTK or Audacity."""
    texts = [line.text for line in lines]
    if "///" in texts:  # HTK separates N-best alternatives like this. The first is the best.
        lines = lines[: texts.index("///")]
    # Audacity writes a label's frequency range on a further line, which starts with a backslash.
    lines = [line for line in lines if not line.text.startswith("\\")]
    rows = [line.fields(3) for line in lines]
    labels = [fields[2] for fields in rows]
    if _has_decimal_times(lines):  # Audacity separates fields by tabs, so a label may hold spaces.
        for index, line in enumerate(lines):
            cells = line.text.split("\t")
            if len(cells) > 2 and cells[1].strip() == rows[index][1]:
                labels[index] = cells[2]
    else:
        if rows and len(rows[0]) > 3 and all(re.fullmatch(r"s\d+", label) for label in labels):
            labels = _label_states_by_phone(rows)
        names = {label: re.sub(r"(?<=.)\[\d+\]$", "", _unescape(label)) for label in set(labels)}
        labels = [names[label] for label in labels]
    return [
        line.to_segment(_parse_time(fields[0]), _parse_time(fields[1]), label, "start end label")
        for line, fields, label in zip(lines, rows, _strip_contexts(labels), strict=True)
    ]


def _parse_mlf(lines: list[_Line]) -> dict[str, list[Segment]]:
    """Parse the lines after an MLF's header into the segments of each file pattern."""
    entries: dict[str, list[_Line]] = {}
    for line in lines:
        if "->" in line.text or "=>" in line.text:
            raise line.error("entries that point to a folder aren't read; list the labels")
        if line.text.startswith('"'):
            entry = entries.setdefault(_unescape(line.text).replace("\\", "/"), [])
        elif not entries:
            raise line.error(f"expected a quoted file name; got {line.text[:60]!r}")
        elif line.text != ".":
            entry.append(line)
    return {name: _parse_start_end_label(entry) for name, entry in entries.items()}


def _parse_xlabel(lines: list[_Line]) -> list[Segment]:
    """Parse the lines of `end colour label` that follow an xlabel header."""
    segments, start = [], 0.0
    for line in lines:
        if line.text.startswith("#"):
            continue
        end, _colour, text = [*line.text.split(None, 2), "", ""][:3]
        words = re.sub(r"[\x00-\x1f]", " ", text.split(";")[0]).split()
        label = re.sub(r"(?<=.)\+\d$", "", words[0]) if words else ""  # without a stress mark
        segments.append(line.to_segment(start, _parse_time(end), label, "end colour label"))
        start = segments[-1].end
    return segments


def _parse_ctm(lines: list[_Line]) -> dict[str, dict[str, list[Segment]]]:
    """Parse a CTM's lines into segments, by recording and then by channel."""
    recordings: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        name, channel, start, duration, label, *_ = line.fields(5)
        times = _parse_time(start), _parse_time(start) + _parse_time(duration)
        segment = line.to_segment(*times, label, "id channel start duration label")
        recordings[name][channel].append(segment)
    return recordings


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
    return [segment for key in names if key.lower() == name for segment in channels[key]]


def is_audacity_export(path: Path) -> bool:
    """Return whether a .txt file holds Audacity's labels, and not a transcript or notes."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200).replace(b"\0", b"")
        return bool(re.match(rb"\W*\d+[.,]\d+\t\d+[.,]\d+(\t|\s*$)", start))
    return False


def _is_transcript(lines: list[_Line]) -> bool:
    """Return whether a .lab file holds words and not labels. Words may start with two numbers."""
    if len(lines) == 1 and (
        numbers := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})(\s.*)?", lines[0].text)
    ):
        start, end, rest = int(numbers[1]), int(numbers[2]), (numbers[3] or "").split()
        n_words = len(list(takewhile(lambda word: not re.match(r"[\d-]", word), rest)))
        is_one_label = start == 0 and n_words == len(rest) == 1
        return n_words > 1 or not (is_one_label or end - start >= MIN_SINGLE_LABEL_TICKS)
    n_timed = sum(bool(re.match(r"-?\d\S*\s+-?\d", line.text)) for line in lines)
    is_ctm = all(_looks_like_ctm(line) and re.search(r"\d\.\d", line.text) for line in lines)
    return not (2 * n_timed >= len(lines) or is_ctm)


def _parse_lines(path: Path, lines: list[_Line], channel: int | str | None) -> list[Alignment]:
    """Detect the format from the content, because tools use the suffixes loosely, and parse it."""
    texts, suffix = [line.text for line in lines], path.suffix.lower()
    if not lines:
        return [Alignment(path, [], 1)]
    if texts[0] == "#!MLF!#":
        return [Alignment(path, s, HTK_RATE, name) for name, s in _parse_mlf(lines[1:]).items()]
    if "#" in texts:
        return [Alignment(path, _parse_xlabel(lines[texts.index("#") :]), 1)]
    if suffix == ".lab" and _is_transcript(lines):
        raise UntimedTranscript(
            f"{path} has no times: expected 'start end label' on line {lines[0].number}."
        )
    # A CTM's id and channel can be numbers, and so can an HTK label and its score.
    times = (map(_parse_time, line.fields(2)[:2]) for line in lines)
    if not _looks_like_ctm(lines[0]) or (suffix != ".ctm" and all(a <= b for a, b in times)):
        rate = 1 if _has_decimal_times(lines) else None
        return [Alignment(path, _parse_start_end_label(lines), rate)]
    is_export = path.name == "phones.ctm" and all(map(EXPORTED_CTM_LINE.fullmatch, texts))
    alignments = []
    for name, channels in _parse_ctm(lines).items():
        segments = _select_channel(channels, channel, f"{path} ({name})")
        alignments.append(Alignment(path, segments, 1, name, is_unmarked_export=is_export))
    return alignments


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
    with suppress(OSError), path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise InputError(f"{path} is a binary TextGrid. In Praat, save it as a text file.")
    text = read_text(path, encoding)
    numbered = enumerate(map(str.strip, text.content.split("\n")), start=1)
    lines = [_Line(path, n, line) for n, line in numbered if line and not line.startswith(";;")]
    if lines and re.search("ooTextFile|Praat chronological TextGrid", lines[0].text):
        return [read_textgrid_labels(text, path, tier, transcript_tiers)]
    alignments = _parse_lines(path, lines, channel)
    for alignment in alignments:
        alignment.encoding = text.encoding
    return alignments
