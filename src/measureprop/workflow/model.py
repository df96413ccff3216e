"""A fitted model, which is an encoder, a predictor and an output stage, and its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.estimators.predictors import Predictor
from measureprop.features.loading import Encoder
from measureprop.metrics.confusion import label_agreement
from measureprop.metrics.notes import note_unreached_rows
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError
from measureprop.workflow.report import Report


class Predictions(ABC):
    """The result of `Labeller.predict`. It is model-labelled, except where it says `given`.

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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from measureprop import Labeller
    >>> X, y = load_iris(return_X_y=True)
    >>> y[1::2] = -1
    >>> predictions = Labeller("mp").fit(X, y).predict()
    >>> predictions.labels[[1, 51, 101]].tolist()
    [0, 1, 2]
    """

    def __init__(self, dataset: Dataset, posterior: Posterior) -> None:
        self.dataset, self.posterior = dataset, posterior
        self.notes = note_unreached_rows(posterior)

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

    @property
    def undecoded(self) -> Posterior:
        """The posterior before any decoding of speech."""
        return self.posterior

    @abstractmethod
    def to_frame(self, *, probabilities: bool = False) -> pd.DataFrame:
        """Return the columns of predictions.csv or, for speech, a row for each labelled segment.

        The frame of a table that was read from a data frame has the same index as that.
        `probabilities` adds a column `probability_<class>` for each class of a table or an array.
        """

    def segments(self) -> pd.DataFrame:
        """Return the columns of segments.csv: every phone of every recording, yours included."""
        raise InputError("Only speech has segments.")

    def words(self) -> pd.DataFrame:
        """Return the aligned words of the recordings that were labelled, with their times."""
        raise InputError("Only speech has words.")

    def doubts(self) -> pd.DataFrame:
        """Return the columns of transcripts.csv: where a transcript is most likely wrong."""
        raise InputError("Only speech has transcripts.")

    @abstractmethod
    def write(
        self,
        folder: str | Path,
        *,
        suggestions: pd.DataFrame | None = None,
        probabilities: bool = False,
    ) -> Path | None:
        """Write the files that the command writes, and return their path.

        A table gives predictions.csv in `folder`, and an array predictions.npz. Speech gives
        TextGrids, posteriors, segments.csv, phones.ctm and, with transcripts, transcripts.csv. No
        file is ever replaced: an earlier export is first renamed. The `suggestions` of
        `Labeller.suggest` are marked in a tier. `probabilities` adds each class's probability for
        a table or an array.
        """

    @abstractmethod
    def score(self) -> dict[str, float]:
        """Score against all labels of the data. `Labeller.score` calls this for new data."""

    def make_report(self) -> Report:
        """Return what the command records when it applies a saved model."""
        report = Report(notes=self.notes)
        report.findings["labels"] = {"count": 0, "missed_classes": []}
        if (agreement := label_agreement(self.undecoded, self.dataset)) is not None:
            report.metrics["label_agreement"] = agreement
        report.findings["model_classes"] = list(map(str, self.undecoded.classes))
        return report


class OutputStage(ABC):
    """Turns a method's posterior into predictions: by calibration, or for speech by decoding."""

    @abstractmethod
    def with_settings(self, *, calibrate: bool | None, decoder: str) -> Self:
        """Return the stage without the parts that these settings of a `Labeller` switch off."""

    def calibrate(self, dataset: Dataset, posterior: Posterior) -> Posterior:
        """Return the posterior of the training rows as the user sees it, before any decoding."""
        return posterior

    @abstractmethod
    def predict_training_rows(self, dataset: Dataset, posterior: Posterior) -> Predictions:
        """Return the predictions for the data that the method was fitted on."""

    @abstractmethod
    def predict_new_rows(
        self, dataset: Dataset, classify: Callable[[], Posterior], runtime: Runtime
    ) -> Predictions:
        """Return the predictions for new data. It is checked before `classify` is called."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """All that it takes to label new data. `storage/model_folder.py` saves it."""

    method: str  # the name under which results are recorded
    encoder: Encoder
    predictor: Predictor
    output: OutputStage
    classes: np.ndarray
    n_columns: int

    def predict(self, dataset: Dataset, runtime: Runtime) -> Predictions:
        """Label a data set that the model's encoder has transformed."""
        if dataset.rows.shape[1] != self.n_columns:
            raise InputError(
                f"The model was fitted on rows of {self.n_columns} numbers, "
                f"but these have {dataset.rows.shape[1]}."
            )

        def classify() -> Posterior:
            with stage("predict"):
                return self.predictor.posterior(dataset.rows, self.classes, runtime)

        return self.output.predict_new_rows(dataset, classify, runtime)


def check_takes_new_rows(dataset: Dataset) -> None:
    """Raise if a model of this data could not be applied to any other data."""
    if dataset.weights is not None:
        raise InputError(
            "A model on given edges can't find the neighbours of new rows, so it can't be saved "
            "or applied to other data."
        )
    transformer = getattr(dataset.origin.encoder, "transformer", None)
    if transformer is not None and not hasattr(transformer, "transform"):
        raise InputError(
            f"{type(transformer).__name__} has no transform, so a model on its features can't be "
            "saved or applied to other data."
        )
