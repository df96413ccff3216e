"""The report of a fit: its scores on held-out labels, and the method or settings it chose."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import ArrayLike
from scipy.special import softmax

from measureprop.core.calibration import calibration_error
from measureprop.core.dataset import Dataset
from measureprop.core.holdout import Holdout
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.metrics.baseline import Baseline, score_supervised_baseline
from measureprop.metrics.confusion import (
    MIN_UNITS_FOR_CALIBRATION_ERROR,
    Confusion,
    confusion,
    merge_classes,
    predicted_codes,
    scored_classes,
    share_of_unseen_classes,
)
from measureprop.metrics.intervals import Ratio
from measureprop.metrics.notes import note_baseline, note_missed_classes
from measureprop.model_selection.folds import N_FOLDS
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.task import Task
from measureprop.propagation.driver import Progress
from measureprop.propagation.measure import MeasureSolution
from measureprop.propagation.solution import Solution
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Plan
from measureprop.runtime.progress import stage
from measureprop.utils.checks import InputError
from measureprop.workflow.own_metrics import OWN_PREFIX

MAX_SCORED_PROBABILITIES = 1 << 21  # rows x classes; more test rows are sampled


@dataclass
class Report:
    """The `report_` of a `Labeller`. The command writes it to result.json.

    Attributes
    ----------
    metrics : dict
        The scores, the solver's iterations and objective, and the method's own `metrics_`, whose
        names are prefixed with "fit.". Its `curves_` are among the findings, as `curves`.
    intervals : dict
        The 95% confidence interval of each main score, as (low, high).
    notes : list of str
        Sentences on what the scores could hide, such as a class that is never found.
    findings : dict
        Among others, the number of `test_rows` and of `test_groups` (recordings, for speech),
        whether they were scored `out_of_fold`, the `chosen` method or settings, the `candidates` or
        the `grid` that were compared, the statistics of the `graph`, and the `recall_by_class`.
    confusion : (names, counts), or None
        The confusion matrix of the test rows, with a row for each true class.
    phones : dict of arrays, or None
        For speech, the columns of a table of each phone's recall, precision and errors.
    curve : list of Progress
        The objective and the gap at each iteration of measure propagation.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: dict[str, Any] = field(
        default_factory=lambda: {"graph": None, "chosen": {}, "grid": []}
    )
    confusion: Confusion | None = field(default=None, repr=False)
    phones: dict[str, np.ndarray] | None = field(default=None, repr=False)
    curve: list[Progress] = field(default_factory=list, repr=False)
    example: tuple[int, Any] | None = field(default=None, repr=False)  # a test recording to draw
    # A study saves the rows whose labels were drawn, and the test rows with their true and their
    # predicted class codes.
    labelled_rows: np.ndarray | None = field(default=None, repr=False)
    test_predictions: tuple[np.ndarray, np.ndarray, np.ndarray] | None = field(
        default=None, repr=False
    )
    # The counts behind the scores, which are pooled when several folds are scored.
    _ratios: dict[str, Ratio] = field(default_factory=dict, repr=False)
    phone_counts: pd.DataFrame | int = field(default=0, repr=False)
    _baseline: Baseline | None = field(default=None, repr=False)

    def scores(self) -> dict[str, float]:
        """Return the metrics without those that describe the solver, or are the method's own."""
        endings = ("accuracy", "f1", "error", "error_rate", "auc")
        ours = (name for name in self.metrics if not name.startswith(OWN_PREFIX))
        return {name: self.metrics[name] for name in ours if name.endswith(endings)}

    def add_ratio(
        self, name: str, ratio: Ratio, share_of_misses: float = 0, variance_factor: float = 1
    ) -> int:
        """Pool a score with those of earlier folds, and return its number of independent units.

        `share_of_misses` is the share of all rows that could not be tested, and count as errors.
        """
        if name in self._ratios:
            ratio = self._ratios[name].merge(ratio)
        self._ratios[name], n_units = ratio, ratio.n_units
        ratio = ratio.with_misses(share_of_misses) if share_of_misses else ratio
        self.metrics[name] = ratio.value
        self.intervals.pop(name, None)
        if interval := ratio.interval(variance_factor):
            self.intervals[name] = interval
        return n_units

    def _variance_factor(self, dataset: Dataset, n_tested: int) -> float:
        """Return the factor by which the score's variance exceeds the test set's binomial one."""
        if not isinstance(dataset.holdout, Holdout):
            return 1.0
        # The fits on folds share most of their labels, so their errors are correlated.
        factor = 1 + 1 / (N_FOLDS - 1) if self.findings.get("out_of_fold") else 1.0
        # The accuracy on the unlabelled rows has a sampling error of its own. Its variance is
        # capped at the test set's.
        n_unlabelled = np.count_nonzero(dataset.labels < 0)
        return factor + (min(n_tested / n_unlabelled, 1) if n_unlabelled else 0)

    def score_rows(self, dataset: Dataset, rows: np.ndarray, predicted: np.ndarray) -> None:
        """Score the `predicted` class codes of these rows, pooled with any earlier folds."""
        truth, unseen = dataset.labels[rows], share_of_unseen_classes(dataset)
        self.test_predictions = (rows, truth, predicted)
        self.confusion = counted = confusion(dataset, truth, predicted).merge(self.confusion)
        scored_as = scored_classes(dataset)[1].astype(np.int32)
        groups = None if dataset.groups is None else dataset.groups[rows]
        accuracy = Ratio.of_rows(scored_as[truth] == scored_as[predicted], groups)
        factor = self._variance_factor(dataset, counted.n_rows)
        n_groups = self.add_ratio("test_accuracy", accuracy, unseen, factor)
        self.findings.update(test_rows=counted.n_rows, test_groups=n_groups)
        self.findings["recall_by_class"] = counted.recall_by_class
        self.metrics.update(balanced_accuracy=counted.balanced_accuracy, macro_f1=counted.macro_f1)
        self.metrics["majority_accuracy"] = counted.majority_accuracy * (1 - unseen)
        if unseen:
            self.notes.append(
                f"{unseen:.1%} of the labels are the only example of their class, which suggests "
                "that as large a share of the rows belongs to classes without any label. The test "
                "accuracy counts that share as errors."
            )

    def score_baseline(
        self, task: Task, y: np.ndarray, folds: list[np.ndarray] | None = None
    ) -> None:
        """Score a supervised model on the test rows or, if given, on each of the `folds`."""
        with stage("baseline"):
            cache = Cache.from_runtime(task.runtime)
            baseline = score_supervised_baseline(task.dataset, y, task.seed, cache, folds)
        if baseline is not None:
            tested = baseline.tested.merge(self._baseline and self._baseline.tested)
            self._baseline = baseline._replace(tested=tested)
            unseen = share_of_unseen_classes(task.dataset)
            self.metrics["supervised_accuracy"] = tested.accuracy * (1 - unseen)
            self.findings["supervised_model"] = baseline.name

    def note_weaknesses(self, uses_unlabelled_rows: bool) -> None:
        """Note the classes that the method misses, and whether a supervised baseline is as good."""
        if self.confusion is not None:
            self.notes += note_missed_classes(self.confusion)
            if self._baseline and uses_unlabelled_rows:
                accuracy = self.metrics["supervised_accuracy"]
                self.notes += note_baseline(self.confusion, self._baseline, accuracy)

    def score_confidence(self, posterior: Posterior, dataset: Dataset, rows: np.ndarray) -> None:
        """Score the probabilities of these rows, or of a sample if they are very many."""
        rows = rows[:: len(rows) * len(posterior.classes) // MAX_SCORED_PROBABILITIES + 1]
        if len(rows) and posterior.has_probabilities:
            self.score_probabilities(HeldOut.read(posterior, dataset, rows))

    def score_probabilities(self, held: HeldOut) -> None:
        """Add the ROC AUC of two classes, and the calibration error. Call `score_rows` first."""
        if len(held.classes) == 2 and np.array_equal(np.unique(held.truth), [0, 1]):
            log_odds = held.log_odds[:, 1] - held.log_odds[:, 0]
            self.metrics["roc_auc"] = float(sklearn.metrics.roc_auc_score(held.truth, log_odds))
        if self.findings["test_groups"] >= MIN_UNITS_FOR_CALIBRATION_ERROR:
            probabilities = softmax(held.log_odds, axis=1)
            confidence = probabilities[np.arange(len(held.best)), held.best]
            error = calibration_error(confidence, held.best == held.truth)
            self.metrics["calibration_error"] = error

    def describe_solve(
        self, solution: Solution, history: list[tuple[Progress, float]], plan: Plan
    ) -> None:
        """Record the solver's figures. `history` holds each iteration, and when it ended."""
        self.metrics.update(iterations=solution.n_iter, converged=int(solution.converged))
        if solution.stopped_on_mean:
            self.metrics["stopped_on_mean"] = 1
        steps, times = [step for step, _ in history], [time for _, time in history]
        if len(times) > 1:
            self.metrics["seconds_per_iteration"] = float(np.median(np.diff(times)))
        if plan.demand.n_ranks > 1:
            self.metrics.update(ranks=plan.demand.n_ranks)
            self.metrics.update(bytes_exchanged=solution.bytes_exchanged)
        if isinstance(solution, MeasureSolution):
            if plan.can_certify:
                self.metrics.update(objective=solution.objective, gap=solution.gap)
            # A solve that was repeated in float64 counts its iterations anew.
            restarts = np.flatnonzero(np.diff([step.iteration for step in steps]) <= 0)
            self.curve = steps[restarts[-1] + 1 :] if len(restarts) else steps


def score_new_data(
    dataset: Dataset, posterior: Posterior, further_classes: ArrayLike = ()
) -> tuple[Report, Dataset, Posterior]:
    """Score a model's accuracy on all the labels of a data set that it was not fitted on.

    For further scores, it also returns the data set and the posterior over a common list of class
    names, which includes `further_classes`.
    """
    rows = np.flatnonzero(dataset.labels >= 0)
    if not len(rows):
        raise InputError(f"{dataset.title} has no labels to score against.")
    posterior = PosteriorView(posterior, posterior.classes.astype(str))
    dataset = merge_classes(dataset, np.union1d(posterior.classes, np.array(further_classes, str)))
    dataset = replace(dataset, holdout=None)  # All its labels are scored, rare classes too.
    report = Report()
    report.score_rows(dataset, rows, predicted_codes(posterior, dataset, rows))
    return report, dataset, posterior
