"""The steps of `Labeller.fit` that depend on the kind of data.

All MPI ranks take part in every fit, in the same order. Only rank 0 computes scores.
"""

import logging
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, UNLABELED, Dataset
from measureprop.core.posterior import Posterior
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.method import require_probabilities
from measureprop.features.choice import Features
from measureprop.features.loading import Context, Source
from measureprop.metrics.confusion import compute_confusion, find_test_rows, predicted_codes
from measureprop.metrics.notes import note_prediction_problems
from measureprop.model_selection.comparison import Choice
from measureprop.model_selection.folds import find_dev_rows, make_folds
from measureprop.model_selection.suggestions import suggest_labels
from measureprop.model_selection.suspects import rank_suspects
from measureprop.model_selection.task import Task
from measureprop.model_selection.tuning import Grid, choose
from measureprop.propagation.driver import Progress
from measureprop.runtime.progress import stage
from measureprop.utils.checks import InputError, check_number
from measureprop.workflow.model import OutputStage, Predictions
from measureprop.workflow.options import FitOptions
from measureprop.workflow.own_metrics import read_own_metrics
from measureprop.workflow.report import Report

Output = TypeVar("Output", bound=OutputStage)
logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Workflow(ABC, Generic[Output]):
    """The settings of one fit, and its steps. It fills in `choice` and `report` as they run.

    `RowWorkflow` and `SpeechWorkflow` implement it. Throughout, `y` holds the labels that the
    method is given: each row's index in `dataset.classes`, or -1.

    The "scored fit" lacks the test labels. If the user has rows to label, a "final fit" on all
    labels follows it, and gives the predictions.
    """

    default_method: ClassVar[str]
    default_features: ClassVar[str]

    method_name: str
    estimator: Estimator
    features: Features
    graph_defaults: dict[str, Any]  # what "auto" means in the estimator's graph parameters
    grid: Grid
    options: FitOptions
    calibrate: bool | None
    decoder: str
    choice: Choice = field(init=False)  # the outcome of `choose`
    report: Report = field(default_factory=Report)
    # The solver's progress in the scored fit, with the time at which each iteration ended.
    _history: list[tuple[Progress, float]] = field(default_factory=list)

    @abstractmethod
    def encode(self, source: Source | Dataset, context: Context) -> Dataset:
        """Fit this kind of data's encoder. The data set holds it, as `origin.encoder`."""

    def add_features(self, dataset: Dataset) -> Dataset:
        """Apply the features that follow the encoder, unless the data set already has them."""
        return dataset

    @abstractmethod
    def export_bytes(self, dataset: Dataset) -> int:
        """Return an upper bound on the size of the exported predictions."""

    def cached_bytes(self, dataset: Dataset) -> int:
        """Return the disk space that the data's features take in the cache."""
        return 0

    def max_labels(self, dataset: Dataset) -> int:
        """Return the largest number of labels that any fit will be given."""
        return self.options.max_labels(dataset)

    def adjust_split(self, dataset: Dataset) -> Dataset:
        """Return the data set without its test rows, if cross-validation is to replace them."""
        return dataset

    def draw_labels(self, task: Task) -> np.ndarray:
        """Draw the labels of the scored fit."""
        y = self.options.draw_labels(task.dataset, task.seed)
        self._report_draw(task.dataset, y, np.arange(len(task.dataset.classes)))
        if self.options.label_noise:
            self.report.notes.append(
                f"label_noise changed {np.sum((y >= 0) & (y != task.dataset.labels)):,} of the "
                f"{np.sum(y >= 0):,} labels of the scored fit to another class."
            )
        return y

    def _report_draw(self, dataset: Dataset, y: np.ndarray, expected: np.ndarray) -> None:
        """Record the number of labels, and warn of `expected` class codes that have none."""
        missed = dataset.classes[np.setdiff1d(expected, y)].tolist()
        if missed:
            message = "No label was drawn for %d class(es), so they can't be predicted: %s"
            if self.options.labels_the_rest(dataset):
                message = (
                    "The fit that is scored has no label of %d class(es), though the final fit "
                    "has: %s"
                )
            logger.warning(message, len(missed), " ".join(map(str, missed)))
        self.report.labelled_rows = np.flatnonzero(y >= 0)
        self.report.findings["labels"] = {"count": int(np.sum(y >= 0)), "missed_classes": missed}

    def add_labels(self, task: Task, y: np.ndarray) -> tuple[Task, np.ndarray]:
        """Return the task and `y` with any labels that the workflow can derive itself."""
        return task, y

    def needs_method(self, task: Task) -> bool:
        """Return False if `add_labels` has labelled all the data, so the method needs no fit."""
        return True

    def score_without_method(self, task: Task, y: np.ndarray) -> None:
        """Score the labels from `add_labels` on the test rows."""

    def predict_without_method(self, task: Task, y: np.ndarray) -> Predictions | None:
        """Return predictions for the training data if `add_labels` has covered it, or None."""
        return None

    def _calibrates(self, dataset: Dataset) -> bool:
        """Return whether the output stage needs the method's confidences calibrated."""
        return False

    @property
    def _may_test_on_all_labels(self) -> bool:
        """Whether the score may come from cross-validation on all the labels.

        Tuning, or a search that reads `cv_accuracy`, needs test rows that its own folds never saw.
        """
        options = self.options
        needs_test_set = self.grid or options.cross_validate or options.one_test_set
        return options.gives_all_labels and not needs_test_set

    def choose(self, task: Task, y: np.ndarray) -> None:
        """Compare the candidates of `auto` or the cells of the grid, and record the outcome."""
        report, options = self.report, self.options
        self.choice = choice = choose(
            task,
            self.estimator,
            self.grid,
            y,
            cross_validate=options.cross_validate,
            calibrates=self._calibrates(task.dataset),
            for_new_rows=options.for_new_rows,
        )
        if choice.accuracy is not None and not len(find_dev_rows(task.dataset, y)):
            report.metrics["cv_accuracy"] = choice.accuracy
        report.findings["chosen"] = choice.settings
        if choice.settings and choice.table:
            report.findings["grid" if self.grid else "candidates"] = choice.table
            if choice.n_rows < len(y):
                report.findings["chosen_on_rows"] = choice.n_rows
        elif choice.settings:
            report.notes.append(
                f"{np.sum(y >= 0)} labels are too few to compare methods on, so "
                f"{choice.settings['method']} was taken, as the default for such data."
            )

    @abstractmethod
    def fit(self, task: Task, y: np.ndarray) -> tuple[Estimator, Output]:
        """Fit the chosen method and its output stage.

        Any fits on folds come before the main one, as the memory plan has room for one at a time.
        """

    def _fit_method(self, task: Task, y: np.ndarray) -> Estimator:
        """Make the scored fit, and record the solver's progress for the report."""
        history = self._history = []

        def record(step: Progress) -> None:
            history.append((step, time.perf_counter()))

        with stage("fit"):
            return task.fit(self.choice.estimator, y, callback=record)

    def score(self, task: Task, fitted: Estimator, output: Output, y: np.ndarray) -> None:
        """Score the fit on the dev and the test rows, and describe its graph and its solve."""
        dataset, report, graph = task.dataset, self.report, task.graph(self.choice.estimator, y)
        if self.options.labels_the_rest(dataset) and not fitted.posterior_.has_probabilities:
            logger.warning(
                "%s has no predict_proba, so no confidence is written.", self.method_name
            )
        with stage("evaluate"):
            outside = None
            if dataset.outside is not None:
                outside = fitted.predict_posterior(dataset.outside.rows, runtime=task.runtime)
            if task.runtime.rank:
                return
            if len(dev := np.flatnonzero(dataset.split == DEV)):
                on_dev = compute_confusion(fitted.posterior_, dataset, dev)
                report.metrics["dev_accuracy"] = on_dev.accuracy
            self._score_test_rows(task, y, fitted.posterior_, outside, output)
            report.findings["graph"] = graph and graph.health(y >= 0)
            if solution := getattr(fitted.main_estimator, "solution_", None):
                report.describe_solve(solution, self._history, task.plan(self.choice.estimator))
            metrics, curves = read_own_metrics(fitted.main_estimator)
            report.metrics.update(metrics)
            report.findings.update({"curves": curves} if curves else {})

    def _score_test_rows(
        self,
        task: Task,
        y: np.ndarray,
        inside: Posterior,
        outside: Posterior | None,
        output: Output,
    ) -> None:
        """Score the answers for the graph's rows, or `outside` for test rows outside the graph."""
        tested, rows = find_test_rows(task.dataset, y)
        if len(rows):
            posterior = inside if outside is None else outside
            self.report.score_rows(tested, rows, predicted_codes(posterior, tested, rows))
            if self.options.supervised_baseline:
                self.report.score_baseline(task, y)

    def score_further_splits(self, task: Task, *, with_method: bool) -> None:
        """Fit and score on any further splits of the data, and pool the scores."""

    @abstractmethod
    def update_output(self, output: Output, task: Task, fitted: Estimator, y: np.ndarray) -> Output:
        """Adapt the output stage of the scored fit to the final fit, which has more labels."""

    def add_notes(self, task: Task, fitted: Estimator, output: Output, y: np.ndarray) -> None:
        """Add notes on what the scores could hide, and on the final fit's predictions."""
        report, dataset = self.report, task.dataset
        if fitted.takes_graph:
            irrelevant = task.find_irrelevant_columns(y)
            report.findings["irrelevant_columns"] = [column.name for column in irrelevant]
        # If every exported label comes from an aligner, the method's weaknesses don't matter.
        if task.runtime.rank or report.findings.get("only_aligned"):
            return
        report.note_weaknesses(fitted.uses_unlabelled_rows)
        if dataset.origin.exports:
            posterior = output.calibrate(dataset, fitted.posterior_)
            takes = "class_proportions" in self.estimator.get_params(deep=False)
            report.notes += note_prediction_problems(posterior, dataset, y, takes_proportions=takes)

    def complete_output(self, output: Output, task: Task) -> Output:
        """Add the parts of the output stage that only new data needs."""
        return output

    def _find_candidates(self, dataset: Dataset, y: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that may be suggested for labelling."""
        return np.isin(dataset.split, (POOL, UNLABELED)) & (y < 0)

    def suggest(self, task: Task, posterior: Posterior, y: np.ndarray, n: int) -> pd.DataFrame:
        """Return a table of `n` rows that are worth labelling next."""
        dataset, graph = task.dataset, task.graph(self.choice.estimator, y)
        candidates = self._find_candidates(dataset, y)
        with stage("export"):
            rows = suggest_labels(posterior, dataset.rows, n, candidates=candidates, graph=graph)
        columns = dataset.origin.describe_rows(rows)
        columns["prediction"] = posterior.classes[posterior.best(rows)]
        columns["confidence"] = posterior.confidence(rows).round(6)
        return dataset.origin.like_input(pd.DataFrame(columns, index=rows))

    def suggest_recordings(
        self, dataset: Dataset, posterior: Posterior, suggestions: pd.DataFrame
    ) -> pd.DataFrame:
        """Rank whole recordings by how many of the suggested spans they hold."""
        raise InputError("Only speech has recordings to suggest.")

    def _users_labels(self, y: np.ndarray) -> np.ndarray:
        """Return `y` without the labels that `add_labels` derived."""
        return y

    def suspects(self, task: Task, y: np.ndarray, n: int) -> pd.DataFrame:
        """Return a table of the `n` labels that out-of-fold predictions contradict most."""
        check_number("n", n, at_least=1, whole=True)
        require_probabilities(self.choice.estimator, "suspects")
        dataset, given = task.dataset, self._users_labels(y)
        has_labels = (given >= 0).any()
        if not (has_labels and (folds := make_folds(dataset, given, task.seed))):
            cause = "No class has more than one label" if has_labels else "You gave no labels"
            logger.warning("%s, so there are no suspects to list.", cause)
            where = dataset.origin.describe_segments(*np.zeros((2, 0), int))
            return pd.DataFrame(columns=[*where, "given_label", "prediction", "given_probability"])
        with stage("suspects"):
            held = task.out_of_fold(self.choice.estimator, y, folds)
        rows, lengths, columns = rank_suspects(held, n, dataset.follows)
        where = dataset.origin.describe_segments(rows, lengths)
        return dataset.origin.like_input(pd.DataFrame(where | columns, index=rows))
