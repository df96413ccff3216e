"""Reading and writing Praat's TextGrids.

A file is read as Praat reads it: as a stream of numbers and strings. All else in it is a
comment, so the long, short and chronological forms read alike. praatio is not used, because it
misreads signs and exponents, drops tiers of one name, and merges empty intervals.
"""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from measureprop.speech.formats.segment_arrays import Segments, format_rows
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
INTERVAL, POINT = (float, float, str), (float, str)  # the types of their tokens
# These are the templates of Praat's long text format, in which most lines end with a space.
_HEADER_LINES = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    "xmin = %r \nxmax = %r \ntiers? <exists> \nsize = %d \nitem []: \n"
)
_TIER_LINES = (
    "    item [%d]:\n"
    '        class = "%s" \n'
    '        name = "%s" \n'
    "        xmin = %r \n"
    "        xmax = %r \n"
    "        %s: size = %d \n"
)
_INTERVAL_LINES = (
    "        intervals [%d]:\n"
    "            xmin = %r \n"
    "            xmax = %r \n"
    '            text = "%s" \n'
)
_POINT_LINES = '        points [%d]:\n            number = %r \n            mark = "%s" \n'


class Tier(NamedTuple):
    """A tier of intervals or points. A point is a segment that ends where it starts."""

    name: str
    segments: list[Segment]
    has_points: bool = False
    # Only tiers from ELAN files set the fields below.
    participant: str = ""
    type_name: str = ""
    parent: str | None = None
    is_reference: bool = False  # whether it takes all its times from its parent tier
    inexact: frozenset[Segment] = frozenset()  # segments of annotations that lack their own times

    @property
    def labelled(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.label.strip()]

    @property
    def speaker_in_name(self) -> str:
        """The "Ann" of the name "Ann - phones", or "" if the name has no such prefix."""
        return self.name.rpartition(" - ")[0]

    @property
    def name_without_speaker(self) -> str:
        return self.name.rpartition(" - ")[2]


class TextGrid(NamedTuple):
    """The tiers of a file in their order, with text and times exactly as the file has them."""

    tiers: list[Tier]
    span: Span


class _Tokens:
    """The numbers and strings of a TextGrid, which the parsers take from the front."""

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self.queue: deque[float | str] = deque()
        for match in _TOKEN.finditer(text):
            if match["string"] is not None:
                self.queue.append(match["string"].replace('""', '"'))
            elif match["number"] is not None:
                self.queue.append(float(match["number"].replace(",", ".")))

    def error(self) -> InputError:
        is_truncated = len(self.queue) <= 3
        cause = "cut short" if is_truncated else f"damaged near {str(self.queue[0])[:30]!r}"
        return InputError(f"{self.path} is a TextGrid that is {cause}.")

    def has(self, *kinds: type) -> bool:
        """Return whether the next tokens have these types."""
        return len(self.queue) >= len(kinds) and all(map(isinstance, self.queue, kinds))

    def take(self, *kinds: type) -> list:
        if not self.has(*kinds):
            raise self.error()
        return [self.queue.popleft() for _ in kinds]

    def move_segment_to(self, tier: Tier) -> None:
        if tier.has_points:
            time, label = self.take(*POINT)
            tier.segments.append(Segment(time, time, label))
        else:
            tier.segments.append(Segment(*self.take(*INTERVAL)))


def _parse_tier_by_tier(tokens: _Tokens) -> TextGrid:
    _, kind = tokens.take(str, str)
    if kind != "TextGrid":
        raise InputError(f"{tokens.path} holds a Praat {kind}, not one TextGrid.")
    start, end = tokens.take(float, float)
    n_declared = tokens.take(float)[0] if tokens.queue else 0
    tiers: list[Tier] = []
    while tokens.queue or len(tiers) < n_declared:
        kind, name, _, _, size = tokens.take(str, str, float, float, float)
        tier = Tier(name, [], kind != "IntervalTier")
        while tokens.has(*(POINT if tier.has_points else INTERVAL)):
            tokens.move_segment_to(tier)
        if len(tier.segments) < size or kind not in ("IntervalTier", "TextTier"):
            raise tokens.error()
        tiers.append(tier)
    return TextGrid(tiers, (start, end))


def _parse_chronological(tokens: _Tokens) -> TextGrid:
    _, start, end, n_declared = tokens.take(str, float, float, float)
    tiers: dict[float, Tier] = {}
    while len(tiers) < n_declared:
        kind, name, _, _ = tokens.take(str, str, float, float)
        tiers[len(tiers) + 1] = Tier(name, [], kind != "IntervalTier")
    while tokens.queue:
        (number,) = tokens.take(float)
        if number not in tiers:
            raise tokens.error()
        tokens.move_segment_to(tiers[number])
    return TextGrid(list(tiers.values()), (start, end))


def read_textgrid(text: str, path: Path) -> TextGrid:
    """Parse the content of a TextGrid in any of its text forms. `path` is for messages."""
    tokens = _Tokens(text, path)
    is_chronological = tokens.has(str) and "chronological" in str(tokens.queue[0])
    grid = _parse_chronological(tokens) if is_chronological else _parse_tier_by_tier(tokens)
    if not -1e9 < grid.span[0] <= grid.span[1] < 1e9:
        raise InputError(f"{path} runs from {grid.span[0]:g} to {grid.span[1]:g} s.")
    for start, end, label in (segment for tier in grid.tiers for segment in tier.segments):
        if not -1e9 < start <= end < 1e9:
            raise InputError(f"{path}: the interval {label!r} runs from {start:g} to {end:g} s.")
    return grid


class ArrayTier(NamedTuple):
    """A tier that is to be written. It need not hold its empty intervals."""

    name: str
    segments: Segments
    has_points: bool = False

    @classmethod
    def from_tier(cls, tier: Tier) -> Self:
        rows = tier.segments if tier.has_points else sorted(tier.segments)
        return cls(tier.name, Segments.from_rows(rows), tier.has_points)


def _escape(text: str) -> str:
    return text.replace('"', '""')


def _format_tier(number: int, tier: ArrayTier, span: Span) -> str:
    segments = tier.segments
    if tier.has_points:
        kind, part, template, times = "TextTier", "points", _POINT_LINES, [segments.starts]
    else:  # Praat needs empty intervals between the segments, and around them.
        segments = Segments.join([segments, segments.find_gaps().clip(Segments.from_rows([span]))])
        kind, part, template = "IntervalTier", "intervals", _INTERVAL_LINES
        times = [segments.starts, segments.ends]
    head = _TIER_LINES % (number, kind, _escape(tier.name), *span, part, len(segments))
    labels = segments.map_labels(_escape) if '"' in "".join(segments.labels) else segments.labels
    return head + format_rows(template, np.arange(1, len(segments) + 1), *times, labels)


def format_tiers(tiers: list[ArrayTier], span: Span) -> str:
    """Format a TextGrid in Praat's long form. Its span grows to hold every segment."""
    times = np.concatenate([span, *(times for t in tiers for times in t.segments.columns[:2])])
    span = float(times.min()), float(times.max())
    texts = (_format_tier(number, tier, span) for number, tier in enumerate(tiers, start=1))
    return _HEADER_LINES % (*span, len(tiers)) + "".join(texts)


def format_textgrid(grid: TextGrid) -> str:
    """Format tiers that hold lists of segments, as `format_tiers` does."""
    return format_tiers(list(map(ArrayTier.from_tier, grid.tiers)), grid.span)
