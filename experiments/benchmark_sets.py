"""Six benchmark sets (2011, Table 4).

As in the article, settings are chosen on the first split's unlabelled rows, and the other splits
are averaged. The splits are the book's twelve (for OPT, twelve random draws), where the authors
drew their own. Our search is coarser: 5, 10, 50 or 100 neighbours, two metrics, three
bandwidths, and then mu and nu on the three best graphs. SQ-Loss has class mass normalisation;
LapRLS is `BNSM(loss="squared")`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from experiments.findings import (
    LABELS,
    Findings,
    Verdict,
    draw_accuracy,
    mean_table,
    paired,
    published,
)
from experiments.job import Job
from experiments.lab import Lab, Record
from measureprop import BNSM, MeasurePropagation, SquaredLossPropagation
from measureprop.app.report.paper_style import legend_above, panels
from measureprop.core.dataset import POOL, draw_per_class, given_labels
from measureprop.datasets.chapelle import Chapelle
from measureprop.features.loading import Context
from measureprop.graph import Graph
from measureprop.runtime.cache import Cache

Shape = tuple[int, str, str]  # neighbours, metric and bandwidth
Cell = tuple[Shape, dict[str, Any]]
SETS = ("usps", "digit1", "bci", "text", "coil", "opt")
PROPAGATION = [
    {"mu": mu, "nu": mu * ratio} for mu in (0.01, 1e-4, 1) for ratio in (1e-4, 1e-6, 1e-2, 1)
]
KERNELS = [{"sigma_factor": s, "deformation": d} for s in (0.7, 0.35, 2) for d in (1e4, 1e2, 1e6)]
METHODS: dict[str, tuple[Any, list[dict[str, Any]]]] = {
    "mp": (MeasurePropagation(), PROPAGATION),
    "sq_loss": (SquaredLossPropagation(class_mass_normalization=True), PROPAGATION),
    "laprls": (BNSM(loss="squared", laplacian="normalized"), KERNELS),
    "mp_proportions": (MeasurePropagation(), PROPAGATION),
    "sq_loss_plain": (SquaredLossPropagation(), PROPAGATION),
}
IN_THE_ARTICLE = ["mp", "sq_loss", "laprls"]


def label_splits(job: Job, n_labels: int, count: int) -> Iterator[np.ndarray]:
    dataset, source = job.dataset, job.settings.source
    for split in range(count):
        if not isinstance(source, Chapelle):
            rows = draw_per_class(
                np.random.default_rng(split).permutation(len(dataset.labels)),
                dataset.labels,
                n_labels // 10,
            )
        else:
            rows = np.flatnonzero(
                replace(source, n_labels=n_labels, split=split).load(Context(Cache(None))).split
                == POOL
            )
        yield given_labels(dataset, rows)


def _shapes(quick: bool) -> list[Shape]:
    n_neighbors = (10,) if quick else (5, 10, 50, 100)
    return list(product(n_neighbors, ("euclidean", "cosine"), ("local", "rms", "narrow")))


def _scores(predicted: np.ndarray, truth: np.ndarray) -> Record:
    """`skew` is the error that the predicted class proportions alone force."""
    excess = np.bincount(predicted, minlength=truth.max() + 1) - np.bincount(truth)
    return {
        "accuracy": 100 * np.mean(predicted == truth),
        "skew": 100 * np.abs(excess).sum() / 2 / len(truth),
    }


def tuned_on_first_split(
    job: Job, label_counts: list[int], methods: list[str], quick: bool
) -> Iterator[Record]:
    X, truth = job.dataset.rows, job.dataset.labels

    @cache
    def graph(k: int, metric: str, bandwidth: Any) -> Graph:
        # Near the article's: a third of a neighbour distance, under a root of two.
        if bandwidth == "narrow":
            bandwidth = 0.47 * graph(k, metric, "rms").geometry.similarity.bandwidth  # type: ignore[union-attr, operator]
        return Graph.build(X, n_neighbors=k, metric=metric, bandwidth=bandwidth, one_sided=1)

    def scores(method: str, cell: Cell, y: np.ndarray) -> Record:
        shape, settings = cell
        model = clone(METHODS[method][0]).set_params(**settings)
        if method == "mp_proportions":
            model.set_params(class_proportions=np.bincount(y[y >= 0]))
        return _scores(model.fit(X, y, graph=graph(*shape)).transduction_[y < 0], truth[y < 0])

    def ranked(method: str, cells: list[Cell], y: np.ndarray) -> list[Cell]:
        return sorted(cells, key=lambda cell: -scores(method, cell, y)["accuracy"])

    for n_labels, method in product(label_counts, methods):
        first, *others = label_splits(job, n_labels, 3 if quick else 12)
        grid = METHODS[method][1][:: 4 if quick else 1]
        shapes, n_kept = _shapes(quick), 3
        if quick or method == "laprls":
            shapes, n_kept = shapes[::3], 1
        kept = ranked(method, [(shape, grid[0]) for shape in shapes], first)[:n_kept]
        best = ranked(method, [(shape, settings) for shape, _ in kept for settings in grid], first)[
            0
        ]
        words = [*map(str, best[0]), *(f"{key}={value:g}" for key, value in best[1].items())]
        for split, y in enumerate(others, start=1):
            row = {"labels": n_labels, "method": method, "seed": split}
            yield row | scores(method, best, y) | {"chosen": " ".join(words)}


def run(lab: Lab) -> Iterator[Record]:
    for name in ("bci", "opt") if lab.quick else SETS:
        data = (
            ["dataset=digits"] if name == "opt" else ["dataset=chapelle", f"dataset.subset={name}"]
        )
        with lab.if_available(name):
            rows = lab.measure(
                tuned_on_first_split, [10, 100], IN_THE_ARTICLE, lab.quick, on=lab.job(*data)
            )
            yield from ({"set": name, **row} for row in rows)


def findings(frame: pd.DataFrame) -> Findings:
    theirs = published("benchmark_sets")
    figure, axes = panels(2, rows=2, height=2, sharey=True)
    tables = {}
    for pair, (labels, runs) in zip(axes.reshape(2, 2), frame.groupby("labels"), strict=True):
        printed = theirs[theirs.labels == labels].set_index("set").loc[runs.set.unique()]
        sides = {"Ours": runs, "Published": printed.reset_index()}
        for panel, (side, rows) in zip(pair, sides.items(), strict=True):
            draw_accuracy(panel, rows, "set")
            panel.set_title(f"{side}, {labels} labels")
        ours, printed = (mean_table(rows, "method", "set") for rows in sides.values())
        tables[f"{labels} labels: ours (published)"] = ours + " (" + printed[ours.columns] + ")"
    legend_above(figure)
    mp = frame.query("method == 'mp' and labels == 100").groupby("set", sort=False).accuracy.mean()
    printed = theirs.query("method == 'mp' and labels == 100").set_index("set").accuracy
    by = frame.pivot_table("accuracy", ["set", "labels", "seed"], "method")
    means = theirs.groupby("method").accuracy.mean()
    verdicts = [
        Verdict(
            f"MP on {name} at 100 labels, within 2 points",
            abs(accuracy - printed[name]) <= 2,
            f"{accuracy:.1f}",
            f"{printed[name]}",
        )
        for name, accuracy in mp.items()
    ]
    verdicts += [
        paired(
            f"MP beats {LABELS[other]}, over all sets", by.mp, by[other], means.mp - means[other]
        )
        for other in ("sq_loss", "laprls")
    ]
    return Findings(
        {"benchmark_sets": (figure, "Accuracy on the unlabelled rows", frame)}, tables, verdicts
    )
