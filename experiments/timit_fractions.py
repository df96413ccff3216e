"""Accuracy against the labelled fraction of TIMIT (2009, Figure 2a).

The paper's features (MFCCs without speaker normalisation) on a Euclidean 10-NN graph of
standardised frames, with one bandwidth from the data. Each method's grid is searched on the dev
speakers at the first label draw.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.findings import (
    LABELS,
    Findings,
    draw_curves,
    mean_and_deviation,
    paired,
    panels,
    published,
)
from experiments.lab import Lab, Record

PROTOCOL = [
    "dataset=timit",
    "~tuned",
    "features.normalize=none",
    "graph.metric=euclidean",
    "graph.bandwidth=rms",
]


def run(lab: Lab) -> Iterator[Record]:
    for method in ("mp", "mp_no_entropy", "sq_loss", "mlp"):
        for fraction in (0.005, 0.05) if lab.quick else (0.005, 0.01, 0.05, 0.1, 0.25, 0.3):
            for seed, result in lab.tuned_once(
                [*PROTOCOL, f"method={method}", f"fraction={fraction}"],
                range(2 if lab.quick else 4),
            ):
                yield {
                    "method": method,
                    "fraction": fraction,
                    "seed": seed,
                    "accuracy": 100 * result["metrics"]["test_accuracy"],
                }
    if result["data"]["caveat"]:
        lab.skip("the full TIMIT corpus (LDC93S1). Set TIMIT_ROOT to it.")


def findings(frame: pd.DataFrame) -> Findings:
    figure, (axes,) = panels(1, 4.8)
    draw_curves(axes, frame, "fraction", log=True)
    axes.tick_params("x", rotation=60)
    axes.set_xlabel("labelled fraction of the training frames")
    axes.legend()
    by = frame.pivot_table("accuracy", ["fraction", "seed"], "method")
    fewest = by.loc[[by.index[0][0]]]
    verdicts = [
        paired(f"MP beats {LABELS[other]}, over all fractions", by.mp, by[other])
        for other in ("mp_no_entropy", "sq_loss", "mlp")
    ]
    verdicts.append(paired("MP beats the MLP at the smallest fraction", fewest.mp, fewest.mlp))
    tables = {
        "Measured": mean_and_deviation(frame, "method", "fraction"),
        "Published, on the full corpus": mean_and_deviation(
            published("timit"), "method", "fraction"
        ),
    }
    return Findings(
        {"timit_fractions": (figure, "Phone accuracy on the test speakers", frame)},
        tables,
        verdicts,
    )
