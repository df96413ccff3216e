"""Guessing a word's phones from its letters, each of which stands for none, one or two."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from measureprop.runtime.threads import compiled
from measureprop.utils.text import composed

N_ROUNDS = 15
SHARES_BY_LENGTH = (0.2, 0.75, 0.05)  # the initial probabilities of 0, 1 and 2 phones a letter
CONTEXTS = ((0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3))  # letters before and after
REACH = 3  # the most letters on one side of a context
BACK_OFF = 0.7  # the weight of the shorter context in Witten-Bell smoothing
MAX_CHOICES = 10
MIN_PROBABILITY = 0.002
# An example is dropped as mismatched if its log odds for each phone are under 0.4 of the median.
MIN_FIT = 0.4
PSEUDO_COUNT = 0.1  # for each letter, spread over all its choices
SILENT_SIGNS = "'.\u200c\u200d"  # These have no sound unless the examples give them one.
UNSPOKEN = -1
Choices = list[tuple[tuple[int, ...], float]]  # alternative phones, each with its probability


class Example(NamedTuple):
    """Words and the phones that were said for them. With `is_cut`, the words go on for longer."""

    words: list[str]
    phones: list[int]
    is_cut: bool = False


def _letters(word: str) -> str:
    """Decompose accented letters and Hangul syllables, so that those with a part share counts."""
    return unicodedata.normalize("NFD", word)


@compiled
def _count_choices(
    letters: np.ndarray,
    slots: np.ndarray,
    is_cut: bool,
    odds: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
) -> float:
    """Add one example's expected counts, and return its log odds against random phones.

    `slots[letter, j, n]` indexes `odds` and `counts` for a letter that stands for the n phones
    before position j. `best` receives each letter's likeliest slot.
    """
    n_letters, n_phones = len(letters), slots.shape[1] - 1
    forward, scales = np.zeros((n_letters + 1, n_phones + 1)), np.empty(n_letters)
    forward[0, 0] = 1.0
    for i in range(n_letters):
        for j in range(n_phones + 1):
            for n in range(min(j, 2) + 1):
                is_beyond = is_cut and j - n == n_phones
                step = 1.0 if is_beyond else odds[slots[letters[i], j, n]]
                forward[i + 1, j] += forward[i, j - n] * step
        scales[i] = forward[i + 1].sum()
        forward[i + 1] /= scales[i]
    if not forward[-1, -1] > 1e-200:
        return -np.inf

    later = np.zeros(n_phones + 1)
    later[-1] = 1 / forward[-1, -1]
    for i in range(n_letters - 1, -1, -1):
        backward, most = np.zeros(n_phones + 1), 0.0
        for j in range(n_phones + 1):
            for n in range(min(j, 2) + 1 if later[j] else 0):
                is_beyond = is_cut and j - n == n_phones
                step = 1.0 if is_beyond else odds[slots[letters[i], j, n]]
                posterior = forward[i, j - n] * step * later[j] / scales[i]
                if posterior > 1e-12:
                    backward[j - n] += step * later[j] / scales[i]
                    counts[slots[letters[i], j, n]] += 0.0 if is_beyond else posterior
                if posterior > most:
                    most, best[i] = posterior, UNSPOKEN if is_beyond else slots[letters[i], j, n]
        later = backward
    return np.log(scales).sum() + np.log(forward[-1, -1])


def _choices_before(phones: list[int], n_phones: int) -> np.ndarray:
    """Number the choices: 0 for no phone, then the single phones, and then the pairs."""
    last, before = np.array([0, *phones]), np.array([0, 0, *phones[:-1]])
    return np.column_stack([0 * last, 1 + last, 1 + n_phones * (1 + before) + last])


def _in_contexts(word: str) -> Iterator[list[str]]:
    """Yield each letter's contexts, from the shortest to the longest.

    Each is a string of 7 characters with the letter in the middle. Spaces stand beyond the ends of
    the word, and NUL characters pad a context that is shorter.
    """
    padded = " " * REACH + word + " " * REACH
    for i in range(REACH, len(word) + REACH):
        yield [
            "\0" * (REACH - left) + padded[i - left : i + right + 1] + "\0" * (REACH - right)
            for left, right in CONTEXTS
        ]


def count_in_contexts(words: list[str], choices: np.ndarray) -> np.ndarray:
    """Return the rows of `G2PModel.counts`. `choices` has one for each letter of the words."""
    letters = (contexts for word in words for contexts in _in_contexts(word))
    counts = Counter(
        (context, choice)
        for contexts, choice in zip(letters, choices.tolist(), strict=True)
        if choice != UNSPOKEN
        for context in contexts
    )
    rows = [(*map(ord, context), choice, count) for (context, choice), count in counts.items()]
    return np.array(rows, np.int64).reshape(-1, 2 * REACH + 3)


def _match_letters(examples: list[Example], n_phones: int) -> tuple[list[str], np.ndarray]:
    """Return the words of the examples that fit, and each letter's choice.

    A choice is the none, one or two phones that a letter stands for. To save memory, a letter has
    parameters only for the choices that occur in the same example as it.
    """
    words = [[_letters(word) for word in example.words] for example in examples]
    n_choices = 1 + n_phones + n_phones**2
    letters, pairs = [], []
    for own, example in zip(words, examples, strict=True):
        alphabet, indices = np.unique([ord(c) for c in "".join(own)], return_inverse=True)
        letters.append(indices)
        pairs.append(
            alphabet[:, None, None] * n_choices + _choices_before(example.phones, n_phones)
        )
    known = np.unique(np.concatenate([own.ravel() for own in pairs]))
    slots = [known.searchsorted(own) for own in pairs]
    letter_of, choice_of = np.divmod(known, n_choices)
    lengths = np.digitize(choice_of, (1, 1 + n_phones))
    by_chance = float(n_phones) ** -lengths
    first = np.take(SHARES_BY_LENGTH, lengths) * by_chance
    odds, fits = first / by_chance, np.zeros(len(examples))
    best = [np.full(len(own), UNSPOKEN) for own in letters]
    for _ in range(N_ROUNDS):
        counts = np.zeros(len(known))
        for i, example in enumerate(examples):
            fit = _count_choices(letters[i], slots[i], example.is_cut, odds, counts, best[i])
            fits[i] = fit / len(example.phones)
        totals = np.bincount(letter_of, counts)[letter_of]
        odds = (counts + PSEUDO_COUNT * first) / (totals + PSEUDO_COUNT) / by_chance
    kept = np.flatnonzero(fits > MIN_FIT * max(np.median(fits), 0))
    chosen = np.concatenate([np.zeros(0, int), *(best[i] for i in kept)])
    return [word for i in kept for word in words[i]], np.append(choice_of, UNSPOKEN)[chosen]


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _never_silent(letters: list[Choices]) -> list[Choices] | None:
    """Make the letter that is likeliest to sound always do so, or the word could vanish."""
    sounding = [[choice for choice in choices if choice[0]] for choices in letters]
    surest = int(np.argmax([sum(p for _, p in choices) for choices in sounding]))
    return [*letters[:surest], sounding[surest], *letters[surest + 1 :]] if any(sounding) else None


@dataclass(frozen=True)
class G2PModel:
    """How often a letter stood for each choice of phones, in each of its contexts."""

    # A row has a context's code points, a choice numbered as in `_choices_before`, and its count.
    counts: np.ndarray
    n_phones: int

    @classmethod
    def fit(cls, examples: list[Example], n_phones: int) -> Self:
        """Match letters to phones by expectation maximisation. Word boundaries aren't needed."""
        words, choices = _match_letters(examples, n_phones) if examples else ([], np.zeros(0, int))
        return cls(count_in_contexts(words, choices), n_phones)

    def sort_rows(self) -> Self:
        """Sort the rows. Their original order would let a saved model reveal the transcripts."""
        return replace(self, counts=np.unique(self.counts, axis=0))

    def to_parts(self) -> dict[str, Any]:
        """Return what a saved model stores."""
        return {"counts": self.sort_rows().counts, "n_phones": self.n_phones}

    @cached_property
    def _by_context(self) -> dict[str, Counter[int]]:
        by_context: dict[str, Counter[int]] = defaultdict(Counter)
        for *context, choice, count in self.counts.tolist():
            by_context["".join(map(chr, context))][choice] = count
        return dict(by_context)

    @cached_property
    def _alphabet(self) -> set[str]:
        return set(map(chr, np.unique(self.counts[:, REACH]).tolist()))

    @cached_property
    def _scripts(self) -> set[str]:
        return set(map(_script, self._alphabet))

    def _unseen_spans(self, letters: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each letter and its accents, if no example had one of the two."""
        starts = [i for i, c in enumerate(letters) if not (i and unicodedata.combining(c))]
        for start, stop in pairwise([*starts, len(letters)]):
            is_silent = letters[start] in SILENT_SIGNS
            if not (is_silent or self._alphabet.issuperset(letters[start:stop])):
                yield start, stop

    def unseen_letters(self, word: str) -> list[str]:
        letters = _letters(word)
        return [composed(letters[start:stop]) for start, stop in self._unseen_spans(letters)]

    def knows_script(self, word: str) -> bool:
        """Return whether the word is in an alphabet that the examples used."""
        return any(_script(c) in self._scripts - {"CJK"} for c in _letters(word) if c.isalpha())

    def _phones(self, choice: int) -> tuple[int, ...]:
        before, last = divmod(choice - 1, self.n_phones)
        return () if not choice else (before - 1, last) if before else (last,)

    def _choices(self, contexts: list[str]) -> Choices:
        """Interpolate the counts of a letter's contexts. A letter with none is silent."""
        probabilities: Counter[int] = Counter()
        rest = 1.0
        for counts in filter(None, map(self._by_context.get, reversed(contexts))):
            total = counts.total() + BACK_OFF * len(counts)
            probabilities.update({c: rest * count / total for c, count in counts.items()})
            rest *= BACK_OFF * len(counts) / total
        if not (likeliest := probabilities.most_common(MAX_CHOICES)):
            return [((), 1.0)]
        least = min(MIN_PROBABILITY, likeliest[0][1])
        return [(self._phones(c), p / (1 - rest)) for c, p in likeliest if p >= least]

    def guess(self, word: str, codes: Mapping[str, int]) -> list[Choices] | None:
        """Return the choices for each letter. An unseen letter, say q, becomes a phone named q.

        Returns None if `codes` has no phone of that name.
        """
        letters = _letters(word)
        guessed = list(map(self._choices, _in_contexts(letters)))
        for start, stop in reversed(list(self._unseen_spans(letters))):
            if (code := codes.get(composed(letters[start:stop]))) is None:
                return None
            guessed[start:stop] = [[((code,), 1.0)]]
        return _never_silent(guessed) if guessed else None
