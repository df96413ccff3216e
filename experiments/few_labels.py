"""Two peers are measured outside the study, on the same draws. They keep their own weights and
defaults; on TIMIT they can't label new rows, so their graph includes the test frames. For
suggestions, a first draw is doubled with rows from `suggest_labels` or with random ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

from experiments.findings import Findings, judge_paired_difference, mean_table
from experiments.job import Job
from experiments.lab import Lab, Record
from experiments.studies import read_builtin, run_study
from measureprop import suggest_labels
from measureprop.core.dataset import POOL, Dataset, draw_labelled, given_labels
from measureprop.graph import nearest_neighbors
from measureprop.graph.space import Space
from measureprop.metrics.confusion import (
    compute_confusion,
    confusion,
    find_test_rows,
    held_out_rows,
)
from measureprop.utils.checks import import_extra

PEER = "GraphLearning Poisson"
QUICK_FORM = [f"study.datasets.TIMIT sample, {name}=null" for name in ("PLP", "wav2vec2")]


def _draws(
    dataset: Dataset, amounts: tuple[Any, ...], n_seeds: int
) -> Iterator[tuple[Record, np.ndarray]]:
    """Yield draws of labels. An amount is a fraction of the pool, or a count for each class."""
    for amount in amounts:
        for seed in range(n_seeds):
            rows = draw_labelled(
                dataset,
                fraction=amount,
                labels_per_class=amount if amount >= 1 else None,
                seed=seed,
            )
            yield {"labels": len(rows), "seed": seed}, given_labels(dataset, rows)


def peers(job: Job, amounts: tuple[Any, ...], n_seeds: int) -> Iterator[Record]:
    graphlearning, dataset = (
        import_extra("graphlearning", extra="benchmarks", purpose="It"),
        job.dataset,
    )
    X, truth = dataset.rows[:], dataset.labels
    if dataset.outside is not None:
        # The peers get our standardised coordinates.
        space = Space.fit(dataset.rows, job.settings.graph.metric, job.settings.graph.covariance)
        X, truth = (
            space.embed(np.vstack([X, dataset.outside.rows[:]])),
            np.append(truth, dataset.outside.labels),
        )
    indices, distances = nearest_neighbors(X, n_neighbors=10)
    indices, distances = np.c_[np.arange(len(X)), indices], np.c_[np.zeros(len(X)), distances]
    W = graphlearning.weightmatrix.knn(None, 10, knn_data=(indices, distances))
    # This is the graph that LabelSpreading builds with kernel="knn".
    connectivity = sp.csr_matrix(
        (np.ones(10 * len(X)), indices[:, :10].ravel(), 10 * np.arange(len(X) + 1))
    )

    def poisson(y: np.ndarray) -> np.ndarray:
        classes, codes = np.unique(y[y >= 0], return_inverse=True)
        return classes[graphlearning.ssl.poisson(W).fit_predict(np.flatnonzero(y >= 0), codes)]

    def spreading(y: np.ndarray) -> np.ndarray:
        return LabelSpreading(kernel=lambda *_: connectivity.copy()).fit(X[:, :1], y).transduction_

    solvers: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        PEER: poisson,
        "scikit-learn LabelSpreading": spreading,
    }
    for row, y in _draws(dataset, amounts, n_seeds):
        test = held_out_rows(dataset, y) if len(y) == len(X) else np.arange(len(y), len(X))
        for name, solve in solvers.items():
            guess = solve(np.pad(y, (0, len(X) - len(y)), constant_values=-1))
            accuracy = confusion(dataset, truth[test], guess[test]).accuracy
            yield {"method": name, **row, "test_accuracy": accuracy}


def suggestions(job: Job, amount: float, n_seeds: int) -> Iterator[Record]:
    dataset = job.dataset
    graph = job.graph()
    for row, y in _draws(dataset, (amount,), n_seeds):
        free = (dataset.split == POOL) & (y < 0)
        count = row["labels"]
        suggested = suggest_labels(
            job.fit(y).posterior_, dataset.rows, count, candidates=free, graph=graph
        )
        rng = np.random.default_rng([row["seed"], 3])
        random = rng.choice(np.flatnonzero(free), count, replace=False)
        for name, rows in (("suggested", suggested), ("random", random)):
            more = given_labels(dataset, np.append(np.flatnonzero(y >= 0), rows))
            fitted, (tested, test_rows) = job.fit(more), find_test_rows(dataset, more)
            posterior = fitted.posterior_
            if dataset.outside is not None:
                posterior = fitted.predict_posterior(tested.rows, runtime=job.runtime)
            accuracy = compute_confusion(posterior, tested, test_rows).accuracy
            yield row | {"choice": name, "labels": 2 * count, "test_accuracy": accuracy}


def run(lab: Lab) -> Iterator[Record]:
    n_seeds, arguments = (2, [*QUICK_FORM, "fraction=0.005,0.01"]) if lab.quick else (5, [])
    for study in ["few_labels"] if lab.quick else ["few_labels", "few_labels_mnist"]:
        trials, jobs = (
            run_study(lab, study, *arguments) or [],
            read_builtin(study, *arguments).list_jobs(),
        )
        yield from trials
        for dataset in dict.fromkeys(row["dataset"] for row in trials):
            own = [job for job in jobs if (job.dataset, job.method) == (dataset, "MP")]
            amounts = tuple(value for job in own for value in job.point.values())
            with lab.if_available(f"the peers on {dataset}"):
                rows = lab.measure(peers, amounts, n_seeds, on=lab.job(*own[0].overrides.values()))
                yield from ({"dataset": dataset, **row} for row in rows)
    for dataset, amount in (("digits", 2), ("timit", 0.01)):
        rows = lab.measure(suggestions, amount, n_seeds, on=lab.job(f"dataset={dataset}"))
        yield from ({"dataset": dataset, **row} for row in rows)


def findings(frame: pd.DataFrame) -> Findings:
    frame = frame.reindex(columns=frame.columns.union(["method", "choice"], sort=False))
    runs, choices, found = frame.dropna(subset="method"), frame.dropna(subset="choice"), Findings()
    if len(runs):
        found.add_figure("few_labels", "Accuracy against the number of labels", runs, x="labels")
    for dataset, rows in runs.groupby("dataset", sort=False):
        found.tables[f"{dataset}, by number of labels"] = mean_table(rows, "method", "labels")
        by = rows.pivot_table("accuracy", ["labels", "seed"], "method")
        claim, pair = "MP with the MLP as prior beats the MLP", ("MP with MLP prior", "MLP")
        if dataset == "MNIST":
            claim, pair = "our Poisson learning beats GraphLearning's", ("Poisson", PEER)
        for labels in rows.labels.unique() if set(pair) <= set(by) else ():
            scores = (by[method].loc[labels] for method in pair)
            in_full = f"{dataset}, {labels:.0f} labels: {claim}"
            found.verdicts.append(judge_paired_difference(in_full, *scores))
    if len(choices):
        table = mean_table(choices, ["dataset", "labels"], "choice")
        found.tables["MP after doubling the labels"] = table
    for dataset, rows in choices.groupby("dataset"):
        by = rows.pivot_table("accuracy", "seed", "choice")
        claim = f"{dataset}: suggested labels beat random ones"
        found.verdicts.append(judge_paired_difference(claim, by.suggested, by.random))
    return found.as_our_own()
