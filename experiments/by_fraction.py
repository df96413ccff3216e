"""Curves of accuracy against the labelled fraction, which two experiments measure and judge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from experiments.findings import (
    LABELS,
    Findings,
    draw_accuracy,
    judge_paired_difference,
    mean_table,
    read_published,
)
from experiments.lab import Lab, Record
from experiments.search import CHOSEN, Tuner, chosen_settings
from measureprop.app.report.paper_style import add_legend, make_panels

ON_TIMIT = (0.005, 0.01, 0.05, 0.1, 0.25, 0.3)  # the fractions of both papers
MAX_POINTS_SHOWN = 15  # A score further than this below MP's would flatten the other curves.


def choose_fractions(lab: Lab, data: list[str], on_stand_in: Sequence[float]) -> Sequence[float]:
    """Return the labelled fractions to run, which on TIMIT are all the published ones."""
    if lab.quick:
        return 0.005, 0.05
    return ON_TIMIT if "dataset=timit" in data else on_stand_in


def run_curve(
    tuner: Tuner, method: str, overrides: list[str], fractions: Iterable[float]
) -> Iterator[Record]:
    for fraction in fractions:
        with tuner.lab.if_available(f"{LABELS[method]} at {fraction}"):
            varied = f"fraction={fraction}"
            rows = tuner.rows(method, [*overrides, varied], varied)
            yield from ({"fraction": fraction, **row} for row in rows)


def _draw(axes: Any, rows: pd.DataFrame, title: str) -> None:
    """Draw the curves, and list the points that lie off the scale as text."""
    means = rows.groupby(["method", "fraction"]).accuracy.transform("mean")
    is_off = means < means[rows.method == "mp"].min() - MAX_POINTS_SHOWN
    draw_accuracy(axes, rows[~is_off], "fraction")
    off = rows[is_off].groupby(["method", "fraction"]).accuracy.mean().reset_index()
    lines = [f"{LABELS[o.method]} at {o.fraction}: {o.accuracy:.1f}" for o in off.itertuples()]
    axes.text(0.98, 0.03, "\n".join(lines), transform=axes.transAxes, ha="right", fontsize=7)
    axes.set(title=title, xlabel="labelled fraction of the training frames")
    axes.label_outer()


def collect_findings(
    frame: pd.DataFrame, name: str, claims: dict[str, tuple[str, str]]
) -> Findings:
    """Draw the figure `name`, and judge each claim that one method beats another."""
    tested, theirs = frame.dropna(subset="accuracy"), read_published("timit")
    figure, (left, right) = make_panels(2, sharey=True)
    _draw(left, tested, "Ours")
    _draw(right, theirs, "Published, on TIMIT")
    add_legend(figure)
    found = Findings({name: (figure, "Phone accuracy on the test speakers", tested)})
    found.tables = {
        "Ours": mean_table(tested, "method", "fraction"),
        CHOSEN: chosen_settings(frame, "fraction"),
    }
    ours = tested.pivot_table("accuracy", ["fraction", "seed"], "method")
    printed = theirs.pivot_table("accuracy", "fraction", "method")
    # The paper doesn't say how long MP iterated, so its curves stand for both variants.
    printed = printed.assign(mp_short=printed.mp, mp_short_no_entropy=printed.mp_no_entropy)
    for claim, (better, worse) in claims.items():
        if better in ours and worse in ours:
            leads = (printed[better] - printed[worse]).dropna()
            for fraction in leads.index.intersection(tested.fraction.unique()):
                scores = ours.loc[fraction]
                in_full = f"{claim}, {100 * fraction:g}% labelled"
                found.verdicts.append(
                    judge_paired_difference(in_full, scores[better], scores[worse], leads[fraction])
                )
    return found
