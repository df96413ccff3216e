"""Accuracy against unlabelled speech added (2009, Figure 2b).

PLP features; ten 70/10/20 splits of the labelled utterances, all in the graph. Each method's
grid is searched on the first split's dev set, without unlabelled speech. On Switchboard the
shares are the paper's; a smaller tree gets three.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

import pandas as pd

from experiments.findings import (
    Findings,
    draw_curves,
    mean_and_deviation,
    paired,
    panels,
    published,
)
from experiments.lab import Lab, Record, chosen_overrides

CAVEAT = (
    "Not Switchboard, and scored against its own alignments (forced ones for librispeech-mini): "
    "not comparable with published figures."
)
OPTIONAL = {"stp_root": "STP_ROOT", "segments": "STP_SEGMENTS"}


def run(lab: Lab) -> Iterator[Record]:
    if root := os.environ.get("SWITCHBOARD_ROOT"):
        data = ["dataset=switchboard", f"dataset.root='{root}'"]
        data += [
            f"dataset.{key}='{os.environ[name]}'"
            for key, name in OPTIONAL.items()
            if name in os.environ
        ]
        shares = [0, 0.02, 0.05, 0.1, 0.25, 0.4, 0.6, 1]
    else:
        lab.skip(
            "Switchboard (LDC97S62, with STP labels). Set SWITCHBOARD_ROOT, "
            "and STP_ROOT if the labels lie elsewhere."
        )
        if not lab.speech_root:
            lab.skip(
                "its stand-in. Set speech_root= or SPEECH_ROOT to a tree for dataset=speech with "
                "some unlabelled files."
            )
            return
        data = [
            "dataset=speech",
            f"dataset.root='{lab.speech_root}'",
            "features=plp",
            f"dataset.caveat='{CAVEAT}'",
            "~tuned",
        ]
        data, shares = [*data, "paper_grid.nu=[0.1,0.01,1e-4,1e-8]"], [0, 0.4, 1]
    for method in ("mp", "sq_loss"):
        ((_, tuned),) = lab.tuned_once(
            [*data, f"method={method}", "dataset.unlabeled_fraction=0"], [0]
        )
        for share in (0, 0.1) if lab.quick else shares:
            for seed in range(2 if lab.quick else 10):
                result = lab.job(
                    *data,
                    f"method={method}",
                    *chosen_overrides(tuned),
                    f"dataset.unlabeled_fraction={share}",
                    f"seed={seed}",
                )
                accuracy, nodes = (
                    100 * result["metrics"]["test_accuracy"],
                    result["data"]["graph_rows"],
                )
                yield {
                    "method": method,
                    "share": float(share),
                    "nodes": nodes,
                    "seed": seed,
                    "accuracy": accuracy,
                }


def findings(frame: pd.DataFrame) -> Findings:
    figure, (axes,) = panels(1, 4.8)
    draw_curves(axes, frame, "share")
    axes.set_xlabel(
        f"share of the unlabelled speech ({frame.nodes.min():,} to {frame.nodes.max():,} nodes)"
    )
    axes.legend()
    by = frame.pivot_table("accuracy", ["share", "seed"], "method")
    verdicts = [
        paired("Unlabelled speech improves MP", by.mp.loc[frame.share.max()], by.mp.loc[0]),
        paired("MP beats SQ-Loss, over all shares", by.mp, by.sq_loss),
    ]
    tables = {
        "Measured": mean_and_deviation(frame, "method", "share"),
        "Published, on Switchboard (120 million nodes at share 1)": mean_and_deviation(
            published("switchboard"), "method", "share"
        ),
    }
    return Findings(
        {"unlabelled_speech": (figure, "Phone accuracy on held-out utterances", frame)},
        tables,
        verdicts,
    )
