"""Accuracy against unlabelled speech added (2009, Figure 2b).

The paper's protocol: PLP features, on the same kind of graph as above. A fifth of the labelled
utterances are the test set of every draw, and each draw splits the others anew into training and
dev. All are in the graph, to which nested shares of the other speech are added. Settings are
searched on the first draw's dev part, afresh for each share.
Switchboard has 75 labelled minutes, and 256 times as much to add; Mini LibriSpeech adds 3 times as
much to 75 minutes, or 31 times to 10. Self-training is in neither paper. It runs at the two
ends, untuned, with our own speech defaults: MFCCs normalised by speaker, on a cosine graph. Its
rounds grow with the data, so its gain includes that of training for longer.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.corpora import PAPER_GRAPH, choose_switchboard_like_corpus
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

SHARES = [0, 0.25, 1]
ON_SWITCHBOARD = [0, 0.02, 0.05, 0.1, 0.25, 0.4, 0.6, 1]


def _rows(lab: Lab, labelled: str, data: list[str]) -> Iterator[Record]:
    shares, n_seeds = (ON_SWITCHBOARD, 10) if "dataset=switchboard" in data else (SHARES, 3)
    plan = {"self_trained": [0.0, 1.0], "mp": shares, "sq_loss": shares}
    if lab.quick:
        plan, n_seeds = {"mp": shares[:2], "sq_loss": shares[:2]}, 2
    tuner = Tuner(lab, n_seeds)
    for method, own_shares in plan.items():
        with lab.if_available(f"{LABELS[method]}, {labelled}"):
            curve = []
            for share in own_shares:
                varied = f"dataset.unlabeled_fraction={share}"
                overrides = [*data, "dataset.test_seed=0", varied]
                overrides += ["features=mfcc"] if method == "self_trained" else PAPER_GRAPH
                rows = tuner.rows(method, overrides, f"{labelled} {varied}")
                curve += [{"share": float(share), **row} for row in rows]
            yield from curve


def run(lab: Lab) -> Iterator[Record]:
    for labelled, data in choose_switchboard_like_corpus(lab).items():
        yield from ({"labelled": labelled, **row} for row in _rows(lab, labelled, data))


def findings(frame: pd.DataFrame) -> Findings:
    if "labelled" not in frame:  # as the first release stored it
        frame = frame.assign(labelled="all labels")
    tested, theirs = frame.dropna(subset="accuracy"), read_published("switchboard")
    printed = theirs.pivot_table("accuracy", "share", "method")
    figure, axes = make_panels(tested.labelled.nunique() + 1)
    found = Findings(
        {"unlabelled_speech": (figure, "Phone accuracy on held-out utterances", tested)}
    )
    for panel, (labelled, rows) in zip(axes, tested.groupby("labelled", sort=False), strict=False):
        draw_accuracy(panel, rows, "share")
        panel.set_title(f"Ours, {labelled}\n{rows.nodes.min():,} to {rows.nodes.max():,} nodes")
        found.tables[f"Ours, {labelled}"] = mean_table(rows, "method", "share")
        by, most = rows.pivot_table("accuracy", ["share", "seed"], "method"), rows.share.max()
        gains = printed.loc[1] - printed.loc[0]
        for method in by:
            claim = f"Unlabelled speech improves {LABELS[method]}, {labelled}"
            verdict = judge_paired_difference(
                claim, by[method][most], by[method][0], gains.get(method)
            )
            found.verdicts.append(verdict._replace(is_ours=method not in gains))
        if "sq_loss" in by:
            claim = f"MP beats SQ-Loss with all of it, {labelled}"
            lead = printed.mp[1] - printed.sq_loss[1]
            found.verdicts.append(
                judge_paired_difference(claim, by.mp[most], by.sq_loss[most], lead)
            )
    draw_accuracy(axes[-1], theirs, "share")
    axes[-1].set_title("Published, on Switchboard\nup to 120 million nodes")
    for panel in axes:
        panel.set_xlabel("share of the unlabelled speech")
    add_legend(figure)
    found.tables["Published, on Switchboard"] = mean_table(theirs, "method", "share")
    found.tables[CHOSEN] = chosen_settings(frame, ["labelled", "share"]).sort_index()
    return found
