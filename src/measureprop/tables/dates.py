"""Parsing dates and times of day as numbers of days."""

import re

import numpy as np
import pandas as pd

from measureprop.tables.cells import Cells
from measureprop.tables.numbers import is_gap
from measureprop.utils.checks import InputError, setting
from measureprop.utils.warnings import filter_warnings

DATE_ORDERS = ("auto", "dmy", "mdy")
CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?", re.IGNORECASE)
YEAR_FIRST = re.compile(r"[12]\d{3}([-/.])[01]?\d\1[0-3]?\d(?:[ T].*)?|[12]\d{3}-[01]\d")
YEAR_LAST = re.compile(r"([0-3]?\d)([-/.]) ?([0-3]?\d)\2 ?(?:\d\d|[12]\d{3})(?:,? .*)?")
MONTH_IN_WORDS = re.compile(
    r"(?=.*\d\d)(?:[a-z]+day,? |[a-z]{3},? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?)?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?[-, ]*\d.{0,30}",
    re.IGNORECASE,
)
FORMATS = (YEAR_FIRST, YEAR_LAST, MONTH_IN_WORDS, CLOCK)  # All cells of a column must share one.
EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("ms")


def looks_like_date(cell: str) -> bool:
    """Return whether the text has the format of a date, of a time of day, or of both."""
    return any(pattern.fullmatch(cell) for pattern in FORMATS)


def infer_date_order(table: Cells, column: int, default: str) -> str:
    """Return "dmy" or "mdy" if a day above 12 shows the order, and otherwise `default`."""
    matches = map(YEAR_LAST.fullmatch, table.distinct_texts(column).values)
    dates = list(filter(None, matches))
    orders = {"dmy" for date in dates if int(date[1]) > 12}
    orders |= {"mdy" for date in dates if int(date[3]) > 12}
    where = f"{table.path}, column {table.names[column]!r}"
    if len(orders) > 1:
        raise InputError(f"{where}: some dates start with the day, and others with the month.")
    if orders:
        return orders.pop()
    ambiguous = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if ambiguous and default == "auto":
        raise InputError(
            f"{where}: {min(ambiguous)} may start with the day or with the month. "
            f"Set {setting('dataset.date_order', 'dmy')} or {setting('dataset.date_order', 'mdy')}."
        )
    return default


def _parse_clock(match: re.Match[str]) -> float:
    """Convert a time of day, or a duration such as 36:15, to days."""
    hours, minutes, seconds = (float(part or 0) for part in match.groups()[:3])
    if match[4]:
        hours = hours % 12 + 12 * (match[4].lower() == "p")
    return (hours + minutes / 60 + seconds / 3600) / 24


def _parse_days(cells: np.ndarray, order: str) -> np.ndarray:
    """Parse the cells that have the format of the first date among them. The rest are NaN."""
    pattern = next((p for cell in cells for p in FORMATS if p.fullmatch(cell)), YEAR_FIRST)
    matches = [pattern.fullmatch(cell) for cell in cells]
    if pattern is CLOCK:
        return np.array([_parse_clock(match) if match else np.nan for match in matches])
    # pandas can't infer a strptime format for usual dates such as 1/2/24, so "mixed" is needed.
    # It would apply `dayfirst` to 2024-01-02 as well.
    day_first = pattern is YEAR_LAST and order == "dmy"
    dates = [match and match[0] for match in matches]
    with filter_warnings("ignore"):
        times = pd.to_datetime(dates, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return np.asarray((times.as_unit("ms") - EPOCH) / pd.Timedelta(days=1).as_unit("ms"))


def parse_dates(table: Cells, column: int, order: str, advice: str) -> np.ndarray:
    """Return each cell's days since 1970, or since midnight, with NaN in the gaps."""
    cells, codes = table.distinct_texts(column)
    days = _parse_days(cells, order)
    for code in np.flatnonzero(np.isnan(days)):
        if not is_gap(cells[code]):
            raise InputError(
                f"{table.path}: {table.describe_cell(int(np.argmax(codes == code)), column)}, "
                f"which is not a valid date in the format of the column's first date. {advice}"
            )
    return days[codes]
