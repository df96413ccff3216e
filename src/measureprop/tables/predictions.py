"""The output stage for tables and arrays, and the predictions that it gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from measureprop.core.coverage import Coverage
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior, mark_unreached
from measureprop.model_selection.calibration import Calibrations
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.tables.output import ArrayOrigin, TableOrigin
from measureprop.workflow.model import OutputStage, Predictions
from measureprop.workflow.report import score_new_data


class RowPredictions(Predictions):
    """Predictions for the rows of a table or an array."""

    def _writer(self, probabilities: bool) -> TableOrigin | ArrayOrigin:
        """Return the input's origin. A named data set is written as a table of row numbers."""
        dataset, origin = self.dataset, self.dataset.origin
        if not isinstance(origin, TableOrigin | ArrayOrigin):
            given = np.append(dataset.classes.astype(object), "")[dataset.labels]
            origin = TableOrigin({"row": np.arange(len(given))}, given)
        return replace(origin, probabilities=probabilities or origin.probabilities)

    def to_frame(self, *, probabilities: bool = False) -> pd.DataFrame:
        return self._writer(probabilities).predictions_frame(self.posterior)

    def write(
        self,
        folder: str | Path,
        *,
        suggestions: pd.DataFrame | None = None,
        probabilities: bool = False,
    ) -> Path:
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        with stage("export"):
            return self._writer(probabilities).write_predictions(folder, self.posterior)

    def score(self) -> dict[str, float]:
        report, dataset, posterior = score_new_data(self.dataset, self.posterior)
        report.score_confidence(posterior, dataset, np.flatnonzero(dataset.labels >= 0))
        return report.metrics


def _mark_empty_rows(posterior: Posterior, dataset: Dataset) -> Posterior:
    """Mark a table's rows that have no features as not reached."""
    origin = dataset.origin
    return mark_unreached(
        posterior, origin.lacks_features if isinstance(origin, TableOrigin) else None
    )


@dataclass(frozen=True)
class RowOutput(OutputStage):
    """Calibrates the confidences, and marks the rows that the method can't know about."""

    calibrations: Calibrations
    coverage: Coverage | None = None  # the ranges of the training columns

    def with_settings(self, *, calibrate: bool | None, decoder: str) -> Self:
        return replace(self, calibrations=Calibrations()) if calibrate is False else self

    def calibrate(self, dataset: Dataset, posterior: Posterior) -> Posterior:
        return _mark_empty_rows(self.calibrations.apply(posterior), dataset)

    def predict_training_rows(self, dataset: Dataset, posterior: Posterior) -> Predictions:
        return RowPredictions(dataset, self.calibrate(dataset, posterior))

    def predict_new_rows(
        self, dataset: Dataset, classify: Callable[[], Posterior], runtime: Runtime
    ) -> Predictions:
        is_far = self.coverage.find_far_rows(dataset) if self.coverage else None
        posterior = classify()
        if self.calibrations.of_new_rows:
            posterior = self.calibrations.of_new_rows.apply(posterior)
        posterior = _mark_empty_rows(mark_unreached(posterior, is_far), dataset)
        return RowPredictions(dataset, posterior)
