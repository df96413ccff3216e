"""Fitting candidate methods on the same folds, and keeping their answers for held-out labels."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.rows import values_per_row
from measureprop.graph.settings import WEIGHTED
from measureprop.metrics.confusion import Confusion, confusion
from measureprop.model_selection.calibration import Answers, answers_on_folds
from measureprop.model_selection.candidates import Candidate
from measureprop.model_selection.folds import first_folds
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.learner import Learner
from measureprop.model_selection.task import Task
from measureprop.runtime.plan import make_plan
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, setting
from measureprop.utils.warnings import filter_warnings

MAX_CLASSES = 50  # With more, only the quick candidates are tried.
ENOUGH_TO_COMPARE = 1000  # held-out labels
SAMPLE_ROWS = 20_000
SAMPLE_LABELS = 5000
SAMPLE_VALUES = 1 << 23


class Contest(NamedTuple):
    """The task, the labels and the folds that the candidates are compared on."""

    task: Task
    y: np.ndarray
    folds: list[np.ndarray]

    def count_independent_labels(self) -> int:
        """Count the held-out labels. The rows of one group count as one."""
        rows, groups = np.concatenate(self.folds), self.task.dataset.groups
        return len(rows if groups is None else np.unique(groups[rows]))

    def confusion(self, held: HeldOut) -> Confusion:
        given = np.unique(self.y[self.y >= 0])
        return confusion(self.task.dataset, given[held.truth], given[held.best])


class Entry(NamedTuple):
    """A candidate that was tried, with its held-out answers and their loss."""

    candidate: Candidate
    answers: Answers
    loss: float


@dataclass(frozen=True)
class Comparison:
    """How the candidates did. `contest` is on a sample of the rows if `is_sampled`."""

    contest: Contest
    is_sampled: bool
    ranking: list[Entry]  # the least loss first
    table: list[dict[str, Any]]  # a row for each candidate, tried or not

    def table_with(self, chosen: list[Candidate], weights: list[float]) -> list[dict[str, Any]]:
        """Return the table with a column `weight`, which is 0 for those tried but not chosen."""
        by_name = {one.name: weight for one, weight in zip(chosen, weights, strict=True)}
        return [
            row if "skipped" in row else row | {"weight": by_name.get(row["method"], 0.0)}
            for row in self.table
        ]


def cross_fit_choice(
    entries: list[Entry],
    folds: list[np.ndarray],
    loss_of: Callable[[HeldOut], float],
    answer_with: Callable[[list[Entry]], HeldOut],
) -> HeldOut:
    """Answer for each fold with candidates that were calibrated and ranked on the other folds.

    The winner's own held-out score is optimistic, as it won partly by luck. Cross-fitting removes
    that bias without further fits. `answer_with` turns a ranking of calibrated entries into an
    answer.
    """
    parts = []
    for fold in folds:
        in_fold = np.isin(entries[0].answers.as_nodes.rows, fold)
        ranking = []
        for candidate, (held, _), _ in entries:
            others = held.subset(~in_fold)
            calibrated = held.calibrated_by(others.calibration())
            ranking.append(Entry(candidate, Answers(calibrated, None), loss_of(others)))
        parts.append(answer_with(sorted(ranking, key=lambda entry: entry.loss)).subset(in_fold))
    return HeldOut.joined(parts)


def _some_of_each_class(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Take about `count` of these shuffled rows, keeping every class and its share."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, first, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(first, sizes)
    return rows[rank < np.repeat(sizes * count / max(len(rows), 1), sizes)]


def _sampled(contest: Contest) -> Contest:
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
    return Contest(replace(task, dataset=sample, plan=plan), y[rows], folds)


def _passed_over(
    candidates: list[Candidate], quick: Sequence[str], task: Task, contest: Contest
) -> Iterator[tuple[str, str]]:
    """Yield the candidates that could be fitted but aren't worth it, each with the reason."""
    n_classes = len(np.unique(contest.y[contest.y >= 0]))
    is_costly = n_classes > MAX_CLASSES or len(contest.y) > 2 * SAMPLE_ROWS
    is_costly &= any(method.name in quick for method in candidates)
    for number, method in enumerate(candidates):
        graph = method.graph_in(task)
        same = [other.name for other in candidates[:number] if method.repeats(other, task)]
        is_weighted = graph and graph.covariance == WEIGHTED != task.graph_settings.covariance
        if same:
            yield method.name, f"It is the same as {same[0]} here."
        elif is_costly and method.name not in quick:
            yield method.name, f"It is not in {setting('method.quick')}."
        elif is_weighted and contest.task is not task:
            yield method.name, "A graph for each fold would take too long."


def compare(
    candidates: list[Candidate],
    whole: Contest,
    loss_of: Callable[[HeldOut], float],
    *,
    quick: Sequence[str],
    for_new_rows: bool,
) -> Comparison:
    """Rank the candidates that suit the data. A large data set is sampled first."""
    task, contest = whole.task, _sampled(whole)
    contest = contest._replace(folds=first_folds(contest.folds, ENOUGH_TO_COMPARE))
    objections = {method.name: method.objection(task, whole.y) for method in candidates}
    usable = [method for method in candidates if not objections[method.name]]
    objections |= _passed_over(usable, quick, task, contest)
    if any(method.takes_graph for method in usable):
        contest.task.graph(contest.y)  # Built first, so that its time counts as no candidate's.
    entries = []

    def score(method: Candidate) -> dict[str, Any]:
        start, learner = time.perf_counter(), Learner(contest.task, method)
        try:
            with filter_warnings("ignore", ConvergenceWarning):
                answers = answers_on_folds(learner, contest.y, contest.folds, for_new_rows)
        except InputError as error:  # such as too many rows for it
            return {"skipped": str(error)}
        entries.append(Entry(method, answers, loss_of(answers.as_nodes)))
        scored = contest.confusion(answers.as_nodes)
        return {
            "log_loss": entries[-1].loss,
            "balanced_accuracy": scored.balanced_accuracy,
            "accuracy": scored.accuracy,
            "seconds": time.perf_counter() - start,
        }

    table = []
    with stage("choose"):
        for method in candidates:
            objection = objections[method.name]
            changes = method.graph_changes if method.graph_in(task) else {}
            graph = ", ".join(f"{name}={value}" for name, value in changes.items())
            scores = {"skipped": objection} if objection else score(method)
            table.append({"method": method.name, "graph": graph} | scores)
    if not entries:
        raise InputError(f"No candidate suits this data. {table[0]['skipped']}")
    if task.runtime.comm is not None:  # Ranks on different processors may round differently.
        losses = task.runtime.comm.bcast([entry.loss for entry in entries])
        entries = [Entry(*entry[:2], loss) for entry, loss in zip(entries, losses, strict=True)]
    ranking = sorted(entries, key=lambda entry: entry.loss)
    return Comparison(contest, contest.task is not task, ranking, table)
