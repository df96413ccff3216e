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

from experiments.findings import (
    LABELS,
    Findings,
    Verdict,
    mean_and_deviation,
    paired,
    panels,
    published,
)
from experiments.lab import Lab, Record
from measureprop import BNSM, MeasurePropagation, SquaredLossPropagation
from measureprop._cache import Cache
from measureprop.app.task import Task
from measureprop.datasets.chapelle import Chapelle
from measureprop.datasets.dataset import Context
from measureprop.datasets.draws import draw_per_class, given_labels
from measureprop.datasets.splits import POOL
from measureprop.graph import Graph

Cell = tuple[Any, dict[str, Any]]
SETS = ("usps", "digit1", "bci", "text", "coil", "opt")
PROPAGATION = [
    {"mu": mu, "nu": mu * ratio} for mu in (0.01, 1e-4, 1) for ratio in (1e-4, 1e-6, 1e-2, 1)
]
KERNELS = [{"sigma_factor": s, "deformation": d} for s in (0.7, 0.35, 2) for d in (1e4, 1e2, 1e6)]
METHODS: dict[str, tuple[Any, list[dict[str, Any]]]] = {
    "mp": (MeasurePropagation(), PROPAGATION),
    "sq_loss": (SquaredLossPropagation(class_mass_normalization=True), PROPAGATION),
    "laprls": (BNSM(loss="squared", laplacian="normalized"), KERNELS),
}


def label_splits(task: Task, n_labels: int, count: int) -> Iterator[np.ndarray]:
    dataset, source = task.dataset, task.settings.source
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


def tuned_on_first_split(task: Task, name: str, quick: bool) -> Iterator[Record]:
    X, truth = task.dataset.rows, task.dataset.labels
    shapes = list(
        product(
            (10,) if quick else (5, 10, 50, 100),
            ("euclidean", "cosine"),
            ("local", "rms", "narrow"),
        )
    )

    @cache
    def graph(k: int, metric: str, bandwidth: Any) -> Graph:
        # Near the article's: a third of a neighbour distance, under a root of two.
        if bandwidth == "narrow":
            bandwidth = 0.47 * graph(k, metric, "rms").geometry.similarity.bandwidth  # type: ignore[union-attr, operator]
        return Graph.build(X, n_neighbors=k, metric=metric, bandwidth=bandwidth)

    def guess(model: Any, cell: Cell, y: np.ndarray) -> np.ndarray:
        return model.set_params(**cell[1]).fit(X, y, graph=graph(*cell[0])).transduction_[y < 0]

    def best(model: Any, cells: list[Cell], y: np.ndarray, count: int) -> list[Cell]:
        return sorted(cells, key=lambda cell: -np.mean(guess(model, cell, y) == truth[y < 0]))[
            :count
        ]

    for n_labels, (method, (model, grid)) in product((10, 100), METHODS.items()):
        first, *others = label_splits(task, n_labels, 3 if quick else 12)
        slow = quick or method == "laprls"
        graphs = best(
            model,
            [(shape, grid[0]) for shape in shapes[:: 3 if slow else 1]],
            first,
            1 if slow else 3,
        )
        cells = [
            (shape, settings) for shape, _ in graphs for settings in grid[:: 4 if quick else 1]
        ]
        (cell,) = best(model, cells, first, 1)
        chosen = " ".join(
            [*map(str, cell[0]), *(f"{key}={value:g}" for key, value in cell[1].items())]
        )
        for split, y in enumerate(others, start=1):
            predicted, hidden = guess(model, cell, y), truth[y < 0]
            skew = (
                np.abs(
                    np.bincount(predicted, minlength=hidden.max() + 1) - np.bincount(hidden)
                ).sum()
                / 2
            )
            scores = {
                "accuracy": 100 * np.mean(predicted == hidden),
                "skew": 100 * skew / len(hidden),
            }
            yield {
                "set": name,
                "labels": n_labels,
                "method": method,
                "seed": split,
                **scores,
                "chosen": chosen,
            }


def run(lab: Lab) -> Iterator[Record]:
    for name in ("bci", "opt") if lab.quick else SETS:
        with lab.if_available(name):
            data = (
                ["dataset=digits"]
                if name == "opt"
                else ["dataset=chapelle", f"dataset.subset={name}"]
            )
            yield from lab.measure(tuned_on_first_split, name, lab.quick, on=lab.task(*data))


def findings(frame: pd.DataFrame) -> Findings:
    theirs = published("benchmark_sets")
    figure, axes = panels(2)
    tables = {}
    for panel, (labels, runs) in zip(axes, frame.groupby("labels"), strict=True):
        means = runs.pivot_table("accuracy", "set", "method", sort=False).rename(columns=LABELS)
        means.plot.bar(
            ax=panel,
            rot=0,
            title=f"{labels} labels",
            ylabel="accuracy, %",
            xlabel="",
            legend=labels == 10,
            ylim=(0, 100),
        )
        ours, printed = (
            mean_and_deviation(rows, "method", "set")
            for rows in (runs, theirs[theirs.labels == labels])
        )
        tables[f"{labels} labels: ours (published)"] = ours + " (" + printed[ours.columns] + ")"
    details = frame.query("method == 'mp' and labels == 100").groupby("set", sort=False)
    tables[
        "MP at 100 labels: its settings, its error, "
        "and the error that wrong class proportions alone force"
    ] = details.agg(
        chosen=("chosen", "first"),
        error=("accuracy", lambda values: 100 - values.mean()),
        forced=("skew", "mean"),
    )
    mp = frame.query("method == 'mp' and labels == 100").groupby("set", sort=False).accuracy.mean()
    off = mp - theirs.query("method == 'mp' and labels == 100").set_index("set").accuracy[mp.index]
    by = frame.pivot_table("accuracy", ["set", "labels", "seed"], "method")
    verdicts = [
        Verdict(f"MP on {name} at 100 labels, within 2 points", abs(gap) <= 2, f"{gap:+.1f}")
        for name, gap in off.items()
    ]
    verdicts += [
        paired(f"MP beats {LABELS[other]}, over all sets", by.mp, by[other])
        for other in ("sq_loss", "laprls")
    ]
    return Findings(
        {"benchmark_sets": (figure, "Accuracy on the unlabelled rows", frame)}, tables, verdicts
    )
