"""Pronunciation dictionaries in CMUdict's or the Montreal Forced Aligner's format."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from measureprop.speech.formats.transcripts import is_spelled_out, word_key, words_of
from measureprop.utils.checks import InputError
from measureprop.utils.text import composed, read_text

_STRESS = re.compile(r"(?<=\D)\d$")
_PROBABILITY = re.compile(r"\d*[.,]\d+")


def read_dictionary(path: Path, encoding: str | None = None) -> dict[str, list[list[str]]]:
    """Return each word's pronunciations, under its `word_key`. Probabilities are not used."""
    entries: dict[str, list[list[str]]] = {}
    text = read_text(path)
    # A published dictionary is in UTF-8, whatever the corpus's own files are in.
    if encoding and text.encoding != "utf-8":
        text = read_text(path, encoding)
    for number, line in enumerate(composed(text.content).split("\n"), start=1):
        line = line.partition(" # ")[0].strip()
        if not line or line.startswith((";;", "#")):
            continue
        cells = line.split("\t")
        has_numbers = len(cells) > 2 and re.fullmatch(r"[\d.,]+", cells[1])
        word, *phones = [cells[0], *cells[-1].split()] if has_numbers else line.split()
        while phones and _PROBABILITY.fullmatch(phones[0]):
            del phones[0]
        if not phones:
            raise InputError(
                f"{path}, line {number}: expected a word and its phones; got {line[:60]!r}."
            )
        words = [word] if word.isalpha() else words_of(re.sub(r"\(\d+\)$", "", word))
        if len(words) == 1 and (is_spelled_out(words[0]) or words[0][0].isalnum()):
            entries.setdefault(word_key(words[0]), []).append(phones)
    if not entries:
        raise InputError(f"{path} holds no words. Expected a word and its phones on each line.")
    return entries


def _has_case(phones: Collection[str]) -> bool:
    """Return whether letter case tells any phones apart, as it does in SAMPA."""
    return len({phone.casefold() for phone in phones}) < len(set(phones))


def spelled_as_labels(phones: Collection[str], labels: Counter[str]) -> dict[str, str]:
    """Spell each phone as the labels do, where they differ only in letter case or in stress."""
    digits = {match[0] for phone in (*phones, *labels) if (match := _STRESS.search(phone))}
    ignores_stress = digits <= set("012")  # Other digits are tones.
    ignores_case = not (_has_case(phones) or _has_case(labels))

    def unstressed(phone: str) -> str:
        return _STRESS.sub("", phone) if ignores_stress else phone

    def folded(phone: str) -> str:
        return phone.casefold() if ignores_case else phone

    by_key = {folded(unstressed(label)): label for label, _ in reversed(labels.most_common())}
    by_key |= {folded(label): label for label in labels}
    has_stress = any(map(_STRESS.search, labels))
    is_lower = bool(labels) and ignores_case and not any(map(str.isupper, labels))
    spellings = {}
    for phone in phones:
        unseen = phone if has_stress else unstressed(phone)
        seen = by_key.get(folded(phone)) or by_key.get(folded(unstressed(phone)))
        spellings[phone] = seen or (unseen.lower() if is_lower else unseen)
    return spellings
