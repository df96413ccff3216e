"""What an experiment hands to the report, and how claims are judged."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

LABELS = {
    "mp": "MP",
    "mp_no_entropy": "MP, nu = 0",
    "sq_loss": "SQ-Loss",
    "mlp": "MLP",
    "mp_prior": "MP with MLP prior",
    "poisson": "Poisson",
    "s3pcm": "S3PCM",
    "laprls": "LapRLS",
}


class Verdict(NamedTuple):
    claim: str
    holds: bool | None  # None: not testable on this data
    evidence: str


@dataclass
class Findings:
    # With its title and its data.
    figures: dict[str, tuple[Figure, str, pd.DataFrame]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)


def published(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).parent / "published" / f"{name}.csv")


def paired(claim: str, better: pd.Series, worse: pd.Series) -> Verdict:
    """Holds if the 95% interval of the mean difference lies above 0.

    Differences are first averaged within a seed.
    """
    differences = (better - worse).dropna().groupby("seed").mean()
    if len(differences) < 2:
        return Verdict(claim, None, "fewer than two paired runs")
    margin = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
    return Verdict(
        claim,
        bool(differences.mean() > margin),
        f"{differences.mean():+.2f} ± {margin:.2f} points over {len(differences)} seeds",
    )


def mean_and_deviation(frame: pd.DataFrame, rows: Any, columns: Any) -> pd.DataFrame:
    def cell(values: pd.Series) -> str:
        return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")

    return frame.pivot_table("accuracy", rows, columns, aggfunc=cell, sort=False).rename(
        index=LABELS
    )


def panels(n: int, height: float = 4.2, rows: int = 1) -> tuple[Figure, Any]:
    figure = Figure((max(7.5, 4.6 * n), height * rows), layout="constrained")
    return figure, figure.subplots(rows, n, squeeze=False).ravel()


def draw_curves(axes: Any, frame: pd.DataFrame, x: str, *, log: bool = False) -> None:
    for method, runs in frame.groupby("method", sort=False):
        curve = runs.groupby(x).accuracy.agg(["mean", "std"])
        colour = (
            f"C{list(LABELS).index(method)}"
            if method in LABELS
            else "k"
            if "Poisson" in method
            else "0.6"
        )
        style = "o-" if method in LABELS else "x--"
        axes.errorbar(
            curve.index,
            curve["mean"],
            np.nan_to_num(curve["std"]),
            fmt=style,
            color=colour,
            capsize=2,
            markersize=4,
            label=LABELS.get(method, method),
        )
    if log:
        axes.set_xscale("log")
        axes.set_xticks(
            sorted(set(frame[x])), [f"{value:g}" for value in sorted(set(frame[x]))], fontsize=8
        )
        axes.minorticks_off()
    axes.set_ylabel("accuracy, % (mean and deviation)")
    axes.grid(alpha=0.3)
