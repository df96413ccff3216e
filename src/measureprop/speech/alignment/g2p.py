"""Grapheme-to-phoneme (G2P) conversion, for words that no dictionary lists.

Each letter yields zero, one or two phones, which is called its choice. EM aligns the letters of the
training examples with their phones, and the choices are then counted in contexts of several
lengths.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from measureprop.runtime.threads import compiled
from measureprop.utils.text import to_nfc

N_EM_ITERATIONS = 15
INITIAL_LENGTH_PROBABILITIES = (0.2, 0.75, 0.05)  # that a letter yields 0, 1 or 2 phones
CONTEXTS = ((0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3))  # letters before and after
MAX_CONTEXT = 3  # letters on each side
BACK_OFF = 0.7  # the weight of the shorter context in Witten-Bell smoothing
MAX_CHOICES, MIN_PROBABILITY = 10, 0.002  # These limit a letter's alternatives in the lattice.
# An example is dropped as mislabelled if its log odds per phone are under 0.4 of the median.
MIN_RELATIVE_FIT = 0.4
PSEUDO_COUNT = 0.1  # for each letter, spread over all its choices
SILENT_SIGNS = "'.\u200c\u200d"  # These are silent unless the examples give them a sound.
UNSPOKEN = -1  # the choice of a letter that lies past the end of a truncated example's phones
Choices = list[tuple[tuple[int, ...], float]]  # alternative phones, each with its probability


class Example(NamedTuple):
    """Words and their phones. With `is_truncated`, the phones stop before the words do."""

    words: list[str]
    phones: list[int]
    is_truncated: bool = False


def _decompose(word: str) -> str:
    """Decompose accented letters and Hangul syllables, so that their parts share counts."""
    return unicodedata.normalize("NFD", word)


@compiled
def _add_expected_counts(
    letters: np.ndarray,
    slots: np.ndarray,
    is_truncated: bool,
    odds: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
) -> float:
    """Run the E-step on one example, and return its log odds against random phones.

    `slots[letter, j, n]` is the index in `odds` and `counts` of the choice that this letter yields
    the n phones before position j. `best` receives each letter's likeliest slot.
    """
    n_letters, n_phones = len(letters), slots.shape[1] - 1
    forward, scales = np.zeros((n_letters + 1, n_phones + 1)), np.empty(n_letters)
    forward[0, 0] = 1.0
    for i in range(n_letters):
        for j in range(n_phones + 1):
            for n in range(min(j, 2) + 1):
                is_past_end = is_truncated and j - n == n_phones
                step = 1.0 if is_past_end else odds[slots[letters[i], j, n]]
                forward[i + 1, j] += forward[i, j - n] * step
        scales[i] = forward[i + 1].sum()
        forward[i + 1] /= scales[i]
    if not forward[-1, -1] > 1e-200:
        return -np.inf

    later = np.zeros(n_phones + 1)
    later[-1] = 1 / forward[-1, -1]
    for i in range(n_letters - 1, -1, -1):
        backward, max_posterior = np.zeros(n_phones + 1), 0.0
        for j in range(n_phones + 1):
            for n in range(min(j, 2) + 1 if later[j] else 0):
                is_past_end = is_truncated and j - n == n_phones
                step = 1.0 if is_past_end else odds[slots[letters[i], j, n]]
                posterior = forward[i, j - n] * step * later[j] / scales[i]
                if posterior > 1e-12:
                    backward[j - n] += step * later[j] / scales[i]
                    counts[slots[letters[i], j, n]] += 0.0 if is_past_end else posterior
                if posterior > max_posterior:
                    max_posterior = posterior
                    best[i] = UNSPOKEN if is_past_end else slots[letters[i], j, n]
        later = backward
    return np.log(scales).sum() + np.log(forward[-1, -1])


def _encode_choices(phones: list[int], n_phones: int) -> np.ndarray:
    """Return the codes of the 0, 1 and 2 phones that end at each position.

    The code 0 is no phone. The codes of the single phones follow, and then those of the pairs.
    """
    last, before = np.array([0, *phones]), np.array([0, 0, *phones[:-1]])
    return np.column_stack([0 * last, 1 + last, 1 + n_phones * (1 + before) + last])


def _letter_contexts(word: str) -> Iterator[list[str]]:
    """Yield each letter's contexts, from the shortest to the longest.

    Each is a string of 7 characters with the letter in the middle. Spaces mark the two ends of
    the word, and NUL characters pad a context that is shorter.
    """
    padded = " " * MAX_CONTEXT + word + " " * MAX_CONTEXT
    for i in range(MAX_CONTEXT, len(word) + MAX_CONTEXT):
        yield [
            padded[i - left : i + 1].rjust(MAX_CONTEXT + 1, "\0")
            + padded[i + 1 : i + 1 + right].ljust(MAX_CONTEXT, "\0")
            for left, right in CONTEXTS
        ]


def count_in_contexts(words: list[str], choices: np.ndarray) -> np.ndarray:
    """Return the rows of `G2PModel.counts`. `choices` has one for each letter of the words."""
    letters = (contexts for word in words for contexts in _letter_contexts(word))
    counts = Counter(
        (context, choice)
        for contexts, choice in zip(letters, choices.tolist(), strict=True)
        if choice != UNSPOKEN
        for context in contexts
    )
    code_points = np.fromiter(map(ord, "".join(context for context, _ in counts)), np.int64)
    numbers = np.array([[choice for _, choice in counts], list(counts.values())], np.int64)
    return np.hstack([code_points.reshape(-1, 2 * MAX_CONTEXT + 1), numbers.T])


def _align_letters(examples: list[Example], n_phones: int) -> tuple[list[str], np.ndarray]:
    """Align letters with phones by EM. Return the well-fitting words and each letter's choice.

    To save memory, a letter has parameters only for the choices that occur in an example with it.
    """
    words = [[_decompose(word) for word in example.words] for example in examples]
    n_choices = 1 + n_phones + n_phones**2
    letters, pairs = [], []  # A pair codes a letter and a choice as one integer.
    for spelling, example in zip(map("".join, words), examples, strict=True):
        alphabet, indices = np.unique([ord(c) for c in spelling], return_inverse=True)
        letters.append(indices)
        choices = _encode_choices(example.phones, n_phones)
        pairs.append(alphabet[:, None, None] * n_choices + choices)
    parameters = np.unique(np.concatenate([codes.ravel() for codes in pairs]))
    slots = [parameters.searchsorted(codes) for codes in pairs]
    parameter_letters, parameter_choices = np.divmod(parameters, n_choices)
    lengths = np.digitize(parameter_choices, (1, 1 + n_phones))
    by_chance = float(n_phones) ** -lengths
    initial = np.take(INITIAL_LENGTH_PROBABILITIES, lengths) * by_chance
    odds, fits = initial / by_chance, np.zeros(len(examples))
    best = [np.full(len(indices), UNSPOKEN) for indices in letters]
    for _ in range(N_EM_ITERATIONS):
        counts = np.zeros(len(parameters))
        for i, example in enumerate(examples):
            fit = _add_expected_counts(
                letters[i], slots[i], example.is_truncated, odds, counts, best[i]
            )
            fits[i] = fit / len(example.phones)
        totals = np.bincount(parameter_letters, counts)[parameter_letters]
        odds = (counts + PSEUDO_COUNT * initial) / (totals + PSEUDO_COUNT) / by_chance
    kept = np.flatnonzero(fits > MIN_RELATIVE_FIT * max(np.median(fits), 0))
    chosen = np.concatenate([np.zeros(0, int), *(best[i] for i in kept)])
    return [word for i in kept for word in words[i]], np.append(parameter_choices, UNSPOKEN)[chosen]


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _forbid_silence(letters: list[Choices]) -> list[Choices] | None:
    """Remove the silent choice of the letter likeliest to sound, so the word can't vanish."""
    sounding = [[choice for choice in choices if choice[0]] for choices in letters]
    if not any(sounding):
        return None
    index = int(np.argmax([sum(p for _, p in choices) for choices in sounding]))
    return [*letters[:index], sounding[index], *letters[index + 1 :]]


@dataclass(frozen=True)
class G2PModel:
    """The counts of each letter's choices of phones, in each of its contexts."""

    # A row has a context's code points, a choice as `_encode_choices` codes it, and a count.
    counts: np.ndarray
    n_phones: int

    @classmethod
    def fit(cls, examples: list[Example], n_phones: int) -> Self:
        """Train on the examples, whose phones need no word boundaries."""
        words, choices = _align_letters(examples, n_phones) if examples else ([], np.zeros(0, int))
        return cls(count_in_contexts(words, choices), n_phones)

    def sort_rows(self) -> Self:
        """Sort the rows. Their original order would let a saved model reveal the transcripts."""
        return replace(self, counts=np.unique(self.counts, axis=0))

    @cached_property
    def _by_context(self) -> dict[str, dict[int, int]]:
        letters, width = (
            "".join(map(chr, self.counts[:, :-2].ravel().tolist())),
            2 * MAX_CONTEXT + 1,
        )
        by_context: dict[str, dict[int, int]] = {}
        for row, (choice, count) in enumerate(zip(*self.counts[:, -2:].T.tolist(), strict=True)):
            by_context.setdefault(letters[row * width : (row + 1) * width], {})[choice] = count
        return by_context

    @cached_property
    def _alphabet(self) -> set[str]:
        return set(map(chr, np.unique(self.counts[:, MAX_CONTEXT]).tolist()))

    @cached_property
    def _scripts(self) -> set[str]:
        return set(map(_script, self._alphabet))

    def _unseen_spans(self, letters: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each letter with its accents, if the letter or an accent is unseen."""
        starts = [i for i, c in enumerate(letters) if not (i and unicodedata.combining(c))]
        for start, stop in pairwise([*starts, len(letters)]):
            is_silent = letters[start] in SILENT_SIGNS
            if not (is_silent or self._alphabet.issuperset(letters[start:stop])):
                yield start, stop

    def unseen_letters(self, word: str) -> list[str]:
        letters = _decompose(word)
        return [to_nfc(letters[start:stop]) for start, stop in self._unseen_spans(letters)]

    def knows_script(self, word: str) -> bool:
        """Return whether the word is in an alphabet that the examples used."""
        return any(_script(c) in self._scripts - {"CJK"} for c in _decompose(word) if c.isalpha())

    def _decode_choice(self, choice: int) -> tuple[int, ...]:
        before, last = divmod(choice - 1, self.n_phones)
        return () if not choice else (before - 1, last) if before else (last,)

    def _predict_letter(self, contexts: list[str]) -> Choices:
        """Interpolate the counts of a letter's contexts. A letter with none is silent."""
        probabilities: Counter[int] = Counter()
        back_off_mass = 1.0
        for counts in filter(None, map(self._by_context.get, reversed(contexts))):
            total = sum(counts.values()) + BACK_OFF * len(counts)
            probabilities.update({c: back_off_mass * count / total for c, count in counts.items()})
            back_off_mass *= BACK_OFF * len(counts) / total
        if not (likeliest := probabilities.most_common(MAX_CHOICES)):
            return [((), 1.0)]
        threshold, kept_mass = min(MIN_PROBABILITY, likeliest[0][1]), 1 - back_off_mass
        return [(self._decode_choice(c), p / kept_mass) for c, p in likeliest if p >= threshold]

    def guess(self, word: str, codes: Mapping[str, int]) -> list[Choices] | None:
        """Return the choices for each letter. An unseen letter, say q, becomes a phone named q.

        Returns None if `codes` has no phone of that name.
        """
        letters = _decompose(word)
        guessed = list(map(self._predict_letter, _letter_contexts(letters)))
        for start, stop in reversed(list(self._unseen_spans(letters))):
            if (code := codes.get(to_nfc(letters[start:stop]))) is None:
                return None
            guessed[start:stop] = [[((code,), 1.0)]]
        return _forbid_silence(guessed) if guessed else None
