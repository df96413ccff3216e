"""The pronunciations of words, and the lattice of phones that a text becomes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from measureprop.speech.alignment.letters import Choices, Example, LetterModel
from measureprop.speech.alignment.pieces import Piece
from measureprop.speech.alignment.search import EPSILON, Lattice
from measureprop.speech.formats.transcripts import is_spelled_out, word_key

MOST_EXAMPLES = 8000  # So many of a dictionary's entries teach the guesses for unknown words.
# All costs are in nats.
PAUSE_COST = 4.0
PAUSE_COST_WITHIN_PHONES = 8.0  # A text of phones doesn't show where its words end.
SKIP_COST = 30.0  # of leaving out a word


class Pronunciation(NamedTuple):
    """A word's arcs, as rows of source, target, phone and log weight, and its likeliest phones."""

    arcs: np.ndarray
    phones: list[int]


def _pronunciation(parts: list[Choices]) -> Pronunciation:
    """Join parts in a row, within each of which the choices lie side by side."""
    arcs: list[tuple[float, ...]] = []
    start = 0
    for choices in parts:
        inner, end = start, start + 1 + sum(max(len(phones) - 1, 0) for phones, _ in choices)
        for phones, probability in choices:
            phones = phones or (EPSILON,)
            nodes = [start, *range(inner + 1, inner + len(phones)), end]
            weights = [np.log(probability)] + [0.0] * (len(phones) - 1)
            arcs += zip(nodes[:-1], nodes[1:], phones, weights, strict=True)
            inner += len(phones) - 1
        start = end
    likeliest = [phone for choices in parts for phone in choices[0][0]]
    return Pronunciation(np.array(sorted(arcs), float), likeliest)


def _optional(phone: int, cost: float) -> np.ndarray:
    return np.array([(0, 1, EPSILON, 0), (0, 1, phone, -cost)], float)


def _joined(parts: list[np.ndarray], words: list[int]) -> Lattice:
    sizes = [len(part) for part in parts]
    starts = np.repeat(np.cumsum([0, *(part[-1, 1] for part in parts[:-1])]), sizes)
    source, target, phone, log_weight = np.concatenate(parts).T
    whole = np.array([source + starts, target + starts, phone, np.repeat(words, sizes)], np.int32)
    return Lattice(whole[0], whole[1], whole[2], log_weight.copy(), whole[3])


def chain(phones: np.ndarray) -> Lattice:
    """Return the lattice of just these phones."""
    nodes = np.arange(len(phones), dtype=np.int32)
    return Lattice(nodes, nodes + 1, phones.astype(np.int32), np.zeros(len(nodes)), nodes)


def backwards(lattice: Lattice) -> Lattice:
    """Return the lattice of the same phones in the opposite order."""
    last = lattice.target.max()
    turned = lattice._replace(source=last - lattice.target, target=last - lattice.source)
    order = np.argsort(turned.source, kind="stable")
    return Lattice(*(part[order] for part in turned))


@dataclass(frozen=True, kw_only=True)
class Lexicon:
    """How a text becomes phones: by a dictionary, by a letter model, or as it stands.

    The index one beyond the phones is the filler, which stands for any speech.
    """

    phones: list[str]
    pause: int
    is_phonetic: bool = False  # whether the texts are phones
    dictionary: dict[str, list[str]] = field(default_factory=dict)  # phones joined by tabs
    letters: LetterModel | None = None  # learnt from labelled recordings
    _known: dict[str, Pronunciation | None] = field(default_factory=dict, init=False, repr=False)

    @property
    def filler(self) -> int:
        return len(self.phones)

    @cached_property
    def codes(self) -> dict[str, int]:
        return {phone: code for code, phone in enumerate(self.phones)}

    def _variants(self, key: str) -> list[tuple[int, ...]]:
        variants = (phones.split("\t") for phones in self.dictionary.get(key, []))
        return [tuple(self.codes[phone] for phone in phones) for phones in variants]

    @cached_property
    def _guesser(self) -> LetterModel:
        keys = list(self.dictionary)[:: len(self.dictionary) // MOST_EXAMPLES + 1]
        examples = [Example([key], list(self._variants(key)[0])) for key in keys]
        return self.letters or LetterModel.fit(examples, len(self.phones))

    def _parts(self, word: str) -> list[Choices] | None:
        if self.is_phonetic:
            return [[((self.codes[word],), 1.0)]] if word in self.codes else None
        key = word_key(word)
        if key in self.dictionary:
            return [[(phones, 1.0) for phones in self._variants(key)]]
        if not is_spelled_out(key):
            return None
        if "-" not in key:
            return self._guesser.guess(key)
        parts = [self._parts(part) for part in key.split("-")]
        return None if None in parts else [choices for own in parts for choices in own or []]

    def pronunciation(self, word: str) -> Pronunciation | None:
        """Return None for what can't be pronounced, such as digits."""
        if word not in self._known:
            parts = self._parts(word)
            self._known[word] = _pronunciation(parts) if parts else None
        return self._known[word]

    def is_guessed(self, word: str) -> bool:
        """Return whether there is a dictionary, and this word had to be guessed in spite of it."""
        key = word_key(word)
        is_listed = key in self.dictionary or all(k in self.dictionary for k in key.split("-"))
        return bool(self.dictionary) and not is_listed and self.pronunciation(word) is not None

    def likeliest_phones(self, word: str) -> list[int]:
        pronunciation = self.pronunciation(word)
        return pronunciation.phones if pronunciation else [self.filler]

    def _arcs(self, word: str, skip_cost: float) -> np.ndarray:
        arcs = (self.pronunciation(word) or _pronunciation([[((self.filler,), 1.0)]])).arcs
        return np.vstack([(0, arcs[-1, 1], EPSILON, -skip_cost), arcs])

    def lattice(
        self, piece: Piece, *, filler_cost: float | None = None, skip_cost: float = SKIP_COST
    ) -> Lattice:
        """Join the words, with optional pauses between them and, at a cost, optional fillers."""
        words = piece.words
        if piece.is_exact:
            return _joined([self._arcs(word, skip_cost) for word in words], [*range(len(words))])
        cost = PAUSE_COST_WITHIN_PHONES if self.is_phonetic else PAUSE_COST
        has_pauses = self.is_phonetic and self.phones[self.pause] in words
        filler = [] if filler_cost is None else [_optional(self.filler, filler_cost)]
        between = [_optional(self.pause, cost)] * (not has_pauses) + filler
        outer = _optional(self.pause, 0)
        parts, indices = [outer], [-1]
        for index, word in enumerate(words):
            before = between if index else filler
            parts += [*before, self._arcs(word, skip_cost)]
            indices += [-1] * len(before) + [index]
        after = [*filler, outer] if words else []
        return _joined(parts + after, indices + [-1] * len(after))
