"""The output stage for speech, and the predictions that it gives."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.hmm.decoder import Decoder
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.speech.aligning import (
    AlignedPosterior,
    align_new_recordings,
    count_transcripts,
    list_aligned_phones,
)
from measureprop.speech.alignment.aligner import AlignedCorpus, AlignedSpeech, Aligner
from measureprop.speech.corpus.origin import speech_origin
from measureprop.speech.export.folder import order_recordings, write_predictions
from measureprop.speech.export.speakers import LabelledRecording
from measureprop.speech.export.table import list_segments, make_table
from measureprop.speech.formats.segment_arrays import Segments
from measureprop.speech.phone_scores import score_segments
from measureprop.speech.retiming import Retimer, find_unaligned
from measureprop.tables.predictions import RowPredictions
from measureprop.utils.checks import InputError
from measureprop.workflow.model import OutputStage, Predictions
from measureprop.workflow.report import Report, score_new_data

logger = logging.getLogger(__name__)


def _refuse_probabilities(probabilities: bool) -> None:
    if probabilities:
        raise InputError(
            "probabilities=True is for tables and arrays. For speech, write() saves each frame's "
            "probabilities in the format that read_corpus(posteriors=...) names."
        )


class SpeechPredictions(Predictions):
    """Decoded phones for a corpus. Where a transcript was aligned, its phones take precedence."""

    def __init__(self, dataset: Dataset, posterior: Posterior, output: "SpeechOutput") -> None:
        self._undecoded, self._output = posterior, output
        self.origin = origin = speech_origin(dataset)
        self._wanted = set(origin.wanted)
        if origin.wanted:
            posterior = origin.decode(posterior, output.decoder, origin.sequences())
            if output.retimer:
                unaligned = find_unaligned(origin, output.aligned)
                posterior, self.origin = output.retimer.apply(posterior, origin, unaligned)
            if output.aligned is not None:
                posterior = AlignedPosterior(posterior, output.aligned, dataset)
                self.origin = replace(self.origin, aligned=output.aligned)
        super().__init__(dataset, posterior)
        self.notes += output.aligned.summarise() if output.aligned else []

    @property
    def undecoded(self) -> Posterior:
        return self._undecoded

    def label_recording(self, index: int) -> tuple[LabelledRecording, np.ndarray]:
        """Return a recording's phones and words, and its frames' probabilities.

        There are no probabilities for a recording that the model doesn't label. Every table and
        file takes its segments from here.
        """
        origin, aligner = self.origin, self._output.aligner
        runs, probabilities = list[Segments](), np.zeros(0)
        if index in self._wanted:
            runs, probabilities = origin.label_recording(index, self.posterior)
        recording, lexicon = origin.recordings[index], aligner.lexicon if aligner else None
        aligned = origin.get_aligned(index) if runs else AlignedSpeech()
        return LabelledRecording(recording, origin, runs, aligned, lexicon), probabilities

    def to_frame(self, *, probabilities: bool = False) -> pd.DataFrame:
        _refuse_probabilities(probabilities)
        rows = [
            (self.origin.recordings[index].printable_name, *segment)
            for index in self.origin.wanted
            for segment in self.label_recording(index)[0].predicted.to_rows()
        ]
        return pd.DataFrame(rows, columns=["recording", "start", "end", "prediction", "confidence"])

    def segments(self) -> pd.DataFrame:
        labelled = (self.label_recording(index)[0] for index in order_recordings(self.origin))
        return make_table([part for one in labelled for part in list_segments(one)])

    def words(self) -> pd.DataFrame:
        rows = [
            (self.origin.recordings[index].printable_name, *word)
            for index in self.origin.wanted
            for word in self.origin.get_aligned(index).words
        ]
        return pd.DataFrame(rows, columns=["recording", "start", "end", "word"])

    def doubts(self) -> pd.DataFrame:
        return (self._output.aligned or AlignedCorpus({}, [])).doubts_frame()

    def write(
        self,
        folder: str | Path,
        *,
        suggestions: pd.DataFrame | None = None,
        probabilities: bool = False,
    ) -> Path:
        _refuse_probabilities(probabilities)
        if not self.origin.wanted:
            logger.warning("Every recording already has labels, so only segments.csv is written.")
        rows = np.zeros(0, int) if suggestions is None else suggestions.index.to_numpy()
        with stage("export"):
            path, classes = Path(folder).expanduser(), self.posterior.classes
            return write_predictions(path, self.origin, classes, self.label_recording, rows)

    def score(self) -> dict[str, float]:
        decoder, aligned, retimer = self._output.decoder, self._output.aligned, self._output.retimer
        phones = list_aligned_phones(aligned) if aligned else ()
        report, dataset, posterior = score_new_data(self.dataset, self.undecoded, phones)
        score_segments(report, posterior, dataset, dataset.labels, decoder, retimer, aligned)
        return report.metrics

    def make_report(self) -> Report:
        report = super().make_report()
        if self._output.aligned:
            report.findings |= count_transcripts(self._output.aligned, self.origin.wanted)
        return report


@dataclass(frozen=True)
class SpeechOutput(OutputStage):
    """Decodes frames into phones, and aligns transcripts."""

    decoder: Decoder | None = None  # Without one, only the minimum duration is enforced.
    aligner: Aligner | None = None
    aligned: AlignedCorpus | None = None  # the alignment of the corpus at hand; never saved
    retimer: Retimer | None = None  # Without one, decoded boundaries lie between two frames.

    def with_settings(self, *, calibrate: bool | None, decoder: str) -> Self:
        return self if decoder == "sequence" else replace(self, decoder=None, retimer=None)

    def predict_training_rows(self, dataset: Dataset, posterior: Posterior) -> Predictions:
        if not dataset.origin.exports:  # A benchmark such as TIMIT has no recordings to label.
            return RowPredictions(dataset, posterior)
        return SpeechPredictions(dataset, posterior, self)

    def predict_new_rows(
        self, dataset: Dataset, classify: Callable[[], Posterior], runtime: Runtime
    ) -> Predictions:
        posterior = classify()
        aligned = align_new_recordings(self.aligner, dataset, runtime)
        retimer = self.retimer and replace(self.retimer, n_threads=runtime.n_threads)
        output = replace(self, aligned=aligned, retimer=retimer)
        return output.predict_training_rows(dataset, posterior)
