"""Dates and times as numbers of days."""

import re

import numpy as np
import pandas as pd

from measureprop.tables.files import Cells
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
EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("ms")


def looks_like_date(cell: str) -> bool:
    """Whether the text has the form of a date, of a time of day, or of both."""
    return any(form.fullmatch(cell) for form in (YEAR_FIRST, YEAR_LAST, CLOCK, MONTH_IN_WORDS))


def date_order(table: Cells, column: int, otherwise: str) -> str:
    """Find from the cells whether day or month comes first. Returns `otherwise` if none shows."""
    dates = list(filter(None, map(YEAR_LAST.fullmatch, np.unique(table.text(column)))))
    orders = {"dmy" for date in dates if int(date[1]) > 12}
    orders |= {"mdy" for date in dates if int(date[3]) > 12}
    where = f"{table.path}, column {table.names[column]!r}"
    if len(orders) > 1:
        raise InputError(f"{where}: some dates start with the day, and others with the month.")
    if orders:
        return orders.pop()
    ambiguous = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if ambiguous and otherwise == "auto":
        raise InputError(
            f"{where}: {ambiguous[0]} may start with the day or with the month. "
            f"Set {setting('dataset.date_order', 'dmy')} or {setting('dataset.date_order', 'mdy')}."
        )
    return otherwise


def _share_of_day(cell: str) -> float:
    """Parse a time of day or a duration as days, or return NaN."""
    match = CLOCK.fullmatch(cell)
    if not match:
        return np.nan
    hours, minutes, seconds = (float(part or 0) for part in match.groups()[:3])
    if match[4]:
        hours = hours % 12 + 12 * (match[4].lower() == "p")
    return (hours + minutes / 60 + seconds / 3600) / 24


def _days(cells: np.ndarray, order: str) -> np.ndarray:
    days = np.array([_share_of_day(cell) for cell in cells], float)
    # pandas would apply `dayfirst` to 2024-01-02 as well, so each form is parsed on its own.
    for form, options in (
        (YEAR_FIRST, {"format": "ISO8601"}),
        (YEAR_FIRST, {"format": "mixed"}),
        (YEAR_LAST, {"format": "mixed", "dayfirst": order == "dmy"}),
        (MONTH_IN_WORDS, {"format": "mixed"}),
    ):
        rows = [row for row in np.flatnonzero(np.isnan(days)) if form.fullmatch(cells[row])]
        with filter_warnings("ignore"):
            times = pd.to_datetime(cells[rows], errors="coerce", utc=True, **options)
        days[rows] = (times.as_unit("ms") - EPOCH) / pd.Timedelta(days=1).as_unit("ms")
    return days


def days_of(table: Cells, column: int, order: str, advice: str) -> np.ndarray:
    """Return each cell's days since 1970, or since midnight, with NaN in the gaps."""
    codes, cells = pd.factorize(table.text(column))
    days = _days(cells, order)
    for code in np.flatnonzero(np.isnan(days)):
        if not is_gap(cells[code]):
            raise InputError(
                f"{table.path}: row {table.cells.index[np.argmax(codes == code)]}, column "
                f"{table.names[column]!r} is {cells[code][:30]!r}, which is no date. {advice}"
            )
    return days[codes]
