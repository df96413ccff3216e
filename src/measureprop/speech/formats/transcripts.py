"""Transcripts: the text of a recording, either untimed or in timed passages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats.audio import read_header
from measureprop.speech.formats.segments import Segment, Span
from measureprop.speech.formats.text_tiers import (
    Role,
    choose_text_tiers,
    drop_pauses,
    infer_role,
    measure_overlaps,
)
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.text import read_text

TIMIT_RATE = 16_000
# Leading numbers are sample numbers if they span between 70% and 110% of the audio's length.
SAMPLE_SPAN_SHARES = (0.7, 1.1)
MAX_OVERLAP_SHARE = 0.5  # A passage isn't aligned if others overlap over half of it.
# This matches the ANSI colour codes of recognisers, and the byte-order marks in concatenated files.
_UNPRINTED = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")
_TWO_NUMBERS = re.compile(r"\s*([0-9]{1,12})\s+([0-9]{1,12})(\s+|$)")


class Passage(NamedTuple):
    """A part of a recording's text. Without a span, it is the text of the whole recording."""

    text: str
    span: Span | None = None
    is_word: bool = False  # whether it is from a word tier, whose times are exact


def read_transcript(path: Path, encoding: str | None) -> str:
    """Read a text file, without the invisible codes in `_UNPRINTED`."""
    return _UNPRINTED.sub("", read_text(path, encoding).content)


def _are_sample_numbers(spans: list[tuple[int, int]], audio: Path) -> bool:
    """Return whether these pairs span the audio as samples, at its own rate or at TIMIT's."""
    if not spans or any(start > end for start, end in spans):
        return False
    (first, _), (_, last), (min_share, max_share) = spans[0], spans[-1], SAMPLE_SPAN_SHARES
    header = read_header(audio)
    lengths = header.seconds * np.array([header.sample_rate, TIMIT_RATE])
    return bool(((last - first >= min_share * lengths) & (last <= max_share * lengths)).any())


def parse_plain_transcript(content: str, audio: Path) -> Passage:
    """Read a text, without the first and last sample that TIMIT puts before each line."""
    lines = [line for line in content.split("\n") if line.strip()]
    matches = [match for line in lines if (match := _TWO_NUMBERS.match(line))]
    spans = [(int(match[1]), int(match[2])) for match in matches]
    if len(matches) == len(lines) and _are_sample_numbers(spans, audio):
        lines = [line[match.end() :] for line, match in zip(lines, matches, strict=True)]
    return Passage(" ".join(lines))


def extract_passages(tiers: list[Tier], wanted: Sequence[str] = ()) -> list[Passage]:
    """Read every speaker's tier of words or utterances, or the tiers that are `wanted`."""
    passages = []
    for tier in choose_text_tiers(tiers, wanted):
        is_word = infer_role(tier) == Role.TIMED_WORDS
        passages += [(segment, is_word) for segment in drop_pauses(tier)]
    return [
        Passage(text, (start, end), is_word) for (start, end, text), is_word in sorted(passages)
    ]


def separate_overlaps(passages: list[Passage]) -> tuple[list[Passage], list[Passage]]:
    """Split passages into those to align, and those spoken mostly at the same time as others.

    Where two passages to align overlap at their ends, both are trimmed to exclude the overlap.
    """
    timed = sorted((Segment(*p.span, p.text), p.is_word) for p in passages if p.span)
    overlaps, last_end = [], float("-inf")
    for segment, _ in timed:
        overlaps.append(segment._replace(end=min(segment.end, last_end)))
        last_end = max(last_end, segment.end)
    seconds = measure_overlaps([segment for segment, _ in timed], overlaps)
    alignable, overlapped = [], []
    for (segment, is_word), overlap in zip(timed, seconds, strict=True):
        duration = segment.end - segment.start
        if duration > 0 and overlap <= MAX_OVERLAP_SHARE * duration:
            alignable.append((segment, is_word))
        else:
            overlapped.append(Passage(segment.label, segment[:2], is_word))
    kept = [passage for passage in passages if not passage.span]
    for number, ((start, end, text), is_word) in enumerate(alignable):
        start = max(start, alignable[number - 1][0].end) if number else start
        end = min(end, alignable[number + 1][0].start) if number + 1 < len(alignable) else end
        kept.append(Passage(text, (start, end), is_word))
    return kept, overlapped
