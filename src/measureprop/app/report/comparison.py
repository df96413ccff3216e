"""Comparing methods by their paired differences over the seeds that they share."""

import re
from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

MIN_SEEDS = 3  # Two seeds that happen to agree would give an interval of zero width.
LOWER_IS_BETTER = re.compile(r"seconds|error|_mb$|^iterations$|^objective$|^gap$")
BEST, TOO_FEW, UNCLEAR = "best", "too few seeds", "no clear difference"
CONSTANT = "no variation"
RELATIVE_TOLERANCE = 1e-9  # Values with a smaller relative difference count as equal.


def compute_margin(values: pd.Series) -> float:
    """Return half the 95% interval of the mean by Student's t, which is NaN for one value."""
    return float(stats.t.ppf(0.975, values.count() - 1) * values.sem())


def varies(values: pd.Series) -> bool:
    """Return whether the seeds gave different values. If not, there is no interval."""
    return bool(values.max() - values.min() > RELATIVE_TOLERANCE * values.abs().max())


class Difference(NamedTuple):
    """A mean difference, and half its 95% interval."""

    mean: float
    margin: float
    n_seeds: int
    has_variation: bool  # This is true if either method's scores change with the seed.

    @classmethod
    def between(cls, first: pd.Series, second: pd.Series) -> Self:
        """Subtract scores whose index has the level "seed". Each seed counts once."""
        pairs = pd.DataFrame({"one": first, "other": second}).dropna().groupby("seed").mean()
        differences = pairs.one - pairs.other
        has_variation = varies(pairs.one) or varies(pairs.other)
        return cls(
            float(differences.mean()), compute_margin(differences), len(pairs), has_variation
        )

    def verdict(self, metric: str) -> str:
        if self.n_seeds < MIN_SEEDS:
            return TOO_FEW
        if not self.has_variation:
            return CONSTANT
        if abs(self.mean) <= self.margin:
            return UNCLEAR
        return "better" if self.mean * get_sign(metric) > 0 else "worse"


def get_sign(metric: str) -> int:
    """Return 1 for a metric such as accuracy, and -1 for one such as time."""
    return -1 if LOWER_IS_BETTER.search(metric) else 1


def compare_with_best(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Compare each entry of a table with the best entry of its group.

    A run has a `seed` and a `value` of the metric. Runs of one `entry` are averaged, and entries of
    one `group` are compared. The best is the one with the highest mean `criterion`. An entry that
    is alone in its group is left out.
    """
    rows: dict[Hashable, tuple[float, float, int, str]] = {}
    for _, group_runs in runs.dropna(subset=["value", "criterion"]).groupby("group"):
        scores = group_runs.pivot_table("value", "seed", "entry")
        best = group_runs.groupby("entry").criterion.mean().idxmax()
        for entry in scores if scores.shape[1] > 1 else ():
            difference = Difference.between(scores[entry], scores[best])
            if entry == best:
                rows[entry] = np.nan, np.nan, difference.n_seeds, BEST
            else:
                margin = difference.margin if difference.has_variation else np.nan
                rows[entry] = (
                    difference.mean,
                    margin,
                    difference.n_seeds,
                    difference.verdict(metric),
                )
    columns = ["difference", "difference_margin", "shared_seeds", "verdict"]
    table = pd.DataFrame(rows.values(), list(rows), columns)
    return table.astype({"shared_seeds": "Int64"})


def explain_comparison(table: pd.DataFrame, metric: str, best: str) -> str:
    """Explain the columns that `compare_with_best` has added to a table."""
    text = (
        f"The difference is in {metric}, from {best}, paired by seed. "
        "Its margin is half the 95% interval, with no correction for the number of comparisons."
    )
    if (table.verdict == TOO_FEW).any():
        text += f" A verdict takes at least {MIN_SEEDS} shared seeds, as in seed=0,1,2,3,4."
    if (table.verdict == CONSTANT).any():
        text += " Where every seed gives the same scores, there is no interval and no verdict."
    return text


def format_table(table: pd.DataFrame, float_format: str) -> str:
    """Lay out a table, with its differences and their margins in one column."""
    if "verdict" in table:
        means = table.difference.map(f"{{:+{float_format}}}".format, na_action="ignore")
        margins = table.difference_margin.map(f" ± {{:{float_format}}}".format, na_action="ignore")
        cells = means.astype("string").fillna("") + margins.astype("string").fillna("")
        table = table.assign(difference=cells, verdict=table.verdict.fillna(""))
        table = table.drop(columns=["difference_margin", "shared_seeds"])
    return table.to_string(index=False, float_format=f"%{float_format}", na_rep="-")
