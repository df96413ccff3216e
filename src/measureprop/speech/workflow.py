"""The steps of a fit that are particular to speech, and the fitting of its decoder."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset, given_labels, without_labels
from measureprop.core.posterior import Posterior
from measureprop.core.rows import ContextRows
from measureprop.core.sequences import find_runs_overlapping
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.probe import ProbePropagation
from measureprop.features.loading import Context, Source
from measureprop.hmm.decoder import Decoder, fit_decoder
from measureprop.model_selection.folds import find_dev_rows, make_folds
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.speech.aligner_only import SEQUENCE_WEIGHTS, AcousticPosterior, is_almost_covered
from measureprop.speech.aligning import add_aligned_labels, count_transcripts, train_and_align
from measureprop.speech.corpus.origin import speech_origin
from measureprop.speech.encoder import SpeechEncoder
from measureprop.speech.phone_scores import score_aligned, score_segments
from measureprop.speech.predictions import SpeechOutput
from measureprop.speech.retiming import fit_retimer
from measureprop.utils.checks import InputError, setting
from measureprop.workflow.base import Workflow
from measureprop.workflow.model import Predictions
from measureprop.workflow.report import Report

EXPORT_BYTES_PER_FRAME = 200  # an upper bound on a frame's part of a TextGrid and of a CTM file
# Without dev rows, the labels are divided into 4 folds, and one of them tunes the decoder.
DECODER_FOLDS = 4
MIN_RELATIVE_PRIOR = 0.1  # The final decoder's class priors are at least a tenth of their mean.


def _recode_labels(posterior: Posterior, dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Translate class codes from the data set's to the posterior's, or to -1."""
    codes = pd.Index(posterior.classes).get_indexer(dataset.classes)
    return np.append(codes, -1).astype(np.int32)[y]


def _estimate_decoder(dataset: Dataset, y: np.ndarray, posterior: Posterior) -> Decoder:
    assert dataset.follows is not None
    labels = _recode_labels(posterior, dataset, y)
    return Decoder.from_labels(labels, dataset.follows, len(posterior.classes))


def _fit_decoder_on_rows(
    rows: np.ndarray, dataset: Dataset, posterior: Posterior, y: np.ndarray
) -> Decoder:
    """Choose the decoder's settings on `rows`, whose labels the fit of `posterior` did not see."""
    min_frames = speech_origin(dataset).min_frames
    assert dataset.follows is not None
    with stage("decode"):
        estimated = _estimate_decoder(dataset, without_labels(y, rows), posterior)
        held_out = _recode_labels(posterior, dataset, given_labels(dataset, rows))
        decoder = fit_decoder(posterior, estimated, held_out, dataset.follows, min_frames)
        return decoder.replace_statistics(_estimate_decoder(dataset, y, posterior))


def _without_copies(dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Remove the labels of repeated recordings, which would give away those of a held-out fold."""
    return without_labels(y, np.flatnonzero(dataset.split == SPARE))


def _fit_decoder_out_of_fold(task: Task, estimator: Estimator, y: np.ndarray) -> Decoder | None:
    """Fit the decoder on one held-out fold. Returns None if no label can be held out."""
    y = _without_copies(task.dataset, y)
    folds = make_folds(task.dataset, y, task.seed, DECODER_FOLDS)

    def fit_on_fold(fitted: Estimator, fold: np.ndarray) -> Decoder | None:
        if task.runtime.rank:
            return None
        return _fit_decoder_on_rows(fold, task.dataset, fitted.posterior_, y)

    with stage("calibration fit"):
        decoders = task.fit_folds([estimator], y, folds[1:2] or folds, fit_on_fold)[0]
    return decoders[0] if decoders else None


@dataclass(kw_only=True)
class SpeechWorkflow(Workflow[SpeechOutput]):
    """Aligns any transcripts to gain labels, and decodes the frames into phones."""

    default_method = "mp"
    default_features = "mfcc"

    # The latest call of `add_labels` sets these: the output stage without its decoder, and the
    # labels before the aligner's were added. Without an aligner, those are None.
    _output: SpeechOutput = field(default_factory=SpeechOutput)
    _given: np.ndarray | None = None

    def encode(self, source: Source | Dataset, context: Context) -> Dataset:
        with stage("data"):
            return SpeechEncoder(self.features).fit_transform(source, context)

    def export_bytes(self, dataset: Dataset) -> int:
        writes_posteriors = speech_origin(dataset).posteriors != "none"
        per_frame = EXPORT_BYTES_PER_FRAME + writes_posteriors * 4 * len(dataset.classes)
        return per_frame * len(dataset.labels)

    def cached_bytes(self, dataset: Dataset) -> int:
        return speech_origin(dataset).store.cache.used_bytes()

    def max_labels(self, dataset: Dataset) -> int:
        has_transcripts = speech_origin(dataset).text is not None
        return len(dataset.labels) if has_transcripts else super().max_labels(dataset)

    def draw_labels(self, task: Task) -> np.ndarray:
        dataset = task.dataset
        if speech_origin(dataset).text is None:
            is_final = self.options.labels_the_rest(dataset) and self.options.gives_all_labels
            if is_final and not np.isin(dataset.split, (DEV, TEST)).any():
                # Nothing is scored, so one fit with the repeated recordings' labels is enough.
                split = np.where(dataset.split == SPARE, np.int8(POOL), dataset.split)
                task = replace(task, dataset=replace(dataset, split=split))
            return super().draw_labels(task)
        if self.options.label_noise:  # The aligner learns from the segments in the label files.
            without = setting("dataset.transcripts", "none")
            raise InputError(f"label_noise can't go with transcripts. Set {without}.")
        # The transcripts may be the only source of labels, and of some of the classes.
        y, labelled_classes = dataset.labels, np.unique(dataset.labels[dataset.labels >= 0])
        if len(labelled_classes):
            y = self.options.draw_labels(dataset, task.seed)
        self._report_draw(dataset, y, labelled_classes)
        return y

    def add_labels(self, task: Task, y: np.ndarray) -> tuple[Task, np.ndarray]:
        """Align the transcripts, and use the aligned frames as labels."""
        return self._align(task, y, is_final=not self.options.needs_refit(task.dataset, y))

    def _align(self, task: Task, y: np.ndarray, *, is_final: bool) -> tuple[Task, np.ndarray]:
        previous = self._output.aligned, self._output.aligner
        aligner, aligned = train_and_align(task, y, *previous, is_final=is_final)
        # With `label_noise` there is no retimer, because it would learn from the true segments.
        retimes = self.decoder == "sequence" and not self.options.label_noise
        retimer = fit_retimer(task, y, aligner) if retimes else None
        self._output = SpeechOutput(None, aligner, aligned, retimer)
        self._given = y if aligned else None
        if aligned is None:
            return task, y
        dataset, y = add_aligned_labels(aligned, task.dataset, y)
        if is_final:
            self.report.findings |= count_transcripts(aligned, speech_origin(dataset).wanted)
            self.report.notes += aligned.summarise()
        return replace(task, dataset=dataset), y

    def _is_covered(self, dataset: Dataset) -> bool:
        return is_almost_covered(speech_origin(dataset), self._output.aligned)

    def needs_method(self, task: Task) -> bool:
        """Return False if the run is only for labelling, and the alignments cover the recordings.

        An experiment always needs the method, to score it. So does a run on several MPI ranks,
        because they can't fit it together after `fit` has returned.
        """
        if self.options.score_method:
            return True
        only_labels = self.options.labels_the_rest(task.dataset) and self._may_test_on_all_labels
        return not (only_labels and task.runtime.n_ranks == 1 and self._is_covered(task.dataset))

    def _use_acoustic_model(self, task: Task, y: np.ndarray) -> tuple[Posterior, SpeechOutput]:
        """Return the aligner's own posterior, and an output stage that decodes it."""
        assert self._output.aligner is not None
        posterior = AcousticPosterior(self._output.aligner, task.dataset, np.unique(y[y >= 0]))
        decoder = _estimate_decoder(task.dataset, y, posterior)
        output = replace(self._output, decoder=replace(decoder, sequence_weights=SEQUENCE_WEIGHTS))
        return posterior, output.with_settings(calibrate=self.calibrate, decoder=self.decoder)

    def predict_without_method(self, task: Task, y: np.ndarray) -> Predictions | None:
        if not self._is_covered(task.dataset):
            return None
        posterior, output = self._use_acoustic_model(task, y)
        return output.predict_training_rows(task.dataset, posterior)

    def score_without_method(self, task: Task, y: np.ndarray) -> None:
        dataset, aligned = task.dataset, self._output.aligned
        labels = np.where(dataset.split == TEST, dataset.labels, -1)
        if aligned is None or not (labels >= 0).any():
            return
        assert dataset.follows is not None
        self.report.findings.setdefault("aligned_test_groups", 0)
        with stage("evaluate"):
            posterior, output = self._use_acoustic_model(task, y)
            tested = find_runs_overlapping(dataset.follows, labels >= 0)
            decoded = speech_origin(dataset).decode(posterior, output.decoder, tested)
            score_aligned(self.report, decoded, dataset, labels, aligned)

    def choose(self, task: Task, y: np.ndarray) -> None:
        super().choose(task, _without_copies(task.dataset, y))

    def fit(self, task: Task, y: np.ndarray) -> tuple[Estimator, SpeechOutput]:
        dataset, dev = task.dataset, find_dev_rows(task.dataset, y)
        is_tested = dataset.outside is not None or (dataset.split == TEST).any()
        has_output = is_tested or self.options.labels_the_rest(dataset)
        decodes = self.decoder == "sequence" and has_output
        estimator = self.choice.estimator
        task.graph(estimator, y)  # Build it now, so that no other stage is charged for it.
        decoder = None
        if decodes and not len(dev):
            decoder = _fit_decoder_out_of_fold(task, estimator, y)
        fitted = self._fit_method(task, y)
        if decodes and len(dev) and not task.runtime.rank:
            decoder = _fit_decoder_on_rows(dev, dataset, fitted.posterior_, y)
        return fitted, replace(self._output, decoder=decoder)

    def score(self, task: Task, fitted: Estimator, output: SpeechOutput, y: np.ndarray) -> None:
        super().score(task, fitted, output, y)
        if isinstance(fitted, ProbePropagation) and (inner := fitted.propagation_):
            self.report.findings["graph"] = inner.graph_.health(inner.labelled_)

    def score_further_splits(self, task: Task, *, with_method: bool) -> None:
        """Let every labelled recording of a small corpus be tested once."""
        if self._may_test_on_all_labels:
            for split in speech_origin(task.dataset).further_splits:
                dataset = replace(task.dataset, split=split)
                self._score_split(replace(task, dataset=dataset), with_method)
                self.report.findings["out_of_fold"] = True

    def _score_split(self, task: Task, with_method: bool) -> None:
        # A second workflow makes the fit, so that its choices and notes stay out of the report.
        other = replace(self, report=Report(), _output=SpeechOutput())
        y = given_labels(task.dataset, np.flatnonzero(task.dataset.split == POOL))
        task, y = other._align(task, y, is_final=False)
        if with_method:
            other.choose(task, y)
            fitted, output = other.fit(task, y)
            if not task.runtime.rank:
                with stage("evaluate"):
                    self._score_test_rows(task, y, fitted.posterior_, None, output)
        else:
            replace(other, report=self.report).score_without_method(task, y)

    def _score_test_rows(
        self,
        task: Task,
        y: np.ndarray,
        inside: Posterior,
        outside: Posterior | None,
        output: SpeechOutput,
    ) -> None:
        super()._score_test_rows(task, y, inside, outside, output)
        dataset, report = task.dataset, self.report
        if dataset.outside is not None and outside is not None:
            assert isinstance(dataset.outside.rows, ContextRows)
            origin = replace(speech_origin(dataset), frames=dataset.outside.rows.centres)
            tested = replace(dataset.outside, origin=origin)
            score_segments(report, outside, tested, tested.labels, output.decoder, output.retimer)
            return
        labels = np.where(dataset.split == TEST, dataset.labels, -1)
        decoded = score_segments(
            report, inside, dataset, labels, output.decoder, output.retimer, output.aligned
        )
        if decoded is not None and dataset.groups is not None and report.example is None:
            index = int(dataset.groups[np.argmax(labels >= 0)])
            example = speech_origin(dataset).label_recording(index, decoded, whole=True)
            report.example = (index, example)

    def update_output(
        self, output: SpeechOutput, task: Task, fitted: Estimator, y: np.ndarray
    ) -> SpeechOutput:
        """Keep the decoder's weights, but estimate its priors, durations and bigram anew from `y`.

        The decoder divides by each class's prior, so a class of a few frames can take over whole
        recordings. No held-out labels are left to reveal that, so the priors get a floor.
        """
        if output.decoder is None:
            return self._output
        estimated = _estimate_decoder(task.dataset, y, fitted.posterior_)
        prior = np.maximum(estimated.prior, MIN_RELATIVE_PRIOR / len(estimated.prior))
        decoder = output.decoder.replace_statistics(replace(estimated, prior=prior))
        return replace(self._output, decoder=decoder)

    def _users_labels(self, y: np.ndarray) -> np.ndarray:
        return y if self._given is None else self._given

    def _find_candidates(self, dataset: Dataset, y: np.ndarray) -> np.ndarray:
        candidates, origin = super()._find_candidates(dataset, y), speech_origin(dataset)
        if not origin.wanted:
            return candidates
        is_exported = np.zeros(len(y), bool)
        for run in origin.sequences():
            is_exported[run] = True
        if (candidates & is_exported).any() or self._given is None:
            return candidates & is_exported
        return is_exported & (self._given < 0)  # The aligner has labelled all that is exported.

    def suggest_recordings(
        self, dataset: Dataset, posterior: Posterior, suggestions: pd.DataFrame
    ) -> pd.DataFrame:
        return speech_origin(dataset).rank_recordings(suggestions.index.to_numpy(), posterior)
