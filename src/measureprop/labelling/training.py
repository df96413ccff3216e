"""The steps of `Labeller.fit`: draw labels, align, choose, calibrate, fit, score, and fit again.

All MPI ranks take part in every fit. Only the first one scores.
"""

import logging
import time
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from measureprop.core.dataset import (
    DEV,
    POOL,
    TEST,
    UNLABELED,
    Dataset,
    given_labels,
    split_by_label,
)
from measureprop.core.holdout import MIN_TEST_ROWS, Holdout
from measureprop.core.posterior import Posterior, without_answers
from measureprop.estimators.method import Method
from measureprop.hmm.decoder import Decoder
from measureprop.labelling.options import FitOptions
from measureprop.labelling.report import Report
from measureprop.metrics.confusion import Tested, accuracy_on, held_out_rows, read_test_answers
from measureprop.metrics.notes import on_predictions, on_shared_groups
from measureprop.model_selection.best_of import BestOf, Choice
from measureprop.model_selection.calibration import Calibrations, calibrate
from measureprop.model_selection.folds import dev_rows, first_folds, folds_of, validation_folds
from measureprop.model_selection.held_out import held_out_answers
from measureprop.model_selection.learner import Fitted, Learner
from measureprop.model_selection.task import Task
from measureprop.model_selection.tuning import Grid, try_grid
from measureprop.propagation.driver import Progress
from measureprop.runtime.progress import stage
from measureprop.speech import decoding
from measureprop.speech.aligning import Aligning, text_of
from measureprop.speech.alignment.corpus import AlignedCorpus
from measureprop.speech.alignment.doubts import summarise_doubts
from measureprop.utils.checks import InputError

MAX_ROWS_TO_CALIBRATE = 200_000  # On more, further fits only to report a score cost too much.
# Within both limits, a fifth of the labels is too small a test set, so all are scored out of fold.
# Without groups, each row counts as one.
MAX_OUT_OF_FOLD_GROUPS = 1000
MAX_OUT_OF_FOLD_ROWS = 5000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """The final fit, on the labels `y`, and all that was chosen on the way to it."""

    learner: Learner
    y: np.ndarray
    fitted: Fitted
    calibrations: Calibrations
    decoder: Decoder | None
    aligning: Aligning | None  # If there is one, `y` also holds the aligned frames.
    history: list[tuple[Progress, float]] = field(
        default_factory=list
    )  # the solver's steps and times

    @property
    def aligned(self) -> AlignedCorpus | None:
        return self.aligning.corpus if self.aligning else None

    @cached_property
    def posterior(self) -> Posterior:
        """The calibrated answer for the data's own rows, before any decoding."""
        lacks_features = getattr(self.learner.task.dataset.origin, "lacks_features", None)
        return without_answers(self.calibrations.applied(self.fitted.posterior), lacks_features)


@dataclass
class Training:
    """One call of `Labeller.fit`, which fills in `report` as it goes."""

    task: Task
    options: FitOptions
    calibrates: bool | None
    decodes: bool
    report: Report = field(default_factory=Report)

    def _draw(self) -> np.ndarray:
        dataset = self.task.dataset
        has_only_text = text_of(dataset) and not (dataset.labels >= 0).any()
        y = dataset.labels if has_only_text else self.options.drawn_labels(dataset, self.task.seed)
        codes = np.unique(dataset.labels) if text_of(dataset) else np.arange(len(dataset.classes))
        missed = dataset.classes[np.setdiff1d(codes[codes >= 0], y)].tolist()
        if missed:
            message = "No label was drawn for %d class(es), so they can't be predicted: %s"
            if self.options.refits(dataset):
                message = (
                    "The fit that is scored has no label of %d class(es), though the final fit "
                    "has: %s"
                )
            logger.warning(message, len(missed), " ".join(map(str, missed)))
        self.report.findings["labels"] = {"count": int(np.sum(y >= 0)), "missed_classes": missed}
        return y

    def _calibrates(self) -> bool:
        """Return whether to calibrate the confidences of rows. A decoder does that for speech."""
        dataset, options = self.task.dataset, self.options
        is_used = options.refits(dataset) or options.for_new_rows
        by_default = is_used or len(dataset.labels) <= MAX_ROWS_TO_CALIBRATE
        is_wanted = by_default if self.calibrates is None else self.calibrates
        return is_wanted and not dataset.is_speech

    def _choose(self, best_of: BestOf, y: np.ndarray) -> Choice:
        dataset, report = self.task.dataset, self.report
        # A blend needs its calibration for new rows to classify test rows outside the graph.
        for_new_rows = self.options.for_new_rows or dataset.outside is not None
        choice = best_of.choose(
            self.task, y, calibrates=self._calibrates(), for_new_rows=for_new_rows
        )
        name = choice.learner.method.name
        report.findings["chosen"] = {"method": name}
        if choice.accuracy is None:
            note = (
                f"{np.sum(y >= 0)} labels are too few to compare methods on, so {name} was taken, "
                "as the default for such data."
            )
            report.notes.append(note)
            return choice
        report.findings["candidates"] = choice.table
        if choice.n_rows < len(y):
            report.findings["chosen_on_rows"] = choice.n_rows
        if not len(dev_rows(dataset, y)):
            report.metrics["cv_accuracy"] = choice.accuracy
        return choice

    def _tune(self, method: Method, grid: Grid, y: np.ndarray) -> Learner:
        has_dev = (self.task.dataset.split == DEV).any()
        if not grid and (has_dev or not self.options.cross_validate):
            return Learner(self.task, method)
        with stage("tune"):
            trials = try_grid(self.task, method, y, grid)
        best = max(trials, key=lambda trial: trial.accuracy)
        if not has_dev:
            self.report.metrics["cv_accuracy"] = best.accuracy
        if grid:
            self.report.findings["chosen"] = best.settings
            self.report.findings["grid"] = [
                {**trial.settings, "accuracy": trial.accuracy, "iterations": trial.iterations}
                for trial in trials
            ]
        return best.learner

    def _calibrate(self, learner: Learner, y: np.ndarray) -> Calibrations:
        if not self._calibrates() or not learner.method.gives_probabilities:
            return Calibrations()
        folds = first_folds(validation_folds(self.task.dataset, y, self.task.seed))
        return calibrate(learner, y, folds, for_new_rows=self.options.for_new_rows)

    def _needs_decoder(self) -> bool:
        dataset = self.task.dataset
        is_tested = dataset.outside is not None or (dataset.split == TEST).any()
        is_used = is_tested or self.options.refits(dataset)
        return self.decodes and is_used and decoding.speech_origin(dataset) is not None

    def _score(self, trained: Trained, outside: Posterior | None) -> None:
        """Score the fit. `outside` answers for any test rows that are not in the graph."""
        task, report, y = trained.learner.task, self.report, trained.y
        dataset, inside = task.dataset, trained.fitted.posterior
        if tested := read_test_answers(dataset, y, inside, outside):
            report.score_rows(dataset, tested)
            if self.options.supervised_baseline:
                report.score_baseline(task, y)
            if tested.groups is not None and not dataset.is_speech:
                report.notes += on_shared_groups(tested.groups, dataset, y)
        calibrated = trained.calibrations.applied(inside)
        report.score_confidence(calibrated, dataset, held_out_rows(dataset, y))
        if outside is not None and dataset.outside is not None:
            report.score_segments(outside, trained.decoder, dataset, dataset.outside.labels)
        elif dataset.is_speech:
            labels = np.where(dataset.split == TEST, dataset.labels, -1)
            report.score_segments(inside, trained.decoder, dataset, labels, trained.aligned)

    def _may_score_all_labels(self, grid: Grid) -> bool:
        """Return whether the run may score all its labels by cross-validation.

        Tuning, or a search that reads `cv_accuracy`, needs test rows that its own folds never saw.
        """
        options = self.options
        takes_all_labels = options.fraction == 1 and not options.labels_per_class
        return takes_all_labels and not grid and not options.cross_validate

    def _scores_out_of_fold(self, grid: Grid) -> bool:
        """Return whether labelled rows are so few that all are to be scored, fold by fold."""
        dataset = self.task.dataset
        is_asked = isinstance(dataset.holdout, Holdout) and dataset.holdout.share == "auto"
        if not is_asked or not self._may_score_all_labels(grid):
            return False
        labelled = dataset.labels >= 0
        n_rows = np.count_nonzero(labelled)
        n_groups = n_rows if dataset.groups is None else len(np.unique(dataset.groups[labelled]))
        is_few = n_groups <= MAX_OUT_OF_FOLD_GROUPS and n_rows <= MAX_OUT_OF_FOLD_ROWS
        return bool(is_few) and not (dataset.split == DEV).any()

    def _score_out_of_fold(self, choice: Choice, calibrations: Calibrations, y: np.ndarray) -> None:
        """Score the out-of-fold answers, reusing those of the comparison or the calibration."""
        dataset, learner, report = self.task.dataset, choice.learner, self.report
        folds = folds_of(dataset, y, self.task.seed)
        if sum(map(len, folds)) < MIN_TEST_ROWS:
            return
        with stage("evaluate"):
            if choice.cross_fit:
                held = choice.cross_fit()
            elif calibrations.answers and calibrations.of_nodes:
                held = calibrations.answers.calibrated_by(calibrations.of_nodes)
            else:
                held = held_out_answers(learner, y, folds)
        if self.task.runtime.rank:
            return
        report.findings["out_of_fold"] = True
        report.score_rows(
            dataset, Tested.of_rows(dataset, held.rows, np.unique(y[y >= 0])[held.best])
        )
        if learner.method.gives_probabilities:
            report.score_probabilities(held)
        if self.options.supervised_baseline:
            report.score_baseline(self.task, y, [fold for fold in folds if fold[0] in held.rows])

    def _train(
        self, method: Method, grid: Grid, y: np.ndarray, aligning: Aligning | None
    ) -> Trained:
        """Choose or tune, calibrate and fit the method, from the labels in `y` and any dev rows."""
        if isinstance(method.estimator, BestOf):
            choice = self._choose(method.estimator, y)
        else:
            choice = Choice(self._tune(method, grid, y))
        dataset, learner = self.task.dataset, choice.learner
        learner.graph(y)  # Built first, so that its time counts as no other stage's.
        # The fits on folds come before the main one, as the plan has room for only one at a time.
        calibrations = choice.calibrations or self._calibrate(learner, y)
        if calibrations.n_labels:
            self.report.findings["calibrated_on"] = calibrations.n_labels
        if self._scores_out_of_fold(grid):
            self._score_out_of_fold(choice, calibrations, y)
        dev, decoder = dev_rows(dataset, y), None
        if self._needs_decoder() and not len(dev):
            decoder = decoding.decoder_out_of_fold(learner, y)
        history: list[tuple[Progress, float]] = []
        with stage("fit"):
            fitted = learner.fit(y, callback=lambda s: history.append((s, time.perf_counter())))
        if self._needs_decoder() and len(dev) and not self.task.runtime.rank:
            decoder = decoding.decoder_fitted_on(dev, dataset, fitted.posterior, y)
        return Trained(learner, y, fitted, calibrations, decoder, aligning, history)

    def _evaluate(self, trained: Trained) -> None:
        """Score the fit, and describe its graph and its solve."""
        dataset, runtime, learner = self.task.dataset, self.task.runtime, trained.learner
        graph, fitted = learner.graph(trained.y), trained.fitted
        with stage("evaluate"):
            outside = None
            if dataset.outside is not None:
                outside = fitted.posterior_of(dataset.outside.rows, runtime)
            if not runtime.rank:
                if len(dev := np.flatnonzero(dataset.split == DEV)):
                    self.report.metrics["dev_accuracy"] = accuracy_on(
                        fitted.posterior, dataset, dev
                    )
                self._score(trained, outside)
                self.report.findings["graph"] = graph and graph.health(trained.y >= 0)
                if fitted.solution is not None:
                    self.report.describe_solve(fitted.solution, trained.history, learner.task)

    def _with_aligned_frames(
        self, dataset: Dataset, y: np.ndarray, *, is_final: bool, before: Aligning | None = None
    ) -> tuple[np.ndarray, Aligning | None]:
        """Align any transcripts, and add their frames to the task's data set and to the labels."""
        self.task = replace(self.task, dataset=dataset)
        aligning = Aligning.run(self.task, y, is_final=is_final, before=before)
        if aligning is not None:
            dataset, y = aligning.as_labels(dataset)
            self.task = replace(self.task, dataset=dataset)
            if is_final:
                origin = decoding.speech_origin(dataset)
                self.report.count_transcripts(aligning.corpus, origin.wanted if origin else [])
                self.report.notes += summarise_doubts(aligning.corpus.doubts)
            if not (y >= 0).any():
                reasons = " ".join(summarise_doubts(aligning.corpus.doubts))
                raise InputError(f"There are no labels, and no transcript could be used. {reasons}")
        return y, aligning

    def _score_further_splits(self, dataset: Dataset, method: Method) -> None:
        """Fit and score on each further fold of a small corpus, and pool the scores."""
        for split in getattr(dataset.origin, "further_splits", ()):
            fold, own = replace(self, report=Report()), replace(dataset, split=split)
            y = given_labels(own, np.flatnonzero(split == POOL))
            y, aligning = fold._with_aligned_frames(own, y, is_final=False)
            trained = fold._train(method, Grid.of(None), y, aligning)
            if not self.task.runtime.rank:
                with stage("evaluate"):
                    self._score(trained, None)
            self.report.findings["out_of_fold"] = True
            del trained  # This frees its memory for the next fit.

    def run(self, method: Method, grid: Grid) -> Trained:
        if self._scores_out_of_fold(grid):
            dataset = self.task.dataset
            self.task = replace(
                self.task, dataset=replace(dataset, split=split_by_label(dataset.labels))
            )
        dataset, y = self.task.dataset, self._draw()
        labelled = np.flatnonzero(dataset.split != UNLABELED)
        refits = self.options.refits(dataset) and len(labelled) > np.sum(y >= 0)
        y, aligning = self._with_aligned_frames(dataset, y, is_final=not refits)
        trained = self._train(method, grid, y, aligning)
        learner = trained.learner
        if self.options.refits(dataset) and not trained.fitted.posterior.has_probabilities:
            logger.warning("%s has no predict_proba, so no confidence is written.", method.name)
        self._evaluate(trained)
        calibrations, decoder = trained.calibrations, trained.decoder
        if refits:
            del trained  # This frees its memory for the next fits.
        if self._may_score_all_labels(grid):
            self._score_further_splits(dataset, method)
        holds_out = isinstance(dataset.holdout, Holdout) and dataset.holdout.share != 0
        if holds_out and self.report.confusion is None and not self.task.runtime.rank:
            message = "%d labels are too few to hold some out, so no accuracy is reported."
            logger.warning(message, len(labelled))

        if refits:
            y = given_labels(dataset, labelled)
            y, aligning = self._with_aligned_frames(dataset, y, is_final=True, before=aligning)
            learner.task = replace(learner.task, dataset=self.task.dataset)
            with stage("refit"):
                fitted = learner.fit(y)
            decoder = decoder and decoding.recounted(decoder, dataset, y, fitted.posterior)
            trained = Trained(learner, y, fitted, calibrations.recounted(y), decoder, aligning)
        if learner.method.takes_graph:
            irrelevant = learner.task.irrelevant_columns(y)
            self.report.findings["irrelevant_columns"] = [column.name for column in irrelevant]
        if not self.task.runtime.rank and not self.report.findings.get("only_aligned"):
            self.report.note_weaknesses(learner.method.uses_unlabelled_rows)
            if dataset.origin.exports:
                self.report.notes += on_predictions(trained.posterior, dataset, y)
        return trained
