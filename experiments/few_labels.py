"""Beyond the papers: accuracy against the number of labels.

Every method has the same five label draws, and the settings that the command gives it for that data
set, except that one-sided edges keep their full weight, as in the paper. Settings were chosen on
TIMIT's dev speakers, and for MNIST on other draws. BNSM can't take these sizes. The peers keep
their own weights and defaults; on TIMIT they can't label new rows, so their graph includes the test
frames. wav2vec2-base-960h was trained on 960 hours of transcribed speech, so its rows rest on far
more supervision than the labels counted here. For suggestions, a first draw is doubled with rows
from `suggest_labels` or with random ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

from experiments.findings import Findings, draw_accuracy, judge_paired_difference, mean_table
from experiments.job import Job
from experiments.lab import Lab, Record
from experiments.search import tested_accuracy
from measureprop import suggest_labels
from measureprop.app.report.paper_style import add_legend, make_panels
from measureprop.core.dataset import POOL, Dataset, draw_labelled, given_labels
from measureprop.graph import nearest_neighbors
from measureprop.graph.space import Space
from measureprop.metrics.confusion import confusion, held_out_rows
from measureprop.utils.checks import import_extra

METHODS = ("mp", "sq_loss", "poisson", "mp_prior", "mlp", "s3pcm")
PEER = "GraphLearning Poisson"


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


def ours(job: Job, method: str, amounts: tuple[Any, ...], n_seeds: int) -> Iterator[Record]:
    for row, y in _draws(job.dataset, amounts, n_seeds):
        fitted = job.fit(y, job.settings.method.with_changes({"random_state": row["seed"]}))
        yield {"method": method, **row, "accuracy": tested_accuracy(job, fitted, y)}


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
            yield {
                "method": name,
                **row,
                "accuracy": 100 * confusion(dataset, truth[test], guess[test]).accuracy,
            }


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
            accuracy = tested_accuracy(job, job.fit(more), more)
            yield {"choice": name, "seed": row["seed"], "labels": 2 * count, "accuracy": accuracy}


def run(lab: Lab) -> Iterator[Record]:
    n_seeds, fractions = (2, (0.005, 0.01)) if lab.quick else (5, (0.005, 0.05))
    tasks: dict[str, tuple[list[str], tuple[Any, ...]]] = {
        "TIMIT, MFCC": (["dataset=timit"], fractions)
    }
    if not lab.quick:
        tasks |= {"TIMIT, PLP": (["dataset=timit", "features=plp"], fractions)}
        tasks |= {
            "TIMIT, wav2vec2": (["dataset=timit", "features=wav2vec2"], fractions),
            "MNIST": (["dataset=mnist"], (1, 3, 10)),
        }
    for task, (data, amounts) in tasks.items():
        with lab.if_available(task):
            for method in METHODS:
                rows = lab.measure(
                    ours, method, amounts, n_seeds, on=lab.job(*data, f"method={method}")
                )
                yield from ({"task": task, **row} for row in rows)
            with lab.if_available(f"the peers on {task}"):
                yield from (
                    {"task": task, **row}
                    for row in lab.measure(peers, amounts, n_seeds, on=lab.job(*data))
                )
    for task, amount in (("digits", 2), ("timit", 0.01)):
        yield from (
            {"task": task, **row}
            for row in lab.measure(suggestions, amount, n_seeds, on=lab.job(f"dataset={task}"))
        )


def findings(frame: pd.DataFrame) -> Findings:
    runs, choices = frame.dropna(subset="method"), frame.dropna(subset="choice")
    figure, axes = make_panels(2, rows=-(-runs.task.nunique() // 2), height=2.7)
    found = Findings({"few_labels": (figure, "Accuracy against the number of labels", runs)})
    for panel in axes[runs.task.nunique() :]:
        panel.remove()
    for panel, (task, rows) in zip(axes, runs.groupby("task", sort=False), strict=False):
        draw_accuracy(panel, rows.astype({"labels": int}), "labels")
        panel.set(title=task, xlabel="labels")
        found.tables[f"{task}, by number of labels"] = mean_table(rows, "method", "labels")
        by = rows.pivot_table("accuracy", ["labels", "seed"], "method")
        our, other, claim = (
            ("poisson", PEER, "our Poisson learning beats GraphLearning's")
            if task == "MNIST"
            else ("mp_prior", "mlp", "MP with the MLP as prior beats the MLP")
        )
        for labels in rows.labels.unique() if other in by else ():
            found.verdicts.append(
                judge_paired_difference(
                    f"{task}, {labels:.0f} labels: {claim}",
                    by[our].loc[labels],
                    by[other].loc[labels],
                )
            )
    add_legend(figure)
    found.tables["MP after doubling the labels"] = mean_table(choices, ["task", "labels"], "choice")
    for task, rows in choices.groupby("task"):
        by = rows.pivot_table("accuracy", "seed", "choice")
        found.verdicts.append(
            judge_paired_difference(
                f"{task}: suggested labels beat random ones", by.suggested, by.random
            )
        )
    return found.as_our_own()
