"""The pronunciation lexicon, which turns a text into a lattice of phones."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from measureprop.hmm.lattice import EPSILON, Lattice
from measureprop.speech.alignment.g2p import Choices, Example, G2PModel
from measureprop.speech.alignment.spelling import SpelledVocabulary, make_vocabulary
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.formats.letters import (
    MAX_DIGRAPH_LENGTH,
    can_be_phone,
    is_silent,
    name_letter,
)
from measureprop.speech.formats.phones import PAUSE, VOWEL, classify_phone, strip_stress_and_tone
from measureprop.speech.formats.words import NOTE, is_spelled_out, is_spoken_sign, normalise_word
from measureprop.speech.recording import Piece

MAX_G2P_EXAMPLES = 8000  # G2P is trained on a sample of about this many dictionary entries.
# A cost is a negative log weight in the lattice, in nats.
PAUSE_COST = 4.0  # for a pause between two words
PHONETIC_PAUSE_COST = 8.0  # It is higher between phones, since most gaps there lie within a word.
ONSET_PAUSE_COST = 12.0  # It is higher still between a consonant and the vowel after it.
# If a phonetic text has a word on each line, these apply between two lines and within one.
LINE_PAUSE_COST, IN_LINE_PAUSE_COST = 0.0, 16.0
SKIP_COST = 30.0  # for leaving out a word
# G2P competes with the dictionary in two cases, at these costs: for a word that can be read as a
# compound of entries, and for a clitic such as 's.
GUESS_COST, CLITIC_COST = 4.0, 0.5
_NODE_COLUMNS = np.array([1, 1, 0, 0])  # Adding a multiple of this to arcs renumbers their nodes.


class LineStart(str):
    """A phone that begins a word, in a text that has the phones of one word on each line."""

    __slots__ = ()


class Pronunciation(NamedTuple):
    """A word's arcs, as rows of source, target, phone and log weight, and its likeliest phones."""

    arcs: np.ndarray
    phones: list[int]
    is_guessed: bool = False


def _build_pronunciation(parts: list[Choices]) -> Pronunciation:
    """Chain the parts, each of which is a set of parallel alternatives."""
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


def _pronounce_as_phone(phone: int) -> Pronunciation:
    return Pronunciation(np.array([(0, 1, phone, 0)], float), [phone])


def _concatenate(parts: list[Pronunciation]) -> Pronunciation:
    starts = np.cumsum([0, *(part.arcs[-1, 1] for part in parts[:-1])])
    arcs = [part.arcs + start * _NODE_COLUMNS for part, start in zip(parts, starts, strict=True)]
    phones = [phone for part in parts for phone in part.phones]
    return Pronunciation(np.vstack(arcs), phones, any(part.is_guessed for part in parts))


def _add_alternative(preferred: Pronunciation, other: Pronunciation, cost: float) -> Pronunciation:
    """Put two pronunciations in parallel, with a cost for taking the `other`."""
    start = preferred.arcs[-1, 1] + 1
    links = [(0, start, EPSILON, -cost), (start - 1, start + other.arcs[-1, 1], EPSILON, 0)]
    arcs = np.vstack([preferred.arcs, links, other.arcs + start * _NODE_COLUMNS])
    return preferred._replace(arcs=arcs[np.argsort(arcs[:, 0], kind="stable")])


def _optional_arcs(phone: int, cost: float) -> np.ndarray:
    return np.array([(0, 1, EPSILON, 0), (0, 1, phone, -cost)], float)


def _build_lattice(parts: list[np.ndarray], words: list[int]) -> Lattice:
    """Chain blocks of arcs. `words` has each block's word index, or -1."""
    sizes = [len(part) for part in parts]
    starts = np.repeat(np.cumsum([0, *(part[-1, 1] for part in parts[:-1])]), sizes)
    source, target, phone, log_weight = np.concatenate(parts).T
    whole = np.array([source + starts, target + starts, phone, np.repeat(words, sizes)], np.int32)
    return Lattice(whole[0], whole[1], whole[2], log_weight.copy(), whole[3])


@dataclass(frozen=True, kw_only=True)
class Lexicon:
    """Pronunciations from a dictionary, and from a table or G2P. Texts in phones need none.

    The code after the last phone's is the filler, a garbage model that matches any speech.
    """

    phones: list[str]
    pause: int  # the pause's code. A phone's code is its index in `phones`.
    is_phonetic: bool = False  # whether the texts are phones
    # Each of a word's pronunciations is one string of tab-separated phones, to save memory.
    dictionary: dict[str, list[str]] = field(default_factory=dict)
    g2p: G2PModel | None = None  # If None, G2P is trained on the dictionary when needed.
    # A table of letters has the dictionary's form, with "" for a silent letter. It replaces G2P.
    table: dict[str, list[str]] = field(default_factory=dict)
    letters_are_phones: bool = False  # whether the table just maps each letter to itself
    _cache: dict[str, Pronunciation | None] = field(default_factory=dict, init=False, repr=False)

    @property
    def filler(self) -> int:
        return len(self.phones)

    @cached_property
    def codes(self) -> dict[str, int]:
        return {phone: code for code, phone in enumerate(self.phones)}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return make_vocabulary(self.dictionary, self.table)

    @cached_property
    def families(self) -> np.ndarray:
        """The family of each phone, and then of the filler, as the code of its first member.

        A family is the phones that differ only in stress or tone, such as AH0 and AH1.
        """
        first: dict[str, int] = {}
        bases = enumerate(map(strip_stress_and_tone, self.phones))
        return np.array([*(first.setdefault(base, code) for code, base in bases), self.filler])

    @cached_property
    def broad_classes(self) -> np.ndarray:
        """Whether each phone is a pause, a sibilant, a vowel or another phone."""
        phones = enumerate(self.phones)
        return np.array([PAUSE if code == self.pause else classify_phone(p) for code, p in phones])

    def _encode(self, variants: Iterable[str]) -> list[tuple[int, ...]]:
        split = (filter(None, phones.split("\t")) for phones in dict.fromkeys(variants))
        return [tuple(self.codes[phone] for phone in phones) for phones in split]

    def _variants(self, entries: list[str]) -> list[tuple[int, ...]]:
        return self._encode(phones for entry in entries for phones in self.dictionary[entry])

    @cached_property
    def _g2p_model(self) -> G2PModel:
        if self.g2p:
            return self.g2p
        entries = list(self.dictionary)[:: len(self.dictionary) // MAX_G2P_EXAMPLES + 1]
        unsampled = set("".join(self.dictionary)) - set("".join(entries))
        missing_letters = set(filter(str.isalpha, unsampled))
        for entry in self.dictionary if missing_letters else ():  # Every letter needs an example.
            if not missing_letters.isdisjoint(entry):
                entries.append(entry)
                missing_letters.difference_update(entry)
        keyed = ((normalise_word(entry), self._variants([entry])[0]) for entry in entries)
        examples = [Example([key], list(phones)) for key, phones in keyed if key]
        return G2PModel.fit(examples, len(self.phones))

    def _look_up(self, words: list[str]) -> Pronunciation:
        variants = (self._variants(self.vocabulary.find(word)) for word in words)
        return _build_pronunciation([[(phones, 1.0) for phones in word] for word in variants])

    def _join_entries(self, entries: list[str]) -> Pronunciation:
        """Concatenate entries. G2P may replace a clitic such as 's, which varies with the stem."""
        clitic = normalise_word(entries[-1])
        if not (len(entries) > 1 and clitic.startswith("'")):
            return self._look_up(entries)
        ending = self._look_up(entries[-1:])
        if choices := self._g2p_model.guess(normalise_word(entries[-2]) + clitic, self.codes):
            guess = _build_pronunciation(choices[-len(clitic) :])
            ending = _add_alternative(ending, guess, CLITIC_COST)
        return _concatenate([self._look_up(entries[:-1]), ending])

    @cached_property
    def _words_in_table(self) -> set[str]:
        """The table's entries that could be whole words, and so could be wrong within others."""
        long = (entry for entry in self.table if len(entry) > MAX_DIGRAPH_LENGTH)
        return {entry for entry in long if "\t" in self.table[entry][0]}

    def _join_rules(self, parts: list[tuple[str, list[str]]]) -> Pronunciation | None:
        """Concatenate a table's entries. A letter that has none becomes a phone of its name."""
        choices = []
        for letter, rules in parts:
            if rules:
                variants = self._encode(phones for rule in rules for phones in self.table[rule])
                choices.append([(phones, 1.0) for phones in variants])
            elif can_be_phone(letter) and name_letter(letter) in self.codes:
                choices.append([((self.codes[name_letter(letter)],), 1.0)])
            elif not is_silent(letter):
                return None
        is_audible = any(phones for part in choices for phones, _ in part)
        return _build_pronunciation(choices) if is_audible else None

    def _spell(self, word: str, vocabulary: SpelledVocabulary) -> Pronunciation | None:
        """Pronounce a word by the table's longest entries.

        If those include whole words, the spelling without them is an alternative, at a cost.
        """
        longest, short = vocabulary.spell(word), vocabulary.spell(word, self._words_in_table)
        preferred = self._join_rules(longest)
        if preferred and len(longest) > 1 and short != longest:
            other = self._join_rules(short)
            return _add_alternative(preferred, other, GUESS_COST) if other else preferred
        return preferred

    def _pronounce(self, word: str) -> Pronunciation | None:
        if self.is_phonetic:
            return _pronounce_as_phone(self.codes[word]) if word in self.codes else None
        if self.vocabulary.find(word):
            found = self._look_up([word])
            has_phones = found.arcs[:, 2].max() != EPSILON  # A silent letter's entry has none.
            return found if has_phones else None
        if NOTE.fullmatch(word):
            return None
        if isinstance(self.vocabulary, SpelledVocabulary):
            return self._spell(word, self.vocabulary)
        key = normalise_word(word)
        if entries := self.vocabulary.split_at_joiners(word):
            return self._join_entries(entries)
        if not is_spelled_out(key):
            return None
        if "-" in key:
            parts = [self.pronunciation(part) for part in key.split("-") if part]
            return _concatenate(list(filter(None, parts))) if parts and all(parts) else None
        choices = self._g2p_model.guess(key, self.codes)
        guess = _build_pronunciation(choices)._replace(is_guessed=True) if choices else None
        if not (entries := self.vocabulary.split_compound(word)):
            return guess
        # A word may look like a compound by chance, as "carpet" does, so G2P stays an alternative.
        compound = self._look_up(entries)._replace(is_guessed=True)
        return _add_alternative(compound, guess, GUESS_COST) if guess else compound

    def pronunciation(self, word: str) -> Pronunciation | None:
        """Return a word's pronunciation, or None if it has none, such as a number in digits."""
        if word not in self._cache:
            self._cache[word] = self._pronounce(word)
        return self._cache[word]

    def is_guessed(self, word: str) -> bool:
        """Return whether there is a dictionary, and this word is missing from it."""
        pronunciation = self.pronunciation(word)
        return bool(self.dictionary and pronunciation and pronunciation.is_guessed)

    def unseen_letters(self, word: str) -> list[str]:
        """Return the letters of an out-of-vocabulary word that the table or G2P lacks."""
        if self.is_phonetic or self.vocabulary.find(word) or NOTE.fullmatch(word):
            return []
        if isinstance(self.vocabulary, SpelledVocabulary):
            unlisted = (letter for letter, rules in self.vocabulary.spell(word) if not rules)
            return list(map(name_letter, filter(can_be_phone, unlisted)))
        if not is_spelled_out(word) or self.vocabulary.split_at_joiners(word):
            return []
        parts = [part for part in normalise_word(word).split("-") if not self.vocabulary.find(part)]
        return [letter for part in parts for letter in self._g2p_model.unseen_letters(part)]

    def add_missing_phones(self, words: Collection[str]) -> Self:
        """Return a lexicon that also has the phones that these words need.

        In phonetic texts the words are the phones. Otherwise each unseen letter becomes a phone.
        """
        needed = set(words) if self.is_phonetic else set()
        for word in words:
            letters = self.unseen_letters(word)
            if letters and (self.table or self._g2p_model.knows_script(word)):
                needed.update(letter for letter in letters if not is_spoken_sign(letter[0]))
        added = sorted(needed - set(self.phones))
        if not added:
            return self
        g2p = self.g2p if self.is_phonetic or self.table else self._g2p_model
        return replace(self, phones=[*self.phones, *added], g2p=g2p)

    def merge(self, other: "Lexicon") -> Self:
        """Return a lexicon in which the other's entries override its own. New phones come last."""
        entries = other.dictionary
        # CMUdict comes in capitals and in lower case, and either may replace the other.
        in_capitals = {word.lower() for word in entries if word.isupper()}
        kept = {
            word: variants
            for word, variants in self.dictionary.items()
            if word not in in_capitals and not (word.isupper() and word.lower() in entries)
        }
        phones = {p for variants in entries.values() for one in variants for p in one.split("\t")}
        return replace(
            self,
            phones=[*self.phones, *sorted(phones - {"", *self.phones})],
            is_phonetic=other.is_phonetic,
            dictionary=kept | entries,
            table=self.table | other.table,
            letters_are_phones=self.letters_are_phones and not (other.is_phonetic or entries),
        )

    def likeliest_phones(self, word: str) -> list[int]:
        pronunciation = self.pronunciation(word)
        return pronunciation.phones if pronunciation else [self.filler]

    def count_phones(self, pieces: Iterable[Piece]) -> int:
        return sum(len(self.likeliest_phones(word)) for piece in pieces for word in piece.words)

    def _word_arcs(self, word: str, skip_cost: float) -> np.ndarray:
        """Return a word's arcs, with an epsilon arc that skips it."""
        arcs = (self.pronunciation(word) or _pronounce_as_phone(self.filler)).arcs
        return np.vstack([(0, arcs[-1, 1], EPSILON, -skip_cost), arcs])

    def _pause_cost(self, before: str, after: str, is_list: bool) -> float:
        """Return the cost of a pause between two words, or between two phones of a text."""
        if not self.is_phonetic:
            return PAUSE_COST
        if is_list:
            return LINE_PAUSE_COST if isinstance(after, LineStart) else IN_LINE_PAUSE_COST
        is_onset = classify_phone(before) != VOWEL and classify_phone(after) == VOWEL
        return ONSET_PAUSE_COST if is_onset else PHONETIC_PAUSE_COST

    def lattice(
        self,
        piece: Piece,
        *,
        outer_filler_cost: float | None = None,
        inner_filler_cost: float | None = None,
        skip_cost: float = SKIP_COST,
    ) -> Lattice:
        """Build the lattice of a piece's words, with optional pauses between and around them.

        If a filler cost is given, the filler may absorb untranscribed speech around the text
        (outer) or between its words (inner).
        """
        words = piece.words
        word_arcs = [self._word_arcs(word, skip_cost) for word in words]
        if piece.is_exact:
            return _build_lattice(word_arcs, list(range(len(words))))
        is_list = any(isinstance(word, LineStart) for word in words)
        text_marks_pauses = self.is_phonetic and self.phones[self.pause] in words
        fillers = (
            [] if inner_filler_cost is None else [_optional_arcs(self.filler, inner_filler_cost)]
        )
        before = after = _optional_arcs(self.pause, 0)
        if not words:
            return _build_lattice([before], [-1])
        if outer_filler_cost is not None:
            # A pause may lie on both sides of the filler.
            arcs = [(0, 1, self.filler, -outer_filler_cost), (0, 2, EPSILON, 0)]
            arcs += [(1, 2, EPSILON, 0), (1, 2, self.pause, 0)]
            before = np.vstack([before, arcs + _NODE_COLUMNS])
            arcs = [(0, 1, EPSILON, 0), (0, 1, self.pause, 0), (0, 2, EPSILON, 0)]
            arcs += [(1, 2, self.filler, -outer_filler_cost)]
            after = np.vstack([arcs, after + 2 * _NODE_COLUMNS])
        parts, indices = [before], [-1]
        for index, block in enumerate(word_arcs):
            gap_arcs = fillers if index else []
            if index and not text_marks_pauses:
                cost = self._pause_cost(words[index - 1], words[index], is_list)
                gap_arcs = [_optional_arcs(self.pause, cost), *fillers]
            parts += [*gap_arcs, block]
            indices += [-1] * len(gap_arcs) + [index]
        return _build_lattice([*parts, after], [*indices, -1])
