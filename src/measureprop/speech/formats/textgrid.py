"""Reading and writing Praat's TextGrids.

A file is read as Praat reads it: as a stream of numbers and strings. Everything else in it is
comment, so the long, short and chronological forms read alike. praatio is not used, because it
misreads signs and exponents, drops tiers of one name, and merges empty intervals.
"""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.segments import Segment, Span
from measureprop.utils.checks import InputError

_TOKEN = re.compile(
    r"""
    "(?P<string>[^"]*(?:(?:""|"(?=[^\s"]))[^"]*)*)"(?!\S)
    | ![^\n]* | \[[^\[\]\n]*\]
    | (?P<number>[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)
    | [^\s="]+
    """,
    re.VERBOSE,
)
INTERVAL = (float, float, str)
POINT = (float, str)


class Tier(NamedTuple):
    """A tier of intervals or points. A point is a segment that ends where it starts."""

    name: str
    segments: list[Segment]
    has_points: bool = False
    # Only tiers from ELAN files set the fields below.
    participant: str = ""
    type_name: str = ""
    parent: str | None = None
    is_reference: bool = False  # whether all its times are those of a parent
    inexact: frozenset[Segment] = frozenset()  # segments of annotations that lack their own times

    @property
    def labelled(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.label.strip()]


class TextGrid(NamedTuple):
    """The tiers of a file in their order, with text and times exactly as the file has them."""

    tiers: list[Tier]
    span: Span


class _Tokens:
    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self.waiting: deque[float | str] = deque()
        for match in _TOKEN.finditer(text):
            if match["string"] is not None:
                self.waiting.append(match["string"].replace('""', '"'))
            elif match["number"] is not None:
                self.waiting.append(float(match["number"].replace(",", ".")))

    def damaged(self) -> InputError:
        is_cut = len(self.waiting) <= 3
        cause = "cut short" if is_cut else f"damaged near {str(self.waiting[0])[:30]!r}"
        return InputError(f"{self.path} is a TextGrid that is {cause}.")

    def has(self, *kinds: type) -> bool:
        if len(self.waiting) < len(kinds):
            return False
        return all(isinstance(self.waiting[index], kind) for index, kind in enumerate(kinds))

    def take(self, *kinds: type) -> list:
        if not self.has(*kinds):
            raise self.damaged()
        return [self.waiting.popleft() for _ in kinds]

    def extend(self, tier: Tier) -> None:
        if tier.has_points:
            time, label = self.take(*POINT)
            tier.segments.append(Segment(time, time, label))
        else:
            tier.segments.append(Segment(*self.take(*INTERVAL)))


def _tiers_in_turn(tokens: _Tokens) -> TextGrid:
    _, kind = tokens.take(str, str)
    if kind != "TextGrid":
        raise InputError(f"{tokens.path} holds a Praat {kind}, not one TextGrid.")
    start, end = tokens.take(float, float)
    n_declared = tokens.take(float)[0] if tokens.waiting else 0
    tiers: list[Tier] = []
    while tokens.waiting or len(tiers) < n_declared:
        kind, name, _, _, size = tokens.take(str, str, float, float, float)
        tier = Tier(name, [], kind != "IntervalTier")
        while tokens.has(*(POINT if tier.has_points else INTERVAL)):
            tokens.extend(tier)
        if len(tier.segments) < size or kind not in ("IntervalTier", "TextTier"):
            raise tokens.damaged()
        tiers.append(tier)
    return TextGrid(tiers, (start, end))


def _tiers_by_time(tokens: _Tokens) -> TextGrid:
    _, start, end, n_declared = tokens.take(str, float, float, float)
    tiers: dict[float, Tier] = {}
    while len(tiers) < n_declared:
        kind, name, _, _ = tokens.take(str, str, float, float)
        tiers[len(tiers) + 1] = Tier(name, [], kind != "IntervalTier")
    while tokens.waiting:
        (number,) = tokens.take(float)
        if number not in tiers:
            raise tokens.damaged()
        tokens.extend(tiers[number])
    return TextGrid(list(tiers.values()), (start, end))


def is_textgrid(first_line: str) -> bool:
    return "ooTextFile" in first_line or "Praat chronological TextGrid" in first_line


def read_textgrid(text: str, path: Path) -> TextGrid:
    """Parse the content of a TextGrid in any of its text forms. `path` is for messages."""
    tokens = _Tokens(text, path)
    if tokens.has(str) and "chronological" in str(tokens.waiting[0]):
        grid = _tiers_by_time(tokens)
    else:
        grid = _tiers_in_turn(tokens)
    if not -1e9 < grid.span[0] <= grid.span[1] < 1e9:
        raise InputError(f"{path} runs from {grid.span[0]:g} to {grid.span[1]:g} s.")
    for tier in grid.tiers:
        for start, end, label in tier.segments:
            if not -1e9 < start <= end < 1e9:
                raise InputError(
                    f"{path}: the interval {label!r} runs from {start:g} to {end:g} s."
                )
    return grid


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _covering(segments: list[Segment], span: Span) -> list[Segment]:
    """Add the empty intervals that Praat needs between the segments, and around them."""
    intervals = []
    reached = span[0]
    for segment in sorted(segments):
        if segment.start > reached:
            intervals.append(Segment(reached, segment.start, ""))
        intervals.append(segment)
        reached = max(reached, segment.end)
    return [*intervals, Segment(reached, span[1], "")] if reached < span[1] else intervals


def format_textgrid(grid: TextGrid) -> str:
    """Format a TextGrid in Praat's long form. Its span grows to hold every segment."""
    times = [*grid.span, *(time for t in grid.tiers for s in t.segments for time in s[:2])]
    span = min(times), max(times)

    def limits(start: float, end: float, depth: int) -> list[str]:
        return [f"{' ' * depth}xmin = {float(start)} ", f"{' ' * depth}xmax = {float(end)} "]

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *limits(*span, 0)]
    lines += ["tiers? <exists> ", f"size = {len(grid.tiers)} ", "item []: "]
    for number, tier in enumerate(grid.tiers, start=1):
        kind, parts = ("TextTier", "points") if tier.has_points else ("IntervalTier", "intervals")
        segments = tier.segments if tier.has_points else _covering(tier.segments, span)
        lines += [f"    item [{number}]:", f'        class = "{kind}" ']
        lines += [f"        name = {_quoted(tier.name)} ", *limits(*span, 8)]
        lines.append(f"        {parts}: size = {len(segments)} ")
        for index, (start, end, label) in enumerate(segments, start=1):
            lines.append(f"        {parts} [{index}]:")
            if tier.has_points:
                lines.append(f"            number = {float(start)} ")
                lines.append(f"            mark = {_quoted(label)} ")
            else:
                lines += [*limits(start, end, 12), f"            text = {_quoted(label)} "]
    return "\n".join(lines) + "\n"
