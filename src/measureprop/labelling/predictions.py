"""A model's labels for a data set, in the terms of the user's input."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset
from measureprop.core.origin import Origin
from measureprop.core.posterior import Posterior
from measureprop.datasets.arrays import ArrayOrigin
from measureprop.hmm.decoder import Decoder
from measureprop.metrics.notes import on_unreached
from measureprop.runtime.progress import stage
from measureprop.speech.aligning import WithAlignedPhones
from measureprop.speech.alignment.corpus import AlignedCorpus
from measureprop.speech.alignment.doubts import summarise_doubts
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.decoding import decoded, speech_origin
from measureprop.tables.output import TableOrigin
from measureprop.utils.checks import InputError

logger = logging.getLogger(__name__)


def origin_of(dataset: Dataset) -> Any:
    """Return the input behind the rows or, for a benchmark, a table of their numbers."""
    speech = speech_origin(dataset)
    if type(dataset.origin) is not Origin and not (speech and not dataset.origin.exports):
        return dataset.origin
    given = np.append(dataset.classes.astype(object), "")[dataset.labels]
    return TableOrigin({"row": np.arange(len(given))}, given)


class Predictions:
    """The result of `Labeller.predict`. Everything in it is model-labelled.

    Attributes
    ----------
    labels, confidence, reached : ndarray of shape (n_rows,)
        Each row's class, the probability that it is right, and whether any label had a path to
        the row. For speech, a row is a frame of 10 ms.
    posterior : Posterior
        The probabilities of all classes.
    notes : list of str
        Sentences on rows whose predictions can't be trusted, and on transcripts that weren't used.
    dataset : Dataset
    """

    def __init__(
        self,
        dataset: Dataset,
        posterior: Posterior,
        decoder: Decoder | None,
        aligned: AlignedCorpus | None = None,
    ) -> None:
        self.dataset, self.aligned = dataset, aligned
        self.undecoded = self.posterior = posterior
        self.origin = origin = origin_of(dataset)
        if isinstance(origin, SpeechOrigin) and origin.wanted:
            self.posterior = decoded(posterior, decoder, origin, origin.sequences())
            if aligned is not None:
                self.posterior = WithAlignedPhones(self.posterior, aligned, dataset)
                self.origin = replace(origin, aligned=aligned)
        self.notes = on_unreached(self.posterior) + summarise_doubts(
            aligned.doubts if aligned else []
        )

    def __repr__(self) -> str:
        return f"<Predictions for the {len(self.posterior):,} rows of {self.dataset.title}>"

    @property
    def labels(self) -> np.ndarray:
        return self.posterior.labels

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.posterior.confidence()

    @property
    def reached(self) -> np.ndarray:
        return self.posterior.reached

    def _exporter(self, probabilities: bool) -> Any:
        if not probabilities:
            return self.origin
        if not isinstance(self.origin, TableOrigin | ArrayOrigin):
            raise InputError(
                "probabilities=True is for tables and arrays. For speech, write() saves each "
                "frame's probabilities in the format that read_corpus(posteriors=...) names."
            )
        return replace(self.origin, probabilities=True)

    def to_frame(self, *, probabilities: bool = False) -> pd.DataFrame:
        """Return the columns of predictions.csv or, for speech, a row for each labelled segment.

        The frame of a table that was read from a data frame has the same index as that.
        `probabilities` adds a column `probability_<class>` for each class of a table or an array.
        """
        return self._exporter(probabilities).predictions_frame(self.posterior)

    def words(self) -> pd.DataFrame:
        """Return the aligned words of the recordings that were labelled, with their times."""
        if not isinstance(self.origin, SpeechOrigin):
            raise InputError("Only speech has words.")
        return self.origin.words_frame()

    def doubts(self) -> pd.DataFrame:
        """Return the columns of transcripts.csv: where a transcript is most likely wrong."""
        return (self.aligned or AlignedCorpus({}, [])).doubts_frame()

    def write(
        self,
        folder: str | Path,
        *,
        suggestions: pd.DataFrame | None = None,
        probabilities: bool = False,
    ) -> Path | None:
        """Write the files that the command writes, and return their path.

        A table gives predictions.csv in `folder`, and an array predictions.npz. Speech gives
        TextGrids, posteriors, phones.ctm and, with transcripts, transcripts.csv. No file is ever
        replaced: an earlier export is first renamed. The `suggestions` of `Labeller.suggest` are
        marked in a tier. `probabilities` adds each class's probability for a table or an array.
        """
        origin, folder = self._exporter(probabilities), Path(folder).expanduser()
        if not isinstance(origin, SpeechOrigin):
            folder.mkdir(parents=True, exist_ok=True)
        elif not origin.wanted:
            logger.warning("Every recording already has an alignment, so no labels are written.")
            return None
        elif suggestions is not None:
            origin = replace(origin, suggested=suggestions.index.to_numpy())
        with stage("export"):
            return origin.write_predictions(folder, self.posterior)
