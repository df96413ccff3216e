"""Splitting a text into the words of a dictionary."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import groupby, product

from measureprop.speech.formats.words import (
    JOINERS,
    NOTE,
    is_word_character,
    normalise_word,
    split_words,
)
from measureprop.utils.text import to_nfc

# At the edge of a word these may be punctuation, even if an orthography uses them as letters.
PUNCTUATION = '.,;:!?"()' + JOINERS
MAX_EDGE_SIGNS = 3  # An entry may include up to 3 punctuation marks at each end.
MIN_COMPOUND_PART = 2  # letters; an entry of one letter is usually that letter's name
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese, Chinese and Yi are written without spaces.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\ua4cf\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # East Asian forms of ASCII
_TOKEN = re.compile(rf"(?:{NOTE.pattern}|\S)+")


def _lookup_keys(word: str) -> set[str]:
    """Return the word's case-folded forms: the usual one, and the Turkish one with a dotless i."""
    word = word.translate(_FULL_WIDTH)
    return {normalise_word(word), normalise_word(word.replace("I", "\u0131"))}


def _is_combining(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


class Vocabulary:
    """The words of a dictionary. If it is empty, texts are split at spaces and punctuation."""

    def __init__(self, entries: Collection[str]) -> None:
        self._entries = entries

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        """The entries under each case-folded key. An entry that equals its key is not listed."""
        by_key = defaultdict(list)
        for entry in self._entries:
            if not (entry.isascii() and entry.isalpha() and entry.islower()):
                for key in _lookup_keys(entry) - {entry}:
                    by_key[key].append(entry)
        return dict(by_key)

    @cached_property
    def _letter_signs(self) -> set[str]:
        """The signs that the entries use as letters, such as Buckwalter's $ and *."""
        signed = (e for e in self._entries if not e.isalpha() and not NOTE.fullmatch(e))
        return {sign for entry in signed for sign in entry.strip(PUNCTUATION)} - {" ", *JOINERS}

    @cached_property
    def _max_length(self) -> int:
        return max(map(len, self._entries), default=0)

    @cached_property
    def _phrase_patterns(self) -> list[re.Pattern[str]]:
        """A pattern that matches n words, for each entry length n in words, longest first."""
        n_spaces = {entry.count(" ") for entry in self._entries}
        return [re.compile(rf"\S+(?: \S+){{{n}}}") for n in sorted(n_spaces, reverse=True)]

    def find(self, word: str) -> list[str]:
        """Return the entry that is the word as typed or, failing that, those in another case."""
        if word in self._entries:
            return [word]
        keys = sorted(_lookup_keys(word))
        found = [key for key in keys if key in self._entries]
        return list(dict.fromkeys(found + [e for key in keys for e in self._by_key.get(key, [])]))

    def cover(self, word: str) -> list[str]:
        """Return the entries whose phones, when concatenated, are a word's first pronunciation."""
        return self.find(word)[:1]

    def _is_punctuation(self, character: str) -> bool:
        is_letter = is_word_character(character) or character in self._letter_signs
        return character in PUNCTUATION or not is_letter

    def _strip_to_entry(self, token: str) -> str | None:
        """Strip as little punctuation as possible to make a token an entry, or return None."""
        if self.find(token):
            return token
        letters = [i for i, character in enumerate(token) if not self._is_punctuation(character)]
        if not letters or not set("[<{").isdisjoint(token[: letters[0]]):  # It may open a note.
            return None
        kept = product(range(MAX_EDGE_SIGNS + 1), repeat=2)
        forms = dict.fromkeys(token[max(letters[0] - a, 0) : letters[-1] + 1 + b] for a, b in kept)
        return next(filter(self.find, sorted(forms, key=len, reverse=True)), None)

    def _best_split(self, word: str, cuts: list[int], min_length: int = 1) -> list[str]:
        """Split a word into entries, at some of the positions `cuts`.

        The best split leaves the fewest letters uncovered and, among those, has the fewest parts.
        An uncovered stretch is returned too, split at every position in `cuts`.
        """
        cuts = [0, *cuts, len(word)]
        best = [(0, 0, 0)]  # up to each cut: (uncovered letters, number of parts, previous cut)
        for end in range(1, len(cuts)):
            gap = sum(map(is_word_character, word[cuts[end - 1] : cuts[end]]))
            options = [(best[-1][0] + gap, best[-1][1] + 1, end - 1)]
            for start in reversed(range(end)):
                part = word[cuts[start] : cuts[end]]
                if len(part) > self._max_length:
                    break
                if self.find(part) and len(unicodedata.normalize("NFD", part)) >= min_length:
                    options.append((best[start][0], best[start][1] + 1, start))
            best.append(min(options))
        parts, end = [], len(cuts) - 1
        while end:
            start = best[end][2]
            parts.append(word[cuts[start] : cuts[end]])
            end = start
        return parts[::-1]

    def split_at_joiners(self, word: str) -> list[str] | None:
        """Split a word into entries at hyphens and apostrophes. Returns None if that fails."""
        cuts = [i for i in range(1, len(word)) if word[i - 1] in JOINERS or word[i] in JOINERS]
        parts = [part for part in self._best_split(word, cuts) if normalise_word(part) != "-"]
        return parts if all(map(self.find, parts)) else None

    def split_compound(self, word: str) -> list[str] | None:
        """Split a word into entries at any letters. Returns None if that fails."""
        cuts = [i for i in range(1, len(word)) if not _is_combining(word[i])]
        parts = [p for p in self._best_split(word, cuts, MIN_COMPOUND_PART) if p not in PUNCTUATION]
        lengths = [len(unicodedata.normalize("NFD", part)) for part in parts]
        is_complete = all(map(self.find, parts)) and min(lengths, default=0) >= MIN_COMPOUND_PART
        return parts if is_complete else None

    def _split_unspaced(self, run: str) -> list[str]:
        """Split text in a script without spaces into entries. Each unlisted stretch is one word."""
        inner = (i for i in range(1, len(run)) if not _is_combining(run[i]))
        cuts = [i for i in inner if UNSPACED.search(run[i - 1 : i + 1])]
        if not (cuts and self._entries) or NOTE.fullmatch(run):
            return [run]
        words: list[str] = []
        for is_listed, group in groupby(self._best_split(run, cuts), lambda p: bool(self.find(p))):
            parts = list(group)
            words += parts if is_listed else ["".join(parts)]
        return words

    def _split_token(self, token: str) -> list[str]:
        """Split text between two spaces, which is not an entry, into words."""
        runs = split_words(token, self._letter_signs)
        parts = (part for run in runs for part in self._split_unspaced(run))
        return list(filter(None, (self._strip_to_entry(p) or p.strip(PUNCTUATION) for p in parts)))

    def split_words(self, text: str) -> list[str]:
        """Split a text into words as typed. They keep only the punctuation that their entry has."""
        text, words, position = " ".join(to_nfc(text).split()), [], 0
        while token := _TOKEN.search(text, position):
            for pattern in self._phrase_patterns:
                phrase = pattern.match(text, token.start())
                if phrase and (word := self._strip_to_entry(phrase[0])):
                    words.append(word)
                    position = phrase.end()
                    break
            else:
                words += self._split_token(token[0])
                position = token.end()
        return words
