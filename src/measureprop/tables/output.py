"""Writing a model's labels for rows: as CSV for a table, and as npz for an array."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measureprop.core.dataset import Origin
from measureprop.core.posterior import BLOCK_ROWS, Posterior
from measureprop.runtime.threads import row_blocks
from measureprop.tables.cells import cell_to_text
from measureprop.tables.csv_writer import write_table
from measureprop.utils.checks import InputError
from measureprop.utils.text import atomic_write, rename_if_exists

# The columns that the exported tables add to the user's own.
OUR_COLUMNS = ("given_label", "prediction", "confidence", "reached", "given_probability")
PROBABILITY_PREFIX = "probability_"


def _check_has_probabilities(posterior: Posterior) -> None:
    if not posterior.has_probabilities:
        raise InputError(
            "The probabilities can't be exported, because the method only names each row's class. "
            "Use a classifier that has predict_proba."
        )


def _make_prediction_columns(
    posterior: Posterior, probabilities: bool = False
) -> dict[str, np.ndarray]:
    """Return the model's answer for each row and, if asked, each class's probability."""
    columns = {
        "prediction": posterior.labels,
        "confidence": posterior.confidence().round(6),
        "reached": posterior.reached,
    }
    if probabilities:
        _check_has_probabilities(posterior)
        names = [f"{PROBABILITY_PREFIX}{name}" for name in posterior.classes]
        columns.update(zip(names, posterior.probabilities().astype(float).round(6).T, strict=True))
    return columns


@dataclass
class TableOrigin(Origin):
    """The columns that identify a table's rows, and the labels that came with them."""

    graph_defaults = {"covariance": "diagonal"}  # Columns come in different units.

    ids: dict[str, np.ndarray]
    given: np.ndarray  # the name of each row's class, or ""
    frame_index: pd.Index | None = None
    probabilities: bool = False  # whether the output has a column for each class's probability
    lacks_features: np.ndarray | None = None  # rows whose features are all missing or unknown

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.ids.items()}

    def _make_columns(self, posterior: Posterior) -> dict[str, np.ndarray]:
        ours = {"given_label": self.given} | _make_prediction_columns(posterior, self.probabilities)
        ids = {f"input_{name}" if name in ours else name: self.ids[name] for name in self.ids}
        return ids | ours

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        """Write predictions.csv. An existing one is renamed, as it may even be the input."""
        path = folder / "predictions.csv"
        with atomic_write(path) as draft:
            write_table(draft, self._make_columns(posterior), self.text_encoding)
            rename_if_exists(path)
        return path

    def predictions_frame(self, posterior: Posterior) -> pd.DataFrame:
        # New data may hold as text the classes that the model knows as numbers, or the reverse.
        classes = {cell_to_text(name): name for name in posterior.classes.tolist()}
        given = np.array([classes.get(label, label) for label in self.given], object)
        return self.like_input(pd.DataFrame(self._make_columns(posterior) | {"given_label": given}))

    def like_input(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give a frame that is indexed by row number the input's index, and NaN for no label."""
        for name in frame.columns.intersection(["given_label", "prediction"]):
            frame[name] = frame[name].astype(object).mask(frame[name] == "").infer_objects()
        if self.frame_index is None:
            return frame
        # The names are removed, as pandas won't merge on a name of both a level and a column.
        index = self.frame_index[frame.index]
        return frame.set_axis(index.set_names([None] * index.nlevels))


def _map_probabilities(posterior: Posterior, path: Path) -> np.ndarray:
    """Collect the probabilities in a mapped file, as rows x classes may exceed memory."""
    _check_has_probabilities(posterior)
    table = np.memmap(path, np.float32, "w+", shape=(len(posterior), len(posterior.classes)))
    for rows in row_blocks(len(posterior), BLOCK_ROWS):
        table[rows] = posterior.probabilities(rows)
    return table


@dataclass(kw_only=True)
class ArrayOrigin(Origin):
    """Rows that are known by their numbers, and that may be too many for a CSV file."""

    probabilities: bool = False  # whether the output holds each class's probability

    def predictions_frame(self, posterior: Posterior) -> pd.DataFrame:
        return pd.DataFrame(_make_prediction_columns(posterior, self.probabilities))

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        """Write predictions.npz. An existing file is renamed first, as it could be the input."""
        path = folder / "predictions.npz"
        arrays: dict[str, Any] = {
            "prediction": posterior.labels,
            "confidence": posterior.confidence().astype(np.float32),
            "reached": posterior.reached,
        }
        with atomic_write(path) as draft:
            if self.probabilities:
                arrays["classes"] = posterior.classes
                arrays["probabilities"] = _map_probabilities(posterior, draft.with_suffix(""))
            np.savez(draft, **arrays)
            arrays.clear()  # Windows can't delete a file while it is mapped.
            rename_if_exists(path)
        return path
