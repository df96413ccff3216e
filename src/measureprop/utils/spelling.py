"""Deciding when two spellings of a label, a category or a node's name mean the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

from measureprop.utils.text import to_nfc

NUMBER = re.compile(r"[-+]?\d{1,30}([.,]\d{0,30})?([eE][-+]?\d{1,2})?", re.ASCII)
MAX_SYMBOL_LETTERS = 4  # Case may distinguish labels of up to this many letters, such as tS and ts.


def parse_whole_number(text: str) -> str | None:
    """Return "1" for "1.0" or "1e0", and None for fractions, words and codes such as "01"."""
    if not NUMBER.fullmatch(text) or re.match(r"[-+]?0\d", text):
        return None
    value = Decimal(text.replace(",", "."))
    return str(int(value)) if value == int(value) else None


def fold_spelling(text: str) -> str:
    """Remove differences of case and spacing, a final full stop, and a final ".0"."""
    text = "".join(to_nfc(text).casefold().split())
    return parse_whole_number(text) or text.rstrip(".") or text


def _are_same_word(spellings: Collection[str], among_words: bool) -> bool:
    """Return whether spellings that differ only in case are one word, and not phone symbols.

    "Yes" and "yes" are one word, but "tS" and "ts" are not, nor "A" and "a". "No" and "no" are one
    word only `among_words`, which means that some label has more than two letters.
    """
    n_letters = max(sum(map(str.isalpha, spelling)) for spelling in spellings)
    if n_letters > MAX_SYMBOL_LETTERS:
        return True
    is_regular = all(s.islower() or s.isupper() or s == s.title() for s in spellings)
    return is_regular and (n_letters > 2 or (n_letters == 2 and among_words))


def choose_class_names(counts: Counter[str]) -> dict[str, str]:
    """Map each spelling of a label to the name of its class, which is its commonest spelling."""
    if all(map(parse_whole_number, counts)):
        shortest: dict[str | None, str] = {}
        by_length = sorted(counts, key=lambda label: (len(label), label))
        return {label: shortest.setdefault(parse_whole_number(label), label) for label in by_length}

    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        is_word = any(map(str.isalpha, label)) and not NUMBER.fullmatch(label)
        groups[fold_spelling(label) if is_word else label].append(label)
    among_words = any(sum(map(str.isalpha, label)) > 2 for label in counts)
    names = {}
    for spellings in groups.values():
        ignores_case = _are_same_word(spellings, among_words)
        commonest: dict[str, str] = {}
        for label in spellings:
            key = "" if ignores_case else "".join(to_nfc(label).split()).rstrip(".")
            names[label] = commonest.setdefault(key, to_nfc(label))
    return names


def match_names(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Find each wanted name in `names`, exactly or else in another spelling that is unique."""
    alike = defaultdict(list)
    for name in names:
        alike[fold_spelling(name)].append(name)
    matches = {}
    for name in wanted:
        similar = alike.get(fold_spelling(name), [])
        exact = [other for other in similar if to_nfc(other) == to_nfc(name)]
        if len(exact or similar) == 1:
            matches[name] = (exact or similar)[0]
    return matches
