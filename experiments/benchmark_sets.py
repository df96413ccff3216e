"""Six benchmark sets (2011, Table 4).

The article chooses settings on one split's unlabelled rows, and averages the other splits. The
result depends much on that split, so here each takes its turn, and a split's score is the mean over
the eleven others' choices. The splits are the book's twelve (for OPT, twelve random draws), where
the authors drew their own. Our search is coarser: 5, 10, 50 or 100 neighbours, two metrics, three
bandwidths, and then mu and nu on the three best graphs. SQ-Loss has class mass normalisation;
LapRLS is `BNSM(loss="squared")`. The untuned row is the study `table_4`, with our own graph.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from experiments.findings import (
    Findings,
    Verdict,
    judge_paired_difference,
    read_published,
    tabulate_means,
)
from experiments.lab import Lab, Record
from experiments.settings import load_dataset
from experiments.studies import read_builtin, run_study
from measureprop import BNSM, MeasurePropagation, SquaredLossPropagation
from measureprop.app.config.schema import Settings
from measureprop.core.dataset import POOL, Dataset, draw_labelled, given_labels
from measureprop.datasets.chapelle import Chapelle
from measureprop.features.loading import Context
from measureprop.graph import Graph
from measureprop.runtime.cache import Cache

GraphChoice = tuple[int, str, str]  # neighbours, metric and bandwidth
Cell = tuple[GraphChoice, int]  # a graph, and an index into the method's list of settings
OPT = "Digits (OPT)"
QUICK_FORM = [f"study.datasets.{name}=null" for name in ("USPS", "Digit1", "Text", "COIL")]
QUICK_FORM += ["study.seeds=3"]
PROPAGATION_GRID = [
    {"mu": mu, "nu": mu * ratio} for mu in (0.01, 1e-4, 1) for ratio in (1e-4, 1e-6, 1e-2, 1)
]
KERNEL_GRID = [
    {"sigma_factor": s, "deformation": d} for s in (0.7, 0.35, 2) for d in (1e4, 1e2, 1e6)
]
METHODS: dict[str, tuple[Any, list[dict[str, Any]]]] = {
    "MP": (MeasurePropagation(), PROPAGATION_GRID),
    "SQ-Loss": (SquaredLossPropagation(class_mass_normalization=True), PROPAGATION_GRID),
    "LapRLS": (BNSM(loss="squared", laplacian="normalized"), KERNEL_GRID),
    "MP, held to the proportions": (MeasurePropagation(), PROPAGATION_GRID),
    "SQ-Loss, without normalisation": (SquaredLossPropagation(), PROPAGATION_GRID),
}
IN_THE_ARTICLE = ["MP", "SQ-Loss", "LapRLS"]
LABEL_COUNTS = [10, 100]
TOLERANCE = 2  # A result within this many points of accuracy counts as reproduced.


def draw_splits(source: Any, dataset: Dataset, n_labels: int, count: int) -> Iterator[np.ndarray]:
    """Yield the labels of the book's splits or, for other data, of random draws."""
    for split in range(count):
        if isinstance(source, Chapelle):
            official = replace(source, n_labels=n_labels, split=split).load(Context(Cache(None)))
            rows = np.flatnonzero(official.split == POOL)
        else:
            rows = draw_labelled(dataset, fraction=1, labels_per_class=n_labels // 10, seed=split)
        yield given_labels(dataset, rows)


def _choose_cell(
    score: Callable[[Cell, int], Record], method: str, split: int, quick: bool
) -> Cell:
    """Rank the graphs at the first settings, and then try all settings on the best of them."""

    def rank(cells: Iterable[Cell]) -> list[Cell]:
        return sorted(cells, key=lambda cell: -score(cell, split)["accuracy"])

    n_neighbors, n_kept = (10,) if quick else (5, 10, 50, 100), 3
    graphs = list(product(n_neighbors, ("euclidean", "cosine"), ("local", "rms", "narrow")))
    if quick or method == "LapRLS":
        graphs, n_kept = graphs[::3], 1  # These are the graphs with local bandwidths.
    kept = [graph for graph, _ in rank(product(graphs, [0]))[:n_kept]]
    return rank(product(kept, range(0, len(METHODS[method][1]), 4 if quick else 1)))[0]


def tune_on_each_split(
    settings: Settings, label_counts: list[int], methods: list[str], quick: bool
) -> Iterator[Record]:
    """Yield a row for each split. `least` and `most` are the means at the worst and best choice."""
    dataset, n_splits = load_dataset(settings), 3 if quick else 12
    X, truth = dataset.rows, dataset.labels

    @cache
    def graph(k: int, metric: str, bandwidth: Any) -> Graph:
        # The article's bandwidth is about sqrt(2) / 3 times the distance to a neighbour.
        if bandwidth == "narrow":
            bandwidth = 0.47 * graph(k, metric, "rms").geometry.similarity.bandwidth  # type: ignore[union-attr, operator]
        return Graph.build(X, n_neighbors=k, metric=metric, bandwidth=bandwidth, one_sided=1)

    @cache
    def splits(n_labels: int) -> list[np.ndarray]:
        return list(draw_splits(settings.source, dataset, n_labels, n_splits))

    @cache
    def scores(method: str, n_labels: int, cell: Cell, split: int) -> Record:
        """Return the accuracy, and as `skew` the error that the predicted class sizes force."""
        (choice, number), y = cell, splits(n_labels)[split]
        estimator, grid = METHODS[method]
        model = clone(estimator).set_params(**grid[number])
        if method == "MP, held to the proportions":
            model.set_params(class_proportions=np.bincount(y[y >= 0]))
        guess, true = model.fit(X, y, graph=graph(*choice)).transduction_[y < 0], truth[y < 0]
        excess = np.bincount(guess, minlength=true.max() + 1) - np.bincount(true)
        skew = 100 * np.abs(excess).sum() / 2 / len(true)
        return {"accuracy": 100 * np.mean(guess == true), "skew": skew}

    for n_labels, method in product(label_counts, methods):
        score = partial(scores, method, n_labels)
        choices = [_choose_cell(score, method, split, quick) for split in range(n_splits)]
        runs = pd.DataFrame(
            {"tuned_on": tuned_on, "seed": split, **score(cell, split)}
            for (tuned_on, cell), split in product(enumerate(choices), range(n_splits))
            if split != tuned_on
        )
        by_choice = runs.groupby("tuned_on").accuracy.mean()
        about = {"least": by_choice.min(), "most": by_choice.max()}
        for split, means in runs.groupby("seed")[["accuracy", "skew"]].mean().iterrows():
            found = {"test_accuracy": means.accuracy / 100, "skew": means["skew"]}
            yield {"labels": n_labels, "method": method, "seed": split, **found, **about}


def run(lab: Lab) -> Iterator[Record]:
    untuned = run_study(lab, "table_4", *(QUICK_FORM if lab.quick else ())) or []
    yield from untuned
    jobs = {job.dataset: job for job in read_builtin("table_4").list_jobs()}
    for dataset in dict.fromkeys(row["dataset"] for row in untuned):
        data = lab.compose(*jobs[dataset].overrides.values())
        rows = lab.run_part(tune_on_each_split, LABEL_COUNTS, IN_THE_ARTICLE, lab.quick, on=data)
        yield from ({"dataset": dataset, **row} for row in rows)


def judge(frame: pd.DataFrame) -> Findings:
    theirs = read_published("table_4").rename(columns={"dataset.n_labels": "labels"})
    theirs = theirs.replace({"OPT": OPT}).query("dataset in @frame.dataset")
    frame = frame.sort_values("method", key=lambda names: names == "MP, untuned", kind="stable")
    found = Findings()
    found.add_figure(
        "benchmark_sets", "Accuracy on the unlabelled rows", frame, x="labels", published=theirs
    )
    for labels, runs in frame.groupby("labels"):
        sides = runs, theirs[theirs.labels == labels]
        ours, printed = (tabulate_means(rows, "method", "dataset") for rows in sides)
        in_brackets = (" (" + printed + ")").reindex_like(ours).fillna("")
        found.tables[f"{labels:.0f} labels: ours (published)"] = ours + in_brackets
    if not set(IN_THE_ARTICLE) <= set(frame.method):  # The time ran out before any was tuned.
        return found
    mp = frame[frame.method == "MP"].groupby(["labels", "dataset"], sort=False)
    if "least" in frame:  # Earlier trials were tuned on one split.
        ranges = mp[["least", "most"]].first().map("{:.1f}".format).agg(" to ".join, axis=1)
        found.tables["MP's mean, by the split that it is tuned on"] = ranges.unstack(sort=False)
    published = theirs[theirs.method == "MP"].set_index(["labels", "dataset"]).accuracy
    for (labels, name), accuracy in mp.accuracy.mean().sort_index().items():
        claim = f"MP's accuracy on {name}, within {TOLERANCE} points"
        target = published[labels, name]
        holds = abs(accuracy - target) <= TOLERANCE
        verdict = Verdict(claim, holds, f"{accuracy:.1f}", f"{target}")
        found.verdicts.append(verdict._replace(budget=f"{labels:.0f} labels"))
    by = frame.pivot_table("accuracy", ["dataset", "labels", "seed"], "method")
    means = theirs.groupby("method").accuracy.mean()
    for other in IN_THE_ARTICLE[1:]:
        claim, lead = f"MP beats {other}, over all sets", means.MP - means[other]
        found.verdicts.append(judge_paired_difference(claim, by.MP, by[other], published=lead))
    return found
