"""A fitted model: an encoder, a predictor and an output stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.estimators.predictors import Predictor
from measureprop.features.loading import Encoder
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError
from measureprop.workflow.predictions import Predictions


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
