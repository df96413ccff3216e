"""Recognising id columns, rows of totals, and the output of an earlier run."""

import re

import numpy as np
import pandas as pd

from measureprop.tables.files import Cells, normalize_name
from measureprop.tables.numbers import parse_plain_numbers
from measureprop.tables.output import OUR_COLUMNS, PROBABILITY_PREFIX

ID_NAME = re.compile(r"|(.*[ .-])?(id|uuid)(\.\d+)?|unnamed: 0(\.\d+)?")
CAMEL_CASE_ID = re.compile(r".*[a-z](Id|ID)")
ROW_NUMBER_NAME = re.compile(r"index|idx|level \d|row( ?(number|num|no\.?|names?))?|no\.?|nr\.?|#")
SUMMARY_NAME = re.compile(r"(grand |sub)?(total|sum|mean|average|avg)s?\b")
MAX_SUMMARY_ROWS = 3  # If more of the last rows are named like totals, they are data.


def _holds_row_numbers(table: Cells, column: int) -> bool:
    cells = table.text(column)
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def find_id_columns(table: Cells) -> list[int]:
    """Find the columns named like an id, or like a row number if they hold one."""
    return [
        column
        for column, name in enumerate(table.names)
        if ID_NAME.fullmatch(normalize_name(name))
        or CAMEL_CASE_ID.fullmatch(name)
        or (ROW_NUMBER_NAME.fullmatch(normalize_name(name)) and _holds_row_numbers(table, column))
    ]


def _is_named_like_totals(table: Cells, row: int) -> bool:
    """Look for a word such as "total" that no earlier row has. A rating "average" would recur."""
    return any(
        SUMMARY_NAME.match(normalize_name(cell))
        and cell not in table.cells.iloc[:row, column].tolist()
        for column, cell in enumerate(table.cells.iloc[row])
    )


def count_summary_rows(table: Cells, numbers: list[np.ndarray]) -> int:
    """Count the last rows that are named like totals, and hold the sums or means of `numbers`."""
    n_rows, count = len(table.cells), 0
    while count < n_rows - 2 and _is_named_like_totals(table, n_rows - 1 - count):
        count += 1
        if count > MAX_SUMMARY_ROWS:
            return 0
    for n_last in range(count, 0, -1):
        rows = np.reshape(numbers, (len(numbers), n_rows)).T
        data, last = pd.DataFrame(rows[:-n_last]), rows[-n_last:]
        is_sum = np.isclose(last, data.sum(), rtol=1e-3)
        is_mean = np.isclose(last, data.mean(), rtol=0.01, atol=0.01 * data.std(ddof=0).fillna(0))
        is_total = is_sum | is_mean
        if (is_total | np.isnan(last)).all() and is_total.any(axis=1).all():
            return n_last
    return 0


def _find_probability_columns(table: Cells) -> list[int]:
    """Find the exported probabilities, but not a column of the user's such as probability_rain."""
    names = {at: name for at, name in enumerate(table.names) if name.startswith(PROBABILITY_PREFIX)}
    totals = np.sum([parse_plain_numbers(table, at) for at in names], axis=0)
    if np.isclose(totals, 1, atol=0.01).mean() > 0.5:
        return list(names)
    labels = (at for at, name in enumerate(table.names) if name in ("prediction", "given_label"))
    classes = {label for at in labels for label in table.text(at)}
    return [at for at, name in names.items() if name.removeprefix(PROBABILITY_PREFIX) in classes]


def find_model_output_columns(table: Cells) -> list[int]:
    """Find the columns of a predictions.csv that has been joined to the table."""
    if "prediction" not in table.names:
        return []
    found = [column for column, name in enumerate(table.names) if name in OUR_COLUMNS]
    found += _find_probability_columns(table)
    return found if len(found) > 1 else []
