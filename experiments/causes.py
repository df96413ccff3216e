"""A second question is why MP falls short on Text, under Table 4's protocol at 100 labels. The
article gives SQ-Loss class mass normalisation and MP nothing of the kind, so here each runs with
and without a correction of the class proportions, which come from the labels.
"""

from collections.abc import Iterator

import pandas as pd

from experiments.benchmark_sets import TOLERANCE, tune_on_each_split
from experiments.findings import (
    Findings,
    Verdict,
    judge_paired_difference,
    read_published,
    tabulate_means,
)
from experiments.lab import Lab, Record
from experiments.studies import run_study

HELD = "MP, held to the proportions"
TEXT_METHODS = ["MP", HELD, "SQ-Loss, without normalisation", "SQ-Loss"]


def run(lab: Lab) -> Iterator[Record]:
    with lab.if_available("the question of Text"):
        text = lab.compose("dataset=chapelle", "dataset.subset=text")
        for row in lab.run_part(tune_on_each_split, [100], TEXT_METHODS, lab.quick, on=text):
            yield {"part": "text", "dataset": "Text", **row}
    yield from run_study(lab, "causes_sample" if lab.quick else "causes") or ()


def _report_mlp(rows: pd.DataFrame, found: Findings) -> None:
    """Tabulate the MLP's trials, which only version 0.1 ran."""
    found.tables["The MLP, by labelled fraction"] = tabulate_means(rows, "method", "fraction")


def _report_propagation(rows: pd.DataFrame, found: Findings) -> None:
    names = rows.method.str.partition(", ")
    rows = rows.assign(method=names[0], condition=names[2])
    found.tables["MP and SQ-Loss, by condition"] = tabulate_means(rows, "condition", "method")
    printed = read_published("figure_2a").query("fraction == 0.01").set_index("method").accuracy
    lead = printed.MP - printed["SQ-Loss"]
    for condition, runs in rows.groupby("condition", sort=False):
        by = runs.pivot_table("accuracy", "seed", "method").reindex(columns=["MP", "SQ-Loss"])
        claim = f"MP beats SQ-Loss: {condition}"
        found.verdicts.append(judge_paired_difference(claim, by.MP, by["SQ-Loss"], published=lead))


def _report_text(rows: pd.DataFrame, found: Findings) -> None:
    found.tables["Text: accuracy, and the error that wrong class proportions alone force"] = (
        rows.groupby("method", sort=False).agg(
            accuracy=("accuracy", "mean"), forced=("skew", "mean")
        )
    )
    printed = read_published("table_4").set_index(["dataset", "dataset.n_labels", "method"])
    theirs, ours = printed.accuracy["Text", 100, "MP"], rows.accuracy[rows.method == HELD]
    claim = f"Held to the proportions, MP on Text is within {TOLERANCE} points of the article"
    holds = abs(ours.mean() - theirs) <= TOLERANCE
    found.verdicts.append(Verdict(claim, holds, f"{ours.mean():.1f}", f"{theirs}"))


def judge(frame: pd.DataFrame) -> Findings:
    found = Findings()
    parts = {"mlp": _report_mlp, "sq_loss": _report_propagation, "text": _report_text}
    in_part = frame.reindex(columns=["part"]).part.fillna("sq_loss")  # The study's rows name none.
    for part, rows in frame.groupby(in_part, sort=False):
        parts[part](rows, found)
    return found.mark_as_ours()
