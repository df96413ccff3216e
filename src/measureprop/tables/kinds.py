"""Inferring the kind of a column: numbers, dates, categories, text, or nothing usable."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from measureprop.tables.cells import Cells, Distinct, normalize_name
from measureprop.tables.dates import looks_like_date
from measureprop.tables.numbers import (
    MAX_UNITS,
    count_units,
    is_gap,
    looks_numeric,
    parse_plain_numbers,
)
from measureprop.utils.spelling import fold_spelling

MAX_CATEGORIES = 50  # Only the 50 commonest values of a column get a feature.
MIN_CATEGORY_SHARE = 0.005  # A category that fills a smaller share of the rows gets no feature.
# Up to 12 distinct values with 5 rows each on average, such as 1, 2, 3 and "4+", are categories.
MAX_LEVELS = 12
MIN_ROWS_PER_LEVEL = 5
MIN_SERIAL_ROWS = 20  # Fewer numbers may be consecutive by chance.
# The next three limits apply to the mean number of words in a column's distinct cells.
MAX_WORDS_OF_A_NAME = 3
MAX_WORDS_OF_A_CATEGORY = 5
MIN_WORDS_OF_A_TEXT = 1.5
MIN_VOCABULARY = 5  # the number of distinct words that a column of short texts needs
# Cells of several words are categories if the common values fill this share of the rows.
MIN_COVERED_SHARE = 0.9
# The scripts that put no spaces between words: Thai and Lao, Tibetan, Burmese, Khmer, kana and Han.
UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
WORD = re.compile(r"\D*[^\W\d_]\D*")  # a token with a letter and no digit
# The names of id columns. An empty name and "Unnamed: 0" come from an index that pandas has saved.
ID_NAME = re.compile(r"|(.*[ .-])?(id|uuid)(\.\d+)?|unnamed: 0(\.\d+)?")
CAMEL_CASE_ID = re.compile(r".*[a-z](Id|ID)")
ROW_NUMBER_NAME = re.compile(r"index|idx|level \d|row( ?(number|num|no\.?|names?))?|no\.?|nr\.?|#")

# Each of the FEATURE_KINDS has a class in columns.py. The other kinds are reasons, which the
# summary shows, for leaving a column out.
NUMBERS = "numbers"
AMOUNTS = "numbers with a unit"
DATES = "dates"
CATEGORIES = "categories"
FREE_TEXT = "free text"
FEATURE_KINDS = (NUMBERS, AMOUNTS, DATES, CATEGORIES, FREE_TEXT)
LIKE_AN_ID = "like an id"
UNNAMED_TEXT = "text that was not named"


def normalize_category(cell: str) -> str:
    """Return one name for all spellings of a category. Gaps are the category ""."""
    is_answer = cell.casefold() in ("none", "-")  # Among categories, these mean "none of them".
    return "" if is_gap(cell) and not is_answer else fold_spelling(cell)


def normalize_categories(cells: np.ndarray) -> np.ndarray:
    """Return the category of each cell."""
    return Distinct.find(cells).map(normalize_category)


def _count_categories(table: Cells, column: int) -> Counter[str]:
    return table.distinct_texts(column).convert(normalize_category).count_rows()


def choose_common_categories(counts: Counter[str]) -> list[str]:
    """Choose the categories that get a feature. Ties are broken by name, not by row order."""
    min_count = max(2, MIN_CATEGORY_SHARE * counts.total())
    common = [name for name, count in counts.items() if count >= min_count]
    return sorted(sorted(common, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES])


def are_consecutive(values: np.ndarray) -> bool:
    """Return whether the sorted values rise in steps of 1, as row numbers or years do."""
    return len(values) >= MIN_SERIAL_ROWS and bool((np.diff(np.sort(values)) == 1).all())


def _holds_row_numbers(table: Cells, column: int) -> bool:
    return table.has_unique_texts(column) and all(map(str.isdecimal, table.text(column)))


def find_id_columns(table: Cells) -> list[int]:
    """Find the columns named like an id, or like a row number if they hold one."""
    return [
        column
        for column, name in enumerate(table.names)
        if ID_NAME.fullmatch(normalize_name(name))
        or CAMEL_CASE_ID.fullmatch(name)
        or (ROW_NUMBER_NAME.fullmatch(normalize_name(name)) and _holds_row_numbers(table, column))
    ]


def holds_words(table: Cells, column: int) -> bool:
    """Return whether most cells start with a word, unlike codes such as A17."""
    starts = [cell.split()[0] for cell in table.text(column) if cell.strip()]
    return 2 * sum(not re.search(r"\d", start) for start in starts) > len(starts)


def _repeat_enough(counts: Counter[str]) -> bool:
    """Return whether these values repeat often enough to be encoded as categories."""
    n_common = sum(counts[name] for name in choose_common_categories(counts))
    return 2 * len(counts) <= counts.total() + 1 and 4 * n_common >= counts.total()


def _could_be_categories(table: Cells, column: int) -> bool:
    counts = _count_categories(table, column)
    del counts[""]
    return _repeat_enough(counts)


def _mean_words(cells: Iterable[str]) -> float:
    """Return the mean number of words. In a script without spaces, two characters count as one."""
    return float(np.mean([len(cell.split()) + len(UNSPACED.findall(cell)) / 2 for cell in cells]))


def are_names(cells: np.ndarray) -> bool:
    """Return whether these texts are as short as names are."""
    return _mean_words(set(cells) - {""} or {""}) <= MAX_WORDS_OF_A_NAME


def _have_vocabulary(cells: Collection[str]) -> bool:
    """Return whether most cells have words and these vary, unlike "Sample 17" or "AB1 2CD"."""
    words = [[*filter(WORD.fullmatch, cell.casefold().split())] for cell in cells]
    n_distinct = len({word for own in words for word in own})
    return n_distinct >= MIN_VOCABULARY and 2 * sum(map(bool, words)) > len(words)


def _are_fixed_choices(counts: Counter[str], n_words: float) -> bool:
    """Return whether cells of several words come from a short list, as a survey's answers do.

    The commonest cell doesn't count, as a stock phrase such as "no comment" may fill most rows.
    """
    ((_, n_commonest),) = counts.most_common(1)
    n_others = counts.total() - n_commonest
    n_covered = sum(counts[name] for name in choose_common_categories(counts)) - n_commonest
    are_short = n_words <= MAX_WORDS_OF_A_CATEGORY and n_others >= MIN_ROWS_PER_LEVEL * len(counts)
    return len(counts) <= MAX_LEVELS or (are_short and n_covered >= MIN_COVERED_SHARE * n_others)


def infer_kind_without_text(table: Cells, column: int) -> str:
    """Return the kind that a free-text column gets if it is not to be encoded as text."""
    return CATEGORIES if _could_be_categories(table, column) else UNNAMED_TEXT


def _are_long_ids(table: Cells, column: int, values: np.ndarray) -> bool:
    """Return whether the column holds whole numbers with more digits than a float can keep."""
    if table.cells.iloc[:, column].dtype.kind in "fm" or np.median(values) < 2**53:
        return False
    return all(cell.isdecimal() or is_gap(cell) for cell in table.distinct_texts(column).values)


def _drop_gaps(counts: Counter[str]) -> Counter[str]:
    return Counter({cell: count for cell, count in counts.items() if not is_gap(cell)})


def infer_kind(table: Cells, column: int) -> str:
    """Return one of FEATURE_KINDS, or else the reason why the column can't be a feature."""
    typed = table.cells.iloc[:, column]
    if typed.dtype.kind == "M" and typed.notna().any():
        return DATES
    values = parse_plain_numbers(table, column)
    is_number = np.isfinite(values)
    if is_number.any() and _are_long_ids(table, column, values[is_number]):
        return CATEGORIES if _could_be_categories(table, column) else LIKE_AN_ID
    if is_number.any() and typed[~is_number].isna().all():
        return NUMBERS

    cells = _drop_gaps(table.distinct_texts(column).count_rows())
    n_filled = cells.total()
    if not n_filled:
        return "empty"
    n_numeric = sum(count for cell, count in cells.items() if looks_numeric(cell.casefold()))
    if n_numeric == n_filled:
        return NUMBERS
    # The majority decides, so that a typo among numbers or dates is reported by the parser.
    if 2 * sum(count for cell, count in cells.items() if looks_like_date(cell)) > n_filled:
        return DATES
    counts = _drop_gaps(_count_categories(table, column))
    has_few_levels = len(counts) <= min(MAX_LEVELS, n_filled / MIN_ROWS_PER_LEVEL)
    units = count_units(cells)
    are_codes = len(units) > 1 and all(map(str.isalnum, cells))  # such as the seats 12A and 7B
    have_units = 2 * units.total() > n_filled and len(units) <= MAX_UNITS
    if have_units and not (are_codes or has_few_levels):
        return AMOUNTS
    if 2 * n_numeric >= n_filled and not has_few_levels:
        return NUMBERS
    n_words = _mean_words(cells)
    is_text = n_words > MAX_WORDS_OF_A_NAME or (
        n_words >= MIN_WORDS_OF_A_TEXT and _have_vocabulary(cells)
    )
    if _repeat_enough(counts) and (not is_text or _are_fixed_choices(counts, n_words)):
        return CATEGORIES
    return FREE_TEXT if is_text else LIKE_AN_ID
