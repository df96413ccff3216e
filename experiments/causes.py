"""Why some claims are not reproduced.

**SQ-Loss.** We found no cause for MP's published lead. On 30 minutes of aligned speech, with MFCCs
and 1% of the training frames labelled, one thing is changed at a time from the graph of Figure 2a:
the similarity, its bandwidth, or how far the plain iteration gets. An iteration of MP crosses two
edges and one of SQ-Loss one, so they are stopped after equally many hops. Both methods are tuned
anew on dev each time. The two sharpest similarities nearly cut the graph apart, so that
convergence can take very long; there, both methods stop after 300 accelerated passes.

**Text.** Table 4's protocol at 100 labels. The article gives SQ-Loss class mass normalisation and
MP nothing of the kind, so here each runs with and without a correction of the class proportions,
which come from the labels.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.benchmark_sets import tuned_on_each_split
from experiments.corpora import PAPER_GRAPH
from experiments.findings import (
    LABELS,
    Findings,
    Verdict,
    judge_paired_difference,
    mean_table,
    read_published,
)
from experiments.lab import Lab, Record
from experiments.search import Tuner

ITERATION_LIMIT = "method.max_iter=300"
TEXT_METHODS = {
    "mp": "MP",
    "mp_proportions": "MP, held to the proportions",
    "sq_loss_plain": "SQ-Loss, without normalisation",
    "sq_loss": "SQ-Loss, with it",
}


def _for_both(*overrides: str) -> dict[str, list[str]]:
    return {"mp": [*overrides], "sq_loss": [*overrides]}


def _stop_after(n_hops: int) -> dict[str, list[str]]:
    return {
        "mp": ["method.momentum=false", "method.tol=0", f"method.max_iter={n_hops // 2}"],
        "sq_loss": ["method.solver=jacobi", "method.tol=0", f"method.max_iter={n_hops}"],
    }


def _propagation(lab: Lab, n_seeds: int) -> Iterator[Record]:
    data = ["dataset=timit"]
    if not lab.quick:
        data = ["dataset=librispeech_utterances", "features=mfcc", "dataset.labelled_minutes=30"]
        data += ["dataset.unlabeled_fraction=0", "dataset.test_seed=0"]
    data += [*PAPER_GRAPH, "fraction=0.01"]
    graph = lab.job(*data).graph()
    assert graph.geometry is not None
    bandwidth = graph.geometry.similarity.bandwidth
    assert bandwidth is not None
    conditions = {
        "as in Figure 2a": _for_both(),
        "20 hops": _stop_after(20),
        "40 hops": _stop_after(40),
        "a tenfold bandwidth": _for_both(f"graph.bandwidth={10 * bandwidth:.4g}"),
        "half the bandwidth": _for_both(f"graph.bandwidth={bandwidth / 2:.4g}", ITERATION_LIMIT),
        "full covariance": _for_both("graph.covariance=full"),
        "full covariance and no bandwidth, as printed": _for_both(
            "graph.covariance=full", "graph.bandwidth=1", ITERATION_LIMIT
        ),
    }
    for condition in list(conditions)[:2] if lab.quick else conditions:
        tuner, rows = Tuner(lab, n_seeds), list[Record]()
        with lab.if_available(f"SQ-Loss with {condition}"):
            for method, overrides in conditions[condition].items():
                rows += tuner.rows(method, [*data, *overrides], condition)
            yield from ({"part": "sq_loss", "condition": condition, **row} for row in rows)


def run(lab: Lab) -> Iterator[Record]:
    n_seeds = 2 if lab.quick else 3
    with lab.if_available("the question of Text"):
        text = lab.job("dataset=chapelle", "dataset.subset=text")
        for row in lab.measure(tuned_on_each_split, [100], list(TEXT_METHODS), lab.quick, on=text):
            yield {"part": "text", **row}
    with lab.if_available("the question of SQ-Loss"):
        yield from list(_propagation(lab, n_seeds))


def _report_mlp(rows: pd.DataFrame, found: Findings) -> None:
    """Tabulate the MLP's trials, which only version 0.1 ran."""
    found.tables["The MLP, by labelled fraction"] = mean_table(rows, "condition", "fraction")


def _report_propagation(rows: pd.DataFrame, found: Findings) -> None:
    table = mean_table(rows, "condition", "method").rename(columns=LABELS)
    found.tables["MP and SQ-Loss, by condition"] = table
    printed = read_published("timit").query("fraction == 0.01").set_index("method").accuracy
    lead = printed.mp - printed.sq_loss
    for condition, runs in rows.groupby("condition", sort=False):
        by = runs.pivot_table("accuracy", "seed", "method")
        found.verdicts.append(
            judge_paired_difference(f"MP beats SQ-Loss: {condition}", by.mp, by.sq_loss, lead)
        )


def _report_text(rows: pd.DataFrame, found: Findings) -> None:
    found.tables["Text: accuracy, and the error that wrong class proportions alone force"] = (
        rows.groupby("method", sort=False)
        .agg(accuracy=("accuracy", "mean"), forced=("skew", "mean"))
        .rename(index=TEXT_METHODS)
    )
    printed = read_published("benchmark_sets").set_index(["set", "labels", "method"]).accuracy
    theirs, ours = printed["text", 100, "mp"], rows.query("method == 'mp_proportions'").accuracy
    found.verdicts.append(
        Verdict(
            "Held to the proportions, MP on Text is within 2 points of the article",
            abs(ours.mean() - theirs) <= 2,
            f"{ours.mean():.1f}",
            f"{theirs}",
        )
    )


def findings(frame: pd.DataFrame) -> Findings:
    found = Findings()
    parts = {"mlp": _report_mlp, "sq_loss": _report_propagation, "text": _report_text}
    for part, rows in frame.dropna(subset="accuracy").groupby("part", sort=False):
        parts[part](rows, found)
    return found.as_our_own()
