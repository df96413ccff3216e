"""Reading words by a table of letters and digraphs, or with each letter as its own phone."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate

from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.formats.letters import IDEOGRAPH, can_be_phone, name_letter, split_letters
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.words import NOTE, split_words
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import to_nfc

# Letters stand for phones until those that occur as labels in fully labelled recordings make up
# 75% of the transcripts' text.
MIN_LABELLED_SHARE = 0.75
MAX_IDEOGRAPH_SHARE = 0.1  # Texts that are over 10% Chinese characters need a dictionary.


def choose_letters(
    words: Counter[str], corpus: list[Recording], pause: str, rename: Callable[[str], str]
) -> list[str]:
    """Return the words' letters if they should be used as phones, and otherwise an empty list.

    Letters are used if there are no labels. They are also used if every label is such a letter and
    the labels are too few to train G2P on, as when a user has corrected a few exported letters.
    """
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for letter in () if NOTE.fullmatch(word) else split_letters(word):
            counts[name_letter(letter)] += count
    letters = Counter({letter: n for letter, n in counts.items() if can_be_phone(letter)})
    labels = {s.label for r in corpus for s in r.given if not PAUSE_NAME.fullmatch(s.label)}
    labels.discard(pause)
    if not labels <= set(map(rename, letters)):
        return []
    n_ideographs = sum(n for letter, n in counts.items() if IDEOGRAPH.match(letter))
    if not letters or n_ideographs > MAX_IDEOGRAPH_SHARE * counts.total():
        if any(recording.given for recording in corpus):
            return []
        fault = "Chinese characters don't show how they sound"
        fault = fault if n_ideographs else "the transcripts contain no letters"
        raise InputError(
            f"No recording has labels, so the transcripts' letters must stand for phones, but "
            f"{fault}. Give {setting('dataset.dictionary')}, or spell the texts out in an alphabet "
            "or a syllabary."
        )
    complete = {segment.label for r in corpus if not r.gaps for segment in r.given}
    n_labelled = sum(n for letter, n in letters.items() if rename(letter) in complete)
    return sorted(letters) if n_labelled < MIN_LABELLED_SHARE * letters.total() else []


def explain_letters() -> str:
    """Return the note for a run in which letters stand for phones."""
    return (
        "Letters stand for phones, as neither labels nor a dictionary showed how the words sound. "
        "Words are placed well if the spelling is regular, but the phone tier holds letters. For "
        f"phones, set {setting('dataset.dictionary')} to a table of letters or a dictionary."
    )


class SpelledVocabulary(Vocabulary):
    """The words of a dictionary, and a table by which all other words are spelled out."""

    def __init__(self, entries: Collection[str], table: Collection[str]) -> None:
        super().__init__(entries)
        self._table = Vocabulary(table)
        self._max_rule_length = max((len("".join(split_letters(r))) for r in table), default=0)

    def find_rules(self, letters: str) -> list[str]:
        """Return the table's entries for a run of letters, which is in Unicode's NFD form."""
        for typed in (to_nfc(letters), name_letter(letters)):
            # Folding the case must not turn ss into ß.
            if rules := [rule for rule in self._table.find(typed) if len(rule) == len(typed)]:
                return rules
        return []

    def _split_at_listed_marks(self, word: str) -> Iterator[str]:
        """Yield the word's letters. A mark that has an entry of its own counts as a letter."""
        for letter in split_letters(word):
            start = 0
            for i in range(1, len(letter)):
                if self.find_rules(letter[i]):
                    yield letter[start:i]
                    start = i
            yield letter[start:]

    def spell(self, word: str, ignored: Collection[str] = ()) -> list[tuple[str, list[str]]]:
        """Split a word from the left, always at the longest entry that is not among the `ignored`.

        Returns each part with its entries. A letter that no entry covers is a part without any.
        """
        letters, parts, start = list(self._split_at_listed_marks(word)), [], 0
        while start < len(letters):
            runs = list(accumulate(letters[start : start + self._max_rule_length + 1]))
            for length in range(len(runs), 0, -1):
                rules = [rule for rule in self.find_rules(runs[length - 1]) if rule not in ignored]
                if rules:
                    break
            parts.append((runs[length - 1], rules))
            start += length
        return parts

    def cover(self, word: str) -> list[str]:
        return super().cover(word) or [rules[0] for _, rules in self.spell(word) if rules]

    def _split_token(self, token: str) -> list[str]:
        """Split at punctuation, except where the table uses it for a sound, as in k' or a:."""
        if token.isalpha():
            return [token]
        return split_words(token, {c for part, rules in self.spell(token) if rules for c in part})


def make_vocabulary(entries: Collection[str], table: Collection[str]) -> Vocabulary:
    return SpelledVocabulary(entries, table) if table else Vocabulary(entries)
