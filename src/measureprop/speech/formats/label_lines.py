"""Parsers of label files with one segment per line: TIMIT, HTK, MLF, Audacity, xlabel and CTM."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.segments import Segment
from measureprop.utils.checks import InputError

_TIME = re.compile(r"(-0|\+?\d+(?:[.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FULL_CONTEXT = re.compile(r"[^\^~]+[\^~][^-]+-([^+]+)\+[^=]+=.*")  # HTS: ll^l-c+r=rr@...
_TRIPHONE = re.compile(r"(?:(ax-h|[^-+]+)-)??(ax-h|[^-+]+)(?:\+(ax-h|[^-+]+))?")  # HTK: l-c+r
_OCTAL_BYTES = re.compile(r"(?:\\[0-3][0-7][0-7])+")


class Line(NamedTuple):
    """A line without surrounding spaces, and its number, counted from 1."""

    number: int
    text: str

    def fields(self, count: int) -> list[str]:
        """Split the line, and pad it with empty fields to at least `count`."""
        fields = self.text.split()
        return fields + [""] * (count - len(fields))

    def to_segment(self, path: Path, start: float, end: float, label: str, form: str) -> Segment:
        """Check the times that were parsed from this line, which should have the given `form`."""
        if not 0 <= start <= end < math.inf:
            raise self.error(path, f"'{form}' with times in order")
        return Segment(start, end, label)

    def error(self, path: Path, expected: str) -> InputError:
        return InputError(
            f"{path}, line {self.number}: expected {expected}; got {self.text[:60]!r}."
        )


def _parse_time(field: str) -> float:
    """Parse a time, or return NaN."""
    return float(field.replace(",", ".")) if _TIME.fullmatch(field) else math.nan


def starts_with_times(line: Line) -> bool:
    start, end, *_ = line.fields(2)
    return _parse_time(start) <= _parse_time(end)


def looks_like_ctm(line: Line) -> bool:
    fields = line.text.split()
    return len(fields) >= 5 and not math.isnan(_parse_time(fields[2]) + _parse_time(fields[3]))


def has_decimal_times(lines: list[Line]) -> bool:
    timed = (line for line in lines if not line.text.startswith("\\"))
    return any(re.search("[.,]", field) for line in timed for field in line.fields(2)[:2])


def _unescape(name: str) -> str:
    """Undo HTK's quoting of names, and its octal escapes for bytes beyond ASCII."""

    def decode(match: re.Match[str]) -> str:
        content = bytes(int(octal, 8) for octal in match[0].split("\\")[1:])
        return content.decode("utf-8", "backslashreplace")

    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1]
    return re.sub(r"^\\(?=['\"])", "", _OCTAL_BYTES.sub(decode, name))


def _states_to_models(rows: list[list[str]]) -> list[str]:
    """Label each state with its model. HVite names a model only on its first state's line."""
    models = []
    model = ""
    for fields in rows:
        names = [field for field in fields[3:] if math.isnan(_parse_time(field.removeprefix("-")))]
        if names:
            model = names[0]
        models.append(model or fields[2])
    return models


def _strip_contexts(labels: list[str]) -> list[str]:
    """Reduce triphones to their centre phones, and biphones too if their neighbours agree."""
    matches = [_TRIPHONE.fullmatch(label) for label in labels]
    pairs = zip(matches, labels, strict=True)
    parts = [match.groups() if match else (None, label, None) for match, label in pairs]
    centres = [None, *(centre for _, centre, _ in parts), None]
    has_triphones = any(left and right for left, _, right in parts)
    phones = []
    for index, (left, centre, right) in enumerate(parts):
        agrees = (left and left == centres[index]) or (right and right == centres[index + 2])
        full = _FULL_CONTEXT.fullmatch(labels[index])
        if full:
            phones.append(full[1])
        else:
            phones.append(str(centre) if has_triphones or agrees else labels[index])
    return phones


def parse_start_end_label(path: Path, lines: list[Line]) -> list[Segment]:
    """Parse lines of `start end label`, with any extra columns from HTK or Audacity."""
    texts = [line.text for line in lines]
    if "///" in texts:  # HTK separates N-best alternatives like this. The first is the best.
        lines = lines[: texts.index("///")]
    # Audacity writes a label's frequency range on a further line, which starts with a backslash.
    lines = [line for line in lines if not line.text.startswith("\\")]
    rows = [line.fields(3) for line in lines]
    labels = [fields[2] for fields in rows]
    if has_decimal_times(lines):
        for index, line in enumerate(lines):
            cells = line.text.split("\t")
            if len(cells) > 2 and cells[1].strip() == rows[index][1]:
                labels[index] = cells[2]
    else:
        if all(re.fullmatch(r"s\d+", label) for label in labels):
            labels = _states_to_models(rows) if rows and len(rows[0]) > 3 else labels
        labels = [re.sub(r"(?<=.)\[\d+\]$", "", _unescape(label)) for label in labels]
    return [
        line.to_segment(
            path, _parse_time(fields[0]), _parse_time(fields[1]), label, "start end label"
        )
        for line, fields, label in zip(lines, rows, _strip_contexts(labels), strict=True)
    ]


def parse_mlf(path: Path, lines: list[Line]) -> dict[str, list[Segment]]:
    """Parse the lines after an MLF's header into the segments of each file pattern."""
    entries: dict[str, list[Line]] = {}
    for line in lines:
        if "->" in line.text or "=>" in line.text:
            raise InputError(
                f"{path}, line {line.number}: entries that point to a folder aren't read; "
                "list the labels."
            )
        if line.text.startswith('"'):
            entry = entries.setdefault(_unescape(line.text).replace("\\", "/"), [])
        elif not entries:
            raise line.error(path, "a quoted file name")
        elif line.text != ".":
            entry.append(line)
    return {name: parse_start_end_label(path, entry) for name, entry in entries.items()}


def parse_xlabel(path: Path, lines: list[Line]) -> list[Segment]:
    """Parse the lines of `end colour label` that follow an xlabel header."""
    segments = []
    start = 0.0
    for line in lines:
        if line.text.startswith("#"):
            continue
        end, _colour, text = [*line.text.split(None, 2), "", ""][:3]
        words = re.sub(r"[\x00-\x1f]", " ", text.split(";")[0]).split()
        label = re.sub(r"(?<=.)\+\d$", "", words[0]) if words else ""  # without a stress mark
        segments.append(line.to_segment(path, start, _parse_time(end), label, "end colour label"))
        start = segments[-1].end
    return segments


def parse_ctm(path: Path, lines: list[Line]) -> dict[str, dict[str, list[Segment]]]:
    """Parse a CTM's lines into segments, by recording and then by channel."""
    recordings: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        name, channel, start, duration, label, *_ = line.fields(5)
        times = _parse_time(start), _parse_time(start) + _parse_time(duration)
        segment = line.to_segment(path, *times, label, "id channel start duration label")
        recordings[name][channel].append(segment)
    return recordings
