"""Guessing a word's phones from its letters, each of which stands for none, one or two."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from measureprop.runtime.threads import compiled

N_ROUNDS = 15
SHARES_BY_LENGTH = (0.2, 0.75, 0.05)  # At first, a letter has 0, 1 or 2 phones so often.
CONTEXTS = ((0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3))  # letters before and after
BACK_OFF = 0.7  # the weight of the shorter context in Witten-Bell smoothing
MOST_CHOICES = 10
LEAST_PROBABILITY = 0.002
# A text that explains its phones less than this share as well as the median one is not theirs.
LEAST_FIT = 0.4
UNSPOKEN = -1
Choices = list[tuple[tuple[int, ...], float]]  # alternative phones, each with its probability


class Example(NamedTuple):
    """Words and the phones that were said for them. With `is_cut`, the words go on for longer."""

    words: list[str]
    phones: list[int]
    is_cut: bool = False


def _letters(word: str) -> str:
    """Take accents and Hangul syllables apart, so that their parts are learnt from together."""
    return unicodedata.normalize("NFD", word)


@compiled
def _count_choices(
    letters: np.ndarray,
    choices: np.ndarray,
    is_cut: bool,
    odds: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
) -> float:
    """Add one example's expected counts, and return its log odds against random phones.

    `choices[j, n]` is the choice that consists of the n phones before position j. `best` receives
    each letter's likeliest choice.
    """
    n_letters, n_phones = len(letters), len(choices) - 1
    forward, scales = np.zeros((n_letters + 1, n_phones + 1)), np.empty(n_letters)
    forward[0, 0] = 1.0
    for i in range(n_letters):
        for j in range(n_phones + 1):
            for n in range(min(j, 2) + 1):
                is_beyond = is_cut and j - n == n_phones
                step = 1.0 if is_beyond else odds[letters[i], choices[j, n]]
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
                step = 1.0 if is_beyond else odds[letters[i], choices[j, n]]
                posterior = forward[i, j - n] * step * later[j] / scales[i]
                if posterior > 1e-12:
                    backward[j - n] += step * later[j] / scales[i]
                    counts[letters[i], choices[j, n]] += 0.0 if is_beyond else posterior
                if posterior > most:
                    most, best[i] = posterior, UNSPOKEN if is_beyond else choices[j, n]
        later = backward
    return np.log(scales).sum() + np.log(forward[-1, -1])


def _choices_before(phones: list[int], n_phones: int) -> np.ndarray:
    """Number the choices: 0 for no phone, then the single phones, and then the pairs."""
    last, before = np.array([0, *phones]), np.array([0, 0, *phones[:-1]])
    return np.column_stack([0 * last, 1 + last, 1 + n_phones * (1 + before) + last])


def _in_contexts(word: str) -> Iterator[list[tuple[str, str]]]:
    """Yield each letter's contexts, from the shortest to the longest."""
    padded = f"   {word}   "
    for i in range(3, len(word) + 3):
        yield [(padded[i - left : i], padded[i : i + right + 1]) for left, right in CONTEXTS]


def _never_silent(letters: list[Choices]) -> list[Choices] | None:
    """Make the letter that is likeliest to sound always do so, or the word could vanish."""
    sounding = [[choice for choice in choices if choice[0]] for choices in letters]
    surest = int(np.argmax([sum(p for _, p in choices) for choices in sounding]))
    return [*letters[:surest], sounding[surest], *letters[surest + 1 :]] if any(sounding) else None


@dataclass(frozen=True)
class LetterModel:
    """The words that it learnt from, and the phones that each of their letters stood for."""

    words: list[str]
    choices: np.ndarray  # numbered as in `_choices_before`
    n_phones: int

    @classmethod
    def fit(cls, examples: list[Example], n_phones: int) -> Self:
        """Match letters to phones by expectation maximisation. Word boundaries aren't needed."""
        words = [[_letters(word) for word in example.words] for example in examples]
        alphabet = {c: i for i, c in enumerate(sorted({c for own in words for c in "".join(own)}))}
        letters = [np.array([alphabet[c] for c in "".join(own)], int) for own in words]
        choices = [_choices_before(example.phones, n_phones) for example in examples]
        best = [np.full(len(own), UNSPOKEN) for own in letters]
        lengths = np.repeat([0, 1, 2], [1, n_phones, n_phones**2])
        by_chance = float(n_phones) ** -lengths
        first = np.take(SHARES_BY_LENGTH, lengths) * by_chance
        odds = np.tile(first / by_chance, (len(alphabet), 1))
        fits = np.zeros(len(examples))
        for _ in range(N_ROUNDS):
            counts = np.tile(0.1 * first, (len(alphabet), 1))
            for i, example in enumerate(examples):
                fit = _count_choices(letters[i], choices[i], example.is_cut, odds, counts, best[i])
                fits[i] = fit / len(example.phones)
            odds = counts / counts.sum(axis=1, keepdims=True) / by_chance
        kept = np.flatnonzero(fits > LEAST_FIT * max(np.median(fits), 0))
        kept_choices = np.concatenate([np.zeros(0, int), *(best[i] for i in kept)])
        return cls([word for i in kept for word in words[i]], kept_choices, n_phones)

    def to_parts(self) -> dict[str, Any]:
        """Return what a saved model stores."""
        return {"words": self.words, "choices": self.choices, "n_phones": self.n_phones}

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> Self:
        return cls(**parts)

    @cached_property
    def _counts(self) -> dict[tuple[str, str], Counter[int]]:
        counts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        letters = (contexts for word in self.words for contexts in _in_contexts(word))
        for contexts, choice in zip(letters, self.choices.tolist(), strict=True):
            for context in [("", ""), *contexts] if choice != UNSPOKEN else []:
                counts[context][choice] += 1
        return dict(counts)

    def _phones(self, choice: int) -> tuple[int, ...]:
        before, last = divmod(choice - 1, self.n_phones)
        return () if not choice else (before - 1, last) if before else (last,)

    def guess(self, word: str) -> list[Choices] | None:
        """Return the choices for each letter, or None if most of the letters are unknown."""
        letters = list(_in_contexts(_letters(word)))
        if 2 * sum(contexts[0] in self._counts for contexts in letters) < len(letters):
            return None
        guessed = []
        for contexts in letters:
            probabilities: Counter[int] = Counter()
            known = [self._counts[context] for context in contexts if context in self._counts]
            rest = 1.0
            for counts in reversed(known or [self._counts["", ""]]):
                total = counts.total() + BACK_OFF * len(counts)
                probabilities.update({c: rest * count / total for c, count in counts.items()})
                rest *= BACK_OFF * len(counts) / total
            likeliest = probabilities.most_common(MOST_CHOICES if known else self.n_phones)
            least = min(LEAST_PROBABILITY, likeliest[0][1])
            guessed.append([(self._phones(c), p / (1 - rest)) for c, p in likeliest if p >= least])
        return _never_silent(guessed)
