"""Splitting a text into words in any script, and normalising their spelling."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache
from importlib.resources import files

from measureprop.utils.text import to_nfc

NOTE = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}")  # a transcriber's note, such as [laughs]
SPOKEN_SIGNS = "%&@°§"  # These are read aloud, as currency signs are.
# These characters may stand within a word. A plus sign marks the word's stress.
JOINERS = "'\u2019\u2018`-\u2010\u2011\u00ad+"
_WORD = re.compile(r"w+(?:jw+)*")  # w stands for a word character, and j for one of JOINERS.
_TONE_LETTERS = re.compile("[\u02c2-\u02ff\ua700-\ua721\ua789\ua78a]")
_PLAIN_JOINERS = str.maketrans("\u2019\u2018`\u02bc\u2010\u2011", "''''--", "\u00ad+")


def is_spoken_sign(character: str) -> bool:
    return character in SPOKEN_SIGNS or unicodedata.category(character) == "Sc"


@cache
def is_word_character(character: str) -> bool:
    """Return whether a character is a letter, mark, digit, tone letter or spoken sign."""
    is_letter = unicodedata.category(character)[0] in "LMN" or character in "\u200c\u200d"
    return is_letter or is_spoken_sign(character) or bool(_TONE_LETTERS.match(character))


def split_words(text: str, letters: Collection[str] = ()) -> list[str]:
    """Split a text into its words as they were typed, without punctuation. A [note] is one word.

    `letters` are further characters that the language's orthography uses as letters.
    """

    def role(character: str) -> str:
        if character in letters or is_word_character(character):
            return "w"
        return "j" if character in JOINERS else " "

    words: list[str] = []
    for number, part in enumerate(re.split(f"({NOTE.pattern})", to_nfc(text))):
        found = _WORD.finditer("".join(map(role, part)))
        words += [part] if number % 2 else [part[match.start() : match.end()] for match in found]
    return [word for word in words if any(c.isalnum() or is_spoken_sign(c) for c in word)]


def normalise_word(word: str) -> str:
    """Fold a word's case, and the typographic forms of its apostrophes and hyphens."""
    return word.replace("İ", "i").casefold().translate(_PLAIN_JOINERS)


def is_spelled_out(word: str) -> bool:
    """Return whether a word's letters can show its sound. Those of a number or note can't."""
    return not re.search(rf"\d|{NOTE.pattern}", word)


@cache
def _read_trigraphs() -> dict[str, str]:
    lines = files(__package__).joinpath("trigraphs.txt").read_text("utf-8").splitlines()
    return dict(line.split() for line in lines if line.startswith("\\"))


def decode_trigraphs(text: str) -> str:
    r"""Replace Praat's backslash trigraphs, such as \sh, by the characters that it shows."""
    return re.sub(r"\\[^\\\s]{2}", lambda match: _read_trigraphs().get(match[0], match[0]), text)


def unify_spellings(labels: set[str]) -> dict[str, str]:
    """Map labels that look the same in Praat to one spelling, preferably one without trigraphs."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        shown = to_nfc(decode_trigraphs(label))
        if shown != label:
            spellings[label] = spellings.setdefault(shown, shown if shown in labels else label)
    return spellings
