"""Two peers are measured outside the study, on the same draws. They keep their own weights and
defaults; on TIMIT they can't label new rows, so their graph includes the test frames. For
suggestions, a first draw is doubled with rows from `suggest_labels` or with random ones.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

from experiments.findings import Findings, judge_paired_difference, tabulate_means
from experiments.lab import Lab, Record
from experiments.settings import load_dataset, load_task
from experiments.studies import read_builtin, run_study
from measureprop import suggest_labels
from measureprop.app.config.schema import Settings
from measureprop.core.dataset import POOL, Dataset, draw_labelled, given_labels
from measureprop.estimators.method import as_estimator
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


def _draw_labels(
    dataset: Dataset, amounts: tuple[Any, ...], n_seeds: int
) -> Iterator[tuple[Record, np.ndarray]]:
    """Yield draws of labels. An amount is a fraction of the pool, or a count for each class."""
    for amount in amounts:
        per_class = amount if amount >= 1 else None
        for seed in range(n_seeds):
            rows = draw_labelled(dataset, fraction=amount, labels_per_class=per_class, seed=seed)
            yield {"labels": len(rows), "seed": seed}, given_labels(dataset, rows)


def score_peers(settings: Settings, amounts: tuple[Any, ...], n_seeds: int) -> Iterator[Record]:
    graphlearning = import_extra("graphlearning", extra="benchmarks", purpose="It")
    dataset = load_dataset(settings)
    X, truth = dataset.rows[:], dataset.labels
    if dataset.outside is not None:
        # The peers get our standardised coordinates.
        space = Space.fit(dataset.rows, settings.graph.metric, settings.graph.covariance)
        X = space.embed(np.vstack([X, dataset.outside.rows[:]]))
        truth = np.append(truth, dataset.outside.labels)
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

    for row, y in _draw_labels(dataset, amounts, n_seeds):
        test = held_out_rows(dataset, y) if len(y) == len(X) else np.arange(len(y), len(X))
        for name, solve in ((PEER, poisson), ("scikit-learn LabelSpreading", spreading)):
            guess = solve(np.pad(y, (0, len(X) - len(y)), constant_values=-1))
            accuracy = confusion(dataset, truth[test], guess[test]).accuracy
            yield {"method": name, **row, "test_accuracy": accuracy}


def score_suggestions(settings: Settings, amount: float, n_seeds: int) -> Iterator[Record]:
    task, estimator = load_task(settings), as_estimator(settings.method)
    dataset, graph = task.dataset, task.graph(estimator)
    for row, y in _draw_labels(dataset, (amount,), n_seeds):
        free = (dataset.split == POOL) & (y < 0)
        count = row["labels"]
        suggested = suggest_labels(
            task.fit(estimator, y).posterior_, dataset.rows, count, candidates=free, graph=graph
        )
        rng = np.random.default_rng([row["seed"], 3])
        random = rng.choice(np.flatnonzero(free), count, replace=False)
        for name, rows in (("suggested", suggested), ("random", random)):
            more = given_labels(dataset, np.append(np.flatnonzero(y >= 0), rows))
            fitted, (tested, test_rows) = task.fit(estimator, more), find_test_rows(dataset, more)
            posterior = fitted.posterior_
            if dataset.outside is not None:
                posterior = fitted.predict_posterior(tested.rows, runtime=task.runtime)
            accuracy = compute_confusion(posterior, tested, test_rows).accuracy
            yield row | {"choice": name, "labels": 2 * count, "test_accuracy": accuracy}


def run(lab: Lab) -> Iterator[Record]:
    n_seeds, arguments = (2, [*QUICK_FORM, "fraction=0.005,0.01"]) if lab.quick else (5, [])
    for study in ["few_labels"] if lab.quick else ["few_labels", "few_labels_mnist"]:
        trials = run_study(lab, study, *arguments) or []
        jobs = read_builtin(study, *arguments).list_jobs()
        yield from trials
        for dataset in dict.fromkeys(row["dataset"] for row in trials):
            own = [job for job in jobs if (job.dataset, job.method) == (dataset, "MP")]
            amounts = tuple(value for job in own for value in job.point.values())
            with lab.if_available(f"the peers on {dataset}"):
                settings = lab.compose(*own[0].overrides.values())
                rows = lab.run_part(score_peers, amounts, n_seeds, on=settings)
                yield from ({"dataset": dataset, **row} for row in rows)
    for dataset, amount, *more in (("digits", 2), ("timit", 0.01, "dataset.sample_only=true")):
        settings = lab.compose(f"dataset={dataset}", *more)
        rows = lab.run_part(score_suggestions, amount, n_seeds, on=settings)
        yield from ({"dataset": dataset, **row} for row in rows)


def judge(frame: pd.DataFrame) -> Findings:
    frame = frame.reindex(columns=frame.columns.union(["method", "choice"], sort=False))
    runs, choices, found = frame.dropna(subset="method"), frame.dropna(subset="choice"), Findings()
    if len(runs):
        found.add_figure("few_labels", "Accuracy against the number of labels", runs, x="labels")
    for dataset, rows in runs.groupby("dataset", sort=False):
        found.tables[f"{dataset}, by number of labels"] = tabulate_means(rows, "method", "labels")
        by = rows.pivot_table("accuracy", ["labels", "seed"], "method")
        claim, pair = "MP with the MLP as prior beats the MLP", ("MP with MLP prior", "MLP")
        if dataset == "MNIST":
            claim, pair = "our Poisson learning beats GraphLearning's", ("Poisson", PEER)
        for labels in rows.labels.unique() if set(pair) <= set(by) else ():
            scores = (by[method].loc[labels] for method in pair)
            verdict = judge_paired_difference(f"{dataset}: {claim}", *scores)
            found.verdicts.append(verdict._replace(budget=f"{labels:.0f} labels"))
    if len(choices):
        table = tabulate_means(choices, ["dataset", "labels"], "choice")
        found.tables["MP after doubling the labels"] = table
    for dataset, rows in choices.groupby("dataset"):
        by = rows.pivot_table("accuracy", "seed", "choice")
        claim = f"{dataset}: suggested labels beat random ones"
        found.verdicts.append(judge_paired_difference(claim, by.suggested, by.random))
    return found.mark_as_ours()
