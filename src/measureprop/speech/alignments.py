"""Time-aligned labels: TIMIT, HTK, MLF, xlabel, CTM and TextGrid, told apart by content."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from praatio.utilities import textgrid_io

from measureprop._checks import InputError
from measureprop._text import read_text

ALIGNMENT_SUFFIXES = (
    ".textgrid",
    ".phn",
    ".lab",
    ".xlabel",
    ".rec",
    ".ctm",
    ".mlf",
)  # by precedence
HTK_UNIT = 1e-7
OVERRUN_SECONDS = 0.25  # aligners pad their last frames
TIER_SIZE = re.compile(
    r'"(?:Interval|Text)Tier"\s*\n(?:.*\S.*\n\s*){3}\D*(\d+)'
)  # after its name, start and end
Lines = list[tuple[int, str]]


class Segment(NamedTuple):
    start: float
    end: float
    label: str


@dataclass
class Alignment:
    path: Path
    segments: list[Segment]
    unit: (
        float | None
    )  # seconds per step of time; None for whole numbers that may be samples or HTK's steps
    name: str | None = None  # the recording, in a file that holds several

    def in_seconds(self, duration: float, sample_rate: float) -> list[Segment]:
        """The segments in order, checked against their recording."""
        if not self.segments:
            return []
        unit, last = self.unit, max(segment.end for segment in self.segments)
        if unit is None:
            typical = np.median([segment.end - segment.start for segment in self.segments])
            is_htk = last / sample_rate > duration + OVERRUN_SECONDS and typical * HTK_UNIT >= 0.005
            unit = HTK_UNIT if is_htk else 1 / sample_rate
        if last * unit > duration + OVERRUN_SECONDS:
            raise InputError(
                f"{self.path}{f' ({self.name})' if self.name else ''} has labels up to "
                f"{last * unit:.2f} s, but its "
                f"audio ends at {duration:.2f} s. Was it made for another file or sample rate?"
            )
        segments = sorted(
            Segment(start * unit, end * unit, label) for start, end, label in self.segments
        )
        for earlier, later in pairwise(segments):
            if later.start < earlier.end - 0.011:  # a CTM's rounding can overlap by a frame
                raise InputError(
                    f"{self.path}: {earlier.label!r} and {later.label!r} overlap at "
                    f"{later.start:.2f} s."
                )
        return segments


def _number(field: str) -> float:
    """NaN unless the field is a time."""
    return (
        float(field.replace(",", "."))
        if re.fullmatch(r"(-0|\+?\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", field)
        else np.nan
    )


def _segment(
    path: Path, line: tuple[int, str], start: float, end: float, label: str, form: str
) -> Segment:
    if not 0 <= start <= end < np.inf:
        raise InputError(
            f"{path}, line {line[0]}: expected '{form}' with times in order; got {line[1][:60]!r}."
        )
    return Segment(start, end, label)


def _start_end_lines(path: Path, lines: Lines) -> list[Segment]:
    segments = []
    for line in lines:
        if line[1] == "///":  # HTK's alternatives: the first is the best
            break
        start, end, label = [*line[1].split(), "", ""][:3]
        centre = re.fullmatch(r"[^-+]+-(.+)\+[^-+]+", label)  # a triphone; TIMIT's ax-h has no plus
        segments.append(
            _segment(
                path,
                line,
                _number(start),
                _number(end),
                centre[1] if centre else label,
                "start end label",
            )
        )
    return segments


def _mlf(path: Path, lines: Lines) -> list[Alignment]:
    entries: dict[str, Lines] = {}
    for number, line in lines[1:]:
        if "->" in line or "=>" in line:
            raise InputError(
                f"{path}, line {number}: entries that point to a folder aren't read; "
                "list the labels."
            )
        if line.startswith('"'):
            entry = entries.setdefault(line.strip('"').replace("\\", "/"), [])
        elif not entries:
            raise InputError(
                f"{path}, line {number}: expected a quoted file name; got {line[:60]!r}."
            )
        elif line != ".":
            entry.append((number, line))
    return [
        Alignment(path, _start_end_lines(path, entry), HTK_UNIT, name)
        for name, entry in entries.items()
    ]


def _xlabel(path: Path, lines: Lines) -> list[Segment]:
    segments, start = [], 0.0
    for line in lines:
        if not line[1].startswith("#"):
            end, _colour, text = [*line[1].split(None, 2), "", ""][:3]
            tokens = re.sub(r"[\x00-\x1f]", " ", text.split(";")[0]).split()
            segments.append(
                _segment(
                    path, line, start, _number(end), tokens[0] if tokens else "", "end colour label"
                )
            )
            start = segments[-1].end
    return segments


def _ctm(path: Path, lines: Lines) -> list[Alignment]:
    recordings: dict[str, list[Segment]] = defaultdict(list)
    for line in lines:
        name, _channel, start, length, label = [*line[1].split(), *[""] * 4][:5]
        phone = re.sub(r"_[BIES]$", "", label)  # Kaldi marks the place in the word
        times = _number(start), _number(start) + _number(length)
        recordings[name].append(
            _segment(path, line, *times, phone, "id channel start duration label")
        )
    return [Alignment(path, segments, 1.0, name) for name, segments in recordings.items()]


def _textgrid(path: Path, text: str, tier: str | None) -> list[Segment]:
    try:
        # praatio drops the last interval of a short file that doesn't end in a newline.
        tiers = textgrid_io.parseTextgridStr(text.rstrip() + "\n", includeEmptyIntervals=True)[
            "tiers"
        ]
        intervals = {t["name"]: t for t in tiers if t["class"] == "IntervalTier"}
        segments = {
            name: [Segment(float(a), float(b), label) for a, b, label in t["entries"]]
            for name, t in intervals.items()
        }
    except Exception as error:  # praatio raises whatever its string handling runs into
        raise InputError(f"{path} is not a readable TextGrid: {error}") from error
    declared = [int(size) for size in TIER_SIZE.findall(text)]
    if len(declared) != len(tiers) or any(
        len(t["entries"]) < size for t, size in zip(tiers, declared, strict=True)
    ):
        raise InputError(
            f"{path} is a TextGrid cut short: it has fewer intervals than it declares."
        )
    names = [
        name
        for name in intervals
        if (name.casefold() == tier.casefold() if tier else "phon" in name.casefold())
    ]
    names = names or ([] if tier else list(intervals))
    if len(names) != 1:
        raise InputError(
            f"{path} has the interval tiers {list(intervals)}; "
            "name the one to use with dataset.tier."
        )
    return segments[names[0]]


def _is_ctm(fields: list[str]) -> bool:
    return len(fields) >= 5 and not np.isnan([_number(fields[2]), _number(fields[3])]).any()


def read_alignments(path: Path, tier: str | None = None) -> list[Alignment]:
    """One alignment, or for MLF and CTM one for each recording named."""
    text = read_text(path)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), start=1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith(";;")]
    content = [line for _, line in lines]
    if not lines:
        return [Alignment(path, [], 1.0)]
    if "ooTextFile" in content[0]:
        return [Alignment(path, _textgrid(path, text, tier), 1.0)]
    if content[0] == "#!MLF!#":
        return _mlf(path, lines)
    if "#" in content:
        return [Alignment(path, _xlabel(path, lines[content.index("#") :]), 1.0)]
    if _is_ctm(content[0].split()):
        return _ctm(path, lines)
    segments = _start_end_lines(path, lines)
    in_seconds = any(re.search("[.,]", field) for line in content for field in line.split()[:2])
    return [Alignment(path, segments, 1.0 if in_seconds else None)]


def frame_labels(
    segments: Iterable[Segment], centres: np.ndarray, codes: dict[str, int]
) -> np.ndarray:
    """The code of the label at each frame's centre, or -1."""
    labels = np.full(len(centres), -1, np.int32)
    centres = (
        centres + 1e-5
    )  # a boundary on a centre falls the same way, however its format rounds it
    for start, end, label in segments:
        labels[np.searchsorted(centres, start) : np.searchsorted(centres, end)] = codes.get(
            label, -1
        )
    return labels
