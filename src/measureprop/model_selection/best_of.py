"""Choosing the method that does best on labels that it did not see."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.rows import MatrixLike, values_per_row
from measureprop.estimators.labels import check_class_weight
from measureprop.graph.graph import Graph
from measureprop.graph.settings import WEIGHTED
from measureprop.metrics.confusion import confusion
from measureprop.model_selection.candidates import Candidate, default_candidates
from measureprop.model_selection.folds import dev_rows, first_folds, validation_folds
from measureprop.model_selection.held_out import held_out_answers
from measureprop.model_selection.learner import Learner, Wrapper, by_class_code
from measureprop.model_selection.method import Method
from measureprop.model_selection.task import Task, task_on_arrays
from measureprop.runtime.plan import Footprint, Sizes, make_plan
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, Seed, setting
from measureprop.utils.warnings import filter_warnings

LEAST_LABELS_PER_CLASS = 3  # With fewer on average, a fold's scores are mostly chance.
MOST_CLASSES = 50  # With more, only the quick candidates are tried.
ENOUGH_TO_COMPARE = 1000  # held-out labels
SAMPLE_ROWS = 20_000
SAMPLE_LABELS = 5000
SAMPLE_VALUES = 1 << 23


class _Contest(NamedTuple):
    """The task, the labels and the folds that the candidates are compared on."""

    task: Task
    y: np.ndarray
    folds: list[np.ndarray]


class Choice(NamedTuple):
    """The chosen method, and the comparison that led to it."""

    learner: Learner
    table: list[dict[str, Any]]  # a row for each candidate; empty if there were too few labels
    n_rows: int  # that they were compared on


def _some_of_each_class(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Take about `count` of these shuffled rows, keeping every class and its share."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, first, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(first, sizes)
    return rows[rank < np.repeat(sizes * count / max(len(rows), 1), sizes)]


def _sampled(contest: _Contest) -> _Contest:
    """Return the contest on fewer rows, if there are many. A given graph can't be sampled."""
    task, y, folds = contest
    dataset = task.dataset
    n_rows = int(np.clip(SAMPLE_VALUES // values_per_row(dataset.rows), 2000, SAMPLE_ROWS))
    if len(y) <= n_rows or dataset.weights is not None or task.given_graph:
        return contest
    rng = np.random.default_rng(task.seed if isinstance(task.seed, int) else 0)
    is_labelled = y >= 0
    is_labelled[np.concatenate(folds)] = True
    n_labels = min(int(is_labelled.sum()), SAMPLE_LABELS, n_rows // 2)
    rest = y >= 0
    rest[np.concatenate(folds)] = False
    # Fold by fold, so that each class keeps a label whichever fold is held out.
    groups = [*folds, np.flatnonzero(rest)]
    share = n_labels / np.count_nonzero(is_labelled)
    kept = [
        _some_of_each_class(rng.permutation(group), dataset.labels, int(share * len(group)) + 1)
        for group in groups
    ]
    unlabelled = np.flatnonzero(~is_labelled)
    kept.append(rng.choice(unlabelled, min(len(unlabelled), n_rows - n_labels), replace=False))
    rows = np.unique(np.concatenate(kept))
    sample = replace(
        dataset,
        rows=dataset.rows[rows],
        labels=dataset.labels[rows],
        split=dataset.split[rows],
        fingerprint=dataset.fingerprint and digest(dataset.fingerprint, rows),
        groups=None if dataset.groups is None else dataset.groups[rows],
        follows=None if dataset.follows is None else np.zeros(len(rows), bool),
    )
    plan = make_plan(replace(task.plan.demand, n_rows=len(rows)), task.runtime.memory_bytes)
    folds = [np.searchsorted(rows, np.sort(fold)) for fold in kept[: len(folds)]]
    return _Contest(replace(task, dataset=sample, plan=plan), y[rows], folds)


def _score(candidate: Candidate, contest: _Contest) -> dict[str, Any]:
    """Return the candidate's row of the table."""
    task, y, folds = contest
    start = time.perf_counter()
    try:
        with filter_warnings("ignore", ConvergenceWarning):
            held = held_out_answers(Learner(task, candidate), y, folds)
    except InputError as error:  # such as too many rows for it
        return {"skipped": str(error)}
    given = np.unique(y[y >= 0])
    scored = confusion(task.dataset, given[held.truth], given[held.best])
    if candidate.class_weight == "balanced":
        weights = 1 / np.bincount(held.truth)[held.truth]
    else:
        named = candidate.class_weight or {}
        by_code = by_class_code("class_weight", named, task.dataset.classes, given)
        weights = np.array(list(by_code.values()), float)[held.truth]
    return {
        "log_loss": float(np.average(held.losses(), weights=weights)),
        "balanced_accuracy": scored.balanced_accuracy,
        "accuracy": scored.accuracy,
        "seconds": time.perf_counter() - start,
    }


@dataclass(eq=False, repr=False)
class BestOf(Wrapper):
    """The best of several classifiers, by cross-validation on the labels. This is `method=auto`.

    All candidates get the same folds, and the least log loss wins. They share a graph, except as
    far as they have graph parameters of their own. Large inputs are compared on a sample, and
    candidates that would exceed the memory are passed over.

    Parameters
    ----------
    candidates : list or dict of classifiers, Pipelines or Methods, optional
        By default four methods on one graph, measure propagation on other graphs and with priors,
        smoothed features, and three supervised classifiers.
    class_weight : "balanced", mapping from class to weight, or None
        Weighs the classes in the comparison, and in every candidate that has no weights yet.
    class_proportions : mapping from class to share, or "labels", optional
        As in `MeasurePropagation`. They are imposed on whichever candidate is chosen.
    few_labels : str, optional
        The name of the candidate to take without a comparison, under three labels a class. By
        default "mp_smoothed" for text and for features beside a given graph, and else "poisson".
        If there is no such candidate, it is the first.
    quick : list of str
        The names of the only candidates to try with over 50 classes, or on a large given graph.
        If none has such a name, all are tried.
    n_neighbors, metric, covariance, bandwidth, one_sided, unlabeled, n_jobs
        As in `MeasurePropagation`.
    random_state : int, RandomState or None
        Shuffles the labels, and seeds the candidates that have no seed.

    Attributes
    ----------
    best_name_ : str
    estimator_ : estimator
        The chosen candidate, fitted on all labels.
    results_ : DataFrame
        Each candidate's changes to the graph, and its log loss, accuracies and seconds or the
        reason why it was skipped.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.linear_model import LogisticRegression
    >>> from measureprop import MeasurePropagation
    >>> X, y = make_moons(300, noise=0.05, random_state=0)
    >>> y[30:] = -1
    >>> BestOf([LogisticRegression(), MeasurePropagation()]).fit(X, y).best_name_
    'MeasurePropagation'
    """

    candidates: Any = None
    _: KW_ONLY
    class_weight: Any = "balanced"
    class_proportions: Any = None
    few_labels: str | None = None
    quick: Sequence[str] = ("mp", "poisson", "mp_smoothed", "logistic")
    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    one_sided: float = 0.2
    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = 0

    runs_on_ranks = True  # It then chooses among the candidates that do.

    def methods(self) -> list[Candidate]:
        """Return the candidates, each under a name of its own."""
        given = default_candidates() if self.candidates is None else self.candidates
        pairs = given.items() if isinstance(given, Mapping) else [("", one) for one in given]
        methods: dict[str, Candidate] = {}
        for name, one in pairs:
            method = Method.of(one)
            name = name or method.name
            name += f"-{len(methods) + 1}" if name in methods else ""
            methods[name] = Candidate(
                method.estimator,
                name,
                method.supervised,
                make=method.make,
                class_weight=self.class_weight,
                class_proportions=self.class_proportions,
            )
        return list(methods.values())

    def _by_preference(self, task: Task | None = None) -> list[Candidate]:
        """Return the candidates, starting with the best guess for this kind of data."""
        names = [self.few_labels, "poisson"]
        if task is not None:
            graph, dataset = task.given_graph, task.dataset
            has_edges = dataset.weights is not None or (graph and graph.geometry is None)
            if has_edges or dataset.text_features:
                names.insert(1, "mp_smoothed")
        return sorted(self.methods(), key=lambda one: [one.name != name for name in names])

    def _passed_over(self, task: Task, contest: _Contest) -> Iterator[tuple[str, str]]:
        """Yield the candidates that could be fitted but aren't worth it, each with the reason."""
        methods, n_classes = self.methods(), len(np.unique(contest.y[contest.y >= 0]))
        is_costly = n_classes > MOST_CLASSES or len(contest.y) > 2 * SAMPLE_ROWS
        is_costly &= any(method.name in self.quick for method in methods)
        for number, method in enumerate(methods):
            graph = method.graph_in(task)
            same = [other.name for other in methods[:number] if method.repeats(other, task)]
            is_weighted = graph and graph.covariance == WEIGHTED != task.graph_settings.covariance
            if same:
                yield method.name, f"It is the same as {same[0]} here."
            elif is_costly and method.name not in self.quick:
                yield method.name, f"It is not in {setting('method.quick')}."
            elif is_weighted and contest.task is not task:
                yield method.name, "A graph for each fold would take too long."

    def check_settings(self) -> None:
        super().check_settings()
        check_class_weight(self.class_weight)
        names = [method.name for method in self.methods()]
        if not names or self.few_labels not in (None, *names):
            raise InputError(
                f"{setting('method.few_labels')} must be one of the candidates "
                f"({', '.join(names) or 'there are none'}); got {self.few_labels!r}."
            )
        for method in self.methods():
            try:
                method.check()
            except InputError as error:
                raise InputError(f"{setting('method.candidates')}.{method.name}: {error}") from None

    def footprint(self, sizes: Sizes) -> Footprint:
        """Return the footprint of a graph method. Each candidate is planned again when chosen."""
        return max(self._by_preference(), key=lambda one: one.takes_graph).footprint(sizes)

    def choose(self, task: Task, y: np.ndarray) -> Choice:
        """Compare the candidates on the task's dev rows or, without any, on folds of `y`."""
        methods, given = self.methods(), y[y >= 0]
        objections = {method.name: method.objection(task, y) for method in methods}
        usable = [method for method in self._by_preference(task) if not objections[method.name]]
        if not usable:
            raise InputError(f"No candidate suits this data. {objections[methods[0].name]}")
        folds, n_classes = validation_folds(task.dataset, y, task.seed), len(np.unique(given))
        is_few = len(given) < LEAST_LABELS_PER_CLASS * n_classes
        if not folds or (is_few and not len(dev_rows(task.dataset, y))):
            return Choice(Learner(task.planned_for(usable[0]), usable[0]), [], 0)

        contest = _sampled(_Contest(task, y, folds))
        contest = contest._replace(folds=first_folds(contest.folds, ENOUGH_TO_COMPARE))
        for name, reason in self._passed_over(task, contest):
            objections[name] = objections[name] or reason
        if any(method.takes_graph for method in usable):
            contest.task.graph(contest.y)  # Built first, so that its time counts as no candidate's.
        table = []
        with stage("choose"):
            for method in methods:
                objection = objections[method.name]
                scores = {"skipped": objection} if objection else _score(method, contest)
                changes = method.graph_changes if method.graph_in(task) else {}
                graph = ", ".join(f"{name}={value}" for name, value in changes.items())
                table.append({"method": method.name, "graph": graph} | scores)
        best = int(np.argmin([row.get("log_loss", np.inf) for row in table]))
        if "skipped" in table[best]:
            raise InputError(f"No candidate suits this data. {table[best]['skipped']}")
        if task.runtime.comm is not None:  # Ranks on different processors may round differently.
            best = task.runtime.comm.bcast(best)
        winner = methods[best]
        return Choice(Learner(task.planned_for(winner), winner), table, len(contest.y))

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Choose a candidate and fit it. The parameters are those of `MeasurePropagation.fit`."""
        rows, seed = self._checked_rows(X, reset=True), self.random_state
        task = task_on_arrays(Method(self), rows, y, seed=seed, graph=graph, runtime=runtime)
        learner, table, _ = self.choose(task, task.dataset.labels)
        self.best_name_ = learner.method.name
        self.results_ = pd.DataFrame(table)
        return self._adopt(learner.fit(task.dataset.labels), task.dataset.labels)
