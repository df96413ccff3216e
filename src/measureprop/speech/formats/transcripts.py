"""Transcripts: the words of a recording, with no times or with those of whole passages."""

import re
import unicodedata
from collections.abc import Collection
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
NOTE = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}")  # such as [laughs]
SPOKEN_SIGNS = "%&@°§"  # They are read aloud, as currency signs are.
# These join the parts of one word. A plus sign marks its stress.
JOINERS = "'\u2019\u2018`-\u2010\u2011\u00ad+"
_WORD = re.compile(r"w+(?:j+w+)*")  # in a text whose characters are replaced by their roles
_TONE_LETTERS = re.compile("[\u02c2-\u02ff\ua700-\ua721\ua789\ua78a]")
_PLAIN_JOINERS = str.maketrans("\u2019\u2018`\u02bc\u2010\u2011", "''''--", "\u00ad+")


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


def is_spoken_sign(character: str) -> bool:
    return character in SPOKEN_SIGNS or unicodedata.category(character) == "Sc"


@cache
def is_word_character(character: str) -> bool:
    """Return whether it is a letter, a mark, a digit, a tone letter or a sign that is spoken."""
    is_letter = unicodedata.category(character)[0] in "LMN" or character in "\u200c\u200d"
    return is_letter or is_spoken_sign(character) or bool(_TONE_LETTERS.match(character))


def words_of(text: str, letters: Collection[str] = ()) -> list[str]:
    """Split a text into its words as they were typed, without punctuation. A [note] is one word.

    `letters` are further signs that this spelling uses as letters.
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
