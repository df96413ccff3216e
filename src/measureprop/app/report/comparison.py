"""Comparing methods by their paired differences over the seeds that they share."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from measureprop.app.report.units import get_sign

MIN_SEEDS = 3  # Two seeds that happen to agree would give an interval of zero width.
# These are verdicts, besides "better" and "worse".
BEST, TOO_FEW, UNCLEAR = "best", "too few seeds", "no clear difference"
CONSTANT, REFERENCE = "no variation", "reference"
COMPARISON_COLUMNS = ["difference", "difference_margin", "shared_seeds", "verdict"]


def compute_margin(values: pd.Series) -> float:
    """Return half the 95% interval of the mean by Student's t, which is NaN for one value."""
    return float(stdtrit(values.count() - 1, 0.975) * values.sem())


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


def compare_cells(runs: pd.DataFrame, metric: str, reference: Hashable = None) -> pd.DataFrame:
    """Summarise the runs of each cell of a table, and compare the cells of each column.

    `runs` has the columns `row`, `column`, `seed` and `value`, which is NaN if the job gave none.
    A cell with such a job has no mean and takes part in no comparison. Cells are compared with the
    row `reference`. Without one, they are compared with the row whose mean is best, or whose mean
    `criterion` is highest if the runs have that column.
    """
    runs = runs.assign(criterion=runs.get("criterion", get_sign(metric) * runs.value))
    values = runs.groupby(["row", "column"], sort=False).value
    cells = values.agg(planned="size", runs="count", mean="mean", std="std")
    margins = stdtrit(cells.runs.to_numpy(float) - 1, 0.975) * values.sem()
    cells["margin"] = margins.where(values.agg(varies).astype(bool))
    cells.loc[cells.runs < cells.planned, ["mean", "std", "margin"]] = np.nan
    complete = runs[values.transform("count") == values.transform("size")]
    found: dict[Hashable, tuple[float, float, int, str]] = {}
    for column, rivals in complete.groupby("column"):
        scores = rivals.groupby(["seed", "row"]).value.mean().unstack()
        base = rivals.groupby("row").criterion.mean().idxmax() if reference is None else reference
        for row in scores if base in scores and scores.shape[1] > 1 else ():
            paired = Difference.between(scores[row], scores[base])
            if row == base:
                verdict = BEST if reference is None else REFERENCE
                found[row, column] = np.nan, np.nan, paired.n_seeds, verdict
            else:
                margin = paired.margin if paired.has_variation else np.nan
                found[row, column] = paired.mean, margin, paired.n_seeds, paired.verdict(metric)
    compared = [found.get(cell, (np.nan, np.nan, None, "")) for cell in cells.index]
    cells[COMPARISON_COLUMNS] = pd.DataFrame(compared, cells.index, COMPARISON_COLUMNS)
    return cells.astype({"shared_seeds": "Int64"}).reset_index()


def add_comparison(table: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Add the comparison to a table with a line for each cell, if any cells were compared."""
    return table.join(cells[COMPARISON_COLUMNS]) if (cells.verdict != "").any() else table


def explain_comparison(table: pd.DataFrame, metric: str, best: str) -> str:
    """Explain the columns of the comparison. `best` names the row that others are compared with."""
    text = (
        f"The difference is in {metric}, from {best}, paired by seed. "
        "Its margin is half the 95% interval, with no correction for the number of comparisons."
    )
    if (table.verdict == TOO_FEW).any():
        text += f" A verdict takes at least {MIN_SEEDS} shared seeds, as in seed=0,1,2,3,4."
    if (table.verdict == CONSTANT).any():
        text += " Where every seed gives the same scores, there is no interval and no verdict."
    return text


def format_numbers(table: pd.DataFrame, float_format: str) -> pd.DataFrame:
    """Turn a table's numbers into text, with its differences and their margins in one column."""

    def format_column(column: pd.Series, form: str = "{}", empty: str = "-") -> list[str]:
        form = form.format(f"{{:{float_format}}}") if column.dtype.kind == "f" else "{}"
        return [empty if pd.isna(value) else form.format(value) for value in column]

    text = pd.DataFrame({name: format_column(column) for name, column in table.items()})
    if "verdict" not in table:
        return text
    text["difference"] = [
        "" if pd.isna(mean) else f"{mean:+{float_format}}{margin}"
        for mean, margin in zip(
            table.difference, format_column(table.difference_margin, " ± {}", ""), strict=True
        )
    ]
    return text.drop(columns=["difference_margin", "shared_seeds"])


def format_table(table: pd.DataFrame, float_format: str) -> str:
    """Lay out a table for the console."""
    return format_numbers(table, float_format).to_string(index=False)
