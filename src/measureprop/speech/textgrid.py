"""Reading the tiers of a TextGrid as Praat does: as a stream of numbers and strings.

Everything else in the file is comment, so the long, short and chronological forms read alike.
praatio, which writes our TextGrids, misreads signs and exponents and drops tiers of one name.
"""

from __future__ import annotations

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from measureprop._checks import InputError
from measureprop.speech.segments import Segment

_TOKEN = re.compile(
    r"""
    "(?P<string>(?:[^"]++|""|"(?=\S))*+)"
    | ![^\n]* | \[[^\[\]\n]*\]
    | (?P<number>[-+]?(?:\d++[.,]?\d*+|\.\d++)(?:[eE][-+]?\d++)?)(?!\S)
    | [^\s="]+
    """,
    re.VERBOSE,
)
INTERVAL = (float, float, str)
POINT = (float, str)


class Tier(NamedTuple):
    """A point is a segment that ends where it starts."""

    name: str
    segments: list[Segment]
    has_points: bool = False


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
        cause = (
            f"damaged near {str(self.waiting[0])[:30]!r}" if len(self.waiting) > 3 else "cut short"
        )
        return InputError(f"{self.path} is a TextGrid that is {cause}.")

    def has(self, *kinds: type) -> bool:
        if len(self.waiting) < len(kinds):
            return False
        return all(isinstance(self.waiting[place], kind) for place, kind in enumerate(kinds))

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


def _tiers_in_turn(tokens: _Tokens) -> list[Tier]:
    _, kind = tokens.take(str, str)
    if kind != "TextGrid":
        raise InputError(f"{tokens.path} holds a Praat {kind}, not one TextGrid.")
    tokens.take(float, float)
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
    return tiers


def _tiers_by_time(tokens: _Tokens) -> list[Tier]:
    *_, n_declared = tokens.take(str, float, float, float)
    tiers: dict[float, Tier] = {}
    while len(tiers) < n_declared:
        kind, name, _, _ = tokens.take(str, str, float, float)
        tiers[len(tiers) + 1] = Tier(name, [], kind != "IntervalTier")
    while tokens.waiting:
        (number,) = tokens.take(float)
        if number not in tiers:
            raise tokens.damaged()
        tokens.extend(tiers[number])
    return list(tiers.values())


def is_textgrid(first_line: str) -> bool:
    return "ooTextFile" in first_line or "Praat chronological TextGrid" in first_line


def read_tiers(text: str, path: Path) -> list[Tier]:
    """In the file's order."""
    tokens = _Tokens(text, path)
    if tokens.has(str) and "chronological" in str(tokens.waiting[0]):
        tiers = _tiers_by_time(tokens)
    else:
        tiers = _tiers_in_turn(tokens)
    for tier in tiers:
        for start, end, label in tier.segments:
            if not -1e9 < start <= end < 1e9:
                raise InputError(
                    f"{path}: the interval {label!r} runs from {start:g} to {end:g} s."
                )
    return tiers


def names_phones(tier_name: str) -> bool:
    return "phon" in tier_name.casefold()


def chosen_tiers(tiers: list[Tier], wanted: str | None, path: Path) -> list[Tier]:
    """The wanted tier, or one for each speaker where they are named "<speaker> - <tier>"."""

    def kind_of(tier: Tier) -> str:
        return tier.name.rpartition(" - ")[2].strip().casefold()

    tiers = [tier for tier in tiers if not tier.has_points]
    if wanted:
        chosen = [tier for tier in tiers if tier.name.casefold() == wanted.casefold()]
        chosen = chosen or [tier for tier in tiers if kind_of(tier) == wanted.casefold()]
    else:
        chosen = [tier for tier in tiers if names_phones(kind_of(tier))]
        chosen = chosen or [tier for tier in tiers if names_phones(tier.name)] or tiers
    names = [tier.name for tier in chosen]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise InputError(f"{path} has several tiers named {twice!r}. Rename all but one.")
    if len(set(map(kind_of, chosen))) != 1:
        raise InputError(
            f"{path} has the interval tiers {[tier.name for tier in tiers]}; "
            "name the one to use with dataset.tier."
        )
    return chosen
