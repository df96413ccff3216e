"""Why some claims are not reproduced.

**The MLP.** The paper doesn't say how its perceptron was trained. We try what was usual then: 512
sigmoid units and plain stochastic gradient descent for ten epochs, whatever the number of labels;
then the same for more epochs; then `method=mlp`, untuned. The data is that of Figure 2a.

**SQ-Loss.** On 30 minutes of aligned speech, with MFCCs and 1% of the training frames labelled, one
thing is changed at a time from the graph of Figure 2a: the similarity, its bandwidth, or the
number of plain iterations. Both methods are tuned anew on dev each time. The two sharpest
similarities all but cut the graph apart, so that convergence takes very long; there, both methods
stop after 300 accelerated passes.

**Text.** Table 4's protocol at 100 labels. The article gives SQ-Loss class mass normalisation and
MP nothing of the kind, so here each runs with and without a correction of the class proportions,
which come from the labels.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.benchmark_sets import tuned_on_first_split
from experiments.corpora import PAPER_GRAPH, by_speaker
from experiments.findings import LABELS, Findings, Verdict, mean_table, paired, published
from experiments.lab import Lab, Record
from experiments.search import Tuner, trials

NETWORK = "method._args_.1"  # in conf/method/classic_mlp.yaml
RATES = (0.01, 0.1)
CUT_SHORT = "method.max_iter=300"
TEXT_METHODS = {
    "mp": "MP",
    "mp_proportions": "MP, held to the proportions",
    "sq_loss_plain": "SQ-Loss, without normalisation",
    "sq_loss": "SQ-Loss, with it",
}


def _perceptrons(lab: Lab, n_seeds: int) -> Iterator[Record]:
    data = [*by_speaker(lab), *PAPER_GRAPH]
    variants = [("our MLP", fraction, ["method=mlp"]) for fraction in (0.005, 0.05)]
    for rate in RATES:
        for epochs, fraction in (10, 0.005), (10, 0.05), (100, 0.005):
            training = [f"{NETWORK}.learning_rate_init={rate}", f"{NETWORK}.max_iter={epochs}"]
            variants.append(
                (f"rate {rate}, {epochs} epochs", fraction, ["method=classic_mlp", *training])
            )
    for condition, fraction, method in variants:
        for seed in range(n_seeds):
            job = lab.job(*data, *method, f"fraction={fraction}", f"seed={seed}")
            (row,) = lab.measure(trials, {}, {}, on=job)
            yield {"part": "mlp", "condition": condition, "fraction": fraction, **row}


def _propagation(lab: Lab, n_seeds: int) -> Iterator[Record]:
    data = ["dataset=timit"]
    if not lab.quick:
        data = ["dataset=librispeech_utterances", "features=mfcc", "dataset.labelled_minutes=30"]
        data.append("dataset.unlabeled_fraction=0")
    data += [*PAPER_GRAPH, "fraction=0.01"]
    graph = lab.job(*data).graph()
    assert graph.geometry is not None
    bandwidth = graph.geometry.similarity.bandwidth
    assert bandwidth is not None
    conditions = {
        "as in Figure 2a": [],
        "10 plain iterations": ["method.max_iter=10"],
        "30 plain iterations": ["method.max_iter=30"],
        "300 plain iterations": ["method.max_iter=300"],
        "a tenfold bandwidth": [f"graph.bandwidth={10 * bandwidth:.4g}"],
        "full covariance": ["graph.covariance=full"],
        "full covariance and no bandwidth, as printed": [
            "graph.covariance=full",
            "graph.bandwidth=1",
            CUT_SHORT,
        ],
        "a third of the bandwidth": [f"graph.bandwidth={bandwidth / 3:.4g}", CUT_SHORT],
    }
    plain = {"mp": "method.momentum=false", "sq_loss": "method.solver=jacobi"}
    for condition in list(conditions)[:2] if lab.quick else conditions:
        tuner, rows = Tuner(lab, n_seeds), list[Record]()
        with lab.if_available(f"SQ-Loss with {condition}"):
            for method in ("mp", "sq_loss"):
                overrides = [*data, *conditions[condition]]
                if "plain" in condition:
                    overrides += [plain[method], "method.tol=0"]
                rows += tuner.rows(method, overrides)
            yield from ({"part": "sq_loss", "condition": condition, **row} for row in rows)


def run(lab: Lab) -> Iterator[Record]:
    n_seeds = 2 if lab.quick else 3
    with lab.if_available("the question of Text"):
        text = lab.job("dataset=chapelle", "dataset.subset=text")
        for row in lab.measure(tuned_on_first_split, [100], list(TEXT_METHODS), lab.quick, on=text):
            yield {"part": "text", **row}
    for question, rows in {"the MLP": _perceptrons, "SQ-Loss": _propagation}.items():
        with lab.if_available(f"the question of {question}"):
            yield from list(rows(lab, n_seeds))


def _on_perceptrons(rows: pd.DataFrame, found: Findings) -> None:
    found.tables["The MLP, by labelled fraction"] = mean_table(rows, "condition", "fraction")
    means = rows.pivot_table("accuracy", "condition", "fraction", sort=False)
    printed = published("timit").query("method == 'mlp'").set_index("fraction").accuracy
    for condition, (few, more) in means.dropna().iterrows():
        found.verdicts.append(
            Verdict(
                f"The MLP loses over 20 points from 5% to 0.5% labelled: {condition}",
                more - few > 20,
                f"{more:.1f} to {few:.1f}",
                f"{printed[0.05]} to {printed[0.005]}",
            )
        )


def _on_propagation(rows: pd.DataFrame, found: Findings) -> None:
    table = mean_table(rows, "condition", "method").rename(columns=LABELS)
    found.tables["MP and SQ-Loss, by condition"] = table
    for condition, runs in rows.groupby("condition", sort=False):
        by = runs.pivot_table("accuracy", "seed", "method")
        found.verdicts.append(paired(f"MP beats SQ-Loss: {condition}", by.mp, by.sq_loss))


def _on_text(rows: pd.DataFrame, found: Findings) -> None:
    found.tables["Text: accuracy, and the error that wrong class proportions alone force"] = (
        rows.groupby("method", sort=False)
        .agg(accuracy=("accuracy", "mean"), forced=("skew", "mean"), chosen=("chosen", "first"))
        .rename(index=TEXT_METHODS)
    )
    printed = published("benchmark_sets").set_index(["set", "labels", "method"]).accuracy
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
    found = Findings(are_ours=True)
    parts = {"mlp": _on_perceptrons, "sq_loss": _on_propagation, "text": _on_text}
    for part, rows in frame.dropna(subset="accuracy").groupby("part", sort=False):
        parts[part](rows, found)
    return found
