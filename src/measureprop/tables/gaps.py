"""Columns that are filled in more often on the labelled rows than on the others, or less often.

The score on held-out labelled rows holds for the unlabelled rows only if both have similar gaps.
If the labelled rows have fewer gaps, some of their cells are masked. If the difference is too large
for that, or the gaps depend on the class, the column is dropped.
"""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from measureprop.tables.kinds import normalize_categories

# A column is dropped, or some of its cells are masked, only at a p-value below these limits.
SIGNIFICANCE_TO_DROP = 1e-3
SIGNIFICANCE_TO_MASK = 1e-2  # Masking a few cells by mistake costs little.
MIN_DIFFERENCE = 0.05  # Shares of filled cells that differ by less than this count as equal.
# A column is dropped if a ratio of its shares of filled cells is below one of these limits.
MIN_UNLABELLED_RATIO = 0.2  # unlabelled rows over labelled rows
MIN_LABELLED_RATIO = 0.5  # labelled rows over unlabelled rows
# A placeholder fills at least MIN_PLACEHOLDER_SHARE of the unlabelled rows. Its share of the
# labelled rows is at most MAX_PLACEHOLDER_RATIO times its share of the unlabelled ones.
MIN_PLACEHOLDER_SHARE = 0.2
MAX_PLACEHOLDER_RATIO = 0.1
# Identical rows beyond this share of the labelled rows are a frequent pattern, not duplicates.
MAX_COPIES_SHARE = 0.05

logger = logging.getLogger(__name__)


def _p_value(is_marked: np.ndarray, is_labelled: np.ndarray) -> float:
    """Test whether the marked cells are equally frequent among labelled and unlabelled rows."""
    counts = np.bincount(2 * is_labelled + is_marked, minlength=4).reshape(2, 2)
    return float(scipy.stats.fisher_exact(counts).pvalue)


def _find_gaps(values: np.ndarray, is_empty: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Mark the empty cells, and those with a placeholder such as 0, -999 or "unchecked".

    A placeholder is a value that all unlabelled rows have, or that many of them have and almost no
    labelled row does. Its frequency must differ significantly between the two kinds of row.
    """
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    is_mode = codes == np.bincount(codes[~is_labelled]).argmax()
    labelled, others = is_mode[is_labelled].mean(), is_mode[~is_labelled].mean()
    is_placeholder = others >= MIN_PLACEHOLDER_SHARE and labelled <= MAX_PLACEHOLDER_RATIO * others
    if (others == 1 or is_placeholder) and _p_value(is_mode, is_labelled) < SIGNIFICANCE_TO_DROP:
        return is_empty | is_mode
    return is_empty


@dataclass
class UnevenColumn:
    """A column whose share of gaps differs beyond chance between labelled rows and the others."""

    is_gap: np.ndarray  # whether the column has a gap in each of `rows`
    rows: np.ndarray  # the unlabelled rows that were compared
    labelled_share: float  # the share of the labelled rows that are filled
    unlabelled_share: float
    is_usable: bool


def _is_usable(gaps: np.ndarray, classes: np.ndarray, labelled: float, others: float) -> bool:
    if others < MIN_UNLABELLED_RATIO * labelled or labelled < MIN_LABELLED_RATIO * others:
        return False
    # Gaps that tell the classes apart among the labelled rows can't mean the same on the others.
    return bool(
        scipy.stats.chi2_contingency(pd.crosstab(gaps, classes)).pvalue >= SIGNIFICANCE_TO_DROP
    )


def find_uneven_columns(
    columns: dict[int, np.ndarray], given: np.ndarray, *, has_edges: bool
) -> dict[int, UnevenColumn]:
    """Find the uneven columns among these parsed values. `given` holds each row's class, or ""."""
    if not 0 < np.count_nonzero(given != "") < len(given):
        return {}
    texts = {at: normalize_categories(v) for at, v in columns.items() if v.dtype == object}
    columns = columns | texts
    is_empty = {at: v == "" if at in texts else np.isnan(v) for at, v in columns.items()}
    # A row without any feature is exported as not reached, so no score needs to hold for it.
    has_features = ~np.all([*is_empty.values(), np.ones(len(given), bool)], axis=0)
    is_compared = (given != "") | has_features
    if has_edges or (given[is_compared] != "").all():
        is_compared[:] = True
    is_labelled = given[is_compared] != ""
    unlabelled = np.flatnonzero(is_compared)[~is_labelled]

    found = {}
    for at, values in columns.items():
        gaps = _find_gaps(values[is_compared], is_empty[at][is_compared], is_labelled)
        labelled, others = 1 - gaps[is_labelled].mean(), 1 - gaps[~is_labelled].mean()
        if labelled == others or (abs(labelled - others) < MIN_DIFFERENCE and labelled * others):
            continue
        if (p_value := _p_value(gaps, is_labelled)) >= SIGNIFICANCE_TO_MASK:
            continue
        is_usable = p_value >= SIGNIFICANCE_TO_DROP or _is_usable(
            gaps[is_labelled], given[given != ""], labelled, others
        )
        found[at] = UnevenColumn(gaps[~is_labelled], unlabelled, labelled, others, is_usable)
    return found


def _draw_uniform_pairs(rows: np.ndarray) -> np.ndarray:
    """Return two stratified uniform draws for each row. Duplicate rows get the same draws."""
    _, codes, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    is_copy = counts[codes.ravel()] <= MAX_COPIES_SHARE * len(rows)
    keys = np.where(is_copy, codes.ravel(), len(rows) + np.arange(len(rows)))
    distinct, codes = np.unique(keys, return_inverse=True)
    rng = np.random.default_rng(0)
    spread = (np.arange(len(distinct)) + 0.5) / len(distinct)
    return np.array([rng.permutation(spread)[codes], rng.permutation(spread)[codes]])


def match_gaps(
    rows: np.ndarray,
    is_labelled: np.ndarray,
    uneven: dict[int, UnevenColumn],
    slices: dict[int, slice],
    names: list[str],
) -> dict[str, int]:
    """Mask cells of the labelled `rows` in place, until their share of gaps matches the others'.

    Each labelled row takes its gaps from one unlabelled row, so that columns which are missing
    together stay so. `slices` and `names` hold each column's features and name. Returns the number
    of masked cells by column name.
    """
    to_mask = {}
    for at, column in uneven.items():
        if column.labelled_share > column.unlabelled_share:
            to_mask[at] = column
        logger.warning(
            "The column %r is filled on %.0f%% of the labelled rows and %.0f%% of the others. %s",
            names[at],
            100 * column.labelled_share,
            100 * column.unlabelled_share,
            "It is hidden on some labelled rows, so that the score holds for the others."
            if at in to_mask
            else "The others may therefore be labelled better than the score says.",
        )
    if not to_mask:
        return {}
    labelled = np.flatnonzero(is_labelled)
    quantile, chance = _draw_uniform_pairs(rows[labelled])
    by_gaps = np.lexsort([column.is_gap for column in to_mask.values()])
    donors = by_gaps[(quantile * len(by_gaps)).astype(int)]
    n_hidden = {}
    for at, column in to_mask.items():
        # The labelled rows have gaps of their own, so copy only this share of the donors' gaps.
        needed = (1 - column.unlabelled_share / column.labelled_share) / column.is_gap.mean()
        hides = column.is_gap[donors] & (chance < needed)
        rows[labelled[hides], slices[at]] = rows[column.rows[donors[hides]], slices[at]]
        n_hidden[names[at]] = int(hides.sum())
    return n_hidden
