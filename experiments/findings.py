"""What an experiment hands to the report, and how claims are judged."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import pandas as pd
from matplotlib.figure import Figure

from measureprop.app.config import CONFIG_DIR
from measureprop.app.report.comparison import Difference
from measureprop.app.report.layout import Layout

SIZE_FACTOR = 2  # A difference has the published size if it is within this factor of it.


class Verdict(NamedTuple):
    claim: str
    holds: bool | None  # None: not testable on this data
    evidence: str
    published: str = ""
    size: str = ""  # "smaller" or "larger", if the claim holds in its sign alone
    is_ours: bool = False  # the claim is our own conjecture, and none of the papers'
    budget: str = ""  # the amount of labels, if the claim is tested at several


@dataclass
class Findings:
    # Each figure comes with its title and its data. A Layout has it drawn as a study's figure is.
    figures: dict[str, tuple[Figure | Layout, str, pd.DataFrame]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    drawn_data: str = ""  # names the data in the figures, if they show only part of the experiment

    def add_figure(self, name: str, title: str, trials: pd.DataFrame, **shown: Any) -> None:
        """Add a figure of trials. `shown` holds fields of its Layout, such as x."""
        datasets, methods = list(trials.dataset.unique()), list(trials.method.unique())
        shown.setdefault("reference", "MP")
        layout = Layout(datasets=datasets, methods=methods, **shown)
        self.figures[name] = layout, title, trials

    def mark_as_ours(self) -> Self:
        """Mark every claim as our own conjecture."""
        return replace(self, verdicts=[one._replace(is_ours=True) for one in self.verdicts])


def add_percentages(trials: pd.DataFrame) -> pd.DataFrame:
    """Add the column `accuracy`, in percent, in which the claims are stated."""
    if "test_accuracy" not in trials:
        return trials
    return trials.assign(accuracy=(100 * trials.test_accuracy).round(10))


def read_published(name: str) -> pd.DataFrame:
    return add_percentages(pd.read_csv(CONFIG_DIR / "study" / "published" / f"{name}.csv"))


def judge_paired_difference(
    claim: str, better: pd.Series, worse: pd.Series, *, published: float | None = None
) -> Verdict:
    """Judge a claim by the mean difference: by its 95% interval, and by the published size."""
    found = Difference.between(better, worse)
    if found.n_seeds < 2:
        return Verdict(claim, None, "fewer than two paired runs")
    holds = bool(found.mean > found.margin)
    evidence = f"{found.mean:+.2f} ± {found.margin:.2f} points over {found.n_seeds} draws"
    if published is None:
        return Verdict(claim, holds, evidence)
    size = ""
    if holds and not published / SIZE_FACTOR <= found.mean <= published * SIZE_FACTOR:
        size = "smaller" if found.mean < published else "larger"
    return Verdict(claim, holds, evidence, f"{published:+.1f}", size)


def tabulate_means(frame: pd.DataFrame, rows: Any, columns: Any) -> pd.DataFrame:
    def cell(values: pd.Series) -> str:
        return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")

    table = frame.pivot_table("accuracy", rows, columns, aggfunc=cell, sort=False)
    if pd.api.types.is_numeric_dtype(table.columns):
        table = table.sort_index(axis=1)
    return table
