"""Saving a fitted model with its feature settings, and opening it again."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from measureprop._checks import InputError
from measureprop._storage import MANIFEST, read_entry, write_entry
from measureprop.app.method import Fitted
from measureprop.app.schema import Settings
from measureprop.app.sources import Features, build_features
from measureprop.app.user_code import targets_in
from measureprop.datasets.coverage import Coverage
from measureprop.datasets.dataset import Dataset
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.saved import decode, encode
from measureprop.estimators.vote import NeighborVote
from measureprop.posterior import Posterior, without_answers
from measureprop.refine.calibration import Calibration
from measureprop.refine.decoder import Decoder
from measureprop.refine.phonotactics import Phonotactics
from measureprop.runtime import Runtime

MODEL_VERSION = 3  # docs/development.md lists what the earlier ones lack
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """A predictor, and what new data needs to get the columns that it was fitted on."""

    method: str
    predictor: Predictor
    classes: np.ndarray
    n_columns: int
    features: Features
    preprocessing: dict[str, Any]
    decoder: Decoder | None
    calibration: Calibration | None
    coverage: Coverage | None

    def _coverage_for(self, dataset: Dataset) -> Coverage | None:
        """Before version 3 none was saved, but a propagation model holds its training rows."""
        vote = self.predictor
        geometry = vote.graph.geometry if isinstance(vote, NeighborVote) else None
        if self.coverage or geometry is None or geometry.space.unit_length or self.features.recipe:
            return self.coverage
        return Coverage.of(geometry.rows, dataset)

    def posterior_of(self, dataset: Dataset, runtime: Runtime) -> Posterior:
        """Rows that are unlike any training row are marked as not reached."""
        rows = dataset.rows
        if rows.shape[1] != self.n_columns:
            raise InputError(
                f"The model was fitted on rows of {self.n_columns} numbers, "
                f"but these have {rows.shape[1]}."
            )
        coverage = self._coverage_for(dataset)
        is_far = coverage.far_rows(dataset) if coverage else None
        posterior = self.predictor.posterior(rows, self.classes, runtime)
        if self.calibration:
            posterior = self.calibration.apply(posterior)
        return without_answers(without_answers(posterior, is_far), dataset.unplaced)


def _decoder_parts(decoder: Decoder) -> dict[str, Any]:
    """These names are the file format, whatever the classes call them."""
    return {
        "prior": decoder.phonotactics.prior,
        "mean_frames": decoder.phonotactics.mean_frames,
        "bigram": decoder.phonotactics.bigram,
        "frame_weights": decoder.frame_weights,
        "scale": decoder.scale,
        "balance": decoder.balance,
        "sequence_weights": decoder.sequence_weights,
    }


def _build_decoder(parts: dict[str, Any]) -> Decoder:
    return Decoder(
        phonotactics=Phonotactics(
            prior=parts["prior"], mean_frames=parts["mean_frames"], bigram=np.array(parts["bigram"])
        ),
        frame_weights=parts["frame_weights"],
        scale=parts["scale"],
        balance=parts["balance"],
        sequence_weights=parts["sequence_weights"],
    )


def _holds_only_a_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_text("utf-8-sig"))
        ours = {MANIFEST, *(f"{name}.npy" for name in manifest["arrays"])}
        return manifest["kind"] == "model" and {path.name for path in folder.iterdir()} <= ours
    return False


def check_destination(path: str) -> Path:
    """Saving replaces the folder, so it may hold nothing but an earlier model."""
    folder = Path(path).expanduser().resolve()
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and not _holds_only_a_model(folder):
        raise InputError(
            f"save_model={path} holds other files. "
            "Name a new folder, or an earlier model to replace."
        )
    return folder


def save_model(
    path: str,
    fitted: Fitted,
    dataset: Dataset,
    settings: Settings,
    *,
    decoder: Decoder | None,
    calibration: Calibration | None,
) -> Path:
    """Returns the model's folder."""
    folder = check_destination(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    recipe = settings.features.recipe
    # Speech is normalised by speaker, and under the cosine metric a row's size means nothing.
    has_units = recipe is None and settings.graph.metric != "cosine"
    content = {
        "predictor": fitted.predictor,
        "classes": fitted.posterior.classes,
        "learnt": dataset.preprocessing,
        "decoder": decoder and _decoder_parts(decoder),
        "calibration": calibration,
        "coverage": asdict(Coverage.of(dataset.rows, dataset)) if has_units else None,
    }
    with (
        FileLock(folder.with_name(f".{folder.name}.lock")),
        write_entry(folder, "model", MODEL_VERSION) as writer,
    ):
        writer.info.update(
            content=encode(content, writer),
            n_columns=int(dataset.rows.shape[1]),
            method=settings.method.name,
            features=settings.options.features | (recipe.pinned_settings() if recipe else {}),
            features_code=settings.features.code,
            data=dataset.title,
        )
    return folder


def _features_of(path: str, info: dict[str, Any], settings: Settings) -> Features:
    """A file never chooses code to run: outside features must be named by the command too."""
    outside = {
        target
        for target in targets_in(info["features"])
        if not target.startswith("measureprop.features.")
    }
    unnamed = outside - set(targets_in(settings.options.features))
    if unnamed:
        raise InputError(
            f"{path} was fitted on features from outside measureprop ({min(unnamed)}). To run that "
            f"code, add its --config-dir and features={info['features'].get('name', '...')}."
        )
    features = build_features(info["features"])
    if info.get("features_code", features.code) != features.code:
        logger.warning("The code of the model's features has changed since it was fitted.")
    return features


def load_model(path: str, settings: Settings) -> SavedModel:
    """A model of any format version."""
    entry = read_entry(Path(path).expanduser(), "model", MODEL_VERSION)
    features = _features_of(path, entry.info, settings)
    content = decode(entry.info["content"], entry)
    decodes = content.get("decoder") and settings.options.decoder == "sequence"
    return SavedModel(
        method=entry.info["method"],
        predictor=content["predictor"],
        classes=content["classes"],
        n_columns=entry.info["n_columns"],
        features=features,
        preprocessing=content["learnt"],
        decoder=_build_decoder(content["decoder"]) if decodes else None,
        calibration=None if settings.options.calibrate is False else content.get("calibration"),
        coverage=Coverage(**content["coverage"]) if content.get("coverage") else None,
    )
