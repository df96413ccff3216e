"""Reading a column of labels: which cells are unlabelled, and which name the same class."""

import logging
from collections import Counter
from collections.abc import Collection

from measureprop.utils.checks import InputError, setting
from measureprop.utils.spelling import NUMBER, class_names, folded
from measureprop.utils.text import listed, warn_of_letter_case

Markers = str | int | float | list[str | int | float] | None

USUAL_MARKERS = frozenset(
    """na n/a #n/a n.a <na> nan null \\n ? ?? . - -- \u2013 \u2014 -1
    unknown missing unlabelled unlabeled""".split()  # noqa: SIM905
)

logger = logging.getLogger(__name__)


def _usual_markers(labels: Collection[str]) -> list[str]:
    # Na is sodium, and a minus beside a plus is a test's result.
    classes = {"Na", "-"} if "+" in labels else {"Na"}
    return sorted(x for x in labels if folded(x) in USUAL_MARKERS and x not in classes)


def _ask_about(marker: str, reason: str) -> InputError:
    return InputError(
        f"The label {marker!r} could be a class or could mean unlabelled, as {reason}. Set "
        f"{setting('dataset.unlabeled', marker)} if it means unlabelled, or "
        f"{setting('dataset.unlabeled', '')} if only empty cells do."
    )


def _found_markers(labels: Collection[str], has_blanks: bool) -> list[str]:
    """Find the labels that mean unlabelled. Raises where one could as well be a class."""
    markers = _usual_markers(labels)
    are_numbers = all(NUMBER.fullmatch(label) for label in labels if label not in markers)
    for marker in markers:
        if are_numbers and folded(marker) == "nan":
            continue
        if has_blanks:
            raise _ask_about(marker, "other cells are empty")
        if are_numbers and NUMBER.fullmatch(marker):
            raise _ask_about(marker, "the other labels are numbers too")
    if "None" in labels and not (markers or has_blanks):
        raise _ask_about("None", "no cell is empty")
    if markers:
        logger.info("Rows labelled %s count as unlabelled.", listed(markers))
    return markers


def _named_markers(labels: Collection[str], unlabeled: Markers) -> list[str]:
    named = {folded(str(x)) for x in (unlabeled if isinstance(unlabeled, list) else [unlabeled])}
    others = [label for label in labels if folded(label) not in named | {"nan"}]
    if all(map(NUMBER.fullmatch, others)):
        named.add("nan")
    return [label for label in labels if folded(label) in named]


def map_labels_to_classes(counts: Counter[str], unlabeled: Markers) -> dict[str, str]:
    """Map each cell's text to the name of its class, or to "" if it is unlabelled.

    `unlabeled` names the markers of a gap besides the empty cell. With None they are looked for.
    """
    labels = set(counts) - {""}
    if unlabeled is None:
        markers = _found_markers(labels, has_blanks="" in counts)
    else:
        markers = _named_markers(labels, unlabeled)
    names = class_names(Counter({label: counts[label] for label in labels - set(markers)}))
    warn_of_letter_case(set(names.values()))
    return dict.fromkeys(counts, "") | names
