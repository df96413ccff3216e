"""Comparing methods by their paired differences over the seeds that they share."""

import re
from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

MIN_SEEDS = 3  # Two seeds that happen to agree would give an interval of zero width.
LOWER_IS_BETTER = re.compile(r"seconds|error|_mb$|^iterations$|^objective$|^gap$")
# These are verdicts, besides "better" and "worse".
BEST, TOO_FEW, UNCLEAR = "best", "too few seeds", "no clear difference"
CONSTANT = "no variation"


def compute_margin(values: pd.Series) -> float:
    """Return half the 95% interval of the mean by Student's t, which is NaN for one value."""
    return float(stats.t.ppf(0.975, values.count() - 1) * values.sem())


def varies(values: pd.Series) -> bool:
    """Return whether the values differ by more than rounding. If not, there is no interval."""
    return bool(values.max() - values.min() > 1e-9 * values.abs().max())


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
        return cls(differences.mean(), compute_margin(differences), len(pairs), has_variation)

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


def add_comparison(table: pd.DataFrame, runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Add columns that compare each row of a table with the best row of its group.

    `runs` has the columns `entry` (the run's row in `table`), `group`, `seed`, `value` (of the
    metric) and `criterion`. The best row has the highest mean criterion. A row that is alone in its
    group is not compared, and if all are, no columns are added.
    """
    rows: dict[Hashable, tuple[float, float, int, str]] = {}
    for _, group_runs in runs.dropna(subset=["value", "criterion"]).groupby("group"):
        scores = group_runs.pivot_table("value", "seed", "entry")
        best = group_runs.groupby("entry").criterion.mean().idxmax()
        for entry in scores if scores.shape[1] > 1 else ():
            paired = Difference.between(scores[entry], scores[best])
            if entry == best:
                rows[entry] = np.nan, np.nan, paired.n_seeds, BEST
            else:
                margin = paired.margin if paired.has_variation else np.nan
                rows[entry] = paired.mean, margin, paired.n_seeds, paired.verdict(metric)
    columns = ["difference", "difference_margin", "shared_seeds", "verdict"]
    compared = pd.DataFrame(rows.values(), list(rows), columns).astype({"shared_seeds": "Int64"})
    return table.join(compared) if rows else table


def explain_comparison(table: pd.DataFrame, metric: str, best: str) -> str:
    """Explain the columns that `add_comparison` adds. `best` says how the best row was chosen."""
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
