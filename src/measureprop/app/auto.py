"""`method=auto`: the candidate that does best on labels that it did not see."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from measureprop._checks import InputError
from measureprop._plan import make_plan
from measureprop._progress import stage
from measureprop._rows import values_per_row
from measureprop._storage import digest
from measureprop.app.budget import most_labels
from measureprop.app.candidates import Candidate, Candidates
from measureprop.app.class_settings import keyed_by_place
from measureprop.app.evaluate import confusion
from measureprop.app.folds import Learner, dev_rows, folds_of
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.refine.held_out import enough_of

LEAST_LABELS_PER_CLASS = 3  # on average; with fewer, a fold's scores are mostly chance
MOST_CLASSES = 50  # with more, only the quick candidates are tried
ENOUGH_HELD_OUT = 1000
SAMPLE_ROWS = 20_000
SAMPLE_LABELS = 5000
SAMPLE_VALUES = 1 << 23


class _Contest(NamedTuple):
    """What the candidates are compared on: a task, its labels, and the parts that are held out."""

    task: Task
    y: np.ndarray
    parts: list[np.ndarray]


def _some_of_each_class(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """About `count` of these shuffled rows: each class in its share, and none without a row."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, first, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(first, sizes)
    return rows[rank < np.repeat(sizes * count / max(len(rows), 1), sizes)]


def _sampled(contest: _Contest) -> _Contest:
    """The contest on fewer rows, if there are many. A given graph can't be sampled."""
    task, y, parts = contest
    dataset = task.dataset
    n_rows = int(np.clip(SAMPLE_VALUES // values_per_row(dataset.rows), 2000, SAMPLE_ROWS))
    if len(y) <= n_rows or dataset.weights is not None:
        return contest
    rng = np.random.default_rng(task.settings.options.seed)
    is_labelled = y >= 0
    is_labelled[np.concatenate(parts)] = True
    n_labels = min(int(is_labelled.sum()), SAMPLE_LABELS, n_rows // 2)
    rest = y >= 0
    rest[np.concatenate(parts)] = False
    # Part by part, so that each class keeps a label whichever part is held out.
    groups = [*parts, np.flatnonzero(rest)]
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
        fingerprint=digest(dataset.fingerprint, rows),
        groups=None if dataset.groups is None else dataset.groups[rows],
        follows=None if dataset.follows is None else np.zeros(len(rows), bool),
    )
    plan = make_plan(replace(task.plan.demand, n_rows=len(rows)), task.runtime.memory_bytes)
    parts = [np.searchsorted(rows, np.sort(part)) for part in kept[: len(parts)]]
    return _Contest(replace(task, dataset=sample, plan=plan), y[rows], parts)


def _planned_for(method: Candidate, task: Task) -> Task:
    """Raises if the method can't fit the whole data set within memory_limit."""
    demand = task.plan.demand
    footprint = method.footprint(
        n_rows=demand.n_rows,
        n_columns=demand.n_columns,
        n_classes=demand.n_classes,
        n_labelled=most_labels(task.settings, task.dataset),
        tuned=False,
    )
    plan = make_plan(replace(demand, footprint=footprint), task.runtime.memory_bytes)
    return replace(task, plan=plan)


def _objection(method: Candidate, task: Task, y: np.ndarray) -> str | None:
    try:
        _planned_for(method, task)
    except InputError:
        return "It would exceed memory_limit."
    return method.objection(task.dataset, y, task.runtime)


def _row_weights(candidates: Candidates, task: Task, truth: np.ndarray) -> np.ndarray:
    """How much each held-out row counts, by auto's class_weight."""
    if candidates.class_weight == "balanced":
        return 1 / np.bincount(truth)[truth]
    present, places = np.unique(truth, return_inverse=True)
    named = candidates.class_weight or {}
    weights = keyed_by_place("class_weight", named, task.dataset.classes, present)
    return np.array(list(weights.values()), float)[places]


def _trial(method: Candidate, candidates: Candidates, contest: _Contest) -> dict[str, Any]:
    """The scores in a row of the table."""
    task, y, parts = contest
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            held = Learner(task, method).held_out(parts, y)
    except InputError as error:  # such as too many rows for it
        return {"skipped": str(error)}
    classes = np.unique(y[y >= 0])
    scored = confusion(task.dataset, classes[held.truth], classes[held.best])
    weights = _row_weights(candidates, task, classes[held.truth])
    return {
        "log_loss": float(np.average(held.losses(), weights=weights)),
        "balanced_accuracy": scored.balanced_accuracy,
        "accuracy": scored.accuracy,
        "seconds": time.perf_counter() - start,
    }


def _compared(
    candidates: Candidates, objections: dict[str, str | None], contest: _Contest
) -> list[dict[str, Any]]:
    """A row of the table for each candidate."""
    n_classes = len(np.unique(contest.y[contest.y >= 0]))
    is_costly = n_classes > MOST_CLASSES or len(contest.y) > 2 * SAMPLE_ROWS
    table = []
    for method in candidates.methods:
        objection = objections[method.name]
        if is_costly and method.name not in candidates.quick:
            objection = objection or "It is not in method.quick."
        scores = {"skipped": objection} if objection else _trial(method, candidates, contest)
        table.append({"method": method.name} | scores)
    return table


def _best(task: Task, y: np.ndarray, report: Report) -> Candidate:
    candidates = task.settings.candidates
    assert candidates is not None
    objections = {method.name: _objection(method, task, y) for method in candidates.methods}
    usable = [m for m in (candidates.few_labels, *candidates.methods) if not objections[m.name]]
    dev = dev_rows(task.dataset, y)
    parts = [dev] if len(dev) else folds_of(task, y)
    given = y[y >= 0]
    is_few = len(given) < LEAST_LABELS_PER_CLASS * len(np.unique(given))
    if usable and (not parts or (is_few and not len(dev))):
        report.findings["notes"].append(
            f"{len(given)} labels are too few to compare methods on, so {usable[0].name} was taken."
        )
        return usable[0]

    contest = _sampled(_Contest(task, y, parts)) if usable else _Contest(task, y, parts)
    contest = contest._replace(parts=list(enough_of(contest.parts, ENOUGH_HELD_OUT)))
    contest.task.graph(y=contest.y)  # first, so that its time counts as no candidate's
    with stage("choose"):
        table = _compared(candidates, objections, contest)
    tried = [place for place, row in enumerate(table) if "skipped" not in row]
    if not tried:
        raise InputError(f"No candidate of method=auto suits this data. {table[0]['skipped']}")
    best = min(tried, key=lambda place: table[place]["log_loss"])
    if task.runtime.comm is not None:  # ranks on different processors may round differently
        best = task.runtime.comm.bcast(best)
    if not len(dev):
        report.metrics["cv_accuracy"] = table[best]["accuracy"]
    if contest.task is not task:
        report.findings["chosen_on_rows"] = len(contest.y)
    report.findings["candidates"] = table
    return candidates.methods[best]


def choose(task: Task, y: np.ndarray, report: Report) -> Learner:
    """The candidate with the least log loss on the dev rows, or else in cross-validation."""
    method = _best(task, y, report)
    report.findings["chosen"] = {"method": method.name}
    return Learner(_planned_for(method, task), method)
