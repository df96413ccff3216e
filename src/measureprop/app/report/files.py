"""Writing a run's tables, pictures and predictions into its folder.

Matplotlib is slow to import, so the modules that draw are imported only to draw a picture.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset
from measureprop.core.rows import ALL_ROWS
from measureprop.metrics.confusion import predicted_codes
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.speech.corpus.origin import speech_origin
from measureprop.speech.formats.segment_arrays import Segments, merge_frames
from measureprop.speech.predictions import SpeechPredictions
from measureprop.tables.csv_writer import write_table
from measureprop.tables.output import TableOrigin
from measureprop.workflow.model import Predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from measureprop.labelling.labeller import Labeller
    from measureprop.workflow.report import Report

MAX_DRAWN_ROWS = 100_000  # Larger data gets no picture of its decision regions.


@dataclass
class RunFolder:
    """A run's folder, and the files that have been written to it.

    `artifacts` lists the tables and pictures, of which the shareable ones go to MLflow. `outputs`
    maps a caption in the summary to a path.
    """

    path: Path
    dataset: Dataset
    with_pictures: bool
    artifacts: list[Path] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)

    def save_picture(self, name: str, title: str, draw: Callable[..., Figure], *data: Any) -> None:
        """Save `draw(*data)` as a PNG file, unless this run draws no pictures."""
        if self.with_pictures:
            from measureprop.app.report import plots

            with stage("plots"):
                path, title = self.path / f"{name}.png", f"{title}, {self.dataset.title}"
                plots.save(draw(*data), path, title, self.dataset.origin.caveat)
            self.artifacts.append(path)

    def save_table(self, name: str, columns: Any, *, output: str | None = None) -> None:
        """Save a CSV file. If `output` is given, the summary lists the file under that name."""
        encoding = self.dataset.origin.text_encoding
        path = write_table(self.path / f"{name}.csv", dict(columns), encoding)
        self.artifacts.append(path)
        if output:
            self.outputs[output] = str(path)

    def _draw_utterance(
        self, index: int, labelled: tuple[list[Segments], np.ndarray], *, with_truth: bool = False
    ) -> Figure:
        """Draw recording `index`. `labelled` holds its segments and its frames' probabilities."""
        from measureprop.app.report import plots

        dataset, origin = self.dataset, speech_origin(self.dataset)
        recording, (parts, probabilities) = origin.recordings[index], labelled
        segments = Segments.join(parts).to_rows()
        samples, rate = recording.read_audio()
        centres, tiers = recording.centres, {"model": segments}
        if with_truth:
            phones = np.append(dataset.classes, "")[dataset.labels[dataset.groups == index]]
            span = (0, len(samples) / rate)
            tiers["true"] = merge_frames(phones, np.ones(len(phones)), centres, span).to_rows()
        has_confidence = not np.isnan([segment.confidence for segment in segments]).any()
        confidence = probabilities.max(axis=1) if has_confidence else None
        return plots.draw_utterance(samples, rate, tiers, centres, confidence)

    def write_report(self, report: Report) -> None:
        """Write the tables and pictures of a fit's scores."""
        if report.confusion:
            self.save_table("classes", report.confusion.by_class())
        if report.phones:
            self.save_table("phones", report.phones)
        if self.with_pictures:
            self._draw_report(report)

    def _draw_report(self, report: Report) -> None:
        from measureprop.app.report import plots

        if grid := report.findings["grid"]:
            cells = [{name: row[name] for name in report.findings["chosen"]} for row in grid]
            title = ("Cross-validated" if "cv_accuracy" in report.metrics else "Dev") + " accuracy"
            accuracies = [row["accuracy"] for row in grid]
            self.save_picture("grid", title, plots.draw_grid, cells, accuracies)
        if confusion := report.confusion:
            self.save_picture(
                "confusion", "Test confusions", plots.draw_confusion_matrix, *confusion
            )
        if report.curve:
            self.save_picture("convergence", "Convergence", plots.draw_convergence, report.curve)
        if example := report.example:
            origin = speech_origin(self.dataset)
            name = origin.recordings[example[0]].printable_name
            title = f"Model-labelled and true phones of {name}"
            self.save_picture(
                "test_utterance", title, partial(self._draw_utterance, with_truth=True), *example
            )

    def draw_regions(self, labeller: Labeller, threads: int | None) -> None:
        """Draw where each class is predicted, if the rows are points in a plane."""
        dataset, points = self.dataset, self.dataset.rows
        if not self.with_pictures or not isinstance(points, np.ndarray) or points.shape[1] != 2:
            return
        if dataset.weights is not None or len(points) > MAX_DRAWN_ROWS:
            return
        from measureprop.app.report import plots

        fitted, y = labeller.fitted_, labeller.y_

        def classify(plane: np.ndarray) -> np.ndarray:
            posterior = fitted.predict_posterior(plane, runtime=Runtime(threads=threads))
            return predicted_codes(posterior, dataset, ALL_ROWS)

        self.save_picture("contours", "Decision regions", plots.draw_regions, points, y, classify)

    def draw_overview(self, labeller: Labeller, suspects: pd.DataFrame | None) -> None:
        """Draw a table's rows, and mark `suspects`, or else those that calibration has found."""
        if self.with_pictures and isinstance(self.dataset.origin, TableOrigin):
            from measureprop.app.report.overview import draw_overview

            self.save_picture("rows", "Model-labelled rows", draw_overview, labeller, suspects)

    def write_predictions(
        self, predictions: Predictions, suggestions: pd.DataFrame | None = None
    ) -> None:
        is_speech = isinstance(predictions, SpeechPredictions)
        folder = self.path / "predictions" if is_speech else self.path
        if written := predictions.write(folder, suggestions=suggestions):
            self.outputs["predictions"] = str(written)
        if not (written and isinstance(predictions, SpeechPredictions)):
            return
        if predictions.origin.aligned:
            self.outputs["doubts"] = str(written / "transcripts.csv")
        for index in predictions.origin.wanted[:1]:
            labelled, probabilities = predictions.label_recording(index)
            title = f"Model-labelled {labelled.recording.printable_name}"
            drawn = [labelled.predicted], probabilities
            self.save_picture("utterance", title, self._draw_utterance, index, drawn)
