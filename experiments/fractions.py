"""Accuracy against the labelled fraction (2009, Figure 2a).

The paper's protocol: MFCCs without speaker normalisation, a Euclidean 10-NN graph of the training
and dev speakers, labelled frames drawn at random, and test speakers labelled by their 50 nearest
nodes. Columns are standardised, with one bandwidth from the data. Each method's settings are
searched on the dev speakers at the first draw. Self-training, our best method, is not tuned here
and keeps our own speech defaults. Those were chosen on a few utterances of Mini LibriSpeech,
without regard to this split of the speakers. Its features and graph are not the paper's, so its
lead over MP is not that of the method alone.

The fractions are of the aligned training frames. The graph holds other speech too, so a table gives
their share of its nodes. MP with nu = 0 is run to convergence, where few labels let one class take
over; the entropy term prevents that, as stopping early would. The published MLP at 0.5% scores
about what always answering silence does, so we take it for a failed baseline.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.corpora import PAPER_GRAPH, by_speaker
from experiments.findings import LABELS, Findings, draw_accuracy, mean_table, paired, published
from experiments.lab import Lab, Record
from experiments.search import Tuner, chosen_settings
from measureprop.app.report.paper_style import legend_above, panels

METHODS = ("mp", "sq_loss", "mlp", "self_trained", "mp_no_entropy")
FRACTIONS = (0.005, 0.05, 0.3)
ON_TIMIT = (0.005, 0.01, 0.05, 0.1, 0.25, 0.3)


def run(lab: Lab) -> Iterator[Record]:
    data = by_speaker(lab)
    fractions = ON_TIMIT if "dataset=timit" in data else FRACTIONS
    tuner = Tuner(lab, 2 if lab.quick else 3)
    for method in METHODS[:3] if lab.quick else METHODS:
        graph = [] if method == "self_trained" else PAPER_GRAPH
        for fraction in FRACTIONS[:2] if lab.quick else fractions:
            with lab.if_available(f"{LABELS[method]} at {fraction}"):
                rows = list(tuner.rows(method, [*data, *graph, f"fraction={fraction}"]))
                yield from ({"fraction": fraction, **row} for row in rows)


def findings(frame: pd.DataFrame) -> Findings:
    tested, theirs = frame.dropna(subset="accuracy"), published("timit")
    figure, (left, right) = panels(2, sharey=True)
    shown = theirs[theirs.accuracy > tested.accuracy.min() - 15]
    for axes, rows, title in (left, tested, "Ours"), (right, shown, "Published, on TIMIT"):
        draw_accuracy(axes, rows, "fraction")
        axes.set(title=title, xlabel="labelled fraction of the training frames")
        axes.label_outer()
    for off in theirs.drop(shown.index).itertuples():
        text = f"{LABELS[off.method]} at {off.fraction}: {off.accuracy}"
        right.text(0.98, 0.03, text, transform=right.transAxes, ha="right", fontsize=7)
    legend_above(figure)

    by = tested.pivot_table("accuracy", ["fraction", "seed"], "method")
    printed = theirs.pivot_table("accuracy", "fraction", "method")
    verdicts = []
    for other in by.columns.intersection(printed.columns).drop("mp", errors="ignore"):
        leads = printed.mp - printed[other]
        for fraction in (0.005, by.index[-1][0]):
            claim = f"MP beats {LABELS[other]} with {100 * fraction:g}% labelled"
            verdicts.append(
                paired(claim, by.mp[fraction], by[other][fraction], published=leads.get(fraction))
            )
    tables = {
        "Ours": mean_table(tested, "method", "fraction"),
        "Published, on TIMIT": mean_table(theirs, "method", "fraction"),
        "Chosen on dev": chosen_settings(frame, "fraction"),
    }
    if "labels" in tested:  # The first release didn't store their number.
        shares = 100 * (tested.labels / tested.nodes).groupby(tested.fraction).mean()
        tables["Labelled share of the graph's nodes, %"] = shares.round(2).to_frame("share")
    return Findings(
        {"fractions": (figure, "Phone accuracy on the test speakers", tested)}, tables, verdicts
    )
