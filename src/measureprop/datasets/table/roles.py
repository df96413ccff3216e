"""What a table's columns and last rows are for, and what its labels mean."""

from __future__ import annotations

import logging
import re
from decimal import Decimal

import numpy as np
import pandas as pd

from measureprop._text import composed, warn_of_letter_case
from measureprop.datasets.table.files import Table, plain

ID_NAME = re.compile(r"|(.*[ .-])?(id|uuid)(\.\d+)?|unnamed: 0(\.\d+)?")
CAMEL_CASE_ID = re.compile(r".*[a-z](Id|ID)")
ROW_NUMBER_NAME = re.compile(r"index|idx|level \d|row( ?(number|num|no\.?|names?))?|no\.?|nr\.?|#")
SUMMARY_NAME = re.compile(r"(grand )?(total|sum|mean|average|avg)")
NUMBER = re.compile(r"[-+]?\d{1,30}([.,]\d{0,30})?([eE][-+]?\d{1,2})?", re.ASCII)
USUAL_MARKERS = ("-1", "-1.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "?", "unknown")
logger = logging.getLogger(__name__)


def _numbers_the_rows(table: Table, column: int) -> bool:
    cells = table.text(column)
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def default_id_columns(table: Table) -> list[int]:
    """Those named like an id, or like a row number if they hold one."""
    return [
        column
        for column, name in enumerate(table.names)
        if ID_NAME.fullmatch(plain(name))
        or CAMEL_CASE_ID.fullmatch(name)
        or (ROW_NUMBER_NAME.fullmatch(plain(name)) and _numbers_the_rows(table, column))
    ]


def n_summary_rows(table: Table, rows: np.ndarray) -> int:
    """How many last rows are named like totals, and hold the columns' sums or means, or gaps."""
    count = 0
    while count < len(rows) - 2:
        if not any(SUMMARY_NAME.match(plain(cell)) for cell in table.cells.iloc[-1 - count]):
            break
        count += 1
        if count > 3:
            return 0
    for n_last in range(count, 0, -1):
        data, last = pd.DataFrame(rows[:-n_last]), rows[-n_last:]
        is_sum = np.isclose(last, data.sum(), rtol=1e-3)
        is_mean = np.isclose(last, data.mean(), rtol=0.01, atol=0.01 * data.std(ddof=0).fillna(0))
        is_total = is_sum | is_mean
        if (is_total | np.isnan(last)).all() and is_total.any(axis=1).all():
            return n_last
    return 0


def _meaning(label: str) -> Decimal | str:
    return Decimal(label.replace(",", ".")) if NUMBER.fullmatch(label) else composed(label)


def labels_of(cells: np.ndarray, unlabeled: object) -> np.ndarray:
    """One spelling for each class, and "" for no label. Numbers compare as numbers."""
    spellings = sorted(set(cells), key=lambda label: (len(label), label))
    names: dict[Decimal | str, str] = {"": ""}
    if unlabeled is not None:
        names[_meaning(str(unlabeled))] = ""
    texts = {label for label in spellings if label and not NUMBER.fullmatch(label)}
    if texts <= {"nan", "NaN", str(unlabeled)}:  # among numbers, these are no class
        names.update(nan="", NaN="")
    name_of = {label: names.setdefault(_meaning(label), composed(label)) for label in spellings}
    classes = set(name_of.values())
    warn_of_letter_case(classes)
    markers = [marker for marker in USUAL_MARKERS if marker in classes]
    if markers and "" not in classes:
        logger.warning(
            "No label is empty, and %s counts as a class. If it means unlabelled, set "
            "dataset.unlabeled=%s.",
            markers[0],
            markers[0],
        )
    return np.array([name_of[cell] for cell in cells], object)
