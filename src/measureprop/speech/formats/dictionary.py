"""Pronunciation dictionaries in CMUdict's or MFA's format, and tables from letters to phones."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.letters import MAX_DIGRAPH_LENGTH, is_letter_table
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.utils.checks import InputError
from measureprop.utils.text import join_names, read_text, to_nfc

N_MFA_COLUMNS = 4  # a pronunciation's probability, and three numbers about the pauses around it
_NUMBER = re.compile(r"(\d*[.,]\d+|\d+\.?)([eE][-+]?\d+)?")
_FRACTION = re.compile(r"(?<!\S)\d+[.,]\d+(?!\S)")
_COMMENT = re.compile(r"^(;;|#(?!\S+\t)).*|\s#\s.*|^sep=.?$")  # Excel writes "sep=".
_VARIANT_NUMBER = re.compile(r"(?<=.)\(\d+\)$")
_QUOTED_CELL = re.compile(r'(?<![^\t])"((?:[^"\t]|"")*)"(?![^\t])')
# A field with four letters in a row, or "IPA", belongs to a heading, as phone names are shorter.
_HEADING_WORD = re.compile(r"[a-z]{4}|^ipa$", re.IGNORECASE)
_PHONES_TITLE = re.compile("phon|fon|ipa|sound")
_FINAL_DIGIT = re.compile(r"(?<=\D)[012]$")
_ARPABET_VOWEL = re.compile(r"(A[AEHOWXY]|AXR|E[HRY]|I[HXY]|O[WY]|U[HWX])[012]", re.IGNORECASE)
_ARROW = re.compile(r"\s+(-+>|=>?|>|\u2192)(\s+|$)")  # as in "sh -> ʃ"
_SILENCE = re.compile(r"[-\u2013\u2014\u2205]?|NULL|\(?(?i:silent)\)?")  # a silent letter's cell
_ENCLOSED = re.compile(r"/(.*)/|\[(.*)\]")
logger = logging.getLogger(__name__)


class _Line(NamedTuple):
    number: int
    text: str
    word: str
    fields: list[str]  # any probabilities, and then the phones
    n_numbers: int  # how many of the fields at the start are numbers


def _parse_line(number: int, text: str) -> _Line:
    """Split a line into its word and fields. The word may contain spaces if a tab follows it."""
    word, tab, rest = text.partition("\t")
    if not tab or any(map(_NUMBER.fullmatch, word.split()[1:])):
        word, rest = [*text.split(None, 1), ""][:2]
    fields = rest.split()
    n_numbers = len(list(takewhile(_NUMBER.fullmatch, fields)))
    word = _VARIANT_NUMBER.sub("", " ".join(word.split()))
    return _Line(number, text, word, fields, n_numbers)


def _convert_to_tabs(lines: list[str]) -> list[str]:
    """Turn a spreadsheet's CSV into tab-separated lines, and remove the quotes around cells."""
    if all(_ARROW.search(line) for line in lines if line):
        return [_ARROW.sub("\t", line, count=1) for line in lines]
    # The pattern doesn't mistake the decimal comma of a probability for a delimiter.
    for delimiter in ";,":
        has_cells = re.compile(
            rf'"[^"]+"{delimiter}|[^\t{delimiter}]+(?<!\s\d){delimiter}[^\t]*$'
        ).match
        if all(has_cells(line) for line in lines if line.strip(delimiter)):
            return ["\t".join(cells).strip() for cells in csv.reader(lines, delimiter=delimiter)]
    unquote = partial(_QUOTED_CELL.sub, lambda cell: cell[1].replace('""', '"'))
    return [unquote(line) if '"' in line else line for line in lines]


def _drop_headings(lines: list[_Line], path: Path) -> list[_Line]:
    """Drop a title or a header: first lines that have ordinary words where the phones belong."""

    def has_words(line: _Line) -> bool:
        return any(_HEADING_WORD.search(f) and not _SILENCE.fullmatch(f) for f in line.fields)

    def is_heading(line: _Line) -> bool:
        return has_words(line) and not _FRACTION.search(line.text)

    headings = list(takewhile(is_heading, lines))
    entries = lines[len(headings) :]
    if not headings or not entries:
        return lines
    # A third column holds more phones only if its heading starts like the second's, as "phone 2".
    first, *others = headings[-1].text.lower().split("\t")
    has_more_columns = len({title[:3] for title in others if title}) > 1
    has_phones_first = others and _PHONES_TITLE.match(first) and not _PHONES_TITLE.match(others[0])
    if has_phones_first or (has_more_columns and not entries[0].n_numbers):
        raise InputError(
            f"{path}, line {headings[-1].number}: expected two columns, a word or letter and then "
            f"its phones; got {headings[-1].text[:60]!r}. Move or delete the others."
        )
    if any(map(has_words, entries)):
        return lines
    logger.warning("%s starts with a heading, which is skipped: %r.", path, headings[0].text[:60])
    return entries


def _read_lines(path: Path, encoding: str | None) -> list[_Line]:
    text = read_text(path)
    # A published dictionary is in UTF-8, whatever the corpus's own files are in.
    if encoding and text.encoding != "utf-8":
        text = read_text(path, encoding)
    typed = to_nfc(text.content).replace("\ufeff", "").split("\n")
    tabbed = _convert_to_tabs([_COMMENT.sub("", line.strip()).strip() for line in typed])
    lines = [_parse_line(number, line) for number, line in enumerate(tabbed, start=1) if line]
    return _drop_headings(lines, path)


def _count_probabilities(lines: list[_Line], path: Path) -> list[int]:
    """Return how many of each line's fields are probabilities.

    X-SAMPA has digits as phones, so the rest of the file decides what a single digit means.
    """
    numbered = [line for line in lines if line.n_numbers]
    if not numbered:
        return [0] * len(lines)
    digit_phones = {p for line in lines for p in line.fields[line.n_numbers :] if p.isdigit()}
    first_numbers = {line.fields[0] for line in numbered}
    has_fractions = any(len(number) > 1 for number in first_numbers)
    has_column = len(numbered) == len(lines) and (has_fractions or first_numbers == {"1"})

    def count(line: _Line) -> int:
        numbers = line.fields[: line.n_numbers]
        # A number of several characters is a probability, and so are all the numbers before it.
        n_certain = max((i + 1 for i, number in enumerate(numbers) if len(number) > 1), default=0)
        if not numbers or (len(line.fields) == 1 and not n_certain):
            return 0
        if not (n_certain or has_column):
            has_own_cell = re.search(r"\t\d\t.*\S \S", line.text)
            if not has_own_cell and (numbers[0] not in "01" or numbers[0] in digit_phones):
                return 0
            if not (has_own_cell or has_fractions):
                if digit_phones or first_numbers - {"0", "1"}:
                    return 0
                raise InputError(
                    f"{path}, line {line.number}: {numbers[0]} may be a probability or a phone in "
                    f"{line.text[:60]!r}. If it is a probability, write {numbers[0]}.0. If it is a "
                    "phone, put the probability 1.0 before it."
                )
        has_all_columns = len(numbers) >= N_MFA_COLUMNS and numbers[1] in ("0", "1")
        return max(n_certain, N_MFA_COLUMNS if has_all_columns or n_certain > 1 else 1)

    return [min(count(line), line.n_numbers) for line in lines]


def _has_stray_column(line: _Line, phones: list[str]) -> bool:
    """Return whether the phones seem to include an extra column.

    The signs are a decimal number among them, or both tabs and spaces between them.
    """
    if len(phones) > 1 and line.text.count("\t") > 1:
        gaps = re.findall(r"\s+", line.text)[1 - len(phones) :]
        if len({"\t" in gap for gap in gaps}) > 1:
            return True
    return bool(_FRACTION.search(" ".join(phones)))


def _clean_table(entries: dict[str, list[list[str]]]) -> dict[str, list[list[str]]]:
    """Remove the slashes or brackets around phones, and the signs that mark silent letters."""

    def clean(phones: list[str]) -> list[str]:
        cell = " ".join(phones)
        if enclosed := _ENCLOSED.fullmatch(cell):
            cell = enclosed[enclosed.lastindex or 0].replace("/ /", " ").replace("] [", " ")
        return [] if _SILENCE.fullmatch(cell) else cell.split()

    return {letters: list(map(clean, variants)) for letters, variants in entries.items()}


def read_dictionary(path: Path, encoding: str | None = None) -> dict[str, list[list[str]]]:
    """Return each word's pronunciations, keyed by the word as typed, without probabilities.

    Only in a table of letters may a pronunciation be empty.
    """
    lines = _read_lines(path, encoding)
    if 2 * sum(" " in line.word and len(line.fields) == 1 for line in lines) > len(lines):
        raise InputError(
            f"{path} seems to have the phones first. Each line must start with a word."
        )
    entries: dict[str, list[list[str]]] = {}
    counted = zip(lines, _count_probabilities(lines, path), strict=True)
    pronunciations = [line.fields[count:] if count else line.fields for line, count in counted]
    for line, phones in zip(lines, pronunciations, strict=True):
        entries.setdefault(line.word, []).append(phones)
    is_table = is_letter_table(entries)
    has_cells = any("\t" in line.text for line in lines)
    for line, phones in zip(lines, pronunciations, strict=True):
        is_short = len(line.word) <= MAX_DIGRAPH_LENGTH
        is_silent = is_table and has_cells and is_short and not line.fields  # It has an empty cell.
        if not (phones or is_silent) or _has_stray_column(line, phones):
            raise InputError(
                f"{path}, line {line.number}: expected a word and its phones, with at most "
                f"probabilities between them; got {line.text[:60]!r}."
            )
    if not entries:
        raise InputError(f"{path} holds no words. Expected a word and its phones on each line.")
    return _clean_table(entries) if is_table else entries


def _has_one_case(phones: Collection[str]) -> bool:
    """Return whether all phones are in upper case or all in lower case. SAMPA mixes both."""
    text = "".join(phone for phone in phones if not PAUSE_NAME.fullmatch(phone))
    return text in (text.upper(), text.lower())


def _final_digits(phones: Collection[str]) -> set[str]:
    return {phone[-1] for phone in phones if phone[-1].isdigit() and not phone.isdigit()}


def match_label_spelling(phones: Collection[str], labels: Counter[str]) -> dict[str, str]:
    """Map phones to the labels' spelling, if the two differ consistently in case or stress.

    Without labels, every phone maps to itself.
    """
    spellings = {phone: phone for phone in phones}
    spoken = [label for label, _ in labels.most_common() if not PAUSE_NAME.fullmatch(label)]
    if not spoken:
        return spellings
    if _has_one_case(phones) and _has_one_case(spoken) and set(phones).isdisjoint(spoken):
        convert = str.upper if "".join(spoken).isupper() else str.lower
        spellings = {phone: convert(phone) for phone in phones}
    phone_digits, label_digits = _final_digits(phones), _final_digits(spoken)
    if phone_digits <= set("012") and not label_digits:
        marked = sorted(filter(_FINAL_DIGIT.search, phones))
        if not all(map(_ARPABET_VOWEL.fullmatch, marked)):
            logger.warning(
                "The labels have no stress or tone digits, so these phones are written without "
                "theirs: %s. To keep the digits, add them to the labels.",
                join_names(marked),
            )
        return {phone: _FINAL_DIGIT.sub("", name) for phone, name in spellings.items()}
    if label_digits <= set("012") and not phone_digits:
        most_common_form = {_FINAL_DIGIT.sub("", label): label for label in reversed(spoken)}
        most_common_form |= {label: label for label in spoken}
        return {phone: most_common_form.get(name, name) for phone, name in spellings.items()}
    return spellings
