"""The workflow for tables and arrays."""

import logging
from dataclasses import replace

import numpy as np

from measureprop.core.coverage import Coverage
from measureprop.core.dataset import DEV, Dataset, split_by_label
from measureprop.core.holdout import MIN_TEST_ROWS, Holdout
from measureprop.core.posterior import Posterior
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.features.loading import Context, Source
from measureprop.metrics.confusion import held_out_rows
from measureprop.metrics.notes import note_shared_groups
from measureprop.model_selection.calibration import Calibrations, calibrate
from measureprop.model_selection.copies import group_copies
from measureprop.model_selection.folds import make_folds
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.tables.output import ArrayOrigin
from measureprop.tables.predictions import RowOutput
from measureprop.tables.row_encoder import RowEncoder
from measureprop.tables.transformer import fit_transformer
from measureprop.utils.checks import InputError, choose_wording
from measureprop.workflow.base import Workflow

# On more rows than this, calibrating only to report a calibration error costs too many fits.
MAX_ROWS_TO_CALIBRATE = 200_000
# Within both of these limits, a fifth of the labels is too small a test set, so all labels are
# scored by cross-validation. Without groups, each row counts as one group.
MAX_OUT_OF_FOLD_GROUPS = 1000
MAX_OUT_OF_FOLD_ROWS = 5000
# Upper bounds on the size of one row's prediction in predictions.csv and in predictions.npz.
CSV_BYTES_PER_ROW = 200
NPZ_BYTES_PER_ROW = 40
logger = logging.getLogger(__name__)


class RowWorkflow(Workflow[RowOutput]):
    """Holds out copies of a row together, cross-validates few labels, and calibrates."""

    default_method = "auto"
    default_features = "none"

    def encode(self, source: Source | Dataset, context: Context) -> Dataset:
        if self.features.recipe is not None:
            none = choose_wording(python="features=None", command="features=none")
            raise InputError(
                f"This data set is not audio, so it needs {none}, or a transformer of rows."
            )
        with stage("data"):
            dataset = RowEncoder().fit_transform(source, context)
        if not dataset.origin.exports:
            return dataset
        graph = self.estimator.resolve_graph_settings(self.graph_defaults)
        return group_copies(dataset, graph, context.n_threads)

    def add_features(self, dataset: Dataset) -> Dataset:
        if self.features.transformer is None or dataset.origin.encoder.transformer is not None:
            return dataset
        return fit_transformer(dataset, self.features.transformer)

    def export_bytes(self, dataset: Dataset) -> int:
        is_array = isinstance(dataset.origin, ArrayOrigin)
        return len(dataset.labels) * (NPZ_BYTES_PER_ROW if is_array else CSV_BYTES_PER_ROW)

    def _scores_out_of_fold(self, dataset: Dataset) -> bool:
        """Return whether the labels are so few that each is to be tested, fold by fold."""
        is_automatic = isinstance(dataset.holdout, Holdout) and dataset.holdout.share == "auto"
        if not is_automatic or not self._may_test_on_all_labels:
            return False
        labelled = dataset.labels >= 0
        n_rows = np.count_nonzero(labelled)
        n_groups = n_rows if dataset.groups is None else len(np.unique(dataset.groups[labelled]))
        is_few = n_groups <= MAX_OUT_OF_FOLD_GROUPS and n_rows <= MAX_OUT_OF_FOLD_ROWS
        return bool(is_few) and not (dataset.split == DEV).any()

    def adjust_split(self, dataset: Dataset) -> Dataset:
        if self._scores_out_of_fold(dataset):
            return replace(dataset, split=split_by_label(dataset.labels))
        return dataset

    def _calibrates(self, dataset: Dataset) -> bool:
        if self.calibrate is not None:
            return self.calibrate
        is_used = self.options.labels_the_rest(dataset) or self.options.for_new_rows
        return is_used or len(dataset.labels) <= MAX_ROWS_TO_CALIBRATE

    def fit(self, task: Task, y: np.ndarray) -> tuple[Estimator, RowOutput]:
        estimator, calibrations = self.choice.estimator, self.choice.calibrations
        task.graph(estimator, y)  # Built first, so that its time counts as no other stage's.
        if not calibrations and self._calibrates(task.dataset) and estimator.gives_probabilities:
            calibrations = calibrate(task, estimator, y, for_new_rows=self.options.for_new_rows)
        calibrations = calibrations or Calibrations()
        if calibrations.n_labels:
            self.report.findings["calibrated_on"] = calibrations.n_labels
        if self._scores_out_of_fold(task.dataset):
            self._score_out_of_fold(task, calibrations, y)
        return self._fit_method(task, y), RowOutput(calibrations)

    def _score_out_of_fold(self, task: Task, calibrations: Calibrations, y: np.ndarray) -> None:
        """Score the out-of-fold answers, reusing those of the comparison or the calibration."""
        dataset, choice, report = task.dataset, self.choice, self.report
        folds = make_folds(dataset, y, task.seed)
        if sum(map(len, folds)) < MIN_TEST_ROWS:
            return
        with stage("evaluate"):
            if choice.cross_fit:
                held = choice.cross_fit()
            elif calibrations.held_out and calibrations.of_nodes:
                held = calibrations.calibrate_held_out()
            else:
                held = task.out_of_fold(choice.estimator, y, folds)
        if task.runtime.rank:
            return
        report.findings["out_of_fold"] = True
        predicted = np.unique(y[y >= 0])[held.best]
        report.score_rows(dataset, held.rows, predicted)
        if choice.estimator.gives_probabilities:
            report.score_probabilities(held)
        if self.options.supervised_baseline:
            report.score_baseline(task, y, [fold for fold in folds if fold[0] in held.rows])

    def _score_test_rows(
        self,
        task: Task,
        y: np.ndarray,
        inside: Posterior,
        outside: Posterior | None,
        output: RowOutput,
    ) -> None:
        super()._score_test_rows(task, y, inside, outside, output)
        dataset, rows = task.dataset, held_out_rows(task.dataset, y)
        if dataset.groups is not None:
            self.report.notes += note_shared_groups(dataset.groups[rows], dataset.groups[y >= 0])
        self.report.score_confidence(output.calibrations.apply(inside), dataset, rows)
        holds_out = isinstance(dataset.holdout, Holdout) and dataset.holdout.share != 0
        if holds_out and self.report.confusion is None:
            message = "%d labels are too few to hold some out, so no accuracy is reported."
            logger.warning(message, np.count_nonzero(dataset.labels >= 0))

    def update_output(
        self, output: RowOutput, task: Task, fitted: Estimator, y: np.ndarray
    ) -> RowOutput:
        return RowOutput(output.calibrations.with_prior_of(y))

    def complete_output(self, output: RowOutput, task: Task) -> RowOutput:
        """Add the ranges of the columns, unless the user asked for a metric that ignores scale."""
        estimator = self.choice.estimator if self.grid else self.estimator
        if estimator.resolve_graph_settings(task.graph_defaults).metric == "cosine":
            return output
        return replace(output, coverage=Coverage.fit(task.dataset))
