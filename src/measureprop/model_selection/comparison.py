"""Scoring several estimators on the same folds, to choose among methods or among settings."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.core.rows import values_per_row
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.metrics.confusion import confusion, predicted_codes
from measureprop.model_selection.calibration import Calibrations
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.task import Task
from measureprop.runtime.plan import make_plan
from measureprop.runtime.storage import digest

# Methods are compared on a sample of a large data set. The sample has about MAX_SAMPLE_VALUES
# numbers, within these bounds on its rows and on its labels.
MAX_SAMPLE_VALUES = 1 << 23
MIN_SAMPLE_ROWS = 2000
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_LABELS = 5000


@dataclass(frozen=True)
class Trial:
    """An estimator in a comparison. `compare` or a `Race` fills in its results."""

    settings: dict[str, Any]  # the columns that identify it in the comparison's table
    estimator: Estimator
    skipped: str = ""  # the reason why it was not scored, if it wasn't
    accuracy: float = np.nan  # from `compare`
    iterations: int = 0  # of its solver over all folds, from `compare`
    seconds: float = 0.0
    held_out: HeldOut | None = None
    loss: float = np.nan  # the mean over `held_out`, from a `Race`

    @property
    def answers(self) -> HeldOut:
        """The held-out answers of a trial that was scored with `keep_answers`."""
        assert self.held_out is not None
        return self.held_out


@dataclass(frozen=True)
class Choice:
    """An unfitted estimator, and the comparison that chose it, if there was one."""

    estimator: Estimator
    settings: dict[str, Any] = field(default_factory=dict)  # what was chosen, such as the method
    table: list[dict[str, Any]] = field(default_factory=list)  # a row for each trial
    n_rows: int = 0  # the number of rows that the trials were compared on
    accuracy: float | None = None  # on the held-out labels
    calibrations: Calibrations | None = None  # None if calibrating would take further fits
    # This function answers each fold by a choice that was made on the other folds. It is None
    # after tuning, and after a comparison on a sample of the rows.
    cross_fit: Callable[[], HeldOut] | None = None


def compare(
    task: Task,
    groups: Sequence[Sequence[Trial]],
    y: np.ndarray,
    folds: list[np.ndarray],
    *,
    keep_answers: bool,
    for_new_rows: bool = False,
) -> list[Trial]:
    """Fit each trial's estimator without each fold's labels, and return the trials with scores.

    The trials of one group are fitted fold by fold, so that they share each fold's graph and can
    start from one another. `keep_answers` keeps the held-out answers, which can then calibrate the
    winner without further fits.
    """
    dataset = task.dataset
    truth = dataset.labels[np.concatenate(folds)]

    def read(fitted: Estimator, fold: np.ndarray) -> tuple[np.ndarray, int, HeldOut | None]:
        held = task.read_held_out(fitted, fold, for_new_rows) if keep_answers else None
        n_iter = fitted.solution_.n_iter if hasattr(fitted, "solution_") else 0
        return predicted_codes(fitted.posterior_, dataset, fold), n_iter, held

    def score(trial: Trial, readings: list[Any], seconds: float) -> Trial:
        predicted, n_iters, answers = zip(*readings, strict=True)
        return replace(
            trial,
            accuracy=confusion(dataset, truth, np.concatenate(predicted)).accuracy,
            iterations=int(sum(n_iters)),
            seconds=seconds,
            held_out=HeldOut.concatenate(answers) if keep_answers else None,
        )

    trials: list[Trial] = []
    for group in groups:
        start = time.perf_counter()
        readings = task.fit_folds([trial.estimator for trial in group], y, folds, read)
        seconds = (time.perf_counter() - start) / len(group)
        trials += [score(trial, own, seconds) for trial, own in zip(group, readings, strict=True)]
    return trials


def cross_fit_choice(
    trials: list[Trial],
    folds: list[np.ndarray],
    compute_losses: Callable[[HeldOut], np.ndarray],
    answer: Callable[[list[Trial]], HeldOut],
) -> HeldOut:
    """Answer for each fold with candidates that were calibrated and ranked on the other folds.

    The winner's own held-out score is optimistic, as it won partly by luck. Cross-fitting removes
    that bias without further fits. `answer` turns a ranking of calibrated trials into one answer.
    """
    parts = []
    for fold in folds:
        in_fold, ranking = np.isin(trials[0].answers.rows, fold), []
        for trial in trials:
            others = trial.answers.select(~in_fold)
            calibrated = trial.answers.with_calibration(others.calibration)
            loss = compute_losses(others).mean()
            ranking.append(replace(trial, held_out=calibrated, loss=loss))
        parts.append(answer(sorted(ranking, key=lambda trial: trial.loss)).select(in_fold))
    return HeldOut.concatenate(parts)


def _take_stratified(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Take about `count` of these shuffled rows, keeping every class and its share."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, first, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(first, sizes)
    return rows[rank < np.repeat(sizes * count / max(len(rows), 1), sizes)]


def _count_sample_rows(dataset: Dataset) -> int:
    n_rows = MAX_SAMPLE_VALUES // values_per_row(dataset.rows)
    return int(np.clip(n_rows, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))


def count_sample_labels(dataset: Dataset) -> int:
    """Return the number of labels up to which a sample of the rows holds them all."""
    return min(MAX_SAMPLE_LABELS, _count_sample_rows(dataset) // 2)


def sample_task(
    task: Task, y: np.ndarray, folds: list[np.ndarray]
) -> tuple[Task, np.ndarray, list[np.ndarray]]:
    """Restrict all three to a sample of the rows, unless these are few or the graph is given."""
    dataset = task.dataset
    n_rows = _count_sample_rows(dataset)
    if len(y) <= n_rows or dataset.weights is not None or task.given_graph:
        return task, y, folds
    rng = np.random.default_rng(task.seed if isinstance(task.seed, int) else 0)
    is_held_out = np.zeros(len(y), bool)
    is_held_out[np.concatenate(folds)] = True
    is_labelled = is_held_out | (y >= 0)  # Dev rows are held out, but have no label in `y`.
    n_labels = min(int(is_labelled.sum()), count_sample_labels(dataset))
    share = n_labels / np.count_nonzero(is_labelled)
    # Each fold is sampled on its own, so that every class keeps a label whichever is held out.
    kept = [
        _take_stratified(rng.permutation(part), dataset.labels, int(share * len(part)) + 1)
        for part in [*folds, np.flatnonzero(is_labelled & ~is_held_out)]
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
    plan = task.shared_plan
    plan = plan and make_plan(replace(plan.demand, n_rows=len(rows)), task.runtime.memory_bytes)
    folds = [np.searchsorted(rows, np.sort(fold)) for fold in kept[: len(folds)]]
    return replace(task, dataset=sample, shared_plan=plan), y[rows], folds
