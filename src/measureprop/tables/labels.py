"""Reading a column of labels: which cells are unlabelled, and which name the same class."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from measureprop.core.labels import check_class_count
from measureprop.tables.cells import Cells, cell_to_text
from measureprop.tables.numbers import looks_numeric, split_unit
from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import NUMBER, choose_class_names, fold_spelling
from measureprop.utils.text import join_names, warn_if_only_case_differs

Markers = str | int | float | list[str | int | float] | None

USUAL_MARKERS = frozenset(
    """na n/a #n/a n.a <na> nan null \\n ? ?? . - -- \u2013 \u2014 -1
    unknown missing unlabelled unlabeled""".split()  # noqa: SIM905
)
LIST_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d++""")
LIST = re.compile(rf"[\[({{]\s*(?:(?:{LIST_ITEM.pattern})[,\s]*)*[\])}}]")
SEPARATOR = re.compile("[;|,]")
# Numeric labels count as measurements if they have more distinct values than the limit for decimal
# or whole numbers, and at least MIN_SINGLETON_SHARE of those values occur only once.
MAX_DECIMAL_CLASSES = 10
MAX_WHOLE_CLASSES = 20
MIN_SINGLETON_SHARE = 0.25

logger = logging.getLogger(__name__)


def _ambiguous_marker_error(marker: str, reason: str) -> InputError:
    return InputError(
        f"The label {marker!r} could be a class or could mean unlabelled, as {reason}. Set "
        f"{setting('dataset.unlabeled', marker)} if it means unlabelled, or "
        f"{setting('dataset.unlabeled', '')} if only empty cells do."
    )


def _detect_markers(labels: Collection[str], has_blanks: bool) -> list[str]:
    """Find the labels that mean unlabelled. Raises if one of them could also be a class."""
    # Na is sodium, and a minus beside a plus is a test's result.
    classes = {"Na", "-"} if "+" in labels else {"Na"}
    markers = sorted(x for x in labels if fold_spelling(x) in USUAL_MARKERS and x not in classes)
    are_numbers = all(NUMBER.fullmatch(label) for label in labels if label not in markers)
    for marker in markers:
        if are_numbers and fold_spelling(marker) == "nan":
            continue
        if has_blanks:
            raise _ambiguous_marker_error(marker, "other cells are empty")
        if are_numbers and NUMBER.fullmatch(marker):
            raise _ambiguous_marker_error(marker, "the other labels are numbers too")
    if "None" in labels and not (markers or has_blanks):
        raise _ambiguous_marker_error("None", "no cell is empty")
    if markers:
        logger.info("Rows labelled %s count as unlabelled.", join_names(markers))
    return markers


def _find_named_markers(labels: Collection[str], unlabeled: Markers) -> list[str]:
    """Find the labels that `unlabeled` names. Among numbers, "nan" is always a marker too."""
    named = {
        fold_spelling(str(x)) for x in (unlabeled if isinstance(unlabeled, list) else [unlabeled])
    }
    others = [label for label in labels if fold_spelling(label) not in named | {"nan"}]
    if all(map(NUMBER.fullmatch, others)):
        named.add("nan")
    return [label for label in labels if fold_spelling(label) in named]


def map_labels_to_classes(counts: Counter[str], unlabeled: Markers) -> dict[str, str]:
    """Map each cell's text to the name of its class, or to "" if it is unlabelled.

    `unlabeled` names the markers besides the empty cell. With None, the usual ones are detected.
    """
    labels = set(counts) - {""}
    if unlabeled is None:
        markers = _detect_markers(labels, has_blanks="" in counts)
    else:
        markers = _find_named_markers(labels, unlabeled)
    names = choose_class_names(Counter({label: counts[label] for label in labels - set(markers)}))
    warn_if_only_case_differs(set(names.values()))
    return dict.fromkeys(counts, "") | names


def _parse_lists(cells: set[str]) -> dict[str, list[str]]:
    """Return the items of each cell that is a list, as in ['sport'] or [3, 5]."""
    lists = {cell: LIST_ITEM.findall(cell) for cell in cells if LIST.fullmatch(cell)}
    are_quoted = any(item[0] in "'\"" for items in lists.values() for item in items)
    has_short_list = any(cell[0] == "[" and len(items) < 2 for cell, items in lists.items())
    filled = {cell: items for cell, items in lists.items() if items}
    # If all cells are pairs of numbers, they are intervals such as (0, 10], which name classes.
    is_of_lists = are_quoted or (has_short_list and len(filled) >= len(cells - {"", "[]"}))
    return {
        cell: [item[1:-1].strip() if item[0] in "'\"" else item for item in items]
        for cell, items in lists.items()
        if is_of_lists or cell == "[]"
    }


def _find_combinations(classes: set[str]) -> list[str]:
    """Find names such as "Action;Drama", which list several classes.

    A name counts as a list if one of its later parts is the first part of some name. That is rare
    for a single class that contains a separator, such as a category path or an address.
    """
    parts = {
        name: [name]
        if NUMBER.fullmatch(name)
        else [*filter(None, SEPARATOR.split(fold_spelling(name)))]
        for name in classes
    }
    first = {own[0] for own in parts.values() if own}
    joined = [name for name, own in parts.items() if len(set(own)) > 1]
    lists = [name for name in joined if first.intersection(parts[name][1:])]
    return lists if 2 * len(lists) >= len(joined) else []


def _are_measurements(counts: Counter[str]) -> bool:
    """Return whether the labels look like the targets of a regression."""
    numbers = [split_unit(name)[0] for name in counts]
    if not all(looks_numeric(number) and not re.match(r"0\d", number) for number in numbers):
        return False
    max_classes = MAX_DECIMAL_CLASSES
    if all(number.isdecimal() for number in numbers):
        max_classes = MAX_WHOLE_CLASSES
        values = [int(number) for number in numbers]
        if not values or (min(values) < 10 and max(values) <= 5 * len(values)):
            return False  # These are classes that are numbered from 0 or 1.
    n_singletons = sum(count == 1 for count in counts.values())
    return len(counts) > max_classes and n_singletons >= MIN_SINGLETON_SHARE * len(counts)


def read_labels(table: Cells, column: int, unlabeled: Markers, *, check: bool) -> np.ndarray:
    """Return each row's class, or "". `check` refuses measurements and multi-label rows."""
    texts, name = table.distinct_texts(column), table.names[column]
    lists = _parse_lists(set(texts.values))
    cells = texts.convert(lambda cell: ";".join(lists[cell]) if cell in lists else cell)
    given = cells.map(map_labels_to_classes(cells.count_rows(), unlabeled).__getitem__)
    counts = Counter(given[given != ""])
    check_class_count(len(counts), f"The cells of the label column {name!r}")
    if not check:
        return given

    advice = f"name the column in {setting('dataset.categorical_columns')}"
    combinations = set(_find_combinations(set(counts)))
    first = np.unique(texts.codes, return_index=True)[1]  # the first row of each distinct text
    for row, cell, label in zip(table.cells.index[first], texts.values, given[first], strict=True):
        if label in combinations or len(lists.get(cell, ())) > 1:
            raise InputError(
                f"{table.path}, row {row}: {cell[:60]!r} holds several labels, but multi-label "
                "classification is not supported. Keep one label a row, or make a column of yes "
                f"and no for each class. If each combination is a class of its own, {advice}."
            )
    if _are_measurements(counts):
        raise InputError(
            f"{table.path}: the label column {name!r} holds {len(counts):,} different numbers in "
            f"{counts.total():,} rows, so it looks like measurements, but regression is not "
            f"supported. Divide them into a few ranges or, if they are codes of classes, {advice}."
        )
    return given


def parse_class_names(names: np.ndarray) -> np.ndarray:
    """Convert names such as "5" or "True" to numbers or booleans, if all of them are such."""
    with suppress(ValueError):
        classes = np.array([json.loads(name.lower()) for name in names])
        if classes.dtype.kind in "biuf" and [*map(cell_to_text, classes)] == names.tolist():
            return classes
    return names


def find_classes(
    table: Cells, column: int | None, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of the labels `given`: as text, and in the type of their cells."""
    names = np.array(sorted(set(given) - {""}), str)
    cells = [] if column is None else table.cells.iloc[given != "", column].tolist()
    if not cells or not all(isinstance(cell, int | float | np.number | np.bool_) for cell in cells):
        return names, names
    classes = parse_class_names(names)
    order = np.argsort(classes)
    return names[order], classes[order]
