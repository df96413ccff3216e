"""Label files with a segment on each line: TIMIT, HTK, MLF, Audacity, xlabel and CTM."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.segments import Segment
from measureprop.utils.checks import InputError

_TIME = re.compile(r"(-0|\+?\d+(?:[.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FULL_CONTEXT = re.compile(r"[^\^~]+[\^~][^-]+-([^+]+)\+[^=]+=.*")  # HTS: ll^l-c+r=rr@...
_IN_CONTEXT = re.compile(r"(?:(ax-h|[^-+]+)-)??(ax-h|[^-+]+)(?:\+(ax-h|[^-+]+))?")  # HTK: l-c+r
_OCTAL_BYTES = re.compile(r"(?:\\[0-3][0-7][0-7])+")


class Line(NamedTuple):
    """A stripped line, and its number from 1."""

    number: int
    text: str

    def fields(self, count: int) -> list[str]:
        """Split the line, and pad it with empty fields to at least `count`."""
        fields = self.text.split()
        return fields + [""] * (count - len(fields))


def _time(field: str) -> float:
    """Parse a time, or return NaN."""
    return float(field.replace(",", ".")) if _TIME.fullmatch(field) else math.nan


def starts_with_times(line: Line) -> bool:
    start, end, *_ = line.fields(2)
    return _time(start) <= _time(end)


def looks_like_ctm(line: Line) -> bool:
    fields = line.text.split()
    return len(fields) >= 5 and not math.isnan(_time(fields[2]) + _time(fields[3]))


def has_decimal_times(lines: list[Line]) -> bool:
    timed = (line for line in lines if not line.text.startswith("\\"))
    return any(re.search("[.,]", field) for line in timed for field in line.fields(2)[:2])


def _segment(path: Path, line: Line, start: float, end: float, label: str, form: str) -> Segment:
    if not 0 <= start <= end < math.inf:
        raise InputError(
            f"{path}, line {line.number}: expected '{form}' with times in order; "
            f"got {line.text[:60]!r}."
        )
    return Segment(start, end, label)


def _unescaped(name: str) -> str:
    """Undo HTK's quoting of names, and its octal escapes for bytes beyond ASCII."""

    def decoded(match: re.Match[str]) -> str:
        content = bytes(int(octal, 8) for octal in match[0].split("\\")[1:])
        return content.decode("utf-8", "backslashreplace")

    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1]
    return re.sub(r"^\\(?=['\"])", "", _OCTAL_BYTES.sub(decoded, name))


def _models_of_states(rows: list[list[str]]) -> list[str]:
    """HVite's state alignments name each model once, after its first state and that one's score."""
    models = []
    model = ""
    for fields in rows:
        names = [field for field in fields[3:] if math.isnan(_time(field.removeprefix("-")))]
        if names:
            model = names[0]
        models.append(model or fields[2])
    return models


def _centre_phones(labels: list[str]) -> list[str]:
    """Reduce triphones to their centres, and biphones too if the adjacent labels confirm them."""
    matches = [_IN_CONTEXT.fullmatch(label) for label in labels]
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


def start_end_segments(path: Path, lines: list[Line]) -> list[Segment]:
    """Parse `start end label`, and whatever HTK or Audacity add to that."""
    texts = [line.text for line in lines]
    if "///" in texts:  # HTK's alternatives: the first is the best
        lines = lines[: texts.index("///")]
    lines = [line for line in lines if not line.text.startswith("\\")]  # Audacity's frequencies
    rows = [line.fields(3) for line in lines]
    labels = [fields[2] for fields in rows]
    if has_decimal_times(lines):
        for index, line in enumerate(lines):
            cells = line.text.split("\t")
            if len(cells) > 2 and cells[1].strip() == rows[index][1]:
                labels[index] = cells[2]
    else:
        if all(re.fullmatch(r"s\d+", label) for label in labels):
            labels = _models_of_states(rows) if rows and len(rows[0]) > 3 else labels
        labels = [re.sub(r"(?<=.)\[\d+\]$", "", _unescaped(label)) for label in labels]
    return [
        _segment(path, line, _time(fields[0]), _time(fields[1]), label, "start end label")
        for line, fields, label in zip(lines, rows, _centre_phones(labels), strict=True)
    ]


def mlf_entries(path: Path, lines: list[Line]) -> dict[str, list[Segment]]:
    """Parse the segments of each file pattern, from the lines after the header."""
    entries: dict[str, list[Line]] = {}
    for line in lines:
        if "->" in line.text or "=>" in line.text:
            raise InputError(
                f"{path}, line {line.number}: entries that point to a folder aren't read; "
                "list the labels."
            )
        if line.text.startswith('"'):
            entry = entries.setdefault(_unescaped(line.text).replace("\\", "/"), [])
        elif not entries:
            raise InputError(
                f"{path}, line {line.number}: expected a quoted file name; got {line.text[:60]!r}."
            )
        elif line.text != ".":
            entry.append(line)
    return {name: start_end_segments(path, entry) for name, entry in entries.items()}


def xlabel_segments(path: Path, lines: list[Line]) -> list[Segment]:
    """Parse `end colour label`, from the lines after the header."""
    segments = []
    start = 0.0
    for line in lines:
        if line.text.startswith("#"):
            continue
        end, _colour, text = [*line.text.split(None, 2), "", ""][:3]
        words = re.sub(r"[\x00-\x1f]", " ", text.split(";")[0]).split()
        label = re.sub(r"(?<=.)\+\d$", "", words[0]) if words else ""  # without a stress mark
        segments.append(_segment(path, line, start, _time(end), label, "end colour label"))
        start = segments[-1].end
    return segments


def ctm_entries(path: Path, lines: list[Line]) -> dict[str, dict[str, list[Segment]]]:
    """Parse the segments of each recording's channels."""
    recordings: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        name, channel, start, duration, label, *_ = line.fields(5)
        end = _time(start) + _time(duration)
        segment = _segment(path, line, _time(start), end, label, "id channel start duration label")
        recordings[name][channel].append(segment)
    return recordings
