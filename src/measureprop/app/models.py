"""Saving a fitted model with its feature settings, and applying it to new data."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from measureprop._checks import InputError
from measureprop._progress import tracked
from measureprop._storage import MANIFEST, read_entry, scratch_zeros, write_entry
from measureprop._threads import limit_threads, row_blocks
from measureprop.app.schema import Settings, build_features
from measureprop.datasets.dataset import Dataset, Labelling
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.saved import decode, encode
from measureprop.graph.search.neighbors import STREAM_VALUES


@dataclass
class SavedModel:
    method: str
    predictor: Predictor
    classes: np.ndarray
    n_columns: int
    features: Any
    learnt: dict[str, Any]

    def label(self, rows: Any, n_threads: int, scratch: Path | None = None) -> Labelling:
        """With `scratch`, the scores are kept in a mapped file there."""
        if rows.shape[1] != self.n_columns:
            raise InputError(
                f"The model was fitted on rows of {self.n_columns} numbers, but these have {rows.shape[1]}."
            )
        shape = (rows.shape[0], len(self.classes))
        scores = scratch_zeros(scratch, shape, float) if scratch else np.empty(shape)
        best, reached = np.empty(len(scores), np.int32), np.empty(len(scores), bool)
        blocks = row_blocks(
            len(scores), STREAM_VALUES // max(self.n_columns, len(self.classes)) + 1
        )
        with limit_threads(n_threads):
            for block in tracked(blocks, "labelling", len(blocks)):
                scores[block] = self.predictor.scores(rows[block], n_threads)
                best[block], reached[block] = (
                    scores[block].argmax(axis=1),
                    np.ptp(scores[block], axis=1) > 0,
                )
        return Labelling(
            self.classes,
            lambda block: self.predictor.probabilities(scores[block]),
            self.classes[best],
            reached,
        )


def check_destination(path: str) -> Path:
    """Saving replaces the folder, so it may hold nothing but an earlier model."""
    folder = Path(path).expanduser().resolve()
    if folder.exists():
        names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else {folder.name}
        is_model = MANIFEST in names and all(
            name == MANIFEST or (name.startswith("model.") and name.endswith(".npy"))
            for name in names
        )
        if names and not is_model:
            raise InputError(
                f"save_model={path} holds other files. Name a new folder, or an earlier model to replace."
            )
    return folder


def save_model(path: str, estimator: Any, dataset: Dataset, settings: Settings) -> Path:
    folder = check_destination(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")), write_entry(folder, "model") as writer:
        content = {
            "predictor": estimator._predictor,
            "classes": dataset.classes[estimator.classes_],
            "learnt": dataset.learnt,
        }
        options = settings.options
        writer.info.update(content=encode(content, writer), n_columns=int(dataset.rows.shape[1]))
        writer.info.update(
            method=options.method["name"], features=options.features, data=dataset.title
        )
    return folder


def load_model(path: str) -> SavedModel:
    entry = read_entry(Path(path).expanduser(), "model")
    features = entry.info["features"]
    if not features.get("_target_", "measureprop.features.").startswith("measureprop.features."):
        raise InputError(
            f"{path} asks for features from outside measureprop ({features['_target_']}), which aren't loaded."
        )
    content = decode(entry.info["content"], entry)
    return SavedModel(
        method=entry.info["method"],
        n_columns=entry.info["n_columns"],
        features=build_features(features),
        **content,
    )
