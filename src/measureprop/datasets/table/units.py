"""Numbers that are typed with their unit, as in "23.4 kg" or "EUR 12.50"."""

from __future__ import annotations

import re
from collections import Counter

from measureprop._checks import InputError
from measureprop._text import listed
from measureprop.datasets.table.files import Table

_NUMBER = r"(?P<number>[-+\u2212]?[.,]?\d(?:[\d.,' \u00a0\u202f]*\d)?)"
UNIT_AFTER = re.compile(
    rf"{_NUMBER}\s*(?P<unit>(?:[^\W\d_]|[°‰/])(?:[^\W\d]|[°/.^ ]){{0,11}}[23]?)"
)
# Without decimals, "INV 1001" is more likely a code than an amount.
CURRENCY_BEFORE = re.compile(rf"(?P<unit>[A-Z]{{3}}(?= .*[.,])|[A-Z]{{1,2}}\$|[₹₩₽₺₪]) ?{_NUMBER}")
MOST_UNITS = 3  # a column with more endings than this holds codes


def split_unit(cell: str) -> tuple[str, str]:
    """The number and its unit, or the cell as it is and an empty unit."""
    match = UNIT_AFTER.fullmatch(cell) or CURRENCY_BEFORE.fullmatch(cell)
    if not match or re.fullmatch("[eE][23]", match["unit"]):
        return cell, ""
    unit = match["unit"].rstrip(". ")
    if len(unit) > 2:  # "day" and "Days" are one unit, but "m", "ms" and "M" are three
        unit = unit.casefold().removesuffix("s")
    return match["number"], unit


def count_units(counts: Counter[str]) -> Counter[str]:
    """How many of these cells have each unit."""
    units: Counter[str] = Counter()
    for cell, count in counts.items():
        units[split_unit(cell)[1]] += count
    del units[""]
    return units


def strip_unit(table: Table, column: int, expected: str | None, advice: str) -> str | None:
    """Leave only the numbers in the column, and return their unit, of which there must be one."""
    cells = table.text(column)
    units = sorted({*count_units(Counter(cells)), *filter(None, [expected])})
    if len(units) > 1:
        learnt = f" (the model's is {expected})" if expected else ""
        raise InputError(
            f"{table.path}, column {table.names[column]!r} has the units {listed(units)}{learnt}. "
            f"{advice}"
        )
    table.cells.isetitem(column, [split_unit(cell)[0] for cell in cells])
    return units[0] if units else None
