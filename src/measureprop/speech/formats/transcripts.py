"""Transcripts: the words of a recording, with no times or with those of whole passages."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats.audio import audio_seconds, read_header
from measureprop.speech.formats.segments import Segment, Span
from measureprop.speech.formats.text_tiers import (
    Role,
    choose_text_tiers,
    role_of,
    seconds_shared,
    spoken_segments,
)
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.text import composed, read_text

TIMIT_RATE = 16_000
# Leading numbers are sample numbers if they span between these shares of the audio's length.
SAMPLE_SPAN_SHARES = (0.7, 1.1)
MAX_OVERLAP_SHARE = 0.5  # A passage that overlaps others for more of its length isn't aligned.
# This matches the ANSI colour codes of recognisers, and the byte-order marks within joined files.
_UNPRINTED = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")
_TWO_NUMBERS = re.compile(r"\s*([0-9]{1,12})\s+([0-9]{1,12})(\s+|$)")
NOTE = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}")  # such as [laughs]
SPOKEN_SIGNS = "%&@°§"  # They are read aloud, as currency signs are.
# These characters may stand within a word. A plus sign marks the word's stress.
JOINERS = "'\u2019\u2018`-\u2010\u2011\u00ad+"
_WORD = re.compile(r"w+(?:jw+)*")  # w stands for a word character, and j for one of JOINERS.
_TONE_LETTERS = re.compile("[\u02c2-\u02ff\ua700-\ua721\ua789\ua78a]")
_PLAIN_JOINERS = str.maketrans("\u2019\u2018`\u02bc\u2010\u2011", "''''--", "\u00ad+")


class Passage(NamedTuple):
    """Some of a recording's text. Without a span, it is the text of the whole recording."""

    text: str
    span: Span | None = None
    is_word: bool = False  # whether it is from a tier of words, whose times have no slack


def read_transcript(path: Path, encoding: str | None) -> str:
    """Read a text file, without the codes that an editor or a terminal doesn't show."""
    return _UNPRINTED.sub("", read_text(path, encoding).content)


def _are_sample_numbers(spans: list[tuple[int, int]], audio: Path) -> bool:
    """Return whether pairs of numbers run through the audio, at its own rate or at TIMIT's."""
    if not spans or any(start > end for start, end in spans):
        return False
    (first, _), (_, last), (least, most) = spans[0], spans[-1], SAMPLE_SPAN_SHARES
    lengths = audio_seconds(audio) * np.array([read_header(audio).sample_rate, TIMIT_RATE])
    return bool(((last - first >= least * lengths) & (last <= most * lengths)).any())


def plain_passage(content: str, audio: Path) -> Passage:
    """Read a text, without the first and last sample that TIMIT puts before each line."""
    lines = [line for line in content.split("\n") if line.strip()]
    matches = [match for line in lines if (match := _TWO_NUMBERS.match(line))]
    spans = [(int(match[1]), int(match[2])) for match in matches]
    if len(matches) == len(lines) and _are_sample_numbers(spans, audio):
        lines = [line[match.end() :] for line, match in zip(lines, matches, strict=True)]
    return Passage(" ".join(lines))


def is_spoken_sign(character: str) -> bool:
    return character in SPOKEN_SIGNS or unicodedata.category(character) == "Sc"


@cache
def is_word_character(character: str) -> bool:
    """Return whether it is a letter, a mark, a digit, a tone letter or a sign that is spoken."""
    is_letter = unicodedata.category(character)[0] in "LMN" or character in "\u200c\u200d"
    return is_letter or is_spoken_sign(character) or bool(_TONE_LETTERS.match(character))


def words_of(text: str, letters: Collection[str] = ()) -> list[str]:
    """Split a text into its words as they were typed, without punctuation. A [note] is one word.

    `letters` are further characters that the language's orthography uses as letters.
    """

    def role(character: str) -> str:
        if character in letters or is_word_character(character):
            return "w"
        return "j" if character in JOINERS else " "

    words: list[str] = []
    for number, part in enumerate(re.split(f"({NOTE.pattern})", composed(text))):
        found = _WORD.finditer("".join(map(role, part)))
        words += [part] if number % 2 else [part[match.start() : match.end()] for match in found]
    return [word for word in words if any(c.isalnum() or is_spoken_sign(c) for c in word)]


def word_key(word: str) -> str:
    """Fold a word's case, and the typographic forms of its apostrophes and hyphens."""
    return word.replace("İ", "i").casefold().translate(_PLAIN_JOINERS)


def is_spelled_out(word: str) -> bool:
    """Return whether the letters could show how it sounds, unlike those of a number or a note."""
    return not re.search(rf"\d|{NOTE.pattern}", word)


def timed_passages(tiers: list[Tier], wanted: Sequence[str] = ()) -> list[Passage]:
    """Read every speaker's tier of words or utterances, or the tiers that are `wanted`."""
    passages = []
    for tier in choose_text_tiers(tiers, wanted):
        is_word = role_of(tier) == Role.TIMED_WORDS
        passages += [(segment, is_word) for segment in spoken_segments(tier)]
    return [
        Passage(text, (start, end), is_word) for (start, end, text), is_word in sorted(passages)
    ]


def separate_overlaps(passages: list[Passage]) -> tuple[list[Passage], list[Passage]]:
    """Split passages into those to align, and those spoken mostly at the same time as others.

    Where two passages to align overlap at their ends, both are trimmed to exclude the overlap.
    """
    timed = sorted((Segment(*p.span, p.text), p.is_word) for p in passages if p.span)
    shared, reached = [], float("-inf")
    for segment, _ in timed:
        shared.append(segment._replace(end=min(segment.end, reached)))
        reached = max(reached, segment.end)
    seconds = seconds_shared([segment for segment, _ in timed], shared)
    clear, overlapped = [], []
    for (segment, is_word), own in zip(timed, seconds, strict=True):
        if own <= MAX_OVERLAP_SHARE * (segment.end - segment.start) and segment.end > segment.start:
            clear.append((segment, is_word))
        else:
            overlapped.append(Passage(segment.label, segment[:2], is_word))
    kept = [passage for passage in passages if not passage.span]
    for number, ((start, end, text), is_word) in enumerate(clear):
        start = max(start, clear[number - 1][0].end) if number else start
        end = min(end, clear[number + 1][0].start) if number + 1 < len(clear) else end
        kept.append(Passage(text, (start, end), is_word))
    return kept, overlapped
