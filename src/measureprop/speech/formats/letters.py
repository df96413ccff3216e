"""The letters of any script, and telling a table of letters from a dictionary of words."""

import re
import unicodedata
from collections.abc import Mapping

from measureprop.utils.text import to_nfc

# A larger dictionary is never a table, since it has enough words to train G2P on.
MAX_TABLE_ENTRIES = 2000
# A file of mostly whole words is still a table if it has rules for over 2/3 of its alphabet.
MIN_ALPHABET_SHARE = 2 / 3
MAX_DIGRAPH_LENGTH = 2  # A table's longer entries may be whole words.
IDEOGRAPH = re.compile("[\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_TIE_BARS = "\u035c\u0361"
# These are the combining classes of the marks that write vowels, and so are letters of their own:
# most Indic signs, and those of Hebrew, Arabic, Telugu, Thai, Lao and Tibetan.
_VOWEL_MARK_CLASSES = {0, *range(10, 21), *range(27, 33), 84, 91, 103, 118, 129, 130, 132}
# These are apostrophes, stress marks, the Arabic tatweel, zero-width joiners and Hangul's mute
# initial. They have no sound unless a table gives them one.
_SILENT = "\u02bc\u02c8\u02cc\u0640\u200c\u200d\u110b"
_OKINA = "\u02bb"  # Unicode calls it a modifier, but it is a consonant.
_JAMO_POSITION = re.compile("CHOSEONG|JUNGSEONG|JONGSEONG")


def is_silent(letter: str) -> bool:
    """Return whether a character is punctuation within a word, or another sign without a sound."""
    is_sign = unicodedata.category(letter[0]) in ("Pd", "Pi", "Pf", "Cf") or letter[0] in "'`+"
    return is_sign or letter[0] in _SILENT


def _modifies_previous(character: str) -> bool:
    """Return whether a character is an accent, a mark of length or tone, or a tone's digit."""
    category = unicodedata.category(character)
    if category[0] == "M":
        return unicodedata.combining(character) not in _VOWEL_MARK_CLASSES
    is_modifier = category in ("Lm", "Sk", "Nd", "No") and character != _OKINA
    return is_modifier and not is_silent(character)


def split_letters(word: str) -> list[str]:
    """Split a word into letters in decomposed form, each with the marks that modify it."""
    letters: list[str] = []
    for character in unicodedata.normalize("NFD", word):
        follows_letter = letters and letters[-1][0].isalpha() and not is_silent(letters[-1])
        if follows_letter and (_modifies_previous(character) or letters[-1][-1] in _TIE_BARS):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def name_letter(letter: str) -> str:
    """Return a letter as it is typed alone: composed, in lower case, and Hangul as single jamo."""
    name = unicodedata.name(letter[0], "")
    if len(letter) == 1 and _JAMO_POSITION.search(name) and not is_silent(letter):
        try:
            return unicodedata.lookup(_JAMO_POSITION.sub("LETTER", name))
        except KeyError:  # Some archaic jamo have no such form.
            return letter
    return to_nfc(letter).replace("İ", "i").lower().replace("ς", "\u03c3")


def can_be_phone(letter: str) -> bool:
    """Return whether a letter may stand for a phone. Digits, signs and Chinese characters can't."""
    is_letter = unicodedata.category(letter[0])[0] in "LM"
    return is_letter and not is_silent(letter) and not IDEOGRAPH.match(letter)


def is_letter_table(entries: Mapping[str, list[list[str]]]) -> bool:
    """Return whether a dictionary says how letters sound, perhaps beside some whole words.

    A dictionary of words may list single letters too, but with their names, as in "b B IY". So an
    entry counts as a spelling rule only if it has at most one phone, or is one sign of a script
    without case, where a sign may be a syllable. A table consists mostly of such rules, or has
    one for most letters of its alphabet.
    """
    if not 0 < len(entries) <= MAX_TABLE_ENTRIES:
        return False

    def is_rule(entry: str) -> bool:
        is_caseless_sign = len(entry) == 1 and entry.upper() == entry.lower()
        is_short = is_caseless_sign or min(map(len, entries[entry])) <= 1
        return is_short and not IDEOGRAPH.search(entry)

    rules = list(filter(is_rule, entries))
    letters = (letter for entry in entries for letter in split_letters(entry))
    alphabet = {name_letter(letter[0]) for letter in letters if can_be_phone(letter)}
    n_listed = len(alphabet.intersection(map(name_letter, rules)))
    return 2 * len(rules) > len(entries) or n_listed > MIN_ALPHABET_SHARE * len(alphabet)
