"""Transcripts: the words of a recording, with no times or with those of whole passages."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segments import Span
from measureprop.speech.formats.textgrid import Tier, names_phones
from measureprop.utils.text import composed

WORD_TIER = re.compile(r"word|wort|^mots?$|^ort|palabra|parole", re.IGNORECASE)
UTTERANCE_TIER = re.compile(r"sentence|utter|text|transcr|phrase|^tx$", re.IGNORECASE)
OTHER_TIER = re.compile(r"transl|gloss|note|comment|^f?te?$|source|syll", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"^\s*\d+\s+\d+(\s+|$)")  # TIMIT's first and last sample
_NOTE = r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}"  # such as [laughs]
_WORD = re.compile(r"[^ '+-]+(?:['+-][^ '+-]+)*")  # A plus sign within a word marks its stress.
_LIKE = {"\u2019": "'", "\u2018": "'", "`": "'", "\u2010": "-", "\u2011": "-", "\u00ad": ""}


class Passage(NamedTuple):
    """Some of a recording's text. Without a span, it is the text of the whole recording."""

    text: str
    span: Span | None = None
    is_word: bool = False  # whether it is from a tier of words, whose times have no slack


def plain_passage(content: str) -> Passage:
    """Read a text file's content, without the two numbers that TIMIT puts before each line."""
    lines = [line for line in content.split("\n") if line.strip()]
    if all(map(_TWO_NUMBERS.match, lines)):
        lines = [_TWO_NUMBERS.sub("", line) for line in lines]
    return Passage(" ".join(lines))


@cache
def _in_a_word(character: str) -> str:
    """Return the character if it can be a part of a word, and otherwise a space."""
    is_kept = unicodedata.category(character)[0] in "LMN" or character in "'+-\u200c\u200d"
    return _LIKE.get(character, character if is_kept else " ")


def words_of(text: str) -> list[str]:
    """Split a text into its words as they were typed, without punctuation. A [note] is one word."""
    words: list[str] = []
    for number, part in enumerate(re.split(f"({_NOTE})", composed(text))):
        words += [part] if number % 2 else _WORD.findall("".join(map(_in_a_word, part)))
    return [word for word in words if any(map(str.isalnum, word))]


def word_key(word: str) -> str:
    """Return the form in which a word is looked up."""
    return word.casefold().replace("+", "")


def is_spelled_out(word: str) -> bool:
    """Return whether the letters could show how it sounds, unlike those of a number or a note."""
    return not re.search(rf"\d|{_NOTE}", word)


def _kind(tier: Tier) -> str:
    return tier.name.rpartition(" - ")[2].strip()


def holds_text(name: str, labels: list[str]) -> bool:
    """Return whether a tier is one of words or utterances, by its name or its several words."""
    kind = name.rpartition(" - ")[2].strip()
    if names_phones(kind) or OTHER_TIER.search(kind):
        return False
    has_phrases = 2 * sum(len(label.split()) > 1 for label in labels) > len(labels)
    return has_phrases or bool(WORD_TIER.search(kind) or UTTERANCE_TIER.search(kind))


def timed_passages(tiers: list[Tier]) -> list[Passage]:
    """Read the tiers of words or, failing those, of utterances. Each speaker may have one.

    Where passages overlap, several people speak at once, and neither is used.
    """
    tiers = [tier for tier in tiers if tier.labelled and not tier.has_points]
    tiers = [tier for tier in tiers if holds_text(tier.name, [s.label for s in tier.labelled])]
    for pattern in (WORD_TIER, UTTERANCE_TIER):
        if named := [tier for tier in tiers if pattern.search(_kind(tier))]:
            tiers = [tier for tier in named if _kind(tier) == _kind(named[0])]
            break
    spoken = (s for tier in tiers for s in tier.labelled if not PAUSE_NAME.fullmatch(s.label))
    segments = sorted(segment for segment in spoken if segment.end > segment.start)
    passages, reached = [], float("-inf")
    for number, (start, end, text) in enumerate(segments):
        following = segments[number + 1].start if number + 1 < len(segments) else end
        span = (max(start, reached), min(end, following))
        if span[1] - span[0] > 0.8 * (end - start):
            passages.append(Passage(text, span, bool(WORD_TIER.search(_kind(tiers[0])))))
        reached = max(reached, end)
    return passages
