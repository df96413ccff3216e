"""What a fit found out about itself: its scores on held-out labels, and what it chose."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from measureprop.core.calibration import calibration_error
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.labelling.aligning import WithAlignedPhones, aligned_frames, rows_of
from measureprop.labelling.decoding import decoded, speech_origin
from measureprop.metrics.baseline import supervised_baseline
from measureprop.metrics.confusion import Confusion, confusion, guesses, in_classes_of_model
from measureprop.metrics.notes import on_baseline, on_classes
from measureprop.metrics.phones import score_phones
from measureprop.model_selection.learner import Learner
from measureprop.model_selection.task import Task
from measureprop.propagation.driver import Progress
from measureprop.propagation.measure import MeasureSolution
from measureprop.propagation.solution import Solution
from measureprop.runtime.progress import stage
from measureprop.speech.alignment.corpus import AlignedCorpus
from measureprop.speech.alignment.doubts import summarised
from measureprop.speech.corpus.output import LabelledRecording
from measureprop.speech.decoding.decoder import Decoder
from measureprop.speech.decoding.sequences import runs_touching
from measureprop.utils.checks import InputError

MOST_SCORED_ROWS = 200_000


@dataclass
class Report:
    """The `report_` of a `Labeller`. The command writes it to result.json.

    Attributes
    ----------
    metrics : dict
        The scores, and the solver's iterations and objective.
    notes : list of str
        Sentences on what the scores could hide, such as a class that is never found.
    findings : dict
        Among others, the `chosen` method or settings, the `candidates` or the `grid` that were
        compared, the health of the `graph`, and the `recall_by_class`.
    confusion : (names, counts), or None
        How often each class was taken for each other among the test rows.
    phones : dict of arrays, or None
        For speech, the columns of a table of each phone's recall, precision and errors.
    curve : list of Progress
        The objective and the gap at each iteration of measure propagation.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: dict[str, Any] = field(
        default_factory=lambda: {"graph": None, "chosen": {}, "grid": []}
    )
    confusion: Confusion | None = field(default=None, repr=False)
    phones: dict[str, np.ndarray] | None = field(default=None, repr=False)
    curve: list[Progress] = field(default_factory=list, repr=False)
    example: tuple[int, LabelledRecording] | None = field(default=None, repr=False)  # for a picture

    def scores(self) -> dict[str, float]:
        """Return the metrics without those that describe the solver."""
        endings = ("accuracy", "f1", "error", "error_rate")
        return {name: value for name, value in self.metrics.items() if name.endswith(endings)}

    def score_rows(self, tested: Confusion) -> None:
        self.confusion = tested
        self.metrics["test_accuracy"] = tested.accuracy
        for name in ("balanced_accuracy", "macro_f1", "majority_accuracy"):
            self.metrics[name] = getattr(tested, name)
        self.findings.update(test_rows=tested.n_rows, recall_by_class=tested.recall_by_class)
        self.notes += on_classes(tested)

    def score_baseline(self, learner: Learner, y: np.ndarray) -> None:
        with stage("baseline"):
            baseline = supervised_baseline(learner.task.dataset, y, learner.task.seed)
        if baseline is not None and self.confusion is not None:
            self.metrics["supervised_accuracy"] = baseline.tested.accuracy
            self.findings["supervised_model"] = baseline.name
            if learner.method.uses_unlabelled_rows:
                self.notes += on_baseline(self.confusion, baseline)

    def score_confidence(self, posterior: Posterior, dataset: Dataset, rows: np.ndarray) -> None:
        """Score the confidences of rows. Those of speech are scored with its segments."""
        rows = rows[:: len(rows) // MOST_SCORED_ROWS + 1]
        if len(rows) and posterior.has_probabilities and not dataset.is_speech:
            is_right = guesses(posterior, dataset, rows) == dataset.labels[rows]
            error = calibration_error(posterior.confidence(rows), is_right)
            self.metrics["calibration_error"] = error

    def score_segments(
        self,
        posterior: Posterior,
        decoder: Decoder | None,
        dataset: Dataset,
        labels: np.ndarray,
        aligned: AlignedCorpus | None = None,
    ) -> None:
        """Decode the test utterances as an export would. `labels` is -1 on all other frames."""
        origin, is_outside = speech_origin(dataset), labels is dataset.outside_labels
        follows = dataset.outside_follows if is_outside else dataset.follows
        if origin is None or follows is None or not (labels >= 0).any():
            return
        segments = decoded(posterior, decoder, origin, runs_touching(follows, labels >= 0))
        with stage("decode"):
            scores = score_phones(segments, dataset, labels, follows)
        self.metrics.update(scores.metrics)
        self.phones = scores.table
        if not is_outside and dataset.groups is not None:
            index = int(dataset.groups[np.argmax(labels >= 0)])
            self.example = (index, origin.labelled(index, segments, whole=True))
        if aligned is not None:
            self._score_alignment(
                WithAlignedPhones(segments, aligned, dataset), aligned, dataset, labels
            )

    def _score_alignment(
        self, answers: Posterior, aligned: AlignedCorpus, dataset: Dataset, labels: np.ndarray
    ) -> None:
        """Score the test recordings that have a transcript once more, this time with its help."""
        assert dataset.follows is not None
        labels = np.where(rows_of(dataset, aligned.recordings), labels, -1)
        if (labels >= 0).any():
            scores = score_phones(answers, dataset, labels, dataset.follows).metrics
            self.metrics["aligned_accuracy"] = scores["decoded_accuracy"]
            for name in ("phone_error_rate", "boundary_f1"):
                self.metrics[f"aligned_{name}"] = scores[name]

    def describe_alignment(self, aligned: AlignedCorpus) -> None:
        self.findings["transcripts"] = aligned.counts()
        self.notes += summarised(aligned.doubts)

    def describe_solve(
        self, solution: Solution, history: list[tuple[Progress, float]], task: Task
    ) -> None:
        """Record the solver's figures. `history` holds each iteration, and when it ended."""
        self.metrics.update(iterations=solution.n_iter, converged=int(solution.converged))
        steps, times = [step for step, _ in history], [time for _, time in history]
        if len(times) > 1:
            self.metrics["seconds_per_iteration"] = float(np.median(np.diff(times)))
        if task.runtime.n_ranks > 1:
            self.metrics.update(ranks=task.runtime.n_ranks)
            self.metrics.update(bytes_exchanged=solution.bytes_exchanged)
        if isinstance(solution, MeasureSolution):
            if task.plan.certifies:
                self.metrics.update(objective=solution.objective, gap=solution.gap)
            # A solve that was repeated in float64 counts its iterations anew.
            restarts = np.flatnonzero(np.diff([step.iteration for step in steps]) <= 0)
            self.curve = steps[restarts[-1] + 1 :] if len(restarts) else steps


def scores_on_new_data(
    posterior: Posterior, dataset: Dataset, decoder: Decoder | None, aligned: AlignedCorpus | None
) -> dict[str, float]:
    """Score a model on all the labels of a data set that it was not fitted on."""
    rows = np.flatnonzero(dataset.labels >= 0)
    if not len(rows):
        raise InputError(f"{dataset.title} has no labels to score against.")
    phones = aligned_frames(aligned, dataset)[0] if aligned else posterior.classes
    dataset, report = in_classes_of_model(dataset, np.union1d(posterior.classes, phones)), Report()
    posterior = PosteriorView(posterior, posterior.classes.astype(str))
    report.score_rows(confusion(dataset, dataset.labels[rows], guesses(posterior, dataset, rows)))
    report.score_confidence(posterior, dataset, rows)
    report.score_segments(posterior, decoder, dataset, dataset.labels, aligned)
    return report.metrics
