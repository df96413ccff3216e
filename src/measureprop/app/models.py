"""Saving a fitted model with its feature settings, and opening it again."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from measureprop._checks import InputError
from measureprop._rows import Rows
from measureprop._storage import MANIFEST, read_entry, write_entry
from measureprop.app.method import Fitted
from measureprop.app.schema import Settings
from measureprop.app.sources import Features, build_features
from measureprop.app.user_code import targets_in
from measureprop.datasets.dataset import Dataset
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.saved import decode, encode
from measureprop.posterior import Posterior
from measureprop.refine.calibration import Calibration
from measureprop.refine.decoder import Decoder
from measureprop.refine.phonotactics import Phonotactics
from measureprop.runtime import Runtime

MODEL_VERSION = 2  # docs/development.md lists what 1 lacks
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

    def posterior_of(self, rows: Rows, runtime: Runtime) -> Posterior:
        if rows.shape[1] != self.n_columns:
            raise InputError(
                f"The model was fitted on rows of {self.n_columns} numbers, "
                f"but these have {rows.shape[1]}."
            )
        posterior = self.predictor.posterior(rows, self.classes, runtime)
        return self.calibration.apply(posterior) if self.calibration else posterior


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
    content = {
        "predictor": fitted.predictor,
        "classes": fitted.posterior.classes,
        "learnt": dataset.preprocessing,
        "decoder": decoder and _decoder_parts(decoder),
        "calibration": calibration,
    }
    with (
        FileLock(folder.with_name(f".{folder.name}.lock")),
        write_entry(folder, "model", MODEL_VERSION) as writer,
    ):
        writer.info.update(
            content=encode(content, writer),
            n_columns=int(dataset.rows.shape[1]),
            method=settings.method.name,
            features=settings.options.features,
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
    )
