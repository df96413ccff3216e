"""Accuracy against the labelled fraction, on the paper's grid (2009, Figure 2a).

The paper's protocol: MFCCs without speaker normalisation, a Euclidean 10-NN graph of the aligned
frames of the training and dev speakers, labelled frames drawn at random, and test speakers labelled
by their 50 nearest nodes. Columns are standardised, with one bandwidth from the data.

At each fraction, mu and nu are chosen on the dev speakers of the first draw. Of the 20 printed
cells we try the eight whose nu / mu is between 0.01 and 10. The others let a label reach nowhere,
or so far that they act like nu = 0, which has its own curve. The paper prints no grid for the MLP,
so its L2 weight and its width, of up to 1,024 units, are found by the search of the next section.

MP runs both to convergence and for 20 plain iterations (`method=mp_short`), the fewest that the
authors' program makes. Converged and with few labels, MP with nu = 0 lets one class take over.
Stopping early prevents that, as the entropy term does, which would explain why the published curve
for nu = 0 lies so near MP's. The published MLP at 0.5% scores about what always answering silence
does, so we take it for a failed baseline.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.by_fraction import choose_fractions, collect_findings, run_curve
from experiments.corpora import PAPER_GRAPH, choose_timit_like_corpus
from experiments.findings import Findings, mean_table, read_published
from experiments.lab import Lab, Record
from experiments.search import CLIMBS, PRINTED_GRID, PRINTED_MU_ALONE, Search, Tuner

FRACTIONS = (0.005, 0.01, 0.05, 0.1, 0.3)
SEARCHES: dict[str, Search] = {
    "mp": PRINTED_GRID,
    "sq_loss": PRINTED_GRID,
    "mlp": CLIMBS["mlp"],
    "mp_no_entropy": PRINTED_MU_ALONE,
    "mp_short": PRINTED_GRID,
    "mp_short_no_entropy": PRINTED_MU_ALONE,
}
CLAIMS = {
    "MP beats SQ-Loss": ("mp", "sq_loss"),
    "MP beats the MLP": ("mp", "mlp"),
    "The entropy term helps, converged": ("mp", "mp_no_entropy"),
    "The entropy term helps, at 20 iterations": ("mp_short", "mp_short_no_entropy"),
}


def run(lab: Lab) -> Iterator[Record]:
    data = [*choose_timit_like_corpus(lab), *PAPER_GRAPH]
    tuner = Tuner(lab, 2 if lab.quick else 3, SEARCHES)
    for method in SEARCHES:
        yield from run_curve(tuner, method, data, choose_fractions(lab, data, FRACTIONS))


def findings(frame: pd.DataFrame) -> Findings:
    found = collect_findings(frame, "printed_grid", CLAIMS)
    found.tables["Published, on TIMIT"] = mean_table(read_published("timit"), "method", "fraction")
    shares = 100 * (frame.labels / frame.nodes).groupby(frame.fraction).mean()
    title = f"Labelled share of the graph's {frame.nodes.max():,} nodes, which include dev's, %"
    found.tables[title] = shares.round(2).to_frame("share")
    return found
